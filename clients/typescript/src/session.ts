/** What the client says to the server, as it takes a call through its steps: open, wait, claim, run, report. */

import { randomUUID } from "node:crypto";
import { inspect } from "node:util";
import {
  CallError,
  Conflict,
  endingOf,
  Invalid,
  OutcomeUnknown,
  StillWaiting,
  TooLarge,
  Unknown,
} from "./errors.ts";
import { backoff, type Message, now, type Server, send, sleep, warn } from "./http.ts";
import { type Json, type JsonObject, NOT_KEPT, resultToJson } from "./json.ts";
import { keepRenewing } from "./renewals.ts";
import type { Reading, Tool } from "./tool.ts";
import { type Claim, isClaim, isOpen, isWaiting, type PlanView, type RequestView } from "./views.ts";

const WAIT = 30; // seconds of one long request, under a message's timeout and the 60 at which proxies cut it
const BATCH = 500_000; // bytes of facts after which a message is sent, well under the limit of a body

type Ending = "done" | "failed" | "unknown";

/** What a call and a plan share: one request, and the patience to see it through. */
export class Session {
  readonly server: Server;
  readonly message: (path: string, body?: object) => Message;
  readonly signal: AbortSignal | undefined;
  readonly #keyed: boolean; // the caller gave a key, so a later call can join the same request
  readonly #timeout: number;
  #deadline = Infinity;
  #id: string | undefined;

  constructor(server: Server, keyed: boolean, timeout: number | undefined, signal: AbortSignal | undefined) {
    this.server = server;
    this.message = server.messages();
    this.signal = signal;
    this.#keyed = keyed;
    this.#timeout = timeout ?? Infinity;
  }

  async open<T extends { id: string }>(path: string, body: object): Promise<T> {
    this.#deadline = now() + this.#timeout;
    const opened = await this.ask<T>(path, body);
    this.#id = opened.id;
    return opened;
  }

