// Lets the table of cases call the TypeScript client: JSON lines in and out, with the test playing each function.
// It imports the client's source, so it needs a Node.js that strips types (22.18 or later).

import { createInterface } from "node:readline";
import { OutcomeUnknown, Signoff } from "../../clients/typescript/src/index.ts";

const schema = {
  type: "object",
  properties: { amount: { type: "integer" } },
  required: ["amount"],
  additionalProperties: false,
};
const awaitingReply = new Map();

function say(job, event, more) {
  console.log(JSON.stringify({ job, event, ...more }));
}

async function askTest(job, event, name, args) {
  const reply = await new Promise((resolve) => {
    awaitingReply.set(job, resolve);
    say(job, event, { name, args });
  });
  if ("error" in reply) throw new Error(reply.error);
  if ("unknown" in reply) throw new OutcomeUnknown(reply.unknown);
  return reply.value;
}

function work({ job, url, token, patience, ...order }) {
  const signoff = new Signoff({ url, token, patience });
  const gate = ({ name, facts, ...options }) =>
    signoff.gated(name, (args) => askTest(job, "run", name, args), {
      ...options,
      schema: options.secret ? undefined : schema,
      facts: facts ? (args) => askTest(job, "facts", name, args) : undefined,
    });
  if (order.do === "call") return gate(order.tool)(order.args);
  const steps = order.steps.map((step) => ({ ...step, tool: gate(step.tool) }));
  return signoff.runPlan(order.title, steps, order.options);
}

for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  if (order.do === "reply") {
    awaitingReply.get(order.job)(order);
    continue;
  }
  Promise.resolve(order)
    .then(work)
    .then(
      (value) => say(order.job, "returned", { value: value ?? null }),
      (error) => say(order.job, "raised", { error: error.name, message: error.message }),
    );
}
process.exit();
