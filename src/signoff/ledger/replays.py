"""After a restore a thread goes on from an old checkpoint, and may make calls again that the ledger forgot.

So in each thread of the backup, one turn is suspect: the one that waited, or else the first to make a call.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from uuid import UUID

from sqlalchemy import Connection, bindparam, delete, insert, select

from signoff.core.request import Origin, Request
from signoff.ledger.tables import replays, requests

_ANY_THREAD = ""  # its row has the time of the last restore
_ROWS = select(replays).where(replays.c.thread_id.in_([bindparam("thread"), _ANY_THREAD]))


def expect(connection: Connection, threads: Iterable[str], at: datetime) -> None:
    """`threads` are those of the checkpoints. The ledger may know others."""
    turns: dict[str, str | None] = dict.fromkeys(threads)
    known = select(requests.c.thread_id, requests.c.turn, requests.c.status).order_by(requests.c.seq)
    for thread, turn, status in connection.execute(known):
        if not thread.startswith(("http/", "mcp-", "undo-")):
            turns[thread] = turn if status == "pending" else None
    rows = [{"thread_id": k, "turn": v, "restored_at": at.timestamp()} for k, v in turns.items() if k]
    connection.execute(delete(replays))
    connection.execute(
        insert(replays), [*rows, {"thread_id": _ANY_THREAD, "turn": None, "restored_at": at.timestamp()}]
    )


def is_suspect(connection: Connection, origin: Origin) -> bool:
    if origin.undoes:  # the restore may have made the ledger forget an undo of any call that it had
        [restored] = connection.execute(_ROWS, {"thread": _ANY_THREAD})
        body = connection.scalars(select(requests.c.body).where(requests.c.id == origin.undoes)).one()
        return bool(Request.model_validate_json(body).created_at.timestamp() <= restored.restored_at)
    if origin.via == "http" and origin.graph:  # its checkpoints were not restored, and tell the call's age
        [restored] = connection.execute(_ROWS, {"thread": _ANY_THREAD})
        return _made_before(origin.run, restored.restored_at)
    if origin.via != "graph":
        return False
    rows = {row.thread_id: row for row in connection.execute(_ROWS, {"thread": origin.conversation})}
    if not rows:
        return False
    row = rows.get(origin.conversation) if origin.conversation else None
    if _made_before(origin.run, rows[_ANY_THREAD].restored_at) or (row and row.turn is None):
        if origin.conversation:  # the turn's later runs are new ones
            connection.execute(delete(replays).where(replays.c.thread_id == origin.conversation))
            connection.execute(insert(replays).values(thread_id=origin.conversation, turn=origin.turn))
        return True
    # With no message of the user's to go by, a new turn cannot be told from the old one.
    return row is not None and origin.turn in (row.turn, "summary", origin.place.partition("|")[0])


def _made_before(run_id: str, restored_at: float) -> bool:
    """The dev server starts the runs again that the backup has as queued.

    A run's id is a UUID of version 7 and a checkpoint's one of version 6, so each holds its time.
    """
    with suppress(ValueError):
        high = (run := UUID(run_id)).int >> 80
        if run.version == 6:  # in steps of 100 ns since 1582
            return (high << 12 | run.int >> 64 & 0xFFF) / 1e7 - 12_219_292_800 < restored_at
        return run.version == 7 and high / 1000 < restored_at
    return False
