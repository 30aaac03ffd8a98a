"""Figures over the whole ledger: the report on a range of days, and the totals for monitoring."""

import json
import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import Any, get_args

from pydantic import with_config
from sqlalchemy import func, select

from signoff.core.descriptions import DOCUMENTED
from signoff.core.reasons import Why
from signoff.core.request import DECISIONS, Request, Status
from signoff.errors import Invalid
from signoff.ledger.database import Database
from signoff.ledger.plans import IS_A_CALL
from signoff.ledger.summaries import Outcome
from signoff.ledger.tables import requests, summaries

OUTCOMES: tuple[str, ...] = get_args(Outcome)
ALWAYS = 20  # approvals, with no refusal, before a rule counts as always approved
_WAITS = (60, 300, 900, 3600, 4 * 3600, 86400)
_EPOCH = date(1970, 1, 1)

Counts = dict[str, int]


@with_config(DOCUMENTED)
@dataclass(frozen=True)
class Waits:
    decided: int
    """How many waits a decision ended."""
    median: float | None
    """Their median, in seconds."""
    p90: float | None
    """Their 90th percentile, in seconds."""


@with_config(DOCUMENTED)
@dataclass(frozen=True)
class ToolRow:
    tool: str
    """The tool's name."""
    calls: int
    """How many calls were made."""
    outcomes: Counts
    """Each call counted once, as `allowed`, `granted`, `approved`, `edited`, `rejected`, `answered`,
    `expired`, `cancelled`, `denied` or `pending`."""
    failed: int
    """How many of those that were let run have failed."""
    unknown: int
    """How many of them have an unknown outcome."""
    waits: Waits
    """The time from a request's opening to the decision that ended its wait."""
    saved_by_budgets: int
    """How many ran unasked under a rule with a budget."""
    saved_by_grants: int
    """How many ran unasked under a grant."""
    past_budget: int
    """How many were asked about because a budget had run out."""


@with_config(DOCUMENTED)
@dataclass(frozen=True)
class AgentRow:
    agent: str
    """The agent. It is empty for graphs that no server runs."""
    total: ToolRow
    """Its figures over all tools."""
    tools: list[ToolRow]
    """The same for each of its tools."""


@with_config(DOCUMENTED)
@dataclass(frozen=True)
class DayRow:
    day: date
    """The day, in UTC."""
    outcomes: Counts
    """That day's calls, by outcome."""


@with_config(DOCUMENTED)
@dataclass(frozen=True)
class WaitRow:
    under: int | None
    """The upper bound in seconds, or null for the last row. Each row starts where the one before ends."""
    decided: int
    """How many decisions took that long."""


@with_config(DOCUMENTED)
@dataclass(frozen=True)
class ReviewerRow:
    reviewer: str
    """The person's name."""
    decisions: int
    """Their own decisions, answers to questions included. A call under their grant is not one."""
    types: Counts
    """The same, by type."""


@with_config(DOCUMENTED)
@dataclass(frozen=True)
class RuleRow:
    tool: str
    """The tool that it asked about."""
    rule: str
    """The rule."""
    approved: int
    """How many calls were approved as they were."""
    refused: int
    """How many were edited, rejected or answered."""
    expired: int
    """How many expired."""
    always_approved: bool
    """Whether it has at least 20 approvals and no refusal."""
    agent: str = ""
    """The agent whose calls these were."""


@with_config(DOCUMENTED)
@dataclass(frozen=True)
class Report:
    since: date | None
    """The first day that was asked for."""
    until: date | None
    """The last day that was asked for."""
    total: ToolRow
    """The figures over all tools."""
    tools: list[ToolRow]
    """The same for each tool, over all agents."""
    days: list[DayRow]
    """The calls of each day."""
    waits: list[WaitRow]
    """Decisions, by how long they took."""
    reviewers: list[ReviewerRow]
    """The load on each reviewer."""
    rules: list[RuleRow]
    """What came of each rule that asked."""
    agents: list[AgentRow] = field(default_factory=list)
    """The figures of each agent."""


