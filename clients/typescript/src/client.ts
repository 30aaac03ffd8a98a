import { randomUUID } from "node:crypto";
import { CallError, Invalid, SetupError } from "./errors.ts";
import { Server } from "./http.ts";
import { resultToJson, type Stored } from "./json.ts";
import {
  checkNames,
  checkSeconds,
  type Gated,
  type Options,
  type PlanOptions,
  type Settings,
  type Step,
  valueFor,
} from "./options.ts";
import { Call, followPlan, Session } from "./session.ts";
import { Tool } from "./tool.ts";
import { isClaim, type PlanView, type RequestView } from "./views.ts";

export class Signoff {
  readonly #server: Server;
  readonly #tools = new WeakMap<object, Tool>();

  constructor(settings: Settings) {
    this.#server = new Server(settings);
  }

  /**
   * Make a function wait for the policy's or a person's approval, and run once, as approved.
   *
   * The function's first argument is one object, which is what people see and may edit. Later arguments,
   * such as a framework's context, pass through untouched.
   *
   * @param name The name that the policy and the inbox know it by.
   */
  gated<A extends object, Rest extends unknown[], R>(
    name: string,
    fn: (args: A, ...rest: Rest) => R,
    options?: Options<A, Rest> & { key?: undefined; refusals?: "throw" | undefined },
  ): Gated<A, Rest, Awaited<R>>;
  /** With a `key`, a repeat returns the stored result. */
  gated<A extends object, Rest extends unknown[], R>(
    name: string,
    fn: (args: A, ...rest: Rest) => R,
    options: Options<A, Rest> & { refusals?: "throw" | undefined },
  ): Gated<A, Rest, Awaited<R> | Stored<Awaited<R>>>;
  /** With `refusals: "return"`, a call that is refused or edited returns text for the model. */
  gated<A extends object, Rest extends unknown[], R>(
    name: string,
    fn: (args: A, ...rest: Rest) => R,
    options: Options<A, Rest>,
  ): Gated<A, Rest, Awaited<R> | Stored<Awaited<R>> | string>;
  gated(name: string, fn: (args: unknown) => unknown, options: object = {}): unknown {
    const [server, tool] = [this.#server, new Tool<unknown, unknown[]>(name, fn, options)];
    async function gated(this: unknown, args: unknown, ...rest: unknown[]): Promise<unknown> {
      return callTool(server, tool, this, args, rest);
    }
    this.#tools.set(gated, tool);
    return Object.defineProperty(gated, "name", { value: name });
  }

  /**
   * Have people approve these steps once, and run them in order.
   *
   * Returns the plan once it has ended, with each step's `status` and `result`. A step that throws is
   * recorded as failed, and the steps that do not depend on it go on.
   */
  async runPlan<Args extends readonly unknown[]>(
    title: string,
    steps: { readonly [Index in keyof Args]: Step<Args[Index]> },
    options: PlanOptions = {},
  ): Promise<PlanView> {
    checkNames(options, ["key", "conversation", "for", "timeout", "signal"], "A plan");
    checkSeconds(options.timeout, "timeout");
    const { key, timeout, signal, ...fields } = options;
    const session = new Session(this.#server, key !== undefined, timeout, signal);
    const copying = Array.from(steps, async (step, index) => {
      checkNames(step, ["tool", "args", "group"], `Step ${index + 1}`);
      const { group } = step;
      const tool = this.#tools.get(step.tool);
      if (tool) return { tool, group, sent: await tool.arguments.toJson(step.args) };
      throw new SetupError(`The tool of step ${index + 1} is not a function that this client has gated.`);
    });
    const [calls, described]: [Call[], object[]] = [[], []];
    for (const { tool, group, sent } of await Promise.all(copying)) {
      calls.push(new Call(session, tool, sent));
      described.push({ tool: tool.name, group, ...(await tool.describe(sent)) });
    }
    const body = { title, steps: described, key: key === undefined ? randomUUID() : key, ...fields };
    const plan = await session.open<PlanView>("/api/plans", body);
    try {
      return await followPlan(session, plan, calls);
    } catch (error) {
      await session.giveUp(error);
      throw error;
    }
  }
}

async function callTool(
  server: Server,
  tool: Tool<unknown, unknown[]>,
  self: unknown,
  given: unknown,
  rest: unknown[],
): Promise<unknown> {
  const { options } = tool;
  const session = new Session(server, options.key !== undefined, options.timeout, signalIn(rest));
  const sent = await tool.arguments.toJson(given);
  const args = await tool.arguments.fromJson(sent);
  const fields = {
    key: options.key === undefined ? randomUUID() : valueFor(options.key, args, ...rest),
    conversation: valueFor(options.conversation, args, ...rest),
    for: valueFor(options.for, args, ...rest),
  };
  if (typeof fields.key !== "string") throw new Invalid(`The key of ${tool.name} must be a string.`);

  const call = new Call(session, tool, sent);
  let request: RequestView;
  try {
    request = await call.untilClaimed(fields);
  } catch (error) {
    await session.giveUp(error);
    if (options.refusals === "return" && error instanceof CallError) return error.message;
    throw error;
  }
  const [value, ended] = isClaim(request) ? await call.run(request, self, rest) : [request.output, request];
  const edited = request.decisions.some((decision) => decision.type === "edit");
  return options.refusals === "return" && edited ? afterEdit(value, ended) : value;
}

function signalIn(rest: unknown[]): AbortSignal | undefined {
  const offered = rest.flatMap((one) => [one, Object(one).signal, Object(one).abortSignal]);
  return offered.find((one) => one instanceof AbortSignal);
}

/** A model would otherwise report what it asked for. The claim's arguments hold secrets, and `ended`'s do not. */
function afterEdit(value: unknown, ended: RequestView | undefined): string {
  const to = ended ? ` to ${JSON.stringify(ended.args)}` : "";
  const result = resultToJson(value);
  const text = typeof result === "string" ? result : JSON.stringify(result);
  return `A reviewer changed the arguments${to}. It ran with those, and returned: ${text}`;
}
