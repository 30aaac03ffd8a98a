"""A request, and the small types that it is made of: a call, a review, an execution and an origin."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SkipValidation
from typing_extensions import TypedDict  # on 3.11, pydantic cannot describe typing's own

from signoff.core.layout import Layout
from signoff.core.reasons import Text, Why

Args = dict[str, Any]
Clock = Callable[[], datetime]
Effect = Literal["allow", "ask", "deny"]
WouldHave = Literal["ask", "deny"]
Risk = Literal["low", "medium", "high"]
DecisionType = Literal["approve", "edit", "reject", "respond"]
Status = Literal[
    "pending",
    "approved",
    "running",
    "done",
    "failed",
    "unknown",
    "rejected",
    "answered",
    "expired",
    "cancelled",
    "denied",
]

DECISIONS: tuple[DecisionType, ...] = ("approve", "edit", "reject", "respond")
RISKS: tuple[Risk, ...] = ("low", "medium", "high")
TELLING = {"name", "reason", "notify", "slack_arguments"}  # keys of a rule that have no say in what runs
OPEN: tuple[Status, ...] = ("pending", "approved", "running")
AUDITOR = "auditor"
DEFAULT_RULE = "the default"  # the name of the verdict on a call that matches no rule


def system_clock() -> datetime:
    return datetime.now(UTC)


def digest(*parts: object) -> str:
    """Stored ids are made with this, so its output must never change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def same(one: object, other: object) -> bool:
    """Equality of JSON values. Unlike `==`, it tells true from 1."""
    return digest(one) == digest(other)


@dataclass(frozen=True)
class Person:
    """An authenticated identity. The operator, the one person under `local` auth, holds every role."""

    name: str
    roles: tuple[str, ...] = ()
    operator: bool = False
    lent: tuple[str, ...] = ()  # those of the roles that they hold only through a delegation
    acts_for: tuple[str, ...] = ()  # who has delegated to them, directly or through others
    ties: tuple[str, ...] = ()  # with whom delegations make them one approver
    lapsed: bool = False  # their single sign-on is too old, so the roles are only the last known

    @property
    def audits(self) -> bool:
        """An auditor changes nothing, so any other role of theirs is set aside."""
        return AUDITOR in self.roles

    @property
    def sees_all(self) -> bool:
        return self.holds("admin", AUDITOR)

    @property
    def own_roles(self) -> tuple[str, ...]:
        return tuple(role for role in self.roles if role not in self.lent)

    def holds(self, *roles: str) -> bool:
        held = () if self.lapsed else (AUDITOR,) if self.audits else self.roles
        return self.operator or any(role in held for role in roles)

    def may_approve(self, roles: Iterable[str], requester: str, self_approval: bool) -> bool:
        """Under a rule with these terms. A delegation never helps a requester."""
        if self.audits or (requester in (self.name, *self.acts_for) and not self_approval):
            return False
        return self.holds(*(role for role in roles if requester != self.name or role not in self.lent))

    def tied_to(self, other: "Person") -> bool:
        return other.name in self.ties or self.name in other.ties

    def as_last_known(self) -> "Person":
        """For what does not need them to be signed in now."""
        return replace(self, lapsed=False)


LOCAL = Person("local", operator=True)


class Value(BaseModel):
    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Sealed(Value):
    """What the masks of a call stand for. Only `core/secrets.py` reads the values."""

    fields: Args = Field(repr=False)  # of the call, as they really are
    texts: tuple[str, ...] = Field(repr=False)  # each secret, also one that an edit has replaced
    labels: dict[str, str] = Field(repr=False)  # the mask of each, by its digest
    fingerprint: str = Field(repr=False)
    covered: Args | None = Field(default=None, repr=False)  # `policy_args`, with no repeat of a secret masked
    repeated_in: tuple[str, ...] = ()  # the arguments that are masked only because they repeat a secret


class Call(Value):
    """What would run, and what its tool says about it. A secret is a mask in all but `sealed`."""

    name: str
    sent: Args  # what the tool gets: the caller's arguments, with any edit
    args: Args  # what people see: `sent` as the tool reads it, with its defaults
    policy_args: Args  # the same, with decimals as numbers
    description: str
    facts: Args = {}
    said: Args = {}  # the facts of a caller that the policy does not trust. No rule reads them
    hints: Args = {}
    args_schema: Args = {}
    answer_schema: Args | None = None  # set for a question
    idempotent: bool = False
    undoable: bool = False  # its tool has an undo
    tool_id: str = ""  # changes with the tool's schema or code; format 0001 kept none
    unchecked: bool = False  # its tool has a preview, which has not given its facts
    sealed: Sealed | None = None
    layout: Layout | None = None  # what the policy said of its tool when the call was read

    def laid_out(self, layout: Layout | None) -> Self:
        """Call it once the secrets are sealed, since the summary quotes the arguments."""
        if layout is None or self.answer_schema is not None:  # a question's description is the question
            return self
        return self.but(layout=layout, description=layout.summary_of(self.args) or self.description)

    @property
    def facts_shown(self) -> Args:
        """All that people may rely on, and so all that must still hold when the call starts."""
        return {**self.said, **self.facts}

    @property
    def summary(self) -> str | None:
        """The description, if the tool gave one of its own."""
        return None if self.description == default_description(self.name) else self.description