def report(db: Database, since: str = "", until: str = "", agent: str = "") -> Report:
    """On the calls that were made on these days, both included, in UTC. Raises `Invalid`."""
    first, last = _date(since, "since"), _date(until, "until")
    if first and last and last < first:
        raise Invalid.about("until", Why.until_before_since())
    row = summaries.c
    within = [row.day >= (first - _EPOCH).days] if first else []
    within += [row.day <= (last - _EPOCH).days] if last else []
    with db.read() as connection:
        if agent := agent.strip().lower():
            names = connection.scalars(select(row.agent).distinct())
            within.append(row.agent.in_([name for name in names if name.lower() == agent]))

        def counted(*columns: Any) -> Sequence[Any]:
            query = select(*columns, func.count().label("calls")).where(*within).group_by(*columns)
            return connection.execute(query).all()

        kinds = counted(
            row.agent, row.tool, row.outcome, row.rule, row.trouble, row.budgeted, row.past_budget, row.votes
        )
        days = counted(row.day, row.outcome)
        decided = select(row.agent, row.tool, row.waited).where(*within, row.waited.is_not(None))
        waits = connection.execute(decided).all()
    every_wait = sorted(one.waited for one in waits)
    agents = [AgentRow(name, _tool("", k, w), _tools(k, w)) for name, k, w in _by("agent", kinds, waits)]
    edges = [0, *(bisect_left(every_wait, bound) for bound in _WAITS), len(every_wait)]
    return Report(
        since=first,
        until=last,
        total=_tool("", kinds, waits),
        tools=_tools(kinds, waits),
        days=_days(days),
        waits=[WaitRow(under, b - a) for under, (a, b) in zip((*_WAITS, None), pairwise(edges), strict=True)],
        reviewers=_reviewers(kinds),
        rules=_rules(kinds),
        agents=sorted(agents, key=lambda one: -one.total.calls),
    )


def _date(text: str, name: str) -> date | None:
    if not (text := text.strip()):
        return None
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        with suppress(ValueError):
            return date.fromisoformat(text)
    raise Invalid.about(name, Why.not_a_day())


def _by(column: str, kinds: Sequence[Any], waits: Sequence[Any]) -> list[tuple[str, list[Any], list[Any]]]:
    """Each value of the column, with its part of both."""
    parts = defaultdict[str, tuple[list[Any], list[Any]]](lambda: ([], []))
    for side, rows in enumerate((kinds, waits)):
        for row in rows:
            parts[getattr(row, column)][side].append(row)
    return [(name, *parts[name]) for name in sorted(parts)]


def _tools(kinds: Sequence[Any], waits: Sequence[Any]) -> list[ToolRow]:
    return sorted((_tool(*part) for part in _by("tool", kinds, waits)), key=lambda one: -one.calls)


def _tool(name: str, kinds: Sequence[Any], decided: Sequence[Any]) -> ToolRow:
    waits = sorted(row.waited for row in decided)

    def share(part: float) -> float | None:
        return round(waits[math.ceil(part * len(waits)) - 1], 1) if waits else None

    outcomes = dict.fromkeys(OUTCOMES, 0)
    for kind in kinds:
        outcomes[kind.outcome] += kind.calls
    return ToolRow(
        tool=name,
        calls=sum(outcomes.values()),
        outcomes=outcomes,
        failed=sum(kind.calls for kind in kinds if kind.trouble == "failed"),
        unknown=sum(kind.calls for kind in kinds if kind.trouble == "unknown"),
        waits=Waits(len(waits), share(0.5), share(0.9)),
        saved_by_budgets=sum(kind.calls for kind in kinds if kind.budgeted and kind.outcome == "allowed"),
        saved_by_grants=outcomes["granted"],
        past_budget=sum(kind.calls for kind in kinds if kind.past_budget),
    )


def _days(found: Sequence[Any]) -> list[DayRow]:
    days = defaultdict[int, Counts](lambda: dict.fromkeys(OUTCOMES, 0))
    for day, outcome, calls in found:
        days[day][outcome] = calls
    return [DayRow(_EPOCH + timedelta(days=day), days[day]) for day in sorted(days)]


