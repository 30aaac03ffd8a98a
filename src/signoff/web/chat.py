"""The chat routes, for a client that wants one call to talk and one to approve."""

import asyncio
import json
from typing import Annotated, Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import Field, StrictBool, ValidationError, with_config
from typing_extensions import TypedDict

from signoff.core import views
from signoff.core.descriptions import DOCUMENTED, Documented
from signoff.core.limits import check_limits
from signoff.core.messages import text_of
from signoff.core.request import Args
from signoff.errors import Conflict, Invalid, SignoffError
from signoff.ledger.ledger import Answer
from signoff.web import cards
from signoff.web.conversation import Conversation, Snapshot
from signoff.web.routing import Calling, Deployment, new_router

router = new_router(tags=["Signoff chat"])

_FORMS = ("application/x-www-form-urlencoded", "multipart/form-data")
_FAILED = "The run failed; the server's log has the cause. Send another message to go on."


class Prompt(Documented):
    prompt: str = Field(pattern=r"\S")
    """Your message."""
    conversation_id: str | None = None
    """A thread's id, or any name for a conversation of your own. With none, a new one starts."""
    graph_id: str | None = None
    """The graph of a new conversation. The default is the server's first."""
    model: str | None = None
    """Another model at the configured endpoint."""
    system_prompt: str | None = None
    """Replaces the agent's system prompt."""


class Resume(Documented):
    thread_id: str = Field(min_length=1)
    """The conversation."""
    approved: StrictBool | Annotated[dict[str, StrictBool], Field(min_length=1)]
    """One boolean for all that is pending, or `{tool_call_id: boolean}` for some. A bare boolean answers
    whatever is pending when it arrives, so a late duplicate could answer a follow-up. `require_id = true` in
    the policy refuses it."""


class ShownRequest(views.Interrupt):
    id: str
    """The interrupt's id."""
    may_decide: bool
    """Whether it waits for you."""


@with_config(DOCUMENTED)
class OtherInterrupt(TypedDict):
    """One that a tool or node raised by itself."""

    id: str
    """The interrupt's id, which every item has."""
    value: Any
    """The value of an interrupt that a tool or node raised by itself."""


class Reply(Documented):
    success: bool
    """False if the run failed."""
    needs_approval: bool
    """Whether anything is pending."""
    thread_id: str
    """The conversation, for the next call."""
    interrupts: list[ShownRequest | OtherInterrupt]
    """What is pending. A request's interrupt also has `may_decide`, which says whether it waits for you."""
    content: str
    """The agent's latest words since your last message."""
    waiting_for_others: bool
    """Whether someone else must decide something that is pending."""
    running: bool
    """Whether the run is still going. If so, ask `GET /api/chat/{thread_id}` again."""
    detail: str | None
    """Why `success` is false."""


@router.post("/api/chat/approval")
async def say(signoff: Deployment, caller: Calling, body: Prompt, response: Response) -> Reply:
    """Send a message, and return when the agent has answered or paused.

    If the model fails, the status is 502, with the usual reply. A thread of someone else's gives 404, even to
    an admin.
    """
    check_limits(body.model_dump(), "The message")
    conversation, failure = Conversation(signoff, caller, body.conversation_id), None
    try:
        await conversation.say(
            body.prompt, body.model_dump(include={"model", "system_prompt"}, exclude_none=True), body.graph_id
        )
    except SignoffError as error:
        if error.status != 500:
            raise
        response.status_code, failure = 502, str(error)
    return await asyncio.to_thread(_reply, conversation, await conversation.until_idle(), failure)


