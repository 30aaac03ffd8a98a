"""The connection to SQLite or PostgreSQL. Writers take turns, so a transaction never sees a stale row.

A caller waits for as long as the database makes progress, and gets `Unavailable` when it does not.
"""

import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, inspect, make_url

from signoff.core.reasons import Why
from signoff.errors import Invalid, SetupError, Unavailable
from signoff.ledger.progress import PATIENCE, STEPS, FileHeartbeat, Progress, stuck_writer
from signoff.ledger.writers import Writers
from signoff.settings import Settings

FORMAT = "0023"  # the newest migration
VERSION_TABLE = "signoff_version"
_MIGRATING = threading.Lock()  # Alembic keeps its context in module globals


class Database:
    def __init__(self, location: str | Path) -> None:
        self.is_postgres = isinstance(location, str)
        self.location, self._opened = location, False
        progress = Progress()
        if isinstance(location, str):
            engine, heartbeat = _postgres(location, progress), None
        else:
            engine, heartbeat = _sqlite(location), FileHeartbeat(location)
        self._engine = engine
        weakref.finalize(self, engine.dispose)
        self._writers = _writers(engine, progress, heartbeat)

    def open(self) -> "Database":
        """Create the database, or migrate it to this release. The first use does this by itself."""
        if not self._opened:
            if isinstance(self.location, Path):
                make_folder(self.location.parent)
            with self._connection() as connection:
                if _format(connection) != FORMAT:
                    import_module("alembic.command")  # inside the lock, this slow import would look hung
            with _MIGRATING, self._transaction() as connection:
                _migrate(connection)
            self._opened = True
        return self

    def exists(self) -> bool:
        """Whether it holds a ledger. Unlike any other use, this creates none."""
        with self._connection() as connection:
            return inspect(connection).has_table(VERSION_TABLE)

    def ping(self) -> None:
        """Raises `Unavailable` if the database does not answer."""
        with self.read() as connection:
            connection.exec_driver_sql("SELECT 1")

    def close(self) -> None:
        self._engine.dispose()

    def read(self) -> AbstractContextManager[Connection]:
        return self.open()._connection()

    def write(self) -> AbstractContextManager[Connection]:
        """One transaction, on disk when the block ends."""
        return self.open()._transaction()

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        with self.translating_errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (exc.DataError, UnicodeEncodeError):
            raise Invalid("A value holds a character or number that the database cannot store.") from None
        except (exc.DBAPIError, exc.TimeoutError) as error:
            outage = isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError)
            if not (outage or getattr(error, "connection_invalidated", False)):  # as after an idle limit
                raise
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise Unavailable(Why.database_unavailable(cause=cause)) from None

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self.translating_errors(), self._writers.transaction() as connection:
            yield connection


def _writers(engine: Engine, progress: Progress, heartbeat: FileHeartbeat | None) -> Writers:
    def working() -> None:
        progress.note()
        if heartbeat:
            heartbeat.beat()

    def begin() -> Connection:
        """Wait for the writers of other processes."""
        connection = engine.connect()
        try:
            if heartbeat:
                _lock_file(connection, progress, heartbeat)
                connection.connection.set_progress_handler(working, STEPS)
            else:
                from signoff.ledger.postgres import lock_for_writing

                lock_for_writing(connection, progress)
        except BaseException:
            connection.close()
            raise
        working()
        return connection

    writers = Writers(begin, progress)

    @event.listens_for(engine, "after_cursor_execute")
    def note_statement(connection: Connection, *_: Any) -> None:
        if writers.are_using(connection):
            working()

    if heartbeat:

        @event.listens_for(engine, "checkin")
        def stop_reporting(connection: sqlite3.Connection | None, _: Any) -> None:
            if connection:  # its next user may be a reader, whose progress helps no writer
                connection.set_progress_handler(None, 0)

    return writers