def default_description(tool: str) -> str:
    return f"Run {tool}"


def fingerprint_of(call: Call) -> str:
    """The same for every new request for this call."""
    return call.sealed.fingerprint if call.sealed else digest(call.name, call.args)


@dataclass(frozen=True)
class Reading:
    """What a tool says of a call, read outside the ledger's transaction: how it would run, or why not."""

    of: Call  # the call that was read, as it is stored
    call: Call | None = None  # with today's facts
    objection: str | None = None
    crashed: bool = False  # the objection is a crash of the tool's preview, and not its judgement
    late: bool = False  # the tool has not answered, and its reader did not wait
    previewed: bool = False  # the tool has a preview
    subjects: tuple[str, ...] = ()  # digests of what its facts are about
    volatile: tuple[str, ...] = ()  # the facts that may move
    restless: tuple[str, ...] = ()  # other facts that differed between two readings in a row
    as_of: int = 0  # the ledger's version from before the facts were read
    too_old: bool = False  # to tell what has run since, so they must be read again if anything relies on them


class Charge(Value):
    """What one budget of a rule would take for a call."""

    measure: str  # names what is counted, wherever the rule stands and whatever its limit is
    rule: str  # its rule's condition, by which the ledger tells the budget from its siblings
    siblings: SkipValidation[Sequence[str]]  # the conditions of all of today's budgets with this measure
    pot: str  # a digest of the measure and the value of `by`
    key: str  # that value as JSON, to be shown: it holds no secret
    amount: Decimal | None  # None if it is negative, or cannot be worked out
    max: Decimal
    per: float
    over: Literal["ask", "deny"]
    words: Text  # such as "500 of args.amount in 1d"


class GrantLimits(Value):
    max_for: float | None = None
    max_calls: int | None = None


class Verdict(Value):
    """What one rule of the policy says about a call. Durations are in seconds."""

    rule: Text  # its name, or else its number and condition
    reason: str | None = None
    effect: Effect
    observed: bool = False  # the rule is not enforced, so its effect is `allow`
    would_have: WouldHave | None = None  # and this is what it, or its budget, would have done
    risk: Risk = "medium"
    irreversible: bool = False
    decisions: tuple[DecisionType, ...] = DECISIONS
    confirm: bool = False
    approvals: int = 1
    roles: tuple[str, ...] = ("reviewer",)
    seats: dict[str, int] = {}  # how many of the approvals each role must give, if the rule says
    self_approval: bool = False
    expires_after: float = 7 * 86400
    escalate_after: float | None = None
    escalate_to: tuple[str, ...] = ()
    notify: tuple[str, ...] = ()  # the names of those who are told
    slack_arguments: bool = False
    delay: float | None = None  # between its approval and its start, in which people can stop it
    since: datetime | None = None  # when it came to apply, if later than the request's opening
    # Only today's verdict has a say on these, so they are not stored.
    key: str = Field(default="", exclude=True)  # changes with the rule's text, but not with its place
    charges: tuple[Charge, ...] = Field(default=(), exclude=True)
    grant: GrantLimits | None = Field(default=None, exclude=True)
    reads_facts: bool = Field(default=False, exclude=True)  # the rule does, or one that was tried before it
    reads_time: bool = Field(default=False, exclude=True)  # the same for `now`
    reads_spending: bool = Field(default=False, exclude=True)  # and for `spent()`
    plan: bool = Field(default=True, exclude=True)  # the call may be a step of a plan

    @property
    def explained(self) -> str:
        return (
            Why.rule_with_reason(rule=self.rule, reason=self.reason.removesuffix("."))
            if self.reason
            else self.rule
        )

    @property
    def needs_no_facts(self) -> bool:
        """Whether a call can be judged, and if it is observed also run, when its preview has given none."""
        return self.denies_outright or (self.observed and not self.reads_facts)

    @property
    def denies_outright(self) -> bool:
        """Whatever the facts are. A rule that failed to evaluate has no key."""
        return self.effect == "deny" and not self.reads_facts and bool(self.key or self.rule == DEFAULT_RULE)

    @property
    def involves_people(self) -> bool:
        return self.effect == "ask" or (self.effect == "allow" and self.delay is not None)

    @property
    def terms(self) -> Args:
        """What the rule asks for, whatever its place in the file and whoever is told."""
        return self.model_dump(mode="json", exclude={"rule", "since", "observed", "would_have", *TELLING})


