"""The gate, as LangChain tools and LangGraph graphs meet it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from signoff.langgraph.middleware import SignoffMiddleware

__all__ = ["SignoffMiddleware"]


def __getattr__(name: str) -> Any:
    # Lazy, because only the middleware needs the package `langchain`.
    if name != "SignoffMiddleware":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from signoff.langgraph.middleware import SignoffMiddleware

    return SignoffMiddleware
