"""Reviewers race while the server is killed again and again. An SMTP server witnesses every effect."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any, TypeVar
from uuid import uuid4

import httpx

from tests.harness import Client, Server, edit
from tests.harness.chaos_record import ORIGINAL, Attempt, Call, Json, Report, Witness, faults_of

T = TypeVar("T")

CALLS_PER_THREAD = 5
PATIENCE = 240  # seconds that a conversation may take before it counts as stuck
# Only a thread's owner can resume it, so under tokens the requester races as a reviewer too.
POLICY = '[[rule]]\ntool = "send_email"\neffect = "ask"\nself_approval = true\n'


@dataclass(frozen=True)
class Deployment:
    """Running servers that use `POLICY` and the witness's `settings`."""

    requesters: Sequence[Client]  # one person with the role reviewer: a client for each server process
    reviewers: Sequence[Client]  # anyone with that role, at any of the processes
    crash: Callable[[Random], object]  # upset one process, and return when it serves again


class Conversation:
    def __init__(self, deployment: Deployment, seed: int, number: int, size: int) -> None:
        self.thread = str(uuid4())
        self.calls = [Call(f"{self.thread}/{position}") for position in range(size)]
        self._deployment = deployment
        self._random = Random(f"{seed}/{number}")
        self._deadline = 0.0

    def play(self) -> None:
        self._deadline = time.monotonic() + PATIENCE
        with suppress(TimeoutError):  # the tally finds what is stuck
            interrupts = self._insist(self._ask)
            shown = {i["value"]["args"]["subject"]: i for i in interrupts}
            for call in self.calls:
                call.request_id = shown[call.subject]["value"]["request_id"]
            for call in self._random.sample(self.calls, len(self.calls)):
                self._decide(call, shown[call.subject]["id"], Random(self._random.random()))
            self._insist(self._finished)  # only reads: the decisions must be carried out by themselves

    def finishes(self, deadline: float) -> bool:
        self._deadline = deadline
        try:
            return self._insist(self._finished)
        except TimeoutError:
            return False

    def _insist(self, step: Callable[[Client], T]) -> T:
        """Repeat a step, at any process, until it returns something."""
        while True:
            with suppress(httpx.HTTPError):
                if found := step(Random().choice(self._deployment.requesters)):
                    return found
            if time.monotonic() > self._deadline:
                raise TimeoutError
            time.sleep(0.5)

    def _ask(self, client: Client) -> list[Json] | None:
        """Until a request is shown, nothing is promised, so the user sends the same message again."""
        row = client.sdk.threads.create(thread_id=self.thread, if_exists="do_nothing")
        if row["status"] == "busy":
            return None
        if len(interrupts := client.interrupts(self.thread)) != len(self.calls):
            lines = (f"send_email to=a@example.com subject={c.subject} body={ORIGINAL}" for c in self.calls)
            message = {"id": self.thread, "role": "user", "content": "\n".join(lines)}
            run = {"assistant_id": "agent", "input": {"messages": [message]}, "stream_mode": "updates"}
            client.http.post(f"/threads/{self.thread}/runs/stream", json=run)
            interrupts = client.interrupts(self.thread)
        return interrupts if len(interrupts) == len(self.calls) else None

    def _decide(self, call: Call, interrupt_id: str, random: Random) -> None:
        def race(client: Client) -> bool:
            if call.attempts and client.request(call.request_id)["status"] != "pending":
                return True
            kinds = random.sample(["approve", "reject", "edit"], random.choice([2, 3]))
            with ThreadPoolExecutor(len(kinds)) as racers:
                sent = [racers.submit(self._send, call, interrupt_id, k, random.random()) for k in kinds]
            return any(racer.result() for racer in sent)

        self._insist(race)

    def _send(self, call: Call, interrupt_id: str, kind: str, seed: float) -> bool:
        random = Random(seed)
        body = {"approve": ORIGINAL, "reject": None, "edit": f"edit-{seed}"}[kind]
        decision = edit("send_email", body=body) if kind == "edit" else {"type": kind}
        time.sleep(random.uniform(0, 0.03))  # so that the slower ways of deciding win sometimes
        call.attempts.append(attempt := Attempt(kind, body))
        try:
            if random.random() < 0.5:
                random.choice(self._deployment.requesters).sdk.runs.create(
                    self.thread, "agent", command={"resume": {interrupt_id: decision}}
                )
            else:
                random.choice(self._deployment.reviewers).decide(call.request_id, decision).raise_for_status()
            attempt.reply = "accepted"
        except httpx.HTTPStatusError as error:
            attempt.reply = "refused" if error.response.is_client_error else "unanswered"
        except httpx.HTTPError as error:
            attempt.reply = "refused" if isinstance(error, httpx.ConnectError) else "unanswered"
        return attempt.reply == "accepted"

    def _finished(self, client: Client) -> bool:
        if client.sdk.threads.get(self.thread)["status"] != "idle":
            return False
        kinds = [message["type"] for message in client.messages(self.thread)]
        return kinds == ["human", "ai", *["tool"] * len(self.calls), "ai"]


