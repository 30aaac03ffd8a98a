"""A request as the pages draw it: a row in the queue, or a card in the inbox and the chat's dialog."""

from collections.abc import Iterable, Sequence
from typing import Annotated

from fastapi import Query

from agent.approvals import payload, queue, rules
from agent.approvals.request import Args, Person, Request
from agent.server import forms
from agent.server.services import ledger

MAX_SHOWN = 100
# The requests that a page has on screen. It keeps them in place, so it needs their state too.
Ids = Annotated[str, Query(pattern=r"^[0-9a-f,]*$", max_length=33 * MAX_SHOWN)]


def visible(ids: Iterable[str], me: Person) -> list[Request]:
    found = (ledger().find(request_id) for request_id in dict.fromkeys(ids) if request_id)
    return [request for request in found if request and rules.may_see(request, me)]


def needs_its_own_look(request: Request) -> bool:
    """Whether a request is kept out of a decision on several at once."""
    return request.risk == "high" or request.is_question or any(v.confirm for v in request.verdicts)


def row(request: Request, me: Person, people: Sequence[Person]) -> Args:
    view = payload.view(request, me, people)
    mine = request.status == "pending" and view["may_decide"]
    voted = me.name in view["approvers"]
    return {
        **view,
        "version": f"{request.status}.{request.revision}.{len(request.decisions)}.{view['escalated']:d}",
        "voted": voted,
        "my_turn": mine and not voted,
        "in_bulk": mine and not voted and not needs_its_own_look(request),
    }


def card(request: Request, me: Person, people: Sequence[Person]) -> Args:
    events = queue.list_events(ledger().db, me, request_id=request.id, limit=200)
    return {
        **row(request, me, people),
        "fields": forms.fields_of(request),
        "events": events.items,
        "more_events": events.next_cursor is not None,
    }
