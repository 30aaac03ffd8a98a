// What every page needs: calls to the server, polling, clocks and the top bar.

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

const words = JSON.parse($("#words").textContent);
const language = document.documentElement.lang;
const skew = Date.parse(document.documentElement.dataset.now) - Date.now(); // deadlines are on the server's clock

export const say = (key, values = {}) => words[key].replace(/\{(\w+)\}/g, (_, name) => values[name]);

export class Refusal extends Error {
  constructor(status, { detail = "", fields = {} } = {}) {
    super(`${words[status] ?? words.failed} ${detail}`.trim());
    Object.assign(this, { status, detail, fields });
  }
}

/** GET, or POST if there is a body, which is an object or JSON text. Returns the reply's text. */
export async function call(url, body, patience = 30_000) {
  const request = { signal: AbortSignal.timeout(patience) };
  if (body !== undefined) {
    request.method = "POST";
    request.headers = { "content-type": "application/json", "x-signoff-page": "1" };
    request.body = typeof body === "string" ? body : JSON.stringify(body);
  }
  let response, text;
  try {
    response = await fetch(url, request);
    text = await response.text();
  } catch {
    throw new Refusal(0);
  }
  if (response.ok) return text;
  const isJson = response.headers.get("content-type")?.includes("json");
  throw new Refusal(response.status, isJson ? JSON.parse(text) : {});
}

/** A piece of HTML that the server rendered, and so escaped. */
export async function fragment(url, body) {
  const template = document.createElement("template");
  template.innerHTML = await call(url, body);
  showTimes(template.content);
  return template.content;
}

export function show(element, text) {
  element.textContent = text;
  element.hidden = !text;
}

export function trouble(error) {
  if (!(error instanceof Refusal)) throw error;
  show($("#trouble"), say(error.status === 401 ? "401" : "offline"));
}

/** Repeat a step while the page is visible. The returned function runs it again at once. */
export function poll(step, pause = () => 1500) {
  let timer, busy = false, again = false;
  async function run() {
    if (busy) return void (again = true);
    clearTimeout(timer);
    [busy, again] = [true, false];
    try {
      if (!document.hidden) await step();
      show($("#trouble"), "");
    } catch (error) {
      trouble(error);
    } finally {
      busy = false;
      timer = setTimeout(run, again ? 0 : pause());
    }
  }
  document.addEventListener("visibilitychange", run);
  timer = setTimeout(run);
  return run;
}

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]].map(([unit, size]) => ({
  size,
  format: new Intl.NumberFormat(language, { style: "unit", unit, unitDisplay: "narrow" }).format,
}));
const moment = new Intl.DateTimeFormat(language, { dateStyle: "medium", timeStyle: "short" });
const brief = new Intl.DateTimeFormat(language, { month: "short", day: "numeric", hour: "numeric", minute: "numeric" });

function countDown(time) {
  const left = Math.floor((Date.parse(time.dateTime) - Date.now() - skew) / 1000);
  time.classList.toggle("soon", left < 3600);
  if (left < 1) return void (time.textContent = say("due"));
  const [large, small] = UNITS.filter(({ size }) => size <= left);
  const parts = [large.format(Math.floor(left / large.size))];
  const rest = small && Math.floor((left % large.size) / small.size);
  if (rest) parts.push(small.format(rest));
  time.textContent = say("left", { time: parts.join(" ") });
}

function showTimes(root) {
  for (const time of $$("time", root)) {
    const at = new Date(time.dateTime);
    time.title = moment.format(at);
    time.textContent = at.getFullYear() === new Date().getFullYear() ? brief.format(at) : time.title;
    if (time.matches(".countdown")) countDown(time);
  }
}

showTimes(document);
setInterval(() => $$(".countdown").forEach(countDown), 1000);

for (const button of $$("[data-dismiss]")) button.onclick = () => button.closest("dialog").close();

$("#signout")?.addEventListener("click", async () => {
  try {
    await call("/signout", {});
  } catch (error) {
    if (error.status !== 401) return trouble(error);
  }
  sessionStorage.clear();
  location.assign("/signin");
});
