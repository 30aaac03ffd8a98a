"""Checks a value against a JSON Schema."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import regress
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.validators import extend, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from signoff.core.limits import tail
from signoff.core.reasons import Why, of_validator
from signoff.core.request import Args
from signoff.errors import Invalid

_KEYWORDS = {
    "minimum": Why.below_minimum,
    "maximum": Why.above_maximum,
    "exclusiveMinimum": Why.not_greater,
    "exclusiveMaximum": Why.not_less,
    "multipleOf": Why.not_a_multiple,
    "pattern": Why.wrong_pattern,
    "uniqueItems": Why.repeated_item,
    "additionalProperties": Why.not_a_field,
    **dict.fromkeys(("type", "anyOf", "oneOf"), Why.wrong_type),
    **dict.fromkeys(("minLength", "minItems"), Why.too_short),
    **dict.fromkeys(("maxLength", "maxItems"), Why.too_long),
}


def describe(error: ValidationError) -> tuple[str, str]:
    """The path of the part at fault, and what is wrong with it."""
    code, value = _KEYWORDS.get(str(error.validator)), error.validator_value
    match error.validator, value:
        case "type", "integer":
            code = Why.not_an_integer
        case "type", "number":
            code = Why.not_a_number
        case "minLength" | "minItems" | "minProperties", 1:
            code = Why.required
        case "enum", list(choices):
            code, value = Why.not_a_choice, tail(", ".join(map(repr, choices)))
        case "required", list(names):  # only the error's message says which of the names it is about
            code, value = Why.part_required, next(filter(error.message.startswith, map(repr, names)), "")
    return ".".join(map(str, error.path)), of_validator(tail(error.message), code, value)


def problems_with(value: Any, schema: Args) -> list[tuple[str, str]]:
    dialect = _with_ecma_patterns(validator_for(schema, Draft202012Validator))
    # Without `$schema`, or a `$ref` to the root would bring back the library's own patterns.
    root = {key: part for key, part in schema.items() if key != "$schema"}
    validator = dialect(root, registry=Registry())  # an empty one, so that no `$ref` is ever fetched
    try:
        return [describe(error) for error in validator.iter_errors(value)]
    except Unresolvable as error:
        raise Invalid(f"The tool's schema refers to {error.ref}, which is not part of it.") from None
    except re.error as error:
        raise Invalid(f"The tool's schema has a pattern that cannot be read: {error.pattern!r}.") from None


@lru_cache(1000)
def _finder(pattern: str) -> Callable[[str], object]:
    try:
        return regress.Regex(pattern, "u").find
    except regress.RegressError:  # Python servers publish their own dialect, such as `(?P<name>…)`
        return re.compile(pattern).search


@cache
def _with_ecma_patterns(dialect: Any) -> Any:
    """The spec's patterns are ECMA-262's, with Unicode. The library would read them as Python's."""
    return with_patterns(dialect, lambda pattern, text: _finder(pattern)(text) is not None)


def with_patterns(dialect: Any, matches: Callable[[str, str], bool]) -> Any:
    def pattern(validator: Any, pattern: str, value: Any, schema: Args) -> Iterator[ValidationError]:
        if isinstance(value, str) and not matches(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def matching(value: Any, pattern: str) -> list[str]:
        return [key for key in value if matches(pattern, key)] if isinstance(value, dict) else []

    def by_pattern(validator: Any, patterns: Args, value: Any, schema: Args) -> Iterator[ValidationError]:
        for pattern, part in patterns.items():
            for key in matching(value, pattern):
                yield from validator.descend(value[key], part, path=key, schema_path=pattern)

    def additional(validator: Any, others: Any, value: Any, schema: Args) -> Any:
        matched = [key for pattern in schema.get("patternProperties", ()) for key in matching(value, pattern)]
        known = {"properties": dict.fromkeys([*schema.get("properties", ()), *matched])}
        return dialect.VALIDATORS["additionalProperties"](validator, others, value, known)

    keywords = {"pattern": pattern, "patternProperties": by_pattern, "additionalProperties": additional}
    return extend(dialect, keywords)  # type: ignore[no-untyped-call]
