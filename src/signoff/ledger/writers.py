"""A process's writers take turns in the order in which they came, and those in one line share a commit."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from sqlalchemy import Connection

from signoff.errors import Unavailable
from signoff.ledger.progress import Progress, stuck_writer

_MOST = 16  # writers to one commit, so that the first does not wait long for it


class _Line:
    """A plain lock would go back to the thread that has just let go, so a sweep would hold up a decision."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._lock = progress, threading.Lock()
        self._places: deque[threading.Lock] = deque()  # the first has the turn

    def __len__(self) -> int:
        return len(self._places)

    @contextmanager
    def turn(self) -> Iterator[None]:
        place = threading.Lock()
        try:
            with self._lock:
                if self._places:
                    place.acquire()
                self._places.append(place)
            if not place.acquire(blocking=False):
                self._progress.stalled()  # starts the clock
                while not place.acquire(timeout=0.5):
                    if self._progress.stalled():
                        raise stuck_writer()
            yield
        finally:
            with self._lock:
                had_the_turn = self._places[0] is place
                self._places.remove(place)
                if had_the_turn and self._places:
                    self._places[0].release()


class _Batch:
    """One database transaction, in which each writer's part stands or falls by itself."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.parts = connection, 0
        self.ended = threading.Event()
        self.lost = False  # if so, none of its parts was stored, or nobody knows

    @contextmanager
    def part(self) -> Iterator[None]:
        name = f"part_{self.parts}"
        try:
            if self.parts:
                self.connection.exec_driver_sql(f"SAVEPOINT {name}")
            yield
            self.parts += 1
        except BaseException:
            self.lost = True
            if self.parts:
                # This fails if the database has dropped the whole transaction, as when its disk is full.
                self.connection.exec_driver_sql(f"ROLLBACK TO SAVEPOINT {name}")
                self.connection.exec_driver_sql(f"RELEASE SAVEPOINT {name}")
                self.lost = False
            raise

    def end(self) -> None:
        try:
            with closing(self.connection):
                if not self.lost:
                    self.lost = True
                    self.connection.commit()
                    self.lost = False
        finally:
            self.ended.set()


class Writers:
    def __init__(self, begin: Callable[[], Connection], progress: Progress) -> None:
        self._begin, self._line = begin, _Line(progress)
        self._open: _Batch | None = None

    def are_using(self, connection: Connection) -> bool:
        batch = self._open
        return batch is not None and batch.connection is connection

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Neither returns nor raises until all that the block saw is on disk, or lost."""
        left_open, actions = None, list[Callable[[], None]]()
        try:
            with self._line.turn():
                batch = self._open = self._open or _Batch(self._begin())
                batch.connection.info["after_commit"] = actions
                try:
                    with batch.part():
                        yield batch.connection
                finally:
                    if batch.lost or batch.parts == _MOST or len(self._line) == 1:
                        self._end(batch)
                    else:
                        left_open = batch
        finally:
            if left_open:
                self._wait_for(left_open)
        for action in actions:
            action()

    def _wait_for(self, batch: _Batch) -> None:
        if not batch.ended.wait(1):  # the next in line may have been interrupted
            with suppress(Unavailable), self._line.turn():
                self._end(batch)
        if not batch.ended.is_set() or batch.lost:
            raise Unavailable("The database is unavailable: a transaction could not be committed.")

    def _end(self, batch: _Batch) -> None:
        if self._open is batch:
            self._open = None
            batch.end()


def after_commit(connection: Connection, action: Callable[[], None]) -> None:
    """Call it once this writer's part is on disk and its turn is over. If the part is lost, never."""
    connection.info["after_commit"].append(action)
