"""The query parameters that search and filter a list of requests."""

from dataclasses import replace
from typing import Any, Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field

from signoff.core.reasons import Why
from signoff.core.request import Person, Risk
from signoff.deployment import Signoff
from signoff.errors import Invalid
from signoff.ledger import listing
from signoff.ledger.search import Search, has_decided


class SearchParams(BaseModel):
    q: str = Field(
        default="",
        description="Words that must all appear, in any order: in an argument's value, the summary, a "
        "fact, a caller's description, the user's message, or the reason for an ending. The first 8 or more "
        "characters of an id also count. Letter case, accents and full-width forms do not matter, and one "
        "Chinese character is enough. After an edit, the new arguments count.",
    )
    decided_by: str = Field(
        default="",
        description="Only those that this person decided, also by a grant. An unknown name gets 422.",
    )
    agent: str = Field(
        default="", description="Only those of this graph, or of this account over MCP or HTTP."
    )
    since: str = Field(
        default="",
        description="Only those made from this date or time on. It is in UTC unless it has an offset.",
    )
    until: str = Field(
        default="", description="Only those made before this time, or up to the end of this date."
    )
    would_have: Literal["", "any", "ask", "deny"] = Field(
        default="", description="Only those that an observed rule would have held in this way."
    )

    def search(self, signoff: Signoff) -> Search:
        search = Search.parse(
            self.q, _as_stored(signoff, self.decided_by), self.since, self.until, self.agent
        )
        people = signoff.people.everyone() if search.decided_by else None
        has_no_account = people is not None and not people.has(search.decided_by)
        if has_no_account and not has_decided(signoff.db, search.decided_by):  # it may have been removed
            raise Invalid.about("decided_by", Why.unknown_decider())
        return replace(search, would_have=self.would_have)


class Filter(SearchParams):
    """Narrows a view of the queue."""

    tool: str = Field(default="", description="Only calls of this tool.")
    risk: Risk | Literal[""] = Field(default="", description="Only those of this risk.")
    requester: str = Field(default="", description="Only those that this account made.")

    @property
    def narrows(self) -> bool:
        return any(getattr(self, name) for name in Filter.model_fields)

    def query(self, **changes: str) -> str:
        given = {key: value for key, value in {**self.model_dump(), **changes}.items() if value}
        return f"?{urlencode(given)}" if given else ""

    def read(self, signoff: Signoff, me: Person, view: listing.View, **page: Any) -> listing.Queue:
        return listing.read_queue(
            signoff.db,
            me,
            view,
            tool=self.tool or None,
            risk=self.risk or None,
            requester=_as_stored(signoff, self.requester) or None,
            search=self.search(signoff),
            **page,
        )


def _as_stored(signoff: Signoff, typed: str) -> str:
    """The names of Signoff's own accounts are in lower case."""
    return typed.strip() if signoff.people.login == "project" else typed.strip().lower()
