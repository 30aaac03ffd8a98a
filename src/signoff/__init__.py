"""Signoff: risky tool calls run only after a person signs off."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from signoff.core.diffs import Changes, Diff
    from signoff.deployment import Signoff
    from signoff.errors import OutcomeUnknown, SignoffError
    from signoff.executor import current_call
    from signoff.langgraph.tool import gated

__version__ = "0.3.0"
__all__ = ["Changes", "Diff", "OutcomeUnknown", "Signoff", "SignoffError", "current_call", "gated"]

_HOMES = {
    "Changes": "signoff.core.diffs",
    "Diff": "signoff.core.diffs",
    "OutcomeUnknown": "signoff.errors",
    "Signoff": "signoff.deployment",
    "SignoffError": "signoff.errors",
    "current_call": "signoff.executor",
    "gated": "signoff.langgraph.tool",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that the command line starts without importing LangGraph.
    if name not in _HOMES:
        raise AttributeError(f"module 'signoff' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