def _lock_file(connection: Connection, progress: Progress, heartbeat: FileHeartbeat) -> None:
    """SQLite's own wait tries ever less often, so the writer that has waited longest would come last."""
    execute = connection.connection.execute
    try:
        execute("PRAGMA busy_timeout=0")
        while True:
            try:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                return
            except exc.OperationalError as error:
                if "locked" not in str(error.orig):
                    raise
            progress.observe(heartbeat.mark())
            if progress.stalled():
                raise stuck_writer()
            time.sleep(0.005)
    finally:
        execute(f"PRAGMA busy_timeout={PATIENCE * 1000:.0f}")


def location_of(settings: Settings) -> str | Path:
    url = settings.database_url
    return url.get_secret_value() if url else settings.data_dir / "signoff.db"


def open_database(settings: Settings) -> Database:
    try:
        return Database(location_of(settings)).open()
    except exc.DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        name = "at SIGNOFF_DATABASE_URL" if settings.database_url else location_of(settings)
        raise SetupError(f"The database {name} cannot be used: {cause}") from None


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise SetupError(f"SIGNOFF_DATA_DIR: {error}") from None


def _sqlite(path: Path) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"isolation_level": None, "timeout": PATIENCE},
        pool_size=32,  # a new connection must first read the schema
        pool_use_lifo=True,  # the one that wrote last still has its pages
        max_overflow=-1,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def make_durable(connection: sqlite3.Connection, _: Any) -> None:
        # Two processes that switch a new file to WAL together get "locked" without the usual wait.
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                connection.execute("PRAGMA journal_mode=WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA secure_delete=ON")  # or erased text would stay in free pages

    return engine


def connection_options(url: str) -> dict[str, Any]:
    """What psycopg gets beside the URL, for the ledger and the checkpointer alike."""
    options = {
        "connect_timeout": 5,
        "keepalives_idle": 10,
        "tcp_user_timeout": 15_000,
        "prepare_threshold": None,  # behind a pooler, the next transaction may get another session
    }
    if "," not in url.rpartition("@")[2].partition("/")[0]:
        return options
    # Several hosts: SQLAlchemy cannot read that form, and libpq would settle for a standby.
    import psycopg

    try:
        parts = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.ProgrammingError:  # its text may quote the password
        raise ValueError from None
    if "@" in f"{parts.get('host')}{parts.get('dbname')}":  # the rest of a password that was not encoded
        raise ValueError
    return {**options, "target_session_attrs": "read-write", **parts}


def _postgres(url: str, progress: Progress) -> Engine:
    try:
        from signoff.ledger.postgres import Watchdog

        options = connection_options(url)
        engine = create_engine(
            make_url("postgresql://" if "host" in options else url).set(drivername="postgresql+psycopg"),
            connect_args=options,
            isolation_level="READ COMMITTED",  # a writer must see what the lock's last holder committed
            pool_pre_ping=True,
            max_overflow=15,
            hide_parameters=True,
        )
    except ImportError:
        raise SetupError(
            "SIGNOFF_DATABASE_URL needs the extra postgres: pip install 'signoff[postgres]'"
        ) from None
    except (exc.ArgumentError, ValueError):
        raise SetupError(
            "SIGNOFF_DATABASE_URL must be postgresql://user:password@host:port/name, percent-encoded"
        ) from None
    event.listen(engine, "do_connect", Watchdog(progress).connect)
    return engine


def _format(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()


def _migrate(connection: Connection) -> None:
    if (found := _format(connection)) == FORMAT:
        return
    if found is not None and found > FORMAT:
        raise SetupError(
            f"The database has format {found}, from a newer release; this one knows up to {FORMAT}. "
            "Upgrade Signoff. Nothing was changed."
        )
    if connection.dialect.name == "postgresql":
        from signoff.ledger.postgres import FOR_A_MIGRATION

        connection.exec_driver_sql(FOR_A_MIGRATION)
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "new": found is None})
    config.set_main_option("script_location", "signoff.ledger:migrations")
    command.upgrade(config, FORMAT)
