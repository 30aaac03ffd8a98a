"""Removes the contents of ended requests from every table, and finds the requests that hold a text."""

import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from secrets import token_hex
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, TableClause, delete, inspect, select, table, text, update

from signoff.core import erasure
from signoff.core.request import Clock, Request, Status, digest
from signoff.errors import Invalid, NotFound
from signoff.ledger import audit, budgets, chat_queue, grants, plans, scrubbing, search, store, tables
from signoff.ledger.database import Database
from signoff.ledger.search import searchable
from signoff.ledger.tables import requests
from signoff.ledger.world import ANY_SUBJECT

BATCH = 10  # requests to a transaction
_REST = 0.02  # seconds between two, in which another process's writer gets the lock
# Written out, because a partial index serves only a query that repeats its condition.
_ERASABLE = text("erased_at IS NULL AND status NOT IN ('pending', 'approved', 'running', 'unknown')")
_OLDEST = select(requests.c.id, requests.c.moved).where(_ERASABLE).order_by(requests.c.moved).limit(BATCH)
# Any other table loses its rows of the request. A Slack message has to be found, to be drawn again.
_ROWS_STAY = ("signoff_audit", "signoff_spending", "signoff_slack_messages")


def erase(
    db: Database, ids: Sequence[str], actor: str, reason: str, clock: Clock, sought: Mapping[str, str] = {}
) -> list[str]:
    """Returns those that it erased: not one that has not ended, or was erased before.

    `sought` has a `Needle.mark` for each request whose conversation a later run must be able to find.
    """
    erased: list[str] = []
    for start in range(0, len(ids), BATCH):
        with db.write() as connection:
            at = clock()
            for id in ids[start : start + BATCH]:
                erased += [id] * _erase(connection, id, actor, reason, at, sought.get(id, ""))
        time.sleep(_REST)
    return erased


def _erase(
    connection: Connection, request_id: str, actor: str, reason: str, at: datetime, sought: str
) -> bool:
    request = store.load(connection, request_id)
    if request is None or request.erased or request.status in erasure.NOT_ENDED:
        return False
    left = erasure.of_request(request, at, token_hex(16), sought)
    row = {"body": left.model_dump_json(), "thread_id": left.origin.conversation, "erased_at": at.timestamp()}
    row["fingerprint"] = left.fingerprint
    if request.execution.subjects:  # facts that were read before it ended must still count as outdated
        row["subjects"] = ANY_SUBJECT
    connection.execute(update(requests).where(requests.c.id == request_id).values(row))
    for one in vars(tables).values():
        if isinstance(one, TableClause) and "request_id" in one.c and one.name not in _ROWS_STAY:
            connection.execute(delete(one).where(one.c.request_id == request_id))
    chat_queue.drop(connection, request.origin.conversation, only_ended=True)  # its prompt may be one
    search.erase(connection, request_id)
    budgets.erase(connection, request_id)
    grants.erase(connection, request, actor, at)
    audit.erase(connection, request_id, actor, reason, at)
    return True


class Retention:
    """Erases each request `seconds` after it ended, and each chat message that has waited so long."""

    def __init__(self, db: Database, seconds: float, clock: Clock) -> None:
        self._db, self._kept_for, self._clock = db, timedelta(seconds=seconds), clock
        self._in_log = True  # SQLite's log may hold erased text, also from before a restart

    def step(self) -> bool:
        """One batch. Returns whether there may be more."""
        oldest, events = _OLDEST.subquery(), tables.audit
        due = select(oldest.c.id).join(events, events.c.seq == oldest.c.moved)
        with self._db.read() as connection:
            ids = connection.scalars(
                due.where(events.c.at <= audit.stamp(self._clock() - self._kept_for))
            ).all()
        expired = chat_queue.expire(self._db, (self._clock() - self._kept_for).timestamp())
        if (erased := erase(self._db, ids, "system", "retention", self._clock)) or expired:
            self._in_log = True
        elif self._in_log:
            self._in_log = not all(map(scrubbing.empty_log, scrubbing.files(self._db)[:1]))
        return bool(erased)


