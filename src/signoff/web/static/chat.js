// The chat page. The server holds the conversation, so a reload or someone else's decision needs only a poll.

import { Card } from "./card.js";
import { $, $$, call, fragment, poll, say, show } from "./page.js";

const [main, dialog, prompt, messages] = [$("main"), $("#approvals"), $("#prompt"), $("#messages")];
const remembered = `signoff.chat.${main.dataset.me}`;
const graph = new URLSearchParams(location.search).get("graph"); // for a new conversation
const cards = new Map();
let thread = location.pathname.split("/")[2] || (graph ? null : sessionStorage.getItem(remembered));
let sending = false;
let running = false;

function remember(id) {
  thread = id;
  sessionStorage.setItem(remembered, id);
  history.replaceState(null, "", `/chat/${id}`);
}

const refresh = poll(
  async () => {
    if (!thread) return;
    const askedAt = performance.now();
    const page = await fragment(`/chat/${thread}/transcript?shown=${[...cards.keys()].slice(-100)}`).catch((error) => {
      if (error.status !== 404) throw error;
    });
    if (!page) {
      if (!sending) forget(); // deleted, or someone else's
      return;
    }
    running = $("[data-messages]", page).hasAttribute("data-running");
    const grew = showMessages([...$("[data-messages]", page).children]);
    showCards($$(".card", page), askedAt);
    showState();
    if (grew) scrollToEnd();
  },
  () => (sending || running ? 400 : 1500),
);

function forget() {
  sessionStorage.removeItem(remembered);
  history.replaceState(null, "", "/chat");
  thread = null;
}

/** Keep the turns that are there, so that a selection or an opened result stays. */
function showMessages(turns) {
  const keys = new Set(turns.map((turn) => turn.dataset.key));
  for (const turn of [...messages.children]) if (!keys.has(turn.dataset.key)) turn.remove();
  const present = new Set([...messages.children].map((turn) => turn.dataset.key));
  turns.forEach((turn, index) => {
    if (!present.has(turn.dataset.key)) messages.insertBefore(turn, messages.children[index] ?? null);
  });
  return turns.length > present.size;
}

function showCards(elements, askedAt) {
  for (const fresh of elements) cards.get(fresh.dataset.id)?.offer(fresh, askedAt);
  const added = elements.filter(({ dataset }) => !cards.has(dataset.id) && dataset.status === "pending");
  // A card that holds typed text stays until its reader has seen that someone else was first.
  const open = new Set(elements.filter(({ dataset }) => dataset.status === "pending").map((e) => e.dataset.id));
  if (![...cards.values()].some((card) => open.has(card.id) || (dialog.open && card.inUse))) {
    cards.clear();
    $("[data-cards]", dialog).replaceChildren();
    dialog.close();
  }
  for (const element of added) {
    const card = new Card(element, refresh);
    cards.set(card.id, card);
    $("[data-cards]", dialog).append(element);
    card.arm();
  }
  if (added.length && !dialog.open) dialog.showModal();
}

function showState() {
  const pending = [...cards.values()].filter((card) => card.pending);
  const mine = pending.some((card) => card.element.hasAttribute("data-my-turn"));
  const working = (sending || running) && !pending.length;
  show($("#count"), pending.length ? say("pending", { count: pending.length }) : "");
  $("#paused").hidden = !pending.length;
  $("#paused [data-mine]").hidden = !mine;
  $("#paused [data-others]").hidden = mine;
  $("#working").hidden = !working;
  $("#welcome").hidden = sending || messages.children.length > 0;
  $("#examples")?.toggleAttribute("hidden", working || pending.length > 0);
  $("#composer button").disabled = sending;
}

const scrollToEnd = () => ($(".scroll").scrollTop = $(".scroll").scrollHeight);

async function send(text) {
  if (sending || !text.trim()) return;
  remember(thread ?? main.dataset.newId);
  sending = true;
  show($("#failure"), "");
  showState();
  scrollToEnd();
  try {
    const reply = call("/api/chat/approval", { prompt: text, conversation_id: thread, graph_id: graph }, 600_000);
    refresh();
    await reply;
  } catch (error) {
    const refused = error.status >= 400 && error.status < 500;
    show($("#failure"), refused ? error.message : `${say("unsent")} ${error.detail}`);
    prompt.value ||= text;
  } finally {
    sending = false;
    showState();
    refresh();
  }
}

$("#composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (sending) return;
  const text = prompt.value;
  prompt.value = "";
  send(text);
});
prompt.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return; // Enter also ends a Chinese input
  event.preventDefault();
  $("#composer").requestSubmit();
});
for (const button of $$("[data-example]")) button.onclick = () => send(button.dataset.example);
$("#reopen").onclick = () => dialog.showModal();
$("#new-chat").onclick = () => {
  forget();
  location.reload();
};

if (thread) remember(thread);
