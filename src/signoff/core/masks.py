"""Finds the secrets among a call's arguments, and takes them out of any text that repeats them.

A repeat is recognised as it is, escaped, or cut off at an ellipsis. No other form is, such as base64 or
upper case. A null or empty secret is not masked.
"""

import html
import json
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from pydantic_core import SchemaError, SchemaValidator, core_schema

from signoff.core.limits import untext
from signoff.core.reasons import Reason
from signoff.core.request import Args
from signoff.errors import Invalid

MASK = "**********"  # as pydantic writes a secret
MAX_SECRETS = 200  # values in one call, since every text is searched for each
_SHORTEST, _WORD = 3, 6  # a shorter secret is not looked for in text; a short one only as a whole word
_STUB = 4  # characters of a secret that are recognised where a text was cut
_CUT = re.compile(r"(\.\.\.|…)")
_IN_PLACE = ("allOf", "anyOf", "oneOf", "if", "then", "else")
_SECONDS = 1.0  # of processor time, since the schema may be a caller's


def declares(schema: Args) -> bool:
    return any(map(_is_secret, _objects(schema)))


def masked(args: Args, schema: Args, names: Collection[str] = ()) -> Args:
    """With a mask for each argument in `names`, and wherever any branch of the schema has a secret."""
    if declares(schema):
        walk = _Walk(schema)
        whole = any(map(_is_secret, walk.applying([schema])))
        args, names = walk.parts(args, walk.applying([schema])), args.keys() if whole else names
    return {name: _mask(value) if name in names else value for name, value in args.items()}


def found_in(args: Args, schema: Args, names: Collection[str] = ()) -> list[str]:
    """The secrets of arguments that may not be valid, and may have come as JSON text."""
    if not (names or declares(schema)):
        return []
    properties = schema.get("properties", {})
    read = {name: untext(value, properties.get(name)) for name, value in args.items()}
    return texts_of(value for form in (args, read) for value in behind(masked(form, schema, names), form))


def behind(shown: Any, real: Any) -> list[Any]:
    """The values for which `shown` has a mask."""
    found: list[Any] = []
    overlay(shown, real, found.append)
    return found


def overlay(shown: Any, real: Any, cover: Callable[[Any], Any]) -> Any:
    """`real`, with `cover(value)` wherever `shown` has a mask."""
    match shown, real:
        case dict(), dict():
            return {key: overlay(shown.get(key), item, cover) for key, item in real.items()}
        case list(), list() if len(shown) == len(real):
            return [overlay(one, item, cover) for one, item in zip(shown, real, strict=True)]
    return cover(real) if shown == MASK and real not in (None, "") else real


def texts_of(values: Iterable[Any]) -> list[str]:
    texts = {str(leaf) for leaf in _values(list(values)) if not isinstance(leaf, bool | None)}
    if len(texts) > MAX_SECRETS:
        raise Invalid(f"The call holds more than {MAX_SECRETS} secret values.")
    return sorted(texts)


def scrub(value: Any, secrets: Iterable[str], *, data: bool = False) -> Any:
    """`value`, with a mask wherever its text repeats a secret.

    In `data`, which a tool made up freely, keys and numbers may be secrets too.
    """
    forms = {form for text in secrets for form in _forms(text)}
    if not forms:
        return value
    whole = "\n".join(map(str, _values(value, keys=data)))
    present = [form for form in forms if form[:_STUB] in whole or form[-_STUB:] in whole]
    present.sort(key=lambda form: (-len(form), form))  # one secret may hold another

    def clean(item: Any) -> Any:
        match item:
            case Reason():
                masked = Reason(item.code, {name: clean(text) for name, text in item.params.items()})
                # A secret that reaches from a parameter into the sentence can be masked only in plain text.
                return masked if (text := _scrub_text(masked, present)) == masked else text
            case str():
                return _scrub_text(item, present)
            case dict():
                return {clean(key) if data else key: clean(inner) for key, inner in item.items()}
            case list():
                return list(map(clean, item))
            case tuple() if type(item) is tuple:
                return tuple(map(clean, item))
        return MASK if data and type(item) in (int, float) and str(item) in forms else item

    return clean(value) if present else value


def _forms(text: str) -> set[str]:
    """As it is, and as JSON, Python, a URL or HTML would write it."""
    if len(text.strip().strip("*")) < _SHORTEST:
        return set()
    raw = text.encode(errors="replace")
    quoted = (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text), repr(raw)[1:])
    in_urls = (quote(raw), quote(raw, safe=""), quote_plus(raw))
    return {text, text.strip(), html.escape(text), *in_urls, *(form[1:-1] for form in quoted)}


