"""The commands that read or decide one request at a time."""

import json
from typing import Annotated, Literal

import typer

from signoff.cli import render
from signoff.cli.client import Client, Json
from signoff.cli.terminal import AsJson, parse_pairs, print_json, say
from signoff.errors import Conflict, Invalid, SignoffError

Id = Annotated[str, typer.Argument(metavar="ID", help="A request's id, or a unique start of it.")]
Revision = Annotated[
    int | None, typer.Option(min=1, help="The revision that you read. Refused if it is stale.")
]


def list_requests(
    status: Annotated[
        str, typer.Option(help="One status, or several with commas.")
    ] = "pending,unknown,running",
    everything: Annotated[bool, typer.Option("--all", help="Every status.")] = False,
    tool: Annotated[str, typer.Option(help="Only this tool.")] = "",
    risk: Annotated[Literal["low", "medium", "high"] | None, typer.Option(help="Only this risk.")] = None,
    requester: Annotated[str, typer.Option(help="Only this person's.")] = "",
    thread: Annotated[str, typer.Option(help="Only this thread's.")] = "",
    limit: Annotated[int, typer.Option(min=1, max=1000, help="Rows on a page.")] = 50,
    cursor: Annotated[str, typer.Option(help="Where the page before ended.")] = "",
    as_json: AsJson = False,
) -> None:
    """List the requests that wait for a person, or are running, newest first."""
    filters = {"tool": tool, "risk": risk, "requester": requester, "thread_id": thread}
    with Client() as client:
        page = client.get(
            "/api/approvals", status="" if everything else status, limit=limit, cursor=cursor, **filters
        )
    if as_json:
        print_json(page)
    elif not page["items"]:
        say("No requests." if everything else "No requests. --all includes those that have ended.")
    else:
        render.queue(page["items"])
        if page["next_cursor"]:
            say(f"There are more: add --cursor {page['next_cursor']}", "dim")


def show(id: Id, as_json: AsJson = False) -> None:
    """Show a request in full: the call, the facts, the decisions and the result."""
    with Client() as client:
        request = client.find(id)
    (print_json if as_json else render.detail)(request)


def approve(
    id: Id,
    revision: Revision = None,
    grant: Annotated[str | None, typer.Option(metavar="JSON", help='Later calls too: {"calls": 20}')] = None,
    as_json: AsJson = False,
) -> None:
    """Approve a request. One that was edited needs --revision."""
    try:
        decision = {"type": "approve", **({} if grant is None else {"grant": json.loads(grant)})}
    except ValueError as error:
        raise Invalid(f"--grant is not JSON: {error}.") from None
    with Client() as client:
        request = _unedited(client.find(id), revision)
        _report(client.decide(request, decision, revision), as_json)


def reject(
    id: Id,
    reason: Annotated[str | None, typer.Option(help="Why. The model is told.")] = None,
    revision: Revision = None,
    as_json: AsJson = False,
) -> None:
    """Reject a request."""
    with Client() as client:
        _report(client.decide(client.find(id), {"type": "reject", "message": reason}, revision), as_json)


def edit(
    id: Id,
    changes: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...", help="The arguments to change.")],
    revision: Revision = None,
    as_json: AsJson = False,
) -> None:
    """Change arguments, and approve the changed call."""
    args = parse_pairs(changes)
    with Client() as client:
        request = _unedited(client.find(id), revision)
        decision = {"type": "edit", "edited_action": {"name": request["name"], "args": args}}
        _report(client.decide(request, decision, revision), as_json)


def respond(id: Id, text: str, revision: Revision = None, as_json: AsJson = False) -> None:
    """Answer a question, or give the model your words in place of a result."""
    with Client() as client:
        _report(client.decide(client.find(id), {"type": "respond", "message": text}, revision), as_json)


def settle(id: Id, outcome: Literal["done", "not_done"], as_json: AsJson = False) -> None:
    """Record whether a call with an unknown outcome happened. Nothing runs."""
    with Client() as client:
        _report(client.settle(client.find(id), outcome), as_json)


def _unedited(request: Json, revision: int | None) -> Json:
    """An id alone stands for the call as first made: its reader may never have seen a later edit."""
    editors = [vote["by"] for vote in request["decisions"] if vote["type"] == "edit"]
    if editors and revision is None and request["status"] == "pending":
        raise Conflict(
            f"{editors[-1]} has edited this call. Read it with `signoff show {render.short_id(request)}`, "
            f"then add --revision {request['revision']}."
        )
    return request


def _report(request: Json, as_json: bool) -> None:
    if as_json:
        print_json(request)
    elif render.needs_confirming(request):
        render.detail(request)
        say(f"To confirm: signoff approve {render.short_id(request)} --revision {request['revision']}")
    elif request["status"] != "denied":
        render.outcome(request)
    if request["status"] == "denied":  # the decision was stored, but a later policy stops the call
        raise SignoffError(f"It will not run: {request['result']}.")
