"""A request, and the small types that it is made of."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

Args = dict[str, Any]
Effect = Literal["allow", "ask", "deny"]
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
OPEN: tuple[Status, ...] = ("pending", "approved", "running")


def now() -> datetime:
    return datetime.now(UTC)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Person:
    """An authenticated identity. The operator, the one person under `local` auth, holds every role."""

    name: str
    roles: tuple[str, ...] = ()
    operator: bool = False

    def holds(self, *roles: str) -> bool:
        return self.operator or any(role in self.roles for role in roles)


LOCAL = Person("local", operator=True)


class Value(BaseModel):
    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Verdict(Value):
    """What one rule of the policy says about a call. Durations are in seconds."""

    rule: str
    effect: Effect
    risk: Risk = "medium"
    irreversible: bool = False
    decisions: tuple[DecisionType, ...] = DECISIONS
    confirm: bool = False
    approvals: int = 1
    roles: tuple[str, ...] = ("reviewer",)
    self_approval: bool = False
    expires_after: float = 7 * 86400
    escalate_after: float | None = None
    escalate_to: tuple[str, ...] = ()


class Decision(Value):
    """One of the four answers, whichever way it was spelled."""

    type: DecisionType
    args: Args | None = (
        None  # an edit's changes; with `approve`, the call that the sender believes it approves
    )
    message: Any = None
    revision: int | None = None


class Vote(Value):
    """A decision that was recorded."""

    by: str
    type: DecisionType
    at: datetime
    revision: int
    via: str
    message: Any = None
    counts_for: tuple[int, ...] = ()  # positions in `Request.verdicts`


class Call(Value):
    """Validated arguments, and what the tool tells the reviewer about them."""

    args: Args
    policy_args: Args  # the same, with decimals as numbers
    description: str
    facts: Args = {}


class Shown(Value):
    """What an in-process gate last showed, so that it can tell a new answer from a replayed one."""

    task: str = ""
    interrupt_id: str = ""
    revision: int = 1
    answers: int = 0
    bare: tuple[str, ...] = ()


class Request(Call):
    id: str
    name: str
    status: Status
    revision: int = 1
    original_args: Args
    args_schema: Args = {}
    answer_schema: Args | None = None  # set for a question
    hints: Args = {}
    idempotent: bool = False

    thread_id: str
    tool_call_id: str | None = None
    turn: str = ""  # the id of the user's message that led here
    task: str = ""
    prompt: str = ""
    requester: str
    graph_id: str | None = None  # set when a Signoff server holds the thread

    verdicts: tuple[Verdict, ...]  # the rule at opening, then the one that an edited call matches
    decisions: tuple[Vote, ...] = ()
    confirming: bool = False
    listed: bool = True  # a call that the policy allows stays out of the inbox
    created_at: datetime
    escalated_at: datetime | None = None
    shown: Shown = Shown()

    claim: str | None = None
    lease_until: datetime | None = None
    attempts: int = 0
    result: str | None = None
    output: tuple[str, str] | None = None  # what the tool returned, serialized for replay
    settled_by: str | None = None

    @property
    def is_question(self) -> bool:
        return self.answer_schema is not None

    @property
    def risk(self) -> Risk:
        return max((verdict.risk for verdict in self.verdicts), key=RISKS.index)

    @property
    def fingerprint(self) -> str:
        return digest(self.name, self.original_args)
