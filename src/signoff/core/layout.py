"""What the policy's `[tool.NAME]` says of a tool whose code the user does not own."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from string import Formatter
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from signoff.core.diffs import Diff, Json
from signoff.core.understanding import Understood, understand

_MAX_SUMMARY = 200  # characters, since it may quote a whole file


class Layout(BaseModel):
    """A table `[tool.NAME]` says how to show a tool whose code you do not own. NAME is its whole name, in any
    letter case. Quote one that has a dot, as in `[tool."git.commit"]`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    summary: str | None = Field(default=None, min_length=1)
    """A template such as `Edit {path}`, which takes the place of the tool's own summary and is cut at 200
    characters. A call that lacks one of its arguments keeps the tool's own."""
    subject: str | None = Field(default=None, min_length=1)
    """A template for what the call acts on, such as `file:{path}`, beside any subject that the tool names. It
    is compared as written, so `a.txt` and `./a.txt` are two. A call that lacks one of its arguments has the
    tool's name as its subject."""
    diff: tuple[str, ...] = ()
    """Two arguments that are shown as one diff, if both are text. Conditions read its counts as `facts.diff`,
    unless the tool has a fact of that name."""
    code: tuple[str, ...] = ()
    """Arguments that are shown as code."""
    # Not a key of the file: how the tool's rules read an argument, as bash or in a dialect of SQL.
    languages: dict[str, str] = {}

    @field_validator("summary", "subject")
    @classmethod
    def _is_a_template(cls, template: str | None) -> str | None:
        try:
            names = list(_names_in(template))
        except ValueError as error:
            raise ValueError(f"{error}. Write {{{{ or }}}} for a brace of its own") from None
        if any(not name or name.isdigit() or "." in name or name != name.strip() for name in names):
            raise ValueError("takes names of arguments in braces, such as {path} or {file[path]}")
        return template

    @model_validator(mode="after")
    def _compares_two(self) -> Self:
        if self.diff and not len(self.diff) == len({*self.diff}) == 2:
            raise ValueError('diff takes two different arguments, such as ["old_string", "new_string"]')
        return self

    @property
    def arguments(self) -> set[str]:
        return {*_names_in(self.summary), *_names_in(self.subject), *self.diff, *self.code}

    def summary_of(self, shown: Json) -> str | None:
        """Give it the arguments with their masks. None if it has no summary that they can fill."""
        text = _filled(self.summary, shown)
        return f"{text[: _MAX_SUMMARY - 1]}…" if text and len(text) > _MAX_SUMMARY else text

    def understood(self, shown: Json, name: str) -> Understood | None:
        """Give it the arguments with their masks."""
        return understand(shown.get(name), self.languages.get(name))

    def subject_of(self, args: Json) -> str | None:
        return _filled(self.subject, args)

    def diff_of(self, args: Json) -> Json | None:
        """As a `Diff` is stored. An argument that was left out is empty. None unless both are text."""
        pair = [args.get(name) for name in self.diff]
        return _compared(*pair) if any(pair) and all(isinstance(one, str | None) for one in pair) else None

    def apart(self, args: Json) -> tuple[Json, list[tuple[str, Json]]]:
        """The other arguments, and the diff that stands for two of them, as `diffs.apart` gives facts."""
        if (diff := self.diff_of(args)) is None:
            return args, []
        return {k: v for k, v in args.items() if k not in self.diff}, [(" → ".join(self.diff), diff)]


@lru_cache(maxsize=8)  # a call is judged several times, and under the ledger's lock
def _compared(old: str | None, new: str | None) -> Json:
    return Diff(old, new).as_json(whole=True)


def _names_in(template: str | None) -> Iterator[str]:
    fields = (field for _, field, _, _ in Formatter().parse(template or "") if field is not None)
    return (field.partition("[")[0] for field in fields)


def _filled(template: str | None, args: dict[str, Any]) -> str | None:
    with suppress(LookupError, ValueError, TypeError, AttributeError):  # it was left out, or has another type
        return template.format_map(args) if template else None
    return None
