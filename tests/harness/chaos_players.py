"""Those who make and decide calls in a chaos run, and the operator who freezes and revokes meanwhile."""

import json
import smtplib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from email.message import EmailMessage
from random import Random
from typing import TypeVar
from uuid import uuid4

import httpx

from signoff import OutcomeUnknown
from signoff import client as callers
from tests.harness import Client, edit
from tests.harness.chaos_record import (
    ASKED,
    GRANTED,
    OPEN,
    ORIGINAL,
    POT,
    VOUCHERS,
    Attempt,
    Call,
    Json,
    Stops,
)

T = TypeVar("T")

PATIENCE = 240  # seconds that a player may take before it counts as stuck
SHARING = 8  # players in a row that write to the same pot's, and the same grant's, address
# Only a thread's owner can resume it, so under tokens the requester races as a reviewer too.
POLICY = f"""
[[rule]]
tool = "send_voucher"
when = "facts.sent < {VOUCHERS}"
effect = "allow"
self_approval = true

[[rule]]
tool = "send_voucher"
effect = "deny"

[[rule]]
tool = "send_*"
when = "args.to.startsWith('pot-')"
effect = "allow"
budget = {{ max = {POT}, per = "1d", by = "args.to" }}
self_approval = true

[[rule]]
tool = "send_*"
effect = "ask"
grant = {{ max_for = "8h", max_calls = {GRANTED} }}
self_approval = true
"""


@dataclass(frozen=True)
class Deployment:
    """Running servers that use `POLICY` and the witness's `settings`."""

    requesters: Sequence[Client]  # one person with the role reviewer: a client for each server process
    reviewers: Sequence[Client]  # one with the roles reviewer and admin, likewise
    crash: Callable[[Random], object]  # upset one process, and return when it serves again
    mail_port: int


def insist(step: Callable[[Client], T], clients: Sequence[Client], deadline: float) -> T:
    """Repeat a step, at any process, until it returns something."""
    while True:
        with suppress(httpx.HTTPError):
            if found := step(Random().choice(clients)):
                return found
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.5)


class Player:
    """Makes a few calls, and has reviewers race on those that wait."""

    way: str
    tool = "send_email"

    def __init__(self, deployment: Deployment, seed: int, number: int, size: int, bounded: bool) -> None:
        self.name = str(uuid4())
        to = [ASKED] * size
        if bounded and size > 2:
            to[-2:] = (f"{kind}-{number // SHARING}@example.com" for kind in ("pot", "grant"))
        self.calls = [Call(f"{self.name}/{position}", to=to[position]) for position in range(size)]
        self._deployment = deployment
        self._random = Random(f"{seed}/{number}")
        self._deadline = 0.0

    def play(self) -> None:
        self._deadline = time.monotonic() + PATIENCE
        for call in self.calls:
            call.made_at = time.monotonic()
        with suppress(TimeoutError):  # the tally finds what is stuck
            self._play()

    def finishes(self, deadline: float) -> bool:
        self._deadline = deadline
        try:
            return self._insist(self._finished)
        except TimeoutError:
            return False

    def stored(self, client: Client, **filters: str) -> list[Json]:
        return client.requests(q=self.name, **filters)

    def _play(self) -> None:
        raise NotImplementedError

    def _finished(self, client: Client) -> bool:
        raise NotImplementedError

    def _insist(self, step: Callable[[Client], T]) -> T:
        return insist(step, self._deployment.requesters, self._deadline)

    def _decide_until_finished(self, client: Client) -> bool:
        """A freeze, a revoke or a spent budget can bring a call to a person late."""
        if self._finished(client):
            return True
        pending = {r["args"]["subject"]: r["id"] for r in self.stored(client, status="pending")}
        for call in self.calls:
            if call.subject in pending and not any(a.reply == "accepted" for a in call.attempts):
                call.request_id = call.request_id or pending[call.subject]
                self._decide(call, None)
        return False

    def _decide(self, call: Call, interrupt_id: str | None) -> None:
        random = Random(self._random.random())

        def race(client: Client) -> bool:
            if call.attempts and client.request(call.request_id)["status"] != "pending":
                return True
            kinds = random.sample(["approve", "reject", "edit"], random.choice([2, 3]))
            if call.is_voucher:  # so that the rule alone accounts for every voucher that was sent
                kinds = ["reject"] * len(kinds)
            with ThreadPoolExecutor(len(kinds)) as racers:
                sent = [racers.submit(self._send, call, interrupt_id, k, random.random()) for k in kinds]
            return any(racer.result() for racer in sent)

        self._insist(race)

    def _send(self, call: Call, interrupt_id: str | None, kind: str, seed: float) -> bool:
        random = Random(seed)
        body = {"approve": ORIGINAL, "reject": None, "edit": f"edit-{seed}"}[kind]
        decision = edit(self.tool, body=body) if kind == "edit" else {"type": kind}
        if grants := kind == "approve" and call.to.startswith("grant-"):
            decision["grant"] = {"for": "1h", "calls": GRANTED, "same": ["to"]}
        time.sleep(random.uniform(0, 0.03))  # so that the slower ways of deciding win sometimes
        call.attempts.append(attempt := Attempt(kind, body, grants=grants))
        try:
            if interrupt_id and random.random() < 0.5:
                random.choice(self._deployment.requesters).sdk.runs.create(
                    self.name, "agent", command={"resume": {interrupt_id: decision}}
                )
            else:
                random.choice(self._deployment.reviewers).decide(call.request_id, decision).raise_for_status()
            attempt.reply = "accepted"
        except httpx.HTTPStatusError as error:
            attempt.reply = "refused" if error.response.is_client_error else "unanswered"
        except httpx.HTTPError as error:
            attempt.reply = "refused" if isinstance(error, httpx.ConnectError) else "unanswered"
        return attempt.reply == "accepted"


