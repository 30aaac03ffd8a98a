"""The edit form: its fields come from the tool's JSON Schema, and what was typed goes back to JSON."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from signoff.core.request import Args, Request
from signoff.errors import Invalid


@dataclass(frozen=True)
class Field:
    name: str
    kind: Literal["line", "text", "number", "choice", "json"]
    value: str
    help: str
    nullable: bool
    choices: list[Any]

    def read(self, typed: str) -> Any:
        if self.nullable and not typed:
            return None
        return typed if self.kind in ("line", "text") else json.loads(typed)


def fields_of(request: Request) -> list[Field]:
    properties = request.call.args_schema.get("properties", {})
    return [_field(name, properties.get(name), request) for name in {**properties, **request.call.args}]


def read(request: Request, typed: dict[str, str]) -> Args:
    """The arguments that the typed text stands for. The tool's own validation comes after."""
    fields = {field.name: field for field in fields_of(request)}
    changes, problems = {}, {}
    for name, text in typed.items():
        if (field := fields.get(name)) is None:
            problems[name] = "unknown argument"
            continue
        try:
            changes[name] = field.read(text)
        except (ValueError, RecursionError):
            problems[name] = "must be a number" if field.kind == "number" else "must be valid JSON"
    if problems:
        causes = "; ".join(f"{name}: {problem}" for name, problem in problems.items())
        raise Invalid(f"Invalid arguments. {causes}", problems)
    return changes


def _field(name: str, declared: Any, request: Request) -> Field:
    schema, value = _resolve(declared, request.call.args_schema), request.call.args.get(name)
    options = [
        _resolve(o, request.call.args_schema) for o in schema.get("anyOf") or schema.get("oneOf") or [schema]
    ]
    types = {kind for option in options for kind in _types(option)}
    nullable, types = "null" in types, types - {"null"}
    real = [option for option in options if _types(option) != ["null"]]
    choices = [True, False] if types == {"boolean"} else real[0].get("enum", []) if len(real) == 1 else []

    kind: Literal["line", "text", "number", "choice", "json"] = "json"
    text = "" if value is None else json.dumps(value, ensure_ascii=False, indent=2)
    if choices:
        kind, text = "choice", "" if value is None else json.dumps(value)
    elif types and types <= {"integer", "number"}:
        kind = "number"
    elif isinstance(value, str) or (value is None and types == {"string"}):
        text = value or ""
        kind = "text" if len(text) > 60 or "\n" in text or name in ("body", "content", "text") else "line"
    choices = [choice for choice in choices if choice is not None]
    return Field(name, kind, text, str(schema.get("description", "")), nullable, choices)


def _types(schema: Args) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def _resolve(schema: Any, root: Args) -> Args:
    """Follow one local `$ref`, which is how Pydantic writes an enum. Anything deeper is edited as JSON."""
    if not isinstance(schema, dict):
        return {}
    group, _, name = str(schema.get("$ref", "")).removeprefix("#/").partition("/")
    target = root.get(group, {}).get(name) if group in ("$defs", "definitions") else None
    return {**target, **schema} if isinstance(target, dict) else schema
