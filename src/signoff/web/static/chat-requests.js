// The cards of the requests that wait, below the last message. None moves while one of them is pending.

import { Card } from "./card.js";
import { $, $$ } from "./page.js";

const place = $("#requests");
const cards = new Map();

// A card shrinks when it is decided. Its slot does not, so the next card stays where it is.
const heights = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.nextElementSibling) target.style.minHeight = `${target.offsetHeight}px`;
  }
});

export const ids = () => [...cards.keys()].slice(-100);
export const myTurn = () => Boolean($(".card[data-my-turn]", place));

export const whom = () => $("[data-whom] span", place)?.textContent;

export function clear() {
  cards.clear();
  heights.disconnect();
  place.replaceChildren();
}

/** `page` is a transcript that was fetched from `askedAt` on. */
export function show(page, askedAt, onDecided) {
  const fresh = $$(".card", page);
  const pending = fresh.filter(({ dataset }) => dataset.status === "pending");
  for (const element of fresh) cards.get(element.dataset.id)?.offer(element, askedAt);
  // A card that holds typed text stays until its reader has seen what became of the request.
  const stays = (card) => card.inUse || pending.some(({ dataset }) => dataset.id === card.id);
  if (cards.size && ![...cards.values()].some(stays)) {
    if (place.contains(document.activeElement)) $("#pane").focus({ preventScroll: true }); // or it is lost
    clear();
  }
  for (const element of pending.filter(({ dataset }) => !cards.has(dataset.id))) {
    const slot = Object.assign(document.createElement("div"), { className: "slot" });
    slot.append(element, document.createElement("footer"));
    place.append(slot);
    cards.set(element.dataset.id, new Card(element, onDecided));
    heights.observe(slot);
  }
  for (const [id, card] of cards) {
    const [footer, whom] = [card.element.parentNode.lastChild, $(`[data-whom="${id}"]`, page)];
    if (!whom) $("span", footer)?.remove();
    else if (footer.textContent !== whom.textContent) footer.replaceChildren(whom);
  }
  for (const call of $$("#messages [data-request]")) call.hidden = cards.has(call.dataset.request);
}
