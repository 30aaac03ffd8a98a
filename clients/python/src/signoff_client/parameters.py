"""A function's arguments and result as JSON, and back."""

import inspect
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import (
    ConfigDict,
    PydanticUserError,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict

from signoff_client.diffs import as_facts
from signoff_client.errors import NOT_KEPT, Invalid, Json, SetupError, ending_of

Names = str | Iterable[str]

# What a framework passes to a tool beside the model's arguments, by package and class.
_CONTEXTS = {
    ("agents", "RunContextWrapper"),
    ("pydantic_ai", "RunContext"),
    ("langgraph", "ToolRuntime"),
    ("langchain_core", "RunnableConfig"),
    ("fastmcp", "Context"),
    ("mcp", "Context"),
}


class Parameters:
    def __init__(
        self, function: Callable[..., Any], name: str, secret: Names = (), ignore: Names = ()
    ) -> None:
        self._signature = inspect.signature(function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise SetupError(f"{name} is a generator, so its work would be done after its claim has ended.")
        parameters = list(self._signature.parameters.values())
        if any(one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD) for one in parameters):
            raise SetupError(f"{name} takes *args or **kwargs. Name each argument, so that it can be shown.")
        if parameters and parameters[0].name in ("self", "cls"):
            del parameters[0]
        self._names = [one.name for one in parameters]
        ignored = _among(self._names, ignore, "ignore", name)
        try:
            hints = _hints(function, without=ignored)
            fields = {one: hints.get(one, Any) for one in self._names if one not in ignored}
            fields = {one: hint for one, hint in fields.items() if not _is_context(hint)}
            shape = with_config(ConfigDict(extra="forbid"))(TypedDict(name, fields))  # type: ignore[operator]
            self._adapter: TypeAdapter[Json] = TypeAdapter(shape)
            self.schema = self._adapter.json_schema()
        except (PydanticUserError, NameError) as error:
            cause = str(error).partition("\n")[0]
            raise SetupError(f"An argument of {name} cannot be sent as JSON: {cause}") from None
        for one in _among(list(fields), secret, "secret", name):
            self.schema["properties"][one]["writeOnly"] = True
        self._sent, self._returns = list(fields), hints.get("return", Any)

    def bind(self, args: tuple[Any, ...], kwargs: Json) -> inspect.BoundArguments:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound

    def named(self, bound: inspect.BoundArguments) -> Json:
        """With the arguments that are not sent, from which a key or the end user's name may come."""
        return {name: bound.arguments[name] for name in self._names}

    def to_json(self, named: Json) -> Json:
        try:
            values = self._adapter.validate_python({name: named[name] for name in self._sent})
            sent: Json = to_jsonable_python(_numbers(self._adapter.dump_python(values, by_alias=True)))
        except ValueError as error:
            raise _invalid(error) from None
        if changed := [name for name, value in self.from_json(sent).items() if value != values[name]]:
            raise Invalid(
                f"{', '.join(changed)} would not come back from JSON as it is, so it cannot be shown as it "
                "would run. Annotate it with its type."
            )
        return sent

    def from_json(self, approved: Json) -> Json:
        try:
            return self._adapter.validate_json(json.dumps(approved))
        except ValueError as error:
            raise _invalid(error) from None

    def result_of(self, request: Json) -> Any:
        """What an earlier call returned. Raises `AlreadyDone` rather than pass off something else as that."""
        if not (isinstance(output := request["output"], str) and output.startswith(NOT_KEPT)):
            with suppress(PydanticUserError, ValidationError):
                return TypeAdapter(self._returns).validate_json(json.dumps(output))
        raise ending_of(request)


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _among(known: list[str], names: Names, option: str, function: str) -> list[str]:
    for one in (found := listed(names)):
        if one not in known:
            takes = ", ".join(known) or "none"
            raise SetupError(f"{option} names {one}, which is no argument of {function}. It takes: {takes}.")
    return found


def _hints(function: Callable[..., Any], without: list[str]) -> Json:
    """The type of an ignored argument is not looked up, since it may be imported for type checkers only."""
    annotations = {k: v for k, v in getattr(function, "__annotations__", {}).items() if k not in without}
    stand_in: Any = SimpleNamespace(__annotations__=annotations, __wrapped__=function)
    return get_type_hints(stand_in, include_extras=True)


def _is_context(hint: Any) -> bool:
    if (origin := get_origin(hint)) is Annotated:
        return _is_context(get_args(hint)[0])
    if origin in (Union, UnionType):
        return all(_is_context(one) for one in get_args(hint) if one is not type(None))
    kinds = getattr(origin or hint, "__mro__", ())
    return any((kind.__module__.partition(".")[0], kind.__name__) in _CONTEXTS for kind in kinds)


def result_to_json(value: Any) -> Any:
    """It never fails: the function has run, and that must be reported."""
    if not isinstance(value, Iterator):  # writing one, such as an open file, would use it up
        with suppress(Exception):
            return to_jsonable_python(value, inf_nan_mode="strings")
    return f"{NOT_KEPT}a {type(value).__name__} cannot be written as JSON."


def facts_to_json(facts: Mapping[str, Any]) -> Any:
    return as_facts(facts, repr, inf_nan_mode="strings")


def _numbers(value: Any) -> Any:
    """Pydantic writes a decimal as text, which a policy could not compare or add up."""
    match value:
        case Decimal() if value.is_finite() and Decimal(repr(float(value))) == value:
            return float(value)
        case SecretStr() | SecretBytes():  # its schema says what it is, so the server masks it
            return value.get_secret_value()
        case dict():
            return {key: _numbers(item) for key, item in value.items()}
        case set() | frozenset():  # in one order, so that the same call is the same in every process
            return sorted(map(_numbers, value), key=repr)
        case list() | tuple():
            return [_numbers(item) for item in value]
    return value


def _invalid(error: ValueError) -> Invalid:
    if not isinstance(error, ValidationError):
        return Invalid(f"The arguments cannot be sent as JSON: {error}")
    fields = {".".join(map(str, one["loc"])): one["msg"] for one in error.errors()}
    return Invalid(f"Invalid arguments. {'; '.join(f'{k}: {v}' for k, v in fields.items())}", fields)
