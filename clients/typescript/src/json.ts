/** Values as JSON. `JSON.stringify` alone would write NaN as null and a Map as {}, and say nothing. */

import { inspect } from "node:util";
import { Invalid } from "./errors.ts";

export type Json = null | boolean | number | string | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json };

/** A result as a later call with the same key gets it, after it has been through JSON. */
export type Stored<T> = unknown extends T
  ? T
  : T extends Json
    ? T
    : T extends { toJSON(): infer Written }
      ? Written
      : T extends bigint
        ? number | string
        : T extends object
          ? { [Key in keyof T]: Stored<Exclude<T[Key], undefined>> | Extract<T[Key], undefined> }
          : null;

/** Reported in place of a result that could not be sent. */
export const NOT_KEPT = "Its result was not kept: ";

const MAX_DEPTH = 64; // past the server's limit, so that only a cycle meets it
const MARKER = /^\$+(diff|changes)$/;

/** A fact that shows how a text will change. A side is null if there is no text yet, or will be none. */
export class Diff {
  readonly old: string | null;
  readonly new: string | null;

  constructor(before: string | null, after: string | null) {
    this.old = before ?? null;
    this.new = after ?? null;
  }
}

/** A fact that shows how rows will change. `key` is the column that tells rows apart, or several. */
export class Changes {
  readonly before: object[];
  readonly after: object[];
  readonly key: string | readonly string[];

  constructor(before: Iterable<object>, after: Iterable<object>, key: string | readonly string[] = "id") {
    this.before = [...before];
    this.after = [...after];
    this.key = key;
  }
}

/** Gives the JSON for a value that JSON has no type for. `write` writes what stands in for it. */
type Other = (value: unknown, path: string, write: (standIn: unknown) => Json) => Json;

/** A copy that shares nothing with `root`. A property that is undefined is left out. */
export function toJson(root: unknown, other: Other, rename = (key: string) => key): Json {
  function write(value: unknown, path: string, depth: number): Json {
    if (depth > MAX_DEPTH) throw new Invalid("A value holds itself, or is nested too deeply for JSON.");
    const inner = (item: unknown, key: string | number) =>
      write(item, path ? `${path}.${key}` : `${key}`, depth + 1);
    if (value === null || typeof value === "string" || typeof value === "boolean") return value;
    if (typeof value === "number" && Number.isFinite(value)) return value;
    if (Array.isArray(value)) return Array.from(value, inner);
    if (!isPlain(value)) return other(value, path, (standIn) => write(standIn, path, depth + 1));
    // An assignment would take the key `__proto__` for the prototype. `fromEntries` keeps it as data.
    const given = Object.entries(value).filter(([, item]) => item !== undefined);
    return Object.fromEntries(given.map(([key, item]) => [rename(key), inner(item, key)]));
  }
  return write(root, "", 0);
}

/** An object literal, also one from another realm, as under Jest. */
export function isPlain(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** What is written in place of a value that JSON has no type for. Undefined if nothing would be true to it. */
export function standIn(value: unknown): unknown {
  if (value === undefined) return null;
  if (typeof value === "number") return String(value);
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  if (typeof value !== "object" || value === null) return undefined;
  if ("toJSON" in value && typeof value.toJSON === "function") return value.toJSON() ?? undefined;
  return Object.prototype.toString.call(value) === "[object Object]" ? { ...value } : undefined;
}

export function kindOf(value: unknown): string {
  if (value === undefined || typeof value === "number") return String(value);
  const made = Object(value);
  return `a ${made.constructor?.name || made[Symbol.toStringTag]}`;
}

/** It never fails: the function has run, and that must be reported. */
export function resultToJson(result: unknown): Json {
  let unwritten = result;
  try {
    return toJson(result, (value, _, write) => {
      const written = standIn(value);
      if (written !== undefined) return write(written);
      unwritten = value;
      throw new TypeError();
    });
  } catch {
    return `${NOT_KEPT}${kindOf(unwritten)} cannot be written as JSON.`;
  }
}

/** An ordinary key that looks like the marker of a `Diff` or `Changes` gets another `$`. */
export function factsToJson(facts: object): Json {
  const other: Other = (value, _, write) => {
    if (value instanceof Diff) return { $diff: write({ ...value }) };
    if (value instanceof Changes) return { $changes: write({ ...value }) };
    const written = standIn(value);
    // In full, so that no change to a fact is hidden.
    const whole = { depth: null, maxArrayLength: null, maxStringLength: null };
    return written === undefined ? inspect(value, whole) : write(written);
  };
  return toJson(facts, other, (key) => (MARKER.test(key) ? `$${key}` : key));
}
