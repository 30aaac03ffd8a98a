"""Finds the requests that `signoff erase` is to erase, and the other tables that hold the same text."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, inspect, select, table, text

from signoff.core import erasure
from signoff.core.request import Request, Status
from signoff.errors import Invalid, NotFound
from signoff.ledger.database import Database
from signoff.ledger.search import searchable
from signoff.ledger.tables import audit, requests

# Erased too, but not searched: their words are the product's own, and would match every request.
_NOT_SEARCHED = {"args_schema", "answer_schema", "hints", "tool_id", "claim", "output", "details", "erased"}
_NOT_SEARCHED_IN_EVENTS = {"verdict", "rule", "rules", "hints", "thread_id", "tool_call_id", "codes"}
_OF_REQUESTS = {"signoff_requests", "signoff_texts", "signoff_grants", "signoff_run_settings", "signoff_pots"}
_PAGE = 50


class Found(NamedTuple):
    id: str
    tool: str
    status: Status
    thread_id: str | None  # of a graph's request
    erased: bool

    @classmethod
    def of(cls, request: Request) -> "Found":
        thread_id = request.origin.conversation if request.origin.via == "graph" else None
        return cls(request.id, request.call.name, request.status, thread_id or None, bool(request.erased))


def by_id(db: Database, start: str) -> list[Found]:
    if not re.fullmatch(r"[0-9a-f]{8,32}", start := start.strip().lower()):
        raise Invalid("--request takes a request's id, or at least its first 8 characters.")
    if not (found := _where(db, requests.c.id.between(start, start.ljust(32, "f")))):
        raise NotFound(f"No request has an id that starts with {start}.")
    if len(found) > 1:
        raise Invalid(f"More than one id starts with {start}: {', '.join(one.id for one in found)}.")
    return found


def by_thread(db: Database, thread_id: str) -> list[Found]:
    return _where(db, requests.c.thread_id == thread_id)


def _where(db: Database, condition: ColumnElement[bool]) -> list[Found]:
    with db.read() as connection:
        bodies = connection.scalars(select(requests.c.body).where(condition).order_by(requests.c.seq))
        return [Found.of(Request.model_validate_json(body)) for body in bodies]


@dataclass(frozen=True)
class Text:
    """Matches as the inbox's search does. A key matches only as a whole word: "son" is not in `reason`."""

    folded: str

    @classmethod
    def parse(cls, given: str) -> "Text":
        if len(folded := searchable(given)) < 2:
            raise Invalid("--matching takes at least 2 characters.")
        return cls(folded)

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


def by_text(db: Database, wanted: Text, output_of: Callable[[Request], Any]) -> tuple[list[Found], int]:
    """The requests whose contents hold the text, and how many have it in what an erasure keeps."""
    found: list[Found] = []
    named = after = 0
    while True:
        page = select(requests.c.seq, requests.c.id, requests.c.body).where(requests.c.seq > after)
        with db.read() as connection:
            if not (rows := connection.execute(page.order_by(requests.c.seq).limit(_PAGE)).all()):
                return found, named
            whole = audit.c.request_id.in_([row.id for row in rows]), audit.c.digest.is_(None)
            events = connection.execute(select(audit).where(*whole, audit.c.event != "erased")).all()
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
            if not request.erased and (request_id in hits or wanted.is_in(contents)):
                found.append(Found.of(request))
            people = [left.requester, *(vote.by for vote in left.review.votes)]
            named += wanted.is_in([people, left.call.name, left.origin.conversation, rules])


def _of_event(data: str, kept: str | None) -> list[Any]:
    skipped = {*json.loads(kept or "{}"), *_NOT_SEARCHED_IN_EVENTS}
    return [value for key, value in json.loads(data).items() if key not in skipped]


def _dropped(value: Any, kept: Any) -> Iterator[Any]:
    if kept is True:
        return
    if "__all__" in kept:
        for item in value:
            yield from _dropped(item, kept["__all__"])
        return
    for key, item in value.items():
        if key not in _NOT_SEARCHED:
            yield from _dropped(item, kept[key]) if key in kept else [item]


def elsewhere(db: Database, wanted: Text) -> Counter[str]:
    """How many rows hold the text in each table that is Signoff's or the samples', and is no request's."""
    found = Counter[str]()
    with db.read() as connection:
        for name in inspect(connection).get_table_names():
            if name.startswith(("signoff_", "sample_")) and name not in _OF_REQUESTS:
                query = select(text("*")).select_from(table(name))
                if name == audit.name:
                    query = select(audit.c.actor, audit.c.data).where(audit.c.request_id.is_(None))
                for row in connection.execute(query.execution_options(yield_per=500)):
                    found[name] += wanted.is_in([cell for cell in row if isinstance(cell, str)])
    return +found
