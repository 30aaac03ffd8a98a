"""The errors that a server and its clients share, and why a gated function has no result to give.

A `code` keeps its meaning in every later release.
"""

from typing import Any, Literal

Json = dict[str, Any]
NOT_KEPT = "Its result was not kept: "  # reported in place of a result that could not be sent


Code = Literal[
    "error",
    "setup",
    "unauthenticated",
    "forbidden",
    "own_request",
    "needs_role",
    "not_found",
    "conflict",
    "not_pending",
    "stale_revision",
    "stale_facts",
    "already_approved",
    "other_person",
    "too_large",
    "invalid",
    "too_many",
    "unavailable",
    "outcome_unknown",
]


class SignoffError(RuntimeError):  # the LangGraph server passes a RuntimeError's message on
    """Any other failure. As with every error here, the message is written for users."""

    status = 500
    code: Code = "error"


class SetupError(SignoffError):
    """A setting, the policy, a tool module or the database's version stops start-up."""

    code: Code = "setup"


class Unauthenticated(SignoffError):
    """There is no valid token or sign-in."""

    status = 401
    code: Code = "unauthenticated"


class Forbidden(SignoffError):
    """You may see this, but may not do it."""

    status = 403
    code: Code = "forbidden"


class NotFound(SignoffError):
    """It does not exist, or is not yours to see."""

    status = 404
    code: Code = "not_found"


class Conflict(SignoffError):
    """What you sent is well formed, but what it is about has moved on. Read that again. On a resume: nothing
    is pending, the id is unknown or used, the checkpoint is old, or a bare decision meets several interrupts.
    """

    status = 409
    code: Code = "conflict"


class TooLarge(SignoffError):
    """The body, or the work of checking it, is past a limit."""

    status = 413
    code: Code = "too_large"


class Invalid(SignoffError):
    """The input is malformed, or the policy does not take it. `fields` says what is wrong with each part."""

    status = 422
    code: Code = "invalid"

    def __init__(self, message: str, fields: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.fields = fields or {}

    @classmethod
    def about(cls, field: str, cause: str) -> "Invalid":
        return cls(f"{field}: {cause}.", {field: cause})


class TooMany(SignoffError):
    """The account has too many open calls. Try again once some have ended."""

    status = 429
    code: Code = "too_many"


class Unavailable(SignoffError):
    """The database cannot be reached, or the server is stopping. Trying again later is safe."""

    status = 503
    code: Code = "unavailable"


class OutcomeUnknown(SignoffError):
    """A tool raises this if it cannot tell whether its effect happened. A person then settles the call."""

    code: Code = "outcome_unknown"


class CallError(SignoffError):
    """Its text suits a model as well as a person. `request` is the request, as the routes return it."""

    def __init__(self, message: str, request: Json | None = None) -> None:
        super().__init__(message)
        self.request = request or {}


class Rejected(CallError):
    pass


class Answered(CallError):
    """A reviewer responded in place of the call."""


class Expired(CallError):
    pass


class Cancelled(CallError):
    pass


class Denied(CallError):
    """The policy, or a budget of it, forbids the call."""


class StillWaiting(CallError):
    """The `timeout` has passed. If the call has a `key`, the same call goes on waiting."""


class Failed(CallError):
    """An earlier call with this key ran, and failed."""


class AlreadyDone(CallError):
    """An earlier call with this key ran, and its result is not known."""


class Unknown(CallError, OutcomeUnknown):
    """An earlier call with this key may have run. A person settles it."""


def ending_of(request: Json) -> CallError:
    name, result = request["name"], request["result"]
    last = dict(request["decisions"][-1]) if request["decisions"] else {}
    if request.get("erased_at"):
        result = last["message"] = "(erased)"
    match request["status"]:
        case "rejected":
            reason = f" Reason: {last['message']}" if last["message"] else ""
            return Rejected(f"{last['by']} rejected {name}, so it did not run.{reason}", request)
        case "answered":
            return Answered(f"{name} did not run. {last['by']} responded instead: {last['message']}", request)
        case "expired":
            return Expired(f"{name} did not run: its request expired before it was approved.", request)
        case "cancelled":
            return Cancelled(f"{name} did not run: {result}.", request)
        case "denied":
            return Denied(f"{name} did not run: {result}.", request)
        case "failed":
            return Failed(f"{name} has already been tried, and failed: {result}", request)
        case "done":
            return AlreadyDone(f"{name} has already run: {result}", request)
    return Unknown(f"{name} may or may not have run, and a person will check. {result}", request)
