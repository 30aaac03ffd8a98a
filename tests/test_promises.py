"""The five promises, under random decisions, edits, replays, expiry and crashes."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.types import Command

from agent import current_call
from signoff.core.request import LOCAL, OPEN, Person
from signoff.errors import Conflict, Invalid
from signoff.ledger import audit, listing
from signoff.ledger.ledger import Answer
from tests.harness import APPROVE, REJECT, edit
from tests.inprocess import Chat, enrol
from tests.scripted import call

POLICY = """
[[rule]]
tool = "pay"
when = "args.amount > 100"
approvals = 2

[[rule]]
tool = "pay"
when = "args.amount == 13"
confirm = true
"""
TEAM = [Person(name, ("reviewer",)) for name in ("rita", "rob")]
PEOPLE = st.sampled_from(TEAM)
AMOUNTS = st.sampled_from([5, 13, 500])
ANSWERS = st.sampled_from([APPROVE] * 5 + [REJECT, "ok", *(edit("pay", amount=n) for n in (5, 13, 500))])
WHICH = st.integers(0, 1)


class Died(BaseException):
    """Leaves the gate as a kill does: with the call claimed and no result stored."""


class Promises(RuleBasedStateMachine):
    @initialize(amounts=st.tuples(AMOUNTS, AMOUNTS))
    def start(self, amounts):
        self.effects, self.crash, self.acknowledged = [], None, []

        @tool
        def pay(to: str, amount: int) -> str:
            """Pay someone."""
            crash, self.crash = self.crash, None
            if crash != "before":
                self.effects.append((current_call().request_id, amount))
            if crash:
                raise Died
            return "Paid."

        self.chat = Chat(
            [call("pay", f"c{n}", to=f"p{n}", amount=a) for n, a in enumerate(amounts)], tools=[pay]
        )
        self.chat.config["max_concurrency"] = 1
        self.ledger = self.chat.ledger
        enrol(self.chat.signoff, *TEAM)
        self.first = sorted(self.chat.say(), key=lambda pending: pending.value["tool_call_id"])
        self.ids = [pending.value["request_id"] for pending in self.first]
        self.paused = self.chat.graph.get_state(self.chat.config).config

    def request(self, request_id):
        return self.ledger.get(request_id, LOCAL)

    def let_pass(self, request_id, span):
        replace(self.ledger, clock=lambda: self.ledger.clock() + span).tick(request_id)

    def run(self, value, config=None):
        with suppress(Died):
            self.chat.graph.invoke(value, config or self.chat.config, durability="sync")
        for request_id in self.ids:
            self.let_pass(request_id, self.ledger.lease)

    @rule(which=WHICH, person=PEOPLE, answer=ANSWERS, stale=st.sampled_from([0, 0, 0, 1]))
    def decide(self, which, person, answer, stale):
        before = self.request(self.ids[which])
        try:
            [after] = self.ledger.decide(
                person, [Answer(before.id, answer, before.review.revision - stale)], "test"
            )
        except (Conflict, Invalid):
            assert self.request(before.id) == before
        else:
            assert before.status == "pending" and not stale
            self.acknowledged.append((before.id, person.name, answer != REJECT, after.call.args["amount"]))

    @rule(which=WHICH, crash=st.sampled_from(["before", "after"]))
    def approve_fully_and_crash(self, which, crash):
        """Random steps alone seldom get as far as a claim."""
        for person in TEAM * 2:
            self.decide(which, person, APPROVE, stale=0)
        self.wake(crash, fork=False)

    @rule(crash=st.sampled_from([None, "before", "after"]), fork=st.booleans())
    def wake(self, crash, fork):
        self.crash = crash
        self.run(None, self.paused if fork else None)

    @rule(which=WHICH)
    def replay_an_answer_of_the_requester(self, which):
        self.run(Command(resume={self.first[which].id: APPROVE}))

    @rule(which=WHICH)
    def expire(self, which):
        self.let_pass(self.ids[which], timedelta(days=8))

    @rule()
    def write_again(self):
        self.run({"messages": "Never mind."})

    @invariant()
    def only_what_was_approved_runs(self):
        for request_id, amount in self.effects:
            votes = [vote for vote in self.acknowledged if vote[0] == request_id]
            assert all(approves for _, _, approves, _ in votes)
            approvers = [name for _, name, _, seen in votes if seen == amount]
            asked = {amount, self.request(request_id).review.original_args["amount"]}
            assert len(set(approvers)) >= (2 if 500 in asked else 1)
            assert len(approvers) >= (2 if 13 in asked else 1)

    @invariant()
    def never_twice_and_the_status_is_true(self):
        counts = Counter(request_id for request_id, _ in self.effects)
        for request_id in self.ids:
            possible = {"done": [1], "unknown": [0, 1]}.get(self.request(request_id).status, [0])
            assert counts[request_id] in possible

    @invariant()
    def never_lost_and_on_the_record(self):
        for request_id in self.ids:
            events = listing.list_events(self.ledger.db, LOCAL, request_id=request_id).items
            deciders = [name for decided, name, _, _ in self.acknowledged if decided == request_id]
            request = self.request(request_id)
            assert [vote.by for vote in request.review.votes] == deciders
            assert [event["actor"] for event in events if event["event"] == "decided"] == deciders
            assert request.status in ["pending", *(event["event"] for event in events)]

    def teardown(self):
        """Never stuck: whatever happened, the conversation can still finish."""
        self.crash = None
        approved = [request_id for request_id in self.ids if self.request(request_id).status == "approved"]
        self.run({"messages": "Finish."})
        assert all(self.request(request_id).status == "done" for request_id in approved)
        assert not any(self.request(request_id).status in OPEN for request_id in self.ids)
        messages = self.chat.messages
        assert sorted(m.tool_call_id for m in messages if isinstance(m, ToolMessage)) == ["c0", "c1"]
        assert isinstance(messages[-1], AIMessage) and not messages[-1].tool_calls
        self.only_what_was_approved_runs()
        self.never_twice_and_the_status_is_true()


@pytest.fixture
def team(database, policy, monkeypatch):
    policy(POLICY)
    monkeypatch.setenv("SIGNOFF_AUTH", "tokens")


@pytest.mark.system
def test_the_five_promises_hold(team):
    quick = settings(
        max_examples=50,
        stateful_step_count=14,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(7)(Promises), settings=quick)
    assert audit.verify(Chat().ledger.db).problem is None
