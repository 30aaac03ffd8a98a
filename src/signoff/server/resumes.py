"""Prepares runs: records the decisions that a resume carries, and lets only a wake-up through to the gate."""

import asyncio
import json
import re
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any

from signoff.core import review
from signoff.core.limits import check_limits, leaves
from signoff.core.request import Person
from signoff.core.views import request_shown
from signoff.deployment import Server, Signoff
from signoff.errors import Conflict, Forbidden, Invalid, NotFound, SignoffError, Unavailable
from signoff.identity.callers import Caller
from signoff.langgraph.api import WAKE, Api, Json, ThreadState
from signoff.ledger.ledger import Answer
from signoff.ledger.listing import latest_of_conversation
from signoff.server import clients
from signoff.server.runs import NewRun

_GRACE = 2.0  # seconds that the waker leaves for the caller's own run to start
_INTERRUPT_ID = re.compile(r"[0-9a-f]{32}")
_NOT_YOURS = "There is no such thread, or it is not yours."
# True once a run has been through `prepare_run`. On Aegra that happens before the auth handler sees it.
prepared = ContextVar("signoff_run_prepared", default=False)


async def prepare_run(server: Server, caller: Caller, run: NewRun, allowed: Json | None) -> None:
    """`allowed` is the auth filter on the threads that the caller may run. The server applies it later."""
    own_login = server.signoff.people.login != "project"
    run.make_durable(chat_only=own_login)
    only_wakes = caller.skips_handlers  # the waker's own run
    if not only_wakes:
        clients.check_option(run)
        await check_owner(server, caller, run.thread_id, allowed, resuming=bool(run.command))
        given = [key for key in ("resume", "update", "goto") if (run.command or {}).get(key) is not None]
        if own_login and run.command is not None and not given:
            raise Invalid('The command is empty. To answer, send {"resume": {interrupt_id: decision}}.')
        if "resume" in given and not server.signoff.remote:  # there, a resume is no decision
            only_wakes = await _record(server, caller.person, _as_seen_by(server, caller, allowed), run)
        else:
            await clients.adapt_chat_ui_run(
                server.signoff, caller.person, _as_seen_by(server, caller, allowed), run, _GRACE
            )
            await look_again(server, run.thread_id)
    goes_on = run.thread_id and not run.has_input
    if goes_on and (first := await asyncio.to_thread(first_run, server.signoff, str(run.thread_id))):
        # Another person's run takes the first user's identity and settings only if all it does is wake.
        same_user = not first["user"] or first["user"]["identity"] == caller.person.name
        if first["run"] and (same_user or only_wakes):
            run.use_settings_of(first["run"])
        if only_wakes and not same_user:
            run.run_as(first["user"])
    run.note_settings()


def first_run(signoff: Signoff, thread_id: str) -> Json | None:
    """What the gate kept of the run that made the thread's requests."""
    kept = signoff.requests.run_config_of(thread_id)
    return first if kept and "run" in (first := json.loads(kept)) else None


def _as_seen_by(server: Server, caller: Caller, allowed: Json | None) -> Api:
    return Api(server, Caller(caller.person, skips_handlers=True, thread_filter=allowed))


async def look_again(server: Server, thread_id: Any) -> None:
    """Have the waker check the thread, since a change to it can leave a request with no task that waits."""
    if thread_id:
        with _unless_remote_is_away(server):
            await asyncio.to_thread(server.signoff.wakeups.nudge, str(thread_id))


def _unless_remote_is_away(server: Server) -> AbstractContextManager[None]:
    """A project goes on without the server that has its ledger. Only its gated calls cannot."""
    return suppress(Unavailable) if server.signoff.remote else nullcontext()


async def check_owner(
    server: Server, caller: Caller, thread_id: Any, allowed: Json | None, *, resuming: bool = False
) -> None:
    """Refuse the id of another person's thread, also if a crash has lost its row and kept its checkpoints."""
    signoff, person = server.signoff, caller.person
    owner = None
    # Rows that a crash has lost are made again once the server has recovered.
    with _unless_remote_is_away(server) if server.recovered.is_set() else nullcontext():
        owner = thread_id and await asyncio.to_thread(signoff.wakeups.owner, str(thread_id))
    if not owner or owner == person.name or caller.skips_handlers:
        return
    if await _as_seen_by(server, caller, allowed).thread(str(thread_id)):
        return  # the project's handlers share it with them
    if signoff.remote or not resuming:
        raise NotFound(_NOT_YOURS)
    for request in await asyncio.to_thread(signoff.ledger.of_conversation, str(thread_id), ["pending"]):
        if review.may_see(request, person):
            refusal = Forbidden(f"This thread is not yours. Decide at /api/approvals/{request.id}/decision.")
            await asyncio.to_thread(signoff.ledger.refused, request.id, person, "resume", refusal)
            raise refusal
    raise NotFound(_NOT_YOURS)


