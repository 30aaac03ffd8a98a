/** `new Signoff({ url, token }).gated` holds a function until a Signoff server lets it run. */

export type { Schema } from "./arguments.ts";
export { Signoff } from "./client.ts";
export {
  AlreadyDone,
  Answered,
  CallError,
  Cancelled,
  Conflict,
  Denied,
  Expired,
  Failed,
  Forbidden,
  Invalid,
  NotFound,
  OutcomeUnknown,
  Rejected,
  SetupError,
  SignoffError,
  StillWaiting,
  TooLarge,
  TooMany,
  Unauthenticated,
  Unavailable,
  Unknown,
} from "./errors.ts";
export { Changes, Diff, type Json, type Stored } from "./json.ts";
export type { Gated, Options, PlanOptions, Settings, Step } from "./options.ts";
export type { PlanView, RequestView, StepView } from "./views.ts";
