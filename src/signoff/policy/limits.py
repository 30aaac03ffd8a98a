"""The limits that a suggested rule puts on one field of a call: fitted to values, and written as CEL.

Each is written so that it cannot fail to evaluate, since that would deny the call.

A number gets a range whose ends several approvals reach, and a word that recurs gets a list of values. A
path, a URL or an address gets its usual folders, hosts or domains. A command or a query must only read, with
its usual programs or tables, unless it recurs word for word. Free text gets no limit.
"""

import json
import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

from signoff.core.masks import MASK
from signoff.policy import places
from signoff.policy.functions import FUNCTIONS
from signoff.policy.history import Past

_MAX_LENGTH, _MAX_DEPTH = 60, 12
_REMEMBERED = 32_768  # values whose parse is kept, since learning looks at each many times
_PATTERN = 3  # calls. What was seen only once or twice may be a slip
_KEYWORDS = re.compile(
    "true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package|namespace"
    "|return|var|void|while"
)
_FILLERS = "\u115f\u1160\u3164\uffa0"  # letters that draw nothing


@lru_cache(maxsize=4096)
def quoted(text: str) -> str:
    """A string literal of CEL and of TOML alike, on one line, with nothing in it that a terminal hides."""

    def spell(char: str) -> str:
        if " " <= char <= "~" or (char.isalnum() and char not in _FILLERS):
            return f"\\{char}" if char in '"\\' else char
        return f"\\u{ord(char):04x}" if ord(char) < 0x10000 else f"\\U{ord(char):08x}"

    return f'"{"".join(map(spell, text))}"'


class Field(NamedTuple):
    holder: str  # args, facts or requester
    name: str = ""

    def of(self, past: Past) -> Any:
        """None stands for all that is blank: omitted, null or empty."""
        if self.holder == "requester":
            return past.request.requester
        value = (past.args if self.holder == "args" else past.facts).get(self.name)
        return None if value in ("", [], {}) else value

    @property
    def _plain(self) -> bool:
        return self.name.isascii() and self.name.isidentifier() and not _KEYWORDS.fullmatch(self.name)

    @property
    def cel(self) -> str:
        if self.holder == "requester":
            return self.holder
        return f"{self.holder}.{self.name}" if self._plain else f"{self.holder}[{quoted(self.name)}]"

    def guarded(self, test: str | None, blank: bool) -> str:
        if self.holder == "requester":
            return test or "false"
        present = f"has({self.cel})" if self._plain else f"({quoted(self.name)} in {self.holder})"
        if not blank:
            return f"{present} && {test}" if test else "false"
        options = [f"!{present}", f'{self.cel} in [null, "", [], {{}}]', *([test] if test else [])]
        return f"({' || '.join(options)})"


@dataclass(frozen=True)
class Between:
    field: Field
    blank: bool
    low: float
    high: float

    @staticmethod
    def key(value: Any) -> Any:
        """What the limit sees of a value, or None if it is of another kind."""
        return value if type(value) in (int, float) and abs(value) < 1e15 else None

    @classmethod
    def fit(cls, field: Field, values: Sequence[Any]) -> Self:
        numbers = [value for value in values if cls.key(value) is not None]
        return cls(field, None in values, min(numbers, default=1), max(numbers, default=0))

    def around(self, values: Sequence[Any]) -> Self:
        """Drawn tight around these values, which it admits."""
        return self.fit(self.field, values)

    def firm(self, values: Sequence[Any]) -> Self:
        """Each end steps back to where several of these approved values reach. Zero stays."""
        numbers = sorted(value for value in values if self.key(value) is not None)
        if len(numbers) < _PATTERN:
            return replace(self, low=1, high=0)
        return replace(self, low=self.low and numbers[_PATTERN - 1], high=numbers[-_PATTERN])

    def admits(self, value: Any) -> bool:
        return self.blank if value is None else self.key(value) is not None and self.low <= value <= self.high

    def without(self, value: Any) -> Iterator[Self]:
        """The narrower limits that keep this value out."""
        if value is None:
            yield type(self)(self.field, False, self.low, self.high)
        else:
            yield type(self)(self.field, self.blank, self.low, math.nextafter(value, -math.inf))
            yield type(self)(self.field, self.blank, math.nextafter(value, math.inf), self.high)

    @property
    def cel(self) -> str:
        name = self.field.cel
        test = f"type({name}) in [int, double] && {name} >= {self.low!r} && {name} <= {self.high!r}"
        return self.field.guarded(test if self.low <= self.high else None, self.blank)


def _literal(value: Any) -> str | None:
    """A value as CEL, if a rule can name it."""
    if isinstance(value, bool):
        return json.dumps(value)
    return (
        quoted(value) if isinstance(value, str) and len(value) <= _MAX_LENGTH and MASK not in value else None
    )


