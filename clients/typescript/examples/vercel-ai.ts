// An agent of the Vercel AI SDK whose refunds wait for Signoff. Needs OPENAI_API_KEY.
//
//   node vercel-ai.ts "Refund 900 on order 1042"

import { openai } from "@ai-sdk/openai";
import { generateText, isStepCount, tool } from "ai";
import { Signoff } from "signoff-client";
import { z } from "zod";

const signoff = new Signoff({ url: process.env.SIGNOFF_URL, token: process.env.SIGNOFF_TOKEN });

const schema = z.object({ order: z.string(), amount: z.int().positive() });

const refund = tool({
  description: "Refund part or all of an order.",
  inputSchema: schema,
  execute: signoff.gated(
    "issue_refund",
    async ({ order, amount }, { toolCallId }: { toolCallId: string }) => {
      console.log(`Calling the bank for ${toolCallId}`);
      return `Refunded ${amount} on order ${order}.`;
    },
    { schema, refusals: "return" }, // the model reads why a call was rejected, or how it was edited
  ),
});

const { text } = await generateText({
  model: openai.chat("gpt-5.5"),
  tools: { issue_refund: refund },
  stopWhen: isStepCount(10),
  instructions: "You work in customer support.",
  prompt: process.argv.slice(2).join(" "),
});
console.log(text);
