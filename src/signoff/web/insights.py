"""The report, as a route and as a page. It counts everyone's requests, so it is for admins and auditors."""

import math
from collections import Counter
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Annotated, NamedTuple

from fastapi import Query, Request
from fastapi.responses import HTMLResponse

from signoff.core.request import Person
from signoff.errors import Forbidden, Invalid
from signoff.ledger import insights
from signoff.ledger.insights import Report
from signoff.web import wording
from signoff.web.language import N_, gettext
from signoff.web.rendering import render
from signoff.web.routing import Deployment, Me, new_router

router = new_router()

_MAX_COLUMNS = 60
# What the plots tell apart, with the outcomes in each.
_SERIES = {
    "allowed": (N_("Allowed by the policy"), ("allowed",)),
    "granted": (N_("Covered by a grant"), ("granted",)),
    "approved": (N_("Approved as it was"), ("approved",)),
    "refused": (N_("Edited, rejected or answered"), ("edited", "rejected", "answered")),
    "expired": (N_("Expired"), ("expired",)),
    "other": (N_("Pending, cancelled or denied"), ("pending", "cancelled", "denied")),
}


class _Column(NamedTuple):
    first: date
    last: date
    outcomes: Counter[str]


def _check_reader(me: Person) -> None:
    if not me.sees_all:
        raise Forbidden(N_("Insights cover everyone's requests, so they need the role admin or auditor."))


@router.get("/api/insights", tags=["Signoff"])
def get_insights(
    signoff: Deployment,
    me: Me,
    since: Annotated[str, Query(description="The first day on which the calls were made, in UTC.")] = "",
    until: Annotated[str, Query(description="The last such day.")] = "",
    agent: Annotated[str, Query(description="Only the calls of this agent.")] = "",
) -> Report:
    """Report on calls, waits, reviewers and rules. It is for admins and auditors.

    A plan's steps count as calls, and the plan itself does not.
    """
    _check_reader(me)
    return insights.report(signoff.db, since, until, agent)


@router.get("/inbox/insights", include_in_schema=False)
def page(
    request: Request, signoff: Deployment, me: Me, since: str = "", until: str = "", agent: str = ""
) -> HTMLResponse:
    _check_reader(me)
    today = signoff.clock().date()
    recent = {days: str(today - timedelta(days=days - 1)) for days in (7, 30)}
    form = {"me": me, "since": since, "until": until, "agent": agent, "recent": recent}
    try:
        report = insights.report(signoff.db, since, until, agent)
    except Invalid as error:
        wrong = {"problems": error.fields, "problem": wording.filter_problem(error)}
        return render(request, "insights.html", error.status, **form, **wrong)
    plots = {"columns": _columns(report), "series": _SERIES, "stack": _stack, "span": _span}
    return render(request, "insights.html", **form, **plots, report=report, problems={})


def _columns(report: Report) -> list[_Column]:
    """One for each day, quiet ones too. Over a long range, several days share one."""
    if not report.days:
        return []
    first, last = report.days[0].day, report.days[-1].day
    days = (last - first).days + 1
    width = math.ceil(days / _MAX_COLUMNS)
    starts = (first + timedelta(days=n) for n in range(0, days, width))
    columns = [_Column(day, min(last, day + timedelta(days=width - 1)), Counter()) for day in starts]
    for row in report.days:
        columns[(row.day - first).days // width].outcomes.update(row.outcomes)
    return columns


def _stack(outcomes: Mapping[str, int]) -> dict[str, int]:
    return {name: sum(outcomes[outcome] for outcome in own) for name, (_, own) in _SERIES.items()}


def _span(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    units = ((86400, N_("{number} d")), (3600, N_("{number} h")), (60, N_("{number} min")))
    size, words = next((unit for unit in units if seconds >= unit[0]), (1, N_("{number} s")))
    number = f"{round(seconds / size, 1):g}"
    return gettext(words, number=number)
