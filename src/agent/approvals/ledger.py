"""The ledger: the one place where a request changes, each change in one atomic transaction."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import Connection, bindparam, or_, select

from agent.approvals import audit, rules, store
from agent.approvals.accounts import Accounts
from agent.approvals.decisions import fold
from agent.approvals.describe import Describer
from agent.approvals.notices import Notices
from agent.approvals.place import side_by_side
from agent.approvals.policy import load_policy
from agent.approvals.request import LOCAL, OPEN, Args, Call, Decision, Person, Request, Verdict, now
from agent.approvals.tables import requests
from agent.approvals.wakeups import Wakeups
from agent.db import open_database
from agent.errors import Conflict, Forbidden, Invalid, NotFound
from agent.settings import Settings

# An edit is validated by the tool that it is for. Each gated tool enters itself here.
TOOLS: WeakValueDictionary[str, Describer] = WeakValueDictionary()

_ALIKE = select(requests.c.status, requests.c.task, requests.c.fingerprint).where(
    requests.c.thread_id == bindparam("thread_id"),
    requests.c.turn == bindparam("turn"),
    requests.c.lane.is_not(None),
    or_(requests.c.task == bindparam("task"), requests.c.fingerprint == bindparam("fingerprint")),
)
ONE_TASK_EACH = (
    "it needs approval, and shares its graph task with another call, so an answer could reach the wrong one. "
    'Give each call its own task with Send("tools", [call]), or use create_agent or build_graph'
)


@dataclass(frozen=True)
class Answer:
    request_id: str
    value: Any
    revision: int | None = None  # the revision that was showing, for a value that names none
    read: Request | None = None  # the request, if the caller has just read it


class Ledger:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.policy = load_policy(settings.policy)
        self.db = open_database(settings)
        self.accounts = Accounts(self.db)
        self.notices = Notices(self.db, settings)
        self.wakeups = Wakeups(self.db)

    def judge(self, tool: str, call: Call, requester: str, hints: Args) -> Verdict:
        alone = self.settings.auth == "local"
        return self.policy.judge(tool, call.policy_args, requester, hints, self_approval=alone)

    def people(self) -> list[Person]:
        return [LOCAL] if self.settings.auth == "local" else self.accounts.everyone()

    def find(self, request_id: str) -> Request | None:
        with self.db.read() as connection:
            return store.load(connection, request_id)

    def get(self, request_id: str, person: Person) -> Request:
        return _visible(self.find(request_id), person)

    def of_thread(self, thread_id: str, statuses: Sequence[str] = OPEN) -> list[Request]:
        query = select(requests.c.body).where(
            requests.c.thread_id == thread_id, requests.c.status.in_(statuses)
        )
        with self.db.read() as connection:
            return [Request.model_validate_json(body) for body in connection.scalars(query)]

    def latest_of_thread(self, thread_id: str) -> str | None:
        """The id of the thread's newest request that a person was asked about."""
        query = select(requests.c.id).where(requests.c.thread_id == thread_id, requests.c.lane.is_not(None))
        with self.db.read() as connection:
            latest: str | None = connection.scalar(query.order_by(requests.c.seq.desc()).limit(1))
        return latest

    def open(self, request: Request, claim: str) -> Request:
        """Store a new request under its verdict, or return the one that has its id."""
        with self.db.write() as connection:
            if existing := store.load(connection, request.id):
                return existing
            verdict = request.verdicts[0]
            if request.status == "pending":
                if verdict.effect == "deny":
                    request = _denied(request, verdict)
                elif verdict.effect == "allow" and not request.is_question:
                    request = rules.claim(request.but(status="approved", listed=False), claim, now())
                elif reason := _not_worth_asking(connection, request):
                    request = request.but(status="denied", result=reason, listed=False)
            store.save(connection, self.notices, None, request, wake_in=2)
        return request

    def decide(
        self,
        person: Person,
        answers: Sequence[Answer],
        via: str,
        *,
        wake_in: float = 0,
        claim: str | None = None,
        tool: Describer | None = None,
    ) -> list[Request]:
        """Record all of the answers, or none. Every way of deciding ends here.

        A gate that will run the call itself passes its `claim`, which saves a transaction.
        """
        current = None
        try:
            # Validation calls the tool's own code, so it happens before the write lock is taken.
            checked = []
            for current in answers:
                checked.append(self._check(person, current, tool))
            decided, at = [], now()
            with self.db.write() as connection:
                for current, (decision, edited) in zip(answers, checked, strict=True):
                    old = _visible(store.load(connection, current.request_id), person)
                    new = rules.decide(rules.advance(old, at), person, decision, at, via, edited)
                    event = ("decided", person.name, _decision_details(new, decision))
                    if new.status in OPEN:
                        new = self._unless_denied(new)
                    if claim:
                        new = rules.claim(new, claim, at)
                    store.save(connection, self.notices, old, new, event, wake_in=wake_in)
                    decided.append(new)
            return decided
        except (Invalid, Conflict, Forbidden, NotFound) as error:
            if current:
                self.refused(current.request_id, person, via, error)
            raise

    def _check(
        self, person: Person, answer: Answer, tool: Describer | None
    ) -> tuple[Decision, tuple[Call, Verdict] | None]:
        request = rules.advance(_visible(answer.read or self.find(answer.request_id), person), now())
        rules.check_decider(request, person)
        decision = fold(answer.value, request)
        for revision in (answer.revision, decision.revision):
            rules.check_answerable(request, person, revision)
        decision = decision.but(revision=request.revision)  # the transaction finds this one, or gives 409
        if decision.args is None or request.is_question:
            return decision, None
        if (tool := tool or TOOLS.get(request.name)) is None:
            raise Invalid(f"The tool {request.name} is not loaded here, so an edit cannot be checked.")
        call = tool.revise(request, decision.args)
        if call is None:
            return decision.but(type="approve"), None
        if decision.type == "approve":
            raise Invalid("The approval carries other arguments than the request has. To change them, edit.")
        return decision, (call, self.judge(request.name, call, request.requester, request.hints))

    def refused(self, request_id: str, person: Person, via: str, error: Exception) -> None:
        with self.db.write() as connection:
            if store.load(connection, request_id):
                audit.append(
                    connection, request_id, ("refused", person.name, {"via": via, "why": str(error)})
                )

    def claim(self, request_id: str, token: str) -> Request:
        """Take the right to run an approved call. The request carries `token` only for the winner."""

        def take(request: Request) -> Request:
            request = rules.advance(request, at := now())
            return (
                rules.claim(self._unless_denied(request), token, at)
                if request.status == "approved"
                else request
            )

        return self.change(request_id, take)

    def under_claim(self, request_id: str, token: str, **changes: Any) -> Request:
        """Change a request for the worker that claimed it, unless it was settled or claimed again since."""
        return self.change(request_id, lambda r: r.but(**changes) if r.claim == token else r)

    def settle(self, request_id: str, person: Person, happened: bool) -> Request:
        event = ("settled", person.name, {"outcome": "done" if happened else "not_done"})
        try:
            return self.change(
                request_id, lambda r: rules.settle(_visible(r, person), person, happened), event
            )
        except (Conflict, Forbidden, NotFound) as error:
            self.refused(request_id, person, "settle", error)
            raise

    def cancel(self, request_id: str, reason: str, statuses: Iterable[str] = ("pending",)) -> Request:
        return self.change(
            request_id, lambda r: r.but(status="cancelled", result=reason) if r.status in statuses else r
        )

    def sweep(self, *, leases: bool = True) -> int:
        """Expire, escalate and give up on dead workers. Returns how many requests were due."""
        due = select(requests.c.id).where(requests.c.due_at <= now().timestamp()).order_by(requests.c.due_at)
        with self.db.read() as connection:
            ids = connection.scalars(
                (due if leases else due.where(requests.c.status != "running")).limit(200)
            ).all()
        for request_id in ids:
            self.change(request_id, lambda request: rules.advance(request, now()))
        return len(ids)

    def change(self, request_id: str, step: Callable[[Request], Request], *causes: store.Event) -> Request:
        with self.db.write() as connection:
            old = _visible(store.load(connection, request_id), LOCAL)
            if (new := step(old)) is not old:
                store.save(connection, self.notices, old, new, *causes)
        return new

    def _unless_denied(self, request: Request) -> Request:
        """A later policy can stop a request, but never loosen it."""
        verdict = self.judge(request.name, request, request.requester, request.hints)
        if verdict.effect != "deny":
            return request
        if request.attempts and request.idempotent:  # its first attempt may have had the effect
            return request.but(
                status="unknown", listed=True, result=f"{verdict.rule} denies another attempt."
            )
        return _denied(request, verdict)


