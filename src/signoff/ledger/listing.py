"""Reading the ledger as a person: pages of requests and of audit events.

A page costs the same however many requests there are. Requests that share a tool, a risk and an audience
share a *partition*, whose key is in the column `lane`. There are few partitions, and a person sees either all
of one or only their own part of it. So a listing is a few `_Selection`s that each lie together in an index,
and a page merges the newest rows of each.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar, get_args

from sqlalchemy import Connection, String, bindparam, exists, or_, select, text

from signoff.core import reasons, review
from signoff.core.request import Args, Person, Request, Status
from signoff.ledger.audit import AuditEvent, as_event, head
from signoff.ledger.database import Database
from signoff.ledger.search import ANY, Search
from signoff.ledger.tables import audit, lanes, requests

T = TypeVar("T")
View = Literal["waiting", "mine", "escalated", "history"] | Status
Order = Literal["seq", "moved"]  # the column that sorts a listing and is its cursor: when made, or last moved
HISTORY: list[Status] = [status for status in get_args(Status) if status != "pending"]
_REFUSALS = 20
PAGE_BYTES = 8_000_000  # of stored JSON. A page ends with the item that takes it past this
_CHUNK = 25  # rows that are read at a time, so that those past the end of a page are not
_BODIES = select(requests.c.seq, requests.c.moved, requests.c.body, audit.c.at).outerjoin_from(
    requests, audit, audit.c.seq == requests.c.moved
)


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next_cursor: str | None


@dataclass(frozen=True)
class Queue(Page[Request]):
    """A page of one of the inbox's views."""

    moved_at: dict[str, str] = field(default_factory=dict)  # by id
    totals: Counter[str] = field(default_factory=Counter)  # of the views that wait, and the one asked for
    new: int = 0  # how many have joined the view after `since`, and are not among `shown`
    as_of: int = 0  # the `since` for next time


def partition_of(request: Request) -> str | None:
    """None for a request that is in no listing."""
    parts = [request.call.name, request.risk, review.audience(request)]
    return json.dumps(parts) if request.review.listed else None


class Awaits(NamedTuple):
    """Whom a pending, delayed or unknown request waits for. It is stored, as JSON, in the column `awaits`."""

    status: Status | Literal["delayed"]
    escalated: bool
    rules: list[tuple[Sequence[str], bool]] | None  # unmet, as (roles, self-approval); None for a question
    voters: list[str]

    @classmethod
    def of(cls, request: Request) -> "Awaits | None":
        if review.is_delayed(request):
            return cls("delayed", False, [], [])
        if request.status not in ("pending", "unknown"):
            return None
        pending = request.status == "pending"
        roles = review.roles_wanted if pending else review.roles_for
        unmet = [v for v in request.review.verdicts if not pending or review.missing_for(request, v)]
        return cls(
            request.status,
            pending and request.review.escalated_at is not None,
            None if request.is_question else [(roles(request, v), v.self_approval) for v in unmet],
            sorted(review.approvers(request)) if pending else [],
        )

    def includes(self, person: Person, requester: str) -> bool:
        if self.rules is None:
            return person.name == requester and not person.audits
        helps = any(person.may_approve(roles, requester, alone) for roles, alone in self.rules)
        return helps and {person.name, *person.ties}.isdisjoint(self.voters)


