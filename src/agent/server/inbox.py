"""The inbox: its page, the fragments that keep it live, and the two steps that only it takes."""

import json
from typing import Annotated, Literal, get_args
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field, StrictInt

from agent.approvals import queue, rules
from agent.approvals.arguments import check_limits
from agent.approvals.ledger import TOOLS, Answer
from agent.approvals.request import Args, Decision, Person, Risk, Status, now
from agent.approvals.request import Request as Held
from agent.errors import Conflict, Invalid
from agent.server import cards, forms
from agent.server.identity import Me
from agent.server.rendering import render
from agent.server.services import ledger

router = APIRouter(prefix="/inbox", tags=["Signoff pages"])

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


def _queue(me: Person, filters: Filters, shown: str = "") -> Args:
    def newest(statuses: list[Status]) -> queue.Page[Held]:
        return queue.list_requests(
            ledger().db,
            me,
            statuses=statuses,
            tool=filters.tool or None,
            risk=filters.risk or None,
            requester=filters.requester.strip().lower() or None,
            limit=PAGE,
            cursor=int(filters.cursor or 0),
        )

    page = newest(HISTORY if filters.status == "history" else [filters.status or "pending"])
    # An unknown outcome must not sink under newer requests.
    pinned = [] if filters.status or filters.cursor else newest(["unknown"]).items
    listed = {request.id: request for request in (*pinned, *page.items)}
    gone = cards.visible((id for id in shown.split(",") if id not in listed), me)
    people = ledger().people()
    return {
        "filters": filters,
        "rows": [cards.row(request, me, people) for request in (*listed.values(), *gone)],
        "next_cursor": page.next_cursor,
    }


def _page(request: Request, me: Person, filters: Filters, id: str | None) -> HTMLResponse:
    found = [cards.card(one, me, ledger().people()) for one in cards.visible([id or ""], me)]
    return render(
        request,
        "inbox.html",
        404 if id and not found else 200,
        me=me,
        asked_for=id,
        cards=found,
        tools=sorted({*TOOLS, filters.tool} - {""}),
        history=HISTORY,
        **_queue(me, filters),
    )


@router.get("", response_class=HTMLResponse)
def inbox(request: Request, me: Me, filters: Annotated[Filters, Query()]) -> HTMLResponse:
    return _page(request, me, filters, None)


@router.get("/rows", include_in_schema=False)
def rows(request: Request, me: Me, filters: Annotated[Refresh, Query()]) -> HTMLResponse:
    return render(request, "rows.html", **_queue(me, filters, filters.shown))


@router.get("/cards", include_in_schema=False)
def some_cards(request: Request, me: Me, ids: cards.Ids = "", brief: bool = False) -> HTMLResponse:
    people = ledger().people()
    found = [cards.card(one, me, people) for one in cards.visible(ids.split(","), me)]
    return render(request, "cards.html", cards=found, brief=brief)


@router.post("/several", include_in_schema=False)
def decide_several(me: Me, several: Several) -> Args:
    """All or nothing, each at the revision that was on screen."""
    for id, revision in several.revisions.items():
        current = ledger().get(id, me)
        if current.revision != revision:  # so that the risk below is that of what gets decided
            raise Conflict(f"A request for {current.name} has changed. Look again.")
        if cards.needs_its_own_look(current):
            raise Invalid("High-risk requests, confirm steps and questions are decided one at a time.")
    decision = {"type": several.type, "message": several.message}
    answers = [Answer(id, decision, revision) for id, revision in several.revisions.items()]
    return {"decided": len(ledger().decide(me, answers, "inbox"))}


@router.get("/{id}", response_class=HTMLResponse)
def one_request(request: Request, id: str, me: Me, filters: Annotated[Filters, Query()]) -> HTMLResponse:
    return _page(request, me, filters, id)


@router.post("/{id}/diff", include_in_schema=False)
def diff(request: Request, id: str, me: Me, edit: Edit) -> HTMLResponse:
    """Show an edit as it would run, with its own facts and risk. Nothing is recorded."""
    old = ledger().get(id, me)
    rules.check_answerable(old, me, edit.revision)
    if "edit" not in rules.allowed_decisions(old) or (tool := TOOLS.get(old.name)) is None:
        raise Invalid("This request cannot be edited.")
    changes = forms.read(old, edit.typed)
    check_limits(changes)
    if (call := tool.revise(old, changes)) is None:
        return render(request, "diff.html", new=None)
    verdict = ledger().judge(old.name, call, old.requester, old.hints)
    new = rules.decide(old, me, Decision(type="edit"), now(), "inbox", (call, verdict))
    # The page sends this text as it is: JavaScript would round a large number on the way through.
    action = {"name": old.name, "args": changes}
    decision = json.dumps({"type": "edit", "revision": old.revision, "edited_action": action})
    changed = [key for key in new.args if json.dumps(old.args.get(key)) != json.dumps(new.args[key])]
    return render(request, "diff.html", old=old, new=new, changed=changed, decision=decision)
