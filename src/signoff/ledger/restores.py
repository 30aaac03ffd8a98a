"""Notices a SQLite ledger that is older than the checkpoints beside it, as after restoring only one of them.

The server notes the audit trail's head in the checkpoints' file. On PostgreSQL one backup holds both.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import select

from signoff.core.request import OPEN
from signoff.errors import Unavailable
from signoff.ledger import audit, tables
from signoff.ledger.audit import Event
from signoff.ledger.database import Database
from signoff.ledger.ledger import Ledger

_TABLE = "CREATE TABLE IF NOT EXISTS signoff_head (id INTEGER PRIMARY KEY, seq INTEGER, hash TEXT)"
ADVICE = (
    "It has forgotten what happened since. Requests that it holds as open, but their threads have passed, "
    "become unknown: check them, and settle them."
)


def _checkpoints(db: Database) -> Path | None:
    file = db.location.with_name("checkpoints.db") if isinstance(db.location, Path) else None
    return file if file and file.exists() else None


def note_head(db: Database, last: tuple[int, str] | None) -> tuple[int, str] | None:
    """Returns what it noted, which spares the next call a write."""
    if (file := _checkpoints(db)) is None:
        return None
    with db.read() as connection:
        head = audit.head(connection)
    if head != last:
        try:
            with closing(sqlite3.connect(file)) as checkpoints, checkpoints:
                checkpoints.execute(_TABLE)
                checkpoints.execute("INSERT OR REPLACE INTO signoff_head VALUES (1, ?, ?)", head)
        except sqlite3.OperationalError as error:
            raise Unavailable(f"The checkpoints cannot be written: {error}.") from None
    return head


def problem(db: Database) -> str | None:
    if (file := _checkpoints(db)) is None:
        return None
    with closing(sqlite3.connect(file)) as checkpoints:
        noted = checkpoints.execute("SELECT 1 FROM sqlite_master WHERE name = 'signoff_head'").fetchone()
        seq, head = (noted and checkpoints.execute("SELECT seq, hash FROM signoff_head").fetchone()) or (
            0,
            "",
        )
    with db.read() as connection:
        found = connection.scalar(select(tables.audit.c.hash).where(tables.audit.c.seq == seq))
    if not seq or found == head:
        return None
    return f"The ledger is older than the checkpoints, which have seen its event {seq}. {ADVICE}"


def put_in_doubt(ledger: Ledger) -> None:
    with ledger.db.write() as connection:
        ids = connection.scalars(select(tables.requests.c.id).where(tables.requests.c.status.in_(OPEN))).all()
        audit.append(connection, None, Event("restored", "system", {"open": len(ids)}), at=ledger.clock())
    for request_id in ids:
        ledger.change(request_id, lambda r: r.with_execution(in_doubt=True) if r.status in OPEN else r)


def last_noticed(db: Database) -> str | None:
    """When a server last found the ledger to be older than the checkpoints."""
    events = tables.audit
    query = select(events.c.at).where(events.c.request_id.is_(None), events.c.event == "restored")
    with db.read() as connection:
        at: str | None = connection.scalar(query.order_by(events.c.seq.desc()).limit(1))
    return at
