"""How a request or a plan looks in a terminal."""

from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from signoff.cli.api import Json, is_plan
from signoff.cli.terminal import as_text, count, duration, field, say, table
from signoff.core import diffs

if TYPE_CHECKING:
    from signoff.core.understanding import Understood
from signoff.core.escaping import to_json

FOR = "For, the agent says (not verified)"
_OPEN = ("pending", "approved", "running")
_RISK = {"high": "bold red", "medium": "yellow", "low": "green"}
_STATES = {
    "read_only": ("Only reads", "green"),
    "may_change": ("May make changes", ""),
    "not_understood": ("Not understood. It may do anything. Read all of it.", "yellow"),
    "masked": ("Not read: it holds a secret", "yellow"),
}
_WOULD_HAVE = {"ask": "its rule would have asked", "deny": "its rule would have denied it"}
_OUTCOMES = {
    "approved": "Approved. It runs now.",
    "rejected": "Rejected. It will not run.",
    "answered": "Answered.",
}


def short_id(request: Json) -> str:
    return str(request["id"][:8])


def _time_left(request: Json) -> str:
    """Until it expires, or until its delay ends."""
    if not (at := request["expires_at"] if request["status"] == "pending" else request.get("starts_at")):
        return ""
    seconds = (datetime.fromisoformat(at) - datetime.now(UTC)).total_seconds()
    return duration(max(0, round(seconds)))


def is_under_way(request: Json) -> bool:
    """It is approved, and people can still stop it: a plan that runs, or a call in its delay."""
    return request["status"] == "approved" and bool(is_plan(request) or request.get("starts_at"))


def _state(request: Json) -> str:
    if is_under_way(request):
        return "running" if is_plan(request) else "delayed"
    if request["status"] != "pending":
        return str(request["status"])
    state = "confirm" if request["confirming"] else "question" if request["type"] == "question" else "pending"
    needed = request["approvals_needed"]
    return f"{state} {needed - request['approvals_missing']}/{needed}" if needed > 1 else state


def queue(requests: list[Json]) -> None:
    def row(request: Json) -> tuple[str, ...]:
        what, said = request["description"], request.get("caller_says", {}).get("description")
        if said and what == f"Run {request['name']}":
            what = f"Caller says: “{said}”"
        if is_plan(request) and (steps := request["args"].get("steps")):
            what = f"{count(len(steps), 'step')}: {what}"
        summary = what if len(what) <= 80 else f"{what[:79]}…"
        return (
            short_id(request),
            _state(request),
            request["risk"],
            request.get("agent", ""),
            request["name"],
            request["requester"],
            _time_left(request),
            summary,
        )

    table(("Id", "Status", "Risk", "Agent", "Tool", "From", "Left", "Summary"), map(row, requests))


def detail(request: Json) -> None:
    """The whole request. The call comes last, next to the prompt, where no long text can push it away."""
    say(f"{request['name']}  {request['id']}  revision {request['revision']}", "bold")
    field("Status", _state(request))
    way = {"http": ", over HTTP, and runs the call itself", "mcp": ", over MCP"}.get(
        request.get("via", ""), ""
    )
    field("Requester", request["requester"] + way)
    for label, key in {"Agent": "agent", FOR: "for"}.items():
        if request.get(key):
            field(label, request[key])
    field("Thread", request["thread_id"])
    if request.get("plan_id") and not is_plan(request):
        field("A step of the plan", request["plan_id"])
    if request["prompt"]:
        field("Their message", request["prompt"])
    if request["status"] == "pending":
        field("Expires", f"in {_time_left(request)} ({request['expires_at']})")
    if request.get("starts_at"):
        field("Starts", f"in {_time_left(request)} ({request['starts_at']}), unless it is stopped")
    elif request["status"] == "pending" and request.get("delay"):
        field("Delay", f"{duration(request['delay'])} after its approval")
    for vote in request["decisions"]:
        said = "" if vote["message"] is None else f": {as_text(vote['message'])}"
        said += f", through the grant {vote['grant'][:8]}" if vote.get("grant") else ""
        field(
            "Decision",
            f"{vote['type']} by {vote['by']}, revision {vote['revision']}, {vote['at'][:19]}Z{said}",
        )
    if request.get("erased_at"):
        field("Erased", f"its contents were erased at {request['erased_at']}", "yellow")
    elif request["type"] == "question":
        field("Question", request["question"], "bold")
        field("Takes", _answer_hint(request["answer_schema"]))
    elif is_plan(request):
        _plan(request)
    else:
        _call(request)
    for label, key in {"Undoes": "undoes", "Its undo": "undone_by"}.items():
        if request.get(key):
            field(label, request[key])
    for step in request.get("not_undone", ()):
        group = f" [{step['group']}]" if step["group"] else ""
        field("Not undone", f"{step['tool']}{group}: {step['reason']}", "yellow")
    if request["result"]:
        field("Result", request["result"])
    for change in request.get("changes", ()):
        field("Changed", change, "yellow")
    if request["warning"]:
        field("Warning", request["warning"], "yellow")
    if request["status"] == "unknown":
        say("It may or may not have happened. Check, then settle it as done or not_done.", "bold yellow")
    if request["status"] == "pending" and request["confirming"]:
        what = "plan. It needs" if is_plan(request) else "call. It has not run, and needs"
        say(f"CONFIRM: this is the final {what} approving once more.", "bold yellow")


