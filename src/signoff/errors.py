"""Every error that Signoff raises on purpose. Those that a client raises too are defined in its package."""

from signoff_client.errors import (
    Code,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    OutcomeUnknown,
    SetupError,
    SignoffError,
    TooLarge,
    TooMany,
    Unauthenticated,
    Unavailable,
)

__all__ = [
    "AlreadyApproved",
    "Code",
    "Conflict",
    "Forbidden",
    "Invalid",
    "NeedsRole",
    "NotFound",
    "NotPending",
    "OtherPerson",
    "OutcomeUnknown",
    "OwnRequest",
    "SetupError",
    "SignoffError",
    "StaleFacts",
    "StaleRevision",
    "TooLarge",
    "TooMany",
    "Unauthenticated",
    "Unavailable",
]


class OwnRequest(Forbidden):
    code: Code = "own_request"


class NeedsRole(Forbidden):
    code: Code = "needs_role"


class NotPending(Conflict):
    code: Code = "not_pending"


class StaleFacts(Conflict):
    """A call on the same subject is running, or has run since a claim's facts were read."""

    code: Code = "stale_facts"


class StaleRevision(Conflict):
    code: Code = "stale_revision"


class AlreadyApproved(Conflict):
    code: Code = "already_approved"


class OtherPerson(Conflict):
    """A page shows one person, and its browser is now signed in as another."""

    code: Code = "other_person"
