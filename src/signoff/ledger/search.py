"""Finds requests by their text, by who decided them, and by when they were made.

Each listed request has a short row of folded text, which a search reads in full. An index of words or
trigrams could not find one Chinese character, and would differ between the databases.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any, Literal, Self

from sqlalchemy import Connection, text

from signoff.core.reasons import Why
from signoff.core.request import Args, Request
from signoff.errors import Invalid
from signoff.ledger.database import Database

MAX_LENGTH = 200

_ID = re.compile(r"[0-9a-f]{8,32}")  # a card shows the first 8. Fewer would match amounts by chance
# The accents of Latin, Greek and Cyrillic letters, and the letters that Unicode does not take apart.
_UNACCENTED = dict.fromkeys(range(0x300, 0x370), "") | {
    ord(letter): plain for letter, plain in zip("øłđħ\u0131æœ", [*"oldhi", "ae", "oe"], strict=True)
}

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
_OBSERVED = {"any": "would_have IS NOT NULL", "ask": "would_have = 'ask'", "deny": "would_have = 'deny'"}
_CONDITIONS = {
    "texts": {"made_since": "at >= :made_since", "made_until": "at < :made_until"},
    "deciders": {"decided_by": "name = :decided_by"},
}


@dataclass(frozen=True)
class Search:
    words: tuple[str, ...] = ()
    decided_by: str = ""
    since: float | None = None
    until: float | None = None  # the first moment that is left out
    would_have: Literal["", "any", "ask", "deny"] = ""
    agent: str = ""  # in lower case

    @classmethod
    def parse(
        cls, q: str = "", decided_by: str = "", since: str = "", until: str = "", agent: str = ""
    ) -> Self:
        for field, value in (("q", q), ("decided_by", decided_by), ("agent", agent)):
            if len(value) > MAX_LENGTH or "\0" in value:
                raise Invalid.about(field, f"must be at most {MAX_LENGTH} characters, and hold no NUL")
        start, end = _moment("since", since, 0), _moment("until", until, 86400)
        if start is not None and end is not None and end < start:
            raise Invalid.about("until", Why.until_before_since())
        words = dict.fromkeys(_unaccented(_fold(q)).split())
        return cls(tuple(words), decided_by.strip(), start, end, agent=agent.strip().lower())

    def finds(self, *values: Any) -> bool:
        """Whether each word is in one of these values."""
        found = _unaccented(searchable(*values)) if self.words else ""
        return all(word in found for word in self.words)

    @property
    def values(self) -> Args:
        given = {
            "agent": self.agent,
            "decided_by": self.decided_by,
            "made_since": self.since,
            "made_until": self.until,
        }
        for number, word in enumerate(self.words):
            given[f"word_{number}"] = "%" + re.sub(r"[!%_]", r"!\g<0>", word) + "%"
            given[f"id_{number}"] = f"{word}%" if _ID.fullmatch(word) else None
        return {key: value for key, value in given.items() if value not in ("", None)}

    @property
    def sql(self) -> list[str]:
        """Conditions on a row of `signoff_requests`. What the caller typed is only in `values`."""
        values, found = self.values, [_OBSERVED[self.would_have]] if self.would_have else []
        found += ["agent = :agent"] if self.agent else []
        for table, conditions in _CONDITIONS.items():
            own = [sql for key, sql in conditions.items() if key in values]
            for number in range(len(self.words) if table == "texts" else 0):
                as_id = f" OR signoff_requests.id LIKE :id_{number}" if f"id_{number}" in values else ""
                own.append(f"(words LIKE :word_{number} ESCAPE '!'{as_id})")
            if own:
                where = " AND ".join([f"signoff_{table}.seq = signoff_requests.seq", *own])
                found.append(f"EXISTS (SELECT 1 FROM signoff_{table} WHERE {where})")
        return found


ANY = Search()


def keep(connection: Connection, old: Request | None, new: Request) -> None:
    """Call it when the request has been saved."""
    if not new.review.listed:
        return
    shown = _shown(new)
    if not new.erased and (old is None or not old.review.listed or _shown(old) != shown):
        words = _unaccented(searchable(*shown))
        connection.execute(_KEEP_TEXT, {"id": new.id, "at": new.created_at.timestamp(), "words": words})
    for vote in new.review.votes[len(old.review.votes) if old else 0 :]:
        connection.execute(_KEEP_DECIDER, {"id": new.id, "name": vote.by, "grant": vote.grant})


def _shown(request: Request) -> list[Any]:
    """What a card says, with its secrets masked. An approval and a success add nothing, and so no write."""
    call, origin = request.call, request.origin
    reasons = [vote.message for vote in request.review.votes if vote.message is not None]
    ending = None if request.status == "done" else request.result
    said = origin.prompt, origin.user, request.caller_says
    return [call.args, call.description, call.facts, *said, reasons, ending]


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


def _unaccented(folded: str) -> str:
    """Not a part of `_fold`, because an erasure of Muller must not take the requests of Müller."""
    if folded.isascii():
        return folded
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", folded).translate(_UNACCENTED))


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