def _visible(request: Request | None, person: Person) -> Request:
    if request is None or not rules.may_see(request, person):
        raise NotFound("There is no such request, or it is not yours to see.")
    return request


def _denied(request: Request, verdict: Verdict) -> Request:
    return request.but(status="denied", result=f"the policy denies it: {verdict.rule}")


def _not_worth_asking(connection: Connection, request: Request) -> str | None:
    keys = {key: getattr(request, key) for key in ("thread_id", "turn", "task", "fingerprint")}
    for other in connection.execute(_ALIKE, keys).all():
        if other.fingerprint == request.fingerprint and other.status == "rejected":
            return "a person has already rejected this same call"
        if other.fingerprint == request.fingerprint and other.status == "unknown":
            return "this same call may already have happened"
        if other.task == request.task:
            return ONE_TASK_EACH
    if "|" in request.task:
        waiting = select(requests.c.task).where(
            requests.c.thread_id == request.thread_id, requests.c.status.in_(OPEN)
        )
        if any(side_by_side(request.task, task) for task in connection.scalars(waiting).all()):
            return ONE_TASK_EACH
    return None


def _decision_details(request: Request, decision: Decision) -> Args:
    vote = request.decisions[-1]
    details = vote.model_dump(mode="json", include={"type", "revision", "via", "message"})
    details |= {"args": request.args, "confirming": request.confirming}
    if decision.type == "edit":
        details |= {"facts": request.facts, "rules": [verdict.rule for verdict in request.verdicts]}
    return details
