"""Checks a value against a JSON Schema."""

from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from signoff.core.request import Args
from signoff.errors import Invalid


def problems_with(value: Any, schema: Args) -> list[tuple[str, str]]:
    """Each as the path of the part at fault, and what is wrong with it."""
    # An empty registry, so that a `$ref` is never fetched from the network.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        return [(".".join(map(str, e.path)), e.message[-300:]) for e in validator.iter_errors(value)]
    except Unresolvable as error:
        raise Invalid(f"The tool's schema refers to {error.ref}, which is not part of it.") from None