def _scrub_text(text: str, forms: list[str]) -> str:
    for form in forms:
        if form in text and len(form) >= _WORD:
            text = text.replace(form, MASK)
        elif form in text:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9])", MASK, text)
    pieces = _CUT.split(text, maxsplit=50)  # an error may quote only the ends of a long value
    for cut in range(1, len(pieces), 2):
        for form in forms:
            pieces[cut - 1] = _without_start(pieces[cut - 1], form)
            pieces[cut + 1] = _without_start(pieces[cut + 1][::-1], form[::-1])[::-1]
    return "".join(pieces)


def _without_start(text: str, secret: str) -> str:
    """Mask the start of a secret, if the text ends with it."""
    at = max(0, len(text) - len(secret)) - 1
    for _ in range(20 if len(secret) >= _WORD else 0):
        if (at := text.find(secret[:_STUB], at + 1)) < 0:
            break
        if secret.startswith(text[at:]):
            return text[:at] + MASK
    return text


def _mask(value: Any) -> Any:
    return value if value in (None, "") else MASK  # that none was given is no secret


def _values(value: Any, *, keys: bool = False) -> Iterator[Any]:
    if isinstance(value, Reason):
        yield from _values(value.params)
    if isinstance(value, dict):
        value = [*(value if keys else ()), *value.values()]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _values(item, keys=keys)
    else:
        yield value


def _is_secret(schema: Args) -> bool:
    return schema.get("writeOnly") is True or schema.get("format") == "password"


def _objects(value: Any) -> Iterator[Args]:
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(inner)


class _Walk:
    """Follows a schema through a value. It validates nothing, so it also serves for what is refused."""

    def __init__(self, root: Args) -> None:
        self._root, self._deadline = root, time.thread_time() + _SECONDS

    def parts(self, value: Any, schemas: list[Args]) -> Any:
        if isinstance(value, dict):
            return {
                k: self._value(v, [p for s in schemas for p in self._of_key(s, k)]) for k, v in value.items()
            }
        if isinstance(value, list):
            return [self._value(v, [p for s in schemas for p in _of_item(s, n)]) for n, v in enumerate(value)]
        return value

    def _value(self, value: Any, declared: list[Any]) -> Any:
        if not (schemas := self.applying(declared)):
            return value
        return _mask(value) if any(map(_is_secret, schemas)) else self.parts(value, schemas)

    def applying(self, declared: list[Any]) -> list[Args]:
        found: dict[int, Args] = {}
        while declared:
            if isinstance(schema := declared.pop(), list):
                declared += schema
            elif isinstance(schema, dict) and id(schema) not in found:
                self._check_time()
                found[id(schema)] = schema
                declared += [schema.get(keyword) for keyword in _IN_PLACE]
                declared += [
                    *_map(schema, "dependentSchemas").values(),
                    *_map(schema, "dependencies").values(),
                ]
                declared += [
                    self._targets(schema.get(key)) for key in ("$ref", "$dynamicRef", "$recursiveRef")
                ]
        return list(found.values())

    def _targets(self, ref: Any) -> list[Any]:
        if not isinstance(ref, str):
            return []
        base, _, fragment = unquote(ref).partition("#")
        if fragment and not fragment.startswith("/"):
            names = ("$anchor", "$dynamicAnchor", "$id")
            return [s for s in _objects(self._root) if any(s.get(n) in (fragment, ref) for n in names)]
        # A pointer starts at the nearest `$id`, so each is tried.
        with_id = (s for s in _objects(self._root) if "$id" in s) if base or self._has_ids else ()
        targets: list[Any] = [self._root, *with_id]
        for step in fragment.split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            holders = ({str(n): v for n, v in enumerate(t)} if isinstance(t, list) else t for t in targets)
            targets = [holder.get(step) for holder in holders if isinstance(holder, dict)]
        return targets

    @cached_property
    def _has_ids(self) -> bool:
        return any("$id" in schema for schema in _objects(self._root) if schema is not self._root)

    def _of_key(self, schema: Args, key: str) -> list[Any]:
        named = [part] if (part := _map(schema, "properties").get(key)) is not None else []
        for pattern, part in _map(schema, "patternProperties").items():
            self._check_time()
            if (finder := _linear(pattern)) is None or finder.isinstance_python(key):
                named.append(part)
        return named or [schema.get("additionalProperties"), schema.get("unevaluatedProperties")]

    def _check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise Invalid(f"The schema takes more than {_SECONDS:g} s to search for secrets.")


def _of_item(schema: Args, position: int) -> list[Any]:
    items = schema.get("items")
    fixed, rest = (items, schema.get("additionalItems")) if isinstance(items, list) else (None, items)
    fixed = schema.get("prefixItems", fixed)
    own = fixed[position] if isinstance(fixed, list) and position < len(fixed) else rest
    return [schema.get("unevaluatedItems") if own is None else own, schema.get("contains")]


def _map(schema: Args, keyword: str) -> Args:
    return found if isinstance(found := schema.get(keyword), dict) else {}


@lru_cache(100)
def _linear(pattern: str) -> SchemaValidator | None:
    """None for a pattern that could take for ever. It is then taken to match."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError:
        return None
