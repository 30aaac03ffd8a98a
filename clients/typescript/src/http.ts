/** Requests to a Signoff server. Every one that the client makes is safe to send twice. */

import { setTimeout as delay } from "node:timers/promises";
import * as errors from "./errors.ts";
import { isPlain } from "./json.ts";
import { checkNames, checkSeconds, type Settings, valueFor } from "./options.ts";

const ERRORS: Record<number, typeof errors.SignoffError> = {
  401: errors.Unauthenticated,
  403: errors.Forbidden,
  404: errors.NotFound,
  409: errors.Conflict,
  413: errors.TooLarge,
  429: errors.TooMany,
};

/** Plain data, so that another thread can send it too. */
export interface Message {
  url: string;
  init: { method: string; headers: [string, string][]; body: string | null; redirect: "manual" };
}

/** What ends the retries before the client's patience does. */
export interface Limits {
  patience?: number | undefined;
  deadline?: number;
  signal?: AbortSignal | undefined;
}

type Reply = { status: number; body: Record<string, unknown> };

export class Server {
  /** The ledger's version in the last reply that gave one. */
  asOf: unknown;
  readonly #url: string;
  readonly #token: string;
  readonly #patience: number;
  readonly #headers: Settings["headers"];

  constructor(settings: Settings) {
    checkNames(settings, ["url", "token", "patience", "headers"], "The client");
    checkSeconds(settings.patience, "patience");
    const url = URL.canParse(String(settings.url)) ? new URL(String(settings.url)) : undefined;
    if (!url || !["http:", "https:"].includes(url.protocol) || url.username || url.password) {
      throw new errors.SetupError("The client's url must be an address such as http://127.0.0.1:2024.");
    }
    this.#url = url.origin + url.pathname.replace(/\/+$/, "");
    this.#token = (settings.token ?? "").trim();
    if (!/^[!-~]*$/.test(this.#token)) {
      throw new errors.SetupError("The client's token holds a space or a character that no token has.");
    }
    this.#patience = settings.patience ?? 300;
    this.#headers = settings.headers;
  }

  /** Returns a function that writes the messages of one call or plan, all with the same headers. */
  messages(): (path: string, body?: object) => Message {
    const headers = new Headers();
    for (const [name, value] of Object.entries(valueFor(this.#headers) ?? {})) {
      try {
        if (value !== undefined) headers.set(name, value);
      } catch {
        // The original error would quote the value, which may be a secret.
        throw new errors.SetupError(`The header ${name} holds a character that HTTP does not allow.`);
      }
    }
    headers.set("content-type", "application/json");
    if (this.#token) headers.set("authorization", `Bearer ${this.#token}`);
    return (path, body) => ({
      url: this.#url + path,
      init: {
        method: body ? "POST" : "GET",
        headers: [...headers],
        body: body ? JSON.stringify(body) : null,
        redirect: "manual", // to follow one would give another address the secrets, and its word as an approval
      },
    });
  }

  /** Send it until the server answers, or has been away for `patience` seconds. */
  async ask<T>(message: Message, { patience = Infinity, deadline = Infinity, signal }: Limits): Promise<T> {
    let giveUpAt: number | undefined;
    for (const pause = backoff(); ; ) {
      signal?.throwIfAborted();
      // A POST is seen through, since its reply may name a request to withdraw or a claim to give back.
      const reply = await send(message, 45, message.init.method === "GET" ? signal : undefined);
      if (typeof reply !== "string" && reply.status < 500) return this.#read(reply) as T;
      signal?.throwIfAborted();
      const cause = typeof reply === "string" ? reply : `HTTP ${reply.status}`;
      const said = `The Signoff server does not answer (${cause}).`;
      if (giveUpAt === undefined) warn(`${said} Trying again.`);
      giveUpAt ??= Math.min(now() + Math.min(this.#patience, patience), deadline);
      if (now() >= giveUpAt) throw new errors.Unavailable(said);
      await sleep(pause(), signal);
    }
  }

  #read({ status, body }: Reply): object {
    if (status < 300 && "status" in body) {
      this.asOf = body.as_of ?? this.asOf;
      return body;
    }
    const generic = [undefined, "Not Found", "Method Not Allowed"].includes(body.detail as string); // any web app's
    const detail = generic
      ? `The server does not answer as Signoff does (HTTP ${status}).`
      : `${body.detail}`;
    if (status === 422) throw new errors.Invalid(detail, (body.fields ?? {}) as Record<string, string>);
    throw new (ERRORS[status] ?? errors.SignoffError)(detail);
  }
}

/** One attempt. It returns the reply, or the cause for which there was none. */
export async function send(message: Message, seconds: number, signal?: AbortSignal): Promise<Reply | string> {
  // Not `AbortSignal.any`: in Node 20 a timeout that only it refers to is collected, and never fires.
  const attempt = new AbortController();
  const abort = () => attempt.abort(new Error("timed out"));
  const timer = setTimeout(abort, seconds * 1000);
  signal?.addEventListener("abort", abort);
  try {
    const response = await fetch(message.url, { ...message.init, signal: attempt.signal });
    return { status: response.status, body: bodyOf(await response.text()) };
  } catch (error) {
    const { cause, message } = error as Error & { cause?: Error & { code?: string } };
    return cause?.code ?? cause?.message ?? message;
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
}

/** Empty unless it is a JSON object. */
function bodyOf(text: string): Record<string, unknown> {
  try {
    const body: unknown = JSON.parse(text);
    return isPlain(body) ? body : {};
  } catch {
    return {};
  }
}

/** In seconds, as every time here is. */
export function now(): number {
  return performance.now() / 1000;
}

/** Returns a function that gives pauses which grow to a second. */
export function backoff(): () => number {
  let pause = 0.05;
  return () => {
    pause = Math.min(pause * 2, 1);
    return pause;
  };
}

export async function sleep(seconds: number, signal: AbortSignal | undefined): Promise<void> {
  await delay(seconds * 1000, undefined, { signal }).catch(() => signal?.throwIfAborted());
}

export function warn(text: string): void {
  process.emitWarning(text, "SignoffWarning");
}