@router.post(
    "/api/chat/approval/resume",
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {
                kind: {"schema": Resume.model_json_schema()} for kind in ("application/json", *_FORMS)
            },
        }
    },
)
async def resume(signoff: Deployment, caller: Calling, request: Request) -> Reply:
    """Approve or reject what is pending, and return when the agent has answered or paused again.

    It takes JSON or a form, and records all answers or none. It gives 403 if you may not decide, 409 if
    nothing is pending or it was already answered, and 422 for an unclear answer, such as `"false"` in JSON.
    It cannot edit, pin a revision or acknowledge a plan's risky steps: use the decision routes for those.
    """
    body = await _read_resume(request)
    conversation = Conversation(signoff, caller, body.thread_id)
    answers = _answers(await conversation.snapshot(), body.approved, signoff.policy.require_id)
    await asyncio.to_thread(signoff.ledger.decide, caller.person, answers, "chat")
    return await asyncio.to_thread(_reply, conversation, await conversation.until_idle())


@router.get("/api/chat/{thread_id}")
async def look(signoff: Deployment, caller: Calling, thread_id: str) -> Reply:
    """Say where a conversation stands, without waiting."""
    conversation = Conversation(signoff, caller, thread_id)
    return await asyncio.to_thread(_reply, conversation, await conversation.snapshot())


async def _read_resume(request: Request) -> Resume:
    try:
        if request.headers.get("content-type", "").lower().startswith(_FORMS):
            async with request.form(max_files=0) as form:
                given = _once_each(form.multi_items())
            text = given.get("approved", "").strip()
            word = text.lower() if text.lower() in ("true", "false") else text
            given["approved"] = json.loads(word, object_pairs_hook=_once_each)
        else:
            given = json.loads(await request.body(), object_pairs_hook=_once_each)
        return Resume.model_validate(given)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
    except (ValueError, RecursionError):
        raise Invalid("Send thread_id, and approved as true, false or {tool_call_id: boolean}.") from None


def _once_each(pairs: list[tuple[str, Any]]) -> Args:
    if len(given := dict(pairs)) != len(pairs):
        raise Invalid("A key is given twice, so the answer is unclear.")
    return given


def _answers(snapshot: Snapshot, approved: bool | dict[str, bool], require_id: bool) -> list[Answer]:
    showing = {
        pause.request.origin.call_id or pause.request.id: (pause.request, pause.value["revision"])
        for pause in snapshot.pauses
        if pause.request
    }
    if not showing:
        raise Conflict("Nothing is pending in this conversation.")
    if isinstance(approved, bool):
        if require_id:
            raise Invalid("The policy sets require_id. Send approved as {tool_call_id: boolean}.")
        if snapshot.running:  # it may pause on a call that the sender has not seen
            raise Conflict("The conversation is running. Look at it again when it has paused.")
        approved = dict.fromkeys(showing, approved)
    if unknown := sorted(approved.keys() - showing.keys()):
        raise Conflict(f"No call with the id {unknown[0][:64]} is pending: it is unknown, or was answered.")
    answers = []
    for call_id, yes in approved.items():
        request, revision = showing[call_id]
        yes_or_no = (request.call.answer_schema or {}).get("type") == "boolean"
        value = yes if yes_or_no else {"type": "approve" if yes else "reject"}
        answers.append(Answer(request.id, value, revision))
    return answers


def _reply(conversation: Conversation, snapshot: Snapshot, failure: str | None = None) -> Reply:
    me, people = conversation.person, conversation.signoff.people.everyone()
    interrupts: list[ShownRequest | OtherInterrupt] = []
    waiting = False
    for pause in snapshot.pauses:
        if pause.request is None:
            interrupts.append(OtherInterrupt(id=pause.interrupt_id, value=pause.value))
        elif not pause.is_stale:
            my_turn = cards.row(pause.request, me, people)["my_turn"]
            waiting = waiting or not my_turn
            value = views.interrupt_value(pause.request, people)  # with the approvals given since
            interrupts.append(ShownRequest(**value, id=pause.interrupt_id, may_decide=my_turn))
    last = next((m for m in reversed(snapshot.messages) if m.get("type") in ("ai", "human")), {})
    failure = failure or (_FAILED if snapshot.failed else None)
    return Reply(
        success=failure is None,
        needs_approval=bool(interrupts),
        thread_id=conversation.id,
        interrupts=interrupts,
        content=text_of(last) if last.get("type") == "ai" else "",
        waiting_for_others=waiting,
        running=snapshot.running,
        detail=failure,
    )