class Decision(Value):
    """One of the four answers, whichever way it was spelled."""

    type: DecisionType
    args: Args | None = None  # an edit's changes; with `approve`, the call that the sender believes it is
    message: Any = None
    revision: int | None = None
    grant: Any = None  # with `approve`: the later calls that it is to cover too, as sent
    skip: tuple[str, ...] = ()  # with `approve` of a plan: the groups and steps to leave out
    acknowledge: bool = False  # and that the sender knows of its high-risk and irreversible steps


class Vote(Value):
    """A decision that was recorded."""

    voter: Person
    type: DecisionType
    at: datetime
    revision: int
    via: str
    message: Any = None
    dropped: bool = False  # the voter has since lost the right to give it
    grant: str | None = None  # the id of the grant through which it was given

    @property
    def by(self) -> str:
        return self.voter.name


class Review(Value):
    """Who must agree to the call, and who has."""

    verdicts: tuple[Verdict, ...]  # the rule at opening, then any that an edit or a later policy brought in
    original_args: Args
    original_facts: Args = {}
    original_said: Args = {}
    revision: int = 1  # goes up whenever people have something new to read
    votes: tuple[Vote, ...] = ()
    confirming: bool = False
    listed: bool = True  # a call that nobody was asked about stays out of the inbox
    escalated_at: datetime | None = None
    changes: tuple[Text, ...] = ()  # what has changed under the request since it opened
    objection: Text | None = None  # why its tool would refuse the call now
    ran_before: str | None = None  # the id of a recent request for the same call that started
    held: Text | None = None  # why a person must look, whatever a rule or a grant says
    restless: tuple[str, ...] = ()  # the facts that keep moving, though they are not declared volatile
    grantable: GrantLimits | None = None
    waited_until: datetime | None = None  # the end of a delay that has passed
    batch: str | None = None  # the same for calls that are approved together. For a step, its plan's id
    facts_as_of: int | None = None  # in a batch: the ledger's version when its facts were last as approved
    follows: tuple[str, ...] = ()  # in a batch: the older calls on its subjects, which go first
    facts_late: bool = Field(default=False, exclude=True)  # of one showing, so it is not stored

    @property
    def facts_first_shown(self) -> Args:
        return {**self.original_said, **self.original_facts}


class Execution(Value):
    """Who is running the call, and what came of it."""

    claim: str | None = None  # the fencing token of the worker that started it last
    lease_until: datetime | None = None
    lease: float | None = None  # the seconds that its worker asked for, if not the usual
    started: bool = False
    attempts: int = 0  # that may have had the effect
    slow: bool = False  # it has been running for long enough that people should know
    overdue: bool = False  # it was given up at its time limit
    subjects: tuple[str, ...] = ()
    relied_on_facts: bool = False
    in_doubt: bool = False  # the ledger was restored, so it may have forgotten an attempt
    output: tuple[str, str] | None = None  # what the tool returned, in the form that its caller stored
    settled_by: str | None = None


class Notes(TypedDict, total=False):
    """What a way in keeps with its request. The ledger stores it, and decides nothing by it."""

    # What an in-process gate last showed, so that it can tell a new answer from a replayed one
    task: str
    interrupt_id: str
    revision: int
    answers: int
    bare: list[str]  # digests of the answers that named no interrupt
    # For a graph whose requests are shown one by one
    step: str  # the checkpoint at which the request waits
    hosted: list[str] | None  # the requests that its task has shown, in order
    # For an HTTP caller
    seen_at: float  # roughly when it last asked how the request stands
    subjects: list[str]  # as digests, for a claim that names none
    volatile: list[str]  # likewise
    opened_as_of: int  # the ledger's version for the facts that it opened with
    refused_as_of: int  # and for those of its next claim, unless that names one
    # For an MCP client
    waiter: str  # the exchange that came last
    stopped_waiting: bool
    delivered: list[str] | None  # the receipts of the exchanges that were sent the result


class Origin(Value):
    """Where the call came from. The ledger compares these names, and only its caller knows their meaning."""

    via: Literal["graph", "mcp", "http", "undo"] = "graph"
    conversation: str = ""
    turn: str = ""  # the same for all calls that follow one message of the user's
    place: str = ""  # where in the conversation the caller waits
    graph: str = (
        ""  # the id under which a server runs it. For an undo, the agent of the call that it reverses
    )
    call_id: str | None = None
    slot: str = ""  # names its place in a model's reply that has several calls
    after: str | None = None  # under `in_order`: the request that must be done before this one starts
    leads: bool = False  # and whether another call may have to wait for this one
    undoes: str | None = None  # the request that it reverses
    run: str = Field(default="", exclude=True)  # the server's run, known only as the request opens
    prompt: str = ""
    wake: str | None = None  # the address at which to wake the caller, if it does not come back by itself
    details: Notes = {}
    words: Args = {}  # the caller's own `description`, and up to format 0014 its `facts`
    user: str | None = None  # whom the caller says that it acts for. That can only take rights away

    def agent(self, requester: str) -> str:
        """The graph's id, or the account that calls over MCP or HTTP. Empty for a graph with no server."""
        return self.graph or self.wake or "" if self.via in ("graph", "undo") else requester


