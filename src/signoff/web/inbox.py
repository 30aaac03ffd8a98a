"""The inbox: its page, the fragments that keep it live, and the two steps that only it takes."""

import json
from typing import Annotated, Literal, get_args
from urllib.parse import urlencode

from fastapi import Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field, StrictInt

from signoff.core import review
from signoff.core.limits import check_limits
from signoff.core.request import Args, Decision, Person, Risk, Status, same
from signoff.core.request import Request as Held
from signoff.deployment import Signoff
from signoff.errors import Invalid, StaleRevision
from signoff.ledger import listing
from signoff.ledger.ledger import Answer
from signoff.web import cards, forms
from signoff.web.rendering import render
from signoff.web.routing import Deployment, Me, new_router

router = new_router(prefix="/inbox", tags=["Signoff pages"])

PAGE = 25
HISTORY: list[Status] = [status for status in get_args(Status) if status != "pending"]


class Filters(BaseModel):
    status: Status | Literal["", "history"] = ""  # empty: all that waits for a person
    tool: str = ""
    risk: Risk | Literal[""] = ""
    requester: str = ""
    cursor: str = Field(default="", pattern=r"^[0-9]{0,18}$")

    def query(self, **changes: str) -> str:
        given = {key: value for key, value in {**self.model_dump(), **changes}.items() if value}
        return f"?{urlencode(given)}" if given else ""


class Refresh(Filters):
    shown: cards.Ids = Field(default="", exclude=True)


class Edit(BaseModel):
    revision: StrictInt
    typed: dict[str, str]


class Several(BaseModel):
    type: Literal["approve", "reject"]
    message: str | None = None
    revisions: dict[str, StrictInt] = Field(min_length=1, max_length=cards.MAX_SHOWN)


def _queue(signoff: Signoff, me: Person, filters: Filters, shown: str = "") -> Args:
    requester = filters.requester.strip()
    if signoff.people.login != "project":  # the names of accounts are in lower case
        requester = requester.lower()

    def newest(statuses: list[Status]) -> listing.Page[Held]:
        return listing.list_requests(
            signoff.db,
            me,
            statuses=statuses,
            tool=filters.tool or None,
            risk=filters.risk or None,
            requester=requester or None,
            limit=PAGE,
            cursor=int(filters.cursor or 0),
        )

    page = newest(HISTORY if filters.status == "history" else [filters.status or "pending"])
    # An unknown outcome must not sink under newer requests.
    pinned = [] if filters.status or filters.cursor else newest(["unknown"]).items
    listed = {request.id: request for request in (*pinned, *page.items)}
    gone = cards.visible(signoff, (id for id in shown.split(",") if id not in listed), me)
    people = signoff.people.everyone()
    return {
        "filters": filters,
        "rows": [cards.row(request, me, people) for request in (*listed.values(), *gone)],
        "next_cursor": page.next_cursor,
    }


def _page(request: Request, signoff: Signoff, me: Person, filters: Filters, id: str | None) -> HTMLResponse:
    found = cards.of(signoff, [id or ""], me)
    return render(
        request,
        "inbox.html",
        404 if id and not found else 200,
        me=me,
        asked_for=id,
        cards=found,
        tools=sorted({*listing.tool_names(signoff.db), filters.tool} - {""}),
        history=HISTORY,
        **_queue(signoff, me, filters),
    )


@router.get("", response_class=HTMLResponse)
def inbox(
    request: Request, signoff: Deployment, me: Me, filters: Annotated[Filters, Query()]
) -> HTMLResponse:
    return _page(request, signoff, me, filters, None)


@router.get("/rows", include_in_schema=False)
def rows(request: Request, signoff: Deployment, me: Me, filters: Annotated[Refresh, Query()]) -> HTMLResponse:
    return render(request, "rows.html", **_queue(signoff, me, filters, filters.shown))


@router.get("/cards", include_in_schema=False)
def some_cards(
    request: Request, signoff: Deployment, me: Me, ids: cards.Ids = "", brief: bool = False
) -> HTMLResponse:
    found = cards.of(signoff, ids.split(","), me)
    return render(request, "cards.html", cards=found, brief=brief)


@router.post("/several", include_in_schema=False)
def decide_several(signoff: Deployment, me: Me, several: Several) -> Args:
    """All or nothing, each at the revision that was on screen."""
    for id, revision in several.revisions.items():
        current = signoff.ledger.get(id, me)
        if current.review.revision != revision:  # so that the risk below is that of what gets decided
            raise StaleRevision(f"A request for {current.call.name} has changed. Look again.")
        if cards.needs_its_own_look(current):
            raise Invalid("High-risk requests, confirm steps and questions are decided one at a time.")
    decision = {"type": several.type, "message": several.message}
    answers = [Answer(id, decision, revision) for id, revision in several.revisions.items()]
    return {"decided": len(signoff.ledger.decide(me, answers, "inbox"))}


@router.get("/{id}", response_class=HTMLResponse)
def one_request(
    request: Request, id: str, signoff: Deployment, me: Me, filters: Annotated[Filters, Query()]
) -> HTMLResponse:
    return _page(request, signoff, me, filters, id)


@router.post("/{id}/diff", include_in_schema=False)
def diff(request: Request, id: str, signoff: Deployment, me: Me, edit: Edit) -> HTMLResponse:
    """Show an edit as it would run, with its own facts and risk. Nothing is recorded."""
    old = signoff.ledger.get(id, me)
    review.check_answerable(old, me, edit.revision)
    if "edit" not in review.allowed_decisions(old):
        raise Invalid("This request cannot be edited.")
    changes = forms.read(old, edit.typed)
    check_limits(changes)
    if (edited := signoff.ledger.revise(old, changes)) is None:
        return render(request, "diff.html", new=None)
    new = review.decide(old, me, Decision(type="edit"), signoff.clock(), "inbox", edited)
    # The page sends this text as it is: JavaScript would round a large number on the way through.
    action = {"name": old.call.name, "args": changes}
    decision = json.dumps({"type": "edit", "revision": edit.revision, "edited_action": action})
    changed = [key for key, value in new.call.args.items() if not same(old.call.args.get(key), value)]
    return render(request, "diff.html", old=old, new=new, changed=changed, decision=decision)
