"""Tells a tool's preview who is asking, also where it is read for a reviewer and no run is going."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Asker(NamedTuple):
    requester: str
    conversation: str


asker: ContextVar[Asker] = ContextVar("signoff_asker")


@contextmanager
def asked_by(requester: str, conversation: str) -> Iterator[None]:
    token = asker.set(Asker(requester, conversation))
    try:
        yield
    finally:
        asker.reset(token)
