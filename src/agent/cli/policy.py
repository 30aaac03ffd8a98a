"""`signoff policy`: check a file, explain a call, and replay a draft over the recorded calls."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli import project
from agent.cli.terminal import AsJson, count, duration, field, parse_pairs, print_json, say, table
from agent.errors import Invalid, NotFound
from agent.settings import load_settings

if TYPE_CHECKING:
    from agent.approvals.analysis import Overruled
    from agent.approvals.request import Verdict

app = typer.Typer(help="Check a policy, and see what it would do.", no_args_is_help=True)

_EFFECTS = {"allow": "it runs at once", "ask": "it waits for a person", "deny": "it never runs"}


@app.command()
def check(
    file: Annotated[Path | None, typer.Argument(help="Default: the policy in use.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Validate a policy, and warn of rules that cannot work as written."""
    from agent.approvals.policy import load_policy

    settings = project.load_environment()
    policy = load_policy(file or settings.policy)
    from agent.approvals.lint import find_warnings  # slow, and a bad file has no need of it

    warnings = find_warnings(policy, project.tools(settings))
    if as_json:
        print_json({"rules": len(policy.rules), "default": policy.default, "warnings": warnings})
    else:
        for position, rule in enumerate(policy.rules):
            say(f"{rule.effect:5}  {policy.label(position)}")
        say(f"{policy.default:5}  any other call")
        for warning in warnings:
            say(f"Warning: {warning}", "yellow")
        say(f"The policy is valid: {count(len(policy.rules), 'rule')}, {count(len(warnings), 'warning')}.")
    if strict and warnings:
        raise typer.Exit(1)


@app.command()
def explain(
    tool: str,
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    file: Annotated[Path | None, typer.Option("--policy", help="Default: the policy in use.")] = None,
    requester: Annotated[str, typer.Option(help="Who makes the call.")] = "local",
    as_json: AsJson = False,
) -> None:
    """Say which rule a call would meet, and what that rule asks for. Nothing runs."""
    from agent.approvals.analysis import read_call
    from agent.approvals.policy import FAILED_TO_EVALUATE, load_policy

    settings, given = project.load_environment(), parse_pairs(arguments or ())
    policy = load_policy(file or settings.policy)
    tools = {held.name: held for held in project.tools(settings)}
    if tool not in tools:
        raise NotFound(f"There is no tool {tool}. There are: {', '.join(sorted(tools))}.")
    args, missing = read_call(tools[tool], given)
    hints = (tools[tool].metadata or {}).get("hints", {})
    verdict = policy.judge(tool, args, requester.lower(), hints, self_approval=settings.auth == "local")
    if missing and FAILED_TO_EVALUATE in verdict.rule:
        raise Invalid(f"Give {', '.join(missing)} too: {verdict.rule}.")
    if as_json:
        print_json({**verdict.model_dump(mode="json"), "args": args, "missing": missing})
        return
    field("Rule", verdict.rule)
    field("Effect", f"{verdict.effect}: {_EFFECTS[verdict.effect]}", "bold")
    if verdict.effect == "ask":
        _terms(verdict)
    field("Judged on", args)
    if missing:
        field("Not given", ", ".join(missing))


def _terms(verdict: "Verdict") -> None:
    field("Risk", verdict.risk + (", cannot be undone" if verdict.irreversible else ""))
    own = "the requester may be one" if verdict.self_approval else "not from the requester"
    field(
        "Needs", f"{count(verdict.approvals, 'approval')} from the role {' or '.join(verdict.roles)}; {own}"
    )
    field("Decisions", ", ".join(verdict.decisions) + ("; then a confirm step" if verdict.confirm else ""))
    if verdict.escalate_after:
        field("Escalates", f"after {duration(verdict.escalate_after)}, to {', '.join(verdict.escalate_to)}")
    field("Expires", f"after {duration(verdict.expires_after)}")


@app.command()
def replay(file: Annotated[Path, typer.Argument(help="The draft policy.")], as_json: AsJson = False) -> None:
    """Run a draft over the recorded calls: the reviews it saves or adds, and the rejections it loses."""
    from agent.approvals import analysis
    from agent.approvals.policy import load_policy

    found = analysis.replay(load_policy(file), project.database(load_settings()))
    if as_json:
        print_json(asdict(found))
        return
    calls, saved = count(found.calls, "recorded call"), count(found.saved, "review")
    say(f"Over {calls}, the draft saves {saved} and adds {found.added}.")
    if found.changes:
        rows = ((str(c.calls), c.tool, c.was, c.now, c.rule) for c in found.changes)
        table(("Calls", "Tool", "Was", "Now", "By"), rows)
    _overruled("rejected", found.rejected)
    _overruled("edited or answered", found.amended)


def _overruled(what: str, calls: "list[Overruled]") -> None:
    headline = f"It would have let through {count(len(calls), 'call')} that a person {what}"
    say(f"{headline}{':' if calls else '.'}", "bold red" if calls else "")
    for call in calls:
        say(f"{call.id}  {call.tool}, allowed by {call.rule}")
        field("Arguments", call.args, indent=2)
        field(f"{call.decision} by {call.by}", call.message or "no reason given", indent=2)
