// Deciding several requests at once. Their whole calls are shown first, and those revisions are sent.

import { $, $$, call, fragment, say, show } from "./page.js";

const dialog = $("#several");
const checked = () => $$("#rows input:checked");

export function showSelection() {
  const count = checked().length;
  const [label, text] = [$("#selection span"), say("selected", { count })];
  $("#selection").hidden = !count;
  if (label.textContent !== text) label.textContent = text; // or a screen reader repeats it at each poll
}

export async function reviewSelected(onDecided) {
  const ids = checked().map((box) => box.closest(".row").dataset.id);
  $("[data-cards]", dialog).replaceChildren(await fragment(`/inbox/cards?brief=true&ids=${ids}`));
  show($("[role=alert]", dialog), "");
  for (const button of $$("[data-all]", dialog)) button.onclick = () => decide(button.dataset.all, onDecided);
  dialog.showModal();
  $(".stack", dialog).scrollTop = 0;
}

async function decide(type, onDecided) {
  if (dialog.ariaBusy) return;
  dialog.ariaBusy = "true";
  const reason = $("#several-reason");
  const revisions = Object.fromEntries($$(".card", dialog).map(({ dataset }) => [dataset.id, +dataset.revision]));
  try {
    await call("/inbox/several", { type, revisions, message: reason.value });
    reason.value = "";
    for (const box of checked()) box.checked = false;
    dialog.close();
  } catch (error) {
    show($("[role=alert]", dialog), error.message);
  } finally {
    dialog.ariaBusy = null;
    onDecided();
  }
}