async def _record(server: Server, person: Person, api: Api, run: NewRun) -> bool:
    """Returns whether all that is left of the resume is a wake-up."""
    signoff, command = server.signoff, run.command or {}
    if run.thread_id is None:
        raise Conflict("Nothing is pending: this run has no thread.")
    if (thread := await api.thread(run.thread_id)) is None:
        raise NotFound(_NOT_YOURS)
    busy = await api.busy(thread)
    state = await api.state(run.thread_id)
    if await _is_for_the_project(signoff, run.thread_id, state):
        return False
    if command.get("update") or command.get("goto"):
        raise Invalid("A resume cannot carry update or goto. To change a call, answer with an edit.")
    try:
        if run.checkpoint_ids - {state.checkpoint_id}:
            raise Conflict("That checkpoint is old. Answer at the thread's latest one.")
        values = _by_interrupt(command["resume"], state, signoff.policy.require_id)
        # The ledger cannot guard an interrupt that a tool raised by itself. Queued behind a run, an answer
        # to one could reach that tool's next question.
        unguarded = not all(request_shown(state.interrupts[interrupt_id]) for interrupt_id in values)
        if busy and (unguarded or run.rejects_when_busy):
            raise Conflict("The thread is running. Answer when it has paused.")
    except SignoffError as refusal:
        await asyncio.to_thread(_note_refusal, signoff, person, run.thread_id, refusal)
        raise
    if values is not (resume := command["resume"]):  # it names no interrupt
        await asyncio.to_thread(clients.check_unnamed_answer, signoff, person, state, resume)
    run.resume_with(await asyncio.to_thread(_decide, signoff, person, thread, values, state))
    return not unguarded


async def _is_for_the_project(signoff: Signoff, thread_id: str, state: ThreadState) -> bool:
    """Whether the resume is for an interrupt of the project's own, and so goes through unchanged."""
    if signoff.people.login != "project" or any(map(request_shown, state.interrupts.values())):
        return False
    return bool(state.interrupts) or not await asyncio.to_thread(
        latest_of_conversation, signoff.db, thread_id
    )


def _by_interrupt(resume: Any, state: ThreadState, require_id: bool) -> Json:
    if resume == {}:
        raise Invalid("The resume value is empty. Send a decision, or {interrupt_id: decision}.")
    if not state.interrupts:
        raise Conflict("Nothing is pending on this thread.")
    # An object whose values are all typed decisions is a map by interrupt id, even if its ids are wrong.
    if isinstance(resume, dict) and (
        any(_INTERRUPT_ID.fullmatch(key) for key in resume)
        or all(isinstance(value, dict) and "type" in value for value in resume.values())
    ):
        if unknown := sorted(resume.keys() - state.interrupts.keys()):
            raise Conflict(
                f"No interrupt with the id {unknown[0][:64]} is pending: it is unknown, or was answered."
            )
        return resume
    if require_id:
        raise Invalid("The policy sets require_id. Send {interrupt_id: decision}.")
    if len(state.interrupts) > 1:
        raise Conflict(f"{len(state.interrupts)} interrupts are pending. Send {{interrupt_id: decision}}.")
    return dict.fromkeys(state.interrupts, resume)


def _decide(signoff: Signoff, person: Person, thread: Json, values: Json, state: ThreadState) -> Json:
    """Record the answers, and return what the graph gets in their place."""
    answers, passed = [], dict(values)  # an interrupt that a tool raised by itself keeps its answer
    for interrupt_id, value in values.items():
        shown = state.interrupts[interrupt_id]
        if (request_id := request_shown(shown)) is None:
            continue
        request = signoff.ledger.find(request_id)
        if request is None or request.origin.conversation != thread["thread_id"]:
            signoff.wakeups.adopt(thread["thread_id"], person.name, thread["metadata"]["graph_id"])
            raise Conflict(
                "This thread shows a request that is not its own, as a copy does. It is opening its own now: "
                "look again, and answer that one."
            )
        _refuse_rounded(value)
        passed[interrupt_id] = WAKE
        answers.append(Answer(request_id, value, shown["revision"]))
    if answers:
        signoff.ledger.decide(person, answers, "resume", wake_in=_GRACE)
    return passed


def _refuse_rounded(value: Any) -> None:
    """The dev server reads a whole number of more than 64 bits as a float, before Signoff sees it."""
    check_limits(value, "The answer")
    if any(isinstance(leaf, float) and not -(2**63) < leaf < 2**64 for leaf in leaves(value)):
        raise Invalid("The answer holds a number of more than 64 bits, which cannot be kept exactly.")


def _note_refusal(signoff: Signoff, person: Person, thread_id: str, refusal: SignoffError) -> None:
    if latest := latest_of_conversation(signoff.db, thread_id):
        signoff.ledger.refused(latest[0], person, "resume", refusal)
