"""Webhooks: each receiver follows the audit trail, and gets every event signed and without its contents."""

import asyncio
import json
import logging
import re
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cache

import httpx
from sqlalchemy import Connection
from standardwebhooks import Webhook
from typing_extensions import TypedDict

from signoff.core.request import Args, digest, system_clock
from signoff.errors import SetupError
from signoff.ledger import messages
from signoff.ledger.audit import AuditEvent
from signoff.ledger.outbox import UNTIL_RESTART, Destination, Failure, Lease, retry_after
from signoff.settings import Settings

TIMEOUT = 10  # seconds for one delivery, however slowly the receiver answers
_SECRET = re.compile(r"(whsec_)?([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2}(==)?|[A-Za-z0-9+/]{3}=?)?")
_GONE = "it answered with HTTP 410, so it gets nothing until a server starts again. Remove it, or mend it"
_sending = ContextVar("signoff_sending_webhook", default=False)
_certificates = cache(httpx.create_ssl_context)  # slow to load

# The only fields of each event that are sent. Reasons, messages and a rule's error can all quote arguments.
_TOLD = {
    "opened": ("name", "via", "step"),
    "decided": ("type", "revision", "via", "confirming", "grant"),
    "changed": ("revision", "dropped"),
    "escalated": ("roles",),
    "running": ("revision", "approvers", "attempt"),
    "refused": ("via",),
    "withdrawn": ("via",),
    "retracted": ("via",),
    "undo_asked": ("undo",),
    "settled": ("outcome",),
    "reported": ("outcome",),
    "granted": ("grant",),
    "grant_ended": ("grant",),
    "erased": ("reason",),
    "frozen": ("tool",),
    "unfrozen": ("tools",),
    "policy": ("version",),
    "restored": ("open",),
    "account_added": ("name", "roles"),
    "account_removed": ("name",),
    "slack_linked": ("name",),
    "slack_unlinked": ("name",),
    "token_rotated": ("name",),
    "roles_changed": ("name", "roles", "before"),
    "delegated": ("from", "to", "roles", "until"),
    "delegation_ended": ("from", "to"),
}


class _Event(AuditEvent):
    plan_id: str | None
    agent: str | None


class Payload(TypedDict):
    """The body that is posted for each audit event, signed as Standard Webhooks says.

    A plan's own events are enough to follow it. It has `opened`, then `approved` unless the policy allows
    every step, and `changed` when it needs a new look. It ends with `done` if every kept step is done, with
    `failed` if a step has run and not all are done, and otherwise with `rejected`, `expired` or `cancelled`.
    Settling an `unknown` step can turn `failed` into `done`. The `opened` event of a step has
    `data.step.index`, counted from 0.
    """

    id: str
    """The same for each repeat of one event, so a receiver can drop those."""
    type: str
    """`signoff.` and the event's name."""
    timestamp: str
    """When the event happened."""
    seq: int
    """Its number on the trail."""
    event: str
    """Its name."""
    actor: str
    """Who caused it."""
    request_id: str | None
    """Its request, if it has one."""
    plan_id: str | None
    """Equal to `request_id` for an event of a plan, the plan's id for one of a step, and otherwise null."""
    agent: str | None
    """The request's agent: a graph's id, or the account that calls over MCP or HTTP."""
    url: str | None
    """The request's page in the inbox."""
    data: Args
    """A few of the event's fields. Arguments, results, reasons and messages are never among them."""


