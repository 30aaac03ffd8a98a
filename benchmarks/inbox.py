"""A reviewer's work under `tokens` auth, with 100,000 pending requests against 1,000."""

import os
import time
from collections.abc import Callable
from statistics import median
from typing import Any
from unittest.mock import patch

from fastapi.testclient import TestClient

from agent.approvals import store
from agent.approvals.ledger import Ledger
from agent.approvals.request import Request, Verdict, digest, now
from agent.server import services
from agent.server.app import app
from agent.settings import load_settings
from benchmarks.measure import report, scratch

RARE = (
    60  # requests of the filtered tool. They are the oldest, so a scan from the newest would read everything.
)


class Inbox:
    def __init__(self, pending: int) -> None:
        os.environ["SIGNOFF_DATA_DIR"] = f"pending-{pending}"
        self.ledger, self.pending = Ledger(load_settings()), pending
        token = self.ledger.accounts.add("rita", ["reviewer"])
        self.http = TestClient(app, headers={"authorization": f"Bearer {token}"})
        self.undecided = (digest(number) for number in range(RARE, pending, 2))
        with self.ledger.db.write() as connection:
            for number in range(pending):
                store.save(connection, self.ledger.notices, None, self._request(number), wake_in=86400)

    def _request(self, number: int) -> Request:
        """Every other one is for a role that the reviewer does not hold."""
        args = {"to": f"person{number}@example.com", "subject": "Your order", "body": "It has shipped. " * 10}
        roles = ("finance",) if number >= RARE and number % 2 else ("reviewer",)
        return Request(
            **dict.fromkeys(("args", "policy_args", "original_args"), args),
            id=digest(number),
            name="publish_post" if number < RARE else "send_email",
            description="Send a mail",
            status="pending",
            thread_id=digest("thread", number),
            requester=f"user{number % 50}",
            graph_id="agent",
            verdicts=(Verdict(rule="the default", effect="ask", roles=roles),),
            created_at=now(),
        )

    def page(self, **filters: Any) -> None:
        page = self.http.get("/api/approvals", params={"status": "pending", **filters}).json()
        assert len(page["items"]) == 50

    def html(self) -> None:
        assert "Send a mail" in self.http.get("/inbox").text

    def decide(self) -> None:
        decided = self.http.post(f"/api/approvals/{next(self.undecided)}/decision", json=True).json()
        assert decided["status"] == "approved"

    def sweep(self) -> None:
        assert not self.ledger.sweep() and not self.ledger.wakeups.take_due(16)


WORK: dict[str, Callable[[Inbox], None]] = {
    "Inbox: first page, as HTML": Inbox.html,
    "Inbox: first page": Inbox.page,
    "Inbox: filtered page": lambda inbox: inbox.page(tool="publish_post"),
    "Inbox: deep page": lambda inbox: inbox.page(cursor=inbox.pending // 5),
    "Inbox: idle sweep": Inbox.sweep,
    "Inbox: one decision": Inbox.decide,
}


def main(scale: float = 1) -> None:
    with scratch(SIGNOFF_AUTH="tokens"):
        inboxes = [Inbox(max(2000, int(100_000 * scale))), Inbox(1000)]
        for work, step in WORK.items():
            times: dict[int, list[float]] = {inbox.pending: [] for inbox in inboxes}
            for number in range(max(2, int(60 * scale))):
                for inbox in inboxes[:: 1 if number % 2 else -1]:
                    # One process serves both ledgers in turn, so that their runs can be interleaved.
                    with patch.object(services, "Ledger", return_value=inbox.ledger):
                        services.ledger.cache_clear()
                        services.ledger()
                    start = time.perf_counter()
                    step(inbox)
                    times[inbox.pending].append(1000 * (time.perf_counter() - start))
            report(work, "ms", **{f"{pending:,}": median(taken) for pending, taken in times.items()})