# Finding what `signoff erase` is to erase. These fields are erased too, but not searched: their words are
# the product's own, and would match every request.
_NOT_SEARCHED = {
    "args_schema",
    "answer_schema",
    "hints",
    "tool_id",
    "claim",
    "output",
    "details",
    "erased",
    "layout",
}
_NOT_SEARCHED_IN_EVENTS = {"verdict", "rule", "rules", "hints", "thread_id", "tool_call_id", "codes"}
_OF_REQUESTS = {"signoff_requests", "signoff_texts", "signoff_grants", "signoff_run_settings", "signoff_pots"}
_PAGE = 50


class Found(NamedTuple):
    id: str
    tool: str
    status: Status
    thread_id: str | None  # of a graph's request
    erased: bool
    served: bool  # its conversation is a LangGraph server's
    elsewhere: str | None  # the thread as it is stored, if its project has no ledger of its own

    @classmethod
    def of(cls, request: Request) -> "Found":
        thread_id = request.origin.conversation if request.origin.via == "graph" else None
        erased, served = bool(request.erased), request.origin.wake is not None
        is_remote = request.origin.via == "http" and request.origin.graph and not erased
        there = request.origin.conversation if is_remote else None
        return cls(request.id, request.call.name, request.status, thread_id or None, erased, served, there)


def find_by_id(db: Database, start: str) -> list[Found]:
    if not re.fullmatch(r"[0-9a-f]{8,32}", start := start.strip().lower()):
        raise Invalid("--request takes a request's id, or at least its first 8 characters.")
    if not (found := _where(db, requests.c.id.between(start, start.ljust(32, "f")))):
        raise NotFound(f"No request has an id that starts with {start}.")
    if len(found) > 1:
        raise Invalid(f"More than one id starts with {start}: {', '.join(one.id for one in found)}.")
    # A plan's own request repeats the arguments of its steps.
    with db.read() as connection:
        request = store.load(connection, found[0].id)
        if request and request.plan:
            return found + list(map(Found.of, plans.steps(connection, request.id)))
    return found + (_where(db, requests.c.id == request.step.plan) if request and request.step else [])


def find_by_thread(db: Database, thread_id: str) -> list[Found]:
    """Also by the id that a project elsewhere has for its thread."""
    stored = requests.c.thread_id
    if found := _where(db, stored == thread_id):
        return found
    alike = _where(db, stored.startswith("http/") & stored.endswith(f"/{thread_id}", autoescape=True))
    found = [one for one in alike if one.elsewhere and one.elsewhere.split("/", 2)[2] == thread_id]
    if len(threads := sorted({str(one.elsewhere) for one in found})) > 1:
        raise Invalid(f"More than one project has this thread. Name one of: {', '.join(threads)}.")
    return found


def _where(db: Database, condition: ColumnElement[bool]) -> list[Found]:
    with db.read() as connection:
        bodies = connection.scalars(select(requests.c.body).where(condition).order_by(requests.c.seq))
        return [Found.of(Request.model_validate_json(body)) for body in bodies]


@dataclass(frozen=True)
class Needle:
    """Matches as the inbox's search does. A key matches only as a whole word: "son" is not in `reason`."""

    folded: str

    @classmethod
    def parse(cls, given: str) -> "Needle":
        if len(folded := searchable(given)) < 2:
            raise Invalid("--matching takes at least 2 characters.")
        return cls(folded)

    def mark(self, request_id: str) -> str:
        """By this the text finds an erased request again. It is kept only while the conversation is."""
        return digest(request_id, self.folded)

    def is_in(self, value: Any) -> bool:
        if isinstance(value, dict):
            word = rf"(?<![a-z0-9_]){re.escape(self.folded)}(?![a-z0-9_])"
            return any(re.search(word, searchable(k)) or self.is_in(v) for k, v in value.items())
        if isinstance(value, list | tuple):
            return any(map(self.is_in, value))
        if isinstance(value, str) and "\\u" in value:  # a tool's result is often JSON, written in ASCII
            plain = re.sub(r"(?:\\u[0-9a-fA-F]{4})+", lambda run: json.loads(f'"{run[0]}"'), value)
            return self.folded in searchable(value, plain)
        return self.folded in searchable(value)