def _literals(values: Sequence[Any]) -> list[str] | None:
    found = [literal for value in values if (literal := _literal(value))]
    return found if len(found) == len(values) else None


@dataclass(frozen=True)
class OneOf:
    """Its subclasses choose by what a value means, such as the domains of its addresses."""

    field: Field
    blank: bool
    choices: tuple[str, ...]  # as CEL
    most: ClassVar[int] = 12

    @classmethod
    def keys(cls, value: Any) -> Sequence[str] | None:
        """The choices that a value needs, or None if it is of another kind."""
        return _literals([value])

    @classmethod
    def _seen(cls, values: Sequence[Any]) -> Counter[str]:
        return Counter(key for v in values if v is not None for key in dict.fromkeys(cls.keys(v) or ()))

    @classmethod
    def fit(cls, field: Field, values: Sequence[Any]) -> Self:
        commonest = cls._seen(values).most_common(cls.most)
        return cls(field, None in values, tuple(sorted(key for key, times in commonest if times >= _PATTERN)))

    def around(self, values: Sequence[Any]) -> Self:
        seen = self._seen(values)
        return type(self)(self.field, None in values, tuple(c for c in self.choices if seen[c] >= _PATTERN))

    def admits(self, value: Any) -> bool:
        if value is None:
            return self.blank
        return bool(self.choices) and (keys := self.keys(value)) is not None and self._has(keys)

    def _has(self, keys: Sequence[str]) -> bool:
        return all(key in self.choices for key in keys)

    def without(self, value: Any) -> Iterator[Self]:
        if value is None:
            yield replace(self, blank=False)
        else:
            for keys in self._ways_out(self.keys(value) or ()):
                yield replace(self, choices=tuple(one for one in self.choices if one not in keys))

    def _ways_out(self, keys: Sequence[str]) -> list[Sequence[str]]:
        return [[key] for key in keys]

    @property
    def cel(self) -> str:
        test = self._test(self.field.cel, f"[{', '.join(self.choices)}]") if self.choices else None
        return self.field.guarded(test, self.blank)

    def _test(self, name: str, choices: str) -> str:
        return f"{name} in {choices}"


class AtDomain(OneOf):
    @classmethod
    def keys(cls, value: Any) -> Sequence[str] | None:
        # Most values are no address, and the parser is slow.
        return _domains(json.dumps(value)) if "@" in str(value) else None

    def _test(self, name: str, choices: str) -> str:
        return f"domains({name}).all(d, d in {choices})"


@lru_cache(maxsize=_REMEMBERED)
def _domains(value: str) -> Sequence[str] | None:
    found = places.domains(json.loads(value))
    return None if "" in found else _literals(found)


class AtHost(OneOf):
    @staticmethod
    def suits(field: Field, text: str) -> bool:
        return bool(places.host(text))

    @classmethod
    def keys(cls, value: Any) -> Sequence[str] | None:
        return _literals([places.host(value) or None])

    def _test(self, name: str, choices: str) -> str:
        return f"host({name}) in {choices}"


class Inside(OneOf):
    """A path needs any one of the folders that it is in."""

    @staticmethod
    def suits(field: Field, text: str) -> bool:
        return "/" in text and (text[0] == "/" or bool(re.search("path|file|dir|folder", field.name, re.I)))

    @classmethod
    def keys(cls, value: Any) -> Sequence[str] | None:
        return _folders(value) if isinstance(value, str) else None

    @classmethod
    def fit(cls, field: Field, values: Sequence[Any]) -> Self:
        """The deepest folders that hold several values. A folder with too few leaves them to its parent."""
        # The first folder of each is the value itself, which is seldom one. Prose may hold a slash too.
        paths = (value for value in values if isinstance(value, str) and "/" in value and "\n" not in value)
        left = [[*keys[1:]] for path in paths if (keys := cls.keys(path)) and keys[1:]]
        held = Counter[str]()
        for depth in range(max(map(len, left), default=0), 0, -1):
            counts = Counter(folders[-depth] for folders in left if len(folders) >= depth)
            held.update({folder: times for folder, times in counts.items() if times >= _PATTERN})
            left = [folders for folders in left if len(folders) < depth or folders[-depth] not in held]
        return cls(field, None in values, tuple(sorted(key for key, _ in held.most_common(cls.most))))

    def _has(self, keys: Sequence[str]) -> bool:
        return any(key in self.choices for key in keys)

    def _ways_out(self, keys: Sequence[str]) -> list[Sequence[str]]:
        return [keys]

    def _test(self, name: str, choices: str) -> str:
        return f"{choices}.exists(folder, inside({name}, folder))"


