"""Health, and Prometheus metrics."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal, NotRequired, get_args

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector
from pydantic import with_config
from typing_extensions import TypedDict

from signoff.core.descriptions import DOCUMENTED
from signoff.core.request import OPEN, Status
from signoff.deployment import Signoff
from signoff.errors import Forbidden, Unavailable
from signoff.ledger import delays, insights, outbox, server_lock
from signoff.ledger.wakeups import Wakeups
from signoff.notify.webhooks import receivers
from signoff.web.routing import Deployment, Me, new_router

router = new_router(prefix="/api", tags=["Signoff"])

BUCKETS = (1.0, 10.0, 60.0, 300.0, 1800.0, 3600.0, 4 * 3600.0, 86400.0, 7 * 86400.0)
# Callers choose the names of their tools, and each name would be a series for good.
MAX_AGENTS = 50  # with a label of their own, besides those that have a table in the policy
MAX_TOOLS = 25  # of each agent
OTHER = "(other)"
_STALLED = 60  # seconds without a round of the waker
_OF_A_RECEIVER = (
    ("backlog", "Events that a webhook receiver has not taken", "events"),
    ("lag_seconds", "Age of the oldest event that it has not taken", "lag"),
    ("failures", "Deliveries to it that have failed in a row", "failures"),
)


@with_config(DOCUMENTED)
class Health(TypedDict):
    status: Literal["ok"]
    """Always `ok`, since any trouble gives 503."""
    long_running: NotRequired[int]
    """How many calls have run for five times `SIGNOFF_LEASE`. It is left out if there are none."""
    delayed: NotRequired[int]
    """How many approved calls are late to start. It is left out if there are none."""


@router.get("/health")
def health(signoff: Deployment) -> Health:
    """Say whether this process can store a decision and carry it out. It needs no token.

    It gives 503 while the ledger cannot be written, paused runs are not being woken, or the server is
    stopping. It checks neither Redis nor the model.
    """
    if signoff.executor.stopping:
        raise Unavailable("The server is stopping.")
    if signoff.server and time.monotonic() - signoff.server.heartbeat > _STALLED:
        raise Unavailable("The waker has stalled, so decisions are not being carried out.")
    server_lock.prove_writable(signoff.db)
    found = Health(status="ok")
    if slow := insights.running_long(signoff.db):
        found["long_running"] = slow
    if delayed := delays.delayed(signoff.ledger):
        found["delayed"] = len(delayed)
    return found


@router.get("/metrics", response_class=Response)
def metrics(signoff: Deployment, me: Me) -> Response:
    """Return the metrics in Prometheus's format. It needs the role `metrics`, `admin` or `auditor`."""
    if not (me.sees_all or me.holds("metrics")):
        raise Forbidden("Metrics need the role admin, auditor or metrics.")
    registry = CollectorRegistry()
    registry.register(LedgerCollector(signoff))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


