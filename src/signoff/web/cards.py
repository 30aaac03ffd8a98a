"""A request as the pages draw it: a row in the queue, or a card in the inbox and the chat's dialog."""

from collections.abc import Iterable
from typing import Annotated

from fastapi import Query

from signoff.core import review, views
from signoff.core.request import Args, Person, Request, digest
from signoff.core.views import People
from signoff.deployment import Signoff
from signoff.ledger import listing
from signoff.web import forms

MAX_SHOWN = 100
_MOVING = ("status", "revision", "decisions", "changes", "warning", "escalated")  # a page redraws on these
# The requests that a page has on screen. It keeps them in place, so it needs their state too.
Ids = Annotated[str, Query(pattern=r"^[0-9a-f,]*$", max_length=33 * MAX_SHOWN)]


def visible(signoff: Signoff, ids: Iterable[str], me: Person) -> list[Request]:
    found = (signoff.ledger.find(request_id) for request_id in dict.fromkeys(ids) if request_id)
    return [request for request in found if request and review.may_see(request, me)]


def needs_its_own_look(request: Request) -> bool:
    """Whether a request is kept out of a decision on several at once."""
    return request.risk == "high" or request.is_question or any(v.confirm for v in request.review.verdicts)


def row(request: Request, me: Person, people: People) -> Args:
    view = views.view(request, me, people)
    mine = request.status == "pending" and view["may_decide"]
    voted = me.name in view["approvers"]
    return {
        **view,
        "version": digest(*map(view.get, _MOVING))[:12],
        "voted": voted,
        "my_turn": mine and not voted,
        "in_bulk": mine and not voted and not needs_its_own_look(request),
    }


def card(signoff: Signoff, request: Request, me: Person, people: People) -> Args:
    request = signoff.ledger.refresh(request)
    events = listing.list_events(signoff.db, me, request_id=request.id, limit=200)
    return {
        **row(request, me, people),
        "fields": forms.fields_of(request),
        "events": events.items,
        "more_events": events.next_cursor is not None,
    }


def of(signoff: Signoff, ids: Iterable[str], me: Person) -> list[Args]:
    """The cards of those requests that the person may see."""
    people = signoff.people.everyone()
    return [card(signoff, request, me, people) for request in visible(signoff, ids, me)]
