/** A function with its options: what the server is told of a call, before it is judged and before it starts. */

import { isDeepStrictEqual } from "node:util";
import { Arguments, unmasked } from "./arguments.ts";
import { Conflict, SetupError } from "./errors.ts";
import { factsToJson, type JsonObject } from "./json.ts";
import { checkNames, checkSeconds, type Options, valueFor } from "./options.ts";
import type { RequestView } from "./views.ts";

const OPTIONS = [
  "key",
  "conversation",
  "for",
  "description",
  "facts",
  "subject",
  "volatile",
  "schema",
  "secret",
  "idempotent",
  "timeout",
  "refusals",
] as const;
const MAX_DESCRIPTION = 2000;

export interface Reading {
  subject?: string | readonly string[] | undefined;
  volatile?: string[] | undefined;
  facts?: unknown;
}

export class Tool<A = unknown, Rest extends unknown[] = []> {
  readonly name: string;
  readonly fn: (args: A, ...rest: Rest) => unknown;
  readonly options: Options<A, Rest>;
  readonly arguments: Arguments<A>;

  constructor(name: string, fn: (args: A, ...rest: Rest) => unknown, options: Options<A, Rest>) {
    if (typeof name !== "string" || typeof fn !== "function") {
      throw new SetupError("gated takes a name, a function, and then its options.");
    }
    if (Object.prototype.toString.call(fn).includes("Generator")) {
      throw new SetupError(`${name} is a generator, so its work would be done after its claim has ended.`);
    }
    checkNames(options, OPTIONS, "gated");
    checkSeconds(options.timeout, "timeout");
    if (![undefined, "throw", "return"].includes(options.refusals)) {
      throw new SetupError('refusals must be "throw" or "return".');
    }
    this.name = name;
    this.fn = fn;
    this.options = { ...options };
    this.arguments = new Arguments(name, options.schema, [options.secret ?? []].flat());
  }

  /** The fields that open a call, alone or as a step of a plan. */
  async describe(sent: JsonObject): Promise<object> {
    const args = await this.arguments.fromJson(sent);
    const description = valueFor(this.options.description, args);
    return {
      args: sent,
      schema: this.arguments.formFor(sent),
      description: description && cut(description),
      idempotent: this.options.idempotent,
      ...(await this.#read(args)),
    };
  }

  /** The facts and the subject as they are now, and the arguments as approved, for which they were read. */
  async reread(request: RequestView, sent: JsonObject): Promise<[Reading, JsonObject] | undefined> {
    // With no subject, facts are only words for the reviewer, unless the policy relies on them.
    if (!this.options.subject && Object.keys(request.facts).length === 0) return undefined;
    const args = unmasked(request.args, sent);
    return [await this.#read(await this.arguments.fromJson(args)), args];
  }

  /** Only the claim reveals a secret that a reviewer has edited, so the facts were read without it. */
  async checkReadFor(args: JsonObject, [reading, readFor]: [Reading, JsonObject]): Promise<void> {
    if (isDeepStrictEqual(args, readFor)) return;
    const steady = ({ subject, facts, volatile }: Reading) => [
      subject,
      Object.entries(facts ?? {}).filter(([name]) => !volatile?.includes(name)),
    ];
    if (!isDeepStrictEqual(steady(await this.#read(await this.arguments.fromJson(args))), steady(reading))) {
      throw new Conflict("The call did not run: its facts or subject differ with the edited secret.");
    }
  }

  async #read(args: A): Promise<Reading> {
    const { facts, subject, volatile } = this.options;
    return {
      subject: valueFor(subject, args),
      volatile: volatile && [volatile].flat(),
      facts: facts && factsToJson(await facts(args)),
    };
  }
}

/** By code points, as the server counts, and so that no surrogate pair is cut in two. */
function cut(text: string): string {
  const characters = [...text];
  return characters.length > MAX_DESCRIPTION ? `${characters.slice(0, MAX_DESCRIPTION - 1).join("")}…` : text;
}
