"""The checkpointer that `langgraph.json` names. The dev server's own loses paused threads on `kill -9`."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from signoff import entry
from signoff.langgraph.saver import MessageLogSaver
from signoff.ledger.database import connection_options

__all__ = ["MessageLogSaver", "checkpointer"]

_TRY_SETUP_LOCK = f"SELECT pg_try_advisory_xact_lock({0x434B5054})"  # "CKPT"
_KEY = "thread_id, checkpoint_ns, checkpoint_id"


class _SqliteSaver(AsyncSqliteSaver):
    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """The server needs this to roll a run back or delete it, and LangGraph's savers lack it."""
        of_run = "json_extract(CAST(metadata AS TEXT), '$.run_id') = ?"
        ids = [(str(run_id),) for run_id in run_ids]
        async with self.lock:
            for table in ("writes", "checkpoints"):
                found = f"SELECT {_KEY} FROM checkpoints WHERE {of_run}"
                await self.conn.executemany(f"DELETE FROM {table} WHERE ({_KEY}) IN ({found})", ids)
            await self.conn.commit()


@asynccontextmanager
async def checkpointer() -> AsyncIterator[BaseCheckpointSaver[Any]]:
    """Checkpoints beside the ledger: in the data folder, or in `SIGNOFF_DATABASE_URL`."""
    signoff = await asyncio.to_thread(entry.current)
    settings = signoff.settings
    if not signoff.remote:
        await asyncio.to_thread(signoff.db.open)  # makes the folder, and names the cause if it cannot
    elif not settings.database_url:
        await asyncio.to_thread(settings.data_dir.mkdir, 0o700, parents=True, exist_ok=True)
    if settings.database_url:
        async with _postgres(settings.database_url.get_secret_value()) as saver:
            yield MessageLogSaver(saver)
    else:
        async with _SqliteSaver.from_conn_string(str(settings.data_dir / "checkpoints.db")) as saver:
            await saver.setup()
            yield MessageLogSaver(saver)


@asynccontextmanager
async def _postgres(url: str) -> AsyncIterator[BaseCheckpointSaver[Any]]:
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg import AsyncConnection
    from psycopg.rows import DictRow, dict_row
    from psycopg_pool import AsyncConnectionPool

    class Saver(AsyncPostgresSaver):
        async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
            gone = f"DELETE FROM checkpoints WHERE metadata->>'run_id' = ANY(%s) RETURNING {_KEY}"
            both = (
                f"WITH gone AS ({gone}) DELETE FROM checkpoint_writes WHERE ({_KEY}) IN (SELECT * FROM gone)"
            )
            async with pool.connection() as connection:
                await connection.execute(both, [list(map(str, run_ids))])

    options = connection_options(url)
    pool = AsyncConnectionPool(
        url,
        connection_class=AsyncConnection[DictRow],
        kwargs={**options, "autocommit": True, "row_factory": dict_row},
        min_size=1,
        max_size=4,
        timeout=10,
        reconnect_timeout=5,  # give up and start afresh; the pool's back-off would outlast the outage
        check=AsyncConnectionPool.check_connection,
        open=False,
    )
    async with pool:
        # A transaction's lock, since a pooler would leave a session's with whoever gets that session next.
        async with await AsyncConnection.connect(url, **options) as lock:
            # Polled: setup() builds indexes concurrently, which would deadlock with a waiting statement.
            while await (await lock.execute(_TRY_SETUP_LOCK)).fetchone() != (True,):
                await lock.rollback()
                await asyncio.sleep(0.1)
            saver = Saver(pool)
            await saver.setup()
        yield saver
