"""The checkpointer that `langgraph.json` names. The dev server's own loses paused threads on `kill -9`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from agent.db import open_database
from agent.settings import load_settings

_SETUP_LOCK = 0x434B5054  # "CKPT"


@asynccontextmanager
async def checkpointer() -> AsyncIterator[BaseCheckpointSaver[Any]]:
    """Checkpoints beside the ledger: in the data folder, or in `SIGNOFF_DATABASE_URL`."""
    settings = await asyncio.to_thread(load_settings)
    await asyncio.to_thread(open_database, settings)  # makes the folder, and names the cause if it cannot
    if settings.database_url:
        async with _postgres(settings.database_url.get_secret_value()) as saver:
            yield saver
    else:
        async with AsyncSqliteSaver.from_conn_string(str(settings.data_dir / "checkpoints.db")) as saver:
            await saver.setup()
            yield saver


@asynccontextmanager
async def _postgres(url: str) -> AsyncIterator[BaseCheckpointSaver[Any]]:
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg import AsyncConnection
    from psycopg.rows import DictRow, dict_row
    from psycopg_pool import AsyncConnectionPool

    pool = AsyncConnectionPool(
        url,
        connection_class=AsyncConnection[DictRow],
        kwargs={"autocommit": True, "row_factory": dict_row},
        min_size=1,
        max_size=4,
        timeout=10,
        reconnect_timeout=5,  # give up and start afresh; the pool's back-off would outlast the outage
        check=AsyncConnectionPool.check_connection,
        open=False,
    )
    async with pool:
        async with await AsyncConnection.connect(url, autocommit=True) as lock:
            # Polled: setup() builds indexes concurrently, which would deadlock with a waiting statement.
            while await (await lock.execute(f"SELECT pg_try_advisory_lock({_SETUP_LOCK})")).fetchone() != (
                True,
            ):
                await asyncio.sleep(0.1)
            saver = AsyncPostgresSaver(pool)
            await saver.setup()
        yield saver
