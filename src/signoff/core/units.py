"""Times and amounts, as people write them."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from signoff.core.reasons import Why

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def _seconds(value: Any) -> float:
    text = value.strip().lower() if isinstance(value, str) else ""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([smhd])", text)
    if not match or not 0 < (seconds := float(match[1]) * _UNITS[match[2]]) <= 3650 * 86400:
        raise ValueError('must be a time such as "90s", "30m", "4h" or "7d", above zero and at most 3650d')
    return seconds


def span(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds % size == 0), "s")
    return f"{seconds / _UNITS[unit]:.15g}{unit}"


def amount(value: Any) -> Decimal | None:
    """None for all but a number of zero or more. A float's digits past the fifteenth are rounding errors."""
    if type(value) not in (int, float):
        return None
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    return number if number.is_finite() and number >= 0 else None


def _amount(value: Any) -> Decimal:
    if (number := amount(value)) is None:
        raise ValueError(Why.not_an_amount())
    return number


Duration = Annotated[
    float, BeforeValidator(_seconds), WithJsonSchema({"type": "string", "format": "time-span"})
]
Amount = Annotated[Decimal, BeforeValidator(_amount), WithJsonSchema({"type": "number"})]
