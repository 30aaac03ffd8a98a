// Compiled against the installed package and never run. Each `@ts-expect-error` is a mistake that the types must catch.

import { tool } from "ai";
import { CallError, type PlanView, Signoff } from "signoff-client";
import { z } from "zod";

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function typeOf<Actual>(value: Actual): <Expected>(same: Same<Actual, Expected>) => void;

const signoff = new Signoff({ url: "http://127.0.0.1:1", headers: () => ({ traceparent: undefined }) });
const book = async (args: { amount: number }) => ({ amount: args.amount, at: new Date() });
const pay = signoff.gated("pay", book);

typeOf((await pay({ amount: 5 }, { signal: AbortSignal.timeout(1) })).at)<Date>(true);
typeOf((await signoff.gated("pay", book, { key: "k" })({ amount: 5 })).at)<Date | string>(true);
typeOf(await signoff.gated("pay", () => 1, { refusals: "return" })({}))<number | string>(true);

const schema = z.object({ due: z.coerce.date() });
typeOf(await signoff.gated("pay", ({ due }) => due, { schema })({ due: new Date() }))<Date>(true);
signoff.gated("pay", book, { schema: { type: "object" }, secret: ["amount"] });
tool({ inputSchema: schema, execute: signoff.gated("pay", ({ due }) => due.getTime(), { schema }) });

const inContext = signoff.gated("pay", (_: { amount: number }, context: { user: string }) => context.user, {
  for: (_, context) => context.user,
});
const note = signoff.gated("note", (args: { text: string }) => args.text);
const plan = await signoff.runPlan("Both", [
  { tool: pay, args: { amount: 5 } },
  { tool: note, args: { text: "Paid" }, group: "a" },
]);
typeOf(plan)<PlanView>(true);
typeOf(new CallError("", plan).request.id)<string>(true);

// @ts-expect-error
pay({ amount: "5" });
// @ts-expect-error
inContext({ amount: 5 });
// @ts-expect-error
signoff.gated("pay", (amount: number) => amount);
// @ts-expect-error
signoff.gated("pay", book, { secret: ["password"] });
// @ts-expect-error
signoff.gated("pay", book, { kye: "k" });
// @ts-expect-error
signoff.gated("pay", book, { schema });
// @ts-expect-error
signoff.runPlan("Wrong", [{ tool: pay, args: { text: "Paid" } }]);
