"""A tool that an HTTP caller runs itself. All that is known of it is the schema that came with its call."""

import json
from dataclasses import dataclass
from functools import partial

from signoff.core import masks, secrets
from signoff.core.limits import check_limits, check_showable, untext
from signoff.core.reasons import Why
from signoff.core.request import Args, Call, Reading, default_description, digest, same
from signoff.errors import Invalid

# A caller's tool never has the id of a deployment's, so no grant passes between the two.
ID_PREFIX = "http:"
MAX_VALUES = 5000  # a card draws each one, and a megabyte holds hundreds of thousands
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


@dataclass(frozen=True)
class CallerTool:
    name: str
    id: str

    def reread(self, call: Call) -> Reading:
        return Reading(call)

    def subjects_of(self, call: Call) -> tuple[str, ...]:
        return ()

    def secrets_in(self, args: Args) -> list[str]:
        return []

    def revise(self, call: Call, changes: Args) -> Call | None:
        changes = secrets.unmask(call, changes, partial(masks.masked, schema=call.args_schema))
        before, call = call, secrets.reveal(call)
        typed = {key: value for key, value in call.policy_args.items() if not isinstance(value, str | None)}
        properties = call.args_schema.get("properties", {}) | _shape_of(typed)["properties"]
        # Forms and command lines send values as text, the unchanged ones too.
        read = {
            key: untext(value, properties.get(key))
            for key, value in changes.items()
            if key not in call.args or not _unchanged(value, call.args[key])
        }
        if same(args := {**call.args, **read}, call.args):
            return None
        # A graph's tool may read what is sent as something else. It does so again before the call starts.
        sent, numeric = call.sent | read, call.policy_args | read
        edited = call.but(
            sent=sent, args=args, policy_args=numeric, description=default_description(call.name)
        )
        return _checked(edited, before).laid_out(call.layout)


def describe(name: str, args: Args, schema: Args | None, idempotent: bool, **facts: Args) -> Call:
    """`facts` are those of `told`. Raises `Invalid`."""
    tool_id = f"{ID_PREFIX}{digest(schema, idempotent)}"
    if schema is None:
        schema = _shape_of(args)
    else:
        from signoff.core.untrusted_schemas import check_schema  # slow to import

        check_schema(schema)
    call = Call(
        name=name,
        sent=args,
        args=args,
        policy_args=args,
        description=default_description(name),
        args_schema=schema,
        idempotent=idempotent,
        tool_id=tool_id,
    )
    return _checked(call.but(**facts))


def told(facts: Args, *, trusted: bool) -> dict[str, Args]:
    """The fields of a call that hold what its caller reports."""
    return {"facts": facts, "said": {}} if trusted else {"facts": {}, "said": facts}


def with_facts(call: Call, **facts: Args) -> Call:
    """The stored call, with what its caller reports today."""
    return sealed(secrets.reveal(call).but(**facts), call)


def sealed(call: Call, before: Call | None = None) -> Call:
    return secrets.seal(call, masks.masked(call.args, call.args_schema), before)


def _checked(call: Call, before: Call | None = None) -> Call:
    args, schema = call.sent, call.args_schema
    check_limits(args)
    with secrets.kept_from_errors([*masks.found_in(args, schema), *secrets.texts(before)]):
        _check(args, schema, secrets.reveal(before).sent if before else None)
    return sealed(call, before)


def _shape_of(args: Args) -> Args:
    """With no schema, an edit keeps each argument's name and type."""
    types = {key: {} if value is None else {"type": _TYPES[type(value)]} for key, value in args.items()}
    return {"type": "object", "properties": types, "additionalProperties": False}


def _unchanged(sent: object, current: object) -> bool:
    as_text = not isinstance(current, str) and sent == json.dumps(current, sort_keys=True)
    return as_text or same(sent, current)


def check_drawable(value: object, what: str = "The call") -> None:
    check_limits(value, what)
    if _count(value) > MAX_VALUES:
        raise Invalid(f"{what} holds more than {MAX_VALUES} values.")
    check_showable(value, what)


def _count(value: object) -> int:
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return len(inside) + sum(_count(item) for item in inside if isinstance(item, dict | list))


def _check(args: Args, schema: Args, unedited: Args | None) -> None:
    """A graph's tool may have taken a value that its schema does not, such as "5" for a number."""
    from signoff.core.untrusted_schemas import problems_in_time

    check_drawable(args)
    problems = problems_in_time(args, schema)
    taken = problems_in_time(unedited, schema) if problems and unedited else ()
    if fields := {path[:100]: problem for path, problem in problems if (path, problem) not in taken}:
        causes = "; ".join(f"{path}: {problem}" if path else problem for path, problem in fields.items())
        raise Invalid(Why.invalid_arguments(causes=causes), fields)
