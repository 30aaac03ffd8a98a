"""Reviewers race while the server is killed again and again. An SMTP server witnesses every effect."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from tests.harness import ROOT, Client, Server
from tests.harness.chaos_players import (
    PATIENCE,
    POLICY,
    Conversation,
    Deployment,
    McpClient,
    Player,
    Script,
    Vouchers,
    operate,
)
from tests.harness.chaos_record import (
    Call,
    Report,
    Stops,
    Witness,
    faults_in_bounds,
    faults_of,
    overspent,
    ran_unasked,
)

CALLS_EACH = 5
SETTINGS = {
    "SIGNOFF_GATEWAY_WAIT": 2,  # so that MCP clients are told to come back
    "SIGNOFF_TOOLS": "tests.harness.chaos_tools",
    "PYTHONPATH": ROOT,
}
MIX = (Conversation, Script, Conversation, McpClient, Vouchers)


def run(
    deployment: Deployment,
    witness: Witness,
    *,
    requests: int = 1000,
    kills: int = 20,
    seed: int = 1,
    users: int = 8,
    plain: bool = False,
) -> Report:
    """A `plain` run has only conversations, and a person decides every call."""
    talks = [
        (Conversation if plain else MIX[n % len(MIX)])(deployment, seed, n, min(CALLS_EACH, left), not plain)
        for n, left in enumerate(range(requests, 0, -CALLS_EACH))
    ]
    calls = [call for talk in talks for call in talk.calls]
    random, killed_at, began = Random(seed), [], time.monotonic()

    def under_way(call: Call) -> bool:
        return bool(call.attempts) or call.subject in witness.mails

    pool, stops, done = ThreadPoolExecutor(users + (not plain)), Stops(), threading.Event()
    try:
        operator = None if plain else pool.submit(operate, deployment, stops, done, seed)
        played = [pool.submit(talk.play) for talk in talks]
        deadline = began + PATIENCE + 2 * requests + 60 * kills
        for point in sorted(random.uniform(0, 0.95 * requests) for _ in range(kills)):
            while sum(map(under_way, calls)) < point and time.monotonic() < deadline:
                if all(future.done() for future in played):
                    break
                time.sleep(0.2)
            time.sleep(random.uniform(0, 1))
            killed_at.append(time.monotonic())
            deployment.crash(random)
        with suppress(TimeoutError):
            for future in played:
                future.result(max(0, deadline - time.monotonic()))
    finally:
        done.set()
        pool.shutdown(cancel_futures=True)
    if operator:
        operator.result()
    report = Report(requests, len(killed_at), time.monotonic() - began)
    report.freezes, report.revoked = len(stops.freezes), len(stops.revoked)
    _tally(report, talks, deployment.requesters[0], witness, killed_at, stops)
    return report


def _tally(
    report: Report,
    talks: list[Player],
    client: Client,
    witness: Witness,
    killed_at: list[float],
    stops: Stops,
) -> None:
    # Every thread is read again: one that finished early must have survived the later kills.
    deadline = time.monotonic() + PATIENCE / 2
    finished = {talk.name: talk.finishes(deadline) for talk in talks}
    mails, unasked = dict(witness.mails), []
    for talk in talks:
        stored = talk.stored(client)
        for call in talk.calls:
            requests = [request for request in stored if request["args"]["subject"] == call.subject]
            sent = mails.pop(call.subject, [])
            faults = faults_of(call, requests, sent) | faults_in_bounds(call, requests, sent, stops)
            for fault in faults | (set() if finished[talk.name] else {"stuck"}):
                report.faults[fault].append(call.subject)
            if ran_unasked(call, requests, sent):
                unasked.append(call)
                report.unasked[call.to.partition("-")[0]] += 1
            report.denied += any(request["status"] == "denied" for request in requests)
            report.ways[talk.way] += 1
            unknown = any(request["status"] == "unknown" for request in requests)
            report.decisions += sum(not d["grant"] for request in requests for d in request["decisions"])
            report.attempts += len(call.attempts)
            report.mails += len(sent)
            report.unknown += unknown
            report.unknown_sent += unknown and bool(sent)
            report.latencies += [
                mail.at - attempt.at
                for attempt in call.attempts
                for mail in sent
                if attempt.reply == "accepted" and not any(attempt.at < at < mail.at for at in killed_at)
            ]
    report.faults["unapproved"] += mails  # mails that no call accounts for
    report.faults["overspent"] += overspent([call for talk in talks for call in talk.calls], unasked)


def on_dev_server(
    folder: Path,
    settings: dict[str, Any],
    *,
    kills: int,
    stops: int,
    second_starts: int,
    hang_every: int = 25,
    **size: Any,
) -> Report:
    settings = {"SIGNOFF_TOOL_TIMEOUT": 5, **SETTINGS, **settings}
    with Witness(hang_every) as witness, Server(folder, POLICY, **witness.settings, **settings) as server:

        def stop() -> None:
            server.stop()
            server.start()

        def start_another() -> None:
            second = Server(folder, POLICY, **witness.settings, **settings)
            assert f"process {server.process.pid}" in second.refusal()

        troubles = [server.restart] * kills + [stop] * stops + [start_another] * second_starts
        deployment = Deployment(
            [server.client()],
            [server.client()],
            lambda random: troubles.pop(random.randrange(len(troubles)))(),
            witness.port,
        )
        report = run(deployment, witness, kills=len(troubles), **size)
    return replace(report, kills=kills, stops=stops, second_starts=second_starts, hung=witness.hung)


def on_cluster(cluster: Any, witness: Witness, requests: int, kills: int, seed: int = 1) -> Report:
    deployment = Deployment(
        requesters=cluster.add_user("requester", "reviewer"),
        reviewers=cluster.add_user("reviewer", "reviewer", "admin"),
        crash=lambda random: random.choice(cluster.nodes).restart(),
        mail_port=witness.port,
    )
    return run(deployment, witness, requests=requests, kills=kills, seed=seed)