@dataclass(frozen=True)
class _Selection:
    """Some rows of `signoff_requests`. What a caller typed is only ever in `values`, never in the SQL."""

    conditions: tuple[str, ...] = ()
    values: Args = field(default_factory=dict)
    statuses: Sequence[Status] = ()  # any of these; each is read from the index by itself

    def where(self, *conditions: str, **values: Any) -> Self:
        return replace(self, conditions=self.conditions + conditions, values=self.values | values)

    def matching(self, search: Search) -> Self:
        return self.where(*search.sql, **search.values)

    def run(self, connection: Connection, sql: str) -> Sequence[Any]:
        """`sql` has `{where}` in place of the conditions."""
        lists = (name for name, value in self.values.items() if isinstance(value, list))
        query = text(sql.format(where=" AND ".join(self.conditions)))
        query = query.bindparams(*(bindparam(name, type_=String, expanding=True) for name in lists))
        return connection.execute(query, self.values).all()

    def count(self, connection: Connection) -> int:
        chosen = self.where("status IN :statuses", statuses=list(self.statuses)) if self.statuses else self
        return int(chosen.run(connection, "SELECT count(*) FROM signoff_requests WHERE {where}")[0][0])

    def newest(self, connection: Connection, order: Order, limit: int, cursor: int | None) -> Sequence[Any]:
        """Rows of (position in the order, seq)."""
        statuses = [f"AND status = '{status}'" for status in get_args(Status) if status in self.statuses]
        reads = (
            f"SELECT * FROM (SELECT {order} AS place, seq FROM signoff_requests WHERE {{where}} {status}"
            f" ORDER BY {order} DESC LIMIT {limit:d}) AS newest_{number}"
            for number, status in enumerate(statuses or [""])
        )
        chosen = self.where(f"{order} < :cursor", cursor=cursor) if cursor else self
        return chosen.run(connection, " UNION ALL ".join(reads))


def _partitions(
    connection: Connection, person: Person, tool: str | None = None, risk: str | None = None
) -> dict[str, bool]:
    """The keys of the partitions that match, and for each whether the person sees others' requests in it."""
    parts = {key: json.loads(key) for key in connection.scalars(select(lanes.c.lane))}
    return {
        key: person.sees_all or person.holds(*audience)
        for key, (name, level, audience) in parts.items()
        if tool in (None, name) and risk in (None, level)
    }


def _visible(partitions: dict[str, bool], person: Person, requester: str | None) -> Iterator[_Selection]:
    """What the person may see of each partition."""
    for key, sees_others in partitions.items():
        if sees_others or requester in (None, person.name):
            who = requester if sees_others else person.name
            whole = _Selection().where("lane = :key", key=key)
            yield whole.where("requester = :who", who=who) if who else whole


def _merge(
    connection: Connection, selections: Iterable[_Selection], order: Order, limit: int, cursor: int | None
) -> Page[int]:
    """The `seq` of each request on a page."""
    rows = [row for selection in selections for row in selection.newest(connection, order, limit + 1, cursor)]
    rows.sort(reverse=True)
    return Page([row.seq for row in rows[:limit]], str(rows[limit - 1].place) if len(rows) > limit else None)


def _filled(rows: Iterable[Any], column: str, most_bytes: float) -> list[Any]:
    """As many of the rows as fill a page, and at least one."""
    kept, size = [], 0
    for row in rows:
        kept.append(row)
        if (size := size + len(str(getattr(row, column)).encode())) > most_bytes:
            break
    return kept


def _load(
    connection: Connection, page: Page[int], order: Order, most_bytes: float | None = None
) -> Page[tuple[Request, str | None]]:
    """The page's requests, each with the time at which it last moved. Large ones make the page shorter."""

    def rows() -> Iterator[Any]:
        for start in range(0, len(page.items), _CHUNK):
            seqs = page.items[start : start + _CHUNK]
            found = {row.seq: row for row in connection.execute(_BODIES.where(requests.c.seq.in_(seqs)))}
            yield from (found[seq] for seq in seqs)

    kept = _filled(rows(), "body", most_bytes or PAGE_BYTES)
    cursor = page.next_cursor if len(kept) == len(page.items) else str(getattr(kept[-1], order))
    return Page([(Request.model_validate_json(row.body), row.at) for row in kept], cursor)


