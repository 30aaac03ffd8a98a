"""The path that production takes: a tool with a preview, and a decision that comes by route."""

import asyncio
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any
from uuid import uuid4

import httpx
from fastapi import FastAPI
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from sqlalchemy import Engine, event

import signoff
from benchmarks import cycle, peer
from benchmarks.measure import report, scratch
from benchmarks.served import serving
from signoff.settings import load_settings
from signoff.web.app import add_routes
from tests.harness import APPROVE, until

COUNTING_GRAPH = """
from sqlalchemy import Engine, event
from benchmarks import peer

graph = peer.ours(tool=peer.previewed(peer.pay))
log = open("commits", "w", buffering=1)
event.listen(Engine, "commit", lambda connection: log.write("commit\\n"))
"""


class Production:
    def __init__(self, graph: Any, http: httpx.AsyncClient) -> None:
        self._graph, self._http = graph, http

    async def cycle(self, calls: int = 1) -> tuple[float, float]:
        """The seconds that all of it takes, and those from the last decision to the answer."""
        config = {"configurable": {"thread_id": str(uuid4())}, "max_concurrency": calls}
        peer.paid.clear()
        began = time.perf_counter()
        paused = await self._graph.ainvoke(
            {"messages": [HumanMessage(str(calls))]}, config, durability="sync"
        )
        for pending in paused["__interrupt__"]:
            route = f"/api/approvals/{pending.value['request_id']}/decision"
            (await self._http.post(route, json=APPROVE)).raise_for_status()
        decided = time.perf_counter()
        done = await self._graph.ainvoke(None, config, durability="sync")
        ended = time.perf_counter()
        assert len(peer.paid) == calls and done["messages"][-1].text == "Done."
        return ended - began, ended - decided


@asynccontextmanager
async def production(tool: Any) -> AsyncIterator[Production]:
    deployment, app = signoff.Signoff(), FastAPI()
    add_routes(app, deployment)
    async with (
        AsyncSqliteSaver.from_conn_string(f"{uuid4()}.db") as saver,
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as http,
    ):
        ready = Production(peer.ours(saver, tool, deployment), http)
        await ready.cycle()
        yield ready


@contextmanager
def _statements() -> Iterator[list[str]]:
    """Those that the ledger sends, apart from the beginning and end of each transaction."""
    sent: list[str] = []

    def note(connection: Any, cursor: Any, statement: str, *_: Any) -> None:
        if not statement.startswith(("BEGIN", "PRAGMA")):
            sent.append(statement)

    event.listen(Engine, "before_cursor_execute", note)
    try:
        yield sent
    finally:
        event.remove(Engine, "before_cursor_execute", note)


@contextmanager
def _files_entered() -> Iterator[set[str]]:
    entered, package = set[str](), str(Path(signoff.__file__).parent)

    def note(frame: Any, what: str, _: Any) -> None:
        if what == "call" and frame.f_code.co_filename.startswith(package):
            entered.add(frame.f_code.co_filename.removeprefix(f"{package}/"))

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        yield entered
    finally:
        sys.setprofile(None)
        threading.setprofile(None)


async def statements_of_one_call() -> list[str]:
    async with production(peer.previewed(peer.pay)) as path:
        with _statements() as sent:
            await path.cycle()
    return sent


async def files_of_one_call() -> set[str]:
    with _files_entered() as entered:  # from the start, since a thread takes its profiler when it begins
        async with production(peer.previewed(peer.pay)) as path:
            entered.clear()
            await path.cycle()
            return set(entered)


def _count_files() -> int:
    return len(asyncio.run(files_of_one_call()))


def commits_of_one_served_call(folder: Path) -> int:
    server = serving(folder, "signoff")
    (folder / "graphs.py").write_text(COUNTING_GRAPH)
    with server:
        client, before = server.client(graph="signoff"), len((folder / "commits").read_text().split())
        thread, [interrupt] = client.ask("1")
        client.decide(interrupt["value"]["request_id"], APPROVE).raise_for_status()
        assert client.answer(thread) == "Done."
        at_rest = signoff.Signoff(load_settings().model_copy(update={"data_dir": server.data})).wakeups
        until(lambda: at_rest.find([thread])[thread].wake_at is None)
        return len((folder / "commits").read_text().split()) - before


async def _times(rounds: int, slow_rounds: int) -> None:
    async with (
        production(peer.previewed(peer.pay)) as path,
        AsyncSqliteSaver.from_conn_string("stock.db") as saver,
    ):
        stock, ours, theirs = peer.stock(saver), [], []
        for _ in range(rounds):
            ours.append((await path.cycle())[0])
            theirs.append(await cycle.cycle(stock, 1, 0))
    report("A preview, decided by route", "ms", signoff=1000 * median(ours), stock=1000 * median(theirs))

    async with production(peer.previewed(peer.pay_slowly)) as fenced, production(peer.pay_slowly) as plain:
        times = [((await fenced.cycle(10))[1], (await plain.cycle(10))[1]) for _ in range(slow_rounds)]
    ten_subjects, no_preview = (1000 * median(side) for side in zip(*times, strict=True))
    report("Ten approved calls that are slow", "ms", ten_subjects=ten_subjects, no_preview=no_preview)


def main(scale: float = 1) -> None:
    with scratch() as folder:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # a thread that is older has no profiler
            print(f"One call enters {fresh.submit(_count_files).result()} files of the library")
        print(f"One call sends {len(asyncio.run(statements_of_one_call()))} statements")
        print(f"One served call takes {commits_of_one_served_call(folder / 'served')} commits")
        asyncio.run(_times(max(2, int(200 * scale)), max(1, int(10 * scale))))
