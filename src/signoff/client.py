"""Another name for `signoff_client`."""

from signoff_client import (
    AlreadyDone,
    Answered,
    CallError,
    Cancelled,
    Client,
    Denied,
    Expired,
    Failed,
    Rejected,
    StillWaiting,
    Unknown,
)

__all__ = [
    "AlreadyDone",
    "Answered",
    "CallError",
    "Cancelled",
    "Client",
    "Denied",
    "Expired",
    "Failed",
    "Rejected",
    "StillWaiting",
    "Unknown",
]
