"""The commands for what runs unasked, and for stopping it."""

from typing import Annotated

import typer

from signoff.cli.api import Api, Json
from signoff.cli.terminal import AsJson, as_text, count, field, print_json, say, table
from signoff.errors import NotFound

Tool = Annotated[str | None, typer.Argument(help="A name, or a pattern with *. Default: all.")]


def grants(
    revoke: Annotated[str | None, typer.Option(metavar="ID", help="End this grant.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also the latest that have ended.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the standing approvals, or revoke one."""
    with Api() as api:
        found = api.get("/api/grants", ended=everything)
        if revoke is not None:
            prefix = revoke.strip().lower()
            named = [grant["id"] for grant in found["items"] if prefix and grant["id"].startswith(prefix)]
            if len(named) != 1:
                raise NotFound(f"{len(named)} grants in force have an id that starts with {revoke[:60]!r}.")
            found = {"items": [api.delete(f"/api/grants/{named[0]}")]}
    if as_json:
        print_json(found)
        return
    for grant in found["items"]:
        say(f"{grant['id'][:8]}  by {grant['granter']}, used {grant['used']} times", "bold")
        field("Covers", grant["covers"], indent=2)
        if grant.get("agent"):
            field("Agent", grant["agent"], indent=2)
        if grant["until"] and not grant["ended"]:
            field("Until", f"{grant['until'][:19]}Z", indent=2)
        if grant["ended"]:
            field("Ended", grant["ended"], indent=2)
    if not found["items"]:
        say("No grants.")


def budgets(as_json: AsJson = False) -> None:
    """Show what is left of each budget."""
    with Api() as api:
        found = api.get("/api/budgets")
    if as_json:
        print_json(found)
        return
    for budget in found["items"]:
        say(f"{budget['rule']}: {budget['budget']}", "bold")
        table(("For", "Spent", "Left", "Room returns"), map(_pot, budget["pots"]))
    if not found["items"]:
        say("The policy has no budgets.")


def _pot(pot: Json) -> tuple[str, ...]:
    room_at = f"{pot['room_at'][:19]}Z" if pot.get("room_at") else ""
    return "" if pot["by"] is None else as_text(pot["by"]), pot["spent"], pot["left"], room_at


def freeze(
    tool: Tool = None,
    reason: Annotated[str, typer.Option(help="Why. Reviewers see it.")] = "",
    as_json: AsJson = False,
) -> None:
    """Let no matching call start until an admin unfreezes."""
    with Api() as api:
        _show(api.post("/api/freeze", {"tool": "*" if tool is None else tool, "reason": reason}), as_json)


def unfreeze(tool: Tool = None, as_json: AsJson = False) -> None:
    """End a freeze. Approved calls that waited then run."""
    with Api() as api:
        reply = api.delete("/api/freeze", tool=tool)
    if not as_json and (released := reply.get("released")):
        say(f"Released {count(len(released), 'approved call')}: {', '.join(id[:8] for id in released)}.")
    _show(reply, as_json)


def _show(freezes: Json, as_json: bool) -> None:
    if as_json:
        print_json(freezes)
    elif freezes["items"]:
        each = (one for first in freezes["items"] for one in (first, *first.get("again", ())))
        table(("Frozen", "By", "Reason"), ((f["tool"], f["by"], f["reason"]) for f in each))
        for one in freezes["items"]:
            if names := one.get("matches"):
                say(f"{one['tool']} matches {', '.join(names)}.")
            elif names == [] and one["tool"] != "*":
                say(f"{one['tool']} matches no tool that this server knows. Check the spelling.", "yellow")
    else:
        say("Nothing is frozen.")
