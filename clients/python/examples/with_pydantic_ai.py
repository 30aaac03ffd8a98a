"""An agent of Pydantic AI whose refunds need a sign-off. Needs `pydantic-ai` and OPENAI_API_KEY.

SIGNOFF_URL=… SIGNOFF_TOKEN=… python with_pydantic_ai.py "Refund 20 on order o-1"
"""

import os
import sys
from dataclasses import dataclass

from pydantic_ai import Agent, RunContext

from signoff_client import Client

signoff = Client(os.environ["SIGNOFF_URL"], os.environ["SIGNOFF_TOKEN"])


@dataclass
class Customer:
    name: str


agent = Agent("openai:gpt-5.5", deps_type=Customer)


@agent.tool_plain
@signoff.gated(refusals="return")
def look_up(order: str) -> str:
    """Say how an order stands."""
    return f"{order} arrived late."


@agent.tool
@signoff.gated(refusals="return", end_user="{ctx.deps.name}")
async def refund(ctx: RunContext[Customer], order: str, amount: int) -> str:
    """Refund part of an order."""
    print(f"Refunding {amount} to {ctx.deps.name}")
    return f"Refunded {amount} on {order}."


print(agent.run_sync(sys.argv[1], deps=Customer("ada")).output)