class Conversation(Player):
    way = "graph"

    def stored(self, client: Client, **filters: str) -> list[Json]:
        return client.requests(thread_id=self.name, **filters)

    def _play(self) -> None:
        shown = self._insist(self._ask)
        waiting = [call for call in self.calls if call.subject in shown]
        for call in waiting:
            call.request_id = shown[call.subject]["value"]["request_id"]
        for call in self._random.sample(waiting, len(waiting)):
            self._decide(call, shown[call.subject]["id"])
        self._insist(self._decide_until_finished)  # it resumes nothing that was decided

    def _ask(self, client: Client) -> dict[str, Json] | None:
        """Until a request is shown, nothing is promised, so the user sends the same message again."""

        def shown() -> dict[str, Json] | None:
            found = {i["value"]["args"]["subject"]: i for i in client.interrupts(self.name)}
            return found if all(call.subject in found for call in self.calls if call.to == ASKED) else None

        if client.sdk.threads.create(thread_id=self.name, if_exists="do_nothing")["status"] == "busy":
            return None
        if found := shown():
            return found
        tools = {call.subject: "send_voucher" if call.is_voucher else self.tool for call in self.calls}
        lines = (f"{tools[c.subject]} to={c.to} subject={c.subject} body={ORIGINAL}" for c in self.calls)
        message = {"id": self.name, "role": "user", "content": "\n".join(lines)}
        run = {"assistant_id": "agent", "input": {"messages": [message]}, "stream_mode": "updates"}
        with client.http.stream("POST", f"/threads/{self.name}/runs/stream", json=run) as reply:
            # On Aegra only keep-alives follow, if the run's process was killed just as it finished.
            for line in reply.iter_lines():
                if line.startswith(":") and client.sdk.threads.get(self.name)["status"] != "busy":
                    break
        return shown()

    def _finished(self, client: Client) -> bool:
        thread = client.sdk.threads.get(self.name)
        if thread["status"] != "idle":
            return False
        kinds = [message["type"] for message in client.messages(self.name)]
        return kinds == ["human", "ai", *["tool"] * len(self.calls), "ai"]


class Vouchers(Conversation):
    """Sends more vouchers to one address, in one reply, than the rule on their facts allows."""

    def __init__(self, deployment: Deployment, seed: int, number: int, size: int, bounded: bool) -> None:
        super().__init__(deployment, seed, number, size, bounded)
        for call in self.calls[1:]:
            call.to = f"voucher-{number // SHARING}@example.com"


