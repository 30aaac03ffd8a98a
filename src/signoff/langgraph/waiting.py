"""Waits on `interrupt()` until the ledger says that a request is no longer pending."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, get_args

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt, interrupt

from signoff.core import plan_views, views
from signoff.core.execution import Claim
from signoff.core.request import Notes, Person, Request, Status, digest
from signoff.deployment import Signoff
from signoff.errors import Conflict, Forbidden, Invalid
from signoff.langgraph import private
from signoff.langgraph.api import WAKE
from signoff.ledger.ledger import Answer

_ECHO = (
    "The same answer was given before, and LangGraph may be replaying it. "
    'Resume by interrupt id, or add the revision: {{"type": "approve", "revision": {}}}.'
)
_ELSEWHERE = "A resume here decides nothing. Decide at {}"


def first_shown(task: str) -> Notes:
    return Notes(task=task, interrupt_id=_first_interrupt(task), revision=1, answers=0)


def _first_interrupt(task: str) -> str:
    return Interrupt.from_ns(None, task).id


def shown_for(signoff: Signoff, request: Request, error: str | None = None) -> views.Interrupt:
    """The value of the interrupt with which a request waits."""
    steps = signoff.requests.steps(request.id) if request.plan else ()
    if signoff.remote is None:
        return plan_views.interrupt_value(request, steps, signoff.people.everyone(), error)
    value = plan_views.interrupt_value(request, steps, None, error)
    if not request.is_question:
        value["decide_at"] = link = f"{signoff.remote.inbox}/{request.id}"
        value["warning"] = f"{value['warning'] or ''} {_ELSEWHERE.format(link)}".strip()
        value["config"] = dict.fromkeys(value["config"], False)
    return value


def _ask(signoff: Signoff, request: Request, error: str | None = None) -> Any:
    return interrupt(shown_for(signoff, request, error), response_schema=views.response_schema(request))


def for_a_wake_up(signoff: Signoff, request: Request, why: str | None, heard: list[str]) -> NoReturn:
    """Takes no answer as a decision. On a server, those of a resume are recorded before its run starts."""
    value, schema = shown_for(signoff, request, why), views.response_schema(request)
    while True:
        heard.append(digest(interrupt(value, response_schema=schema)))


@contextmanager
def counting_answers(signoff: Signoff, request: Request, task: str, heard: list[str]) -> Iterator[None]:
    """In-process, notes at each pause what is showing and how many answers came before it.

    Without that, an approval that has been retracted would be replayed, and taken for a new one.
    """
    try:
        yield
    except GraphInterrupt as paused:
        [shown] = paused.args[0]
        showing = Notes(
            task=task, interrupt_id=shown.id, revision=shown.value["revision"], answers=len(heard)
        )
        if request.origin.details | showing != request.origin.details:
            signoff.requests.note(request.id, showing)
        raise


def in_process(
    signoff: Signoff, request: Request, task: str, claim: Claim | None, heard: list[str], *, new: bool
) -> Request:
    """Raises LangGraph's interrupt, or returns the request once an answer has decided it.

    LangGraph replays each earlier answer before it gives a new one. Only one that comes after those already
    counted, to a request that was showing, can be a decision. A request may ask again within one pass of its
    task, so the count, `heard`, belongs to the pass.
    """
    ledger = signoff.requests
    person = Person(request.requester, operator=signoff.people.is_operator(request.requester))
    shown, error = request.origin.details, None
    listening = not new and shown.get("task") == task
    addressed = get_config()["configurable"].get(private.RESUME_MAP) or {}
    by_last_id = shown.get("interrupt_id") in addressed
    by_id = by_last_id or _first_interrupt(request.origin.place) in addressed
    with counting_answers(signoff, request, task, heard):
        while True:
            value = _ask(signoff, request, error)
            heard.append(digest(value))
            if value == WAKE:
                error = None
            if value == WAKE or not listening or len(heard) != shown.get("answers", 0) + 1:
                continue
            # LangGraph hands an answer for the task's first interrupt to its later ones too.
            revision = shown.get("revision", 1) if by_last_id or not by_id else 1
            try:
                if signoff.policy.require_id and not by_id:
                    raise Invalid("The policy sets require_id. Send {interrupt_id: decision}.")
                dated = isinstance(value, dict) and "revision" in value
                if not (by_id or dated) and heard[-1] in (*heard[:-1], *_heard_nearby(signoff, request)):
                    raise Conflict(_ECHO.format(request.review.revision))
                answer = Answer(request.id, value, revision, fresh=request)
                [request] = ledger.decide(person, [answer], "resume", claim=claim)
            except (Invalid, Conflict, Forbidden) as refusal:
                error, request = str(refusal), ledger.find(request.id) or request
            if request.status != "pending":
                if "|" in task and not by_id:
                    request = ledger.note(request.id, Notes(bare=heard))
                return request


def _heard_nearby(signoff: Signoff, request: Request) -> list[str]:
    """A bare answer stays with the outermost task, so a sub-agent's later requests can hear it again."""
    root, nested, _ = request.origin.place.partition("|")
    others = signoff.requests.of_conversation(request.origin.conversation, get_args(Status)) if nested else []
    nearby = (other.origin for other in others if other.origin.place.startswith(f"{root}|"))
    return [answer for origin in nearby for answer in origin.details.get("bare", ())]
