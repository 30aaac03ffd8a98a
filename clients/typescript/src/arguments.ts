/** A function's arguments as JSON, and back. What runs is always read from the JSON that was approved. */

import { isDeepStrictEqual } from "node:util";
import { Invalid, SetupError } from "./errors.ts";
import { isPlain, type Json, type JsonObject, kindOf, standIn, toJson } from "./json.ts";

const MASK = "**********"; // which the server shows in place of a secret
const SHAPING = ["type", "properties", "$ref", "allOf", "anyOf", "oneOf"]; // a JSON Schema has one of these
const BACKTRACKS = /\(\?<?[=!]|\\[1-9k]/; // a look-around or a back-reference

type Issue = { message: string; path?: readonly (PropertyKey | { key: PropertyKey })[] | undefined };
type Validated<A> = { value: A; issues?: undefined } | { issues: readonly Issue[] };
type Converter = (options: {
  target: "draft-2020-12";
  libraryOptions: Record<string, unknown>;
}) => Record<string, unknown>;

/** The part of Standard Schema and Standard JSON Schema that is used here. */
interface Standard<A> {
  readonly validate: (value: unknown) => Validated<A> | Promise<Validated<A>>;
  readonly jsonSchema?: { readonly input: Converter };
}

/** A Standard Schema, such as zod's, or a JSON Schema. */
export type Schema<A> =
  | { readonly "~standard": Standard<A> }
  | { readonly "~standard"?: never; readonly [keyword: string]: unknown } // written in place
  | (object & { readonly "~standard"?: never }); // typed by an interface, such as JSONSchema7

export class Arguments<A> {
  readonly #name: string;
  readonly #secret: readonly string[];
  readonly #standard: Standard<A> | undefined;
  readonly #form: JsonObject | undefined;

  constructor(name: string, schema: Schema<A> | undefined, secret: readonly string[]) {
    this.#name = name;
    this.#secret = secret;
    this.#standard = schema?.["~standard"];
    // Any object is a valid JSON Schema, so a framework's wrapper would pass for one that allows every edit.
    if (schema !== undefined && !this.#standard && !SHAPING.some((keyword) => keyword in Object(schema))) {
      throw new SetupError(`The schema of ${name} is neither a JSON Schema nor a Standard Schema.`);
    }
    const form = this.#standard ? formOf(name, this.#standard) : JSON.stringify(schema);
    this.#form = form === undefined ? undefined : this.#withSecrets(JSON.parse(form));
  }

  /**
   * The arguments that the server is sent. They are copied before the first `await`, so that nothing the
   * caller does to its object afterwards counts.
   */
  async toJson(args: unknown = {}): Promise<JsonObject> {
    const given = written(args, this.#name);
    const values = written(await this.fromJson(given.json), this.#name); // with the schema's defaults
    for (const [path, kind] of given.kinds) {
      if (values.kinds.get(path) !== kind) throw wouldChange(path, `It is ${kind}.`);
    }
    const again = written(await this.fromJson(values.json), this.#name).json;
    for (const [name, value] of Object.entries(again)) {
      if (!isDeepStrictEqual(value, values.json[name])) throw wouldChange(name, "The schema transforms it.");
    }
    return values.json;
  }

  async fromJson(json: JsonObject): Promise<A> {
    checkIntegers(json, "");
    const copy = structuredClone(json);
    if (!this.#standard) return copy as A;
    const read = await this.#standard.validate(copy);
    if (!read.issues) return read.value;
    const pathOf = ({ path = [] }: Issue) =>
      Array.from(path, (part) => String(typeof part === "object" ? part.key : part)).join(".");
    throw invalid(Object.fromEntries(read.issues.map((issue) => [pathOf(issue), issue.message])));
  }

  /** The JSON Schema of the edit form. With none, the server lets an edit keep each name and type. */
  formFor(json: JsonObject): JsonObject | undefined {
    if (this.#form || this.#secret.length === 0) return this.#form;
    const shapeOf = (value: Json): JsonObject =>
      value === null ? {} : { type: Array.isArray(value) ? "array" : typeof value };
    const properties = Object.fromEntries(Object.entries(json).map(([key, value]) => [key, shapeOf(value)]));
    return this.#withSecrets({ type: "object", properties, additionalProperties: false });
  }

  #withSecrets(form: JsonObject): JsonObject {
    const properties = (form.properties ?? {}) as Record<string, JsonObject>;
    for (const name of this.#secret) {
      if (!Object.hasOwn(properties, name)) {
        const known = Object.keys(properties).join(", ") || "none";
        throw new SetupError(
          `secret names ${name}, which is no argument of ${this.#name}. It takes: ${known}.`,
        );
      }
      properties[name] = { ...properties[name], writeOnly: true };
    }
    return form;
  }
}

/** The arguments that a request shows, with each mask replaced by what the caller sent in its place. */
export function unmasked(shown: JsonObject, sent: JsonObject): JsonObject {
  function fill(value: Json, own: Json | undefined): Json {
    if (value === MASK) return own ?? value;
    if (Array.isArray(value)) return value.map((item, index) => fill(item, Object(own)[index]));
    if (!isPlain(value)) return value;
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [key, fill(item, Object(own)[key])]),
    );
  }
  return fill(shown, sent) as JsonObject;
}

/** As JSON text. Undefined if the library cannot write JSON Schemas. */
function formOf(name: string, standard: Standard<unknown>): string | undefined {
  try {
    // Otherwise zod refuses to describe a schema that has a date or a BigInt.
    const libraryOptions = { unrepresentable: "any" };
    const form = standard.jsonSchema?.input({ target: "draft-2020-12", libraryOptions });
    // A validator drops a name that it does not know, so an edit with a typing error would seem to count.
    const closed = form?.properties ? { additionalProperties: false, ...form } : form;
    // The server refuses a pattern that could take for ever. The validator here still applies it.
    return JSON.stringify(closed, (key, value) =>
      key === "pattern" && typeof value === "string" && BACKTRACKS.test(value) ? undefined : value,
    );
  } catch (error) {
    throw new SetupError(`The schema of ${name} cannot be written as a JSON Schema: ${error}`);
  }
}

/** `kinds` has the path of each value, such as a Date, that only a schema could bring back from JSON. */
function written(args: unknown, name: string): { json: JsonObject; kinds: Map<string, string> } {
  if (!isPlain(args)) throw new Invalid(`${name} takes its arguments in one plain object.`);
  const kinds = new Map<string, string>();
  const json = toJson(args, (value, path, write) => {
    const replaced = value === undefined || typeof value === "number" ? undefined : standIn(value);
    if (replaced === undefined) throw invalid({ [path]: `${kindOf(value)} cannot be sent as JSON` });
    kinds.set(path, kindOf(value));
    return write(replaced);
  });
  return { json: json as JsonObject, kinds };
}

/** `JSON.parse` rounds such a number, so the function would get another than the reviewer approved. */
function checkIntegers(value: Json, path: string): void {
  if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    throw invalid({ [path]: "JavaScript rounds a number past 2^53. Give it as a string" });
  }
  if (typeof value !== "object" || value === null) return;
  for (const [key, item] of Object.entries(value)) checkIntegers(item, path ? `${path}.${key}` : key);
}

function invalid(fields: Record<string, string>): Invalid {
  const causes = Object.entries(fields).map(([path, cause]) => (path ? `${path}: ${cause}` : cause));
  return new Invalid(`Invalid arguments. ${causes.join("; ")}`, fields);
}

function wouldChange(path: string, cause: string): Invalid {
  const said = `${path} would not come back from JSON as it is, so it cannot be shown as it would run.`;
  return new Invalid(`${said} ${cause} Give a schema that reads it back unchanged.`, { [path]: cause });
}
