"""The app of a server whose clock a test can move, with `Server.advance`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from fastapi import FastAPI
from langgraph_runtime_inmem import _persistence

from signoff import Signoff
from signoff.server.app import mount

_AHEAD = Path("clock").absolute()
_persistence._flush_interval = 0.3  # a test that needs the thread rows saved would otherwise wait 10 s


def clock():
    return datetime.now(UTC) + timedelta(seconds=float(_AHEAD.read_text()))


app = mount(FastAPI(), Signoff(clock=clock))
