"""Tools that the test server loads through SIGNOFF_TOOLS."""

import json
from enum import Enum
from typing import Annotated

from langchain_core.tools import tool
from pydantic import Field

from signoff.errors import OutcomeUnknown


class Cabin(Enum):
    ECONOMY = "economy"
    BUSINESS = "business"


@tool
def book_trip(
    seats: Annotated[int, Field(ge=1, description="How many people travel")],
    cabin: Cabin = Cabin.ECONOMY,
    insured: bool = False,
    stops: list[str] | None = None,
    note: str | None = None,
) -> str:
    """Book a trip."""
    return json.dumps([seats, cabin.value, insured, stops, note])


@tool
def wire_money(account: str) -> str:
    """Send money over a line that always drops."""
    raise OutcomeUnknown("The bank hung up.")
