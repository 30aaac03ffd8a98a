"""Saves a change with all that follows from it for other requests, in the same transaction.

A step changes its plan and the steps that depend on it. A call that ends makes way for those behind it, and
an undo is linked to what it reverses.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from signoff import traces
from signoff.core import execution, plans, undo
from signoff.core.change import Change, Event
from signoff.core.request import OPEN, Request
from signoff.ledger import budgets, run_settings, store, wakeups
from signoff.ledger import plans as stored_plans
from signoff.ledger.grants import Grants
from signoff.ledger.writers import after_commit


@dataclass(frozen=True)
class Saver:
    grants: Grants
    listeners: Sequence[Callable[[Connection, Change], None]]

    def save(
        self,
        connection: Connection,
        change: Change,
        at: datetime,
        wake_in: float = 0,
        head: tuple[int, str] | None = None,
    ) -> None:
        """A plan is saved with its steps, and a step with what follows from it for its plan."""
        self._store_with_steps(connection, change, at, wake_in, head)
        if change.new.step:
            self._follow_steps(connection, [change], at, wake_in)
        self._make_way(connection, change, at)

    def save_all(self, connection: Connection, changes: Sequence[Change], at: datetime) -> None:
        """For requests that were loaded together: saving one step may change others, so that comes last."""
        of_plans: dict[str, list[Change]] = {}
        for change in changes:
            if change.must_be_saved:
                self._store(connection, change, at)
                if change.new.step:
                    of_plans.setdefault(change.new.step.plan, []).append(change)
        for steps in of_plans.values():
            self._follow_steps(connection, steps, at)
        for change in changes:
            self._make_way(connection, change, at)

    def _make_way(self, connection: Connection, change: Change, at: datetime) -> None:
        """The calls that waited for this one are woken, or cancelled along with it."""
        ended = [change.new] if change.old and change.old.status != change.new.status else []
        for earlier in ended:
            may_lead = earlier.origin.leads or (earlier.review.batch and not earlier.step)
            if not may_lead or earlier.status in ("approved", "running"):
                continue
            for later in (change_of(connection, found) for found in store.behind(connection, earlier)):
                for one in later.steps or [later]:
                    one.step(execution.end_with(one.new, earlier))
                if later.must_be_saved:
                    self._store_with_steps(connection, later, at)
                    ended.append(later.new)
                elif later.new.origin.wake:
                    wakeups.schedule(connection, later.new, at)

    def _follow_steps(
        self, connection: Connection, steps: list[Change], at: datetime, wake_in: float = 0
    ) -> None:
        """A step that starts or ends reads only what it must, or a plan's cost would grow with its square."""
        plan_id, whole = plans.place_of(steps[0].new).plan, any(map(plans.shows_on_the_plan, steps))
        ended = [step.new for step in steps if step.old and step.old.status != step.new.status not in OPEN]
        for step in () if whole else ended:
            waiting = () if step.status == "done" else stored_plans.dependants(connection, step)
            later = list(map(Change.of, waiting))
            plans.cancel_dependants([Change.of(step), *later])
            for one in later:
                whole = whole or plans.shows_on_the_plan(one)
                self._store(connection, one, at, wake_in)
        if whole or (ended and stored_plans.next_step(connection, plan_id) is None):
            plan = Change.of(*stored_plans.whole(connection, plan_id))
            plans.follow_people(plan, steps)
            plans.settle(plan, at)
            if plan.must_be_saved:
                self.save(connection, plan, at, wake_in)
            if plan.new.status not in OPEN and not plan.new.origin.wake:
                run_settings.drop(connection, plan_id)

    def _store_with_steps(
        self,
        connection: Connection,
        change: Change,
        at: datetime,
        wake_in: float = 0,
        head: tuple[int, str] | None = None,
    ) -> None:
        plans.settle(change, at)
        self._store(connection, change, at, wake_in, head)
        for step in change.steps:
            if step.must_be_saved:
                self._store(connection, step, at, wake_in)

    def _store(
        self,
        connection: Connection,
        change: Change,
        at: datetime,
        wake_in: float = 0,
        head: tuple[int, str] | None = None,
    ) -> None:
        if emit_spans := traces.follow(change, at):
            after_commit(connection, emit_spans)
        store.save(connection, change, at, wake_in, head)
        if change.old is None and change.new.origin.undoes:
            _link_undo(connection, change.new, at)
        budgets.spend(connection, change.new.id, change.charges, at)
        if change.grant_given:
            self.grants.add(connection, change.grant_given)
        if change.grant_used:
            self.grants.use(connection, change.grant_used, at)
        for listener in self.listeners:
            listener(connection, change)


def change_of(connection: Connection, request: Request) -> Change:
    """A command on a plan works on all of its steps."""
    return Change.of(request, stored_plans.steps(connection, request.id) if request.plan else ())


def _link_undo(connection: Connection, new: Request, at: datetime) -> None:
    """Raises `Conflict`, which takes the opening of `new` back with it."""
    original = store.load(connection, new.origin.undoes or "")
    assert original
    last = store.load(connection, original.undone_by) if original.undone_by else None
    (change := Change.of(original)).step(undo.link(original, last, new))
    store.save(connection, change, at)  # without the event, which would wake a thread that has moved on
    store.record(connection, original, Event("undo_asked", new.requester, {"undo": new.id}), at=at)
