"""Released under this name. It lives in `signoff` now."""

from signoff.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    OutcomeUnknown,
    SetupError,
    SignoffError,
    TooLarge,
    Unauthenticated,
    Unavailable,
)

__all__ = [
    "Conflict",
    "Forbidden",
    "Invalid",
    "NotFound",
    "OutcomeUnknown",
    "SetupError",
    "SignoffError",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
]
