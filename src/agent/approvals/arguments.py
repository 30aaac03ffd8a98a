"""Validates a call's arguments into the one JSON form that is shown, judged, stored and run."""

import json
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from typing import Any, get_args, get_origin, get_type_hints

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from langchain_core.tools import BaseTool, InjectedToolArg
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.prebuilt import ToolRuntime
from pydantic import AliasChoices, BaseModel, Field, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python
from referencing import Registry
from referencing.exceptions import Unresolvable

from agent.approvals.request import Args
from agent.errors import Invalid

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 32


def check_limits(value: Any, what: str = "The call") -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        holders = [item.values() if isinstance(item, dict) else item for item in level if _nests(item)]
        level = [child for holder in holders for child in holder]
    if any(_nests(item) for item in level):
        raise Invalid(f"{what} is nested more than {MAX_DEPTH} levels deep.")
    try:
        size = len(json.dumps(value, ensure_ascii=False, allow_nan=False, default=str).encode())
    except UnicodeEncodeError:
        raise Invalid(f"{what} holds text that is not valid Unicode.") from None
    except (ValueError, TypeError):
        raise Invalid(f"{what} holds a number that is not finite, or a key that is not text.") from None
    if size > MAX_BYTES:
        raise Invalid(f"{what} is larger than 1 MB.")


def _nests(value: Any) -> bool:
    return isinstance(value, dict | list | tuple)


def check_answer(value: Any, schema: Args) -> Any:
    """The answer to a question, in the type that it asks for."""
    if isinstance(value, str):
        spellings = {str(choice).strip().casefold(): choice for choice in schema.get("enum", ())}
        if schema.get("type") == "boolean":
            spellings = {"yes": True, "true": True, "no": False, "false": False}
        if value not in schema.get("enum", ()):
            value = _untext(spellings.get(value.strip().casefold(), value), schema)
    check_limits(value, "The answer")
    if isinstance(value, str) and not value.strip():
        raise Invalid("The answer is empty.")
    for error in Draft202012Validator(schema).iter_errors(value):
        raise Invalid(f"The answer does not fit the question: {error.message[-300:]}.")
    return value


class Signature:
    """What a tool takes from the model (`schema`), and what LangGraph hands it (`injected`)."""

    def __init__(self, tool: BaseTool) -> None:
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
        declared = tool.get_input_schema()
        hints = {
            **(get_type_hints(function, include_extras=True) if hasattr(function, "__annotations__") else {}),
            **get_all_basemodel_annotations(declared),
        }
        self.injected = {name: hint for name, hint in hints.items() if _is_injected(hint)}
        self._model: type[BaseModel] | None = None
        self._fields: dict[str, FieldInfo] = {}  # by the name that a call uses
        self._called: dict[str, str] = {}  # that name, by the one that pydantic writes
        if isinstance(tool.args_schema, dict):
            self.schema: Args = tool.args_schema
        elif issubclass(declared, BaseModel) and (tool.args_schema or function is None):
            # A subclass, unlike `tool_call_schema`, keeps the tool's own validators.
            hidden: Args = {name: (Any, Field(default=None, exclude=True)) for name in self.injected}
            self._model = create_model(declared.__name__, __base__=declared, **hidden)
            self.schema = self._model.model_json_schema()
            for name in hidden:
                del self.schema["properties"][name]
            for name, field in self._model.model_fields.items():
                self._called[field.serialization_alias or name] = called = _input_name(name, field)
                self._fields[called] = field
        else:
            self.schema = convert_to_openai_function(tool)["parameters"]

    def validate(self, args: Args) -> tuple[Args, Args]:
        """Return the arguments as JSON with defaults filled in, and again with decimals as numbers."""
        check_limits(args)
        properties = self.schema.get("properties", {})
        if "properties" in self.schema and not self.schema.get("additionalProperties"):
            known = ", ".join(properties) or "no arguments"
            _refuse(
                (key, f"unknown argument; the tool takes {known}") for key in args if key not in properties
            )
        args = {key: _untext(value, properties.get(key)) for key, value in args.items()}
        if self._model is None:
            canonical = numeric = self._by_json_schema(args)
        else:
            canonical, numeric = self._by_model(self._model, args)
        check_limits(canonical)
        return canonical, numeric

    def to_run(self, args: Args) -> Args:
        """Leave out a None that is the default: `text: str = None` has it, but does not accept it."""
        fields = self._fields
        return {
            k: v for k, v in args.items() if not (v is None and k in fields and fields[k].default is None)
        }

    def _by_model(self, model: type[BaseModel], args: Args) -> tuple[Args, Args]:
        try:
            parsed = model.model_validate(self.to_run(args))
            canonical = self._dump(parsed, mode="json", round_trip=True)
            again = model.model_validate(self.to_run(canonical))
        except ValidationError as error:
            _refuse(
                (".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors()
            )
            raise
        values = self._dump(parsed)
        # The tool validates once more when it runs. That must not turn what was approved into something else.
        if self._dump(again) != values:
            raise Invalid("The tool's schema changes these arguments each time that it validates them.")
        return canonical, to_jsonable_python(_numbers(values), fallback=str)

    def _dump(self, parsed: BaseModel, **options: Any) -> Args:
        dumped = parsed.model_dump(by_alias=True, warnings=False, **options)
        return {self._called.get(key, key): value for key, value in dumped.items()}

    def _by_json_schema(self, args: Args) -> Args:
        properties = self.schema.get("properties", {})
        defaults = {k: p["default"] for k, p in properties.items() if isinstance(p, dict) and "default" in p}
        args = {**deepcopy({k: v for k, v in defaults.items() if v is not None}), **args}
        # An empty registry, so that a `$ref` is never fetched from the network.
        validator = validator_for(self.schema, Draft202012Validator)(self.schema, registry=Registry())
        try:
            _refuse((".".join(map(str, e.path)), e.message[-300:]) for e in validator.iter_errors(args))
        except Unresolvable as error:
            raise Invalid(f"The tool's schema refers to {error.ref}, which is not part of it.") from None
        return dict(to_jsonable_python(args))


def _refuse(problems: Iterable[tuple[str, str]]) -> None:
    if fields := {key[:100]: problem for key, problem in list(problems)[:20]}:
        causes = "; ".join(f"{key}: {problem}" if key else problem for key, problem in fields.items())
        raise Invalid(f"Invalid arguments. {causes}", fields)


def _input_name(name: str, field: FieldInfo) -> str:
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def _is_injected(hint: Any) -> bool:
    marks = (get_origin(hint) or hint, *get_args(hint))
    return any(
        isinstance(mark, InjectedToolArg)
        or (
            isinstance(mark, type)
            and not get_origin(mark)
            and issubclass(mark, InjectedToolArg | ToolRuntime)
        )
        for mark in marks
    )


def _untext(value: Any, schema: Any) -> Any:
    """Forms and command lines send every value as text. Read it as JSON where text is not wanted."""
    if isinstance(value, str) and isinstance(schema, dict) and not _takes_text(schema):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(value)
            if "$ref" not in schema or _nests(parsed):
                return parsed
    return value


def _takes_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return True
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return any(_takes_text(option) for option in options)
    return "string" in schema.get("type", () if "$ref" in schema else "string")


def _numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_numbers(item) for item in value]
    return float(value) if isinstance(value, Decimal) else value