def run(
    deployment: Deployment,
    witness: Witness,
    *,
    requests: int = 1000,
    kills: int = 20,
    seed: int = 1,
    users: int = 8,
) -> Report:
    starts = range(0, requests, CALLS_PER_THREAD)
    talks = [Conversation(deployment, seed, n, min(CALLS_PER_THREAD, requests - n)) for n in starts]
    calls = [call for talk in talks for call in talk.calls]
    random, killed_at, began = Random(seed), [], time.monotonic()
    pool = ThreadPoolExecutor(users)
    try:
        played = [pool.submit(talk.play) for talk in talks]
        deadline = began + PATIENCE + 2 * requests + 60 * kills
        for point in sorted(random.uniform(0, 0.95 * requests) for _ in range(kills)):
            while sum(bool(call.attempts) for call in calls) < point and time.monotonic() < deadline:
                if all(future.done() for future in played):
                    break
                time.sleep(0.05)
            time.sleep(random.uniform(0, 1))
            killed_at.append(time.monotonic())
            deployment.crash(random)
        with suppress(TimeoutError):
            for future in played:
                future.result(max(0, deadline - time.monotonic()))
    finally:
        pool.shutdown(cancel_futures=True)
    report = Report(requests, len(killed_at), time.monotonic() - began)
    _tally(report, talks, deployment.requesters[0], witness, killed_at)
    return report


def _tally(
    report: Report, talks: list[Conversation], client: Client, witness: Witness, killed_at: list[float]
) -> None:
    # Every thread is read again: one that finished early must have survived the later kills.
    deadline = time.monotonic() + PATIENCE / 2
    finished = {talk.thread: talk.finishes(deadline) for talk in talks}
    mails = dict(witness.mails)
    for talk in talks:
        stored = client.requests(thread_id=talk.thread, limit=1000)
        for call in talk.calls:
            requests = [request for request in stored if request["args"]["subject"] == call.subject]
            sent = mails.pop(call.subject, [])
            for fault in faults_of(call, requests, sent) | (set() if finished[talk.thread] else {"stuck"}):
                report.faults[fault].append(call.subject)
            unknown = any(request["status"] == "unknown" for request in requests)
            report.decisions += sum(len(request["decisions"]) for request in requests)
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


def on_dev_server(
    folder: Path, settings: dict[str, Any], *, kills: int, stops: int, second_starts: int, **size: Any
) -> Report:
    settings = {"SIGNOFF_TOOL_TIMEOUT": 5, **settings}
    with Witness(hang_every=25) as witness, Server(folder, POLICY, **witness.settings, **settings) as server:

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
        )
        report = run(deployment, witness, kills=len(troubles), **size)
    return replace(report, kills=kills, stops=stops, second_starts=second_starts, hung=witness.hung)


def on_cluster(cluster: Any, witness: Witness, requests: int, kills: int, seed: int = 1) -> Report:
    deployment = Deployment(
        requesters=cluster.add_user("requester", "reviewer"),
        reviewers=cluster.add_user("reviewer", "reviewer"),
        crash=lambda random: random.choice(cluster.nodes).restart(),
    )
    return run(deployment, witness, requests=requests, kills=kills, seed=seed)
