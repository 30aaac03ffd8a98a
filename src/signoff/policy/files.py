"""Reads a TOML file that a person typed, and says in their terms what is wrong with it."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ValidationError

from signoff.errors import SetupError

T = TypeVar("T", bound=BaseModel)

MAX_BYTES = 1024 * 1024


def tidy(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Tidy = BeforeValidator(tidy)


def read_toml(path: Path, model: type[T], what: str) -> T:
    return parse_toml(read_text(path, what), model, f"{what} {path}")


def read_text(path: Path, what: str) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SetupError(f"{what} {path}: larger than 1 MB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"{what} {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError(f"{what} {path}: not UTF-8 text. Save it as UTF-8.") from None


def parse_toml(text: str, model: type[T], name: str) -> T:
    try:
        return model.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # Quoting the line shows what an editor may not, such as a no-break space or a curly quote.
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1][:200] if number else ""
        raise SetupError(f"{name}: not valid TOML: {error}{line and f' in {line!r}'}") from None
    except ValidationError as error:
        # A list whose only entries are wrong is also reported as too short.
        found = [one for one in error.errors() if one["type"] != "too_short" or not one["input"]]
        raise SetupError(f"{name}: {'; '.join(map(_explain, found[:10]))}") from None


def _explain(error: Any) -> str:
    match error["loc"]:
        case (table, int(position), *keys):
            place = ", ".join([f"{table} {position + 1}", *(key for key in keys if isinstance(key, str))])
        case ():  # of the file as a whole, and it names its own place
            return str(error["msg"]).removeprefix("Value error, ")
        case ("tool" | "budget" | "agent" as table, str(name), *keys):
            place = ", ".join([f"{table}.{name}", *(key for key in keys if isinstance(key, str))])
        case ("notify", str(role), *_):
            place = f"notify, {role}"
        case ("rule" | "case" as table,):
            return f"each {table} must start with [[{table}]]"
        case keys:
            place = str(keys[0])
    cause = {
        "extra_forbidden": "unknown key (keys are lower case, with underscores)",
        "missing": "is required",
        "dict_type": "must be a table, such as { … }",
        "timezone_aware": "needs a time and its offset, such as 2030-01-31T09:00:00Z",
        "model_type": "must be a table, such as { … }",
        "int_type": "must be a whole number, without quotes",
        "bool_type": "must be true or false, without quotes",
        "tuple_type": 'must be a list, such as ["…"]',
        "string_pattern_mismatch": "must be one name, without spaces or commas",
    }.get(error["type"], error["msg"].removeprefix("Value error, "))
    return f"{place}: {cause}"
