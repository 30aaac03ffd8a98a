"""Totals over the whole ledger, for monitoring."""

from collections.abc import Sequence
from datetime import datetime
from typing import get_args

from sqlalchemy import func, select

from signoff.core.request import Request, Status
from signoff.ledger.database import Database
from signoff.ledger.tables import requests


def by_status(db: Database) -> dict[str, int]:
    with db.read() as connection:
        rows = connection.execute(select(requests.c.status, func.count()).group_by(requests.c.status))
        return dict.fromkeys(get_args(Status), 0) | {row[0]: row[1] for row in rows}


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
    with db.read() as connection:
        total, *counts = connection.execute(select(func.sum(waited), *within, func.count(waited))).one()
    return float(total or 0), counts


def running_long(db: Database) -> int:
    """How many calls their workers have reported as slow."""
    query = select(requests.c.body).where(requests.c.status == "running")
    with db.read() as connection:
        return sum(Request.model_validate_json(body).execution.slow for body in connection.scalars(query))
