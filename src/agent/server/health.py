"""Health, and Prometheus metrics. The figures come from the ledger, so every process reports the same."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import text

from agent.approvals import figures
from agent.approvals.request import OPEN
from agent.errors import Forbidden
from agent.server.identity import Me
from agent.server.services import ledger

router = APIRouter(prefix="/api", tags=["Signoff"])

BUCKETS = (1.0, 10.0, 60.0, 300.0, 1800.0, 3600.0, 4 * 3600.0, 86400.0, 7 * 86400.0)


@router.get("/health")
def health() -> dict[str, str]:
    """200 while the database answers, and 503 while it does not. Needs no token."""
    with ledger().db.read() as connection:
        connection.execute(text("SELECT 1"))
    return {"status": "ok"}


@router.get("/metrics", response_class=Response)
def metrics(me: Me) -> Response:
    if not me.holds("admin", "metrics"):
        raise Forbidden("Metrics need the role admin or metrics.")
    registry = CollectorRegistry()
    registry.register(_LedgerCollector())
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


class _LedgerCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        db = ledger().db
        counts = figures.by_status(db)
        yield GaugeMetricFamily(
            "signoff_pending_requests", "Requests that wait for a decision", counts["pending"]
        )
        yield GaugeMetricFamily(
            "signoff_unknown_requests", "Requests that wait to be settled", counts["unknown"]
        )
        yield GaugeMetricFamily(
            "signoff_oldest_pending_seconds", "Age of the oldest", figures.oldest_pending(db)
        )
        yield GaugeMetricFamily(
            "signoff_waker_lag_seconds", "The most overdue wake-up", ledger().wakeups.lag()
        )

        outcomes = CounterMetricFamily("signoff_outcomes", "Requests that have ended", labels=["status"])
        for status, count in counts.items():
            if status not in (*OPEN, "unknown"):
                outcomes.add_metric([status], count)
        yield outcomes

        total, within = figures.decision_times(db, BUCKETS)
        buckets = list(zip([*map(str, BUCKETS), "+Inf"], within, strict=True))
        yield HistogramMetricFamily("signoff_decision_seconds", "Time to the last decision", buckets, total)