@lru_cache(maxsize=_REMEMBERED)
def _folders(path: str) -> Sequence[str]:
    """The path, and each folder that it is inside, deepest first. No root or home is one."""
    names = posixpath.normpath(re.sub("^/+", "/", path)).split("/")[:_MAX_DEPTH]
    folders = ("/".join(names[:end]) for end in range(len(names), 0, -1))
    named = (one for one in folders if one.strip("./") and not re.fullmatch("~[^/]*", one))
    return [quoted(one) for one in named if MASK not in one and places.inside(path, one)]


class _Code(OneOf):
    """Code that only reads needs each program or table that it uses. Any other must match word for word."""

    most = 30
    _EXACT = "="  # stands before a choice that is a whole text

    @staticmethod
    def _reads(text: str) -> Sequence[str] | None:
        """The names that it uses, if it only reads."""
        raise NotImplementedError

    def _only_reads(self, name: str, names: str) -> str:
        raise NotImplementedError

    @classmethod
    def keys(cls, value: Any) -> Sequence[str] | None:
        if isinstance(value, str) and (names := cls._reads(value)) is not None:
            return _literals(names)
        return [cls._EXACT + text] if (text := _literal(value)) else None

    def _test(self, name: str, choices: str) -> str:
        texts = [one.removeprefix(self._EXACT) for one in self.choices if one.startswith(self._EXACT)]
        names = [one for one in self.choices if not one.startswith(self._EXACT)]
        ways = [f"{name} in [{', '.join(texts)}]"] if texts else []
        ways += [self._only_reads(name, f"[{', '.join(names)}]")] if names else []
        return f"({' || '.join(ways)})"

    def _has(self, keys: Sequence[str]) -> bool:
        return super()._has(keys) if keys else any(not one.startswith(self._EXACT) for one in self.choices)


def _understood(function: str, *arguments: str) -> dict[str, Any] | None:
    """What a condition gets for code that only reads. None for other code, or if the parser is missing."""
    try:
        FUNCTIONS[function].require(function)
    except ValueError:
        return None
    run = FUNCTIONS[function].run
    return found if run and (found := run(*arguments))["read_only"] else None


class Command(_Code):
    @staticmethod
    def suits(field: Field, text: str) -> bool:
        return bool(
            re.search("command|cmd|shell|bash|(?<![a-z])script", field.name, re.I)
        )  # prose parses too

    @staticmethod
    @lru_cache(maxsize=_REMEMBERED)
    def _reads(text: str) -> Sequence[str] | None:
        found = _understood("shell", text)
        return [words[0] for words in found["commands"]] if found else None

    def _only_reads(self, name: str, names: str) -> str:
        return f"shell({name}).read_only && shell({name}).commands.all(c, c[0] in {names})"


class Query(_Code):
    """The history does not name the database, so a query must only read in each of the common ones."""

    _DIALECTS = ("postgres", "mysql", "sqlite")

    @staticmethod
    def suits(field: Field, text: str) -> bool:
        starts = re.match(r"[\s(]*(select|with|insert|update|delete|explain)\b", text, re.I)
        return bool(starts) or "sql" in field.name.lower()

    @staticmethod
    @lru_cache(maxsize=_REMEMBERED)
    def _reads(text: str) -> Sequence[str] | None:
        found = [one for dialect in Query._DIALECTS if (one := _understood("sql", text, dialect))]
        return (
            [table for one in found for table in one["tables"]]
            if len(found) == len(Query._DIALECTS)
            else None
        )

    def _only_reads(self, name: str, names: str) -> str:
        each = f"sql({name}, d).read_only && sql({name}, d).tables.all(t, t in {names})"
        return f"{json.dumps(self._DIALECTS)}.all(d, {each})"


@dataclass(frozen=True)
class Except:
    """For a field that no list of choices can hold, such as a customer: any value but these."""

    field: Field
    values: tuple[str, ...] = ()  # as CEL

    @staticmethod
    def recurring(values: Sequence[Any]) -> list[Any]:
        seen = Counter(map(_literal, values))
        return [value for value in values if (key := _literal(value)) and seen[key] >= _PATTERN]

    @classmethod
    def fit(cls, field: Field, values: Sequence[Any]) -> Self:
        return cls(field)

    def around(self, values: Sequence[Any]) -> Self:
        return self

    def admits(self, value: Any) -> bool:
        return not self.values or _literal(value) not in self.values

    def without(self, value: Any) -> Iterator[Self]:
        if key := _literal(value):
            yield replace(self, values=(*self.values, key))

    @property
    def cel(self) -> str:
        return f"!({OneOf(self.field, False, self.values).cel})"


Limit = Between | OneOf | Except
