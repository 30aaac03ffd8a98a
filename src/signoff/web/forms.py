"""The edit form: its fields come from the tool's JSON Schema, and what was typed goes back to JSON.

A field's key is its path, such as `stops.0.city`. The page sends only the fields that changed. The text of
a list names its items in order, such as "0,2,3": a number past the stored items is a new one.
"""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal
from urllib.parse import quote

from signoff.core.limits import MAX_DEPTH
from signoff.core.reasons import Why
from signoff.core.request import Args, Call, Request, same
from signoff.errors import Invalid
from signoff.web.language import N_

Kind = Literal["line", "text", "number", "choice", "group", "list", "map", "optional"]
NEW = "#"  # in the key of a blank item, which the page replaces with a number
_MAX_BLANKS = 3  # how deep blank items may nest, since a schema may refer to itself
_ABSENT: Any = object()
_TYPES: dict[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


@dataclass
class Reading:
    typed: dict[str, str]
    problems: dict[str, str] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)  # by the path that a validator would name


class Field:
    """A `map` is an object with keys of any name. An `optional` is a list of at most one group or list."""

    def __init__(self, name: str, key: str, declared: Any, value: Any, root: Args, *, needed: bool = True):
        self.name, self.key, self.value, self._root = name, key, value, root
        outer = _resolve(declared, root)
        options = [_resolve(option, root) for option in outer.get("anyOf") or outer.get("oneOf") or [outer]]
        self.nullable = any("null" in _types(option) for option in options)
        self.may_be_blank = self.nullable or not needed
        self._real = [option for option in options if _types(option) != ["null"]]
        self._schema = next((o for o in self._real if _fits(value, o)), self._real[0] if self._real else {})
        self.help = str(outer.get("description", ""))
        self.unset = value is None or value is _ABSENT
        declared_type = next((kind for kind in _types(self._schema) if kind != "null"), None)
        self._type = _TYPES.get(type(value)) or declared_type or "string"

    @cached_property
    def choices(self) -> list[Any]:
        if self._real and all("enum" in option or "const" in option for option in self._real):
            listed = [choice for option in self._real for choice in option.get("enum", [option.get("const")])]
            return [choice for choice in listed if choice is not None]
        return [True, False] if self._type == "boolean" else []

    @cached_property
    def kind(self) -> Kind:
        if self.choices:
            return "choice"
        if self._type in ("array", "object"):
            if self.unset and self.may_be_blank:
                return "optional"
            return "list" if self._type == "array" else "group" if "properties" in self._schema else "map"
        if self._type in ("integer", "number"):
            return "number"
        long = len(self.text) > 60 or re.search("[\r\n]", self.text)
        return "text" if long or self.name in ("body", "content", "text") else "line"

    @property
    def text(self) -> str:
        if self.unset:
            return ""
        if isinstance(self.value, list | dict) and not self.choices:
            return ",".join(map(str, range(len(self.value))))
        return self.value if isinstance(self.value, str) and not self.choices else json.dumps(self.value)

    @cached_property
    def parts(self) -> list["Field"]:
        """A group's fields, or the items that a list or a map holds now."""
        held = {} if self.unset else self.value
        if self.kind != "group":
            return [self.item(str(number)) for number in range(len(held))]
        properties, required = self._schema["properties"], self._schema.get("required", ())
        prefix, fields = f"{self.key}." if self.key else "", []
        for name in {**properties, **held}:
            declared, key = properties.get(name), prefix + quote(name, safe="").replace(".", "%2E")
            value = held.get(name, _ABSENT)
            fields.append(Field(name, key, declared, value, self._root, needed=name in required))
        return fields

    @property
    def blank(self) -> "Field | None":
        return self.item(NEW) if self.key.count(NEW) < _MAX_BLANKS else None

    def item(self, number: str) -> "Field":
        key, schema = f"{self.key}.{number}", self._schema
        if self.kind == "optional":
            return Field("", key, {**schema, "type": self._type}, _ABSENT, self._root)
        name, value, position = "", _ABSENT, int(number) if number != NEW else math.inf
        held = self._held
        if isinstance(position, int) and position < len(held):
            name, value = held[position]
        declared = schema.get("additionalProperties" if self.kind == "map" else "items")
        if isinstance(position, int) and position < len(fixed := schema.get("prefixItems", ())):
            declared = fixed[position]
        if value is _ABSENT and held and not _resolve(declared, self._root):  # typed as the last item
            declared = {"type": _TYPES.get(type(held[-1][1]), "string")}
        return Field(name, key, declared, value, self._root)

    @cached_property
    def _held(self) -> list[tuple[str, Any]]:
        if self.unset:
            return []
        return list(self.value.items()) if self.kind == "map" else [("", item) for item in self.value]

    def read(self, reading: Reading, path: str) -> Any:
        reading.keys[path] = self.key
        if self.kind == "group":
            read = {f.name: f.read(reading, f"{path}.{f.name}" if path else f.name) for f in self.parts}
            return {name: value for name, value in read.items() if value is not _ABSENT}
        if self.kind in ("list", "map", "optional"):
            return self._read_items(reading, path)
        if (text := reading.typed.pop(self.key, None)) is None:
            return self.value
        if not text and self.may_be_blank and (self.nullable or self.kind in ("number", "choice")):
            return None if self.nullable else _ABSENT
        if self.kind in ("line", "text"):
            return text
        with suppress(ValueError, StopIteration):
            return number(text) if self.kind == "number" else next(c for c in self.choices if text == dump(c))
        reading.problems[self.key] = Why.not_a_number() if self.kind == "number" else Why.required()
        return self.value

    def _read_items(self, reading: Reading, path: str) -> Any:
        items = [self.item(n) for n in re.findall(r"[0-9]{1,9}", reading.typed.pop(self.key, self.text))]
        if self.kind == "optional":
            return items[0].read(reading, path) if items else self.value
        values: Args = {}
        for position, item in enumerate(items):
            name = reading.typed.pop(f"{item.key}:name", item.name) if self.kind == "map" else str(position)
            if name in values or not (name or item.value is not _ABSENT):
                reading.problems[f"{item.key}:name"] = N_("Give this a name of its own.")
            value = item.read(reading, f"{path}.{name}")
            if value is _ABSENT:
                value = None if item.nullable else ""
            values[name] = value
        return values if self.kind == "map" else list(values.values())


