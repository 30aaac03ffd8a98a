"""A search also reads facts, a caller's own words and reasons, and ignores accents."""

import json
import unicodedata
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

_UNACCENTED = dict.fromkeys(range(0x300, 0x370), "") | {
    ord(letter): plain for letter, plain in zip("øłđħ\u0131æœ", [*"oldhi", "ae", "oe"], strict=True)
}
_LISTED = sa.text(
    "SELECT seq, body FROM signoff_requests WHERE seq > :after AND lane IS NOT NULL AND erased_at IS NULL"
    " ORDER BY seq LIMIT 200"
)
_KEEP = sa.text("UPDATE signoff_texts SET words = :words WHERE seq = :seq")


def upgrade() -> None:
    connection, after = op.get_bind(), 0
    while rows := connection.execute(_LISTED, {"after": after}).all():
        connection.execute(_KEEP, [{"seq": seq, "words": _words(json.loads(body))} for seq, body in rows])
        after = rows[-1].seq


def _words(request: Any) -> str:
    call, origin = request["call"], request["origin"]
    shown = [call["args"], call["description"], call.get("facts"), origin.get("prompt"), origin.get("words")]
    shown += [call.get("said")]
    shown += [vote.get("message") for vote in request["review"]["votes"]]
    shown += [None if request["status"] == "done" else request.get("result")]
    text = unicodedata.normalize("NFD", "\n".join(dict.fromkeys(_lines(shown))))
    return unicodedata.normalize("NFC", text.translate(_UNACCENTED))


def _lines(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _lines(item)
    elif type(value) in (str, int, float):
        yield " ".join(unicodedata.normalize("NFKC", str(value)).casefold().replace("\0", " ").split())
