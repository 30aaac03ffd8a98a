"""An agent of the OpenAI Agents SDK whose refunds need a sign-off. Needs `openai-agents` and OPENAI_API_KEY.

SIGNOFF_URL=… SIGNOFF_TOKEN=… python with_openai_agents.py "Refund 20 on order o-1"
"""

import os
import sys
from dataclasses import dataclass

from agents import Agent, RunContextWrapper, Runner, function_tool

from signoff_client import Client

signoff = Client(os.environ["SIGNOFF_URL"], os.environ["SIGNOFF_TOKEN"])


@dataclass
class Customer:
    name: str


@function_tool
@signoff.gated(refusals="return")
async def look_up(order: str) -> str:
    """Say how an order stands."""
    return f"{order} arrived late."


@function_tool
@signoff.gated(refusals="return", end_user="{ctx.context.name}")
async def refund(ctx: RunContextWrapper[Customer], order: str, amount: int) -> str:
    """Refund part of an order."""
    print(f"Refunding {amount} to {ctx.context.name}")
    return f"Refunded {amount} on {order}."


agent = Agent[Customer](name="Support", tools=[look_up, refund])
print(Runner.run_sync(agent, sys.argv[1], context=Customer("ada")).final_output)