def dump(choice: Any) -> str:
    return json.dumps(choice)


def number(text: str) -> int | float:
    """As people write it, so `.5` and `+5` too."""
    with suppress(ValueError):
        return int(text)
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def _form(call: Call) -> Field:
    schema = call.args_schema
    declared = {"properties": schema.get("properties", {}), "required": schema.get("required", ())}
    return Field("", "", declared, call.args, schema)


def fields_of(request: Request) -> list[Field]:
    return _form(request.call).parts


def check_size(call: Call, most: int) -> None:
    """Refuse a caller's schema whose form no page could draw, such as one that requires itself."""
    fields, size = [_form(call)], 0
    try:
        while fields and size <= most:
            one = fields.pop()
            size += one.unset + len(one.choices) + len(one.help) // 100
            size += most if one.key.count(".") > 2 * MAX_DEPTH else 0
            if one.kind in ("group", "list", "map", "optional"):
                fields += [*one.parts, *([blank] if one.kind != "group" and (blank := one.blank) else [])]
    except (TypeError, AttributeError, LookupError):  # in a part that only a `$ref` makes a schema
        raise Invalid("The schema has a part that no form can be made of.") from None
    if size > most:
        raise Invalid(f"The schema makes an edit form of more than {most} blank fields and choices.")


def read(request: Request, reading: Reading) -> Args:
    """The arguments that the typed text changes. The tool's own validation comes after."""
    call, args = request.call, _form(request.call).read(reading, "")
    for key in reading.typed:  # each field has taken its key out, so these belong to none
        reading.problems[key] = Why.not_a_field()
    for name in call.args.keys() - args.keys():  # an edit can change an argument, but not take one away
        reading.problems[reading.keys[name]] = Why.required()
    if reading.problems:
        raise Invalid(N_("Some values are not accepted."), reading.problems)
    changed = (name for name, value in args.items() if not same(value, call.args.get(name, ...)))
    return {name: _as_sent(args[name], call.args.get(name), call.sent.get(name)) for name in changed}


def beside_fields(error: Invalid, reading: Reading) -> Invalid:
    """The tool's problems by the keys of the form. Each goes to the nearest field that holds its path."""
    problems = {}
    for path, problem in error.fields.items():
        while path and path not in reading.keys:
            path = path.rpartition(".")[0]
        problems[reading.keys[path]] = problem
    return Invalid(problems.get("") or str(error), problems)


def _as_sent(new: Any, shown: Any, sent: Any) -> Any:
    """Leave out the defaults that were only shown, since a tool can tell them from values that were sent."""
    match new, shown, sent:
        case dict(), dict(), dict():
            kept = (key for key in new if key in sent or not same(new[key], shown.get(key, ...)))
            return {key: _as_sent(new[key], shown.get(key), sent.get(key)) for key in kept}
        case list(), list(), list() if len(new) == len(shown) == len(sent):
            return list(map(_as_sent, new, shown, sent))
    return new


def _fits(value: Any, schema: Args) -> bool:
    """Whether a member of a union is the one that the value has."""
    kind, types = _TYPES.get(type(value)), _types(schema)
    if isinstance(value, dict) and (properties := schema.get("properties")):
        tags = ((name, p["const"]) for name, p in properties.items() if isinstance(p, dict) and "const" in p)
        return value.keys() <= properties.keys() and all(value.get(name) == tag for name, tag in tags)
    return kind in types or (kind == "integer" and "number" in types)


def _types(schema: Args) -> list[str]:
    declared = schema.get("type", ["object"] if "properties" in schema else [])
    return [declared] if isinstance(declared, str) else list(declared)


def _resolve(schema: Any, root: Args) -> Args:
    """Follow a local `$ref`, which is how Pydantic writes an enum or a model."""
    if not isinstance(schema, dict):
        return {}
    group, _, name = str(schema.get("$ref", "")).removeprefix("#/").partition("/")
    target = root.get(group, {}).get(name) if group in ("$defs", "definitions") else None
    return {**target, **schema} if isinstance(target, dict) else schema
