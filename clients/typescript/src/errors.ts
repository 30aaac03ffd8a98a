/** Every error that the client throws. Each sets its own `name`, since a minifier renames classes. */

import type { PlanView, RequestView } from "./views.ts";

export class SignoffError extends Error {
  override name = "SignoffError";
}

/** A setting or an option is wrong. */
export class SetupError extends SignoffError {
  override name = "SetupError";
}

export class Unauthenticated extends SignoffError {
  override name = "Unauthenticated";
}

export class Forbidden extends SignoffError {
  override name = "Forbidden";
}

export class NotFound extends SignoffError {
  override name = "NotFound";
}

export class Conflict extends SignoffError {
  override name = "Conflict";
}

export class TooLarge extends SignoffError {
  override name = "TooLarge";
}

export class TooMany extends SignoffError {
  override name = "TooMany";
}

/** The server has been away for longer than `patience`. */
export class Unavailable extends SignoffError {
  override name = "Unavailable";
}

/** Throw this from a function that cannot tell whether its effect happened. A person then settles it. */
export class OutcomeUnknown extends SignoffError {
  override name = "OutcomeUnknown";
}

/** Malformed input. `fields` maps each argument at fault to what is wrong with it. */
export class Invalid extends SignoffError {
  override name = "Invalid";
  readonly fields: Record<string, string>;

  constructor(message: string, fields: Record<string, string> = {}) {
    super(message);
    this.fields = fields;
  }
}

/** Why a gated function did not run, or has no result to give. Its text suits a model as well as a person. */
export class CallError extends SignoffError {
  override name = "CallError";
  declare readonly request: RequestView | PlanView;

  constructor(message: string, request: RequestView | PlanView) {
    super(message);
    Object.defineProperty(this, "request", { value: request }); // not enumerable, so logs leave it out
  }
}

export class Rejected extends CallError {
  override name = "Rejected";
}

/** A reviewer responded in place of the call. */
export class Answered extends CallError {
  override name = "Answered";
}

export class Expired extends CallError {
  override name = "Expired";
}

export class Cancelled extends CallError {
  override name = "Cancelled";
}

/** The policy, or a budget of it, forbids the call. */
export class Denied extends CallError {
  override name = "Denied";
}

/** The `timeout` has passed. If the call has a `key`, the same call goes on waiting. */
export class StillWaiting extends CallError {
  override name = "StillWaiting";
}

/** An earlier call with this key ran, and failed. */
export class Failed extends CallError {
  override name = "Failed";
}

/** An earlier call with this key ran, and its result is not known. */
export class AlreadyDone extends CallError {
  override name = "AlreadyDone";
}

/** An earlier call with this key may have run. A person settles it. */
export class Unknown extends CallError {
  override name = "Unknown";
}

export function endingOf(request: RequestView): CallError {
  const { name, erased_at } = request;
  const last = request.decisions.at(-1);
  const result = erased_at ? "(erased)" : request.result;
  const message = erased_at ? "(erased)" : last?.message;
  const said = typeof message === "string" ? message : JSON.stringify(message);
  switch (request.status) {
    case "rejected": {
      const reason = message ? ` Reason: ${said}` : "";
      return new Rejected(`${last?.by} rejected ${name}, so it did not run.${reason}`, request);
    }
    case "answered":
      return new Answered(`${name} did not run. ${last?.by} responded instead: ${said}`, request);
    case "expired":
      return new Expired(`${name} did not run: its request expired before it was approved.`, request);
    case "cancelled":
      return new Cancelled(`${name} did not run: ${result}.`, request);
    case "denied":
      return new Denied(`${name} did not run: ${result}.`, request);
    case "failed":
      return new Failed(`${name} has already been tried, and failed: ${result}`, request);
    case "done":
      return new AlreadyDone(`${name} has already run: ${result}`, request);
    default:
      return new Unknown(`${name} may or may not have run, and a person will check. ${result}`, request);
  }
}
