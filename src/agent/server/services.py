"""The server process's one ledger."""

from functools import cache

from agent.approvals.ledger import Ledger
from agent.settings import load_settings


@cache
def ledger() -> Ledger:
    """Loaded first by the app's start-up, off the event loop."""
    return Ledger(load_settings())
