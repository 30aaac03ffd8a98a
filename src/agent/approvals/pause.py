"""Waits on `interrupt()` until the ledger says that a request is no longer pending."""

from typing import Any, get_args

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt, interrupt

from agent.approvals import payload
from agent.approvals.describe import Describer
from agent.approvals.ledger import Answer, Ledger
from agent.approvals.place import Place
from agent.approvals.request import Person, Request, Shown, Status, digest
from agent.errors import Conflict, Forbidden, Invalid

_ECHO = (
    "The same answer was given before, and LangGraph may be replaying it. "
    'Resume by interrupt id, or add the revision: {{"type": "approve", "revision": {}}}.'
)


def first_shown(request: Request) -> Shown:
    return Shown(task=request.task, interrupt_id=Interrupt.from_ns(None, request.task).id)


def pause(ledger: Ledger, tool: Describer, request: Request, place: Place, claim: str, new: bool) -> Request:
    """Raises LangGraph's interrupt, or returns the request once an in-process answer has decided it."""
    people = ledger.people()

    def ask(error: str | None = None) -> Any:
        value = payload.interrupt_value(request, people, error)
        return interrupt(value, response_schema=payload.response_schema(request))

    while place.graph_id:
        ask()  # On a server the door has recorded every decision. A resume value is only a wake-up.

    # In-process, LangGraph replays each earlier answer before it gives a new one. Only one that comes
    # after those already counted, to a request that was showing, can be a decision.
    shown, error = request.shown, None
    listening = not new and shown.task == place.task
    addressed = get_config()["configurable"].get("__pregel_resume_map") or {}
    by_id = shown.interrupt_id in addressed or first_shown(request).interrupt_id in addressed
    heard: list[str] = []
    try:
        while True:
            value = ask(error)
            heard.append(digest(value))
            if not listening or len(heard) != shown.answers + 1:
                continue
            # LangGraph hands an answer for the task's first interrupt to its later ones too.
            revision = shown.revision if shown.interrupt_id in addressed or not by_id else 1
            try:
                dated = isinstance(value, dict) and "revision" in value
                if not (by_id or dated) and heard[-1] in (*heard[:-1], *_heard_nearby(ledger, request)):
                    raise Conflict(_ECHO.format(request.revision))
                person = Person(place.requester, operator=ledger.settings.auth == "local")
                answer = Answer(request.id, value, revision, read=request)
                [request] = ledger.decide(person, [answer], "resume", claim=claim, tool=tool)
            except (Invalid, Conflict, Forbidden) as refusal:
                error, request = str(refusal), ledger.find(request.id) or request
            if request.status != "pending":
                if "|" in place.task and not by_id:
                    request = _remember(ledger, request, shown.but(bare=tuple(heard)))
                return request
    except GraphInterrupt as paused:
        showing = Shown(
            task=place.task, interrupt_id=paused.args[0][0].id, revision=request.revision, answers=len(heard)
        )
        if showing != shown:
            _remember(ledger, request, showing)
        raise


def _remember(ledger: Ledger, request: Request, shown: Shown) -> Request:
    return ledger.change(request.id, lambda stored: stored.but(shown=shown))


def _heard_nearby(ledger: Ledger, request: Request) -> list[str]:
    """A bare answer stays with the outermost task, so a sub-agent's later requests can hear it again."""
    root, nested, _ = request.task.partition("|")
    others = ledger.of_thread(request.thread_id, get_args(Status)) if nested else []
    return [answer for other in others if other.task.startswith(f"{root}|") for answer in other.shown.bare]
