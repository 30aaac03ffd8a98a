"""The waker, against a stand-in for the LangGraph server and a clock that the test moves."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from sqlalchemy import Engine, event

from signoff import Signoff
from signoff.core.execution import Claim, Outcome
from signoff.core.opening import Submission
from signoff.core.request import LOCAL, Call, Origin, Reading
from signoff.core.views import interrupt_value
from signoff.ledger.ledger import Answer
from signoff.server.reconcile import ThreadView
from signoff.server.waker import Waker


class Served:
    """A deployment, and its threads. A thread that is woken is busy until the test says otherwise."""

    shared = False

    def __init__(self):
        self.now = datetime.now(UTC)
        self.signoff = Signoff(clock=lambda: self.now)
        self.ledger, self.waker = self.signoff.ledger, Waker(self.signoff, self)
        self.threads = defaultdict(lambda: ThreadView("busy"))
        self.viewed, self.woken, self.commits = [], [], 0
        self.meanwhile = lambda: None

    def view(self, wakeup):
        self.viewed.append(wakeup.id)
        found = self.threads[wakeup.id]
        self.meanwhile()
        return found

    def wake(self, wakeup, thread, interrupt_ids):
        self.woken.append(list(interrupt_ids))
        self.threads[wakeup.id] = ThreadView("busy")

    def ask(self, thread="thread", request_id="r"):
        origin = Origin(conversation=thread, wake="agent", place=f"tools:{request_id}")
        call = Call(
            name="pay", description="", args={"to": request_id}, sent={"to": request_id}, policy_args={}
        )
        request = self.ledger.open(Submission(request_id, "local", call, origin))
        shown = interrupt_value(request, self.signoff.people.everyone())
        self.threads[thread] = ThreadView("idle", {"interrupt": shown}, [request_id])
        return request

    def approve(self):
        return self.ledger.decide(LOCAL, [Answer("r", True)], "test")[0]

    def wait(self, seconds, *wakers):
        """Go round ten times a second, and count the wakers' commits."""

        def count(connection):
            self.commits += 1

        event.listen(Engine, "commit", count)
        try:
            for _ in range(round(seconds * 10)):
                self.now += timedelta(seconds=0.1)
                for waker in wakers or [self.waker]:
                    for wakeup in waker.due():
                        waker.look(wakeup)
        finally:
            event.remove(Engine, "commit", count)

    @property
    def at_rest(self):
        return self.signoff.wakeups.find(["thread"])["thread"].wake_at is None


@pytest.fixture
def served(database):
    return Served()


@pytest.mark.parametrize(
    ("shared", "thinking", "commits"), [(False, 0.5, 1), (False, 5, 2), (True, 0.5, 2), (True, 5, 3)]
)
def test_the_commits_of_one_approved_call(served, shared, thinking, commits):
    served.shared = shared
    served.ask()
    served.wait(thinking)
    request = served.approve()
    served.wait(1)
    assert served.ledger.start(request.id, Claim("claim", Reading(request.call))).status == "running"
    served.wait(1)
    served.ledger.finish("r", "claim", Outcome("finish", "Paid."))
    served.wait(1)
    served.threads["thread"] = ThreadView("idle")
    served.wait(10)

    assert (served.woken, served.at_rest, served.commits) == ([["interrupt"]], True, commits)


def test_an_interrupt_that_goes_on_showing_an_approved_request_is_woken_with_back_off(served):
    served.ask()
    paused = served.threads["thread"]
    served.approve()
    served.meanwhile = lambda: served.threads.update(thread=paused)
    served.wake = lambda *_: served.woken.append(served.now)

    served.wait(20)

    pauses = [(b - a).total_seconds() for a, b in pairwise(served.woken)]
    assert pauses == pytest.approx([2, 0.5, 1, 2, 4, 8], abs=0.11)


def test_a_thread_that_runs_for_long_is_no_lag(served):
    served.signoff.wakeups.adopt("thread", "local", "agent")
    served.wait(20)
    assert served.signoff.wakeups.lag() <= 5
    assert served.commits <= 4


def test_a_decision_that_comes_while_the_thread_is_read_is_carried_out(served):
    served.ask()
    served.meanwhile = lambda: served.ledger.find("r").status == "pending" and served.approve()
    served.wait(3)
    assert served.woken == [["interrupt"]]


def test_a_request_is_not_cancelled_on_a_view_from_before_a_new_run(served):
    served.ask()
    paused, served.threads["thread"] = served.threads["thread"], ThreadView("idle")

    def run_again():
        served.meanwhile = lambda: None
        served.signoff.wakeups.nudge("thread")
        served.threads["thread"] = paused

    served.meanwhile = run_again
    served.wait(5)
    assert (served.ledger.find("r").status, served.at_rest) == ("pending", True)


def test_a_request_that_has_changed_since_it_was_read_is_not_cancelled(served):
    seen = served.ask()
    approved = served.approve()
    assert served.ledger.cancel("r", "gone", seen=seen).status == "approved"
    assert served.ledger.cancel("r", "gone", seen=served.ledger.find(approved.id)).status == "cancelled"


def test_threads_that_stay_busy_starve_no_other(served):
    threads = {f"thread-{number}" for number in range(30)}
    for thread in threads:
        served.signoff.wakeups.adopt(thread, "local", "agent")
    served.wait(2)
    assert set(served.viewed) == threads


def test_a_leased_thread_goes_to_no_other_waker(served):
    served.shared, other = True, Waker(served.signoff, served)
    served.ask()
    paused = served.threads["thread"]
    served.approve()
    [ours], [theirs] = served.waker.due(), other.due()

    served.waker.look(ours)
    served.threads["thread"] = paused  # as the other had read it
    other.look(theirs)

    assert (served.woken, other.due()) == ([["interrupt"]], [])
    served.wait(11, other)  # the first has died
    assert len(served.woken) == 2
