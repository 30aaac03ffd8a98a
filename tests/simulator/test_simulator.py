"""The promises hold under hundreds of seeds, and the simulator notices each guard that is taken away."""

import logging
import re
from collections import Counter
from itertools import count

import pytest

from signoff.core import caller_tool, execution, plans, review, undo
from signoff.core.change import Event
from signoff.deployment import Signoff
from signoff.executor import Executor
from signoff.gateway import calls
from signoff.ledger.world import World
from signoff.policy.rules import Policy
from tests.simulator.simulation import THEMES, Simulation, run_seeds

SEEDS = 600
REACHED = (
    *("undid a call", "undid a step"),
    *("done", "failed", "unknown", "settled", "retried", "rejected", "denied", "cancelled", "changed"),
    *("frozen", "ran under a grant", "ran after a delay", "retracted", "ran in order", "followed its batch"),
    *("ran as a step", "followed its plan", "skipped", "stopped", "step's edit", "step's reject"),
)


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.ERROR, "signoff")


def test_the_five_promises_hold():
    tally = run_seeds(range(SEEDS))
    assert not Counter(REACHED) - tally


def test_a_seed_replays_step_for_step():
    for seed in range(len(THEMES)):
        first, second = [], []
        Simulation(seed, first.append).run()
        Simulation(seed, second.append).run()
        assert first == second and len(first) > 10


def _no_deadline_while_running(request, due_at=execution.due_at):
    return None if request.status == "running" else due_at(request)


def _policy_in_memory(signoff, read, newest, rules=Signoff._rules):
    return rules(signoff, read, 0)


def _only_while_running(world, subjects, rivals=World.rivals):
    return [rival._replace(moved=False) for rival in rivals(world, subjects)]


def _nothing(*_):
    return None


def _whoever_moved_them(world, request, subjects, movers=World.movers):
    return movers(world, request, subjects)._replace(other=False)


def _read_just_now(signoff, me, call, notes, as_of, checked, reading=calls._reading):
    return reading(signoff, me, call, notes, calls.version(signoff), checked)


def _stop_on_paper(plan, person, via):
    plan.step(plan.new, Event("withdrawn", person.name, {"via": via}))


# By the theme of the runs in which each is missed soonest.
GUARDS = {
    "calls": {
        "subject": (World, "rivals", lambda *_: [], "while another call ran|today's facts"),
        "subject's version": (World, "rivals", _only_while_running, "today's facts"),
        "unsettled call": (execution, "doubt_about_facts", _nothing, "past an unsettled call"),
        "ended grant": (World, "why_grant_ended", _nothing, "under an ended grant"),
        "policy version": (Signoff, "_rules", _policy_in_memory, "Only what was approved runs"),
        "agent's tools": (Policy, "may_call", lambda *_: True, "under a policy that denies it"),
        "claim token": (execution, "holds_claim", lambda *_: True, "Never twice"),
        "lease": (execution, "due_at", _no_deadline_while_running, "Never stuck"),
        "renewal": (Executor, "_heartbeat", lambda *_: (60.0 for _ in count()), "lost its lease"),
        "budget": (World, "past_budget", _nothing, "past its (shared )?budget"),
        "waiting requests": (Signoff, "judge_waiting", _nothing, "still asks for approval"),
        "freeze": (World, "freeze_on", _nothing, "during a freeze"),
        "seats": (review, "_sits_for", lambda _, verdict, __: [*verdict.seats], "with a seat empty"),
        "repeated call": (execution, "doubt_about_twin", _nothing, "the same call may have happened"),
    },
    "plan": {
        "step's turn": (execution, "_out_of_turn", _nothing, "out of turn|lacked an approval"),
        "dependent steps": (plans, "cancel_dependants", _nothing, "fell short|left out"),
        "changed plan": (plans, "start_over", _nothing, "without approvals|lacked an approval"),
        "stopped plan": (plans, "stop", _stop_on_paper, "its plan was stopped"),
        "facts from outside": (World, "movers", _whoever_moved_them, "today's facts"),
        "step that begins to ask": (review, "_moved_without_a_revision", _nothing, "never sent approve"),
    },
    "facts over HTTP": {
        "age of a caller's facts": (calls, "_reading", _read_just_now, "today's facts"),
        "facts on a claim": (caller_tool, "with_facts", lambda call, **_: call, "today's facts"),
    },
    "together": {"oldest first": (execution, "_behind_another", _nothing, "before an older call")},
    "in order": {
        "call's turn": (execution, "_behind_another", _nothing, "out of turn"),
        "dependent calls": (execution, "end_with", lambda request, _: request, "fell short"),
    },
    "undo": {
        "one undo": (undo, "link", lambda request, _, new: request.but(undone_by=new.id), "a second time")
    },
    "delay": {
        "delay": (execution, "_delayed", _nothing, "before its delay"),
        "retraction": (review, "retract", lambda request, _: request, "without approvals"),
    },
}


@pytest.mark.parametrize(("theme", "guard"), [(theme, one) for theme in GUARDS for one in GUARDS[theme]])
def test_without_a_guard_a_promise_breaks(theme, guard, monkeypatch):
    owner, name, replacement, what_breaks = GUARDS[theme][guard]
    monkeypatch.setattr(owner, name, replacement)
    for seed in (seed for seed in range(10 * SEEDS) if THEMES[seed % len(THEMES)] == theme):
        try:
            run_seeds([seed])
        except AssertionError as error:  # another promise may be the first to break
            if re.search(f"({what_breaks}).*\nReplay it with", str(error)):
                return
    pytest.fail(f"No run missed the guard: {guard}")
