"""`signoff bulk`: read like requests together, and decide those that were shown."""

from collections import Counter
from typing import Annotated, Literal

import typer

from signoff.cli import render
from signoff.cli.api import Api, Json
from signoff.cli.requests import OfAgent, OfRisk, OfTool, Requester, Since, Text, Until
from signoff.cli.terminal import AsJson, ask, count, field, print_json, say
from signoff.errors import Conflict, Invalid, SignoffError

_PREFIXES = {"about": "({})", "facts": "(fact) {}", "said": "(fact, not verified) {}", "args": "{}"}


def bulk(
    decision: Annotated[
        Literal["approve", "reject"] | None, typer.Argument(help="With none, it only shows the groups.")
    ] = None,
    agent: OfAgent = "",
    tool: OfTool = "",
    risk: OfRisk = None,
    requester: Requester = "",
    q: Text = "",
    since: Since = "",
    until: Until = "",
    group: Annotated[str, typer.Option(metavar="KEY", help="Only this group.")] = "",
    reason: Annotated[str | None, typer.Option(help="Why you reject. Each model is told.")] = None,
    as_json: AsJson = False,
) -> None:
    """Group the requests that wait for you. With a decision, it shows them, asks, and decides those shown.

    You confirm by typing their number. With --json it only shows them. It never decides a plan.
    """
    if as_json and decision:
        raise Invalid("--json only shows. A script decides through POST /api/bulk.")
    given = {"tool": tool, "risk": risk, "requester": requester, "q": q, "since": since, "until": until}
    filters = {key: value for key, value in {**given, "agent": agent, "group": group}.items() if value}
    with Api() as api:
        batch = api.get("/api/bulk", **filters)
        if as_json:
            print_json(batch)
            return
        _show(batch)
        if not (decision and batch["count"]):
            return
        # It asks for the number, so that a "y" which was typed ahead decides nothing.
        if ask(f"To {decision} these {batch['count']}, type their number: ") != str(batch["count"]):
            raise SignoffError("Nothing was decided.")
        body = {"type": decision, "message": reason, "shown": batch["shown"]}
        _report(api.post("/api/bulk", body, timeout=300, **filters))


def _show(batch: Json) -> None:
    for group in batch["groups"]:
        say(f"Group {group['key']}: {count(len(group['members']), 'call')} of {group['tool']}", "bold")
        if group.get("agent"):
            field("Agent", group["agent"], indent=2)
        field("Rule", "; ".join(group["rules"]), indent=2)
        for reason in group.get("reasons", ()):
            field("Reason", reason, indent=2)
        if group["approvals_needed"] > 1:
            field("Needs", f"{group['approvals_needed']} approvals each; yours counts as one", indent=2)
        say("  The same in all", "bold")
        _values(group["same"])
        for member in group["members"]:
            say(f"  {member['id'][:8]}, revision {member['revision']}", "bold")
            _values(member["differs"])
        render.totals(group["totals"], 2)
    say(f"{count(batch['count'], 'request')} in {count(len(batch['groups']), 'group')}.", "bold")
    render.totals(batch["totals"] if len(batch["groups"]) > 1 else [], 0)
    if batch["others"]:
        say(f"Left out: {batch['others']} more, which need a look of their own or do not fit in this batch.")
        say("Plans are never decided in bulk. `signoff review` walks through what is left.", "dim")


def _values(values: Json) -> None:
    for part, label in _PREFIXES.items():
        if part in ("facts", "said"):
            render.facts(values.get(part, {}), label, indent=4)
            continue
        for key, value in values[part].items():
            name = render.FOR if (part, key) == ("about", "for") else key
            field(
                label.format(name), value, "yellow" if (part, key) == ("about", "warning") else "", indent=4
            )


def _report(report: Json) -> None:
    for status, number in Counter(one["status"] for one in report["decided"]).items():
        said = "recorded, and waiting for someone else" if status == "pending" else status
        say(f"{count(number, 'request')}: {said}.")
    if any(one["status"] == "approved" for one in report["decided"]):
        say("Each approved call is checked again as it starts, and may then wait again or be denied.")
    for one in report["left"]:
        say(f"{one['id'][:8]} was left alone. {one['detail']}", "yellow")
    if report["arrived"]:
        say(f"Arrived since, and left alone: {report['arrived']}.", "yellow")
    if report["left"]:
        raise Conflict(f"{count(len(report['left']), 'request')} could not be decided.")
