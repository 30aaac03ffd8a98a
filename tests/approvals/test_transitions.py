"""Random steps against a real ledger. Whatever is tried, a request moves only as the table says."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise, product
from typing import get_args
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from signoff import Signoff, SignoffError
from signoff.core.change import Change
from signoff.core.execution import Outcome
from signoff.core.opening import Submission
from signoff.core.request import LOCAL, Call, Origin, Person, Status
from signoff.core.transitions import TRANSITIONS
from signoff.errors import Conflict
from signoff.ledger import audit, freezes, listing
from signoff.ledger.ledger import Answer
from signoff.policy.rules import Policy
from signoff.testing import Clock
from tests.inprocess import claim

STEPS = {(source, target) for sources, target in TRANSITIONS.values() for source in sources}
POLICIES = [{}, {"default": "allow"}, {"default": "deny"}, {"rule": [{"tool": "*", "approvals": 2}]}]
SPENT = [{"rule": [{"tool": "*", "effect": e, "budget": {"max": 0, "per": "1d"}}]} for e in ("allow", "ask")]
PEOPLE = st.sampled_from([Person(name, ("reviewer",)) for name in ("rita", "rob")])
TOKENS = st.sampled_from("ab")
_NO_STATUS = {"opened", "decided", "refused", "changed", "settled", "reported", "escalated"}


def opened(signoff, *, idempotent=False):
    call = Call(name="pay", sent={}, args={}, policy_args={}, description="Pay", idempotent=idempotent)
    return signoff.ledger.open(Submission(uuid4().hex, "ann", call, Origin(conversation=uuid4().hex)))


@pytest.mark.system
def test_a_request_takes_the_steps_of_the_table_and_no_other(database):
    clock, taken = Clock(), Counter()
    signoff = Signoff(clock=clock)
    ledger = signoff.ledger

    class Life(RuleBasedStateMachine):
        @initialize(
            policy=st.sampled_from([{}, {}, *POLICIES]), idempotent=st.booleans(), ahead=st.booleans()
        )
        def open(self, policy, idempotent, ahead):
            self.change_the_policy(policy)
            self.freeze(False)
            self.id, self.starts = opened(signoff, idempotent=idempotent).id, 0
            if ahead:  # few random walks get this far by themselves
                self.approve(Person("rita", ("reviewer",)))
                self.claim("a")

        @property
        def request(self):
            return ledger.find(self.id)

        @rule(policy=st.sampled_from([*POLICIES, *SPENT]))
        def change_the_policy(self, policy):
            signoff.policy = Policy.model_validate(policy)

        @rule(person=PEOPLE)
        def approve(self, person):
            self.decide(person, "approve")

        @rule(
            person=PEOPLE, answer=st.sampled_from([{"type": "respond", "message": "x"}, "reject", "approve"])
        )
        def decide(self, person, answer):
            with suppress(Conflict):
                ledger.decide(person, [Answer(self.id, answer)], "test")

        @rule(token=TOKENS)
        def claim(self, token):
            before = self.request
            started = (
                ledger.start(self.id, claim(before, token)).execution.attempts > before.execution.attempts
            )
            assert not (started and self.frozen)
            self.starts += started

        @rule(frozen=st.booleans())
        def freeze(self, frozen):
            self.frozen = frozen
            with signoff.db.write() as connection:
                if frozen:
                    freezes.begin(connection, freezes.Freeze(tool="*", reason="", by="rita", at=clock()))
                else:
                    freezes.end(connection, None, "root", clock())

        @rule(token=TOKENS, step=st.sampled_from(["finish", "fail", "lose_track"]))
        def report(self, token, step):
            ledger.finish(self.id, token, Outcome(step))

        @rule(step=st.sampled_from(["finish", "fail", "lose_track"]))
        def run(self, step):
            self.claim("a")
            self.report("a", step)

        @rule(span=st.sampled_from([timedelta(minutes=1)] * 4 + [timedelta(days=8)]))
        def let_time_pass(self, span):
            clock.now += span
            ledger.sweep()

        @rule(person=PEOPLE, happened=st.booleans())
        def settle(self, person, happened):
            with suppress(SignoffError):
                ledger.settle(self.id, person, happened)

        @rule(really=st.sampled_from([False, False, True]))
        def cancel(self, really):
            ledger.cancel(self.id, "no", ("pending", "approved") if really else ())

        @rule(status=st.sampled_from(get_args(Status)))
        def force(self, status):
            before = self.request
            if status != before.status and (before.status, status) not in STEPS:
                with pytest.raises(Conflict):
                    Change.of(before).step(before.but(status=status))

        @invariant()
        def a_call_starts_once_unless_it_is_idempotent_and_then_is_not_called_off(self):
            request = self.request
            assert self.starts <= 1 or request.call.idempotent
            assert not self.starts or request.status in ("approved", "running", "done", "failed", "unknown")

        def teardown(self):
            events = listing.list_events(signoff.db, LOCAL, request_id=self.id, limit=1000).items
            allowed = events[0]["data"]["verdict"]["effect"] == "allow"  # which leaves no event "approved"
            names = [event["event"].replace("released", "approved") for event in events]
            path = ["pending", *["approved"] * allowed, *(name for name in names if name not in _NO_STATUS)]
            assert set(pairwise(path)) <= STEPS and path[-1] == self.request.status
            taken.update(pairwise(path))

    quick = settings(
        max_examples=120,
        stateful_step_count=16,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(3)(Life), settings=quick)
    assert len(taken) >= 10  # different steps, so the walks went somewhere
    assert audit.verify(signoff.db).problem is None


def test_no_step_approves_a_request_that_lacks_its_approvals_or_reopens_one_that_has_ended():
    signoff = Signoff()
    pending, done = opened(signoff), opened(signoff)
    signoff.ledger.decide(LOCAL, [Answer(done.id, True)], "test", claim=claim(done, "a"))
    done = signoff.ledger.finish(done.id, "a", Outcome("finish"))
    tries = [
        (pending, {"status": "approved"}),
        *product([done], [{"status": "running"}, {"result": "other"}]),
    ]
    for request, change in tries:
        with pytest.raises(Conflict):
            Change.of(request).step(request.but(**change))