def find_by_text(
    db: Database, wanted: Needle, output_of: Callable[[Request], Any]
) -> tuple[list[Found], int]:
    """The requests whose contents hold the text, and how many have it in what an erasure keeps."""
    found: list[Found] = []
    named = after = 0
    while True:
        page = select(requests.c.seq, requests.c.id, requests.c.body).where(requests.c.seq > after)
        with db.read() as connection:
            if not (rows := connection.execute(page.order_by(requests.c.seq).limit(_PAGE)).all()):
                return found, named
            whole = tables.audit.c.request_id.in_([row.id for row in rows]), tables.audit.c.digest.is_(None)
            events = connection.execute(
                select(tables.audit).where(*whole, tables.audit.c.event != "erased")
            ).all()
        # An earlier revision, a refused answer and a late result are only on the trail.
        hits = {event.request_id for event in events if wanted.is_in(_of_event(event.data, event.kept))}
        for after, request_id, body in rows:  # noqa: B007
            request = Request.model_validate_json(body)
            left = erasure.of_request(request, request.created_at)
            contents = [*_dropped(request.model_dump(), erasure.KEPT), output_of(request)]
            rules = [verdict.rule for verdict in left.review.verdicts]
            contents += [
                v.rule.removeprefix(rule) for v, rule in zip(request.review.verdicts, rules, strict=True)
            ]
            contents += [request.origin.conversation.split("/", 2)[-1]] * (request.origin.via == "http")
            if request.erased:
                found += [Found.of(request)] * (request.erased.sought == wanted.mark(request_id))
            elif request_id in hits or wanted.is_in(contents):
                found.append(Found.of(request))
            people = [
                left.requester,
                left.agent,
                *((vote.by, vote.voter.acts_for) for vote in left.review.votes),
            ]
            named += wanted.is_in([people, left.call.name, left.origin.conversation, rules])


def _of_event(data: str, kept: str | None) -> list[Any]:
    skipped = {*json.loads(kept or "{}"), *_NOT_SEARCHED_IN_EVENTS}
    return [value for key, value in json.loads(data).items() if key not in skipped]


def _dropped(value: Any, kept: Any) -> Iterator[Any]:
    if kept is True or value is None:
        return
    if "__all__" in kept:
        for item in value:
            yield from _dropped(item, kept["__all__"])
        return
    for key, item in value.items():
        if key not in _NOT_SEARCHED:
            yield from _dropped(item, kept[key]) if key in kept else [item]


def conversations_of_erased(db: Database) -> set[str]:
    """Those that a server still has, as far as the ledger knows."""
    known = requests.c.thread_id.in_(
        select(tables.threads.c.id).where(tables.threads.c.id.not_like("http/%"))
    )
    with db.read() as connection:
        return set(
            connection.scalars(select(requests.c.thread_id).where(requests.c.erased_at.is_not(None), known))
        )


def find_elsewhere(db: Database, wanted: Needle) -> Counter[str]:
    """How many rows hold the text in each table that is Signoff's or the samples', and is no request's."""
    found = Counter[str]()
    with db.read() as connection:
        for name in inspect(connection).get_table_names():
            if name.startswith(("signoff_", "sample_")) and name not in _OF_REQUESTS:
                query = select(text("*")).select_from(table(name))
                if name == tables.audit.name:
                    query = select(tables.audit.c.actor, tables.audit.c.data).where(
                        tables.audit.c.request_id.is_(None)
                    )
                for row in connection.execute(query.execution_options(yield_per=500)):
                    found[name] += wanted.is_in([cell for cell in row if isinstance(cell, str)])
    return +found
