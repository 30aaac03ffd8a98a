"""What the reviewers and the mail server saw during a chaos run, and which promises that breaks."""

import asyncio
import statistics
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from email import message_from_bytes, policy
from math import inf
from typing import Any, Literal, Self

from aiosmtpd.controller import Controller

from tests.harness import free_port

Json = dict[str, Any]
ORIGINAL = "original"
OPEN = ("pending", "approved", "running")
FAULTS = ("unapproved", "repeated", "lost", "stuck", "overspent", "frozen")
ASKED = "a@example.com"  # a mail to any other address falls under a budget, a grant or a rule on facts
POT, GRANTED = 3, 2  # the calls that one budget's pot, and one grant, let through
VOUCHERS = 2  # that the rule on facts allows for one address


@dataclass(frozen=True)
class Mail:
    body: str
    at: float


class Witness:
    """An SMTP server that outlives every kill. Give `settings` to the servers under test.

    With `hang_every`, it takes every so many mails and then never answers, so that the tool hangs.
    """

    def __init__(self, hang_every: int = 0) -> None:
        self.hang_every, self.hung = hang_every, 0
        self.mails: dict[str, list[Mail]] = defaultdict(list)  # by subject
        self._received: Counter[str] = Counter()  # by address
        self.port = port = free_port()
        self.settings = {"SIGNOFF_SMTP_URL": f"smtp://127.0.0.1:{port}"}
        self._server = Controller(self, hostname="127.0.0.1", port=port, ready_timeout=60)

    async def handle_DATA(self, server: Any, session: Any, envelope: Any) -> str:
        message = message_from_bytes(envelope.content, policy=policy.default)
        self.mails[str(message["Subject"])].append(Mail(message.get_content().strip(), time.monotonic()))
        self._received.update(envelope.rcpt_tos)
        if self.hang_every and len(self.mails) % self.hang_every == 0:
            self.hung += 1
            await asyncio.Event().wait()
        return "250 OK"

    async def handle_VRFY(self, server: Any, session: Any, envelope: Any, address: str) -> str:
        return f"250 {self._received[address]}"

    def __enter__(self) -> Self:
        self._server.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._server.stop()


@dataclass
class Attempt:
    """One decision that a reviewer sent. It stays `unanswered` if the server died before it replied."""

    type: str
    body: str | None  # of the mail that it approves
    at: float = field(default_factory=time.monotonic)
    reply: Literal["accepted", "refused", "unanswered"] = "unanswered"
    grants: bool = False


@dataclass
class Call:
    subject: str
    request_id: str | None = None  # set once it was shown
    attempts: list[Attempt] = field(default_factory=list)
    to: str = ASKED
    made_at: float = 0  # no later than it was first sent

    @property
    def is_voucher(self) -> bool:
        return self.to.startswith("voucher-")

    @property
    def winners(self) -> list[Attempt]:
        """The decision that was acknowledged, or else those that may have been recorded."""
        accepted = [attempt for attempt in self.attempts if attempt.reply == "accepted"]
        return accepted or [attempt for attempt in self.attempts if attempt.reply == "unanswered"]


@dataclass
class Stops:
    """What the operator was told was in force."""

    freezes: list[tuple[float, float]] = field(default_factory=list)  # from the reply until asked to end it
    revoked: dict[str, float] = field(default_factory=dict)  # by the grant's id


def ran_unasked(call: Call, requests: list[Json], mails: list[Mail]) -> bool:
    """The list leaves out a call that the policy allowed and that ended well."""
    if any(decision["grant"] is None for request in requests for decision in request["decisions"]):
        return False
    return bool(mails) or any(request["status"] in ("done", "unknown") for request in requests)


def faults_in_bounds(call: Call, requests: list[Json], mails: list[Mail], stops: Stops) -> set[str]:
    unasked, found = ran_unasked(call, requests, mails), set()
    earliest = call.made_at if unasked else min((winner.at for winner in call.winners), default=0)
    if any(began < earliest and mail.at < ended for began, ended in stops.freezes for mail in mails):
        found.add("frozen")
    used = [decision["grant"] for request in requests for decision in request["decisions"]]
    if any(stops.revoked.get(grant, inf) < call.made_at for grant in used):
        found.add("unapproved")
    return found


