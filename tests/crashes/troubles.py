"""Tools that misbehave, for a server's SIGNOFF_TOOLS. Each effect is a line in the file `effects`."""

import argparse
import asyncio
import sqlite3
import threading
from pathlib import Path

from langchain_core.tools import tool

from signoff import gated
from tests.harness import until


def _note(name):
    with open("effects", "a") as file:
        print(name, file=file)


@gated(timeout=1)
@tool
def hang(name: str) -> str:
    """Never return."""
    _note(name)
    threading.Event().wait()


@gated(timeout=1)
@tool
async def hang_async(name: str) -> str:
    """Never return."""
    _note(name)
    await asyncio.Event().wait()


@tool
def work(name: str) -> str:
    """Return when the file `<name>.go` exists."""
    _note(name)
    until(Path(f"{name}.go").exists, timeout=300)
    return "Worked."


@tool
def parse(name: str) -> str:
    """Exit, as argparse does."""
    argparse.ArgumentParser().parse_args(["--unknown"])


@tool
async def parse_async(name: str) -> str:
    """Exit, as argparse does."""
    argparse.ArgumentParser().parse_args(["--unknown"])


@tool
async def block(name: str) -> str:
    """Make blocking calls in async code."""
    _note(name)
    Path(name).mkdir()
    sqlite3.connect(":memory:").execute("SELECT 1")
    return "Blocked."


@tool
def keep(data: dict) -> str:
    """Note the data."""
    _note(data)
    return "Kept."
