"""Works around what Studio, Agent Chat UI and Agent Inbox send besides decisions."""

import asyncio
from typing import Any, get_args

from langgraph.constants import END
from pydantic import TypeAdapter, ValidationError

from signoff.core.decisions import fold
from signoff.core.outcomes import outcome_text
from signoff.core.request import OPEN, Person, Status
from signoff.core.views import request_shown
from signoff.deployment import Signoff
from signoff.errors import Conflict, Invalid
from signoff.langgraph import one_by_one
from signoff.langgraph.abandoned import supersede
from signoff.langgraph.api import Api, ThreadState
from signoff.server.runs import NewRun

_MADE_UP = "do-not-render-"  # begins the id of a result that Agent Chat UI invents for an unanswered call


async def adapt_chat_ui_run(signoff: Signoff, person: Person, api: Api, run: NewRun, grace: float) -> None:
    """For a run that is no resume. `api` sees only the threads that the person may run."""
    resolves = run.command is not None and run.command.get("goto") in (END, [END])
    made_up = [m for m in run.messages if isinstance(m, dict) and str(m.get("id")).startswith(_MADE_UP)]
    if not (run.thread_id and (resolves or made_up) and await api.thread(run.thread_id)):
        return
    if resolves:
        await asyncio.to_thread(_resolve, signoff, person, run.thread_id, grace)
    if made_up:
        await asyncio.to_thread(_correct, signoff, run.thread_id, run.messages, made_up)


def check_option(run: NewRun) -> None:
    try:
        TypeAdapter(bool | None).validate_python(run.option(one_by_one.OPTION))
    except ValidationError:
        raise Invalid(f"{one_by_one.OPTION} must be true or false.") from None


def _resolve(signoff: Signoff, person: Person, thread_id: str, grace: float) -> None:
    """Agent Chat UI's Mark as Resolved sends the graph to its end, which a paused task ignores."""
    for request in signoff.requests.of_conversation(thread_id, ("pending",)):
        signoff.requests.withdraw(request.id, person, "resume", wake_in=grace)


def _correct(signoff: Signoff, thread_id: str, messages: list[Any], made_up: list[Any]) -> None:
    """With a new message, Agent Chat UI reports each waiting call as "Successfully handled"."""
    by_call = {r.origin.call_id: r for r in signoff.requests.of_conversation(thread_id, get_args(Status))}
    for message in made_up:
        if (request := by_call.get(message.get("tool_call_id"))) is None:
            continue
        if (request := supersede(signoff.requests, request)).status in OPEN:
            messages.remove(message)  # the gate answers it
        else:
            ok = request.status in ("done", "answered")
            message.update(content=outcome_text(request), status="success" if ok else "error")


def check_unnamed_answer(signoff: Signoff, person: Person, state: ThreadState, value: Any) -> None:
    """Refuse an answer that names no interrupt, if it may be meant for the request that showed before.

    Requests that show one by one share a checkpoint, so nothing tells which one a client has on screen. If
    the previous request was decided elsewhere, the client may still show it. Then only an approval that
    repeats the call's arguments is accepted, because the ledger compares those.
    """
    for request_id in filter(None, map(request_shown, state.interrupts.values())):
        request = signoff.ledger.find(request_id)
        if request is None or (before := one_by_one.shown_before(signoff.ledger, request)) is None:
            continue
        decided = before.execution.started or before.status in ("rejected", "answered")
        if decided and [vote.via for vote in before.review.votes[-1:]] == ["resume"]:
            continue
        if (decision := fold(value, request)).type != "approve" or not decision.args:
            refusal = Conflict(
                "The request that showed before has ended elsewhere, so it is unclear which one you answer. "
                f"Decide the one that waits now at /inbox/{request_id}, or send {{interrupt_id: decision}}."
            )
            signoff.ledger.refused(request_id, person, "resume", refusal)
            raise refusal
