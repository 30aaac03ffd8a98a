"""A request as others see it: in an interrupt, over the routes, and as the model's tool message."""

import json
from collections.abc import Sequence
from datetime import datetime

from agent.approvals import rules
from agent.approvals.request import Args, Person, Request

_INBOX_FLAGS = {
    "approve": "allow_accept",
    "edit": "allow_edit",
    "reject": "allow_ignore",
    "respond": "allow_respond",
}


def _time(at: datetime) -> str:
    return at.isoformat(timespec="seconds").replace("+00:00", "Z")


def _common(request: Request, people: Sequence[Person]) -> Args:
    approvers = [vote.by for vote in rules.approving_votes(request)]
    needed = max(verdict.approvals for verdict in request.verdicts)
    common = {
        "type": "question" if request.is_question else "tool_approval",
        "revision": request.revision,
        "tool_call_id": request.tool_call_id,
        "name": request.name,
        "args": request.args,
        "description": request.description,
        "facts": request.facts,
        "hints": request.hints,
        "risk": request.risk,
        "irreversible": any(verdict.irreversible for verdict in request.verdicts),
        "expires_at": _time(rules.expires_at(request)),
        "allowed_decisions": rules.allowed_decisions(request),
        "requester": request.requester,
        "rules": [verdict.rule for verdict in request.verdicts],
        "roles": rules.audience(request),
        "approvers": approvers,
        "approvals_needed": needed,
        "approvals_missing": rules.approvals_missing(request) if request.status == "pending" else 0,
        "confirm": any(verdict.confirm for verdict in request.verdicts),
        "confirming": request.confirming,
        "warning": rules.shortfall(request, people),
    }
    if request.is_question:
        common |= {**request.args, "question": request.description, "answer_schema": request.answer_schema}
    return common


def view(request: Request, person: Person, people: Sequence[Person]) -> Args:
    """The request as the routes return it."""
    fields = {"id", "thread_id", "status", "original_args", "args_schema", "prompt", "result", "settled_by"}
    return {
        **_common(request, people),
        **{field: getattr(request, field) for field in fields},
        "created_at": _time(request.created_at),
        "escalated": request.escalated_at is not None,
        "decisions": [vote.model_dump(mode="json", exclude={"counts_for"}) for vote in request.decisions],
        "may_decide": rules.may_decide(request, person),
    }


def interrupt_value(request: Request, people: Sequence[Person], error: str | None = None) -> Args:
    value = _common(request, people)
    if request.confirming:
        value["description"] = f"Confirm: {request.description}"
    action = {"name": request.name, "args": request.args, "arguments": request.args}
    return {
        **value,
        "request_id": request.id,
        **({"error": error} if error else {}),
        # LangChain's batched format, which Agent Chat UI shows
        "action_requests": [{**action, "description": value["description"]}],
        "review_configs": [{"action_name": request.name, "allowed_decisions": value["allowed_decisions"]}],
        # The older format, which Agent Inbox shows
        "action_request": {"action": request.name, "args": request.args},
        "config": {flag: kind in value["allowed_decisions"] for kind, flag in _INBOX_FLAGS.items()},
    }


def response_schema(request: Request) -> Args:
    """One flat object, which Studio can draw as a form."""
    if request.answer_schema is not None:
        return {"title": request.description, **request.answer_schema}
    allowed = rules.allowed_decisions(request)
    properties: Args = {
        "type": {"type": "string", "title": "Decision", "enum": allowed},
        "message": {"type": "string", "description": "Why you reject, or what you respond"},
        "revision": {"type": "integer", "default": request.revision},
    }
    schema = {"title": request.name, "type": "object", "properties": properties, "required": ["type"]}
    if "edit" in allowed:
        args = {"type": "object", "properties": request.args_schema.get("properties", {})}
        properties["edited_action"] = {
            "type": "object",
            "description": "For an edit: the arguments to change",
            "properties": {"name": {"type": "string", "const": request.name}, "args": args},
        }
        schema |= {
            key: request.args_schema[key] for key in ("$defs", "definitions") if key in request.args_schema
        }
    return schema


def edit_note(request: Request) -> str:
    """Tells the model what a reviewer changed, so that it does not send its own version again."""
    changed = {k: v for k, v in request.args.items() if request.original_args.get(k, ...) != v}
    if not changed:
        return ""
    return (
        "A reviewer edited this call before approving it, and changed: "
        f"{json.dumps(changed, ensure_ascii=False)}. "
        "The edit is final; do not call the tool again with your own version."
    )


def outcome_text(request: Request) -> str:
    """What the model reads in place of a result."""
    name, vote = request.name, request.decisions[-1] if request.decisions else None
    match request.status:
        case "answered" if vote and request.is_question:
            return vote.message if isinstance(vote.message, str) else json.dumps(vote.message)
        case "answered" if vote:
            return f"{name} was not run. {vote.by} responded instead: {vote.message}"
        case "rejected" if vote:
            reason = f" Reason: {vote.message}" if vote.message else ""
            return f"{name} was rejected by {vote.by} and was not run. Do not repeat it.{reason}"
        case "expired":
            return f"{name} was not run: the request expired before anyone decided."
        case "cancelled":
            return f"{name} was cancelled and not run: {request.result}."
        case "denied":
            return f"{name} was denied and not run: {request.result}. Do not repeat it."
        case "unknown":
            return (
                f"The outcome of {name} is unknown: it may or may not have happened. {request.result} "
                "Do not repeat it; a person will check."
            )
        case "failed":
            return f"{name} failed: {request.result}"
    return f"{name} is {request.status}. {request.result}"