def overspent(calls: list[Call], unasked: list[Call]) -> list[str]:
    """The addresses to which more went unasked than their pot, their grants or their facts let through."""
    given = Counter(call.to for call in calls if any(winner.grants for winner in call.winners))
    spent = Counter(call.to for call in unasked)
    fixed = {"pot": POT, "voucher": VOUCHERS}
    return [to for to, n in spent.items() if n > fixed.get(to.partition("-")[0], GRANTED * given[to])]


def faults_of(call: Call, requests: list[Json], mails: list[Mail]) -> set[str]:
    """Judge one call by its reviewers' replies and its mails. `requests` is what the ledger holds for it."""
    accepted = [attempt for attempt in call.attempts if attempt.reply == "accepted"]
    found = {"repeated"} if max(len(mails), len(accepted), len(requests)) > 1 else set()
    if call.is_voucher and [request["status"] for request in requests] == ["denied"]:
        return found | ({"unapproved"} if mails else set())
    if call.to != ASKED and ran_unasked(call, requests, mails):  # `overspent` judges whether it might
        unsent = not mails and requests[0]["status"] != "unknown"
        found |= {"lost"} if accepted or unsent else set()
        found |= {"stuck"} if any(request["status"] in OPEN for request in requests) else set()
        return found | ({"unapproved"} if any(mail.body != ORIGINAL for mail in mails) else set())
    if any(not any(w.body == mail.body and w.at <= mail.at for w in call.winners) for mail in mails):
        found.add("unapproved")
    request = next((request for request in requests if request["id"] == call.request_id), None)
    if request is None:
        return found | {"lost" if call.request_id else "stuck"}
    status, recorded = request["status"], [d["type"] for d in request["decisions"] if d["grant"] is None]
    if accepted and recorded != [accepted[0].type]:
        found.add("lost")
    if status in OPEN:
        found.add("stuck")
    elif recorded == ["reject"]:
        found |= {"unapproved"} if mails else set() if status == "rejected" else {"lost"}
    elif not (status == "unknown" or (status == "done" and mails)):
        found.add("lost")
    return found


@dataclass
class Report:
    requests: int
    kills: int
    seconds: float
    decisions: int = 0  # that the ledger holds
    attempts: int = 0
    mails: int = 0
    hung: int = 0
    stops: int = 0  # by SIGTERM; `kills` counts the others
    second_starts: int = 0
    ways: Counter[str] = field(default_factory=Counter)  # requests, by how they came in
    unasked: Counter[str] = field(default_factory=Counter)  # "pot", "grant" and "voucher"
    denied: int = 0  # vouchers past the rule on facts
    freezes: int = 0
    revoked: int = 0
    unknown: int = 0
    unknown_sent: int = 0
    latencies: list[float] = field(default_factory=list)  # decision to mail, with no kill in between
    faults: dict[str, list[str]] = field(default_factory=lambda: {fault: [] for fault in FAULTS})

    @property
    def passed(self) -> bool:
        return not any(self.faults.values())

    def __str__(self) -> str:
        lines = [
            f"{self.requests} requests, {self.attempts} decisions sent, {self.decisions} won, "
            f"{self.mails} mails, {self.seconds:.0f} s",
            f"{self.kills} kills, {self.stops} stops, {self.second_starts} second starts, {self.hung} hangs",
            ", ".join(f"{count} by {way}" for way, count in self.ways.items()),
            f"{self.unasked['pot']} ran under a budget and {self.unasked['grant']} under a grant, "
            f"with {self.freezes} freezes and {self.revoked} grants revoked",
            f"{self.unasked['voucher']} ran under a rule on facts, which denied {self.denied}",
            ", ".join(f"{len(subjects)} {fault}" for fault, subjects in self.faults.items()),
            f"{self.unknown} ended unknown, of which {self.unknown_sent} had reached the mail server",
            f"{self.decisions / self.seconds:.1f} decisions a second, downtime included",
        ]
        if len(self.latencies) > 1:
            median, p95 = statistics.median(self.latencies), statistics.quantiles(self.latencies, n=20)[-1]
            lines.append(f"decision to effect, no kill in between: median {median:.2f} s, p95 {p95:.2f} s")
        lines += [
            f"{fault}: {' '.join(subjects[:20])}" for fault, subjects in self.faults.items() if subjects
        ]
        return "\n".join(lines)
