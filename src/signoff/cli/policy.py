"""`signoff policy`: check a file, explain or test calls, replay a draft, and suggest rules."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from signoff.cli.api import Api
from signoff.cli.project import Project
from signoff.cli.terminal import (
    AsJson,
    count,
    duration,
    field,
    parse_pairs,
    print_json,
    say,
    table,
)
from signoff.core.escaping import to_json, visible
from signoff.errors import Conflict, Invalid, NotFound, SignoffError

if TYPE_CHECKING:
    from signoff.core.request import Args, Verdict
    from signoff.policy.history import Overruled
    from signoff.policy.rules import Policy
    from signoff.policy.suggest import Advice, Candidate, Skipped

app = typer.Typer(help="Check a policy, and see what it would do.", no_args_is_help=True)

_OBSERVED = ", only observed"
_EFFECTS = {"allow": "it runs at once", "ask": "it waits for a person", "deny": "it never runs"}


@app.command()
def check(
    file: Annotated[Path | None, typer.Argument(help="Default: the policy in use.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Validate a policy, and warn of rules that cannot work as written.

    It warns of a rule that matches no tool, reads an argument that the tool lacks, expires before it
    escalates, or allows a command, query, path, address or URL by a pattern. It finds a rule that is hidden
    by an unconditional rule, the same condition or a wider numeric bound, but does not reason about other
    CEL. It also checks the names that are notified against the settings.
    """
    from signoff.notify.routes import check_routes
    from signoff.policy.rules import load_policy

    project = Project()
    policy = load_policy(file or project.settings.policy)
    check_routes(policy, project.settings)
    warnings = project.warnings_about(policy, file)
    if as_json:
        print_json({"rules": len(policy.rules), "default": policy.default, "warnings": warnings})
    else:
        for agent, own in policy.agents.items():
            if own.tools is not None:
                say(f"deny   any call by {agent}{' but of ' * bool(own.tools)}{', '.join(own.tools)}")
        for position, rule in enumerate(policy.rules):
            name = f"{rule.name}: " if rule.name else ""
            words = _one_line(policy.numbered(position))
            say(f"{rule.effect:5}  {name}{words}{_OBSERVED * policy.observes(rule)}")
        say(f"{policy.default:5}  any other call{_OBSERVED * policy.observes(None)}")
        for warning in warnings:
            say(f"Warning: {_one_line(warning)}", "yellow")
        say(f"The policy is valid: {count(len(policy.rules), 'rule')}, {count(len(warnings), 'warning')}.")
    if strict and warnings:
        raise typer.Exit(1)


