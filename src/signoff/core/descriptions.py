"""Makes the docstring below a field its description, in /openapi.json and in docs/reference.

Pydantic's `use_attribute_docstrings` would parse the source as each class and route is made, which slows
start-up. This reads each module once, and only when a JSON Schema is asked for.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel, ConfigDict


@cache
def _docstrings(module: str) -> dict[tuple[str, str], str]:
    """By the names of the class and of the field."""
    found = {}
    for cls in ast.parse(inspect.getsource(sys.modules[module])).body:
        for pair in pairwise(cls.body) if isinstance(cls, ast.ClassDef) else ():
            match cls, *pair:
                case ast.ClassDef(owner), ast.AnnAssign(ast.Name(field)), ast.Expr(ast.Constant(str(text))):
                    found[owner, field] = " ".join(text.split())
    return found


def of_fields(cls: type) -> dict[str, str]:
    """By each field's name in JSON. Inherited fields count."""
    found: dict[str, str] = {}
    for base in vars(cls).get("__orig_bases__", cls.__bases__):  # a TypedDict's only real base is dict
        if base.__module__.startswith("signoff."):
            found |= of_fields(base)
    aliases = {name: field.alias for name, field in getattr(cls, "model_fields", {}).items()}
    written = _docstrings(cls.__module__).items()
    return found | {
        aliases.get(name) or name: text for (owner, name), text in written if owner == cls.__name__
    }


def describe(schema: dict[str, Any], cls: type) -> None:
    for name, text in of_fields(cls).items():
        if name in schema["properties"]:
            schema["properties"][name]["description"] = text


DOCUMENTED = ConfigDict(json_schema_extra=describe)  # for `with_config`, on a TypedDict or a dataclass


class Documented(BaseModel):
    model_config = DOCUMENTED
