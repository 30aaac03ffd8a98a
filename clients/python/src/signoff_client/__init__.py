"""`Client(url, token).gated` holds a plain function until a Signoff server lets it run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from signoff_client.errors import (
    AlreadyDone,
    Answered,
    CallError,
    Cancelled,
    Denied,
    Expired,
    Failed,
    OutcomeUnknown,
    Rejected,
    SignoffError,
    StillWaiting,
    Unknown,
)

if TYPE_CHECKING:
    from signoff_client.diffs import Changes, Diff
    from signoff_client.gating import Client

__all__ = [
    "AlreadyDone",
    "Answered",
    "CallError",
    "Cancelled",
    "Changes",
    "Client",
    "Denied",
    "Diff",
    "Expired",
    "Failed",
    "OutcomeUnknown",
    "Rejected",
    "SignoffError",
    "StillWaiting",
    "Unknown",
]

_HOMES = {"Changes": "diffs", "Client": "gating", "Diff": "diffs"}


def __getattr__(name: str) -> Any:
    # Lazy, so that a coding agent's hook starts without importing httpx and pydantic.
    if name not in _HOMES:
        raise AttributeError(f"module 'signoff_client' has no attribute {name!r}")
    return getattr(import_module(f"signoff_client.{_HOMES[name]}"), name)
