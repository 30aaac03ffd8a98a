"""The ledger: the one place where a request changes, each change in one atomic transaction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, select

from signoff.core import execution, grants, recheck, review
from signoff.core.asking import asked_by
from signoff.core.decisions import fold
from signoff.core.execution import Outcome
from signoff.core.recheck import Reading
from signoff.core.request import OPEN, Args, Call, Clock, Decision, Person, Request, Status, Verdict
from signoff.core.tools import Tool, Toolbox
from signoff.core.transitions import call_off, move
from signoff.core.withdrawal import withdraw
from signoff.errors import Conflict, Forbidden, Invalid, NotFound, StaleRevision
from signoff.ledger import audit, events, freezes, neighbours, prompts, run_settings, starting, store
from signoff.ledger.audit import Event
from signoff.ledger.database import Database
from signoff.ledger.grants import Grants
from signoff.ledger.roster import Roster
from signoff.ledger.store import Change
from signoff.ledger.tables import requests

_GRACE = 2.0  # seconds that the waker leaves a new request's own run to pause


@dataclass(frozen=True)
class Answer:
    request_id: str
    value: Any
    revision: int | None = None  # the revision that was showing, for a value that names none
    fresh: Request | None = None  # the request, if the caller has just refreshed it


@dataclass
class Ledger:
    db: Database
    judge: Callable[[Call, str, Connection | None], Verdict]  # today's policy, on a call and its requester
    tools: Toolbox
    roster: Roster
    grants: Grants
    clock: Clock
    lease: timedelta
    listeners: Sequence[Callable[[Connection, Change], None]] = ()  # called inside each transaction

    def find(self, request_id: str) -> Request | None:
        with self.db.read() as connection:
            return store.load(connection, request_id)

    def get(self, request_id: str, person: Person) -> Request:
        return _visible(self.find(request_id), person)

    def of_conversation(self, conversation: str, statuses: Sequence[Status] = OPEN) -> list[Request]:
        """Oldest first."""
        query = select(requests.c.body).where(
            requests.c.thread_id == conversation, requests.c.status.in_(statuses)
        )
        with self.db.read() as connection:
            return list(map(Request.model_validate_json, connection.scalars(query.order_by(requests.c.seq))))

    def open(
        self,
        request: Request,
        *,
        claim: str | None = None,
        cancelled: str | None = None,
        reason_not_to_ask: neighbours.ReasonNotToAsk | None = None,
        run_config: str | None = None,
    ) -> Request:
        """Store a new request under its verdict, or return the one that has its id.

        With `claim`, a call that the policy allows or a grant covers is claimed at once. `cancelled` is the
        reason why it is only put on record. `run_config` is kept while it waits. Raises `MustAsk`.
        """
        with self.db.write() as connection:
            if existing := store.load(connection, request.id):
                return existing
            request = prompts.share_secrets(connection, request)
            change, verdict, at = Change.opening(request), request.review.verdicts[0], self.clock()
            if cancelled:
                change.step(move(change.new, "cancel", cancelled))
            elif verdict.effect == "deny":
                change.step(recheck.end_if_refused(change.new, verdict))
            elif reason := starting.admit(connection, change, reason_not_to_ask, at):
                change.step(move(change.new, "deny", reason).with_review(listed=False))
            elif claim:
                starting.start_unasked(connection, change, self.grants, claim, at, at + self.lease)
            elif request.origin.via == "http":  # it claims later
                starting.use_grant(connection, change, self.grants, at)
            if run_config and change.new.status == "pending":
                run_settings.keep(connection, request, run_config)
            self._save(connection, change, at, _GRACE)
        return change.new

    def freeze_on(self, request: Request) -> freezes.Freeze | None:
        with self.db.read() as connection:
            return freezes.stopping(connection, request)

    def refresh(self, request: Request, tool: Tool | None = None) -> Request:
        """A pending request with today's facts, policy and roles. Call it before showing one."""
        if request.status != "pending":
            return request
        with asked_by(request.requester, request.origin.conversation):
            reading = tool.reread(request.call) if tool else self._reread(request)
        if reading.by_accident:  # a preview may need its run's config, which a page lacks
            reading = Reading()
        with self.db.read() as connection:  # nearly always nothing has changed, and no writer need wait
            self._recheck(connection, trial := Change(request, request), request, reading, self.clock())
        if trial.new is request:
            return request
        with self._changing(request.id) as (connection, change, at):
            self._recheck(connection, change, request, reading, at)
        return change.new

    def decide(
        self,
        person: Person,
        answers: Sequence[Answer],
        via: str,
        *,
        wake_in: float = 0,
        claim: str | None = None,
    ) -> list[Request]:
        """Record all of the answers, or none. Every way of deciding ends here.

        A caller that has just refreshed the request, and would run it, may pass its `claim`: that saves a
        transaction.
        """
        current = None
        try:
            # Validation calls the tool's own code, so it happens before the write lock is taken.
            checked = []
            for current in answers:
                checked.append(self._check(person, current))
            decided = []
            with self.db.write() as connection:
                at = self.clock()
                for current, (decision, edited) in zip(answers, checked, strict=True):
                    old = _visible(store.load(connection, current.request_id), person)
                    before = (change := Change(old, old)).step(execution.advance(old, at))
                    new = review.decide(before, person, decision, at, via, edited)
                    change.step(new, events.decided(before, new))
                    if decision.grant is not None:
                        today = self.judge(new.call, new.requester, connection)
                        self.grants.add(
                            connection, change, grants.give(new, today, person, decision.grant, at)
                        )
                    self._check_and_claim(connection, change, new, Reading(), claim, at)
                    self._save(connection, change, at, wake_in)
                    decided.append(change.new)
            return decided
        except (Invalid, Conflict, Forbidden, NotFound) as error:
            if current:
                self.refused(current.request_id, person, via, error)
            raise

    def _check(self, person: Person, answer: Answer) -> tuple[Decision, tuple[Call, Verdict] | None]:
        stored = answer.fresh or self.get(answer.request_id, person)
        request = stored if answer.fresh else self.refresh(stored)
        request = _visible(execution.advance(request, self.clock()), person)
        review.check_decider(request, person)
        decision = fold(answer.value, request)
        # With no revision named, the sender can at best have seen the stored one.
        for revision in (answer.revision, decision.revision, stored.review.revision):
            review.check_answerable(request, person, revision)
        decision = decision.but(revision=request.review.revision)  # the transaction finds it, or gives 409
        if decision.args is None or request.is_question:
            return decision, None
        if (edited := self.revise(request, decision.args)) is None:
            return decision.but(type="approve"), None
        if decision.type == "approve":
            raise Invalid("The approval carries other arguments than the request has. To change them, edit.")
        return decision, edited

    def revise(self, request: Request, changes: Args) -> tuple[Call, Verdict] | None:
        """The call as an edit would leave it, and the verdict on it. None if the edit changes nothing."""
        if (tool := self.tools.best_guess(request)) is None:
            raise Invalid(f"The tool {request.call.name} is not loaded here, so an edit cannot be checked.")
        if request.call.tool_id not in ("", tool.id):  # the edit would approve a tool that nobody has seen
            why = self.refresh(request, tool).review.objection or "Look again."
            raise StaleRevision(f"The tool {tool.name} has changed since this request was shown. {why}")
        with asked_by(request.requester, request.origin.conversation):
            call = tool.revise(request.call, changes)
        return (call, self.judge(call, request.requester, None)) if call else None

    def refused(self, request_id: str, person: Person, via: str, error: Exception) -> None:
        event = Event("refused", person.name, {"via": via, "why": str(error)})
        with self.db.write() as connection:
            if request := store.load(connection, request_id):
                store.record(connection, request, event, at=self.clock())

    def claim(self, request: Request, token: str, *, patient: bool = False) -> Request:
        """Take the right to run an approved call. The request carries `token` only for the winner.

        A `patient` caller gets it back unclaimed, to try again, while its facts cannot be relied on: its
        preview has crashed, or another call of its tool is running and may be changing them.
        """
        watch = patient and bool(request.call.facts) and not request.execution.started
        with self.db.read() as connection:
            # The head comes first, or a call that starts between these two reads would escape both checks.
            seen = audit.head(connection)[0] if watch else 0
            if watch and neighbours.same_tool_running(connection, request):
                return store.load(connection, request.id) or request
        if (reading := self._reread(request)).by_accident and patient:
            return request
        with self._changing(request.id) as (connection, change, at):
            outdated = watch and neighbours.same_tool_started(connection, request, after=seen)
            if change.step(execution.advance(change.new, at)).status == "approved" and not outdated:
                self._check_and_claim(connection, change, request, reading, token, at)
        return change.new

    def _reread(self, request: Request) -> Reading:
        if (tool := self.tools.exact(request)) is None:
            return Reading()
        if not request.execution.started:
            with asked_by(request.requester, request.origin.conversation):
                return tool.reread(request.call)
        changed = request.execution.attempts and request.call.tool_id not in ("", tool.id)
        return Reading(objection="it has changed since the first attempt" if changed else None)

    def _check_and_claim(
        self,
        connection: Connection,
        change: Change,
        read: Request,
        reading: Reading,
        token: str | None,
        at: datetime,
    ) -> None:
        """The one way for a call that has waited to start. All that its approval relied on is checked."""
        if change.new.status not in ("pending", "approved"):
            return
        self.grants.recheck(connection, change, at)
        verdict = self._recheck(connection, change, read, reading, at)
        unchanged = change.new.call == read.call
        request = change.step(
            recheck.end_if_refused(change.new, verdict, reading.objection if unchanged else None)
        )
        if token and request.status == "approved" and unchanged:
            starting.start(connection, change, verdict, token, at, at + self.lease)

    def _recheck(
        self, connection: Connection, change: Change, read: Request, reading: Reading, at: datetime
    ) -> Verdict:
        """`reading` is what the tool said of `read`, before the transaction. Returns today's verdict."""
        old = change.step(execution.advance(change.new, at))
        reading = reading if old.call == read.call else Reading()
        verdict = self.judge(reading.call or old.call, old.requester, connection)
        people = self.roster.present(connection, review.approvers(old))
        new = recheck.refresh(old, reading, verdict, people, at)
        told = new.review.changes != old.review.changes or new.call != old.call
        change.step(new, *([events.changed(old, new)] if told else []))
        if (
            new.status == "pending"
            and (ran := neighbours.ran_lately(connection, new, at)) != new.review.ran_before
        ):
            change.step(new.with_review(ran_before=ran))
        return verdict

    def renew(self, request_id: str, token: str, *, slow: bool = False) -> None:
        """Extend a worker's lease. A `slow` call is listed, even if nobody was asked about it."""
        with self._changing(request_id) as (_, change, at):
            request = change.new
            if request.status == "running" and request.execution.claim == token:
                request = request.with_review(listed=slow or request.review.listed)
                change.step(request.with_execution(lease_until=at + self.lease, slow=slow))

    def report(self, request_id: str, token: str, outcome: Outcome) -> Request:
        """Store what came of a call. If it is too late for that, the trail still gets the worker's word."""
        with self._changing(request_id) as (_, change, _at):
            request = execution.report(change.new, token, outcome)
            found = {"finish": "done", "fail": "failed"}.get(outcome.step)
            late = Event("reported", "system", {"outcome": found, "result": outcome.result})
            change.step(request, *([late] if found and request is change.new else []))
        return change.new

    def settle(self, request_id: str, person: Person, happened: bool) -> Request:
        event = Event("settled", person.name, {"outcome": "done" if happened else "not_done"})
        try:
            return self.change(
                request_id, lambda r: execution.settle(_visible(r, person), person, happened), event
            )
        except (Conflict, Forbidden, NotFound) as error:
            self.refused(request_id, person, "settle", error)
            raise

    def withdraw(self, request_id: str, person: Person, via: str, *, wake_in: float = 0) -> Request:
        try:
            with self.db.write() as connection:
                old, at = _visible(store.load(connection, request_id), person), self.clock()
                before = (change := Change(old, old)).step(execution.advance(old, at))
                change.step(withdraw(before, person), Event("withdrawn", person.name, {"via": via}))
                self._save(connection, change, at, wake_in)
            return change.new
        except (Conflict, Forbidden, NotFound) as error:
            self.refused(request_id, person, via, error)
            raise

    def cancel(
        self,
        request_id: str,
        reason: str,
        statuses: Sequence[Status] = ("pending", "approved"),
        *,
        seen: Request | None = None,
    ) -> Request:
        """With `seen`, only if the request is still exactly as the caller read it."""
        with self._changing(request_id) as (_, change, _at):
            if change.new.status in statuses and seen in (None, change.new):
                change.step(call_off(change.new, "cancel", reason))
        return change.new

    def sweep(self, *, leases: bool = True) -> int:
        """Expire, escalate and give up on dead workers. Returns how many requests were due."""
        due = select(requests.c.id).where(requests.c.due_at <= self.clock().timestamp())
        due = due if leases else due.where(requests.c.status != "running")
        with self.db.read() as connection:
            ids = connection.scalars(due.order_by(requests.c.due_at).limit(200)).all()
        for request_id in ids:
            self.change(request_id, lambda request: execution.advance(request, self.clock()))
        return len(ids)

    def change(self, request_id: str, step: Callable[[Request], Request], *causes: Event) -> Request:
        """Take one step. It is refused unless the table of transitions has it."""
        with self._changing(request_id) as (_, change, _at):
            change.step(step(change.new), *causes)
        return change.new

    @contextmanager
    def _changing(self, request_id: str) -> Iterator[tuple[Connection, Change, datetime]]:
        with self.db.write() as connection:
            if (request := store.load(connection, request_id)) is None:
                raise NotFound(_NOT_YOURS)
            change, at = Change(request, request), self.clock()
            yield connection, change, at
            if change.new is not request or change.events:
                self._save(connection, change, at)

    def _save(self, connection: Connection, change: Change, at: datetime, wake_in: float = 0) -> None:
        store.save(connection, change, at, wake_in)
        for listener in self.listeners:
            listener(connection, change)
        if change.new.status not in OPEN:
            self.tools.forget(change.new.id)


_NOT_YOURS = "There is no such request, or it is not yours to see."


def _visible(request: Request | None, person: Person) -> Request:
    if person.lapsed:  # they would otherwise be told that there is no such request
        review.check_may_act(person)
    if request is None or not review.may_see(request, person):
        raise NotFound(_NOT_YOURS)
    return request
