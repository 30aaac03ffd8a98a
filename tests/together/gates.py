"""Loaded into a test's server through SIGNOFF_TOOLS. Holds each call at the boundary that it names.

A call with `<round>@<boundary>` in its arguments stops there, and so does each message that its caller sends
again. It leaves a file in `held/`. Once the file `<round>` exists, that round's calls pass. A held message
from a caller is then lost, as is its reply.
"""

import json
import re
from pathlib import Path

from langchain_core.tools import tool

from signoff.errors import Unavailable
from signoff.gateway import calls
from signoff.gateway.mcp import calls as mcp_calls
from signoff.ledger.ledger import Ledger
from tests.harness import until

HERE = Path.cwd()


def _hold(request, boundary):
    """Returns whether it did."""
    named = request and re.search(rf"(\w+)@{boundary}", json.dumps(request.call.args))
    if named and not (HERE / named[1]).exists():
        (HERE / "held" / f"{request.agent} {named[0]}").touch()
        until((HERE / named[1]).exists, timeout=900)
        return True
    return False


def _pass(request, boundary):
    if _hold(request, boundary) and request.origin.via != "mcp":  # the server runs those itself
        raise Unavailable("The message was lost.")


def _between(owner, name, before, after):
    original = getattr(owner, name)

    def step(first, second, *args, **kwargs):
        if before:
            _pass(first.find(second), before)
        _pass(request := original(first, second, *args, **kwargs), after)
        return request

    setattr(owner, name, step)


def _deliver(signoff, exchange, request, original=mcp_calls.deliver):
    if _hold(request, "reported"):
        raise Unavailable("The reply was lost.")
    original(signoff, exchange, request)


mcp_calls.deliver = _deliver
_between(Ledger, "open", None, "opened")
_between(Ledger, "start", "decided", "claimed")
_between(Ledger, "finish", "effect", "reported")
# These answer a repeated message without those commands.
_between(calls, "open_call", None, "opened")
_between(calls, "claim", None, "claimed")
_between(calls, "report", None, "reported")


@tool
def unused() -> str:
    """A module of tools must have one."""
    return ""