def _risk(request: Json) -> str:
    undo = ", can be undone" if request.get("undoable") else ""
    return str(request["risk"] + (", cannot be undone" if request["irreversible"] else undo))


def _terms(request: Json) -> None:
    field("Rule", "; ".join(request["rules"]))
    for reason in request.get("reasons", ()):
        field("Reason", reason)
    if would_have := request.get("would_have"):
        field("Observed", _WOULD_HAVE[would_have], "yellow")
    field("Risk", _risk(request), _RISK[request["risk"]])
    if request["status"] == "pending":
        for seats in request.get("seats", ()):
            field("Seats", seats)
        roles = " or ".join(request.get("roles_missing") or request["roles"])
        field("Needs", f"{count(request['approvals_missing'], 'more approval')} from the role {roles}")


def _call(request: Json) -> None:
    _terms(request)
    if request["status"] == "pending" and request.get("grantable"):
        field("Grant", "its rule lets an approval cover later calls too: see --grant")
    field("Summary", request["description"])
    before = {k: v for k, v in request["original_args"].items() if request["args"].get(k, ...) != v}
    says = request.get("caller_says", {})
    sections = {
        "The caller's own words (not verified)": {"description": says["description"]}
        if says.get("description")
        else {},
        "The caller's own facts (not verified)": says.get("facts"),
        "Facts": request["facts"],
        "Hints from the tool's server": request["hints"],
        "Before the edit": before,
        "Arguments": request["args"],
    }
    for title, values in sections.items():
        if values:
            say(title, "bold")
            if title == "Arguments":
                _arguments(values, request.get("layout", {}))
            elif title == "Before the edit":
                _before_the_edit(values, request["args"])
            else:
                facts(values)


def _plan(plan: Json) -> None:
    """Every step, group by group. What they add up to comes last, next to the prompt."""
    groups: dict[str | int, list[Json]] = {}
    for number, step in enumerate(plan["steps"], start=1):
        groups.setdefault(step["group"] or number, []).append({**step, "number": number})
    for group, steps in groups.items():
        if isinstance(group, str):
            say(f"Group {to_json(group)}", "bold")
        for step in steps:
            _step(step, 2 if isinstance(group, str) else 0)
    say(f"In all: {count(len(plan['steps']), 'step')} ({_statuses(plan)})", "bold")
    field("Title", plan["title"])
    kept = Counter(step["tool"] for step in plan["steps"] if step["status"] in (*_OPEN, "done"))
    if kept:
        field("Calls", ", ".join(f"{number} of {tool}" for tool, number in kept.items()))
    totals(plan["totals"], 0)
    _terms(plan)
    if risky := risky_steps(plan):
        say(f"Risky: {count(len(risky), 'step')}", "bold red")
    for number, step in risky:
        field(f"{number}. {step['tool']} ({_risk(step)})", step["args"], "red", indent=2)
    if plan["status"] == "pending" and plan["must_acknowledge"]:
        say("An approval must acknowledge the risky steps, or leave them out.", "bold red")


def risky_steps(plan: Json) -> list[tuple[int, Json]]:
    """With their numbers. Only those that have yet to start."""
    waiting = (
        one for one in enumerate(plan["steps"], start=1) if one[1]["status"] in ("pending", "approved")
    )
    return [(number, step) for number, step in waiting if step["risk"] == "high" or step["irreversible"]]


def _statuses(plan: Json) -> str:
    return ", ".join(f"{n} {status}" for status, n in Counter(s["status"] for s in plan["steps"]).items())


