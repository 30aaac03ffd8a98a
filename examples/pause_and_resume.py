"""Pause in one process, exit, and resume in another. No server runs.

    python examples/pause_and_resume.py ask my-thread ['refund_order order_id=o-1 amount=20 reason=late']
    python examples/pause_and_resume.py approve my-thread    # or reject

Everything is kept in `.signoff/`, or in PostgreSQL if SIGNOFF_DATABASE_URL is set.
"""

import argparse
import asyncio
import sys
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from agent import build_graph
from agent.checkpoints import checkpointer
from agent.errors import SignoffError

SAMPLE = 'send_email to=ada@example.com subject="Hello" body="Your order has shipped."'


async def main(action: str, thread: str, prompt: str) -> None:
    config: RunnableConfig = {"configurable": {"thread_id": thread}}
    async with checkpointer() as saver:
        graph = build_graph(checkpointer=saver)
        step: Any = {"messages": [{"role": "user", "content": prompt}]}
        if action != "ask":
            interrupts = (await graph.aget_state(config)).interrupts
            if not interrupts:
                raise SignoffError(f"Nothing is pending on {thread}.")
            step = Command(resume={interrupt.id: {"type": action} for interrupt in interrupts})
        # With "sync", each step is on disk before the next one starts.
        result = await graph.ainvoke(step, config, durability="sync")
    for interrupt in result.get("__interrupt__", ()):
        print(f"Waiting: {interrupt.value['description']!r}")
    if "__interrupt__" not in result:
        print(result["messages"][-1].text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["ask", "approve", "reject"])
    parser.add_argument("thread")
    parser.add_argument("prompt", nargs="?", default=SAMPLE)
    try:
        asyncio.run(main(**vars(parser.parse_args())))
    except SignoffError as error:
        sys.exit(str(error))
