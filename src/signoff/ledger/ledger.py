"""The ledger: the one place where a request changes. Each command is one transaction.

Writers take turns under one lock, across processes. So a command loads its request and its `World`, lets the
core work out the `Change`, and saves that with its audit events, and nothing can come in between. Of two
workers that `start` one call, the second finds it running.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection

from signoff.core import batches, execution, grants, opening, plans, proposals, recheck, review, secrets
from signoff.core.batches import Together
from signoff.core.change import Change, Event, decided
from signoff.core.decisions import fold
from signoff.core.execution import Claim, Holder, Outcome, Outdated
from signoff.core.limits import check_showable
from signoff.core.opening import MustAsk, Submission, Waiting
from signoff.core.proposals import Draft, Proposal, Reserved
from signoff.core.reasons import Why
from signoff.core.request import (
    OPEN,
    Args,
    Call,
    Clock,
    Decision,
    Notes,
    Person,
    Reading,
    Request,
    Status,
    Verdict,
)
from signoff.core.tools import Submitter, Toolbox, asked_by, reread
from signoff.core.transitions import call_off
from signoff.errors import Conflict, Forbidden, Invalid, NotFound, StaleRevision, Unavailable
from signoff.ledger import audit, freezes, prompts, run_settings, store
from signoff.ledger import plans as stored_plans
from signoff.ledger.database import Database
from signoff.ledger.grants import Grants
from signoff.ledger.listing import latest_of_conversation
from signoff.ledger.previews import Previews
from signoff.ledger.saving import Saver, change_of
from signoff.ledger.world import NEVER, Read, Rules, World

_GRACE = 2.0  # seconds that the waker leaves a new request's own run to pause
_REFUSALS = (Invalid, Conflict, Forbidden, NotFound)


@dataclass(frozen=True)
class Answer:
    request_id: str
    value: Any
    revision: int | None = None  # the revision that was showing, for a value that names none
    fresh: Request | None = None  # the request, if the caller has just refreshed it


class _Checked(NamedTuple):
    decision: Decision
    edited: Call | None
    reading: Reading


@dataclass
class Ledger:
    db: Database
    rules: Callable[[Read, int], Rules]  # the policy, at least as new as the version with this number
    tools: Toolbox
    grants: Grants
    clock: Clock
    lease: timedelta
    listeners: Sequence[Callable[[Connection, Change], None]] = ()  # called inside each transaction

    def __post_init__(self) -> None:
        self.previews = Previews(self.tools, self._catch_up)
        self.saver = Saver(self.grants, self.listeners)

    # Reading

    def look(self, request_id: str) -> World:
        """The request and the ledger's version, at one moment and without the lock."""
        return World(self.db.read, self.rules, self.grants, self.clock(), self.lease, request_id)

    def find(self, request_id: str) -> Request | None:
        with self.db.read() as connection:
            return store.load(connection, request_id)

    def get(self, request_id: str, person: Person) -> Request:
        request = self.find(request_id)
        # Whoever may decide one step sees the whole plan.
        if request and request.step and not review.may_see(request, person):
            _visible(self.find(request.step.plan), person)
            return request
        return _visible(request, person)

    def in_slot(self, conversation: str, slot: str) -> Request | None:
        with self.db.read() as connection:
            return store.in_slot(connection, conversation, slot)

    def steps(self, plan_id: str) -> list[Request]:
        with self.db.read() as connection:
            return stored_plans.steps(connection, plan_id)

    def with_steps(self, plan_id: str) -> tuple[Request, list[Request]]:
        """A plan and its steps, as they were at one moment."""
        with self.db.read() as connection:
            return stored_plans.whole(connection, plan_id)

    def next_step(self, plan_id: str) -> Request | None:
        with self.db.read() as connection:
            return stored_plans.next_step(connection, plan_id)

    def obstacle(self, request: Request) -> str | None:
        """Why an approved call or plan cannot start for now."""
        return execution.obstacle(request, self.look(request.id))

    def of_conversation(self, conversation: str, statuses: Sequence[Status] = OPEN) -> list[Request]:
        """Oldest first."""
        with self.db.read() as connection:
            return store.of_conversation(connection, conversation, statuses)

    def last_turn(self, conversation: str) -> str | None:
        """That of its newest request that a person was asked about."""
        return (latest_of_conversation(self.db, conversation) or (None, None))[1]

    def run_config_of(self, conversation: str) -> str | None:
        return run_settings.of_conversation(self.db, conversation)

    def denies_outright(self, call: Call, submitter: Submitter) -> bool:
        """Whatever its facts are. The policy in memory may be an old one, so the newest confirms a denial."""
        who = submitter.requester, submitter.agent
        likely = self.rules(self.db.read, 0).judge(call, *who, {})
        return likely.denies_outright and self.look("").judge(call, *who).denies_outright

    def needs_no_facts(self, call: Call, submitter: Submitter) -> bool:
        return self.look("").judge(call, submitter.requester, submitter.agent).needs_no_facts

    def follow(self, holder: Holder, *, tick: bool) -> Holder | None:
        """How that call stands now."""
        request = self.find(holder.id)
        return Holder.of(self.tick_if_due(request) if tick else request) if request else None

    def freeze_on(self, request: Request) -> freezes.Freeze | None:
        with self.db.read() as connection:
            return freezes.stopping(connection, request)

    # Open, start and finish

    def open(self, new: Submission, claim: Claim | None = None) -> Request:
        """Store a new call's request, or return the one that has its id. Raises `Invalid` and `Outdated`."""
        # Preparing to wait runs the caller's code, which must not hold the lock. So the policy in memory says
        # beforehand whether that is likely to be needed. Only the transaction's verdict counts.
        likely = self.rules(self.db.read, 0).judge(
            new.call, new.requester, new.origin.agent(new.requester), {}
        )
        if not opening.must_wait(new.call, likely):
            with suppress(MustAsk):
                return self._open(new, None, claim)
        waiting, real = new.prepare_to_wait(new.origin), secrets.reveal(new.call)
        check_showable([real.sent, real.args, real.facts])
        return self._open(new, waiting, claim)

    def _open(self, new: Submission, waiting: Waiting | None, claim: Claim | None) -> Request:
        with self.db.write() as connection:
            world = self._world(connection, new, claim)
            if world.request:
                return world.request
            if waiting:
                waiting = waiting._replace(origin=world.without_secrets(waiting.origin))
            change = opening.open_request(new, waiting, claim, world)
            prompts.hide_in_earlier(connection, change.new)
            if (
                waiting
                and waiting.run_config
                and (change.new.status == "pending" or review.starts_at(change.new))
            ):
                run_settings.keep(connection, change.new, waiting.run_config)
            self.saver.save(connection, change, world.now, _GRACE, world.head)
        return change.new

    def open_plan(self, new: Submission, proposal: Proposal, drafts: Sequence[Draft]) -> Request:
        """Store a plan with all of its steps, or return the one that has its id. Raises `Invalid`."""
        with suppress(MustAsk):
            return self._open_plan(new, proposal, drafts, None)
        return self._open_plan(new, proposal, drafts, new.prepare_to_wait(new.origin))

    def _open_plan(
        self, new: Submission, proposal: Proposal, drafts: Sequence[Draft], waiting: Waiting | None
    ) -> Request:
        with self.db.write() as connection:
            world = self._world(connection, new, None)
            if world.request:
                return world.request
            if waiting:
                waiting = waiting._replace(origin=world.without_secrets(waiting.origin))

            def world_of(step: Submission, reserved: Reserved) -> World:
                own = self._world(connection, step, None)
                own.now, own.reserved = world.now, reserved
                return own

            change = proposals.open_plan(new, proposal, drafts, waiting, world, world_of)
            prompts.hide_in_earlier(connection, change.new)
            if waiting and waiting.run_config:
                run_settings.keep(connection, change.new, waiting.run_config)
            self.saver.save(connection, change, world.now, _GRACE)
        return change.new

    def preview_failed(self, tool: str, requester: str, cause: str) -> None:
        """Such a call gets no request. The event has none of its contents, which no erasure would find."""
        with self.db.write() as connection:
            event = Event("preview_failed", requester, {"name": tool, "cause": cause})
            audit.append(connection, None, event, at=self.clock())

    def check(self, readings: Mapping[str, Reading]) -> None:
        """Bring these requests, which wait, in line with today's facts, policy and roles."""
        with self.db.write() as connection:
            world = self._world(connection, next(iter(readings)), None)
            changes = [Change.of(found) for id in readings if (found := store.load(connection, id))]
            for change in changes:
                execution.refresh(change, readings[change.new.id], world)
            self.saver.save_all(connection, changes, world.now)

    def start(self, request_id: str, claim: Claim) -> Request:
        """The request carries the claim's token only for the worker that may run it. Raises `Outdated`."""
        with self._command(request_id, claim) as (change, world):
            execution.start(change, claim, world)
        return change.new

    def renew(self, request_id: str, token: str, *, slow: bool = False, left: float = math.inf) -> Request:
        """`left` is the seconds until the call's time limit, which a long lease must not outlast."""
        with self._command(request_id) as (change, world):
            usual = self.lease.total_seconds()
            seconds = min(change.new.execution.lease or usual, max(left, usual))
            change.step(execution.renew(change.new, token, world.now + timedelta(seconds=seconds), slow))
        return change.new

    def finish(self, request_id: str, token: str, outcome: Outcome) -> Request:
        with self._command(request_id) as (change, world):
            execution.finish(change, token, outcome, world.now)
        return change.new

    # Decide

    def decide(
        self,
        person: Person,
        answers: Sequence[Answer],
        via: str,
        *,
        wake_in: float = 0,
        claim: Claim | None = None,
        together: Together | None = None,
    ) -> list[Request]:
        """Record all of the answers, or none. Every way of deciding ends here.

        A caller that would run the call may pass its `claim`, so that it starts in the same commit.
        """
        current, checked, changes = None, [], []
        try:
            for current in answers:  # validation calls the tool's own code, so it comes before the lock
                checked.append(self._check(person, current, claim))
            with self.db.write() as connection:
                for current, answer in zip(answers, checked, strict=True):
                    world = self._world(connection, current.request_id, claim)
                    changes.append(change := change_of(connection, _visible(world.request, person)))
                    _decide(change, person, answer, via, claim, world, together)
                    self._save_changed(connection, change, world, wake_in)
        except _REFUSALS as error:
            if current:
                self.refused(current.request_id, person, via, error)
            raise
        return [self._committed(change) for change in changes]

    def _check(self, person: Person, answer: Answer, claim: Claim | None) -> _Checked:
        if answer.fresh:
            stored = request = answer.fresh
            reading = claim.reading if claim else Reading(stored.call)
        else:
            world = self.look(answer.request_id)
            stored = _visible(world.request, person)
            reading = Reading(stored.call) if _runs_nothing(answer, stored) else self._read_for_a_card(stored)
            request = self.refresh(stored, reading, world)
        request = _visible(execution.advance(request, self.clock()), person)
        review.check_decider(request, person)
        decision = fold(answer.value, request)
        # With no revision named, the sender can at best have seen the stored one.
        for revision in (answer.revision, decision.revision, stored.review.revision):
            review.check_answerable(request, person, revision)
        decision = decision.but(revision=request.review.revision)  # the transaction finds it, or gives 409
        if decision.args is None or request.is_question:
            return _Checked(decision, None, reading)
        if (edited := self._edit(request, decision.args)) is None:
            return _Checked(decision.but(type="approve"), None, reading)
        if decision.type == "approve":
            raise Invalid("The approval carries other arguments than the request has. To change them, edit.")
        # The edit has just been previewed. Its editor must not approve facts that moved before that.
        review.check_answerable(self.refresh(request), person, decision.revision)
        return _Checked(decision, edited, reading)

    def revise(self, request: Request, changes: Args) -> tuple[Call, Verdict] | None:
        """The call as an edit would leave it, and the verdict on it. None if the edit changes nothing."""
        call = self._edit(request, changes)
        return (call, self.look(request.id).judge(call, request.requester)) if call else None

    def _edit(self, request: Request, changes: Args) -> Call | None:
        if (tool := self.tools.best_guess(request)) is None:
            raise Invalid(Why.tool_not_loaded(tool=request.call.name))
        if request.call.tool_id not in ("", tool.id):  # the edit would approve a tool that nobody has seen
            why = self.refresh(request, reread(tool, request)).review.objection or "Look again."
            raise StaleRevision(f"The tool {tool.name} has changed since this request was shown. {why}")
        with asked_by(request.requester, request.origin.conversation):
            return tool.revise(request.call, changes)

    def refresh(self, request: Request, reading: Reading | None = None, look: object = None) -> Request:
        """A pending request with today's facts, policy and roles. Call it before showing one.

        `look` is what `look` has just returned for it, if the caller has that.
        """
        if request.status != "pending":
            return request
        steps = self.steps(request.id) if request.plan else []
        readings = {request.id: reading} if reading else self.previews.read(steps or [request])

        def update(change: Change, world: World) -> Request:
            for one in [step for step in change.steps if step.new.status == "pending"] or [change]:
                if not one.new.plan:
                    execution.refresh(one, readings.get(one.new.id) or Reading(one.new.call), world)
                    _update_warnings(one, world)
            plans.settle(change, world.now)
            return change.new

        # Nearly always nothing has changed, and no writer need wait.
        update(trial := Change.of(request, steps), look if isinstance(look, World) else self.look(request.id))
        if trial.must_be_saved:
            with self._command(request.id) as (change, world):
                request = update(change, world)
        return request.with_review(facts_late=True) if any(one.late for one in readings.values()) else request

    def refresh_all(self, requests: Sequence[Request]) -> list[Request]:
        """Their previews run side by side. A plan has none of its own, and `refresh` reads its steps."""
        readings = self.previews.read([request for request in requests if not request.plan])
        return [self.refresh(request, readings.get(request.id)) for request in requests]

    def follow_policy(self, request_id: str) -> list[str]:
        """Bring a waiting request under the newest policy, though nobody has opened it.

        A step takes its whole plan along. Returns the ids of all that it has seen to.
        """
        look = self.look(request_id)
        if (request := look.request) is None:
            return []
        if request.step:
            return self.follow_policy(request.step.plan)
        steps = self.steps(request.id) if request.plan else []
        calls = [one for one in steps or [request] if one.status == "pending"]
        verdicts = ((one, look.judge(one.call, one.requester)) for one in calls)
        # Only a denial is worth the cost of a preview.
        readings = self.previews.read([one for one, v in verdicts if v.effect == "deny" and v.reads_facts])

        def update(change: Change, world: World) -> None:
            for one in change.steps or [change]:
                execution.follow_policy(one, readings.get(one.new.id) or Reading(one.new.call), world)

        update(trial := Change.of(request, steps), look)
        if trial.must_be_saved:
            with self._command(request.id) as (change, world):
                update(change, world)
        return [one.id for one in (request, *steps)]

    def _read_for_a_card(self, request: Request) -> Reading:
        return self.previews.read([request])[request.id]

    def _catch_up(self, request_id: str, reading: Reading) -> None:
        """So that the card of a tool whose preview is always late still follows its facts."""
        with suppress(Unavailable):
            if request := self.find(request_id):
                self.refresh(request, reading)

    def settle(self, request_id: str, person: Person, happened: bool) -> Request:
        event = Event("settled", person.name, {"outcome": "done" if happened else "not_done"})
        with self._refusals_on_record(request_id, person, "settle"), self._command(request_id) as (change, _):
            return change.step(execution.settle(_visible(change.new, person), person, happened), event)

    def withdraw(self, request_id: str, person: Person, via: str, *, wake_in: float = 0) -> Request:
        with (
            self._refusals_on_record(request_id, person, via),
            self._command(request_id, wake_in=wake_in) as (change, world),
        ):
            before = change.step(execution.advance(_visible(change.new, person), world.now))
            if before.plan:
                plans.stop(change, person, via)
            else:
                change.step(review.withdraw(before, person), Event("withdrawn", person.name, {"via": via}))
        return change.new

    def retract(self, request_id: str, person: Person, via: str) -> Request:
        """Take back this person's approval of a call or a plan, and any grant that they gave with it."""
        with self._refusals_on_record(request_id, person, via), self.db.write() as connection:
            world = self._world(connection, request_id, None)
            change = change_of(connection, _visible(world.request, person))
            if change.new.plan:
                plans.retract(change, person, via)
            else:
                before = change.step(execution.advance(change.new, world.now))
                change.step(review.retract(before, person), Event("retracted", person.name, {"via": via}))
            self._save_changed(connection, change, world, 0)
            for grant_id in grants.ids_given_with(change.new):
                if (grant := self.grants.find(connection, grant_id)) and grant.granter.name == person.name:
                    self.grants.revoke(connection, grant_id, person, world.now)
        return change.new

    def refused(self, request_id: str, person: Person, via: str, error: Exception) -> None:
        event = Event("refused", person.name, {"via": via, "why": str(error)})
        with self.db.write() as connection:
            if request := store.load(connection, request_id):
                store.record(connection, request, event, at=self.clock())

    @contextmanager
    def _refusals_on_record(self, request_id: str, person: Person, via: str) -> Iterator[None]:
        try:
            yield
        except _REFUSALS as error:
            self.refused(request_id, person, via, error)
            raise

    # Cancel, tick and note

    def cancel(
        self,
        request_id: str,
        reason: str,
        statuses: Sequence[Status] = ("pending", "approved"),
        *,
        seen: Request | None = None,
    ) -> Request:
        """With `seen`, only if the request is still exactly as the caller read it."""
        with self._command(request_id) as (change, _):
            if change.new.status in statuses and seen in (None, change.new):
                if change.new.plan:
                    plans.cancel(change, reason, statuses)
                else:
                    change.step(call_off(change.new, "cancel", reason))
        return change.new

    def tick(self, request_id: str) -> Request:
        """Apply a deadline or a lapsed lease, if one is due."""
        with self._command(request_id) as (change, world):
            return change.step(execution.advance(change.new, world.now))

    def tick_if_due(self, request: Request) -> Request:
        """There may be no server to notice that a worker has died."""
        return request if execution.advance(request, self.clock()) is request else self.tick(request.id)

    def sweep(self, *, leases: bool = True) -> int:
        """Expire, escalate and give up on dead workers. Returns how many requests were due."""
        with self.db.read() as connection:
            ids = store.due(connection, self.clock(), leases)
        for request_id in ids:
            self.tick(request_id)
        return len(ids)

    def note(self, request_id: str, notes: Notes, *, only_if: Notes | None = None) -> Request:
        """Update what the way in keeps with its request, if the notes in `only_if` still stand."""
        with self._command(request_id) as (change, _):
            origin = change.new.origin
            if all(origin.details.get(key) == value for key, value in (only_if or {}).items()):
                change.step(change.new.but(origin=origin.but(details=origin.details | notes)))
        return change.new

    def wake_at(self, request_id: str, address: str) -> Request:
        """Say where the caller of a request is woken from now on."""
        with self._command(request_id) as (change, _):
            return change.step(change.new.but(origin=change.new.origin.but(wake=address)))

    # One transaction

    @contextmanager
    def _command(
        self, request_id: str, claim: Claim | None = None, wake_in: float = 0
    ) -> Iterator[tuple[Change, World]]:
        with self.db.write() as connection:
            world = self._world(connection, request_id, claim)
            if world.request is None:
                raise NotFound(Why.no_such_request())
            yield (change := change_of(connection, world.request)), world
            self._save_changed(connection, change, world, wake_in)
        self._committed(change)

    def _world(self, connection: Connection, about: str | Submission, claim: Claim | None) -> World:
        since = claim.reading.as_of if claim else NEVER
        return World(
            lambda: nullcontext(connection), self.rules, self.grants, self.clock(), self.lease, about, since
        )

    def _save_changed(self, connection: Connection, change: Change, world: World, wake_in: float) -> None:
        if change.must_be_saved:
            self.saver.save(connection, change, world.now, wake_in, world.head)
        # A served request keeps its run's settings until its thread has been woken.
        if world.run_config and change.new.status not in OPEN and not change.new.origin.wake:
            run_settings.drop(connection, change.new.id)

    def _committed(self, change: Change) -> Request:
        for one in (change, *change.steps):
            if one.new.status not in OPEN:
                self.tools.forget(one.new.id)
        return change.new


