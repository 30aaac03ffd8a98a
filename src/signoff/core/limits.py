"""What a call or an answer may hold, and how a value that came as text is read."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from signoff.core.reasons import Why
from signoff.errors import Invalid

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 32


def check_limits(value: Any, what: str = "The call") -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        holders = [item.values() if isinstance(item, dict) else item for item in level if _nests(item)]
        if not (level := [child for holder in holders for child in holder]):
            break
    if any(_nests(item) for item in level):
        raise Invalid(f"{what} is nested more than {MAX_DEPTH} levels deep.")
    try:
        size = len(json.dumps(value, ensure_ascii=False, allow_nan=False, default=str).encode())
    except UnicodeEncodeError:
        raise Invalid(f"{what} holds text that is not valid Unicode.") from None
    except (ValueError, TypeError):
        raise Invalid(f"{what} holds a number that is not finite, or a key that is not text.") from None
    if size > MAX_BYTES:
        raise Invalid(Why.too_large(what=what))


def _nests(value: Any) -> bool:
    return isinstance(value, dict | list | tuple)


def leaves(value: Any) -> Iterator[Any]:
    """Every key and plain value inside. Call `check_limits` first."""
    if not _nests(value):
        yield value
        return
    for item in [*value, *value.values()] if isinstance(value, dict) else value:
        yield from leaves(item)


def check_numbers(value: Any, what: str = "The call") -> None:
    """Checkpoints and the server's JSON keep 64 bits of a whole number, and fail on more or round them."""
    for leaf in leaves(value):
        if isinstance(leaf, int) and not -(2**63) <= leaf < 2**64:
            raise Invalid(Why.number_too_large(what=what))


def check_showable(value: Any, what: str = "The call") -> None:
    """Refuse what would reach a reviewer as something other than it is."""
    check_numbers(value, what)
    if any(isinstance(leaf, str) and "\0" in leaf for leaf in leaves(value)):
        raise Invalid(Why.holds_nul(what=what))


def tail(text: str, most: int = 300) -> str:
    """The mark lets what is left of a secret be recognised."""
    return text if len(text) <= most else f"…{text[-most:]}"


def untext(value: Any, schema: Any) -> Any:
    """Forms and command lines send every value as text. Read it as JSON where text is not wanted."""
    if isinstance(value, str) and isinstance(schema, dict) and not _takes_text(schema):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(re.sub(r"^\s*(-?)\.(?=\d)", r"\g<1>0.", value))  # people write .5
            if "$ref" not in schema or _nests(parsed):
                return parsed
    return value


def _takes_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return True
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return any(_takes_text(option) for option in options)
    return "string" in schema.get("type", () if "$ref" in schema else "string")
