"""The ledger of a project that has none of its own: with `SIGNOFF_SERVER`, each command goes to that server.

The gate, the executor and the waker use these classes as they would `Ledger` and `Wakeups`. Nothing is
decided here. `gateway/graphs.py` has the other side, and every command is safe to send twice.
"""

import json
import time
import weakref
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from itertools import islice
from typing import Annotated, Any, NamedTuple

import httpx
from pydantic import Field, TypeAdapter
from pydantic_core import to_jsonable_python

from signoff import traces
from signoff.core import masks, secrets
from signoff.core.execution import Claim, Holder, Outcome, Outdated
from signoff.core.opening import MustAsk, Submission
from signoff.core.proposals import Draft, Proposal
from signoff.core.request import (
    OPEN,
    Call,
    Notes,
    Origin,
    Person,
    Reading,
    Request,
    Status,
    Value,
    digest,
)
from signoff.core.tools import Submitter, in_a_preview
from signoff.errors import Forbidden, Invalid, SetupError, TooLarge, TooMany, Unavailable
from signoff.ledger.ledger import Answer, Ledger
from signoff.ledger.wakeups import Deletion, Wakeup
from signoff.settings import Settings
from signoff_client.http import body_of, http_options, refusal

PATH = "/api/calls/graph"
_AT_ONCE = 100  # readings in one message
_ANY = TypeAdapter[Any](Any)
_adapter = cache(TypeAdapter[Any])
_Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


def as_json(value: Any) -> bytes:
    """Reasons go in English, so that either side may be of a release that knows more of them."""
    return json.dumps(to_jsonable_python(_ANY.dump_python(value))).encode()


def stamp(request: Request) -> tuple[str, int, int]:
    """It changes whenever anything has been decided about the request."""
    return request.status, request.review.revision, len(request.review.votes)


def mark_of(call: Call) -> str:
    """Says which form of a call was read, since a reviewer may edit it meanwhile."""
    return digest(call.sent, call.args)


class Look(NamedTuple):
    request: Request | None
    version: int
    run_config: str | None


class Read(Value):
    """A `Reading` on its way to the server."""

    of: str  # by `mark_of`
    call: Call | None = None
    objection: str | None = None
    crashed: bool = False
    previewed: bool = False
    subjects: tuple[_Digest, ...] | None = ()  # None for a lookup inside a preview, which changes none
    volatile: tuple[str, ...] = ()
    restless: tuple[str, ...] = ()
    as_of: int = Field(default=0, ge=0, lt=2**63)


class Bid(Value):
    """A `Claim` on its way to the server."""

    token: str
    read: Read
    inside: tuple[str, ...] = ()
    can_wait: bool = True


class Opening(Value):
    """A `Submission` on its way to the server."""

    key: str
    user: str
    origin: Origin
    run: str = ""  # the origin's, which is left out of its JSON
    cancelled: str | None = None
    may_wait: bool = False
    run_config: str | None = None


def _unsealed(call: Call) -> Call:
    """The server masks a call itself, so the schema that it gets declares every secret."""
    if call.sealed is None:
        return call
    real, schema = secrets.reveal(call), call.args_schema
    covered, declared = call.sealed.covered or {}, masks.masked(real.policy_args, schema)
    properties = dict(schema.get("properties", {}))
    for name in (name for name in covered if covered[name] != declared[name]):
        properties[name] = {**properties.get(name, {}), "writeOnly": True}
    return real.but(args_schema={**schema, "properties": properties})


def _read(reading: Reading) -> Read:
    same = {name: getattr(reading, name) for name in Read.model_fields}
    call, subjects = reading.call and _unsealed(reading.call), None if in_a_preview() else reading.subjects
    return Read(**same | {"of": mark_of(reading.of), "call": call, "subjects": subjects})


def _bid(claim: Claim) -> Bid:
    return Bid(token=claim.token, read=_read(claim.reading), inside=claim.inside, can_wait=claim.can_wait)


