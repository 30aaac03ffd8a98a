"""What a call will change: a `Diff` of text or the `Changes` of rows, as facts.

A fact is plain JSON, so each is stored as an object with a marker key, which `as_facts` keeps out of all
other data. Text is stored unsplit, so that a secret in it is found and masked like any other. It is cut into
lines and words only to be shown.
"""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any, NamedTuple
from uuid import uuid4

from pydantic_core import to_jsonable_python

Json = dict[str, Any]

TEXT, ROWS = "$diff", "$changes"
CONTEXT = 2  # unchanged lines that show on each side of a change
_MARKER = re.compile(r"\$+(diff|changes)")
_WHOLE = 100_000  # characters. Past this, a fact keeps only what differs
_MAX_CUTS = 20  # in one text. A secret that a cut goes through is recognised only at the first few
_EFFORT = 1_000_000  # steps of one search for the best match, which take about 0.2 s
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Diff:
    """A fact that shows how a text will change. A condition reads `added` and `removed`, in lines.

    Args:
        old: The text as it is now, or None if there is none yet.
        new: The text as the call will leave it, or None if it will be gone.
    """

    def __init__(self, old: str | None, new: str | None) -> None:
        for text in (old, new):
            if not isinstance(text, str | None):
                raise TypeError(f"Diff takes two strings, and got {type(text).__name__}")
        self.old, self.new = old or "", new or ""

    def as_json(self, *, whole: bool = False) -> Json:
        runs = list(compare(lines_of(self.old), lines_of(self.new)))
        numbers = {
            "added": sum(len(run.new) for run in runs if run.changed),
            "removed": sum(len(run.old) for run in runs if run.changed),
        }
        omitted = 0
        if not whole and len(self.old) + len(self.new) > _WHOLE:
            unchanged = [n for n, run in enumerate(runs) if not run.changed and len(run.old) > 4 * CONTEXT]
            for n in sorted(unchanged, key=lambda n: -len(runs[n].old))[:_MAX_CUTS]:
                kept = [*runs[n].old[: 2 * CONTEXT], "…", *runs[n].old[-2 * CONTEXT :]]
                omitted += len(runs[n].old) - 4 * CONTEXT
                runs[n] = Run(False, kept, kept)
        old, new = ("".join(line for run in runs for line in getattr(run, side)) for side in ("old", "new"))
        return {TEXT: True, **numbers, "omitted": omitted, "old": old, "new": new}


class Changes:
    """A fact that shows how rows will change. A condition reads `added`, `removed` and `changed`, in rows.

    Args:
        before: The rows as they are now: mappings, dataclasses or Pydantic models.
        after: The rows as the call will leave them.
        key: The column that tells rows apart, or several that do so together.
    """

    def __init__(self, before: Iterable[Any], after: Iterable[Any], key: str | Sequence[str] = "id") -> None:
        self.key = [key] if isinstance(key, str) else list(key)
        self._before, self._after = self._by_key(before, "before"), self._by_key(after, "after")

    def _by_key(self, given: Iterable[Any], side: str) -> dict[str, Json]:
        found: dict[str, Json] = {}
        for number, one in enumerate(given, start=1):
            row = to_jsonable_python(dict(one) if hasattr(one, "keys") else one, fallback=str)
            if not isinstance(row, dict):
                raise TypeError(f"Changes takes rows with named columns, and got {type(one).__name__}")
            if missing := [column for column in self.key if column not in row]:
                raise TypeError(f"Row {number} of `{side}` has no column {missing[0]}. Name one in key=")
            name = _canonical([row[column] for column in self.key])
            if found.setdefault(name, row) is not row:
                raise TypeError(f"Row {number} of `{side}` repeats the {', '.join(self.key)} of another")
        return found

    def as_json(self) -> Json:
        rows = [_row(self._before.get(name), self._after.get(name)) for name in self._before | self._after]
        kinds, omitted = Counter(Row(**row).kind for row in rows), 0
        if len(json.dumps(rows, ensure_ascii=False)) > _WHOLE:
            rows, omitted = [row for row in rows if Row(**row).kind != "unchanged"], kinds["unchanged"]
            for row in rows:
                row["same"] = {column: row["same"][column] for column in self.key if column in row["same"]}
        numbers = {kind: kinds[kind] for kind in ("added", "removed", "changed")}
        return {ROWS: True, **numbers, "omitted": omitted, "key": self.key, "rows": rows}


def _canonical(value: Any) -> str:
    """Equal for equal JSON values. It tells true from 1, but not 1 from 1.0."""
    if isinstance(value, list):
        return f"[{','.join(map(_canonical, value))}]"
    whole = isinstance(value, float) and value.is_integer()
    return json.dumps(int(value) if whole else value, sort_keys=True)


def _row(before: Json | None, after: Json | None) -> Json:
    if before is None or after is None:
        return {"same": {}, "old": before, "new": after}
    same = {k: v for k, v in before.items() if k in after and _equal(v, after[k])}
    old, new = ({k: v for k, v in row.items() if k not in same} for row in (before, after))
    return {"same": same, "old": old, "new": new}


def _equal(one: Any, other: Any) -> bool:
    return bool(one == other) and (isinstance(one, str) or _canonical(one) == _canonical(other))


