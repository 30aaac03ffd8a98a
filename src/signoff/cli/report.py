"""`signoff report`: the figures of the insights page, from the database or through the server."""

import csv
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from pydantic import TypeAdapter

from signoff.cli.api import Api
from signoff.cli.project import Project
from signoff.cli.terminal import AsJson, count, duration, print_json, say, table
from signoff.core.escaping import cell

if TYPE_CHECKING:
    from signoff.ledger.insights import Report

_KEYS = ("day", "under", "tool", "rule", "reviewer")  # say what a row is about


def report(
    since: Annotated[str, typer.Option(metavar="DATE", help="The first day, such as 2030-01-31. UTC.")] = "",
    until: Annotated[str, typer.Option(metavar="DATE", help="The last day, included.")] = "",
    agent: Annotated[str, typer.Option(help="Only this agent's calls.")] = "",
    format: Annotated[Literal["text", "json", "csv"], typer.Option(help="How to print it.")] = "text",
    as_json: AsJson = False,
    remote: Annotated[bool, typer.Option("--remote", help="Ask SIGNOFF_URL, not the database.")] = False,
) -> None:
    """Report calls by tool and outcome, waits, the load on reviewers, and what budgets and grants saved.

    JSON is what `GET /api/insights` returns. CSV has one figure in each row, in the columns `table`, `day`,
    `under`, `tool`, `rule`, `reviewer`, `figure`, `value` and `agent`. It is UTF-8 with a byte order mark. A
    name in it that a spreadsheet would read as a formula or a number starts with an apostrophe.
    """
    from signoff.ledger import insights

    if remote:
        with Api() as api:
            sent = api.get("/api/insights", since=since, until=until, agent=agent)
        found = TypeAdapter(insights.Report).validate_python(sent)
    else:
        found = insights.report(Project().database(), since, until, agent)
    plain = json.loads(json.dumps(asdict(found), default=str))
    if as_json or format == "json":
        print_json(plain)
    elif format == "csv":
        if not sys.stdout.isatty():
            sys.stdout.write("\ufeff")  # Excel reads a file as UTF-8 only if it starts with a byte order mark
        csv.writer(sys.stdout).writerows([("table", *_KEYS, "figure", "value", "agent"), *_figures(plain)])
    else:
        _text(found)


def _figures(plain: dict[str, Any]) -> Iterator[list[Any]]:
    tables = {name: plain[name] for name in ("tools", "days", "waits", "reviewers", "rules")}
    agents = [
        {**row, "agent": one["agent"]} for one in plain["agents"] for row in (one["total"], *one["tools"])
    ]
    for name, rows in {"total": [plain["total"]], **tables, "agents": agents}.items():
        for row in rows:
            day, under, *names, agent = (row.pop(key, None) or "" for key in (*_KEYS, "agent"))
            for key, value in row.items():
                for figure, number in (value if isinstance(value, dict) else {key: value}).items():
                    yield [name, day, under, *map(cell, names), figure, number, cell(agent)]


def _text(found: "Report") -> None:
    total = found.total
    if not total.calls:
        say("No calls were made on these days.")
        return
    say(f"{count(total.calls, 'call')}, from {found.days[0].day} to {found.days[-1].day} (UTC).", "bold")
    say(
        f"Budgets saved {count(total.saved_by_budgets, 'review')}, and grants {total.saved_by_grants}. "
        f"Past a budget: {total.past_budget}. Expired: {total.outcomes['expired']}."
    )
    outcomes = [name for name, calls in total.outcomes.items() if calls]
    _section(
        "Calls by tool and outcome",
        ("Tool", "Calls", *map(str.title, outcomes)),
        [(t.tool, t.calls, *(t.outcomes[name] for name in outcomes)) for t in found.tools],
    )
    several = len(found.agents) > 1
    _section(
        "Calls by agent",
        ("Agent", "Tool", "Calls", *map(str.title, outcomes)),
        [
            (one.agent or "(no server)", t.tool, t.calls, *(t.outcomes[name] for name in outcomes))
            for one in (found.agents if several else ())
            for t in one.tools
        ],
    )
    _section(
        "Calls that were let run and went wrong",
        ("Tool", "Failed", "Unknown"),
        [(t.tool, t.failed, t.unknown) for t in found.tools if t.failed or t.unknown],
    )
    waits = [(t.tool or "(all)", t.waits) for t in (total, *found.tools) if t.waits.decided]
    _section(
        "Time to a decision",
        ("Tool", "Decided", "Median", "9 in 10 within"),
        [(tool, w.decided, duration(w.median or 0), duration(w.p90 or 0)) for tool, w in waits],
    )
    _section(
        "Load on each reviewer",
        ("Reviewer", "Decisions", "Approve", "Edit", "Reject", "Respond"),
        [(r.reviewer, r.decisions, *r.types.values()) for r in found.reviewers],
    )
    _section(
        "Rules that ask",
        ("Tool", "Rule", "Approved", "Refused", "Expired", "Always approved"),
        [
            (tool, r.rule, r.approved, r.refused, r.expired, "yes" * r.always_approved)
            for r in found.rules
            for tool in [f"{r.tool} by {r.agent}" if several and r.agent else r.tool]
        ],
    )
    saved = [(t.tool, t.saved_by_budgets, t.saved_by_grants, t.past_budget) for t in found.tools]
    _section(
        "Reviews saved",
        ("Tool", "By budgets", "By grants", "Asked past a budget"),
        [row for row in saved if any(row[1:])],
    )


def _section(title: str, headers: tuple[str, ...], rows: list[tuple[object, ...]]) -> None:
    if rows:
        say()
        say(title, "bold")
        table(headers, (map(str, row) for row in rows))
