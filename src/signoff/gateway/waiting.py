"""Waits for a request to change, on whichever process it does. A caller that waits holds no thread.

Each change leaves an event on the audit trail, in order of commit. So one task reads the trail's end for
all who wait, and its cost does not grow with their number.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from signoff.core.reasons import Why
from signoff.core.request import Request
from signoff.deployment import Signoff
from signoff.errors import NotFound, Unavailable
from signoff.ledger import callers

_TICK = 0.05


async def wait_until(
    signoff: Signoff, request_id: str, ready: Callable[[Request], bool], seconds: float
) -> Request:
    """The request once it is `ready`, or as it is when the time is up or the server begins to stop.

    It does not check who may see the request. Raises `NotFound` and `Unavailable`.
    """
    deadline = asyncio.get_running_loop().time() + seconds
    with _watching(signoff, request_id) as changed:
        while True:
            changed.clear()  # before the read, so that no change falls between the two
            if (request := await asyncio.to_thread(signoff.ledger.find, request_id)) is None:
                raise NotFound(Why.no_such_request())
            if ready(request) or signoff.executor.stopping:
                return request
            try:
                async with asyncio.timeout_at(deadline):
                    await changed.wait()
            except TimeoutError:
                return request


class _Watch:
    """Lives while anyone waits."""

    def __init__(self, signoff: Signoff) -> None:
        self._signoff = signoff
        self._seen: int | None = None
        self.waiting: dict[asyncio.Event, str] = {}
        self.task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        while True:
            with suppress(Unavailable):
                moved = await asyncio.to_thread(self._moved)
                for changed, request_id in self.waiting.items():
                    if moved is None or request_id in moved:
                        changed.set()
            await asyncio.sleep(_TICK)

    def _moved(self) -> Collection[str] | None:
        """The requests with new events. None means that everyone should look."""
        if self._signoff.executor.stopping:
            return None
        self._seen, moved = callers.moved_since(self._signoff.db, self._seen)
        return moved


_watches: dict[tuple[Signoff, asyncio.AbstractEventLoop], _Watch] = {}


@contextmanager
def _watching(signoff: Signoff, request_id: str) -> Iterator[asyncio.Event]:
    key, changed = (signoff, asyncio.get_running_loop()), asyncio.Event()
    watch = _watches[key] = _watches.get(key) or _Watch(signoff)
    watch.waiting[changed] = request_id
    try:
        yield changed
    finally:
        del watch.waiting[changed]
        if not watch.waiting:
            _watches.pop(key).task.cancel()