def list_requests(
    db: Database,
    person: Person,
    *,
    statuses: Sequence[Status] = (),
    tool: str | None = None,
    risk: str | None = None,
    requester: str | None = None,
    thread_id: str | None = None,
    id_prefix: str | None = None,
    search: Search = ANY,
    limit: int = 50,
    cursor: int | None = None,
    most_bytes: float | None = None,
) -> Page[Request]:
    """The requests that the person may see, newest first."""
    statuses = statuses or get_args(Status)
    with db.read() as connection:
        partitions = _partitions(connection, person, tool, risk)
        if thread_id or id_prefix:
            few = _among_few(partitions, person, requester=requester, thread_id=thread_id)
            if id_prefix:
                few = few.where("id BETWEEN :low AND :high", low=id_prefix, high=id_prefix.ljust(32, "f"))
            selections = [few.where("status IN :statuses", statuses=list(statuses))]
        else:
            selections = [replace(one, statuses=statuses) for one in _visible(partitions, person, requester)]
        page = _merge(connection, (one.matching(search) for one in selections), "seq", limit, cursor)
        found = _load(connection, page, "seq", most_bytes)
    return Page([request for request, _ in found.items], found.next_cursor)


def _among_few(partitions: dict[str, bool], person: Person, **equal: str | None) -> _Selection:
    """What the person may see, for a look-up by thread or id, where few rows match.

    The `|| ''` keeps the query planner off the partitions' index, with which it would read a whole one.
    """
    shared = [key for key, sees_others in partitions.items() if sees_others]
    given = {column: value for column, value in equal.items() if value}
    return _Selection(
        (
            "(lane || '' IN :shared OR requester = :me AND lane || '' IN :keys)",
            *(f"{c} = :{c}" for c in given),
        ),
        {"shared": shared, "me": person.name, "keys": list(partitions), **given},
    )


class _Group(NamedTuple):
    """Requests that are in the same views of the inbox."""

    selection: _Selection
    size: int
    views: set[str]


def read_queue(
    db: Database,
    person: Person,
    view: View,
    *,
    tool: str | None = None,
    risk: str | None = None,
    requester: str | None = None,
    search: Search = ANY,
    limit: int = 25,
    cursor: int | None = None,
    since: int | None = None,
    shown: Sequence[str] = (),
) -> Queue:
    """A view of the inbox, with the request that moved last first.

    The first page of `waiting` begins with unknown outcomes, which must not sink under newer requests.
    """
    with db.read() as connection:
        as_of, _ = head(connection)
        groups: list[_Group] = []
        for visible in _visible(_partitions(connection, person, tool, risk), person, requester):
            groups += _waiting(connection, person, visible, search)
            if is_past(view):
                past = replace(
                    visible.matching(search), statuses=[s for s in HISTORY if view in (s, "history")]
                )
                groups += [_Group(past, size, {view})] if (size := past.count(connection)) else []
        totals: Counter[str] = Counter()
        for group in groups:
            totals.update(dict.fromkeys(group.views, group.size))

        chosen = [group for group in groups if view in group.views]
        pinned = [group.selection for group in chosen if view == "waiting" and "unknown" in group.views]
        rest = [group.selection for group in chosen if group.selection not in pinned]
        first = _load(connection, _merge(connection, [] if cursor else pinned, "moved", limit, None), "moved")
        page = _load(connection, _merge(connection, rest, "moved", limit, cursor), "moved")
        found = first.items + page.items
        new = sum(
            one.where("moved > :since AND id NOT IN :shown", since=since, shown=list(shown)).count(connection)
            for one in ([] if since is None else pinned + rest)
        )
    moved_at = {request.id: at for request, at in found if at}
    return Queue([request for request, _ in found], page.next_cursor, moved_at, totals, new, as_of)


def is_past(view: View) -> bool:
    """Whether a view lists requests that wait for nobody."""
    return view != "unknown" and view in ("history", *HISTORY)


