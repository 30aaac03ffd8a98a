"""What a client says to the server, written once for sync and async.

Each function yields a message to send or a number of seconds to sleep, and is sent back the reply.
Every message is safe to send twice. Only the standard library is imported, so that a hook starts fast.
"""

import json
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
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
_BATCH = 500_000  # bytes of facts after which a message is sent, well under the limit of a body
_WAITING = ("pending", "approved")
_OPEN = (*_WAITING, "running")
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
class Version:
    """The ledger's version in the last reply. Facts that are read now are at least that new."""

    as_of: int | None = None


class Reader(NamedTuple):
    """A function's `subject` and `facts`. Each takes the arguments as JSON."""

    subject: Callable[[Json], Any] | None = None
    facts: Callable[[Json], Json] | None = None

    def read(self, args: Json) -> Json:
        return {"subject": self.subject and self.subject(args), "facts": self.facts and self.facts(args)}


@dataclass
class Session:
    """What a call and a plan share: one request, and the patience to see it through."""

    body: Json  # of the POST that opens it
    patience: float
    timeout: float | None
    keyed: bool  # the caller gave a key, so a later call can join the same request
    id: str = ""
    version: Version = field(default_factory=Version)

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
                body = _body_of(reply)
                self.version.as_of = body.get("as_of", self.version.as_of)
                return body
            cause = f"HTTP {reply.status}" if isinstance(reply, Response) else reply
            if first_failure is None:
                first_failure = time.monotonic()
                logger.warning("The Signoff server does not answer (%s). Trying again.", cause)
            if time.monotonic() >= min(first_failure + self.patience, deadline):
                raise Unavailable(f"The Signoff server does not answer ({cause}).")
            yield (pause := min(pause * 2, 1.0))


@dataclass
class Exchange(Session):
    """One call of a gated function. `request` is its request, as it was last read."""

    reader: Reader = field(default_factory=Reader)
    request: Json = field(default_factory=dict)
    token: str = field(default_factory=secrets.token_urlsafe)  # of its claim
    _last_read: tuple[Json, Json] | None = None  # the arguments, and what was read for them

    def until_claimed(self) -> Steps[Json]:
        """Returns the request with its `claim`, or else without one if an earlier call is done."""
        deadline, pause = self._deadline(), 0.01
        opening = Message("POST", "/api/calls", {**self.body, "claim": self.token})
        request = yield from self._read(opening, deadline)
        if request.get("claim"):
            return request
        while request["status"] in _OPEN:
            if request["status"] == "approved" and (claim := (yield from self.claim())):
                return claim
            if (left := deadline - time.monotonic()) <= 0:
                raise self._still_waiting(request["name"], request)
            if request["status"] != "pending":  # a delay, a freeze, its subject or another process holds it
                yield min(pause := min(pause * 2, 1.0), left)
            request = yield from self.look(min(_WAIT, left), deadline)
        if request["status"] != "done" or request["settled_by"] or request.get("erased_at"):
            raise ending_of(request)
        return request if "output" in request else (yield from self._read(opening))

    def look(self, wait: float = 0, deadline: float = float("inf")) -> Steps[Json]:
        return self._read(Message("GET", f"/api/approvals/{self.id}?wait={wait:.2f}"), deadline)

    def claim(self) -> Steps[Json | None]:
        claim = self._post("claim", **self.read_again())
        with suppress(Conflict):
            return (yield from self._read(claim))
        return None

    def _read(self, message: Message, deadline: float = float("inf")) -> Steps[Json]:
        self.request = yield from self._ask(message, deadline)
        self.id = self.request["id"]
        return self.request

    def read_again(self) -> Json:
        """The subject and the facts as they are now, for the arguments as they were approved."""
        subject, facts = self.reader
        # Otherwise they are only words for the reviewer, and may hold a time of day, which always differs.
        if not (subject or (facts and self.request["facts"])):
            return {}
        args = _unmasked(self.request["args"], self.request["original_args"], self.body["args"])
        said = {"revision": self.request["revision"]}
        if facts:  # `as_of` is taken first, so that no change in between is missed
            said |= {"as_of": self.version.as_of, "volatile": self.body.get("volatile")}
        self._last_read = args, (read := self.reader.read(args))
        return given(said | read)

    def check_read_for(self, args: Json) -> None:
        """Only the claim reveals a secret that a reviewer has edited, so the facts were read without it."""

        def steady(read: Json) -> tuple[Any, Json]:
            moving = self.body.get("volatile", ())
            return read["subject"], {k: v for k, v in (read["facts"] or {}).items() if k not in moving}

        read_for, read = self._last_read or (args, {})
        if read_for != args and steady(self.reader.read(args)) != steady(read):
            raise Conflict("The call did not run: its facts or subject differ with the edited secret.")

    def edit(self) -> str | None:
        """If a reviewer has edited the call, a sentence that says so."""
        if not any(decision["type"] == "edit" for decision in self.request["decisions"]):
            return None
        if self.request.get("claim"):  # the report failed, and a claim's arguments hold the secrets
            return "A reviewer changed the arguments."
        return f"A reviewer changed the arguments to {json.dumps(self.request['args'], ensure_ascii=False)}."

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
            yield from self._read(report)
        except Conflict:
            if not self.body["idempotent"]:
                raise
            yield from self._ask(self._post("claim"))  # its claim lapsed, which put it back in the queue
            yield from self._read(report)

    def _post(self, action: str, **more: Any) -> Message:
        return Message("POST", f"/api/calls/{self.id}/{action}", {"claim": self.token, **more})


