"""The same cycle through `langgraph dev` and the SDK, and the server's memory with many paused threads."""

import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.measure import report, scratch
from tests.harness import APPROVE, ROOT, Server, until

GRAPHS = {"signoff": "ours", "stock": "stock"}
STOCK_CHECKPOINTER = """
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

def checkpointer():
    return AsyncSqliteSaver.from_conn_string("stock.db")
"""


def serving(folder: Path, name: str, **settings: Any) -> Server:
    """The stock graph's server has none of Signoff: just a SQLite checkpointer."""
    server = Server(folder, PYTHONPATH=ROOT, **settings)
    (folder / "graphs.py").write_text(f"from benchmarks import peer\ngraph = peer.{GRAPHS[name]}()")
    if name == "stock":
        (folder / "saver.py").write_text(STOCK_CHECKPOINTER)
        server.config = {"dependencies": ["."], "checkpointer": {"path": "./saver.py:checkpointer"}}
    server.config["graphs"] = {name: "./graphs.py:graph"}
    return server


def run(sdk: Any, thread: str, graph: str, **how: Any) -> tuple[float, float, Any]:
    """Returns the run's time, the part of it spent in the server's queue, and its updates."""
    start, created, parts = time.perf_counter(), [], []
    note = lambda _: created.append(time.perf_counter())  # noqa: E731
    for part in sdk.runs.stream(
        thread, graph, stream_mode="updates", durability="sync", on_run_created=note, **how
    ):
        parts.append((time.perf_counter(), part.data))  # the first comes when a worker takes the run
    return time.perf_counter() - start, parts[0][0] - created[0], [update for _, update in parts]


def cycles(title: str, rounds: int, **settings: Any) -> None:
    pause = random.Random(7)
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in GRAPHS}
    with (
        scratch() as folder,
        serving(folder / "signoff", "signoff", **settings) as ours,
        serving(folder / "stock", "stock") as stock,
    ):
        sdks = {"signoff": ours.client().sdk, "stock": stock.client().sdk}
        for number in range(-1, rounds):
            offset = pause.uniform(0, 0.5)  # the queue is polled twice a second, so start at any phase of it
            for name in sorted(GRAPHS, reverse=number % 2 == 1):
                sdk = sdks[name]
                thread = sdk.threads.create()["thread_id"]
                time.sleep(offset)
                asking, queued, paused = run(
                    sdk, thread, name, input={"messages": [{"role": "user", "content": "1"}]}
                )
                answers = {pending["id"]: APPROVE for pending in paused[-1]["__interrupt__"]}
                resuming, queued_again, done = run(sdk, thread, name, command={"resume": answers})
                assert "Done." in str(done)
                if number >= 0:
                    times[name].append((1000 * (asking + resuming), 1000 * (queued + queued_again)))
    report(title, "ms", **{name: median(all for all, _ in times[name]) for name in times})
    report(
        f"{title}: in the queue",
        "ms",
        **{name: median(wait for _, wait in times[name]) for name in times},
    )
    report(
        f"{title}: the rest",
        "ms",
        **{name: median(a - wait for a, wait in times[name]) for name in times},
    )


def footprint(name: str, threads: int) -> tuple[float, float]:
    """Seconds to start, and resident MB with this many threads paused. Reads /proc, so Linux only."""
    with scratch() as folder:
        server, start = serving(folder, name), time.perf_counter()
        with server:
            started, sdk = time.perf_counter() - start, server.client().sdk

            def ask(_: int) -> None:
                message = {"messages": [{"role": "user", "content": "1"}]}
                sdk.runs.create(sdk.threads.create()["thread_id"], name, input=message, durability="sync")

            with ThreadPoolExecutor(4) as pool:
                list(pool.map(ask, range(threads)))
            until(lambda: time.sleep(1) or sdk.threads.count(status="interrupted") == threads, timeout=900)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
    return started, int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


def main(scale: float = 1) -> None:
    rounds = max(1, int(20 * scale))
    cycles("Served cycle", rounds)
    cycles("Queue not woken", rounds, SIGNOFF_WAKE_QUEUE="false")


def memory(scale: float = 1) -> None:
    threads = max(1, int(1000 * scale))
    found = {name: footprint(name, threads) for name in GRAPHS}
    report(f"Server memory, {threads} paused threads", "MB", **{name: mb for name, (_, mb) in found.items()})
    report("Server start-up", "s", **{name: seconds for name, (seconds, _) in found.items()})