class Stranded(NamedTuple):
    """A served call that found the server away. The server may not know of it, so cannot have it woken."""

    owner: str
    graph_id: str
    place: str
    run_config: str | None


class Away(Unavailable):
    """The server does not answer."""


class Refused(Unavailable):
    """The server will not serve this project. Its calls wait as in an outage, since that can be mended."""


class RemoteLedger:
    def __init__(self, settings: Settings) -> None:
        self._options = http_options(
            settings.server or "",
            settings.token.get_secret_value() if settings.token else "",
            url_name="SIGNOFF_SERVER",
            token_name="SIGNOFF_TOKEN",
        )
        self.was_away = False  # since the project last made up for that
        self.stranded: dict[str, Stranded] = {}  # by thread
        # Each reply brings these up to date.
        self.lease = timedelta(seconds=settings.lease)
        self.in_order = False
        self.inbox = ""
        self._ahead = 0.0  # seconds by which the server's clock is

    @cached_property
    def _http(self) -> httpx.Client:
        http = httpx.Client(**self._options, timeout=httpx.Timeout(60, connect=5))
        weakref.finalize(self, http.close)
        return http

    def clock(self) -> datetime:
        return datetime.fromtimestamp(time.time() + self._ahead, UTC)

    def ask(self, command: str, returns: Any = Any, *, patient: bool = True, **args: Any) -> Any:
        """A `patient` command outlasts a restart of the server, by trying for one lease."""
        content = as_json({"command": command, "args": args})
        deadline, pause = time.monotonic() + self.lease.total_seconds() * patient, 0.05
        while isinstance(reply := self._post(content), str):
            self.was_away = True
            if time.monotonic() >= deadline:
                raise Away(f"The Signoff server (SIGNOFF_SERVER) does not answer: {reply}.")
            time.sleep(pause := min(pause * 2, 1))
        if "result" not in (body := body_of(reply)):
            error = refusal(
                reply, f"it does not answer as Signoff 0.3 or later does (HTTP {reply.status_code})"
            )
            if "x-signoff-command" in reply.headers or isinstance(error, TooLarge):
                raise error
            raise Refused(
                f"The Signoff server refuses this project. Check SIGNOFF_SERVER and SIGNOFF_TOKEN: {error}"
            )
        self.lease, self.in_order, self.inbox = (
            timedelta(seconds=body["lease"]),
            body["in_order"],
            body["inbox"],
        )
        self._ahead = body["now"] - time.time()
        if body["raised"] == "must_ask":
            raise MustAsk
        if body["raised"] == "outdated":
            raise Outdated(_adapter(Holder | None).validate_python(body["result"]))
        return _adapter(returns).validate_python(body["result"])

    def _post(self, content: bytes) -> httpx.Response | str:
        """The reply, or why there is none."""
        try:
            reply = self._http.post(PATH, content=content, headers=traces.headers())
        except httpx.RequestError as error:
            return type(error).__name__
        return f"HTTP {reply.status_code}" if reply.is_server_error else reply

    def _request(self, command: str, **args: Any) -> Request:
        request: Request = self.ask(command, Request, **args)
        return request

    def _maybe(self, command: str, **args: Any) -> Request | None:
        request: Request | None = self.ask(command, Request | None, **args)
        return request

    def check_is_not(self, own_address: str) -> None:
        here = ("localhost", "127.0.0.1", "0.0.0.0")
        server, own = self._options["base_url"], httpx.URL(own_address)
        if server.port == own.port and (
            server.host == own.host or (server.host in here and own.host in here)
        ):
            raise SetupError(
                "SIGNOFF_SERVER is this project's own address. Name the server that has the inbox, "
                "and serve the project on another port."
            )

    def ping(self) -> None:
        self.ask("look", patient=False, id="")

    def check_access(self) -> None:
        """Raises `SetupError` for a wrong token or address, and `Unavailable` if the server is only away."""
        try:
            self.ping()
        except Refused as error:
            raise SetupError(str(error)) from None

    # Reading

    def look(self, request_id: str) -> Look:
        """`request_id` may also be the id under which the request was submitted."""
        look: Look = self.ask("look", Look, id=request_id)
        return look

    def find(self, request_id: str) -> Request | None:
        return self._maybe("find", id=request_id)

    def in_slot(self, conversation: str, slot: str) -> Request | None:
        return self._maybe("in_slot", thread=conversation, slot=slot)

    def steps(self, plan_id: str) -> list[Request]:
        return list(self.ask("steps", list[Request], id=plan_id))

    def next_step(self, plan_id: str) -> Request | None:
        return self._maybe("next_step", id=plan_id)

    def obstacle(self, request: Request) -> str | None:
        return self.ask("obstacle", id=request.id) or None

    def of_conversation(self, conversation: str, statuses: Sequence[Status] = OPEN) -> list[Request]:
        return list(self.ask("of_conversation", list[Request], thread=conversation, statuses=statuses))

    def last_turn(self, conversation: str) -> str | None:
        return self.ask("last_turn", thread=conversation) or None

    def run_config_of(self, conversation: str) -> str | None:
        if call := self.stranded.get(conversation):
            return call.run_config
        return self.ask("run_config_of", thread=conversation) or None

    def denies_outright(self, call: Call, submitter: Submitter) -> bool:
        return bool(self._opens("denies_outright", bool, call=_unsealed(call)))

    def needs_no_facts(self, call: Call, submitter: Submitter) -> bool:
        return bool(self._opens("needs_no_facts", bool, call=_unsealed(call)))

    def follow(self, holder: Holder, *, tick: bool) -> Holder | None:
        now: Holder | None = self.ask("follow", Holder | None, holder=holder)
        return now

    # Open, start and finish

    def open(self, new: Submission, claim: Claim | None = None) -> Request:
        bid = claim and _bid(replace(claim, reading=replace(claim.reading, call=None)))
        return self._submit("open", new, call=_unsealed(new.call), bid=bid)

    def open_plan(self, new: Submission, proposal: Proposal, drafts: Sequence[Draft]) -> Request:
        read = [(draft.call and _unsealed(draft.call), draft.problem) for draft in drafts]
        return self._submit("open_plan", new, proposal=proposal, steps=read)

    def _submit(self, command: str, new: Submission, **args: Any) -> Request:
        opening = Opening(
            key=new.id, user=new.requester, origin=new.origin, run=new.origin.run, cancelled=new.cancelled
        )
        try:
            request: Request = self._opens(command, Request, new=opening, **args)
        except MustAsk:
            origin, run_config = new.prepare_to_wait(new.origin)
            opening = opening.but(origin=origin, run_config=run_config, may_wait=True)
            request = self._opens(command, Request, new=opening, **args)
        return request

    def _opens(self, command: str, returns: Any, **args: Any) -> Any:
        """A call that the server will not take goes back to the model."""
        try:
            return self.ask(command, returns, **args)
        except (Forbidden, TooLarge, TooMany) as error:
            raise Invalid(f"The Signoff server refused it. {error}") from None

    def preview_failed(self, tool: str, requester: str, cause: str) -> None:
        self.ask("preview_failed", tool=tool, cause=cause)

    def check(self, readings: Mapping[str, Reading]) -> None:
        left = iter(readings.items())
        while some := dict(islice(left, _AT_ONCE)):
            try:
                self.ask("check", reads={id: _read(reading) for id, reading in some.items()})
            except TooLarge:  # one that is too large by itself is cancelled at its start
                for id in some if len(some) > 1 else ():
                    self.check({id: some[id]})

    def refresh(self, request: Request, reading: Reading | None = None, look: object = None) -> Request:
        with suppress(TooLarge):
            return self._request("refresh", id=request.id, read=reading and _read(reading))
        return self._request("refresh", id=request.id, read=None)

    def start(self, request_id: str, claim: Claim) -> Request:
        try:
            return self._request("start", id=request_id, bid=_bid(claim))
        except TooLarge as error:  # its facts have grown, so they cannot be checked
            refusal = replace(claim.reading, call=None, objection=str(error))
            return self._request("start", id=request_id, bid=_bid(replace(claim, reading=refusal)))

    def renew(self, request_id: str, token: str, *, slow: bool = False, left: float = 0) -> Request:
        return self._request("renew", patient=False, id=request_id, token=token)

    def finish(self, request_id: str, token: str, outcome: Outcome) -> Request:
        try:
            return self._request("finish", id=request_id, token=token, outcome=outcome)
        except TooLarge:  # a replay then gets the result's text
            return self._request("finish", id=request_id, token=token, outcome=replace(outcome, output=None))

    # Answer, cancel, tick and note

    def decide(
        self, person: Person, answers: Sequence[Answer], via: str, *, claim: Claim | None = None
    ) -> list[Request]:
        """The server takes only the answer to a question."""
        return [
            self._request("answer", id=one.request_id, value=one.value, revision=one.revision)
            for one in answers
        ]

    def withdraw(self, request_id: str, person: Person, via: str, *, wake_in: float = 0) -> Request:
        return self._request("withdraw", id=request_id)

    def cancel(
        self,
        request_id: str,
        reason: str,
        statuses: Sequence[Status] = ("pending", "approved"),
        *,
        seen: Request | None = None,
    ) -> Request:
        return self._request(
            "cancel", id=request_id, reason=reason, statuses=statuses, seen=seen and stamp(seen)
        )

    def tick(self, request_id: str) -> Request:
        return self._request("tick", id=request_id)

    def tick_if_due(self, request: Request) -> Request:
        return request  # the server sees to that

    def note(self, request_id: str, notes: Notes) -> Request:
        return self._request("note", id=request_id, notes=notes)

    def wake_at(self, request_id: str, address: str) -> Request:
        return self._request("wake_at", id=request_id, address=address)


