"""A reviewer's work under `tokens` auth, with 100,000 and 1,000,000 pending requests against 1,000."""

import itertools
import os
import time
from collections.abc import Callable
from statistics import median
from typing import Any

from fastapi import FastAPI
from fastapi.testclient import TestClient

from benchmarks.measure import report, scratch
from signoff import Signoff
from signoff.core.request import Call, Origin, Request, Review, Verdict, digest, system_clock
from signoff.ledger import store
from signoff.web.app import add_routes

RARE = 60  # requests of the filtered tool: the oldest, so a scan from the newest would read everything
BATCH = 20_000  # requests to a transaction, while filling


class Inbox:
    def __init__(self, folder: str) -> None:
        os.environ["SIGNOFF_DATA_DIR"] = folder
        self.signoff, self.pending, app = Signoff(), 0, FastAPI()
        add_routes(app, self.signoff)
        self.signoff.accounts.add("idle", ["reviewer"])
        token = self.signoff.accounts.add("rita", ["reviewer"])
        self.http = TestClient(app, headers={"authorization": f"Bearer {token}"})
        self.undecided = map(digest, itertools.count(RARE, 2))

    def fill(self, pending: int) -> "Inbox":
        for start in range(self.pending, pending, BATCH):
            with self.signoff.db.write() as connection:
                for number in range(start, min(start + BATCH, pending)):
                    store.save(connection, store.Change.opening(self._request(number)), system_clock(), 86400)
        self.pending = pending
        return self

    def _request(self, number: int) -> Request:
        """Every other one is for a role that the reviewer does not hold."""
        args = {"to": f"person{number}@example.com", "subject": "Your order", "body": "It has shipped. " * 10}
        roles = ("finance",) if number >= RARE and number % 2 else ("reviewer",)
        name = "publish_post" if number < RARE else "send_email"
        prompt = f"Tell customer {number} that the order has shipped, and thank them. 请告诉客户订单已发货。"
        prompt += " 加急" if number < RARE else ""
        return Request(
            id=digest(number),
            requester=f"user{number % 50}",
            created_at=system_clock(),
            call=Call(name=name, sent=args, args=args, policy_args=args, description="Send a mail"),
            review=Review(
                verdicts=(Verdict(rule="the default", effect="ask", roles=roles),), original_args=args
            ),
            origin=Origin(conversation=digest("thread", number), wake="agent", prompt=prompt),
        )

    def page(self, **filters: Any) -> None:
        page = self.http.get("/api/approvals", params={"status": "pending", **filters}).json()
        assert len(page["items"]) == 50

    def nothing(self, **filters: Any) -> None:
        assert self.http.get("/api/approvals", params=filters).json()["items"] == []

    def nothing_as_html(self) -> None:
        assert "No request matches" in self.http.get("/inbox", params={"q": "the invoice"}).text

    def html(self, path: str = "/inbox", **filters: Any) -> None:
        assert "Send a mail" in self.http.get(path, params=filters).text

    def decide(self) -> None:
        decided = self.http.post(f"/api/approvals/{next(self.undecided)}/decision", json=True).json()
        assert decided["status"] == "approved"

    def sweep(self) -> None:
        assert not self.signoff.ledger.sweep() and not self.signoff.wakeups.due(16)


WORK: dict[str, Callable[[Inbox], None]] = {
    "Inbox: first page, as HTML": Inbox.html,
    "Inbox: poll of what waits for me": lambda inbox: inbox.html("/inbox/rows", status="mine", as_of=2**40),
    "Inbox: one requester, as HTML": lambda inbox: inbox.html(requester="user2"),
    "Inbox: first page": Inbox.page,
    "Inbox: filtered page": lambda inbox: inbox.page(tool="publish_post"),
    "Inbox: deep page": lambda inbox: inbox.page(cursor=inbox.pending // 5),
    "Search: a word that all have": lambda inbox: inbox.page(q="SHIPPED"),
    "Search: a Chinese word in the oldest": lambda inbox: inbox.page(q="加急"),
    "Search: nothing matches": lambda inbox: inbox.nothing(q="the invoice"),
    "Search: nothing by that decider": lambda inbox: inbox.nothing(decided_by="idle"),
    "Search: nothing in those dates": lambda inbox: inbox.nothing(since="2001-01-01", until="2001-12-31"),
    "Search: a word that all have, as HTML": lambda inbox: inbox.html(q="SHIPPED"),
    "Search: nothing matches, as HTML": Inbox.nothing_as_html,
    "Inbox: idle sweep": Inbox.sweep,
    "Inbox: one decision": Inbox.decide,
}


def compare(kind: str, inboxes: list[Inbox], rounds: int) -> None:
    for work in filter(lambda work: work.startswith(kind), WORK):
        times: dict[int, list[float]] = {inbox.pending: [] for inbox in inboxes}
        for number in range(rounds):
            for inbox in inboxes[:: 1 if number % 2 else -1]:
                start = time.perf_counter()
                WORK[work](inbox)
                times[inbox.pending].append(1000 * (time.perf_counter() - start))
        report(work, "ms", **{f"{pending:,}": median(taken) for pending, taken in times.items()})


def main(scale: float = 1) -> None:
    with scratch(SIGNOFF_AUTH="tokens"):
        large, small = Inbox("large"), Inbox("small").fill(1000)
        for kind, size in (("Search", 100_000), ("Inbox", 1_000_000)):
            compare(kind, [large.fill(max(2000, int(size * scale))), small], max(2, int(60 * scale)))
