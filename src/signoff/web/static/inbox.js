// The inbox. A live update changes a row where it stands and adds new ones below, so nothing ever moves.

import { Card } from "./card.js";
import { isTyping } from "./guard.js";
import { $, $$, fragment, poll, say, show, trouble } from "./page.js";
import { reviewSelected, showSelection } from "./several.js";

const MAX_ROWS = 100;
const [main, list, detail] = [$("main"), $("#rows"), $("#detail")];
const cards = new Map(); // those opened before keep what was typed in them
const arrived = new Set();
let currentId = null;
let current = null; // null while it loads, so that no key reaches a call that is not on screen

const rowOf = (id) => $(`[data-id="${id}"]`, list);
const rowsUrl = (shown) => `/inbox/rows?${new URLSearchParams([...new URLSearchParams(location.search), ["shown", shown]])}`;

const refresh = poll(async () => {
  const [card, askedAt] = [current, performance.now()];
  const [page, one] = await Promise.all([
    fragment(rowsUrl($$(".row", list).map((row) => row.dataset.id))),
    card && fragment(`/inbox/cards?ids=${card.id}`),
  ]);
  if (one && card === current && $(".card", one)) card.offer($(".card", one), askedAt);
  const wasEmpty = !list.children.length;
  for (const fresh of $$(".row", page)) {
    const row = rowOf(fresh.dataset.id);
    if (row) {
      updateRow(row, fresh);
      continue;
    }
    if (!wasEmpty) arrived.add(fresh.dataset.id);
    if (list.children.length < MAX_ROWS) list.append(fresh);
  }
  showQueue();
});

function updateRow(row, fresh) {
  if (row.dataset.version === fresh.dataset.version) return;
  const [box, freshBox] = [$("input", row), $("input", fresh)];
  if (freshBox) freshBox.checked = Boolean(box?.checked) && row.dataset.revision === fresh.dataset.revision;
  const focused = row.contains(document.activeElement);
  row.replaceWith(fresh);
  if (focused) $("a", fresh).focus({ preventScroll: true });
}

function showQueue() {
  $("#empty").hidden = list.children.length > 0;
  show($("#arrived"), arrived.size ? say("new", { count: arrived.size }) : "");
  for (const row of list.children) $("a", row).ariaCurrent = row.dataset.id === currentId ? "true" : null;
  showSelection();
}

async function open(id, { focus = true } = {}) {
  [currentId, current] = [id, null];
  detail.replaceChildren();
  $("#nothing-open").hidden = Boolean(id);
  $("#not-found").hidden = true;
  showQueue();
  if (!id) return;
  rowOf(id)?.scrollIntoView({ block: "nearest" });
  if (!cards.get(id)?.inUse) {
    const element = $(".card", await fragment(`/inbox/cards?ids=${id}`));
    if (id !== currentId || current) return;
    if (!element) return void ($("#not-found").hidden = false);
    cards.set(id, new Card(element, refresh));
  }
  current = cards.get(id);
  detail.replaceChildren(current.element);
  detail.parentNode.scrollTop = 0;
  if (focus) current.element.focus({ preventScroll: true });
}

function go(row) {
  if (!row) return;
  history.pushState(null, "", $("a", row).href);
  followAddress();
}

function followAddress() {
  const id = location.pathname.match(/^\/inbox\/([0-9a-f]+)$/)?.[1] ?? null;
  main.toggleAttribute("data-reading", Boolean(id));
  open(id).catch(trouble);
}

list.addEventListener("click", (event) => {
  if (!event.target.closest("a") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(event.target.closest(".row"));
});
list.addEventListener("change", showSelection);
addEventListener("popstate", followAddress);
$("#filters").addEventListener("change", (event) => event.currentTarget.submit());
$("#show-help").onclick = () => $("#help").showModal();
$("#review").onclick = () => reviewSelected(refresh).catch(trouble);

// Only on request does the queue go back to newest first, without what has been decided.
$("#arrived").onclick = async () => {
  const page = await fragment(rowsUrl("")).catch(trouble);
  if (!page) return;
  list.replaceChildren(...$$(".row", page));
  $("#paging").replaceWith($("#paging", page));
  list.parentNode.scrollTop = 0;
  arrived.clear();
  showQueue();
};

const step = (direction) => go(rowOf(currentId) ? rowOf(currentId)[direction] : list.firstElementChild);
const KEYS = {
  j: () => step("nextElementSibling"),
  k: () => step("previousElementSibling"),
  a: () => !$("#selection").hidden ? $("#review").click() : current?.press("approve"),
  r: () => current?.press("reject"),
  e: () => current?.press("edit"),
  m: () => current?.press("respond"),
  x: () => $(`[data-id="${currentId}"] input`, list)?.click(),
  b: () => $("#selection").hidden || $("#review").click(),
  "?": () => $("#help").showModal(),
};

document.addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase();
  const typing = event.target.closest("textarea, select, input:not([type=checkbox])");
  if (!key || typing || $("dialog[open]")) return;
  if (event.ctrlKey || event.metaKey || event.altKey || (event.repeat && !"jk".includes(key))) return;
  if (isTyping(event, Object.hasOwn(KEYS, key)) || !Object.hasOwn(KEYS, key)) return;
  event.preventDefault();
  KEYS[key]();
});

if ($(".card", detail)) {
  current = new Card($(".card", detail), refresh);
  cards.set((currentId = current.id), current);
  showQueue();
} else if (!main.hasAttribute("data-reading") && list.children.length && detail.parentNode.offsetParent) {
  open(list.firstElementChild.dataset.id, { focus: false }).catch(trouble);
}
