// Messages on their way. Each shows from the moment it is written until the conversation holds it.

import { draw, main, thread, words } from "./chat-parts.js";
import { $, call, closest, find, hint, kept, Refusal } from "./page.js";

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {string} text
 * @property {boolean} [now] it goes out even if the agent has paused
 * @property {number} [sentAt] when the server took it
 * @property {boolean} [doubted] it was posted, and no answer came
 */
/** @import { State } from "./chat.js" */

const box = $("textarea#message");
/** @param {string} name */
const key = (name) => `chat.${name}.${main.dataset.stage === "new" ? "new" : thread}`;
/** @type {Message[]} */
let messages = kept.get(key("outbox")) ?? [];
/** @type {Message | null} */
let posting = null;
let stopped = false;

for (const message of messages) message.sentAt &&= 1; // before any poll of this page
box.value ||= kept.get(key("draft")) ?? "";
box.addEventListener("input", () => kept.set(key("draft"), box.value || null));

export const busy = () => Boolean(posting) || messages.some((message) => message.sentAt);

/** @param {string} text */
function write(text) {
  box.value = text;
  box.dispatchEvent(new Event("input"));
}

/** @param {Message[]} left */
function set(left) {
  messages = left;
  kept.set(key("outbox"), messages.length ? messages : null);
  /** @param {Message} message */
  const leaving = (message) => message.sentAt || (!message.doubted && (message.now || message === posting));
  draw(
    $("#sent"),
    messages.filter(leaving).map((message) => bubble(message, "")),
  );
  const waiting = messages.filter((message) => !leaving(message));
  draw(
    $("#unsent"),
    waiting.map((message) => bubble(message, message.doubted ? words.unreachable : words.queued)),
  );
}

/** @param {Message} message @param {string} note */
function bubble({ id, text }, note) {
  const turn = $(".turn", document.importNode($("template#outgoing").content, true));
  turn.dataset.key = id;
  $(".text", turn).textContent = text;
  $(".note span", turn).textContent = note;
  $(".note", turn).hidden = !note;
  return turn;
}

/**
 * Put messages back into the box, before whatever has been typed since.
 * @param {Message[]} some
 */
function takeBack(some) {
  if (!some.length) return;
  write([...some.map((message) => message.text), box.value].filter(Boolean).join("\n"));
  set(messages.filter((message) => !some.includes(message)));
}

/**
 * With `now` it goes out even if the agent has paused, because its writer has seen that.
 * @param {string} text
 * @param {boolean} now
 */
export function add(text, now) {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  const id = [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  if (text === box.value) write("");
  stopped = false;
  messages.push({ id, text });
  messages[0].now ||= now; // those before it go first
  set(messages);
}

/** After Stop, nothing that was queued starts the agent again. */
export function stop() {
  stopped = true;
  takeBack(messages.filter((message) => !message.sentAt && message !== posting));
}

export const giveUp = () => takeBack(messages);

/**
 * Drop what the conversation now holds. `state` was fetched from `askedAt` on.
 * @param {State} state
 * @param {number} askedAt
 */
export function settle(state, askedAt) {
  set(messages.filter(({ id }) => !find(`#messages [data-key="${id}"]`)));
  const ended = messages.filter(({ sentAt }) => sentAt && sentAt < askedAt && !state.running);
  if (ended.length && (stopped || state.failed)) {
    takeBack(ended);
    hint(words.unread);
  } else {
    set(messages.filter((message) => !ended.includes(message))); // this graph does not keep a message's id
  }
}

/**
 * Send the next message if it is its turn. Returns whether one went out.
 * @param {State} state
 */
export async function flush(state) {
  const [next] = messages;
  if (!next || busy() || state.running || (state.paused && !next.now)) return false;
  posting = next;
  try {
    const body = { id: next.id, text: next.text, graph_id: find("select#graph")?.value };
    await call(`/chat/${thread}/messages?new=${main.dataset.stage === "new"}`, body);
    next.sentAt = performance.now();
    if (main.dataset.stage === "new") begun();
    return true;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    next.doubted = error.needsSignIn || !error.status || error.status >= 500;
    if (next.doubted) throw error;
    if (error.status === 409) {
      next.now = false; // a run began elsewhere
    } else {
      takeBack([next]);
      hint(error.message);
    }
    return false;
  } finally {
    posting = null;
    set(messages);
  }
}

/** The conversation has an address now, and what is kept goes under that. */
function begun() {
  for (const name of ["draft", "outbox"]) kept.set(key(name), null);
  main.dataset.stage = "begun";
  history.replaceState(null, "", `/chat/${thread}`);
  kept.set(key("draft"), box.value || null);
}

$("#unsent").addEventListener("click", ({ target }) => {
  const id = closest(".turn", closest("button", target))?.dataset.key;
  if (!id || id === posting?.id) return;
  takeBack(messages.filter((message) => message.id === id));
  box.focus();
});

if (main.dataset.stage === "new") giveUp(); // they were meant for the new conversation of an earlier page
set(messages);