def _step(step: Json, indent: int) -> None:
    """Its arguments take one line and its facts another, or a long plan could not be read."""
    from signoff.core.layout import Layout  # pydantic is slow to import

    say(f"{' ' * indent}{step['number']}. {step['tool']}  {step['status']}  {step['id']}")
    indent += 2
    if step["description"] != f"Run {step['tool']}":
        field("Summary", step["description"], indent=indent)
    parts = {
        "Arguments": Layout(**step["layout"]).apart(step["args"]),
        "Facts": diffs.apart(step["facts"]),
        "The caller says (not verified)": diffs.apart(step["caller_says"]),
    }
    for label, (rest, found) in parts.items():
        if rest:
            field(label, rest, indent=indent)
        for path, fact in found:
            _diff(f"{label}, {path}", fact, indent)
    notes = [
        ("Edited by", ", ".join(step["edited_by"])),
        (
            "Facts",
            not step["checked"] and step["status"] in _OPEN and "not checked until earlier steps have run",
        ),
        ("Starts", step["starts_at"] and f"no sooner than {step['starts_at']}"),
        *(("Changed", change) for change in step["changes"]),
        ("Warning", step["warning"]),
        ("Result", step["result"]),
    ]
    for label, note in notes:
        if note:
            field(label, note, "" if step["status"] == "done" else "yellow", indent=indent)


def totals(found: list[Json], indent: int) -> None:
    several = len({total.get("agent") for total in found}) > 1
    for total in found:
        whose = f" by {total['agent']}" if several and total["agent"] else ""
        amount = " ".join(filter(None, (total["sum"], total["currency"])))
        said = f"{amount} (each from {total['least']} to {total['most']})"
        field(f"Total {total['argument']} of {total['tool']}{whose}", said, "bold", indent=indent)


def facts(values: Json, label: str = "{}", indent: int = 2) -> None:
    rest, found = diffs.apart(values)
    for key, value in rest.items():
        field(label.format(key), value, indent=indent)
    for path, fact in found:
        _diff(label.format(path), fact, indent)


def _diff(label: str, fact: Json, indent: int = 2) -> None:
    counts, *lines = diffs.as_lines(fact)
    field(label, counts, indent=indent)
    for line in lines:
        say(f"{' ' * indent}  | {line}", {"-": "red", "+": "green", "…": "dim"}.get(line[0], ""))


def _arguments(args: Json, layout: Json) -> None:
    from signoff.core.layout import Layout  # pydantic is slow to import

    shown = Layout(**layout)
    rest, found = shown.apart(args)
    for key, value in rest.items():
        field(key, value, "cyan" if key in shown.code else "", indent=2)
        if meaning := shown.understood(args, key):
            _understood(meaning)
    for label, fact in found:
        _diff(label, fact)


def _understood(meaning: "Understood") -> None:
    words, style = ("Every row: no WHERE", "bold red") if meaning.unbounded else _STATES[meaning.state]
    say(f"    {words}", style)
    lists = {
        "Programs": meaning.programs,
        "Redirects write to": meaning.writes,
        "Statements": tuple(map(str.upper, meaning.kinds)),
        "Tables": meaning.tables,
    }
    for label, names in lists.items():
        if names:
            field(label, ", ".join(names), indent=4)


def _before_the_edit(before: Json, args: Json) -> None:
    for key, old in before.items():
        if isinstance(old, str) and isinstance(args.get(key), str) and len(old) > 200:
            _diff(key, diffs.Diff(old, args[key]).as_json(whole=True))
        else:
            field(key, old, indent=2)


def _answer_hint(schema: Json) -> str:
    if "enum" in schema:
        return f"one of {as_text(schema['enum'])}"
    limits = [f"{key} {schema[key]:g}" for key in ("minimum", "maximum") if key in schema]
    return ", ".join([{"boolean": "yes or no", "number": "a number"}.get(schema["type"], "text"), *limits])


def outcome(request: Json) -> None:
    """What a decision that was just stored has led to."""
    if is_plan(request):
        missing = f"Recorded. It needs {count(request['approvals_missing'], 'more approval')}."
        stands = {"pending": missing, "approved": "It is under way."}.get(request["status"], "It has ended.")
        said = f"{stands} Its steps: {_statuses(request)}."
    elif request.get("starts_at"):
        said = f"Approved. It starts in {_time_left(request)}, unless it is stopped."
    elif request.get("plan_id") and request["status"] == "approved":
        said = "Approved. It runs in its turn, once its whole plan is approved."
    elif request["status"] == "pending":
        said = f"Recorded. It has not run, and needs {count(request['approvals_missing'], 'more approval')}."
    else:
        said = _OUTCOMES.get(request["status"]) or f"It is {request['status']}: {request['result']}"
    say(f"{short_id(request)} {request['name']}: {said}")
    if request["warning"]:
        say(request["warning"], "yellow")


def needs_confirming(request: Json) -> bool:
    """The last decision opened the confirm step, and nobody has confirmed yet."""
    return bool(request["status"] == "pending" and request["confirming"] and not request["approvers"])
