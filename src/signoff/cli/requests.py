"""The commands that read or decide one request at a time."""

import json
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import typer

from signoff.cli import render
from signoff.cli.api import Api, Json, is_plan
from signoff.cli.terminal import AsJson, field, parse_pairs, print_json, say
from signoff.core.reasons import Why
from signoff.errors import Conflict, Invalid, SignoffError

Id = Annotated[str, typer.Argument(metavar="ID", help="A request's id, or a unique start of it.")]
Revision = Annotated[
    int | None, typer.Option(min=1, help="The revision that you read. Refused if it is stale.")
]
Text = Annotated[str, typer.Option("--search", "-q", help="Words that a request shows, or its id.")]
DecidedBy = Annotated[str, typer.Option(help="Only those with a decision by this person.")]
Since = Annotated[str, typer.Option(help="Made from this date or time on, such as 2030-01-31 (UTC).")]
Until = Annotated[str, typer.Option(help="Made before this time, or up to the end of this date.")]
OfTool = Annotated[str, typer.Option(help="Only this tool.")]
OfAgent = Annotated[str, typer.Option(help="Only this agent's: a graph's id, or an account that calls.")]
OfRisk = Annotated[Literal["low", "medium", "high"] | None, typer.Option(help="Only this risk.")]
Requester = Annotated[str, typer.Option(help="Only this person's requests.")]


def list_requests(
    status: Annotated[str | None, typer.Option(help="One status, or several with commas.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also the requests that have ended.")] = False,
    agent: OfAgent = "",
    tool: OfTool = "",
    risk: OfRisk = None,
    requester: Requester = "",
    q: Text = "",
    decided_by: DecidedBy = "",
    since: Since = "",
    until: Until = "",
    would_have: Annotated[
        Literal["any", "ask", "deny"] | None,
        typer.Option(help="Only those that an observed rule would have held."),
    ] = None,
    thread: Annotated[str, typer.Option(help="Only this thread's requests.")] = "",
    limit: Annotated[int, typer.Option(min=1, max=1000, help="Rows on a page.")] = 50,
    cursor: Annotated[str, typer.Option(help="Where the page before ended.")] = "",
    as_json: AsJson = False,
) -> None:
    """List the requests that wait, run or are delayed, newest first. A search covers all."""
    search = {"q": q, "decided_by": decided_by, "since": since, "until": until, "would_have": would_have}
    everything = everything or (status is None and any(search.values()))
    by_default = status is None and not everything
    status = "pending,unknown,running,approved" if status is None else status
    filters = {
        "agent": agent,
        "tool": tool,
        "risk": risk,
        "requester": requester,
        "thread_id": thread,
        **search,
    }
    with Api() as api:
        read = partial(api.get, "/api/approvals", status="" if everything else status, **filters)
        page = _without_idle(read, limit, cursor) if by_default else read(limit=limit, cursor=cursor)
    if as_json:
        print_json(page)
    elif not (page["items"] or page["next_cursor"]):
        say("No requests." if everything else "No requests. --all includes those that have ended.")
    else:
        render.queue(page["items"])
        if page["next_cursor"]:
            say(f"There are more: add --cursor {page['next_cursor']}", "dim")


def _without_idle(read: Callable[..., Json], limit: int, cursor: str) -> Json:
    """Approved calls that only wait to start are left out, and take no room on the page."""
    items: list[Json] = []
    while True:
        page = read(limit=limit - len(items), cursor=cursor)
        items += [one for one in page["items"] if one["status"] != "approved" or render.is_under_way(one)]
        if len(items) == limit or not (cursor := page["next_cursor"]):
            return {**page, "items": items}


def show(id: Id, as_json: AsJson = False) -> None:
    """Show a request in full: the call or a plan's steps, the facts, the decisions and the result."""
    with Api() as api:
        request = api.find(id)
    (print_json if as_json else render.detail)(request)


