"""Untrusted text on a page: it stays text, hides nothing, and shows how it changed."""

import json
import re
import unicodedata
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from markupsafe import Markup, escape

_NOT_PLAIN = re.compile(r"[^\x20-\x7e\n\t\xa0\u202f\u3000]")
# Fillers, joiners and variation selectors: Unicode files them as letters or marks, but they draw nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_EMOJI = (
    "[\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u21aa\u231a-\u23fa\u24c2\u25aa-\u27bf\u2934\u2935\u2b05-\u2b55"
    "\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
)
_JOINING = "[\u0620-\u06ff\u0750-\u077f\u0900-\u0dff]"  # Arabic script, and those of South Asia
_RIGHT_TO_LEFT = "[\u05d0-\u05ea\u0620-\u06ff]"
_FLAGS = "|".join("".join(chr(0xE0000 + ord(c)) for c in f"gb{part}\x7f") for part in ("eng", "sct", "wls"))
# Where ordinary writing needs an invisible character. Only one is allowed, since a run could hide a message.
_SPELLING = re.compile(
    f"\U0001f3f4(?:{_FLAGS})|{_EMOJI}[\ufe0e\ufe0f]?(?:\u200d(?={_EMOJI}))?|[0-9#*]\ufe0f\u20e3"
    f"|{_JOINING}[\u200c\u200d](?={_JOINING}|\\s|$)|{_RIGHT_TO_LEFT}[\u200e\u200f]|\r\n"
)
_ODD = re.compile(f"{_SPELLING.pattern}|(?P<alone>{_NOT_PLAIN.pattern})")
_WORD = re.compile(rf"{_SPELLING.pattern}|[0-9]+(?:\.[0-9]+)?|[^\W\d\u0600-\U0010ffff]+|.", re.DOTALL)
_MAX_PAIRS = 4_000_000  # of words that one comparison may try; a value can be 1 MB


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _is_hidden(found: re.Match[str]) -> bool:
    character = found["alone"]
    return bool(character and (unicodedata.category(character)[0] in "CZ" or _BLANK.match(character)))


def conceals(text: str) -> bool:
    return any(map(_is_hidden, _ODD.finditer(text)))


def shown(value: Any) -> Markup:
    """Escaped text, with a label in place of each invisible or direction-changing character."""

    def label(found: re.Match[str]) -> str:
        return f'<span class="unseen">U+{ord(found[0]):04X}</span>' if _is_hidden(found) else found[0]

    return Markup(_ODD.sub(label, str(escape(as_text(value)))))


def difference(old: str, new: str) -> list[tuple[bool, str, str]]:
    """Runs of words, each as (changed, in the old text, in the new)."""
    lines = (old.splitlines(keepends=True), new.splitlines(keepends=True))
    by_word = list(_runs(_words(old), _words(new)))
    if len(by_word) > 3 or max(map(len, lines)) < 2:
        return by_word
    # Too many words may have been left as one run. Line by line there are fewer.
    by_line = [
        run
        for changed, before, after in _runs(*lines)
        for run in (_runs(_words(before), _words(after)) if changed else [(False, before, after)])
    ]
    return min(by_word, by_line, key=lambda runs: sum(len(a + b) for changed, a, b in runs if changed))


def _words(text: str) -> list[str]:
    return [found[0] for found in _WORD.finditer(text)]


def _runs(old: list[str], new: list[str]) -> Iterator[tuple[bool, str, str]]:
    start = _alike(old, new)
    end = _alike(old[start:][::-1], new[start:][::-1])
    a, b = old[start : len(old) - end], new[start : len(new) - end]
    yield False, "".join(old[:start]), "".join(new[:start])
    if len(a) * len(b) > _MAX_PAIRS:
        yield True, "".join(a), "".join(b)
    else:
        for tag, i, j, k, m in SequenceMatcher(str.isspace, a, b, autojunk=False).get_opcodes():
            yield tag != "equal", "".join(a[i:j]), "".join(b[k:m])
    yield False, "".join(old[len(old) - end :]), "".join(new[len(new) - end :])


def _alike(one: list[str], other: list[str]) -> int:
    """How many words both begin with."""
    unlike = (position for position, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unlike, min(len(one), len(other)))
