"""Runs a claimed call: renews its lease meanwhile, stores what came of it, and replays that ever after."""

import base64
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command

from agent.approvals import payload, rules
from agent.approvals.ledger import Ledger
from agent.approvals.request import Args, Request, now
from agent.errors import OutcomeUnknown, SignoffError, Unavailable

logger = logging.getLogger(__name__)

_RESULT_CHARS = 20_000  # of a result, in the inbox and on the audit trail; the model gets all of it
_SERIALIZER = JsonPlusSerializer()
_HAND_OFF = "hand-off:"  # marks a stored output that was raised, not returned
_PAUSED_INSIDE = (
    "it paused by itself after it was approved, and resuming would run its first part twice. "
    'Give it effect = "allow" in the policy, and gate the tools that it calls.'
)


@dataclass(frozen=True)
class CurrentCall:
    request_id: str
    idempotency_key: str
    thread_id: str
    requester: str
    approvers: tuple[str, ...]
    facts: Args  # the preview that the approvers saw


_current: ContextVar[CurrentCall] = ContextVar("signoff_call")


def current_call() -> CurrentCall:
    """Inside a gated tool: the request that it is carrying out."""
    try:
        return _current.get()
    except LookupError:
        raise SignoffError("current_call() works only inside a gated tool while it runs.") from None


@contextmanager
def running(ledger: Ledger, request: Request) -> Iterator[None]:
    """Renew the lease from a thread of its own, so that a tool that blocks is not taken for dead."""
    stopped = threading.Event()

    def renew() -> None:
        while not stopped.wait(rules.LEASE.total_seconds() / 4):
            with suppress(Unavailable):
                ledger.under_claim(request.id, request.claim or "", lease_until=now() + rules.LEASE)

    threading.Thread(target=renew, name="signoff-lease", daemon=True).start()
    approvers = tuple(vote.by for vote in rules.approving_votes(request))
    call = CurrentCall(request.id, request.id, request.thread_id, request.requester, approvers, request.facts)
    token = _current.set(call)
    try:
        yield
    finally:
        _current.reset(token)
        stopped.set()


def finish(ledger: Ledger, request: Request, output: Any, error: Exception | None) -> Any:
    """Store the outcome, then return what the graph gets."""
    if isinstance(error, ParentCommand):  # a hand-off from a sub-agent is a result, not a failure
        # It names the task that it is for, and a fork gives that task a new name.
        command = error.args[0]
        stored = _dump(replace(command, graph=None) if command.graph == _task() else command, _HAND_OFF)
        _store(ledger, request, status="done", result="It handed over to the parent graph.", output=stored)
        raise error
    # Nobody approved a call that the policy allows, so it may pause and start again as any tool does.
    paused = isinstance(error, GraphInterrupt) and not request.decisions
    retry = isinstance(error, Unavailable) and request.idempotent
    if error and (paused or retry):
        _store(
            ledger,
            request,
            status="approved",
            claim=None,
            lease_until=None,
            attempts=request.attempts - paused,
        )
        raise error

    if error is None:
        failed = isinstance(output, ToolMessage) and output.status == "error"
        result = _text(output.text if isinstance(output, ToolMessage) else str(output))
        _store(ledger, request, status="failed" if failed else "done", result=result, output=_dump(output))
        return _with_edit_note(output, request)
    if isinstance(error, OutcomeUnknown):
        return replay(_store(ledger, request, status="unknown", listed=True, result=_text(str(error))))
    if isinstance(error, GraphInterrupt):
        cancel_inside(ledger, request, f"{request.name}, which made this call, cannot wait for it")
    cause = _PAUSED_INSIDE if isinstance(error, GraphInterrupt) else f"{type(error).__name__}: {error}"
    logger.warning("%s failed with %s (request %s).", request.name, type(error).__name__, request.id)
    return replay(_store(ledger, request, status="failed", result=_text(cause)))


def cancel_inside(ledger: Ledger, request: Request, reason: str) -> None:
    """Cancel what a call's own sub-agent asked for, when nothing can resume that call any more."""
    for other in ledger.of_thread(request.thread_id, ("pending", "approved")):
        if other.id != request.id and f"{other.task}|".startswith(f"{request.task}|"):
            ledger.cancel(other.id, reason, ("pending", "approved"))


def _task() -> str:
    return str(get_config()["configurable"].get("checkpoint_ns", ""))


def _store(ledger: Ledger, request: Request, **outcome: Any) -> Request:
    while True:
        try:
            return ledger.under_claim(request.id, request.claim or "", **outcome)
        except Unavailable:  # only this worker knows the outcome, so it waits for the database
            time.sleep(0.5)


def replay(request: Request) -> Any:
    """What the graph gets for a request that has ended."""
    if request.output:
        kind, data = request.output
        stored = _SERIALIZER.loads_typed((kind.removeprefix(_HAND_OFF), base64.b64decode(data)))
        if kind.startswith(_HAND_OFF):
            raise ParentCommand(replace(stored, graph=stored.graph or _task()))
        return _with_edit_note(stored, request)
    ok = request.status in ("done", "answered")
    output = reply(request.name, request.tool_call_id, payload.outcome_text(request), ok=ok)
    return _with_edit_note(output, request) if request.attempts else output


def reply(name: str, call_id: str | None, text: str, *, ok: bool = False) -> ToolMessage | str:
    if call_id is None:
        return text
    return ToolMessage(
        _text(text, None), name=name, tool_call_id=call_id, status="success" if ok else "error"
    )


def _text(text: str, limit: int | None = _RESULT_CHARS) -> str:
    return text[:limit].encode(errors="replace").decode()


def _dump(output: Any, mark: str = "") -> tuple[str, str] | None:
    try:
        kind, data = _SERIALIZER.dumps_typed(output)
    except (TypeError, ValueError):  # a replay then gets the result's text
        return None
    return mark + kind, base64.b64encode(data).decode()


def _with_edit_note(output: Any, request: Request) -> Any:
    note = payload.edit_note(request)
    match output:
        case _ if not note:
            return output
        case str():
            return f"{output}\n\n{note}"
        case ToolMessage(content=str(text)) if output.tool_call_id == request.tool_call_id:
            return output.model_copy(update={"content": f"{text}\n\n{note}"})
        case ToolMessage(content=list(blocks)) if output.tool_call_id == request.tool_call_id:
            return output.model_copy(update={"content": [*blocks, {"type": "text", "text": note}]})
        case Command(update=dict({"messages": list(messages)}) as update):
            noted = [_with_edit_note(m, request) if isinstance(m, ToolMessage) else m for m in messages]
            return replace(output, update={**update, "messages": noted})
        case [ToolMessage() | Command(), *_]:
            return [_with_edit_note(item, request) for item in output]
    return output