def as_facts(facts: Mapping[str, Any], fallback: Callable[[Any], str] = str, **options: Any) -> Json:
    """What a preview has returned, as JSON. An ordinary key that looks like a marker gets another `$`."""
    found: dict[str, Json] = {}

    def placeholder(value: Any) -> str:
        if not isinstance(value, Diff | Changes):
            return fallback(value)
        found[name := uuid4().hex] = value.as_json()
        return name

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {f"${key}" if _MARKER.fullmatch(key) else key: filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return found.get(value, value) if isinstance(value, str) else value

    return dict(filled(to_jsonable_python(dict(facts), fallback=placeholder, **options)))


class Row(NamedTuple):
    """The columns that stay the same, and the others. A row that is added or removed has only one side."""

    same: Json
    old: Json | None
    new: Json | None

    @property
    def kind(self) -> str:
        if self.old is None or self.new is None:
            return "added" if self.old is None else "removed"
        return "changed" if self.old or self.new else "unchanged"

    @property
    def cells(self) -> Json:
        return {**self.same, **(self.old or {}), **(self.new or {})}

    @property
    def differing(self) -> list[str]:
        return list({**(self.old or {}), **(self.new or {})})

    @property
    def moves(self) -> list[Json | None]:
        return [self.old, self.new]


class Run(NamedTuple):
    """A stretch of lines or words that both texts have, or in which they differ."""

    changed: bool
    old: list[str]
    new: list[str]


def lines_of(text: str) -> list[str]:
    """Only a line feed ends a line, so that any other separator stays visible inside one."""
    return _LINE.findall(text)


class Effort:
    """What is left for comparing. Once it is spent, the rest counts as changed, so no change is missed."""

    def __init__(self) -> None:
        self._left = _EFFORT

    def take(self, steps: int) -> bool:
        if enough := steps <= self._left:
            self._left -= steps
        return enough


def compare(old: list[str], new: list[str], effort: Effort | None = None) -> Iterator[Run]:
    """Runs that are changed and unchanged in turn, and that together hold both sequences whole."""
    runs = (run for run in _compare(old, new, effort or Effort(), anchor=True) if run.old or run.new)
    for changed, group in groupby(runs, key=lambda run: run.changed):
        alike = list(group)
        yield Run(changed, [x for run in alike for x in run.old], [x for run in alike for x in run.new])


def _compare(old: list[str], new: list[str], effort: Effort, *, anchor: bool) -> Iterator[Run]:
    start = shared_start(old, new)
    end = shared_start(old[start:][::-1], new[start:][::-1])
    a, b = old[start : len(old) - end], new[start : len(new) - end]
    yield Run(False, old[:start], new[:start])
    if anchor and len(a) * len(b) > 10_000 and (anchors := _anchors(a, b)):
        i = j = 0
        for x, y in anchors:
            if (i, j) != (x, y):
                yield from _compare(a[i:x], b[j:y], effort, anchor=False)
            yield Run(False, [a[x]], [b[y]])
            i, j = x + 1, y + 1
        yield from _compare(a[i:], b[j:], effort, anchor=False)
    else:
        yield from _matched(a, b, effort) if a and b else [Run(True, a, b)]
    yield Run(False, old[len(old) - end :], new[len(new) - end :])


def shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    """How many items both begin with."""
    unlike = (position for position, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unlike, min(len(one), len(other)))


def _anchors(a: list[str], b: list[str]) -> list[tuple[int, int]]:
    """The positions of the longest series of items that both have exactly once, as in a patience diff."""
    in_a, in_b = Counter(a), Counter(b)
    places = {item: y for y, item in enumerate(b) if in_a[item] == in_b[item] == 1}
    ends: list[int] = []
    chains: list[Any] = [None]
    for x, y in ((x, places[item]) for x, item in enumerate(a) if item in places):
        length = bisect_left(ends, y)
        ends[length : length + 1], chains[length + 1 : length + 2] = [y], [(x, y, chains[length])]
    found, link = [], chains[-1]
    while link:
        x, y, link = link
        found.append((x, y))
    return found[::-1]


def _matched(a: list[str], b: list[str], effort: Effort) -> Iterator[Run]:
    """difflib's matching, with each search paid for, since its own loop can take cubic time."""
    if not effort.take(10 * (len(a) + len(b))):
        yield from _in_place(a, b)
        return
    matcher = SequenceMatcher(str.isspace, a, b, autojunk=False)
    times = Counter(item for item in b if not item.isspace())
    todo: list[Run | tuple[int, int, int, int]] = [(0, len(a), 0, len(b))]
    while todo:
        if isinstance(part := todo.pop(), Run):
            yield part
            continue
        i, j, k, m = part
        paid = i < j and k < m and effort.take(j - i) and effort.take(sum(times[item] for item in a[i:j]))
        x, y, size = matcher.find_longest_match(i, j, k, m) if paid else (0, 0, 0)
        if size:
            todo += [(x + size, j, y + size, m), Run(False, a[x : x + size], b[y : y + size]), (i, x, k, y)]
        else:
            yield from _in_place(a[i:j], b[k:m]) if not paid else [Run(True, a[i:j], b[k:m])]


def _in_place(a: list[str], b: list[str]) -> list[Run]:
    """With no search. It still finds a few replaced items in a text that repeats itself."""
    pairs = [Run(x != y, [x], [y]) for x, y in zip(a, b, strict=True)] if len(a) == len(b) else []
    return pairs if 10 * sum(pair.changed for pair in pairs) < len(pairs) else [Run(True, a, b)]
