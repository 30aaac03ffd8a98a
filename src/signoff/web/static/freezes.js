// A freeze appears on a page that is already open, and leaves it when it ends.

import { $, fragment } from "./page.js";

const place = $("#freezes");
/** @param {Node} node */
const words = (node) => node.textContent?.trim();

export async function showFreezes() {
  // The page's own poll says when the server is away. Until it is back, the last known freezes stay.
  const fresh = document.hidden ? null : await fragment("/inbox/freezes").catch(() => null);
  if (fresh && words(fresh) !== words(place)) place.replaceChildren(fresh);
}

async function keepLooking() {
  await showFreezes();
  setTimeout(keepLooking, 2000);
}

setTimeout(keepLooking, 2000);
document.addEventListener("visibilitychange", showFreezes);