  ask<T>(path: string, body?: object): Promise<T> {
    return this.server.ask(this.message(path, body), { deadline: this.#deadline, signal: this.signal });
  }

  /** Returns once it is no longer pending, or after a while. */
  look<T>(path: string): Promise<T> {
    return this.ask(`${path}?wait=${Math.max(0, Math.min(WAIT, this.#deadline - now())).toFixed(2)}`);
  }

  /** Call it before each new look. The server holds a look only at what is pending, so the rest pause here. */
  async goOnWaiting(name: string, request: RequestView | PlanView, pause: () => number): Promise<void> {
    const left = this.#deadline - now();
    if (left <= 0) {
      const said = `${name} is still ${request.status} after ${this.#timeout} s`;
      throw new StillWaiting(this.#keyed ? `${said}.` : `${said}, so it is withdrawn.`, request);
    }
    if (request.status !== "pending") await sleep(Math.min(pause(), left), this.signal);
  }

  /** After a failure to get the claim, withdraw the request if nobody could use its approval. */
  async giveUp(error: unknown): Promise<void> {
    const ended = error instanceof CallError && !(error instanceof StillWaiting);
    if (this.#id && !this.#keyed && !ended)
      await send(this.message(`/api/approvals/${this.#id}/cancel`, {}), 2);
  }
}

/** One call of a gated function, alone or as a step of a plan. */
export class Call<A = unknown, Rest extends unknown[] = []> {
  readonly #session: Session;
  readonly #tool: Tool<A, Rest>;
  readonly #sent: JsonObject;
  readonly #claim = randomUUID(); // ours to choose, so that we can ask again when a reply is lost
  #lastRead: [Reading, JsonObject] | undefined;

  constructor(session: Session, tool: Tool<A, Rest>, sent: JsonObject) {
    this.#session = session;
    this.#tool = tool;
    this.#sent = sent;
  }

  /** Returns the claim, or else the request of an earlier call that is done. */
  async untilClaimed(fields: object): Promise<RequestView> {
    const [session, { name }] = [this.#session, this.#tool];
    const as_of = session.server.asOf; // from before the facts are read
    const body = { name, ...fields, ...(await this.#tool.describe(this.#sent)), as_of };
    let request = await session.open<RequestView>("/api/calls", { ...body, claim: this.#claim });
    if (isClaim(request)) return request;
    for (const pause = backoff(); isOpen(request); ) {
      const claim = request.status === "approved" && (await this.claim(request.id, request));
      if (claim) return claim;
      await session.goOnWaiting(name, request, pause);
      request = await session.look(`/api/approvals/${request.id}`);
    }
    if (request.status !== "done" || request.settled_by || request.erased_at) throw endingOf(request);
    if (!("output" in request)) request = await session.ask("/api/calls", body);
    if (typeof request.output === "string" && request.output.startsWith(NOT_KEPT)) throw endingOf(request);
    return request;
  }

  /** Undefined if the call cannot start now: a delay, a freeze, a changed fact or another process holds it. */
  async claim(id: string, request?: RequestView): Promise<Claim | undefined> {
    const { server, signal } = this.#session;
    const { facts, subject } = this.#tool.options;
    if (facts || subject) request ??= await this.#session.ask<RequestView>(`/api/approvals/${id}`);
    const read = request && (await this.#reread(request));
    try {
      // It has no deadline, since the server may have given the claim, and only the reply is missing.
      return await server.ask(this.#post(id, "claim", read), { signal });
    } catch (error) {
      if (error instanceof Conflict) return undefined;
      throw error;
    }
  }

  /** Today's facts for a step that waits, if its claim would send them. */
  async factsOf(id: string): Promise<object | undefined> {
    if (!this.#tool.options.facts) return undefined;
    const step = await this.#session.ask<RequestView>(`/api/approvals/${id}`);
    // Facts that cannot be read may need an earlier step, and are read again in their turn.
    const read = isWaiting(step) ? await this.#reread(step).catch(() => undefined) : undefined;
    return read && { id, ...read };
  }

  async #reread(request: RequestView): Promise<object | undefined> {
    const as_of = this.#session.server.asOf; // from before the facts are read
    this.#lastRead = await this.#tool.reread(request, this.#sent);
    return this.#lastRead && { ...this.#lastRead[0], revision: request.revision, as_of };
  }

  /** Returns the function's value, and the request as it ended if the server has taken the report. */
  async run(claim: Claim, self: unknown, rest: Rest): Promise<[unknown, RequestView | undefined]> {
    const { signal } = this.#session;
    const stopRenewing = keepRenewing(this.#post(claim.id, "renew"), claim.lease);
    let started = false;
    try {
      if (this.#lastRead) await this.#tool.checkReadFor(claim.args, this.#lastRead);
      const args = await this.#tool.arguments.fromJson(claim.args);
      signal?.throwIfAborted();
      started = true;
      const value = await this.#tool.fn.call(self, args, ...rest);
      return [value, await this.#report(claim, "done", resultToJson(value))];
    } catch (error) {
      const inDoubt = started && (signal?.aborted || leavesDoubt(error));
      await this.#report(claim, inDoubt ? "unknown" : "failed", textOf(error));
      throw error;
    } finally {
      stopRenewing();
    }
  }

  /** Throws nothing, since an error would read as if the function had not run. */
  async #report(claim: Claim, status: Ending, result: Json): Promise<RequestView | undefined> {
    // An expired lease also records `unknown`, so a program that is stopping need not wait for the server.
    const limits = { patience: status === "unknown" ? 2 : undefined };
    const post = (action: string, more?: object) =>
      this.#session.server.ask<RequestView>(this.#post(claim.id, action, more), limits);
    const report = (result: Json) =>
      post("result", { status, result }).catch(async (error) => {
        if (!(error instanceof Conflict && this.#tool.options.idempotent)) throw error;
        await post("claim"); // its claim lapsed, which put it back in the queue
        return post("result", { status, result });
      });
    try {
      return await report(result).catch((error) => {
        if (error instanceof Invalid || error instanceof TooLarge) return report(NOT_KEPT + error.message);
        throw error;
      });
    } catch (error) {
      warn(`Request ${claim.id} ended as ${status}, but that is not recorded: ${textOf(error)}`);
      return undefined;
    }
  }

  #post(id: string, action: string, more?: object): Message {
    return this.#session.message(`/api/calls/${id}/${action}`, { claim: this.#claim, ...more });
  }
}

/**
 * Runs each step in its turn, and returns the plan once it has ended.
 *
 * A step may take on facts that the plan's own steps have moved. So that this hides no other change, the
 * steps that wait are checked whenever the plan goes on or pauses, and before it first touches a subject.
 */
export async function followPlan(session: Session, plan: PlanView, calls: Call[]): Promise<PlanView> {
  const path = `/api/plans/${plan.id}`;
  const byId = new Map(plan.steps.map((step, index) => [step.id, calls[index]]));
  const check = (ids: string[]) => sendFacts(session, path, ids, byId);
  let [pause, looked, going, justChecked, sharing] = [backoff(), false, false, false, sharingByStep(plan)];
  while (plan.status !== "ended") {
    if (going !== (plan.status === "running" && !plan.obstacle)) {
      if (await check(plan.steps.filter(isWaiting).map((step) => step.id))) plan = await session.ask(path);
      [going, justChecked, sharing] = [!going, true, sharingByStep(plan)];
      continue;
    }
    // The plan is read again only when a step cannot start, since a long one is large.
    for (const step of plan.steps.filter(isOpen)) {
      const call = byId.get(step.id);
      if (!call || !going || step.status !== "approved") break;
      const untouched = sharing.get(step.id) ?? [];
      if (!justChecked) await check([...new Set(untouched.flat())].filter((id) => id !== step.id));
      justChecked = false;
      const claim = await call.claim(step.id);
      if (!claim) break;
      for (const ids of untouched) ids.length = 0;
      await call.run(claim, undefined, []).catch(() => {}); // it has been reported
      [pause, looked] = [backoff(), false];
    }
    if (looked) await session.goOnWaiting("The plan", plan, pause);
    plan = await (going ? session.ask<PlanView>(path) : session.look<PlanView>(path)); // a pause is seen at once
    looked = true;
  }
  return plan;
}

/** The steps on one subject all get the same list, so it is emptied for them all at once. */
function sharingByStep({ sharing = [] }: PlanView): Map<string, string[][]> {
  const lists = new Map<string, string[][]>();
  for (const ids of sharing) {
    for (const id of ids) lists.set(id, [...(lists.get(id) ?? []), ids]);
  }
  return lists;
}

/** Returns whether any of these steps had facts to send. */
async function sendFacts(
  session: Session,
  path: string,
  ids: string[],
  calls: Map<string, Call | undefined>,
): Promise<boolean> {
  const batches: object[][] = [];
  let size = BATCH;
  for (const id of ids) {
    const read = await calls.get(id)?.factsOf(id);
    if (!read) continue;
    if (size >= BATCH) {
      batches.push([]);
      size = 0;
    }
    batches.at(-1)?.push(read);
    size += Buffer.byteLength(JSON.stringify(read));
  }
  for (const steps of batches) await session.ask(`${path}/facts`, { steps });
  return batches.length > 0;
}

/** A function that was aborted, as `fetch` is by a timeout, may have had its effect. */
function leavesDoubt(error: unknown): boolean {
  if (error instanceof OutcomeUnknown || error instanceof Unknown) return true;
  return ["AbortError", "TimeoutError"].includes(Object(error).name);
}

/** Anything can be thrown. */
function textOf(error: unknown): string {
  const { name, message } = Object(error);
  if (typeof name === "string" && typeof message === "string") return message ? `${name}: ${message}` : name;
  return typeof error === "string" ? error : inspect(error, { maxStringLength: null });
}