class Trace(Value):
    """What `traces.py` keeps, so that any process can emit the request's later spans."""

    parent: dict[str, str]  # the W3C headers of the span that they go under
    since: datetime  # when its present wait or run began

    @property
    def id(self) -> str:
        return self.parent["traceparent"].split("-")[1]


class Erased(Value):
    at: datetime
    fingerprint: str  # of the call, under a salt. Up to format 0014 it had none
    salt: str = ""  # kept only for an HTTP call, whose key must still refuse another call
    had_secrets: bool | None = None  # its conversation may still hold them. None if that was not recorded
    sought: str = ""  # a digest of the text that it was erased for, until its conversation is deleted


class Step(Value):
    """A request's place in its plan."""

    plan: str
    index: int
    group: int | None = None  # the index of the first step of its group
    label: str | None = None  # the group's name
    plan_expires_at: datetime | None = None  # for an HTTP caller, which can claim nothing while a plan waits


class Plan(Value):
    """What the request of a whole plan keeps about its steps. `core/plans.py` works it out from them."""

    size: int
    fingerprint: str = ""  # of the plan as it was proposed
    missing: tuple[int, ...] = ()  # for each of the request's verdicts, the most approvals that a step lacks
    wanted: tuple[tuple[str, ...], ...] = ()  # and the roles that could give one of those
    approvers: tuple[str, ...] = ()  # who have approved, and have no step left to approve
    revisions: int = 0  # that its steps have had since they opened
    expired: int = 0  # steps
    was_approved: bool = False  # as a whole, at some time
    taken_back: bool = False  # since then, a person has retracted an approval or changed the job
    report: str | None = None  # for the model, once it has ended

    @property
    def stands(self) -> bool:
        """Whether its other steps go on when one that asks again gets no answer."""
        return self.was_approved and not self.taken_back


class Request(Value):
    id: str
    status: Status = "pending"
    requester: str
    created_at: datetime
    result: Text | None = None  # how it ended: a reason, or the tool's own words
    call: Call
    review: Review
    execution: Execution = Execution()
    origin: Origin
    trace: Trace | None = None
    erased: Erased | None = None
    undone_by: str | None = None  # the last request that was opened to reverse it
    step: Step | None = None  # set if the request is a step of a plan
    plan: Plan | None = None  # set if it stands for a whole plan

    def with_review(self, **changes: Any) -> Self:
        return self.but(review=self.review.but(**changes))

    def with_execution(self, **changes: Any) -> Self:
        return self.but(execution=self.execution.but(**changes))

    @property
    def agent(self) -> str:
        return self.origin.agent(self.requester)

    @property
    def caller_says(self) -> Args:
        """The caller's own `description` and `facts`, which are shown as such and never judged."""
        return self.origin.words | ({"facts": self.call.said} if self.call.said else {})

    def is_for(self, person: Person) -> bool:
        """Whether the caller says that it acts for this person, or for someone whom they stand in for."""
        user = self.origin.user
        return bool(user) and str(user).lower() in map(str.lower, (person.name, *person.acts_for))

    @property
    def is_question(self) -> bool:
        return self.call.answer_schema is not None

    @property
    def is_yet_to_start(self) -> bool:
        """It is open and has never started, so it can still be asked about again, or called off."""
        return self.status in ("pending", "approved") and not self.execution.started

    @property
    def is_paused(self) -> bool:
        """It has started, and stopped by itself to wait for input. That does not count as an attempt."""
        return self.execution.started and not self.execution.attempts

    @property
    def risk(self) -> Risk:
        return max((verdict.risk for verdict in self.review.verdicts), key=RISKS.index)

    def began_as(self, name: str, args: Args) -> bool:
        plain, salt = digest(name, args), self.erased and self.erased.salt
        return self.fingerprint == (digest(salt, plain) if salt else plain)

    @property
    def would_have(self) -> WouldHave | None:
        return self.review.verdicts[0].would_have if not self.plan else None

    @property
    def is_grave(self) -> bool:
        return self.risk == "high" or any(verdict.irreversible for verdict in self.review.verdicts)

    @property
    def fingerprint(self) -> str:
        """The same for every request that began as this call."""
        kept = self.erased or self.plan or self.call.sealed
        return kept.fingerprint if kept else digest(self.call.name, self.review.original_args)
