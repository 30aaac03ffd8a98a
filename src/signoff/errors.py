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
    """You made the request, and its rule does not let you decide your own."""

    code: Code = "own_request"


class NeedsRole(Forbidden):
    """You hold none of the roles that may decide the request."""

    code: Code = "needs_role"


class NotPending(Conflict):
    """The request no longer waits for a decision."""

    code: Code = "not_pending"


class StaleFacts(Conflict):
    """A call on the same subject is running, or has run since a claim's facts were read."""

    code: Code = "stale_facts"


class StaleRevision(Conflict):
    """The request has changed since the revision that you read."""

    code: Code = "stale_revision"


class AlreadyApproved(Conflict):
    """You have already approved this revision."""

    code: Code = "already_approved"


class OtherPerson(Conflict):
    """The header `x-signoff-person` names someone else, as when a page's browser has signed in anew."""

    code: Code = "other_person"
