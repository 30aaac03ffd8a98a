"""The connection to SQLite or PostgreSQL. Writers take turns, so a transaction never sees a stale row."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url

from agent.errors import Invalid, SetupError, Unavailable
from agent.settings import Settings

VERSION_TABLE = "signoff_version"
_WRITE_LOCK = 0x5349474E  # "SIGN"
_MIGRATING = threading.Lock()  # Alembic keeps its context in module globals


class Database:
    def __init__(self, location: str | Path) -> None:
        self.is_postgres = isinstance(location, str)
        self._engine = _postgres(location) if isinstance(location, str) else _sqlite(location)
        self._turn = threading.Lock()  # spares this process's writers SQLite's busy-wait
        with _MIGRATING, self.write() as connection:
            _migrate(connection)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise Unavailable(f"The database is unavailable: {cause}") from None
        except (exc.DataError, UnicodeEncodeError):
            raise Invalid("A value holds a character or number that the database cannot store.") from None

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction, on disk when the block ends."""
        with self._turn, self.read() as connection:
            if self.is_postgres:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
            else:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()


def open_database(settings: Settings) -> Database:
    """The process's one pool for the configured database, migrated to this release."""
    url = settings.database_url
    return _shared(url.get_secret_value() if url else settings.data_dir / "signoff.db")


_shared = cache(Database)


def _sqlite(path: Path) -> Engine:
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise SetupError(f"SIGNOFF_DATA_DIR: {error}") from None
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"isolation_level": None, "timeout": 30},
        max_overflow=-1,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def make_durable(connection: sqlite3.Connection, _: Any) -> None:
        # Two processes that switch a new file to WAL together get "locked" without the usual wait.
        for attempts_left in reversed(range(100)):
            try:
                connection.execute("PRAGMA journal_mode=WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not attempts_left:
                    raise
                time.sleep(0.05)
        connection.execute("PRAGMA synchronous=FULL")

    return engine


def _postgres(url: str) -> Engine:
    try:
        return create_engine(
            make_url(url).set(drivername="postgresql+psycopg"),
            connect_args={"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 15_000},
            isolation_level="READ COMMITTED",  # a writer must see what the lock's last holder committed
            pool_pre_ping=True,
            max_overflow=15,
            hide_parameters=True,
        )
    except ImportError:
        raise SetupError("SIGNOFF_DATABASE_URL needs: pip install 'signoff[postgres]'") from None
    except (exc.ArgumentError, ValueError):
        raise SetupError("SIGNOFF_DATABASE_URL must be postgresql://user:password@host:port/name") from None


def _migrate(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "agent:migrations")
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    found = context.get_current_revision()
    if found is not None and found not in known:
        raise SetupError(
            f"The database has format {found}, from a newer release; this one knows up to {known[0]}. "
            "Upgrade Signoff. Nothing was changed."
        )
    if found != known[0]:
        command.upgrade(config, "head")
