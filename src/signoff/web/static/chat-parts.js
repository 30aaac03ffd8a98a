// What the parts of the chat page share.

import { $, $$ } from "./page.js";

export const words = JSON.parse($("#chat-words").textContent);
export const main = $("main");
export const thread = main.dataset.thread;

const drawn = new WeakMap(); // element → its HTML as the server sent it

/** Make `place` hold `fresh`, by key. What is unchanged stays, with its selection, focus and typed text. */
export function draw(place, fresh) {
  const present = new Map([...place.children].map((element) => [element.dataset.key, element]));
  const wanted = fresh.map((element) => {
    const [old, html] = [present.get(element.dataset.key), element.outerHTML];
    if (old && drawn.get(old) === html) return old;
    drawn.set(element, html);
    if (old) takeOver(old, element);
    return element;
  });
  for (const element of [...place.children]) if (!wanted.includes(element)) element.remove();
  wanted.forEach((element, index) => {
    if (place.children[index] !== element) place.insertBefore(element, place.children[index] ?? null);
  });
}

function takeOver(old, fresh) {
  const FOCUSABLE = "a, button, summary";
  const focused = $$(FOCUSABLE, old).indexOf(document.activeElement);
  $$("details", old).forEach((details, index) => $$("details", fresh)[index]?.toggleAttribute("open", details.open));
  old.replaceWith(fresh);
  $$(FOCUSABLE, fresh)[focused]?.focus({ preventScroll: true });
}

export function say(element, text) {
  if (element.textContent !== text) element.textContent = text; // or a screen reader says it again
}