class Receiver(Destination):
    """Any part of its URL may be a secret, so people know it by its number in the setting."""

    def __init__(self, settings: Settings, number: int, url: str) -> None:
        self._settings, self.number, self._url = settings, number, url
        self.key, self.label = f"webhook:{digest(url)}", f"SIGNOFF_WEBHOOK_URLS: entry {number}"
        self.lease_seconds = settings.lease

    def waiting(self, connection: Connection, after: int, now: float) -> Sequence[_Event]:
        events: Sequence[AuditEvent] = super().waiting(connection, after, now)
        ids = {id for event in events if (id := event["request_id"])}
        plans = messages.plans_of(connection, ids) if ids else {}
        agents = messages.agents_of(connection, ids) if ids else {}
        return [
            {**event, "plan_id": plans.get(id := event["request_id"] or ""), "agent": agents.get(id)}
            for event in events
        ]

    def send(self, batch: Sequence[_Event], lease: Lease) -> None:
        # Only httpx's async client can be given one time limit for a whole exchange.
        http = httpx.AsyncClient(verify=_certificates(), timeout=None)
        logging.getLogger("httpx").addFilter(_is_not_about_a_receiver)  # it logs each URL whole
        with asyncio.Runner() as runner:
            try:
                for event in batch:
                    runner.run(self._post(http, event))
                    lease.advance(event)
            finally:
                runner.run(http.aclose())

    async def _post(self, http: httpx.AsyncClient, event: _Event) -> None:
        _sending.set(True)
        told, now = _payload(event, self._settings.public_url), system_clock()
        body, signers = json.dumps(told), map(Webhook, _secrets(self._settings))
        headers = {
            "content-type": "application/json",
            "webhook-id": told["id"],
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signer.sign(told["id"], now, body) for signer in signers),
        }
        try:
            async with (
                asyncio.timeout(TIMEOUT),
                http.stream("POST", self._url, content=body, headers=headers) as reply,
            ):
                if int(reply.headers.get("content-length", 10**6)) < 10**5:
                    async for _ in reply.aiter_raw():  # once it is read, the connection can be used again
                        pass
        except TimeoutError:
            raise Failure(f"it did not answer within {TIMEOUT} s") from None
        except (httpx.HTTPError, OSError, ValueError) as error:
            raise Failure(f"it cannot be reached ({type(error).__name__})") from None
        if reply.status_code == httpx.codes.GONE:
            raise Failure(_GONE, wait=UNTIL_RESTART)
        if not reply.is_success:
            wait = retry_after(reply.headers.get("retry-after", ""), system_clock())
            asked = f", and asked for a pause of {wait:.0f} s" if wait else ""
            raise Failure(f"it answered with HTTP {reply.status_code}{asked}", wait=wait)


def _secrets(settings: Settings) -> list[str]:
    """During a rotation there are several. Each signs, and a receiver needs only one of the signatures."""
    return settings.webhook_secret.get_secret_value().replace(",", " ").split()


def receivers(settings: Settings) -> list[Receiver]:
    """Raises `SetupError`."""
    # A comma separates only before another URL, since a query may hold one.
    urls = re.split(r"[\s,]*\s[\s,]*|,(?=https?://)", settings.webhook_urls.get_secret_value().strip(","))
    found = []
    for number, url in enumerate(dict.fromkeys(filter(None, urls)), start=1):
        if not is_address(url):
            raise SetupError(f"SIGNOFF_WEBHOOK_URLS: entry {number} is not an http(s) URL.")
        found.append(Receiver(settings, number, url))
    if found and not all(map(_SECRET.fullmatch, _secrets(settings) or [""])):
        raise SetupError(
            "SIGNOFF_WEBHOOK_SECRET must be whsec_ and at least 24 random bytes in base64, or several such. "
            "Make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return found


def _payload(event: _Event, public_url: str) -> Payload:
    """Without the event's hash, against which a receiver could try guesses of the arguments."""
    name, request_id, data = event["event"], event["request_id"], event["data"]
    return {
        "id": f"evt_{digest(event['seq'], event['at'], request_id, name)}",
        "type": f"signoff.{name}",
        "timestamp": event["at"],
        "seq": event["seq"],
        "event": name,
        "actor": event["actor"],
        "request_id": request_id,
        "plan_id": event["plan_id"],
        "agent": event["agent"],
        "url": request_id and f"{public_url.rstrip('/')}/inbox/{request_id}",
        "data": {key: data[key] for key in _TOLD.get(name, ()) if key in data},
    }


def is_address(text: str) -> bool:
    try:
        url = httpx.URL(text)
        return url.scheme in ("http", "https") and bool(url.host) and (url.port or 0) < 65536
    except (httpx.InvalidURL, ValueError):
        return False


def _is_not_about_a_receiver(record: logging.LogRecord) -> bool:
    return not _sending.get()
