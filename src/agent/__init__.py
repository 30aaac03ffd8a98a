"""Signoff: a LangGraph agent whose risky tools run only after a person signs off."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent.graph import build_graph
    from signoff import OutcomeUnknown, current_call, gated

__all__ = ["OutcomeUnknown", "build_graph", "current_call", "gated"]


def __getattr__(name: str) -> Any:
    # Lazy, so that the command line starts without importing LangGraph.
    if name not in __all__:
        raise AttributeError(f"module 'agent' has no attribute {name!r}")
    return getattr(import_module("agent.graph" if name == "build_graph" else "signoff"), name)
