"""What becomes of a call when its conversation goes on without it."""

from signoff.core.reasons import Why
from signoff.core.request import Request
from signoff.core.review import approvers
from signoff.ledger.remote import AnyLedger

SUPERSEDED = Why.new_message()


def supersede(ledger: AnyLedger, request: Request) -> Request:
    """The user has written again. An approval stands, but a call that was only allowed has none."""
    if request.status == "pending":
        return ledger.cancel(request.id, SUPERSEDED, ("pending",))
    # A plan has no votes of its own if its steps were approved one by one.
    if request.status != "approved" or request.review.votes or approvers(request) or request.call.idempotent:
        return request
    ended = ledger.cancel(request.id, Why.new_message_midway() if request.execution.started else SUPERSEDED)
    cancel_inside(ledger, ended, SUPERSEDED)
    return ended


def cancel_inside(ledger: AnyLedger, request: Request, reason: str) -> None:
    """Cancel what a call's own sub-agent asked for, when nothing can resume that call any more."""
    for other in ledger.of_conversation(request.origin.conversation, ("pending", "approved")):
        if other.id != request.id and f"{other.origin.place}|".startswith(f"{request.origin.place}|"):
            ledger.cancel(other.id, reason)
