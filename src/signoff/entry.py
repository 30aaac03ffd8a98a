"""Finds the deployment for an entry point that was handed none.

A server imports the graph, the auth and the app one by one from `langgraph.json`, so they share it here.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache

from signoff.deployment import Signoff


@dataclass
class _Process:
    served: Signoff | None = None  # the one that this process's LangGraph server runs
    under_test: Signoff | None = None  # takes the place of every other, so that no test reaches a real ledger


_process = _Process()
_enclosing: ContextVar[Signoff | None] = ContextVar("signoff_deployment", default=None)


def chosen(given: Signoff | None = None) -> Signoff | None:
    """The one given, or that of the gated tool that is running, or the server's."""
    return _process.under_test or given or _enclosing.get() or _process.served


def current(given: Signoff | None = None) -> Signoff:
    """With none chosen, the one that the environment describes."""
    if found := chosen(given):
        return found
    return _described(os.getcwd(), *(item for item in os.environ.items() if item[0].startswith("SIGNOFF_")))


@lru_cache(maxsize=1)
def _described(*_environment: object) -> Signoff:
    return Signoff()


def serve(signoff: Signoff) -> None:
    _process.served = signoff


@contextmanager
def inside(signoff: Signoff) -> Iterator[None]:
    """Around a tool's own code, so that the gated tools which it calls belong to the same deployment."""
    token = _enclosing.set(signoff)
    try:
        yield
    finally:
        _enclosing.reset(token)


@contextmanager
def under_test(signoff: Signoff) -> Iterator[None]:
    before, _process.under_test = _process.under_test, signoff
    try:
        yield
    finally:
        _process.under_test = before