class PlanSession(Session):
    """One run of a plan. `plan` is the plan as it was last read."""

    def open(self, readers: list[Reader]) -> Steps[None]:
        self._until, self._readers = self._deadline(), readers
        self.plan = yield from self._ask(Message("POST", "/api/plans", self.body), self._until)
        self.id = self.plan["id"]
        self._ahead = enumerate(self.plan["steps"])
        self._places = {step["id"]: index for index, step in enumerate(self.plan["steps"])}
        self._going = False

    def next_claim(self) -> Steps[tuple[int, Exchange, Json] | None]:
        """The next step's index, its exchange and its claim. None once the plan has ended.

        A step may take on facts that the plan's own steps have moved. So that this hides no other change, the
        steps that wait are checked whenever the plan goes on or pauses, and before it touches a new subject.
        """
        again = just_checked = False
        while self.plan["status"] != "ended":
            if self._going != (self.plan["status"] == "running" and not self.plan["obstacle"]):
                self._going, just_checked = not self._going, True
                waiting = [one["id"] for one in self.plan["steps"] if one["status"] in _WAITING]
                if (yield from self._check(waiting)):
                    yield from self._look()
                self._sharing = defaultdict[str, list[list[str]]](list)
                for ids in self.plan.get("sharing", ()):
                    for id in ids:
                        self._sharing[id].append(ids)
                continue
            # The plan is read again only when a claim is refused, since a long one is large.
            index, step = next((one for one in self._ahead if one[1]["status"] in _OPEN), (0, None))
            if step and step["status"] == "approved" and self._going:
                untouched = self._sharing[step["id"]]
                others = dict.fromkeys(id for ids in untouched for id in ids if id != step["id"])
                yield from self._check(() if just_checked else others)
                exchange, just_checked = self._exchange(step["id"]), False
                if any(exchange.reader):
                    yield from exchange.look()
                if claim := (yield from exchange.claim()):
                    for ids in untouched:
                        ids.clear()
                    return index, exchange, claim
            left = self._until - time.monotonic()
            if again and left <= 0:
                raise self._still_waiting("The plan", self.plan)
            if again and self.plan["status"] == "running":  # a delay, a freeze or another process holds it
                yield min(1.0, left)
            yield from self._look(0 if self._going else max(0, min(_WAIT, left)))  # a pause is seen at once
            again = True
        return None

    def _look(self, wait: float = 0) -> Steps[None]:
        self.plan = yield from self._ask(Message("GET", f"/api/plans/{self.id}?wait={wait:.2f}"), self._until)
        self._ahead = enumerate(self.plan["steps"])

    def _exchange(self, id: str) -> Exchange:
        body, reader = self.body["steps"][self._places[id]], self._readers[self._places[id]]
        return Exchange(body, self.patience, None, True, id, self.version, reader)

    def _check(self, ids: Iterable[str]) -> Steps[bool]:
        """Send today's facts for those of these steps whose claim would. Returns whether there were any."""
        batches, size = list[list[Json]](), _BATCH
        for exchange in map(self._exchange, ids):
            if not exchange.reader.facts or (yield from exchange.look())["status"] not in _WAITING:
                continue
            with suppress(Exception):  # they may need an earlier step, and are read again in their turn
                if said := exchange.read_again():
                    if size >= _BATCH:
                        batches, size = [*batches, []], 0
                    size += len(json.dumps(said))
                    batches[-1].append({"id": exchange.id, **said})
        for batch in batches:
            yield from self._ask(Message("POST", f"/api/plans/{self.id}/facts", {"steps": batch}))
        return bool(batches)


def given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _unmasked(now: Any, at_first: Any, sent: Any) -> Any:
    """A request shows its secrets as masks, so whatever was not edited is taken from what was sent."""
    if now == at_first:
        return sent
    if all(isinstance(one, dict) for one in (now, at_first, sent)):
        kept = now.keys() & at_first.keys() & sent.keys()
        return {k: _unmasked(v, at_first[k], sent[k]) if k in kept else v for k, v in now.items()}
    return now


def _body_of(reply: Response) -> Json:
    if 200 <= reply.status < 300 and "status" in reply.body:
        return reply.body
    raise reply.refusal(f"The server does not answer as Signoff does (HTTP {reply.status}).")
