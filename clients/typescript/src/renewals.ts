/**
 * Keeps a claim while its function runs.
 *
 * A timer renews it. Timers stop while a function blocks the event loop, as `execSync` does, and the server
 * would take the process for dead. So one worker thread stands by, and renews whenever the timer is late.
 * It only stands by because it cannot use a proxy or a `fetch` that the program has set up.
 */

import { Worker } from "node:worker_threads";
import { type Message, send, warn } from "./http.ts";

// Source text, since a bundler would leave a separate file behind.
const STANDBY = `import("node:worker_threads").then(({ parentPort }) => {
  const timers = new Map();
  parentPort.on("message", ({ id, message, every, timeout }) => {
    clearInterval(timers.get(id));
    timers.delete(id);
    const renew = () => fetch(message.url, { ...message.init, signal: AbortSignal.timeout(timeout) });
    if (message) timers.set(id, setInterval(() => renew().then((reply) => reply.text()).catch(() => {}), every));
  });
});`;

let standby: Worker | null | undefined; // null once it has failed
let lastId = 0;

/** Returns a function that ends the renewals. They never keep the process alive. */
export function keepRenewing(message: Message, lease: number): () => void {
  const id = ++lastId;
  const timeout = Math.max(1, lease / 2);
  const postpone = () =>
    tellStandby({ id, message, every: (lease / 3) * 1000, timeout: Math.ceil(timeout * 1000) });
  const timer = setInterval(renew, (lease / 4) * 1000).unref();

  async function renew(): Promise<void> {
    postpone();
    const reply = await send(message, timeout);
    // The lease has expired, but the server still takes a late result.
    if (typeof reply !== "string" && reply.status === 409) stop();
  }

  function stop(): void {
    clearInterval(timer);
    tellStandby({ id });
  }

  postpone();
  return stop;
}

function tellStandby(order: object): void {
  if (standby === undefined) {
    try {
      standby = new Worker(STANDBY, { eval: true }).on("error", doWithout);
      standby.unref();
    } catch (error) {
      doWithout(error); // as under Node's permission model
    }
  }
  standby?.postMessage(order);
}

function doWithout(error: unknown): void {
  standby = null;
  warn(`With no worker thread, a function that blocks the event loop may lose its claim. ${error}`);
}
