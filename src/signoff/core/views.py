"""A request as others see it: in an interrupt, and over the routes."""

from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired, cast

from pydantic import Field, with_config
from typing_extensions import TypedDict  # on 3.11, pydantic cannot describe typing's own

from signoff.core import presence, reasons, review, seats
from signoff.core.descriptions import DOCUMENTED
from signoff.core.reasons import Why
from signoff.core.request import LOCAL, Args, DecisionType, Person, Request, Risk, Status, WouldHave

People = review.Directory | None  # None where the accounts are not known


@with_config(DOCUMENTED)
class Summary(TypedDict):
    type: Literal["tool_approval", "question", "plan_approval"]
    """Whether it is one call, a question from `ask_human`, or a plan."""
    revision: int
    """Counts from 1, and goes up whenever what people must read changes. Approvals count on one revision."""
    tool_call_id: str | None
    """The model's id for the call, if a graph made it."""
    name: str
    """The tool's name."""
    args: Args
    """The arguments, validated, with defaults filled in and with any edit. Secrets are masked."""
    description: str
    """A summary of the call, for people."""
    facts: Args
    """What the tool's preview returned."""
    hints: Args
    """What an MCP server says of the tool."""
    risk: Risk
    """The highest risk that its rules give it."""
    irreversible: bool
    """Whether a rule marks it as impossible to undo."""
    undoable: bool
    """Whether its tool has an undo."""
    expires_at: str
    """When it expires if nobody has decided it."""
    delay: float | None
    """Seconds between its approval and its start."""
    starts_at: str | None
    """When that delay ends, once it is approved."""
    allowed_decisions: list[DecisionType]
    """The decisions that it takes."""
    requester: str
    """Who made the call."""
    rules: list[str]
    """The rules that apply to it. There can be several after an edit or a change of policy."""
    reasons: list[str]
    """The `reason` of each of those rules that gives one."""
    roles: list[str]
    """The roles that may decide it."""
    seats: list[str]
    """The seats of each rule that has them, such as `1 finance + 1 dba`."""
    approvers: list[str]
    """Who has approved this revision."""
    approvals_needed: int
    """How many approvals it needs in all."""
    roles_missing: list[str]
    """The roles whose approval would bring it closer to running."""
    approvals_missing: int
    """How many approvals it still needs."""
    confirm: bool
    """Whether it has a confirm step."""
    confirming: bool
    """Whether this revision is that step."""
    warning: str | None
    """What a reviewer should know first, such as that a budget or a freeze brought it here, today's accounts
    can never approve it, its tool now refuses it, or the same call started within the last day."""
    changes: list[str]
    """Sentences on what has changed since it opened: the tool, a fact, the policy or an approver's role."""
    question: NotRequired[str]
    """What is asked. Only a question has this field and the five after it."""
    answer_schema: NotRequired[Args]
    """The JSON Schema of a valid answer."""
    answer_type: NotRequired[str]
    """`text`, `number`, `boolean` or `choice`."""
    choices: NotRequired[list[str] | None]
    """The answers to choose from."""
    minimum: NotRequired[float | None]
    """The least that a number may be."""
    maximum: NotRequired[float | None]
    """The most that a number may be."""


@with_config(DOCUMENTED)
class RecordedDecision(TypedDict):
    by: str
    """Who decided."""
    type: DecisionType
    """What they decided."""
    at: str
    """When."""
    revision: int
    """The revision that it applies to."""
    via: str
    """The way that it came in, such as `resume`, `route`, `bulk`, `chat` or `slack`."""
    message: Any
    """Their reason, or their response."""
    dropped: bool
    """Whether it no longer counts."""
    grant: str | None
    """The id of the grant through which it was made, if it was."""


_User = Annotated[str | None, Field(description="The end user that an agent says it acts for.")]
_For = TypedDict("_For", {"for": _User})  # a name that a class cannot have as an attribute


class RequestView(Summary, _For):
    """A request is the record of one tool call, question or plan. Its times are in UTC, in ISO 8601."""

    id: str
    """The request's id."""
    thread_id: str
    """The conversation that it belongs to."""
    plan_id: str | None
    """The id of the plan that it is, or is a step of."""
    via: Literal["graph", "mcp", "http", "undo"]
    """The way that the call came in."""
    undoes: str | None
    """The request that it reverses."""
    undone_by: str | None
    """The last request that was opened to reverse it, whatever came of that."""
    agent: str
    """The graph's id, or the account that calls over MCP or HTTP."""
    would_have: WouldHave | None
    """What a rule that is only observed would have done."""
    caller_says: Args
    """An HTTP caller's own `description` and `facts`, which nobody has checked."""
    status: Status
    """Where it stands."""
    original_args: Args
    """The arguments before any edit."""
    original_facts: Args
    """The facts when it opened."""
    args_schema: Args
    """The JSON Schema of the tool's arguments, which an edit must satisfy."""
    layout: Args
    """The arguments that the policy shows as a `diff` and as `code`, and their `languages`."""
    prompt: str
    """The user's message that led to the call."""
    result: str | None
    """The start of the call's result, or why it did not run."""
    reason: str | None
    """Why it will not run: a reviewer's words, or why it was denied, cancelled or expired."""
    settled_by: str | None
    """Who recorded its outcome, if that was unknown."""
    trace_id: str | None
    """The id of the OpenTelemetry trace that the call was made in."""
    created_at: str
    """When it opened."""
    erased_at: str | None
    """When its arguments, facts, prompt, reasons and result were erased, if they were."""
    escalated: bool
    """Whether it has waited past its rule's `escalate_after`."""
    restored: bool
    """Whether it was open when Signoff was restored from a backup, so that it may have run already."""
    decisions: list[RecordedDecision]
    """Every decision on it, oldest first."""
    may_decide: bool
    """Whether you may decide it."""
    grantable: Args | None
    """The rule's `max_for` in seconds and its `max_calls`, if an approval may carry a grant."""


