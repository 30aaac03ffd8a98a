/** What a program passes to the client. */

import type { Schema } from "./arguments.ts";
import { SetupError } from "./errors.ts";

type Fields = Record<string, string | undefined>;

/** A value, or a function that gives it for each call. */
export type PerCall<T, Given extends unknown[]> = T | ((...given: Given) => T);

export interface Settings {
  url: string | URL | undefined;
  /** An account's token. Under `local` auth there is none. */
  token?: string | undefined;
  /** For how many seconds on end the server may be away, as in a restart. Default: 300. */
  patience?: number | undefined;
  /** More headers, such as `traceparent`. A function is called at the start of each call, in its context. */
  headers?: PerCall<Fields, []> | undefined;
}

/** `A` is the arguments. `Rest` is whatever a framework passes after them, which the server never sees. */
export interface Options<A, Rest extends unknown[] = []> {
  /** Calls with the same key are one request, in any process. Default: each call is a new one. */
  key?: PerCall<string, [args: A, ...rest: Rest]> | undefined;
  /** Groups calls, for a grant that is limited to one. */
  conversation?: PerCall<string | undefined, [args: A, ...rest: Rest]>;
  /** The name of the end user for whom the agent acts. That person cannot approve the call. */
  for?: PerCall<string | undefined, [args: A, ...rest: Rest]>;
  /** For the reviewer. */
  description?: PerCall<string, [args: A]> | undefined;
  /** Returns more for the reviewer to read. A value may be a `Diff` or `Changes`. */
  facts?: ((args: A) => object | Promise<object>) | undefined;
  /** What the facts are about. They are then read again before the call starts, and a change asks again. */
  subject?: PerCall<string | readonly string[], [args: A]> | undefined;
  /** The names of facts that may change without a new approval. */
  volatile?: readonly string[] | undefined;
  /** Describes the edit form. A Standard Schema also checks the arguments, and reads them back from JSON. */
  schema?: Schema<A> | undefined;
  /** The names of arguments that people see only as a mask. */
  secret?: readonly (keyof NoInfer<A> & string)[] | undefined;
  /** It is safe to run again if its process dies. */
  idempotent?: boolean | undefined;
  /** Seconds to wait before `StillWaiting` is thrown. Default: until the request ends. */
  timeout?: number | undefined;
  /** With "return", for a model, a `CallError` is returned as its text, and a call that was edited says so. */
  refusals?: "throw" | "return" | undefined;
}

/** The wait ends when a signal in a later argument is aborted. Frameworks give it one of these names. */
export interface Signals {
  signal?: AbortSignal | undefined;
  abortSignal?: AbortSignal | undefined;
}

export type Gated<A, Rest extends unknown[], Result> = (
  args: A,
  ...rest: Rest extends [] ? [options?: Signals] : Rest
) => Promise<Result>;

export interface Step<A> {
  /** A function that the same client has gated. */
  tool: (args: A) => Promise<unknown>;
  args: NoInfer<A>;
  group?: string | undefined;
}

/** They mean what they do for `gated`. A step's own `key`, `conversation`, `for` and `timeout` are not used. */
export interface PlanOptions {
  key?: string | undefined;
  conversation?: string | undefined;
  for?: string | undefined;
  timeout?: number | undefined;
  signal?: AbortSignal | undefined;
}

export function valueFor<T, Given extends unknown[]>(option: PerCall<T, Given>, ...given: Given): T {
  return typeof option === "function" ? (option as (...given: Given) => T)(...given) : option;
}

/** Plain JavaScript has no compiler to find a misspelt `key`, with which a call could run twice. */
export function checkNames<T extends object>(given: T, known: readonly (keyof T)[], owner: string): void {
  const unknown = Object.keys(given).filter((name) => !known.includes(name as keyof T));
  if (unknown.length > 0) throw new SetupError(`${owner} takes no option ${unknown.sort().join(", ")}.`);
}

export function checkSeconds(seconds: number | undefined, name: string): void {
  if (seconds !== undefined && !(typeof seconds === "number" && seconds >= 0)) {
    throw new SetupError(`${name} must be a number of seconds, 0 or more.`);
  }
}
