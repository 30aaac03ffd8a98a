"""What one run of the hook leaves for the next: a small file for each call that has not been reported.

A ticket is `open` until its claim is handed to the agent, and then `running`. Whoever works on one holds a
lock on it, which ends with its process. So the same call again can take over from a hook that gave up or was
killed, and two at once each get a request of their own.
"""

import fcntl
import hashlib
import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, Literal

from signoff_client.errors import Json

Stage = Literal["open", "running", "ended"]  # it is `ended` if the server could not be told how
_KEPT = 8 * 86400  # seconds: the week that a request waits by default, and the day that its approval does


class Ticket:
    def __init__(self, path: str, file: BinaryIO, notes: Json) -> None:
        self.path, self._file, self.notes = path, file, notes

    def move(self, path: str, *, durably: bool = False) -> None:
        self.save()
        os.rename(self.path, path)
        self.path = path
        if durably:
            os.fsync(os.open(os.path.dirname(path), os.O_RDONLY))

    def save(self) -> None:
        self._file.seek(0)
        self._file.write(json.dumps(self.notes).encode())
        self._file.truncate()

    def discard(self) -> None:
        os.unlink(self.path)


class Tickets:
    """Those of one session. Their names hold only digests, and they hold none of a call's arguments."""

    def __init__(self, agent: str, session: str) -> None:
        state = os.environ.get("XDG_STATE_HOME", "")
        base = state if os.path.isabs(state) else os.path.expanduser("~/.local/state")
        self._folder, self._session = os.path.join(base, "signoff-hook"), _digest([agent, session])
        os.makedirs(self._folder, mode=0o700, exist_ok=True)

    def path(self, stage: Stage, label: object) -> str:
        """A new one. `label` is what a later hook knows the call by."""
        name = f"{self._session}.{stage}.{_digest(label)}.{time.time_ns()}.{os.getpid()}"
        return os.path.join(self._folder, name)

    def new(self, label: object) -> Ticket:
        """It is `open` only once it is locked and written, so that no other hook can take it."""
        path = os.path.join(self._folder, f"{self._session}.new.{secrets.token_hex(8)}")
        file = open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "r+b", buffering=0)  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX)
        ticket = Ticket(path, file, {"key": secrets.token_hex(16), "claim": secrets.token_urlsafe()})
        ticket.move(self.path("open", label))
        return ticket

    def find(self, stage: Stage, label: object = None, *, wait: bool = False) -> Iterator[Ticket]:
        """The newest first, and each locked. Without `wait`, one that another hook holds is passed over."""
        start = f"{self._session}.{stage}.{'' if label is None else _digest(label)}"
        for name in sorted(
            (name for name in os.listdir(self._folder) if name.startswith(start)), reverse=True
        ):
            path = os.path.join(self._folder, name)
            try:
                file = open(path, "r+b", buffering=0)  # noqa: SIM115
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                os.stat(path)  # its last holder may have moved it on
                ticket = Ticket(path, file, json.loads(file.read()))
            except (FileNotFoundError, BlockingIOError, ValueError):
                continue
            yield ticket

    def sweep(self) -> None:
        """Remove the old ones, of any session."""
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):
                if time.time() - entry.stat().st_mtime > _KEPT:
                    os.unlink(entry)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