def _reviewers(kinds: Sequence[Any]) -> list[ReviewerRow]:
    people = defaultdict[str, Counts](lambda: dict.fromkeys(DECISIONS, 0))
    for kind in kinds:
        for name, decision in json.loads(kind.votes):
            people[name][decision] += kind.calls
    rows = (ReviewerRow(name, sum(types.values()), types) for name, types in people.items())
    return sorted(rows, key=lambda one: (-one.decisions, one.reviewer))


def _rules(kinds: Sequence[Any]) -> list[RuleRow]:
    rules = defaultdict[tuple[str, str, str], Counter[str]](Counter)
    for kind in kinds:
        # An edit is a refusal even if the edited call never ran.
        refused = any(decision != "approve" for _, decision in json.loads(kind.votes))
        if kind.rule and (refused or kind.outcome in ("approved", "expired")):
            rules[kind.tool, kind.rule, kind.agent]["refused" if refused else kind.outcome] += kind.calls
    rows = (
        RuleRow(
            tool,
            rule,
            n["approved"],
            n["refused"],
            n["expired"],
            n["approved"] >= ALWAYS and not n["refused"],
            agent,
        )
        for (tool, rule, agent), n in rules.items()
    )
    return sorted(
        rows, key=lambda one: (not one.always_approved, -one.approved, one.tool, one.rule, one.agent)
    )


def by_status(db: Database) -> dict[str, int]:
    """Of calls. Plans are subtracted, since a count with no condition needs no request's row."""
    every = select(requests.c.status, func.count()).group_by(requests.c.status)
    plans = select(requests.c.status, -func.count()).where(~IS_A_CALL).group_by(requests.c.status)
    counts = dict.fromkeys(get_args(Status), 0)
    with db.read() as connection:
        for status, number in connection.execute(every.union_all(plans)):
            counts[status] += number
    return counts


def by_agent_and_tool(db: Database) -> Sequence[Any]:
    """Rows of `agent`, `tool`, `status`, `calls`, `decided` and `waited`, by their first calls."""
    keys, waited = (summaries.c.agent, summaries.c.tool, requests.c.status), requests.c.waited
    figures = (
        func.count().label("calls"),
        func.count(waited).label("decided"),
        func.sum(waited).label("waited"),
    )
    query = select(*keys, *figures).join_from(requests, summaries, summaries.c.id == requests.c.id)
    with db.read() as connection:
        return connection.execute(query.group_by(*keys).order_by(func.min(requests.c.seq))).all()


def observed(db: Database) -> dict[str, int]:
    """How many calls would have been asked about or denied, if their rules were enforced."""
    query = select(requests.c.would_have, func.count()).where(requests.c.would_have.is_not(None))
    with db.read() as connection:
        rows = connection.execute(query.group_by(requests.c.would_have))
        return {"ask": 0, "deny": 0} | {row[0]: row[1] for row in rows}


def oldest_pending(db: Database, at: datetime) -> float:
    """Its age in seconds, or 0."""
    query = select(requests.c.body).where(requests.c.status == "pending").order_by(requests.c.seq).limit(1)
    with db.read() as connection:
        body = connection.scalar(query)
    return (at - Request.model_validate_json(body).created_at).total_seconds() if body else 0.0


def decision_times(db: Database, bounds: Sequence[float]) -> tuple[float, list[float]]:
    """The sum of the waits for a decision, and how many lie within each bound, then in all."""
    waited = requests.c.waited
    within = [func.count(waited).filter(waited <= bound) for bound in bounds]
    query = select(func.sum(waited), *within, func.count(waited)).where(IS_A_CALL)
    with db.read() as connection:
        total, *counts = connection.execute(query).one()
    return float(total or 0), counts


def running_long(db: Database) -> int:
    """How many calls their workers have reported as slow."""
    query = select(requests.c.body).where(requests.c.status == "running")
    with db.read() as connection:
        return sum(Request.model_validate_json(body).execution.slow for body in connection.scalars(query))
