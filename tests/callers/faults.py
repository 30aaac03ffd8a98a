"""Loaded into a test's server through SIGNOFF_TOOLS. It kills the server at the step that a file names."""

import os
import signal
from pathlib import Path

from langchain_core.tools import tool

from signoff.ledger.ledger import Ledger

ORDER = Path.cwd() / "die-at"


def _die_at(step):
    if ORDER.exists() and ORDER.read_text() == step:
        ORDER.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def _mortal(name):
    original = getattr(Ledger, name)

    def step(*args, **kwargs):
        _die_at(f"before {name}")
        result = original(*args, **kwargs)
        _die_at(f"after {name}")  # committed, and the reply is lost
        return result

    setattr(Ledger, name, step)


for _name in ("open", "decide", "start", "finish"):
    _mortal(_name)


@tool
def unused() -> str:
    """A module of tools must have one."""
    return ""
