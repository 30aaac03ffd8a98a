"""Signoff: a LangGraph agent whose risky tools run only after a person signs off."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent.approvals.execution import current_call
    from agent.approvals.gate import gated
    from agent.errors import OutcomeUnknown
    from agent.graph import build_graph

__all__ = ["OutcomeUnknown", "build_graph", "current_call", "gated"]

_HOMES = {
    "OutcomeUnknown": "agent.errors",
    "build_graph": "agent.graph",
    "current_call": "agent.approvals.execution",
    "gated": "agent.approvals.gate",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that the command line starts without importing LangGraph.
    if name not in _HOMES:
        raise AttributeError(f"module 'agent' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