@app.command()
def explain(
    tool: Annotated[str, typer.Argument(help="The tool's name.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="The arguments that the rules read.")
    ] = None,
    file: Annotated[Path | None, typer.Option("--policy", help="Default: the policy in use.")] = None,
    requester: Annotated[str, typer.Option(help="Who makes the call.")] = "local",
    agent: Annotated[str, typer.Option(help="The graph's id, or the account that calls.")] = "",
    role: Annotated[list[str] | None, typer.Option(help="A role of the requester. Repeatable.")] = None,
    fact: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A fact of the preview. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say which rule a call would meet, and what that rule asks for. Nothing runs."""
    from signoff.core.limits import untext
    from signoff.policy.rules import load_policy

    project, given = Project(), parse_pairs(arguments or ())
    facts = {key: untext(text, {"type": "number"}) for key, text in parse_pairs(fact or ()).items()}
    scope = {"facts": facts, "roles": [name.strip().lower() for name in role or ()], "agent": agent.strip()}
    policy = load_policy(file or project.settings.policy)
    verdict, args, missing = _judge(project, policy, tool, given, requester, **scope)
    if as_json:
        told = verdict.model_dump(include={"reason", "would_have"}) | {"plan": verdict.plan}
        print_json({"rule": verdict.rule, **told, **verdict.terms, "args": args, "missing": missing})
        return
    field("Rule", verdict.explained)
    if verdict.would_have:
        field("Observed", f"if it were enforced, {_EFFECTS[verdict.would_have]}")
    field("Effect", f"{verdict.effect}: {_EFFECTS[verdict.effect]}", "bold")
    if verdict.effect == "ask":
        _terms(verdict)
    for charge in verdict.charges:
        field("Budget", f"{charge.words}; past it, {_EFFECTS[charge.over]}")
    if not verdict.plan:
        field("In a plan", "refused")
    field("Judged on", args)
    if missing:
        field("Not given", ", ".join(missing))


def _judge(
    project: Project, policy: "Policy", name: str, given: "Args", requester: str, **scope: Any
) -> tuple["Verdict", "Args", list[str]]:
    """The verdict, the arguments as the policy saw them, and the required ones that were left out."""
    from signoff.core import proposals
    from signoff.core.reasons import Why, find
    from signoff.langgraph.trial import argument_names, read_call
    from signoff.policy.lint import NO_RULE_FOR_PLANS

    requester = requester if project.login == "project" else requester.lower()
    scope |= {"sent": given, "self_approval": project.login == "local"}
    agent, named = scope["agent"], [tool for tool in project.tools if tool.name == name]
    fitting = [tool for tool in named if given.keys() <= argument_names([tool])[name].keys()]
    if name == proposals.NAME and not named:
        raise NotFound(f"Name the tool of a step: {NO_RULE_FOR_PLANS}.")
    # The agent's list, or a [tool.NAME], says that a caller has such a tool of its own.
    its_own = (policy.lists_tool(agent, name) and not fitting) or (policy.layout_of(name) and not named)
    if its_own or not policy.may_call(agent, name):
        if agent and not policy.trusts_facts(agent):
            scope["facts"] = {}
        return policy.judge(name, given, requester, {}, **scope), given, []
    if not named:
        names = ", ".join(sorted({tool.name for tool in project.tools}))
        raise NotFound(f"There is no tool {name} behind the gate. There are: {names}.")
    tool = (fitting or named)[0]  # two graphs may each have a tool of this name
    args, missing = read_call(tool, given)
    hints = (tool.metadata or {}).get("hints", {})
    verdict = policy.judge(name, args, requester, hints, **scope)
    if missing and find(verdict.rule, Why.rule_failed):
        raise Invalid(f"Give {', '.join(missing)} too: {verdict.rule}.")
    return verdict, args, missing


@app.command()
def test(
    table: Annotated[Path, typer.Argument(metavar="FILE", help="TOML, with a table `case` for each call.")],
    file: Annotated[Path | None, typer.Option("--policy", help="Default: the policy in use.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a table of calls against the verdicts that they should get. Nothing runs."""
    from signoff.core.reasons import Why, find
    from signoff.policy.cases import load_cases
    from signoff.policy.rules import load_policy

    project, cases = Project(), load_cases(table)
    policy, results = load_policy(file or project.settings.policy), []
    for number, case in enumerate(cases, start=1):
        try:
            scope = case.scope(policy)
            verdict = _judge(project, policy, case.tool.strip(), case.args, case.requester, **scope)[0]
            rule, problems = verdict.rule, case.mismatches(policy, verdict)
        except (Invalid, NotFound) as error:
            rule, problems = None, [str(error)]
        results.append(
            {
                "case": number,
                **case.model_dump(include={"name"}, exclude_none=True),
                "tool": case.tool,
                "rule": rule,
                "problems": problems,
            }
        )
        if problems and not as_json:
            by = f", by {rule}" if rule else ""
            if rule and find(rule, Why.rule_failed):
                by = f", because {rule}. Does the case give the args and facts that this rule reads?"
            say(f"case {number} ({case.name or case.tool}): {'; '.join(problems)}{_one_line(by)}", "red")
    if as_json:
        print_json(results)
    if failed := sum(bool(result["problems"]) for result in results):
        raise SignoffError(f"{failed} of {count(len(cases), 'case')} failed.")
    if not as_json:
        say(f"{count(len(cases), 'case')} passed.")


@app.command()
def reload(
    drop_all_rules: Annotated[
        bool, typer.Option("--drop-all-rules", help="Accept a file that has no rules.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Have the server at SIGNOFF_URL read its policy file again. Needs the role admin."""
    with Api() as api:
        try:
            policy = api.post("/api/policy/reload", {"drop_all_rules": drop_all_rules})
        except Conflict as error:
            raise Conflict(f"{error} If you mean that, add --drop-all-rules.") from None
    if as_json:
        print_json(policy)
    else:
        say(f"Version {policy['version']} is in force: {count(len(policy['rules']), 'rule')}.")


def _one_line(text: str) -> str:
    """A rule with no name is called by its condition, which may be written on several lines."""
    return " ".join(line.strip() for line in text.split("\n"))


def _terms(verdict: "Verdict") -> None:
    field("Risk", verdict.risk + (", cannot be undone" if verdict.irreversible else ""))
    own = "the requester may be one" if verdict.self_approval else "not from the requester"
    anyone = f"{count(verdict.approvals, 'approval')} from the role {' or '.join(verdict.roles)}"
    seats = " and ".join(f"{count(n, 'approval')} from the role {role}" for role, n in verdict.seats.items())
    field("Needs", f"{seats or anyone}; {own}")
    field("Decisions", ", ".join(verdict.decisions) + ("; then a confirm step" if verdict.confirm else ""))
    if verdict.escalate_after:
        field("Escalates", f"after {duration(verdict.escalate_after)}, to {', '.join(verdict.escalate_to)}")
    field("Expires", f"after {duration(verdict.expires_after)}")


@app.command()
def replay(file: Annotated[Path, typer.Argument(help="The draft policy.")], as_json: AsJson = False) -> None:
    """Run a draft over the recorded calls: the reviews it saves or adds, and the rejections it loses.

    It takes each call as the model first made it. Budgets start empty, and today's accounts give the roles.
    """
    from signoff.identity.accounts import Accounts
    from signoff.policy import replay as replaying
    from signoff.policy.rules import load_policy

    draft, db = load_policy(file), Project().database()
    found = replaying.replay(draft, db, {person.name: person.own_roles for person in Accounts(db).everyone()})
    if as_json:
        print_json(asdict(found))
        return
    calls, saved = count(found.calls, "recorded call"), count(found.saved, "review")
    say(f"Over {calls}, the draft saves {saved} and adds {found.added}.")
    if found.erased:
        say(f"This leaves out {count(found.erased, 'erased call')}, whatever people decided there.")
    if total := (seen := found.observed).allow + seen.ask + seen.deny:
        say(
            f"Of {count(total, 'observed call')}, it would run {seen.allow}, deny {seen.deny} and ask about "
            f"{seen.ask}, at most {seen.busiest_day} on one day. Running them showed nobody's approval."
        )
    if found.changes:
        rows = ((str(c.calls), c.agent, c.tool, c.was, c.now, c.rule) for c in found.changes)
        table(("Calls", "Agent", "Tool", "Was", "Now", "By"), rows)
    _overruled("rejected", found.rejected)
    _overruled("edited or answered", found.amended)


def _overruled(what: str, calls: "list[Overruled]") -> None:
    headline = f"It would have let through {count(len(calls), 'call')} that a person {what}"
    say(f"{headline}{':' if calls else '.'}", "bold red" if calls else "")
    for call in calls:
        say(f"{call.id}  {_whose(call)}, allowed by {call.rule}")
        field("Arguments", call.args, indent=2)
        field(f"{call.decision} by {call.by}", call.message or "no reason given", indent=2)


@app.command()
def suggest(
    file: Annotated[Path | None, typer.Option("--policy", help="Default: the policy in use.")] = None,
    tolerance: Annotated[
        float, typer.Option(min=0.01, max=10, help="The rules must show that under this % would be refused.")
    ] = 5,
    draft: Annotated[
        bool, typer.Option("--draft", help="Print the whole policy, with the rules in.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Propose rules with budgets, from what people have decided. Nothing is applied."""
    from signoff.identity.accounts import Accounts
    from signoff.policy import drafting, history
    from signoff.policy import suggest as suggesting
    from signoff.policy.rules import load_policy

    if not tolerance > 0:  # NaN passes the option's own range
        raise typer.BadParameter("must be a number", param_hint="--tolerance")
    project = Project()
    policy, db = load_policy(file or project.settings.policy), project.database()
    roles = {person.name: person.own_roles for person in Accounts(db).everyone()}
    advice = suggesting.suggest(policy, history.read(db, roles, suggesting.LATEST), tolerance / 100)
    advice.erased = history.erased(db)
    if as_json:
        print_json({**asdict(advice), "later_from": advice.later_from and advice.later_from.isoformat()})
        return
    rules = [(one.above, _comment(*_evidence(one)) + one.toml) for one in advice.suggestions]
    if draft:
        print(drafting.text_with_rules(policy, rules), end="")
        return
    print(_comment(*_summary(advice)))
    for above, toml in rules:
        place = f"right above {policy.label(above - 1)}" if above else "at the end of the policy"
        print(_comment(f"Paste this {place}. Higher up, it could hide a stricter rule.") + toml)
    for one in advice.withheld:
        print(_comment(f"No rule for {_whose(one)}: a condition was tried, but {one.withheld}."), end="")
        print(_comment(*_let_through(one)) if one.let_through else "", end="")
    for skipped in advice.skipped:
        print(_comment(f"No rule for {_whose(skipped)} under {skipped.rule}: {skipped.why}."), end="")


def _whose(one: "Overruled | Candidate | Skipped") -> str:
    return f"{one.tool} by {one.agent}" if one.agent else one.tool


def _comment(*lines: str) -> str:
    """All that `suggest` prints is TOML, so its evidence goes into comments."""
    return "".join(f"# {visible(line)}\n" for line in lines)


def _summary(advice: "Advice") -> Iterator[str]:
    if advice.erased:
        yield f"This leaves out {count(advice.erased, 'erased call')}, whatever people decided there."
    if advice.observed:
        yield f"This leaves out {count(advice.observed, 'observed call')}, which nobody has approved."
    if advice.later_from is None:
        yield f"Nothing is suggested: people have not decided any {'other ' * bool(advice.erased)}call yet."
        return
    since = f"{advice.later_from:%Y-%m-%d %H:%M %Z}"
    yield f"From {count(advice.decisions, 'decided call')}: learned before {since}, and scored from then on."
    if advice.suggestions:
        rules, saved = count(len(advice.suggestions), "rule"), sum(one.saved for one in advice.suggestions)
        yield f"{rules} would have saved {saved} of the {count(advice.later_reviews, 'later review')}."
        yield "Nothing is applied. Rule numbers are today's; --draft prints the policy with these in place."
    else:
        yield "Nothing is suggested."


def _evidence(one: "Candidate") -> Iterator[str]:
    learned, tested = count(one.learned_from, "approval"), count(one.tested_on, "later decision")
    yield f"Learned from {learned}, and tested on {tested}."
    if not one.alone:
        yield "These show the tolerance only together with the decisions on the other conditions."
    yield f"It would have saved {count(one.saved, 'review')}, with {one.past_budget} more past its budget."
    if one.takes_all and one.above:
        taken = _whose(one) if one.agent else "this tool"
        yield f"It takes every call of {taken} from the rule below it, which you may then not need."
    if one.free:
        yield f"It does not look at: {', '.join(one.free)}."
    yield from _let_through(one)


def _let_through(one: "Candidate") -> Iterator[str]:
    calls, end = one.let_through, ":" if one.let_through else "."
    yield f"It would have let through {count(len(calls), 'call')} that a person refused{end}"
    for call in calls:
        yield f"  {call.id}  {to_json(call.args)}"
        reason = to_json(call.message) if call.message else "no reason given"
        yield f"    {call.decision} by {call.by}: {reason}"
