"""What a client says to the server, written once for sync and async.

Each function yields a message to send or a number of seconds to sleep, and is sent back the reply.
Every message is safe to send twice. Only the standard library is imported, so that a hook starts fast.
"""

import json
import logging
import secrets
import time
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from signoff_client import errors
from signoff_client.errors import (
    NOT_KEPT,
    CallError,
    Conflict,
    Invalid,
    Json,
    SignoffError,
    StillWaiting,
    TooLarge,
    Unavailable,
    ending_of,
)

logger = logging.getLogger("signoff.client")

_WAIT = 30  # seconds of one long request, under a message's timeout and the 60 at which proxies cut it
_OPEN = ("pending", "approved", "running")
_ERRORS: dict[int, type[SignoffError]] = {
    kind.status: kind
    for kind in (
        errors.Unauthenticated,
        errors.Forbidden,
        errors.NotFound,
        Conflict,
        TooLarge,
        errors.TooMany,
        Unavailable,
    )
}


class Message(NamedTuple):
    method: str
    path: str
    body: Json | None = None
    timeout: Any = 45  # seconds, or whatever else its HTTP library takes

    @property
    def arguments(self) -> Json:
        content = None if self.body is None else json.dumps(self.body)
        return {"method": self.method, "url": self.path, "content": content, "timeout": self.timeout}


class Response(NamedTuple):
    status: int
    body: Json  # empty unless it is a JSON object

    def refusal(self, otherwise: str) -> SignoffError:
        """The error that the server raised. `otherwise` is its text if the reply gives none."""
        generic = self.body.get("detail") in (None, "Not Found", "Method Not Allowed")  # as any app answers
        detail = otherwise if generic else str(self.body["detail"])
        if self.status == Invalid.status:
            return Invalid(detail, self.body.get("fields"))
        return _ERRORS.get(self.status, SignoffError)(detail)


Reply = Response | str  # or why none came

T = TypeVar("T")
Steps = Generator[Message | float, Any, T]


@dataclass
class Session:
    """What a call and a plan share: one request, and the patience to see it through."""

    body: Json  # of the POST that opens it
    patience: float
    timeout: float | None
    keyed: bool  # the caller gave a key, so a later call can join the same request
    id: str = ""

    def give_up(self, error: BaseException) -> Steps[None]:
        """After a failure to get the claim, withdraw the request if nobody could use its approval."""
        ended = isinstance(error, CallError) and not isinstance(error, StillWaiting)
        if self.id and not (self.keyed or ended):
            yield Message("POST", f"/api/approvals/{self.id}/cancel", timeout=2)

    def _deadline(self) -> float:
        return time.monotonic() + (float("inf") if self.timeout is None else self.timeout)

    def _still_waiting(self, name: str, request: Json) -> StillWaiting:
        said = f"{name} is still {request['status']} after {self.timeout:g} s"
        return StillWaiting(f"{said}." if self.keyed else f"{said}, so it is withdrawn.", request)

    def _ask(self, message: Message, deadline: float = float("inf")) -> Steps[Json]:
        """Send it until the server answers, or has been away for `patience` seconds."""
        pause, first_failure = 0.05, None
        while True:
            reply: Reply = yield message
            if isinstance(reply, Response) and reply.status < 500:
                return _read(reply)
            cause = f"HTTP {reply.status}" if isinstance(reply, Response) else reply
            if first_failure is None:
                first_failure = time.monotonic()
                logger.warning("The Signoff server does not answer (%s). Trying again.", cause)
            if time.monotonic() >= min(first_failure + self.patience, deadline):
                raise Unavailable(f"The Signoff server does not answer ({cause}).")
            yield (pause := min(pause * 2, 1.0))


@dataclass
class Exchange(Session):
    """One call of a gated function."""

    def __post_init__(self) -> None:
        self._claim = {"claim": secrets.token_urlsafe()}

    def until_claimed(self) -> Steps[Json]:
        """Returns the claim, or else the request of an earlier call that is done."""
        deadline = self._deadline()
        request = yield from self._ask(Message("POST", "/api/calls", self.body), deadline)
        self.id = request["id"]
        while request["status"] in _OPEN:
            if request["status"] == "approved" and (claim := (yield from self.claim())):
                return claim
            if (left := deadline - time.monotonic()) <= 0:
                raise self._still_waiting(request["name"], request)
            if request["status"] != "pending":  # a delay, a freeze or another process holds it
                yield min(1.0, left)
            look = Message("GET", f"/api/approvals/{self.id}?wait={min(_WAIT, left):.2f}")
            request = yield from self._ask(look, deadline)
        if request["status"] != "done" or request["settled_by"] or request.get("erased_at"):
            raise ending_of(request)
        if "output" not in request:
            request = yield from self._ask(Message("POST", "/api/calls", self.body))
        return request

    def claim(self) -> Steps[Json | None]:
        with suppress(Conflict):
            return (yield from self._ask(self._post("claim")))
        return None

    def renewal(self, timeout: float) -> Message:
        return self._post("renew")._replace(timeout=timeout)

    def report(self, status: str, result: Any) -> Steps[None]:
        """Raises nothing, since an error would read as if the function had not run."""
        if status == "unknown":  # an expired lease records the same, so a stopping program need not wait
            self.patience = min(self.patience, 2)
        try:
            try:
                yield from self._report(status, result)
            except (Invalid, TooLarge) as error:
                yield from self._report(status, f"{NOT_KEPT}{error}")
        except SignoffError as error:
            logger.warning("Request %s ended as %s, but that is not recorded: %s", self.id, status, error)

    def _report(self, status: str, result: Any) -> Steps[None]:
        report = self._post("result", status=status, result=result)
        try:
            yield from self._ask(report)
        except Conflict:
            if not self.body["idempotent"]:
                raise
            yield from self._ask(self._post("claim"))  # its claim lapsed, which put it back in the queue
            yield from self._ask(report)

    def _post(self, action: str, **more: Any) -> Message:
        return Message("POST", f"/api/calls/{self.id}/{action}", {**self._claim, **more})


class PlanSession(Session):
    """One run of a plan. `plan` is the plan as it was last read."""

    def open(self) -> Steps[None]:
        self._until = self._deadline()
        self.plan = yield from self._ask(Message("POST", "/api/plans", self.body), self._until)
        self.id = self.plan["id"]
        self._ahead = enumerate(self.plan["steps"])

    def next_claim(self) -> Steps[tuple[int, Exchange, Json] | None]:
        """The next step's index, its exchange and its claim. None once the plan has ended."""
        again = False
        while self.plan["status"] != "ended":
            # The plan is read again only when a claim is refused, since a long one is large.
            index, step = next((one for one in self._ahead if one[1]["status"] in _OPEN), (0, None))
            if step and step["status"] == "approved" and self.plan["status"] == "running":
                exchange = Exchange(self.body["steps"][index], self.patience, None, True, step["id"])
                if claim := (yield from exchange.claim()):
                    return index, exchange, claim
            left = self._until - time.monotonic()
            if again and left <= 0:
                raise self._still_waiting("The plan", self.plan)
            if again and self.plan["status"] == "running":  # a delay, a freeze or another process holds it
                yield min(1.0, left)
            look = Message("GET", f"/api/plans/{self.id}?wait={max(0, min(_WAIT, left)):.2f}")
            self.plan = yield from self._ask(look, self._until)
            self._ahead, again = enumerate(self.plan["steps"]), True
        return None


def _read(reply: Response) -> Json:
    if 200 <= reply.status < 300 and "status" in reply.body:
        return reply.body
    raise reply.refusal(f"The server does not answer as Signoff does (HTTP {reply.status}).")
