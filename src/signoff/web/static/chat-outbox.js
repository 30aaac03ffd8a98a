// Messages on their way. The tab keeps one only until the server has accepted it: the queue is the server's.

import { main, thread, unless, words } from "./chat-parts.js";
import { draw } from "./keyed.js";
import { $, call, closest, find, hint, kept, Refusal, trouble } from "./page.js";

/**
 * @typedef {object} Written a message that the server has not confirmed
 * @property {string} id
 * @property {string} text
 * @property {string} thread
 * @property {boolean} begins it begins its conversation
 * @property {string} seen where the conversation stood on screen, or "" while the agent worked
 * @property {string} [graph_id]
 * @property {string} stage
 */
/** @typedef {{ id: string, text: string, stage: string, problem?: string }} Shown */

const box = $("textarea#message");
const draftKey = () => `chat.draft.${main.dataset.stage === "new" ? "new" : thread}`;
/** @type {Written[]} */
let written = kept.get("chat.outbox") ?? []; // of every conversation, so that leaving one holds nothing up
/** @type {Shown[]} */
let queue = [];
/** @type {Set<string>} */
const wantedBack = new Set();

// Until the script has loaded, Enter only adds a line. A draft that the browser put back is no such case.
export const enteredEarly = box.value.endsWith("\n") && box.value !== kept.get(draftKey());
box.value ||= kept.get(draftKey()) ?? "";
box.addEventListener("input", () => kept.set(draftKey(), box.value || null));

/** @returns {Shown[]} */
const all = () => [
  ...queue,
  ...written.filter((message) => message.thread === thread && !queue.some(({ id }) => id === message.id)),
];

export const busy = () => all().some(({ stage }) => stage === "leaving");

/** @param {string} text */
function write(text) {
  box.value = text;
  box.dispatchEvent(new Event("input"));
}

/** Put texts back into the box, before whatever has been typed since. @param {string[]} texts */
const putBack = (texts) => texts.length && write([...texts, box.value].filter(Boolean).join("\n"));

function show() {
  kept.set("chat.outbox", written.length ? written : null);
  const unsaid = all().filter(({ id }) => !find(`#messages [data-key="${id}"]`));
  draw($("#sent"), unsaid.filter(({ stage }) => stage === "leaving").map(bubble));
  draw($("#unsent"), unsaid.filter(({ stage }) => stage !== "leaving").map(bubble));
}

/** @param {Shown} message */
function bubble({ id, text, stage, problem }) {
  const turn = $(".turn", document.importNode($("template#outgoing").content, true));
  turn.dataset.key = id;
  $(".text", turn).textContent = text;
  $(".note span", turn).textContent = [words[stage], problem].filter(Boolean).join(" ");
  $(".note", turn).hidden = stage === "leaving";
  $("[data-send-now]", turn).hidden = stage !== "blocked" && stage !== "held";
  return turn;
}

/** @param {string} text @param {string} seen @param {boolean} working */
export function add(text, seen, working) {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  const id = [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  if (text === box.value) write("");
  const [begins, graph_id] = [main.dataset.stage === "new", find("select#graph")?.value];
  written.push({ id, text, thread, begins, seen, graph_id, stage: working ? "queued" : "leaving" });
  show();
}

/** After Stop, nothing that was queued starts the agent again. */
export function stop() {
  for (const { id } of all()) wantedBack.add(id);
}

/** @param {Shown[]} fresh the server's queue */
export function settle(fresh) {
  queue = fresh;
  show();
}

/** Hand the server what was written, and fetch what is wanted back. Returns whether a message went. */
export async function flush() {
  const some = written.length > 0;
  try {
    await takeBack();
    for (const message of [...written]) if (!wantedBack.has(message.id)) await post(message);
  } finally {
    show();
  }
  return some;
}

/** @param {Written} message */
async function post(message) {
  const { id, text, seen, graph_id } = message;
  try {
    await call(`/chat/${message.thread}/messages?new=${message.begins}`, { id, text, seen, graph_id });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.needsSignIn || !error.status || error.status >= 500) {
      for (const one of written) one.stage = "unconfirmed";
      throw error;
    }
    written = written.filter((other) => other !== message);
    putBack([text]);
    return hint(error.message);
  }
  written = written.filter((other) => other !== message);
  if (message.thread === thread) queue = [...queue.filter((other) => other.id !== id), message];
  if (main.dataset.stage !== "new" || !message.begins) return;
  if (message.thread === thread) begun();
  // The page was loaded again during the first send. An empty chat would invite the same message again.
  else if (!written.length && !box.value) location.replace(`/chat/${message.thread}`);
}

async function takeBack() {
  const texts = [];
  try {
    for (const id of wantedBack) {
      const here = written.find((message) => message.id === id);
      try {
        texts.push(JSON.parse(await call(`/chat/${thread}/messages/${id}/take-back`, {})).text);
        queue = queue.filter((message) => message.id !== id);
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        unless(404, 409)(error);
        if (here && error.status === 404) texts.push(here.text); // it never reached the server
      }
      written = written.filter((message) => message !== here);
      // One that is on its way can still come back, if its run ends before reading it.
      if (!queue.some((message) => message.id === id)) wantedBack.delete(id);
    }
  } finally {
    putBack(texts);
  }
}

/** The conversation has an address now, and its draft goes under that. */
function begun() {
  kept.set(draftKey(), null);
  main.dataset.stage = "begun";
  history.replaceState(null, "", `/chat/${thread}`);
  kept.set(draftKey(), box.value || null);
}

/** @param {() => string} seen @param {() => void} refresh */
export function listen(seen, refresh) {
  $("#unsent").addEventListener("click", async ({ target }) => {
    const id = closest(".turn", closest("button", target))?.dataset.key;
    if (!id) return;
    box.focus(); // the button is going
    if (!closest("[data-send-now]", target)) wantedBack.add(id);
    else
      await call(`/chat/${thread}/messages/${id}/now`, { seen: seen() })
        .catch(unless(404, 409))
        .catch(trouble);
    refresh();
  });
}

show();