class Caller(Player):
    """Makes its calls side by side, and has finished when each has been told how it ended."""

    def __init__(self, *args, **kwargs) -> None:
        super().__init__(*args, **kwargs)
        self._told: set[str] = set()

    def _play(self) -> None:
        def make(call: Call) -> None:
            with suppress(TimeoutError):
                self._make(call)
                self._told.add(call.subject)

        with ThreadPoolExecutor(len(self.calls)) as pool:
            made = pool.map(make, self.calls)
            self._insist(self._decide_until_finished)
            list(made)

    def _make(self, call: Call) -> None:
        raise NotImplementedError

    def _finished(self, client: Client) -> bool:
        return len(self._told) == len(self.calls)


class Script(Caller):
    """Sends its mails itself, through `signoff.client`."""

    way, tool = "http", "send_letter"

    def _play(self) -> None:
        person = self._random.choice(self._deployment.requesters)
        client = callers.Client(str(person.http.base_url), person.token)
        self._gated = client.gated(self._send_letter, name=self.tool, key="{subject}", timeout=PATIENCE)
        super()._play()

    def _make(self, call: Call) -> None:
        with suppress(callers.Rejected, callers.Unknown, OutcomeUnknown):
            self._gated(call.to, call.subject, ORIGINAL)

    def _send_letter(self, to: str, subject: str, body: str) -> None:
        message = EmailMessage()
        message["Subject"] = subject
        message.set_content(body)
        try:
            with closing(smtplib.SMTP("127.0.0.1", self._deployment.mail_port, "localhost", 10)) as server:
                server.send_message(message, ASKED, [to])
        except OSError:
            raise OutcomeUnknown("The mail server did not answer.") from None


class McpClient(Caller):
    """Its calls are all asked about: one made again after its result was handed over is rightly a new one."""

    way = "mcp"

    def __init__(self, deployment: Deployment, seed: int, number: int, size: int, bounded: bool) -> None:
        super().__init__(deployment, seed, number, size, bounded=False)

    def stored(self, client: Client, **filters: str) -> list[Json]:
        """Reviewers wait until the client knows each request's id, for the same reason."""
        return super().stored(client, **filters) if all(call.request_id for call in self.calls) else []

    def _make(self, call: Call) -> None:
        args = {"to": call.to, "subject": call.subject, "body": ORIGINAL}
        call.request_id = self._insist(lambda client: self._call(client, self.tool, args))["request_id"]

        def ended(client: Client) -> bool:
            about = self._call(client, "signoff_result", {"request_id": call.request_id})
            return bool(about) and about["status"] not in OPEN

        self._insist(ended)

    def _call(self, client: Client, name: str, args: Json) -> Json | None:
        message = {"id": 1, "method": "tools/call", "params": {"name": name, "arguments": args}}
        message["params"]["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        headers = {
            "accept": "application/json, text/event-stream",
            "mcp-protocol-version": "2026-07-28",
            "mcp-method": "tools/call",
            "mcp-name": name,
        }
        reply = client.http.post("/gateway/mcp", json={"jsonrpc": "2.0", **message}, headers=headers)
        last = reply.raise_for_status().text.rpartition("\ndata:")[2]
        with suppress(ValueError, KeyError):  # cut short, or refused by a server that is stopping
            return json.loads(last)["result"]["_meta"]["signoff/request"]
        return None


def operate(deployment: Deployment, stops: Stops, done: threading.Event, seed: int) -> None:
    """Now and then, freeze every tool for a moment, and revoke the newest grant."""
    random = Random(seed)
    while not done.wait(random.uniform(2, 12)):
        client = random.choice(deployment.reviewers)
        with suppress(httpx.HTTPError):
            for grant in client.http.get("/api/grants").raise_for_status().json()["items"][:1]:
                client.http.delete(f"/api/grants/{grant['id']}").raise_for_status()
                stops.revoked[grant["id"]] = time.monotonic()
            client.http.post("/api/freeze", json={"reason": "a drill"}).raise_for_status()
            began = time.monotonic()
            done.wait(random.uniform(0.2, 1))
            stops.freezes.append((began, time.monotonic()))
        deadline = time.monotonic() + PATIENCE
        insist(lambda client: client.http.delete("/api/freeze").is_success, deployment.reviewers, deadline)
