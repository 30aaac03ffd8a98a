"""Ask, pause, approve, run and answer, in-process: Signoff against LangChain's per-call middleware."""

import asyncio
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from benchmarks import peer
from benchmarks.measure import report, scratch

WARM_UP = 2


async def cycle(graph: Any, calls: int, history: int) -> float:
    config = {"configurable": {"thread_id": str(uuid4())}}
    earlier = [(AIMessage if n % 2 else HumanMessage)("word " * 40) for n in range(history)]
    peer.paid.clear()
    start = time.perf_counter()
    paused = await graph.ainvoke(
        {"messages": [*earlier, HumanMessage(str(calls))]}, config, durability="sync"
    )
    assert not peer.paid
    answers = {pending.id: {"type": "approve"} for pending in paused["__interrupt__"]}
    done = await graph.ainvoke(Command(resume=answers), config, durability="sync")
    elapsed = time.perf_counter() - start
    assert len(peer.paid) == calls and done["messages"][-1].text == "Done."
    return elapsed


def stored(*files: Path) -> int:
    size = 0
    for file in files:
        with closing(sqlite3.connect(file)) as connection:
            size += connection.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()[0]
    return size


async def compare(work: str, rounds: int, calls: int = 1, history: int = 0) -> None:
    with scratch() as folder:
        files = {
            "signoff": [folder / "ours.db", folder / ".signoff/signoff.db"],
            "stock": [folder / "stock.db"],
        }
        async with (
            AsyncSqliteSaver.from_conn_string("ours.db") as a,
            AsyncSqliteSaver.from_conn_string("stock.db") as b,
        ):
            graphs = {"signoff": peer.ours(a), "stock": peer.stock(b)}
            for graph in [*graphs.values()] * WARM_UP:
                await cycle(graph, calls, history)
            before = {name: stored(*files[name]) for name in graphs}
            times: dict[str, list[float]] = {name: [] for name in graphs}
            for number in range(rounds):
                for name in sorted(graphs, reverse=number % 2 == 1):
                    times[name].append(await cycle(graphs[name], calls, history))
            report(f"{work}: time", "ms", **{name: 1000 * median(times[name]) for name in graphs})
            report(
                f"{work}: stored",
                "kB",
                **{n: (stored(*files[n]) - before[n]) / rounds / 1000 for n in graphs},
            )


def main(scale: float = 1) -> None:
    asyncio.run(compare("In-process, 1 call", max(2, int(300 * scale))))
    for calls in (10, 50):
        asyncio.run(compare(f"In-process, {calls} calls", max(2, int(20 * scale)), calls=calls))
    for history in (20, 200):
        asyncio.run(compare(f"In-process, {history} messages", max(2, int(50 * scale)), history=history))
