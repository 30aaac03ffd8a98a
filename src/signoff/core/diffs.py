"""A `Diff` or `Changes` as a caller sends it, as it is stored, and as people read it.

Both are made in `signoff_client.diffs`, since a client makes them too.
"""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from signoff.errors import Invalid
from signoff_client.diffs import CONTEXT, ROWS, TEXT, Row, shared_start
from signoff_client.diffs import Changes as Changes
from signoff_client.diffs import Diff as Diff
from signoff_client.diffs import Effort as Effort
from signoff_client.diffs import Json as Json
from signoff_client.diffs import as_facts as as_facts
from signoff_client.diffs import compare as compare
from signoff_client.diffs import lines_of as lines_of

_SHAPES: dict[str, dict[str, type]] = {
    TEXT: {TEXT: bool, "added": int, "removed": int, "omitted": int, "old": str, "new": str},
    ROWS: {
        ROWS: bool,
        "added": int,
        "removed": int,
        "changed": int,
        "omitted": int,
        "key": list,
        "rows": list,
    },
}


def from_caller(facts: Json) -> Json:
    """Facts that came over HTTP, where `{"$diff": {"old": …, "new": …}}` stands for `Diff(old, new)`.

    `{"$changes": {…}}` takes the arguments of `Changes` in the same way. Raises `Invalid`.
    """

    def read(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(read, value))
        if not isinstance(value, dict):
            return value
        for marker, kind in ((TEXT, Diff), (ROWS, Changes)):
            if value.keys() == {marker}:
                try:
                    return kind(**value[marker]).as_json()
                except TypeError as error:
                    takes = "old and new" if kind is Diff else "before, after and optionally key"
                    raise Invalid(f"{marker} in facts takes an object with {takes}: {error}.") from None
        return {key: read(item) for key, item in value.items()}

    return {key: read(value) for key, value in facts.items()}


# Reading a stored fact


def kind_of(fact: Any) -> Literal["text", "rows"] | None:
    """None for any other value. One that is not exactly of the shape is shown whole, as ordinary data."""
    if not (isinstance(fact, dict) and (TEXT in fact or ROWS in fact)):
        return None
    if {key: type(value) for key, value in fact.items()} != _SHAPES[TEXT if TEXT in fact else ROWS]:
        return None
    if TEXT in fact:
        return "text"
    return "rows" if all(map(_is_row, fact["rows"])) and all(type(k) is str for k in fact["key"]) else None


def _is_row(row: Any) -> bool:
    if not (isinstance(row, dict) and row.keys() == {*Row._fields} and isinstance(row["same"], dict)):
        return False
    return all(isinstance(row[side], dict | None) for side in ("old", "new"))


def is_masked(fact: Json) -> bool:
    """Whether a text changes, though both sides read the same once their secrets are masked."""
    return bool(fact["old"] == fact["new"] and (fact["added"] or fact["removed"]))


def rows_of(fact: Json) -> list[Row]:
    return [Row(**row) for row in fact["rows"]]


def columns_changed(fact: Json) -> Counter[str]:
    """In how many rows each column changes, so that one odd change among hundreds stands out."""
    return Counter(column for row in rows_of(fact) if row.kind == "changed" for column in row.differing)


# Showing one


class Stretch(NamedTuple):
    """Of a text: what shows around a change, what is folded away, or a change."""

    kind: Literal["context", "fold", "change"]
    old: str
    new: str


def stretches(old: str, new: str) -> Iterator[Stretch]:
    """The two texts line by line, with each unchanged line that is far from a change in a fold."""
    runs = list(compare(lines_of(old), lines_of(new)))
    for position, (changed, lines, others) in enumerate(runs):
        if changed:
            yield Stretch("change", "".join(lines), "".join(others))
            continue
        start = _near(lines) if position else 0
        end = len(lines) - (_near(lines[::-1]) if position < len(runs) - 1 else 0)
        pieces = [lines[:start], lines[start:end], lines[end:]] if start < end else [lines]
        for number, piece in enumerate(pieces):
            if text := "".join(piece):
                yield Stretch("fold" if number == 1 else "context", text, text)