def _waiting(connection: Connection, person: Person, visible: _Selection, search: Search) -> Iterator[_Group]:
    """A partition's pending and unknown requests, grouped by whom they await.

    The table `signoff_tallies` has the size of each group, so only a search has to count requests.
    """
    # Self-approval depends on who asked, so these requesters get groups of their own.
    near, visible = [person.name, *person.acts_for], visible.matching(search)
    table, size = ("signoff_requests", "count(*)") if search.sql else ("signoff_tallies", "sum(waiting)")
    sizes = visible.where("awaits IS NOT NULL", near=near).run(
        connection,
        f"SELECT awaits, CASE WHEN requester IN :near THEN requester ELSE '' END, {size} FROM {table}"
        f" WHERE {{where}} GROUP BY 1, 2 HAVING {size} > 0",
    )
    for stored, name, count in sizes:
        awaits = Awaits(*json.loads(stored))
        views = {"waiting", awaits.status}
        views |= {"escalated"} if awaits.escalated else set()
        views |= {"mine"} if awaits.includes(person, name) else set()
        group = visible.where("awaits = :awaits", awaits=stored)
        if name:
            yield _Group(group.where("requester = :name", name=name), int(count), views)
        else:
            yield _Group(group.where("requester NOT IN :near", near=near), int(count), views)


def tool_names(db: Database, person: Person | None = None) -> set[str]:
    """Every tool that someone has been asked about, or only those of which this person may see a request."""
    with db.read() as connection:
        if person is None:
            keys = list(connection.scalars(select(lanes.c.lane)))
        else:
            own = exists().where(requests.c.requester == person.name, requests.c.lane == lanes.c.lane)
            keys = [key for key, sees_others in _partitions(connection, person).items() if sees_others]
            keys += connection.scalars(select(lanes.c.lane).where(own))
    return {json.loads(key)[0] for key in keys}


def latest_of_conversation(db: Database, conversation: str) -> tuple[str, str] | None:
    """The id and the turn of its newest request that a person was asked about."""
    query = select(requests.c.id, requests.c.turn).where(
        requests.c.thread_id == conversation, requests.c.lane.is_not(None)
    )
    with db.read() as connection:
        row = connection.execute(query.order_by(requests.c.seq.desc()).limit(1)).first()
    return (row.id, row.turn) if row else None


def list_events(
    db: Database,
    person: Person,
    *,
    request_id: str | None = None,
    limit: int = 100,
    cursor: int | None = None,
) -> Page[AuditEvent]:
    """The audit events that the person may see, oldest first."""
    query = select(audit).where(audit.c.seq > (cursor or 0)).order_by(audit.c.seq).limit(limit + 1)
    if request_id:
        query = query.where(audit.c.request_id == request_id)
    with db.read() as connection:
        if not person.sees_all:
            shared = [key for key, sees_others in _partitions(connection, person).items() if sees_others]
            seen = or_(requests.c.requester == person.name, requests.c.lane.concat("").in_(shared))
            query = query.join(requests, requests.c.id == audit.c.request_id).where(seen)
        with connection.execute(query.execution_options(yield_per=_CHUNK)) as found:
            rows = _filled(islice(found, limit), "data", PAGE_BYTES)
            more = found.fetchone() is not None
    return Page([as_event(row) for row in rows], str(rows[-1].seq) if more else None)


def trail(db: Database, request_id: str) -> tuple[list[AuditEvent], bool]:
    """A request's events, and whether some refusals are left out: anyone can cause any number of those."""
    own, refused = select(audit).where(audit.c.request_id == request_id), audit.c.event == "refused"
    with db.read() as connection:
        rows = connection.execute(own.where(~refused)).all()
        refusals = connection.execute(
            own.where(refused).order_by(audit.c.seq.desc()).limit(_REFUSALS + 1)
        ).all()
    events = sorted(map(as_event, (*rows, *refusals[:_REFUSALS])), key=lambda event: event["seq"])
    for data in (event["data"] for event in events):
        data |= {key: reasons.from_json(stored) for key, stored in data.get("codes", {}).items()}
    return events, len(refusals) > _REFUSALS
