// Pays two invoices as one plan. However often it is started, each is paid once.
//
//   node script.ts

import { Diff, Signoff } from "signoff-client";

const signoff = new Signoff({ url: process.env.SIGNOFF_URL, token: process.env.SIGNOFF_TOKEN });

const payInvoice = signoff.gated(
  "pay_invoice",
  async ({ invoice, amount }: { invoice: string; amount: number }) => {
    console.log("Calling the bank");
    return `Paid ${amount} for ${invoice}.`;
  },
  {
    description: ({ invoice }) => `Pay invoice ${invoice}`,
    facts: ({ amount }) => ({ entry: new Diff("open\n", `paid ${amount}\n`) }),
  },
);

const invoices = [
  { invoice: "2031-8", amount: 400 },
  { invoice: "2031-9", amount: 250 },
];
const steps = invoices.map((args) => ({ tool: payInvoice, args, group: args.invoice }));
const plan = await signoff.runPlan("Pay the invoices for March", steps, { key: "march-2031" });
for (const step of plan.steps) console.log(step.group, step.status, step.result);
