"""Which request an MCP call means, and whether its result has reached the caller.

MCP gives a call no key that survives a retry. So all of one caller's calls with the same name and arguments
form a conversation, whose turns are numbered, and the next turn begins once the last has been delivered.
Calls that race work out the same number, and with it the same id, which the ledger opens only once.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from uuid import uuid4

from signoff import plans
from signoff.core import proposals
from signoff.core.limits import check_limits
from signoff.core.opening import Submission
from signoff.core.reasons import Why
from signoff.core.request import Args, Call, Notes, Origin, Request, digest
from signoff.core.tools import Submitter
from signoff.deployment import Signoff
from signoff.errors import Forbidden, Invalid, NotFound, TooMany
from signoff.executor import Job, Steps
from signoff.gateway.offers import Offers
from signoff.langgraph.spec import ToolSpec
from signoff.ledger import callers


@dataclass(frozen=True)
class Exchange:
    """One message from a client, and the wait for its answer."""

    caller: str
    ticket: str = ""  # how a `notifications/cancelled` would name it. Newer clients hang up instead
    id: str = field(default_factory=lambda: uuid4().hex)

    @property
    def receipt(self) -> str:
        """Stands for its answer in a request's list of deliveries."""
        return self.ticket or self.id


def open_or_join(
    signoff: Signoff, exchange: Exchange, job: Job, spec: ToolSpec | Offers, args: Args
) -> Steps[Request]:
    """For a call of one tool, or a plan of any that are offered. Raises `Invalid`, `Forbidden`, `TooMany`.

    A call that may run unasked comes back started by the job. A plan's steps are left to the runner.
    """
    check_limits(args)
    caller, name = exchange.caller, proposals.NAME if isinstance(spec, Offers) else spec.name
    # Reviewers see this name, and it outlasts an erasure. They could try guesses against a plain digest,
    # which is what release 0.2 used for a call with no secrets.
    conversation, earlier = (
        f"mcp-{digest(caller, name, one)}" for one in (callers.salted(signoff.db, args), args)
    )
    last, job.version = callers.latest_over_mcp(signoff.db, conversation, earlier, caller)
    if last and not _delivered(signoff, last):
        return join(signoff, exchange, last)
    if not isinstance(spec, Offers):  # after the join, so that a call which has run still gives its result
        check_listed(signoff, caller, name)
    turn = f"{int(last.origin.turn) + 1 if last else 1:012}"
    job.request_id = request_id = digest("mcp", conversation, turn)
    # Its client must get an answer, with the request's id, even if the subject stays busy.
    job.patience = max(signoff.settings.gateway_wait, signoff.settings.lease)
    notes = Notes(waiter=exchange.id)
    origin = Origin(via="mcp", conversation=conversation, turn=turn, place=callers.MCP, details=notes)
    submitter = Submitter(caller, conversation, caller)

    def submit(call: Call) -> Submission:
        return Submission(request_id, caller, call, origin, max_open=signoff.settings.max_open_calls)

    try:
        if isinstance(spec, Offers):
            request = _propose(signoff, spec, args, submitter, submit)
        else:
            read = partial(signoff.executor.read_new, spec, args, submitter)
            request = yield from signoff.executor.open(job, read, submit)
    except (Invalid, TooMany):
        # A twin that won the race may have changed what the preview sees, or taken the last place.
        if (twin := signoff.ledger.find(request_id)) is None:
            raise
        request = twin
    if request.status == "pending" and not isinstance(spec, Offers):
        signoff.tools.remember(request.id, spec)
    return join(signoff, exchange, request)


def check_listed(signoff: Signoff, caller: str, name: str) -> None:
    """Only to refuse early and plainly. The verdict in the transaction denies such a call too."""
    if not signoff.policy.may_call(caller, name):
        raise Forbidden(f"{Why.not_its_tool(agent=caller.lower(), tool=name[:100])}.")


def _propose(
    signoff: Signoff, offers: Offers, body: Args, submitter: Submitter, submit: Callable[[Call], Submission]
) -> Request:
    specs = {name: offer.spec for name, offer in offers.all().items()}
    plan = plans.propose(signoff.executor, body, specs, submitter, submit)
    for step in signoff.ledger.steps(plan.id):
        if step.status == "pending" and step.call.name in specs:
            signoff.tools.remember(step.id, specs[step.call.name])
    return plan


def own(signoff: Signoff, caller: str, request_id: str) -> Request:
    """Not even a reviewer's or an admin's client collects another's result, which would then be lost."""
    request = signoff.ledger.find(request_id) if request_id.isalnum() and request_id.isascii() else None
    if request is None or (request.requester, request.origin.via) != (caller, "mcp"):
        raise NotFound("There is no such request among those that you made over MCP.")
    return request


def join(signoff: Signoff, exchange: Exchange, request: Request) -> Request:
    if request.status != "pending" or request.origin.details.get("waiter") == exchange.id:
        return request
    return signoff.ledger.note(request.id, Notes(waiter=exchange.id, stopped_waiting=False))


def leave(signoff: Signoff, exchange: Exchange, request_id: str) -> None:
    """Tell the reviewers that nobody waits, unless the caller has already come back."""
    if (request := signoff.ledger.find(request_id)) and request.status == "pending":
        signoff.ledger.note(request_id, Notes(stopped_waiting=True), only_if=Notes(waiter=exchange.id))


def deliver(signoff: Signoff, exchange: Exchange, request: Request) -> None:
    """Call before an ended request's result is sent: the client's next call must find it delivered."""
    while exchange.receipt not in (receipts := request.origin.details.get("delivered") or []):
        unchanged = Notes(delivered=request.origin.details.get("delivered"))
        noted = Notes(delivered=[*receipts[-9:], exchange.receipt])
        request = signoff.ledger.note(request.id, noted, only_if=unchanged)


def _delivered(signoff: Signoff, request: Request) -> bool:
    """A client ignores the answer to what it has cancelled, also if the two crossed on the way."""
    receipts = set(request.origin.details.get("delivered") or ())
    return bool(receipts and receipts - callers.cancelled(signoff.db, receipts))
