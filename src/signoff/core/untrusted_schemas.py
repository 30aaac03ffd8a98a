"""A JSON Schema that a caller sent. It is a program of theirs, so it runs in bounded time."""

import json
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NoReturn

from jsonschema import (
    Draft7Validator,
    Draft201909Validator,
    Draft202012Validator,
    SchemaError,
    ValidationError,
)
from jsonschema.validators import extend, validator_for
from pydantic_core import SchemaError as PatternError
from pydantic_core import SchemaValidator, core_schema
from referencing import Registry
from referencing.exceptions import Unresolvable

from signoff.core.limits import check_limits, check_showable
from signoff.core.request import Args, digest
from signoff.core.schemas import describe, with_patterns
from signoff.errors import Invalid

MAX_BYTES = 64 * 1024
MAX_SECONDS = 1.0  # of processor time, for one check
_DIALECTS = (Draft202012Validator, Draft201909Validator, Draft7Validator)
_deadline: ContextVar[float] = ContextVar("signoff_schema_deadline")


def check_schema(schema: Args) -> None:
    check_limits(schema, "The schema")
    check_showable(schema, "The schema")
    if len((text := json.dumps(schema, ensure_ascii=False)).encode()) > MAX_BYTES:
        _refuse("is larger than 64 kB")
    _check_text(text)


@lru_cache(256)  # a caller sends the same one with every call
def _check_text(text: str) -> None:
    schema = json.loads(text)
    if not isinstance(schema.get("$schema", ""), str) or (dialect := _dialect(schema)) not in _DIALECTS:
        _refuse("must be of draft 2020-12, 2019-09 or 7")
    try:
        dialect.check_schema(schema, format_checker=None)
    except SchemaError as error:
        _refuse(f"is not a JSON Schema, at {error.json_path[:100]}: {error.message[-200:]}")
    parts = list(_objects(schema))
    for part in parts:
        if part is not schema and "$schema" in part:  # the library would go on with an unbounded validator
            _refuse("may have $schema only at its top")
        for target in (part.get("$ref"), part.get("$dynamicRef")):
            if isinstance(target, str) and not target.startswith("#"):
                _refuse(f"refers to {target[:100]}, which is not part of it. A $ref must start with #")
    # The library would match those patterns itself, with no bound.
    if all(any(key in part for part in parts) for key in ("unevaluatedProperties", "patternProperties")):
        _refuse("may not have both unevaluatedProperties and patternProperties")


def problems_in_time(value: Any, schema: Args) -> list[tuple[str, str]]:
    """The first few, each as a path and what is wrong there. The schema has passed `check_schema`."""
    root = {key: part for key, part in schema.items() if key != "$schema"}
    _deadline.set(time.thread_time() + MAX_SECONDS)
    try:
        errors = _bounded(_dialect(schema))(root, registry=Registry()).iter_errors(value)
        return [describe(error) for error in islice(errors, 20)]
    except Invalid:
        raise
    except Unresolvable as error:
        _refuse(f"refers to {error.ref[:100]}, which is not part of it")
    except RecursionError:
        _refuse("refers to itself without end")
    except Exception:  # a `$ref` may lead to a part that was never checked as a schema
        _refuse("has a part that cannot be applied to these arguments")


def _dialect(schema: Args) -> Any:
    try:
        return validator_for(schema, Draft202012Validator)
    except ValueError:  # not even a URI
        return None


def _objects(value: Any) -> Iterator[Args]:
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(inner)


def _check_time() -> None:
    if time.thread_time() > _deadline.get():
        _refuse(f"takes more than {MAX_SECONDS:g} s to check against these arguments")


@lru_cache(100)
def _linear(pattern: str) -> SchemaValidator:
    """Rust's engine, which pydantic brings, never backtracks."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except PatternError:
        _refuse(f"has a pattern that is invalid, or looks around or refers back: {pattern[:100]!r}")


def _matches(pattern: str, text: str) -> bool:
    _check_time()
    if len(pattern) * len(text) > 50_000_000:  # one match cannot be interrupted
        _refuse(f"takes more than {MAX_SECONDS:g} s to check against these arguments")
    return _linear(pattern).isinstance_python(text)


def _unique(validator: Any, wanted: bool, value: Any, schema: Args) -> Iterator[ValidationError]:
    """The library compares every pair."""
    if wanted and isinstance(value, list):
        whole = (int(item) if isinstance(item, float) and item.is_integer() else item for item in value)
        if len(set(map(digest, whole))) < len(value):
            yield ValidationError("The list has non-unique elements")


@cache
def _bounded(dialect: Any) -> Any:
    def timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
        def check(*args: Any) -> Any:
            _check_time()
            return keyword(*args)

        return check

    keywords = {**with_patterns(dialect, _matches).VALIDATORS, "uniqueItems": _unique}
    return extend(dialect, {name: timed(k) for name, k in keywords.items()})  # type: ignore[no-untyped-call]


def _refuse(cause: str) -> NoReturn:
    raise Invalid(f"The schema {cause}.") from None
