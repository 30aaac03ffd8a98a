/** What the server's routes return. They have more fields than are named here. */

import type { Json, JsonObject } from "./json.ts";

export type Status =
  | "pending"
  | "approved"
  | "running"
  | "done"
  | "failed"
  | "unknown"
  | "rejected"
  | "answered"
  | "expired"
  | "cancelled"
  | "denied";

export interface RequestView {
  id: string;
  name: string;
  status: Status;
  revision: number;
  /** With a mask in place of each secret. */
  args: JsonObject;
  facts: JsonObject;
  result: string | null;
  /** Why it did not run. */
  reason: string | null;
  decisions: { by: string; type: string; message: Json }[];
  settled_by: string | null;
  erased_at: string | null;
  /** What the function returned. Only the route that opens a call gives it. */
  output?: Json;
}

/** The one right to run a call. Its `args` hold the secrets. */
export interface Claim extends RequestView {
  claim: string;
  /** Seconds until it lapses, unless it is renewed. */
  lease: number;
}

export interface StepView {
  id: string;
  tool: string;
  args: JsonObject;
  group: string | null;
  status: Status;
  result: string | null;
}

export interface PlanView {
  id: string;
  title: string;
  status: "pending" | "running" | "ended";
  result: string | null;
  steps: StepView[];
  /** While it is running: why the next step cannot start for now. */
  obstacle?: string | null;
  /** While it is running: for each subject that several waiting steps share, their ids. */
  sharing?: string[][];
}

export function isOpen({ status }: { status: Status }): boolean {
  return status === "pending" || status === "approved" || status === "running";
}

export function isWaiting({ status }: { status: Status }): boolean {
  return status === "pending" || status === "approved";
}

export function isClaim(request: RequestView): request is Claim {
  return request.status === "running" && "claim" in request && typeof request.claim === "string";
}
