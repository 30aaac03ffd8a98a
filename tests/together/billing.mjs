// A TypeScript client's program: one refund for each argument, at once. Each effect is a line in `effects`.

import { appendFileSync } from "node:fs";
import { Signoff } from "../../clients/typescript/src/index.ts";

const signoff = new Signoff({ url: process.env.SIGNOFF_URL, token: process.env.SIGNOFF_TOKEN });

function pay({ invoice }) {
  appendFileSync("effects", `${invoice}\n`);
  return "Refunded.";
}

const refund = signoff.gated("refund", pay, { key: ({ invoice }) => invoice, refusals: "return" });
const told = process.argv.slice(2).map(async (invoice) => [invoice, await refund({ invoice })]);
console.log(JSON.stringify(Object.fromEntries(await Promise.all(told))));
