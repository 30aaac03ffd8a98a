// The chat page. The server holds the conversation, so a reload or someone else's decision needs only a poll.

import { refreshList } from "./chat-list.js";
import * as outbox from "./chat-outbox.js";
import { scrollToEnd, steadily } from "./chat-pane.js";
import { main, say, thread, unless, words } from "./chat-parts.js";
import * as requests from "./chat-requests.js";
import { isChord } from "./guard.js";
import { draw } from "./keyed.js";
import { $, $$, call, childrenOf, closest, find, fragment, hint, poll, Refusal, show } from "./page.js";

/** @typedef {{ version?: string, running?: boolean, paused?: boolean, standing?: string }} State */

const [box, messages, draft, ending] = [$("textarea#message"), $("#messages"), $("#draft"), $("#ending")];
const pageTitle = document.title;
/** @type {State} */
let state = {}; // as the last transcript had it
let stopping = false;
/** @type {EventSource | null} */
let stream = null;

const working = () => Boolean(state.running) || outbox.busy();
// A transcript costs more the longer its plan is, and no words are written while that is open.
const planSize = () => Number(requests.firstOpen()?.dataset.plan ?? 0);
const seen = () => (working() ? "" : (state.standing ?? ""));

const refresh = poll(
  async () => {
    try {
      if (await outbox.flush()) refreshList();
    } finally {
      if (main.dataset.stage !== "new") await look();
    }
    stopping &&= working();
    if (stopping) await call(`/chat/${thread}/stop`, {}).catch(unless(404, 409)); // asked again next time
    showState();
  },
  () => (planSize() ? Math.max(1500, 4 * planSize()) : working() ? 300 : 1500),
);
outbox.listen(seen, refresh);

async function look() {
  const askedAt = performance.now();
  const query = new URLSearchParams({ shown: requests.ids().join(), have: state.version ?? "" });
  const page = await fragment(`/chat/${thread}/transcript?${query}`).catch(unless(404));
  main.dataset.stage = page ? "begun" : "gone";
  if (!page) return forget();
  const { dataset } = $("[data-state]", page);
  const before = state;
  state = {
    version: dataset.version,
    running: "running" in dataset,
    paused: "paused" in dataset,
    standing: dataset.standing,
  };
  if (dataset.title) {
    say($("#title"), dataset.title);
    document.title = `${dataset.title} · ${pageTitle}`;
  }
  steadily(() => {
    const turns = find("[data-turns]", page);
    if (turns) draw(messages, childrenOf(turns));
    draw(ending, childrenOf($("[data-ending]", page)));
    requests.show(page, askedAt, refresh);
    outbox.settle(JSON.parse(dataset.queue ?? "[]"));
    if (!working() || isSaid(draft.dataset.key)) draft.hidden = true;
  });
  if (before.version && before.running !== state.running) refreshList();
}

/** @param {string | undefined} key */
const isSaid = (key) => childrenOf(messages).some((turn) => turn.dataset.key === key);

/** It was deleted, or is someone else's. Nothing of it stays on screen. */
function forget() {
  state = {};
  for (const place of [messages, ending]) place.replaceChildren();
  draft.hidden = true;
  requests.clear();
  outbox.settle([]);
}

function showState() {
  const gone = main.dataset.stage === "gone";
  const mine = requests.myTurn() || find("form", ending);
  const whose = mine ? words.mine : [requests.whom(), words.others].filter(Boolean).join(" · ");
  const doing = stopping ? words.stopping : working() ? words.working : state.paused ? whose : "";
  const planRuns = Boolean(find("#requests [data-plan][data-status=approved]"));
  say($("#state"), planRuns ? words.planRuns : doing);
  $("#state").toggleAttribute("data-working", working());
  $("#gone").hidden = !gone;
  find("#start")?.toggleAttribute("hidden", main.dataset.stage !== "new" || Boolean(find(".turn.human")));
  $("button#send").disabled = gone;
  if (!working() && document.activeElement === $("#stop")) box.focus(); // or the focus is lost with the button
  $("#stop").hidden = !working() || planRuns; // it would not stop the plan
  listen(working() && main.dataset.stage === "begun" && !document.hidden);
}

/**
 * Show the reply as it is written. A browser has few connections, so one is held only while it is needed.
 * @param {boolean} wanted
 */
function listen(wanted) {
  if (!wanted || stream?.readyState === EventSource.CLOSED) {
    stream?.close();
    stream = null;
  }
  if (!wanted || stream) return;
  stream = new EventSource(`/chat/${thread}/words`);
  stream.onmessage = ({ data }) => {
    const { key, html } = JSON.parse(data);
    steadily(() => {
      draft.dataset.key = key;
      childrenOf(draft)[0].innerHTML = html; // the server rendered it, and so escaped it
      draft.hidden = isSaid(key);
    });
  };
}

/** @param {string} text */
function send(text) {
  if (!text.trim() || main.dataset.stage === "gone") return;
  outbox.add(text, seen(), working());
  showState();
  scrollToEnd();
  refresh();
}

/**
 * Start a run with what a control in `#ending` says.
 * @param {string} route
 * @param {object} body
 * @param {(error: Refusal) => void} refused
 */
async function goOn(route, body, refused) {
  try {
    await call(`/chat/${thread}/${route}`, body);
    $("#pane").focus({ preventScroll: true }); // the control is going
    state.running = true;
    showState();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    refused(error);
  }
  refresh();
}

$("#compose").addEventListener("submit", (event) => {
  event.preventDefault();
  send(box.value);
});
box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return; // Enter also ends a Chinese input
  event.preventDefault();
  // In the inbox this chord decides. Here it would send what was typed, and so cancel the request.
  if (isChord(event) && state.paused) hint(words.chordInBox);
  else send(box.value);
});
for (const button of $$("[data-example]")) button.onclick = () => send(button.dataset.example ?? "");

$("#stop").onclick = () => {
  stopping = true;
  outbox.stop();
  showState();
  refresh();
};

ending.addEventListener("click", ({ target }) => {
  if (closest("[data-retry]", target))
    goOn("retry", {}, (error) => error.status === 409 || hint(error.message));
});
ending.addEventListener("keydown", (event) => {
  const answer = closest("textarea", event.target);
  if (answer && isChord(event)) $("[data-decides]", answer.form).click();
});
ending.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = closest("form", event.target);
  if (!form) return;
  const body = { interrupt_id: form.dataset.key, text: form.text.value, as_json: form.json.checked };
  /** @type {Record<number, string | false>} */
  const known = { 409: words.answerLate, 422: body.as_json && words.notJson };
  goOn("answer", body, (error) => show($(".problem", form), known[error.status] || error.message));
});

showState();
if (outbox.enteredEarly) {
  box.value = box.value.trimEnd();
  send(box.value);
}
