"""The sender of an HTTP request, once they are known."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from signoff.core.request import Person


@dataclass(frozen=True)
class Caller:
    person: Person
    user: Any = None  # as a project's own `authenticate` returned it
    permissions: tuple[str, ...] = ()
    by_cookie: bool = False
    skips_handlers: bool = False  # as the waker does, and Signoff's own look-ups
    thread_filter: Any = None  # with `skips_handlers`: an auth filter, which limits the threads that it sees


# Set around a call that this process makes to its own server, so that no credential exists to be stolen.
acting_as: ContextVar[Caller | None] = ContextVar("signoff_acting_as", default=None)