class LedgerCollector(Collector):
    """`GET /api/metrics` counts these in the ledger at each scrape. They survive a restart, and every process
    reports the same figures, so scrape one address, or take `max` and not `sum`.
    """

    def __init__(self, signoff: Signoff) -> None:
        self._signoff = signoff

    def collect(self) -> Iterator[Metric]:
        db = self._signoff.db
        counts = insights.by_status(db)
        yield GaugeMetricFamily(
            "signoff_pending_requests", "Requests that wait for a decision", counts["pending"]
        )
        yield GaugeMetricFamily(
            "signoff_unknown_requests",
            "Requests with an unknown outcome, which a person must settle",
            counts["unknown"],
        )
        yield GaugeMetricFamily(
            "signoff_oldest_pending_seconds",
            "Age of the oldest request that waits for a decision, or 0",
            insights.oldest_pending(db, self._signoff.clock()),
        )
        yield GaugeMetricFamily(
            "signoff_waker_lag_seconds",
            "How long the most overdue wake-up of a paused run has waited",
            Wakeups(db, self._signoff.clock).lag(),
        )
        yield GaugeMetricFamily("signoff_running_calls", "Calls that are running", counts["running"])
        yield GaugeMetricFamily(
            "signoff_long_running_calls",
            "Calls that have run for five times `SIGNOFF_LEASE`",
            insights.running_long(db),
        )
        delayed = len(delays.delayed(self._signoff.ledger))
        yield GaugeMetricFamily(
            "signoff_delayed_calls",
            "Calls that were approved over `SIGNOFF_LEASE` ago and have not started. "
            "Frozen calls, plans and the calls of HTTP callers do not count",
            delayed,
        )

        now, webhooks = self._signoff.clock(), receivers(self._signoff.settings)
        backlogs = {receiver.number: outbox.backlog(db, receiver.key, now) for receiver in webhooks}
        for name, what, part in _OF_A_RECEIVER if backlogs else ():
            gauge = GaugeMetricFamily(f"signoff_webhook_{name}", what, labels=["receiver"])
            for number, backlog in backlogs.items():
                gauge.add_metric([str(number)], getattr(backlog, part))
            yield gauge

        outcomes = CounterMetricFamily(
            "signoff_outcomes",
            "Requests that have ended, with the calls that the policy allows",
            labels=["status"],
        )
        for status, count in counts.items():
            if status not in (*OPEN, "unknown"):
                outcomes.add_metric([status], count)
        yield outcomes

        observed = CounterMetricFamily(
            "signoff_would_have", "Calls that an observed rule would have held", labels=["effect"]
        )
        for effect, count in insights.observed(db).items():
            observed.add_metric([effect], count)
        yield observed

        total, within = insights.decision_times(db, BUCKETS)
        buckets = list(zip([*map(str, BUCKETS), "+Inf"], within, strict=True))
        yield HistogramMetricFamily(
            "signoff_decision_seconds",
            "Time from a request's opening to the decision that ended its wait",
            buckets,
            total,
        )
        yield from _by_agent_and_tool(self._signoff)


def _by_agent_and_tool(signoff: Signoff) -> Iterator[Metric]:
    """Families of their own, so that the series with no labels stay as they are."""
    labels = ["agent", "tool"]
    waiting = GaugeMetricFamily(
        "signoff_agent_open_calls",
        "Calls that have not ended, or whose outcome is unknown",
        labels=[*labels, "status"],
    )
    ended = CounterMetricFamily("signoff_agent_outcomes", "Calls that have ended", labels=[*labels, "status"])
    times = SummaryMetricFamily(
        "signoff_agent_decision_seconds", "Time from a call's opening to its last decision", labels=labels
    )
    groups = _labelled(insights.by_agent_and_tool(signoff.db), signoff.policy.agents)
    for names, rows in groups.items():
        # Each status has a series from the first call on, since a rate misses a counter's first step.
        for status in get_args(Status):
            family = waiting if status in (*OPEN, "unknown") else ended
            family.add_metric([*names, status], sum(row.calls for row in rows if row.status == status))
        times.add_metric(names, sum(row.decided for row in rows), sum(row.waited or 0 for row in rows))
    yield from (waiting, ended, times)


def _labelled(rows: Sequence[Any], in_the_policy: Collection[str]) -> dict[tuple[str, str], list[Any]]:
    """The names that came first keep their labels, so no call moves to another counter as more arrive."""
    agents, tools = set[str](), defaultdict[str, set[str]](set)
    groups = defaultdict[tuple[str, str], list[Any]](list)

    def label(name: str, taken: set[str], most: int) -> str:
        if len(taken) < most:
            taken.add(name)
        return name if name in taken else OTHER

    for row in rows:
        agent = row.agent if row.agent.lower() in in_the_policy else label(row.agent, agents, MAX_AGENTS)
        groups[agent, label(row.tool, tools[agent], MAX_TOOLS)].append(row)
    return groups
