"""Paths, a clean environment, and polling."""

import os
import socket
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
OFFLINE = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
}
SETTINGS = ("SIGNOFF_", "OPENAI_", "OPENROUTER_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "DEEPSEEK_")
_held = []


def until(probe, timeout=60, what=None):
    """Poll until the probe returns something true, and return that."""
    began = time.monotonic()
    while not (found := probe()):
        waited = time.monotonic() - began
        assert waited < timeout, f"timed out waiting for {what or probe}"
        time.sleep(min(0.02 + waited / 10, 0.2))  # each probe takes processor time from what is awaited
    return found


def free_port():
    """A port that refuses connections until a server of the caller's listens on it.

    Linux gives a bound port to no one else, yet lets a server that asks for it by number share it.
    So the port stays bound here, or a test beside this one might take it while its server restarts.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        if sys.platform == "linux":
            _held.append(os.dup(holder.fileno()))
            if len(_held) > 200:
                os.close(_held.pop(0))
        return holder.getsockname()[1]


def clean_env(**settings):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(SETTINGS)}
    return {**inherited, **OFFLINE, **{key: str(value) for key, value in settings.items()}}