def _near(lines: list[str]) -> int:
    """How many of these lines show as context. A long one, such as a paragraph, would drown the change."""
    return next((n for n, line in enumerate(lines[:CONTEXT]) if len(line) > 160), min(CONTEXT, len(lines)))


def counts(fact: Json) -> str:
    if TEXT in fact:
        return f"{_count(fact['added'], 'line')} added, {fact['removed']} removed"
    return f"{_count(fact['changed'], 'row')} changed, {fact['added']} added, {fact['removed']} removed"


def as_lines(fact: Json) -> list[str]:
    """For a terminal or Slack: the counts, and then only what differs. Each line starts with its own mark."""
    lines = [counts(fact)]
    if TEXT in fact:
        return [
            *lines,
            *(["The change is inside a masked secret."] if is_masked(fact) else _text_lines(fact)),
        ]
    unchanged = fact["omitted"]
    for row in rows_of(fact):
        if row.kind == "unchanged":
            unchanged += 1
        elif row.kind == "changed":
            name = ", ".join(f"{_name(column)} {cell(row.cells, column)}" for column in fact["key"])
            moves = (f"{_name(c)} {cell(row.old, c)} → {cell(row.new, c)}" for c in row.differing)
            lines.append(f"~ {name}: {', '.join(moves)}")
        else:
            lines.append(f"{'+' if row.kind == 'added' else '-'} {json.dumps(row.cells, ensure_ascii=False)}")
    return [*lines, *([f"… {_count(unchanged, 'unchanged row')}"] if unchanged else [])]


def _text_lines(fact: Json) -> Iterator[str]:
    for kind, old, new in stretches(fact["old"], fact["new"]):
        if kind == "fold":
            yield (
                "… unchanged lines"
                if fact["omitted"]
                else f"… {_count(len(lines_of(old)), 'unchanged line')}"
            )
            continue
        for mark, text in zip("-+", _trimmed(old, new), strict=True) if kind == "change" else [(" ", old)]:
            yield from (f"{mark} {line.removesuffix(chr(10))}" for line in lines_of(text))
        if kind == "change" and old and new and old.endswith("\n") != new.endswith("\n"):
            yield f"\\ the last line break is {'removed' if old.endswith(chr(10)) else 'added'}"


def _trimmed(old: str, new: str, near: int = 80) -> list[str]:
    """A long paragraph, without the far ends that both sides share."""
    start = shared_start(old, new)
    end = shared_start(old[start:][::-1], new[start:][::-1])
    start, end = (shared - near if shared > 2 * near else 0 for shared in (start, end))
    return ["…" * bool(start) + text[start : len(text) - end] + "…" * bool(end) for text in (old, new)]


def _name(column: str) -> str:
    return column if column.isidentifier() else json.dumps(column, ensure_ascii=False)


def cell(row: Json | None, column: str) -> str:
    return json.dumps(row[column], ensure_ascii=False) if row and column in row else "nothing"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def apart(facts: Json) -> tuple[Json, list[tuple[str, Json]]]:
    """The ordinary facts, and each `Diff` or `Changes` with its path. A nested one leaves a pointer."""
    found: list[tuple[str, Json]] = []

    def without(value: Any, path: str) -> Any:
        if kind_of(value):
            found.append((path, value))
            return "(see below)"
        if isinstance(value, dict):
            return {key: without(item, f"{path} › {key}") for key, item in value.items()}
        if isinstance(value, list):
            return [without(item, f"{path} › {n}") for n, item in enumerate(value, start=1)]
        return value

    rest = {key: without(value, key) for key, value in facts.items()}
    return {key: value for key, value in rest.items() if not kind_of(facts[key])}, found
