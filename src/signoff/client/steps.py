"""What a client says to the server, written once for sync and async.

Each function yields a message to send or a number of seconds to sleep, and is sent back the reply.
Every message is safe to send twice.
"""

import logging
import secrets
import time
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx

from signoff.client.errors import NOT_KEPT, CallError, Json, StillWaiting, ending_of
from signoff.client.http import Message, Reply, body_of, refusal
from signoff.errors import Conflict, Invalid, SignoffError, TooLarge, Unavailable

logger = logging.getLogger("signoff.client")

_WAIT = 30  # seconds of one long request, under a message's timeout and the 60 at which proxies cut it

T = TypeVar("T")
Steps = Generator[Message | float, Any, T]


@dataclass
class Exchange:
    """One call of a gated function."""

    call: Json  # the body of POST /api/calls
    patience: float
    timeout: float | None
    keyed: bool  # the caller gave a key, so a later call can join the same request
    id: str = ""

    def __post_init__(self) -> None:
        self._claim = {"claim": secrets.token_urlsafe()}

    def until_claimed(self) -> Steps[Json]:
        """Returns the claim, or else the request of an earlier call that is done."""
        deadline = time.monotonic() + (float("inf") if self.timeout is None else self.timeout)
        request = yield from self._ask(Message("POST", "/api/calls", self.call), deadline)
        self.id = request["id"]
        while request["status"] in ("pending", "approved", "running"):
            if request["status"] == "approved":
                with suppress(Conflict):
                    return (yield from self._ask(self._post("claim")))
            if (left := deadline - time.monotonic()) <= 0:
                said = f"{request['name']} is still {request['status']} after {self.timeout:g} s"
                raise StillWaiting(f"{said}." if self.keyed else f"{said}, so it is withdrawn.", request)
            if request["status"] != "pending":  # it is frozen, or another process with this key runs it
                yield min(1.0, left)
            look = Message("GET", f"/api/approvals/{self.id}?wait={min(_WAIT, left):.2f}")
            request = yield from self._ask(look, deadline)
        if request["status"] != "done" or request["settled_by"] or request.get("erased_at"):
            raise ending_of(request)
        if "output" not in request:
            request = yield from self._ask(Message("POST", "/api/calls", self.call))
        return request

    def give_up(self, error: BaseException) -> Steps[None]:
        """After a failure to get the claim, withdraw the request if nobody could use its approval."""
        ended = isinstance(error, CallError) and not isinstance(error, StillWaiting)
        if self.id and not (self.keyed or ended):
            yield Message("POST", f"/api/approvals/{self.id}/cancel", timeout=2)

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
            if not self.call["idempotent"]:
                raise
            yield from self._ask(self._post("claim"))  # its claim lapsed, which put it back in the queue
            yield from self._ask(report)

    def _post(self, action: str, **more: Any) -> Message:
        return Message("POST", f"/api/calls/{self.id}/{action}", {**self._claim, **more})

    def _ask(self, message: Message, deadline: float = float("inf")) -> Steps[Json]:
        """Send it until the server answers, or has been away for `patience` seconds."""
        pause, first_failure = 0.05, None
        while True:
            reply: Reply = yield message
            if isinstance(reply, httpx.Response) and not reply.is_server_error:
                return _read(reply)
            cause = f"HTTP {reply.status_code}" if isinstance(reply, httpx.Response) else type(reply).__name__
            if first_failure is None:
                first_failure = time.monotonic()
                logger.warning("The Signoff server does not answer (%s). Trying again.", cause)
            if time.monotonic() >= min(first_failure + self.patience, deadline):
                raise Unavailable(f"The Signoff server does not answer ({cause}).")
            yield (pause := min(pause * 2, 1.0))


def _read(reply: httpx.Response) -> Json:
    if reply.is_success and "status" in (body := body_of(reply)):
        return body
    raise refusal(reply, f"The server does not answer as Signoff does (HTTP {reply.status_code}).")
