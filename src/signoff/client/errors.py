"""Why a gated function did not run, or has no result to give."""

from typing import Any

from signoff.errors import OutcomeUnknown, SignoffError

Json = dict[str, Any]
NOT_KEPT = "Its result was not kept: "  # reported in place of a result that could not be sent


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
