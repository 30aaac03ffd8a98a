"""The door: records the decisions that a resume carries, and lets only a wake-up through."""

import asyncio
import re
from typing import Any

from starlette.types import Scope

from agent import host
from agent.approvals import rules
from agent.approvals.ledger import Answer
from agent.approvals.request import Person
from agent.errors import Conflict, Forbidden, Invalid, NotFound, SignoffError
from agent.host import Host, NewRun, ThreadState
from agent.server.identity import Caller
from agent.server.services import ledger

_GRACE = 2.0  # seconds that the waker leaves for the caller's own run to start
_INTERRUPT_ID = re.compile(r"[0-9a-f]{32}")


async def admit(person: Person, run: NewRun, *, internal: bool) -> None:
    run.make_durable()
    await check_claim(person.name, run.thread_id, resuming=person if run.command else None)
    if run.command is not None and not any(
        run.command.get(key) is not None for key in ("resume", "update", "goto")
    ):
        raise Invalid('The command is empty. To answer, send {"resume": {interrupt_id: decision}}.')
    resume = (run.command or {}).get("resume")
    if resume is not None and internal:
        return
    if resume is not None:
        await _record(person, run, resume)
    elif run.thread_id and not internal:
        await asyncio.to_thread(ledger().wakeups.nudge, run.thread_id)


async def admit_request(scope: Scope, run: NewRun) -> str:
    """The door for a server that needs it in front of its routes. Returns the caller's name."""
    caller: Caller = scope["signoff.caller"]  # put there by the guard
    await admit(caller.person, run, internal=caller.internal)
    return caller.person.name


async def check_claim(name: str, thread_id: Any, resuming: Person | None = None) -> None:
    """After a crash a thread's row can be missing while its checkpoints are not. Its id stays its owner's."""
    owner = thread_id and await asyncio.to_thread(ledger().wakeups.owner, str(thread_id))
    if not owner or owner == name:
        return
    if resuming:
        for request in await asyncio.to_thread(ledger().of_thread, str(thread_id), ["pending"]):
            if rules.may_see(request, resuming):
                refusal = Forbidden(
                    f"This thread is not yours. Decide at /api/approvals/{request.id}/decision."
                )
                await asyncio.to_thread(ledger().refused, request.id, resuming, "resume", refusal)
                raise refusal
    raise NotFound("There is no such thread, or it is not yours.")


async def _record(person: Person, run: NewRun, resume: Any) -> None:
    assert run.command is not None
    if run.command.get("update") or run.command.get("goto"):
        raise Invalid("A resume cannot carry update or goto. To change a call, answer with an edit.")
    if run.thread_id is None:
        raise Conflict("Nothing is pending: this run has no thread.")
    api = Host(person.name)
    if (thread := await api.thread(run.thread_id)) is None:
        raise NotFound("There is no such thread, or it is not yours.")
    busy = await api.busy(thread)
    state = await api.state(run.thread_id)
    try:
        if run.checkpoint_ids - {state.checkpoint_id}:
            raise Conflict("That checkpoint is old. Answer at the thread's latest one.")
        values = _by_interrupt(resume, state)
        # The ledger cannot guard an interrupt that a tool raised by itself. Queued behind a run, an answer
        # to one could reach that tool's next question.
        unguarded = not all(request_shown(state.interrupts[interrupt_id]) for interrupt_id in values)
        if busy and (unguarded or run.rejects_when_busy):
            raise Conflict("The thread is running. Answer when it has paused.")
    except SignoffError as refusal:
        await asyncio.to_thread(_note_refusal, person, run.thread_id, refusal)
        raise
    run.resume_with(await asyncio.to_thread(_decide, person, run.thread_id, values, state))


def _by_interrupt(resume: Any, state: ThreadState) -> dict[str, Any]:
    if resume == {}:
        raise Invalid("The resume value is empty. Send a decision, or {interrupt_id: decision}.")
    if not state.interrupts:
        raise Conflict("Nothing is pending on this thread.")
    # No decision is an object whose every value is itself a typed decision, so that is a map with wrong ids.
    if isinstance(resume, dict) and (
        any(_INTERRUPT_ID.fullmatch(key) for key in resume)
        or all(isinstance(value, dict) and "type" in value for value in resume.values())
    ):
        if unknown := sorted(resume.keys() - state.interrupts.keys()):
            raise Conflict(
                f"No interrupt with the id {unknown[0][:64]} is pending: it is unknown, or was answered."
            )
        return resume
    if ledger().policy.require_id:
        raise Invalid("The policy sets require_id. Send {interrupt_id: decision}.")
    if len(state.interrupts) > 1:
        raise Conflict(f"{len(state.interrupts)} interrupts are pending. Send {{interrupt_id: decision}}.")
    return dict.fromkeys(state.interrupts, resume)


def _decide(person: Person, thread_id: str, values: dict[str, Any], state: ThreadState) -> dict[str, Any]:
    """Record the answers, and return what the graph gets in their place."""
    answers, passed = [], dict(values)  # an interrupt that a tool raised by itself keeps its answer
    for interrupt_id, value in values.items():
        shown = state.interrupts[interrupt_id]
        if (request_id := request_shown(shown)) and (request := ledger().find(request_id)):
            passed[interrupt_id] = host.WAKE
            if request.thread_id == thread_id:  # a copy shows the original's request until it opens its own
                answers.append(Answer(request_id, value, shown.get("revision")))
    if answers:
        ledger().decide(person, answers, "resume", wake_in=_GRACE)
    return passed


def _note_refusal(person: Person, thread_id: str, refusal: SignoffError) -> None:
    latest = ledger().latest_of_thread(thread_id)
    if latest:
        ledger().refused(latest, person, "resume", refusal)


def request_shown(value: Any) -> str | None:
    """The id of the request in an interrupt's value, if it has one."""
    request_id = value.get("request_id") if isinstance(value, dict) else None
    return request_id if isinstance(request_id, str) else None
