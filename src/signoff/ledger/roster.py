"""What the ledger needs to know of people."""

from collections.abc import Sequence
from typing import Protocol

from sqlalchemy import Connection

from signoff.core.request import Person


class Roster(Protocol):
    def present(self, connection: Connection, names: Sequence[str]) -> dict[str, Person]:
        """Those of these people whose present roles are known. One who is gone has none."""
