// A LangGraph.js agent whose refunds wait for Signoff. Needs OPENAI_API_KEY.
//
//   node langgraph.ts "Refund 900 on order 1042"

import { type ToolRunnableConfig, tool } from "@langchain/core/tools";
import { END, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ToolNode, toolsCondition } from "@langchain/langgraph/prebuilt";
import { ChatOpenAI } from "@langchain/openai";
import { Signoff } from "signoff-client";
import { z } from "zod";

const signoff = new Signoff({ url: process.env.SIGNOFF_URL, token: process.env.SIGNOFF_TOKEN });

const schema = z.object({ order: z.string(), amount: z.int().positive() });

const gatedRefund = signoff.gated(
  "issue_refund",
  async ({ order, amount }, config: ToolRunnableConfig) => {
    console.log(`Calling the bank for ${config.toolCall?.id}`);
    return `Refunded ${amount} on order ${order}.`;
  },
  {
    schema,
    refusals: "return", // the model reads why a call was rejected, or how it was edited
    // A node that is retried, or resumed from a checkpoint, then joins the request that it had opened.
    key: (_, config) => `${config.configurable?.thread_id}/${config.toolCall?.id}`,
    conversation: (_, config) => config.configurable?.thread_id,
  },
);
const refund = tool(gatedRefund, {
  name: "issue_refund",
  description: "Refund part or all of an order.",
  schema,
});

const model = new ChatOpenAI({ model: "gpt-5.5", useResponsesApi: false }).bindTools([refund]);

const graph = new StateGraph(MessagesAnnotation)
  .addNode("model", async ({ messages }) => ({ messages: [await model.invoke(messages)] }))
  .addNode("tools", new ToolNode([refund]))
  .addEdge(START, "model")
  .addConditionalEdges("model", toolsCondition, ["tools", END])
  .addEdge("tools", "model")
  .compile();

const instructions = { role: "system", content: "You work in customer support." };
const { messages } = await graph.invoke(
  { messages: [instructions, { role: "user", content: process.argv.slice(2).join(" ") }] },
  { configurable: { thread_id: crypto.randomUUID() } },
);
console.log(messages.at(-1)?.text);
