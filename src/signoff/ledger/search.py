"""Finds requests by their text, by who decided them, and by when they were made.

Each listed request has a short row of folded text, which a search reads in full. An index of words or
trigrams could not find one Chinese character, and would differ between the databases.
"""

import json
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any, Self

from sqlalchemy import Connection, text

from signoff.core.reasons import Why
from signoff.core.request import Args, Request
from signoff.errors import Invalid
from signoff.ledger.database import Database

MAX_LENGTH = 200

_KEEP_TEXT = text(
    "INSERT INTO signoff_texts (seq, at, words) SELECT seq, :at, :words FROM signoff_requests WHERE id = :id"
    " ON CONFLICT (seq) DO UPDATE SET words = excluded.words"
)
_KEEP_DECIDER = text(
    "INSERT INTO signoff_deciders (name, seq, grant_id) SELECT :name, seq, :grant FROM signoff_requests"
    " WHERE id = :id ON CONFLICT DO NOTHING"
)
_ERASE_TEXT = text(
    "UPDATE signoff_texts SET words = '' WHERE seq = (SELECT seq FROM signoff_requests WHERE id = :id)"
)
_HAS_DECIDED = text("SELECT 1 FROM signoff_deciders WHERE name = :name LIMIT 1")
_CONDITIONS = {
    "texts": {
        "made_since": "at >= :made_since",
        "made_until": "at < :made_until",
        "q": "words LIKE :q ESCAPE '!'",
    },
    "deciders": {"decided_by": "name = :decided_by"},
}


@dataclass(frozen=True)
class Search:
    q: str = ""
    decided_by: str = ""
    since: float | None = None
    until: float | None = None  # the first moment that is left out

    @classmethod
    def parse(cls, q: str = "", decided_by: str = "", since: str = "", until: str = "") -> Self:
        for field, value in (("q", q), ("decided_by", decided_by)):
            if len(value) > MAX_LENGTH or "\0" in value:
                raise Invalid.about(field, f"must be at most {MAX_LENGTH} characters, and hold no NUL")
        start, end = _moment("since", since, 0), _moment("until", until, 86400)
        if start is not None and end is not None and end < start:
            raise Invalid.about("until", Why.until_before_since())
        return cls(_fold(q), decided_by.strip(), start, end)

    @property
    def values(self) -> Args:
        plain = self.q.replace("!", "!!").replace("%", "!%").replace("_", "!_")
        given = {"q": plain and f"%{plain}%", "decided_by": self.decided_by}
        given_times = {"made_since": self.since, "made_until": self.until}
        return {key: value for key, value in (given | given_times).items() if value not in ("", None)}

    @property
    def sql(self) -> list[str]:
        """Conditions on a row of `signoff_requests`. What the caller typed is only in `values`."""
        values, found = self.values, []
        for table, conditions in _CONDITIONS.items():
            if own := " AND ".join(sql for key, sql in conditions.items() if key in values):
                row = f"signoff_{table}.seq = signoff_requests.seq"
                found.append(f"EXISTS (SELECT 1 FROM signoff_{table} WHERE {row} AND {own})")
        return found


ANY = Search()


def keep(connection: Connection, old: Request | None, new: Request) -> None:
    """Call it when the request has been saved."""
    if not new.review.listed:
        return
    if old is None or not old.review.listed or (old.call, old.origin.prompt) != (new.call, new.origin.prompt):
        words = searchable(new.call.args, new.call.description, new.origin.prompt)
        connection.execute(_KEEP_TEXT, {"id": new.id, "at": new.created_at.timestamp(), "words": words})
    for vote in new.review.votes[len(old.review.votes) if old else 0 :]:
        connection.execute(_KEEP_DECIDER, {"id": new.id, "name": vote.by, "grant": vote.grant})


def erase(connection: Connection, request_id: str) -> None:
    """The row stays, without its text, so that a search by date still finds the request."""
    connection.execute(_ERASE_TEXT, {"id": request_id})


def has_decided(db: Database, name: str) -> bool:
    with db.read() as connection:
        return connection.scalar(_HAS_DECIDED, {"name": name}) is not None


def searchable(*values: Any) -> str:
    """One value a line. A query has no line break, so it cannot match across two."""
    return "\n".join(dict.fromkeys(map(_fold, _texts(values))))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value
    elif type(value) in (int, float):
        yield json.dumps(value)


def _fold(words: str) -> str:
    """Without letter case, full-width forms, or differences of spacing. PostgreSQL cannot store a NUL."""
    return " ".join(unicodedata.normalize("NFKC", words).casefold().replace("\0", " ").split())


def _moment(field: str, given: str, into_day: float) -> float | None:
    """A date alone stands for the moment that is `into_day` seconds after its start."""
    if not (given := given.strip()):
        return None
    try:
        if len(given) <= len("2030-01-31"):
            return datetime.combine(date.fromisoformat(given), time(), UTC).timestamp() + into_day
        at = datetime.fromisoformat(given)
        return at.replace(tzinfo=at.tzinfo or UTC).timestamp()
    except ValueError:
        raise Invalid.about(field, Why.not_a_moment()) from None