class Interrupt(Summary):
    """A graph waits with one interrupt for each request. Its value shows the request as it stood when the run
    paused, and its `response_schema` describes a valid answer.
    """

    request_id: str
    """The request's id."""
    error: NotRequired[str]
    """Why an approved call still waits. With no server, it also says why the last answer was refused."""
    decide_at: NotRequired[str]
    """With `SIGNOFF_SERVER`: the page on that server where people decide."""
    action_requests: list[Args]
    """The call in LangChain's batched format, which Agent Chat UI shows."""
    review_configs: list[Args]
    """The allowed decisions in that format."""
    action_request: Args
    """The call in the older format, which Agent Inbox shows."""
    config: dict[str, bool]
    """The allowed decisions in the older format."""


_INBOX_FLAGS = {
    "approve": "allow_accept",
    "edit": "allow_edit",
    "reject": "allow_ignore",
    "respond": "allow_respond",
}


def _time(at: datetime, precision: str = "seconds") -> str:
    return at.isoformat(timespec=precision).replace("+00:00", "Z")


def _lost_account(name: str, people: People) -> bool:
    """The operator never had one, and where the operator is the only person, nobody has."""
    if people is None or name == LOCAL.name:
        return False
    return not (people.has(name) or people.has(LOCAL.name))


def starts_at(request: Request) -> str | None:
    return _time(at, "milliseconds") if (at := review.starts_at(request)) else None


def refusal_of(request: Request) -> str | None:
    if request.status in ("rejected", "answered") and request.review.votes and not request.is_question:
        return str(request.review.votes[-1].message or "") or None
    if request.status == "expired":
        return "the request expired before it was approved"
    return request.result if request.status in ("rejected", "denied", "cancelled") else None


def layout_of(request: Request) -> Args:
    layout = request.call.layout
    return layout.model_dump(mode="json", include={"diff", "code", "languages"}) if layout else {}


def warning(request: Request, people: People, now: datetime | None = None) -> str | None:
    """With `now`, it also tells of an HTTP caller that has stopped asking."""
    since = presence.silent_since(request, now) if now else None
    silent = Why.caller_silent(at=f"{since:%Y-%m-%d %H:%M}") if since else None
    if request.status != "pending":
        return silent
    objection, earlier = request.review.objection, request.review.ran_before
    restless = ", ".join(request.review.restless)
    repeats = request.call.sealed and request.call.sealed.repeated_in
    warnings = [
        request.review.held,
        repeats and Why.repeats_secret(names=", ".join(repeats)),
        None if people is None else review.shortfall(request, people),
        restless and Why.restless_facts(names=restless),
        request.review.facts_late and Why.facts_may_be_old(),
        objection and Why.objection(why=objection),
        earlier and Why.ran_before(id=earlier[:8]),
        request.origin.details.get("stopped_waiting") and Why.caller_left(),
        _lost_account(request.requester, people) and Why.requester_gone(who=request.requester),
        silent,
    ]
    return reasons.join(text for text in warnings if isinstance(text, str)) or None


def _summary(request: Request, people: People) -> Summary:
    call, verdicts = request.call, request.review.verdicts
    summary = Summary(
        type="plan_approval" if request.plan else "question" if request.is_question else "tool_approval",
        revision=request.review.revision,
        tool_call_id=request.origin.call_id,
        name=call.name,
        args=call.args,
        description=call.description,
        facts=call.facts,
        hints=call.hints,
        risk=request.risk,
        irreversible=any(verdict.irreversible for verdict in verdicts),
        undoable=call.undoable,
        expires_at=_time(review.expires_at(request)),
        delay=max((verdict.delay for verdict in verdicts if verdict.delay), default=None),
        starts_at=starts_at(request),
        allowed_decisions=review.allowed_decisions(request),
        requester=request.requester,
        rules=[*dict.fromkeys(verdict.rule for verdict in verdicts)],
        reasons=[*dict.fromkeys(verdict.reason for verdict in verdicts if verdict.reason)],
        roles=review.audience(request),
        seats=[*dict.fromkeys(seats.in_words(verdict.seats) for verdict in verdicts if verdict.seats)],
        roles_missing=review.roles_missing(request) if request.status == "pending" else [],
        approvers=review.approvers(request),
        approvals_needed=max(verdict.approvals for verdict in verdicts),
        approvals_missing=review.approvals_missing(request) if request.status == "pending" else 0,
        confirm=any(verdict.confirm for verdict in verdicts),
        confirming=request.review.confirming,
        warning=warning(request, people),
        changes=list(request.review.changes),
    )
    if not request.is_question:
        return summary
    question = {**call.args, "question": call.description, "answer_schema": call.answer_schema}
    return cast(Summary, {**summary, **question})