def approve(
    id: Id,
    revision: Revision = None,
    grant: Annotated[
        str | None,
        typer.Option(metavar="JSON", help='Also approve later calls like this one, as in {"calls": 20}.'),
    ] = None,
    preview: Annotated[bool, typer.Option("--preview", help="Only say what --grant would cover.")] = False,
    skip: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Leave out a plan's group, or a step by its id. May be repeated."),
    ] = None,
    acknowledge: Annotated[
        bool, typer.Option("--acknowledge", help="Approve a plan's high-risk and irreversible steps too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Approve a request or a plan. One that was edited, or open at a restore, needs --revision.

    It returns once the decision is stored, and the call runs in the background.
    """
    try:
        wish = None if grant is None else json.loads(grant)
    except ValueError as error:
        raise Invalid(f"--grant is not JSON: {error}.") from None
    if grant is not None and not isinstance(wish, dict):
        raise Invalid('--grant must be an object, such as {"calls": 20}.')
    decision: Json = {"type": "approve"}
    if preview and wish is None:
        raise Invalid("--preview needs --grant.")
    with Api() as api:
        request = _check_seen(api.find(id), revision)
        if is_plan(request):
            decision |= {"skip": skip or [], "acknowledge": acknowledge}
        elif skip:
            raise Invalid("--skip is for a plan, and this request is one call.")
        if wish is not None:
            shown = api.post(f"/api/approvals/{request['id']}/grant-preview", wish)
            decision["grant"] = {"covers": shown["covers"], **wish}
            if not as_json:
                field("The grant", shown["covers"])
            elif preview:
                print_json(shown)
        try:
            if not preview:
                _report(api.decide(request, decision, revision), as_json)
        except Invalid as error:
            if "acknowledge" not in error.fields:
                raise
            raise Invalid(
                "The plan has high-risk or irreversible steps. Read them with "
                f"`signoff show {render.short_id(request)}`, then add --acknowledge, or --skip them."
            ) from None


def reject(
    id: Id,
    reason: Annotated[str | None, typer.Option(help="Why. The model is told.")] = None,
    revision: Revision = None,
    as_json: AsJson = False,
) -> None:
    """Reject a request."""
    with Api() as api:
        _report(
            api.decide(api.find(id, fresh=False), {"type": "reject", "message": reason}, revision), as_json
        )


def edit(
    id: Id,
    changes: Annotated[
        list[str],
        typer.Argument(
            metavar="KEY=VALUE...", help="The arguments to change. Write lists and objects as JSON."
        ),
    ],
    revision: Revision = None,
    as_json: AsJson = False,
) -> None:
    """Change arguments, and approve the changed call."""
    args = parse_pairs(changes)
    with Api() as api:
        request = _check_seen(api.find(id), revision)
        decision = {"type": "edit", "edited_action": {"name": request["name"], "args": args}}
        _report(api.decide(request, decision, revision), as_json)


def respond(
    id: Id,
    text: Annotated[str, typer.Argument(help="Your answer.")],
    revision: Revision = None,
    as_json: AsJson = False,
) -> None:
    """Answer a question, or give the model your words in place of a result."""
    with Api() as api:
        _report(api.decide(api.find(id), {"type": "respond", "message": text}, revision), as_json)


def settle(
    id: Id,
    outcome: Annotated[Literal["done", "not_done"], typer.Argument(help="Whether the call had its effect.")],
    as_json: AsJson = False,
) -> None:
    """Record whether a call with an unknown outcome happened. Nothing runs."""
    with Api() as api:
        _report(api.settle(api.find(id), outcome), as_json)


def cancel(id: Id, as_json: AsJson = False) -> None:
    """Withdraw a request whose call has not started, or stop a plan or a delayed call.

    It is for the requester and admins. Whoever may decide a plan or a delayed call may stop that too.
    """
    with Api() as api:
        _report(api.with_steps(api.post(f"/api/approvals/{api.find(id)['id']}/cancel", {})), as_json)


def retract(id: Id, as_json: AsJson = False) -> None:
    """Take back your approval of a call, or of a plan's steps, that have not started."""
    with Api() as api:
        _report(api.with_steps(api.delete(f"/api/approvals/{api.find(id)['id']}/decision")), as_json)


def undo(id: Id, as_json: AsJson = False) -> None:
    """Ask for the call, or the plan, that reverses one. It is a new request of yours, under the policy."""
    with Api() as api:
        opened = api.with_steps(api.post(f"/api/approvals/{api.find(id)['id']}/undo", {}, timeout=None))
    (print_json if as_json else render.detail)(opened)
    if opened["status"] == "denied":
        raise SignoffError(f"It will not run: {opened['result']}.")


def _check_seen(request: Json, revision: int | None) -> Json:
    """Require --revision after an edit or a restore, which the person may not have seen."""
    editors = [vote["by"] for vote in request["decisions"] if vote["type"] == "edit"]
    editors += [name for step in request.get("steps", ()) for name in step["edited_by"]]
    restored = request.get("restored")
    if (editors or restored) and revision is None and request["status"] == "pending":
        what = "plan" if is_plan(request) else "call"
        news = Why.restored() if restored else f"{editors[-1]} has edited this {what}."
        raise Conflict(
            f"{news} Read it with `signoff show {render.short_id(request)}`, "
            f"then add --revision {request['revision']}."
        )
    return request


def _report(request: Json, as_json: bool) -> None:
    if as_json:
        print_json(request)
    elif render.needs_confirming(request):
        render.detail(request)
        more = " --acknowledge" if request.get("must_acknowledge") else ""
        say(f"To confirm: signoff approve {render.short_id(request)} --revision {request['revision']}{more}")
    elif request["status"] != "denied":
        render.outcome(request)
    if request["status"] == "denied":  # the decision was stored, but a later policy stops the call
        raise SignoffError(f"It will not run: {request['result']}.")
