"""An allowed call through each client, against the least that the calls API needs: two bare requests."""

import asyncio
import json
import subprocess
import time
from collections.abc import Callable
from statistics import median
from uuid import uuid4

from benchmarks.measure import report, scratch
from signoff_client import Client
from tests.clients.harness import NODE, Proxy
from tests.harness import ROOT, Server

WARM_UP = 3
BATCH = 30  # the two sides take turns, so that both meet the same machine
TYPESCRIPT = """
import { Signoff } from "./clients/typescript/src/index.ts";

const [url, token, rounds] = process.argv.slice(1);
const lookUp = new Signoff({ url, token }).gated("look_up", () => performance.now());
const times = [];
for (let order = 0; order < rounds; order++) {
  const start = performance.now();
  times.push([start, await lookUp({ order }), performance.now()].map((time) => time / 1000));
}
console.log(JSON.stringify(times));
"""

# When each call was made, when its function ran, and when it returned.
Times = list[tuple[float, float, float]]


def timed(call: Callable[[int], float], rounds: int) -> Times:
    return [(time.perf_counter(), call(order), time.perf_counter()) for order in range(rounds)]


def blocking(url: str, token: str, rounds: int) -> Times:
    return timed(Client(url, token).gated(lambda order: time.perf_counter(), name="look_up"), rounds)


def awaited(url: str, token: str, rounds: int) -> Times:
    @Client(url, token).gated
    async def look_up(order: int) -> float:
        return time.perf_counter()

    async def calls() -> Times:
        return [(time.perf_counter(), await look_up(order), time.perf_counter()) for order in range(rounds)]

    return asyncio.run(calls())


def typescript(url: str, token: str, rounds: int) -> Times:
    command = [*NODE, "--input-type=module", "--eval", TYPESCRIPT, url, token, str(rounds)]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def medians(times: Times) -> list[float]:
    return [1000 * median(one[end] - one[0] for one in times) for end in (1, 2)]


def main(scale: float) -> None:
    batches, rounds = max(1, int(10 * scale)), WARM_UP + (BATCH if scale >= 0.1 else 3)
    with (
        scratch() as folder,
        Server(folder, 'default = "allow"', gateway_only=True, SIGNOFF_AUTH="tokens") as server,
    ):
        agent = server.add_user("agent")

        def bare(order: int) -> float:
            call = {"key": uuid4().hex, "name": "look_up", "args": {"order": order}, "claim": True}
            request = agent.http.post("/api/calls", json=call).raise_for_status().json()
            ran = time.perf_counter()
            result = {"claim": request["claim"], "status": "done", "result": ran}
            agent.http.post(f"/api/calls/{request['id']}/result", json=result).raise_for_status()
            return ran

        for name, client in {"Python": blocking, "Python, async": awaited, "TypeScript": typescript}.items():
            with Proxy(server.url) as proxy:  # it counts, and is left out of the times
                client(proxy.url, agent.token, 10)
            before = proxy.messages.index("result")
            print(f"{name}: round trips before a call runs: {before}")
            print(f"{name}: 10 calls: {len(proxy.seen)} round trips, {proxy.connections} connections")
            with_client, without = Times(), Times()
            for _ in range(batches):
                with_client += client(server.url, agent.token, rounds)[WARM_UP:]
                without += timed(bare, rounds)[WARM_UP:]
            ours, least = medians(with_client), medians(without)
            report(f"{name}: until the function runs", "ms", client=ours[0], httpx=least[0])
            report(f"{name}: until the call returns", "ms", client=ours[1], httpx=least[1])