def view(request: Request, person: Person, people: People) -> RequestView:
    return RequestView(
        **_summary(request, people),
        **_For({"for": request.origin.user}),
        id=request.id,
        thread_id=request.origin.conversation,
        plan_id=request.id if request.plan else request.step.plan if request.step else None,
        via=request.origin.via,
        undoes=request.origin.undoes,
        undone_by=request.undone_by,
        agent=request.origin.agent(request.requester),
        would_have=request.would_have,
        caller_says=request.caller_says,
        status=request.status,
        original_args=request.review.original_args,
        original_facts=request.review.original_facts,
        args_schema=request.call.args_schema,
        layout=layout_of(request),
        prompt=request.origin.prompt,
        result=request.result,
        reason=refusal_of(request),
        settled_by=request.execution.settled_by,
        trace_id=request.trace.id if request.trace else None,
        created_at=_time(request.created_at),
        erased_at=_time(request.erased.at) if request.erased else None,
        escalated=request.review.escalated_at is not None,
        restored=request.execution.in_doubt,
        decisions=[
            RecordedDecision(
                by=vote.by,
                type=vote.type,
                at=_time(vote.at, "microseconds"),
                revision=vote.revision,
                via=vote.via,
                message=vote.message,
                dropped=vote.dropped,
                grant=vote.grant,
            )
            for vote in request.review.votes
        ],
        may_decide=review.may_decide(request, person),
        grantable=limits.model_dump() if (limits := request.review.grantable) else None,
    )


def interrupt_value(request: Request, people: People, error: str | None = None) -> Interrupt:
    summary, name, args = _summary(request, people), request.call.name, request.call.args
    if request.review.confirming:
        summary["description"] = f"Confirm: {request.call.description}"
    allowed = summary["allowed_decisions"]
    # Agent Chat UI cannot respond, so there a question is a form with a field to fill in.
    form = {**args, "answer": ""} if request.is_question else args
    offered = [*allowed, "edit"] if request.is_question else allowed
    return Interrupt(
        **summary,
        **({"error": error} if error else {}),  # type: ignore[typeddict-item]
        request_id=request.id,
        action_requests=[
            {"name": name, "args": form, "arguments": args, "description": summary["description"]}
        ],
        review_configs=[{"action_name": name, "allowed_decisions": offered}],
        action_request={"action": name, "args": args},
        config={flag: kind in allowed for kind, flag in _INBOX_FLAGS.items()},
    )


def response_schema(request: Request) -> Args:
    """One flat object, which Studio can draw as a form."""
    if request.call.answer_schema is not None:
        return {"title": request.call.description, **request.call.answer_schema}
    allowed = review.allowed_decisions(request)
    properties: Args = {
        "type": {"type": "string", "title": "Decision", "enum": allowed},
        "message": {"type": "string", "description": "Why you reject, or what you respond"},
        "revision": {"type": "integer", "default": request.review.revision},
    }
    schema = {"title": request.call.name, "type": "object", "properties": properties, "required": ["type"]}
    if request.plan:
        names = {"type": "array", "items": {"type": "string"}}
        properties["skip"] = {**names, "description": "The groups and steps' ids to leave out"}
        properties["acknowledge"] = {
            "type": "boolean",
            "description": "Needed for high-risk and irreversible steps",
        }
    if "edit" in allowed:
        args = {"type": "object", "properties": request.call.args_schema.get("properties", {})}
        properties["edited_action"] = {
            "type": "object",
            "description": "For an edit: the arguments to change",
            "properties": {"name": {"type": "string", "const": request.call.name}, "args": args},
        }
        schema |= {
            key: request.call.args_schema[key]
            for key in ("$defs", "definitions")
            if key in request.call.args_schema
        }
    return schema


def request_shown(value: Any) -> str | None:
    """The id of the request in an interrupt's value, if the interrupt is the gate's."""
    ours = (
        isinstance(value, dict)
        and value.get("type") in ("tool_approval", "question", "plan_approval")
        and "revision" in value
    )
    request_id = value.get("request_id") if ours else None
    return request_id if isinstance(request_id, str) else None