class RemoteWakeups:
    """The server keeps the queue of this project's threads, so a decision waits there while it is down."""

    def __init__(self, ledger: RemoteLedger) -> None:
        self._ledger = ledger

    def _ask(self, command: str, returns: Any = Any, **args: Any) -> Any:
        return self._ledger.ask(f"threads.{command}", returns, patient=False, **args)

    def now(self) -> float:
        return self._ledger.clock().timestamp()

    def find(self, thread_ids: Collection[str]) -> dict[str, Wakeup]:
        return dict(self._ask("find", dict[str, Wakeup], thread_ids=[*thread_ids]))

    def owner(self, thread_id: str) -> str | None:
        return self._ask("owner", thread_id=thread_id) or None

    def adopt(self, thread_id: str, owner: str, graph_id: str) -> None:
        self._ask("adopt", thread_id=thread_id, owner=owner, graph_id=graph_id)

    def nudge(self, thread_id: str) -> None:
        self._ask("nudge", thread_id=thread_id)

    def recover(self) -> None:
        self._ask("recover")

    def due(self, limit: int, besides: Collection[str] = ()) -> list[Wakeup]:
        return list(self._ask("due", list[Wakeup], limit=limit, besides=[*besides]))

    def lease(self, wakeup: Wakeup) -> Wakeup | None:
        leased: Wakeup | None = self._ask("lease", Wakeup | None, wakeup=wakeup)
        return leased

    def postpone(self, wakeup: Wakeup, until: float) -> bool:
        return bool(self._ask("postpone", wakeup=wakeup, until=until))

    def finish(self, wakeup: Wakeup, *, gone: bool) -> bool:
        return bool(self._ask("finish", wakeup=wakeup, gone=gone))

    def deleted(self, thread_id: str, owner: str) -> None:
        self._ask("deleted", thread_id=thread_id, owner=owner)

    def was_deleted(self, thread_id: str, since: float) -> bool:
        return bool(self._ask("was_deleted", thread_id=thread_id, since=since))

    def deletions(self) -> list[Deletion]:
        return list(self._ask("deletions", list[Deletion]))


AnyLedger = Ledger | RemoteLedger