def _runs_nothing(answer: Answer, request: Request) -> bool:
    """A refusal needs no facts, so it does not wait for a preview."""
    with suppress(Invalid):  # reported in its turn, after the checks of who may decide
        return fold(answer.value, request).type in ("reject", "respond")
    return True


def _decide(
    change: Change,
    person: Person,
    answer: _Checked,
    via: str,
    claim: Claim | None,
    world: World,
    together: Together | None,
) -> None:
    decision, edited, reading = answer
    if change.new.plan:
        plans.decide(change, person, decision, via, world)
        return
    before = change.step(execution.advance(change.new, world.now))
    edit = (edited, world.judge(edited, before.requester)) if edited else None
    after = review.decide(before, person, decision, world.now, via, edit)
    after = together.add(before, after) if together and decision.type == "approve" else batches.alone(after)
    change.step(after, decided(before, after))
    if decision.grant is not None:
        today = world.judge(reading.call if reading.call and not edited else after.call, after.requester)
        grant = change.grant_given = grants.give(after, today, person, decision.grant, world.now)
        change.step(change.new, Event("granted", person.name, {"grant": grant.id, "covers": grant.sentence}))
    if claim and after.status == "approved":
        with suppress(Outdated):  # the decision stands, and the caller starts the call later
            execution.start(change, claim, world)
    else:
        execution.check_again(change, reading, world)
        _update_warnings(change, world)


def _update_warnings(change: Change, world: World) -> Request:
    """Update the card's warnings: why the call was held, and that the same call has started lately."""
    change.step(recheck.with_present_hold(change.new, world.freeze_on, world.unsettled))
    if world.request is None or world.request.id != change.new.id:  # a step, in the world of its plan
        return change.new
    if (request := change.new).status == "pending" and (
        twin := world.ran_lately(request)
    ) != request.review.ran_before:
        change.step(request.with_review(ran_before=twin))
    return change.new


def _visible(request: Request | None, person: Person) -> Request:
    if person.lapsed:  # they would otherwise be told that there is no such request
        review.check_may_act(person)
    if request is None or not review.may_see(request, person):
        raise NotFound(Why.no_such_request())
    return request
