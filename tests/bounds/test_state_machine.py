"""Budgets, grants, freezes, cancels, reloads and crashes in random order, against a model of what may run."""

import os
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from signoff.ledger import audit
from tests.harness import APPROVE

BUDGET = """
[[rule]]
tool = "pay"
when = "args.note == 'small'"
effect = "allow"
budget = { sum = "args.amount", max = 0.5, per = "1d", by = "args.to" }
expires_after = "1000d"
"""
GRANT = """
[[rule]]
tool = "pay"
when = "args.note == 'large'"
grant = { max_for = "8h", max_calls = 5 }
expires_after = "1000d"
"""
POLICY = BUDGET + GRANT
AMOUNTS = st.sampled_from([Decimal(text) for text in ("0.1", "0.2", "0.3", "-0.1")])
WHICH = st.integers(0, 9)


class Died(BaseException):
    """Leaves the gate as a kill does: with the call claimed and no result stored."""


class Payments(list):
    dying = False

    def append(self, payment):
        super().append(payment)
        if self.dying:
            raise Died


@dataclass
class Grant:
    id: str
    left: int
    since: int


class Bounds(RuleBasedStateMachine):
    def __init__(self, desk):
        super().__init__()
        self.desk, self.to, desk.paid = desk, uuid4().hex, Payments()
        self.hour, self.frozen = 0, False
        self.spent, self.grants, self.pending, self.approved, self.due = [], [], [], [], []

    def fits_budget(self, amount):
        spent = sum(earlier for hour, earlier in self.spent if self.hour - hour < 24)
        if fits := 0 <= amount <= Decimal("0.5") - spent:
            self.spent.append((self.hour, amount))
        return fits

    def uses_grant(self, amount):
        live = [grant for grant in self.grants if grant.left and self.hour - grant.since < 8]
        if covered := bool(live) and 0 <= amount <= Decimal("0.2"):
            live[0].left -= 1
        return covered

    @rule(
        note=st.sampled_from(["small", "large"]),
        amounts=st.lists(AMOUNTS, min_size=1, max_size=3),
        dies=st.booleans(),
    )
    def call(self, note, amounts, dies):
        for amount in amounts:
            runs = not self.frozen and (self.fits_budget if note == "small" else self.uses_grant)(amount)
            waits, self.desk.paid.dying = None, dies
            with suppress(Died):
                waits = self.desk.asks(to=self.to, amount=str(amount), note=note)
            self.desk.paid.dying = False
            assert (waits is None) == runs
            if runs:
                self.due.append(amount)
            else:
                self.pending.append((waits, note, amount))

    @precondition(lambda self: self.pending)
    @rule(which=WHICH, calls=st.integers(0, 2))
    def approve(self, which, calls):
        id, note, amount = self.pending.pop(which % len(self.pending))
        grants = calls and note == "large" and amount > 0
        wish = {"grant": {"for": "8h", "calls": calls, "at_most": {"amount": 0.2}}} if grants else {}
        reply = self.desk.decide(self.desk.rita, id, {**APPROVE, **wish})
        assert reply.status_code == 200, reply.text
        if grants:
            self.grants.append(
                Grant(self.desk.rita.get("/api/grants").json()["items"][0]["id"], calls, self.hour)
            )
        self.approved.append((id, note, amount))
        self.go_on()

    @precondition(lambda self: self.pending or self.approved)
    @rule()
    def cancel(self):
        id, _, _ = (self.approved or self.pending).pop()
        assert self.desk.root.post(f"/api/approvals/{id}/cancel").json()["status"] == "cancelled"
        self.desk.go_on(id)

    @precondition(lambda self: self.grants)
    @rule(which=WHICH)
    def revoke(self, which):
        grant = self.grants.pop(which % len(self.grants))
        self.desk.rita.delete(f"/api/grants/{grant.id}").raise_for_status()

    @rule(frozen=st.sampled_from([True, False, False]))
    def freeze(self, frozen):
        self.frozen = frozen
        self.desk.root.request("POST" if frozen else "DELETE", "/api/freeze").raise_for_status()
        self.go_on()

    @rule(swapped=st.booleans(), changed=st.booleans())
    def reload(self, swapped, changed):
        """A grant ends with its rule, even if the rule comes back. Nothing refills a budget."""
        texts = [BUDGET + GRANT + 'risk = "high"'] * changed + [GRANT + BUDGET if swapped else POLICY]
        for text in texts:
            Path(os.environ["SIGNOFF_POLICY"]).write_text(text)
            self.desk.root.post("/api/policy/reload").raise_for_status()
        if changed:
            self.grants = []

    @rule(hours=st.sampled_from([5, 20]))
    def wait(self, hours):
        self.hour += hours
        self.desk.chat.advance(hours=hours)

    def go_on(self):
        for id, _, _ in self.approved:
            self.desk.go_on(id)
        if not self.frozen:
            self.due += [amount for _, _, amount in self.approved]
            self.approved = []

    @invariant()
    def exactly_what_was_approved_or_within_bounds_has_run(self):
        assert [amount for _, amount in self.desk.paid] == self.due
        assert all(self.desk.status(id) == "pending" for id, _, _ in self.pending)

    def teardown(self):
        self.freeze(False)
        self.exactly_what_was_approved_or_within_bounds_has_run()


@pytest.mark.system
def test_exactly_what_the_bounds_cover_runs_unasked(database, desk):
    quick = settings(
        max_examples=15,
        stateful_step_count=25,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(7)(lambda: Bounds(desk)), settings=quick)
    assert audit.verify(desk.signoff.db).problem is None
