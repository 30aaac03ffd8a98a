"""The real parts that tests and benchmarks share. Every server is started here."""

from tests.harness.basics import BIN, OFFLINE, ROOT, SETTINGS, clean_env, free_port, until
from tests.harness.client import APPROVE, KEEP_ALIVE, REJECT, Client, edit
from tests.harness.forks import warm
from tests.harness.server import Server

__all__ = [
    "APPROVE",
    "BIN",
    "KEEP_ALIVE",
    "OFFLINE",
    "REJECT",
    "ROOT",
    "SETTINGS",
    "Client",
    "Server",
    "clean_env",
    "edit",
    "free_port",
    "until",
    "warm",
]
