"""What a command reads beside its request: the policy, freezes, budgets, grants, roles and other calls.

A world that is made inside a transaction holds until the commit, since writers take turns. One that is made
outside is a snapshot, good for showing a request and for noting the ledger's version before a preview.

The first statement loads the request, and says which of the other tables have anything to add. For most
calls none has, and that statement is the only one.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import Connection, Executable, Row, column, text

from signoff.core import secrets
from signoff.core.batches import Movers
from signoff.core.execution import Rival
from signoff.core.grants import Grant
from signoff.core.opening import Sibling, Submission
from signoff.core.proposals import Reserved
from signoff.core.request import Call, Charge, Origin, Person, Request, Verdict, digest, fingerprint_of
from signoff.ledger import budgets, freezes, plans, prompts, replays, store
from signoff.ledger.chain import GENESIS
from signoff.ledger.grants import Grants

Read = Callable[[], AbstractContextManager[Connection]]

ANY_SUBJECT = "*"  # what an erasure leaves of a call's subjects
NEVER = 2**62  # a version after every event
_LATELY = timedelta(days=1)

# Conditions are written out, because a partial index serves only a query that repeats its own.
_OPEN = "status IN ('pending', 'approved', 'running')"
_STARTED = "SELECT subjects, body, moved FROM signoff_requests WHERE subjects <> '' AND status IN"
_RIVALS = (
    f"{_STARTED} ('running', 'approved', 'unknown') UNION ALL"
    f" {_STARTED} ('done', 'failed') AND moved > :since"
)
_SIBLINGS = (
    "SELECT id, status, turn, task, fingerprint FROM signoff_requests"
    f" WHERE thread_id = :conversation AND lane IS NOT NULL AND (turn = :turn OR {_OPEN})"
)
_STARTED_TWINS = (
    "SELECT body FROM signoff_requests WHERE id <> :id AND status IN ('running', 'done', 'unknown')"
    " AND fingerprint = coalesce(:fingerprint, (SELECT fingerprint FROM signoff_requests WHERE id = :id))"
)
_TWIN = f"{_STARTED_TWINS} ORDER BY seq DESC LIMIT 1"
_MORE_TWINS = f"{_STARTED_TWINS} AND agent = coalesce(:agent, agent) ORDER BY seq DESC LIMIT 50"
_UNKNOWN = "SELECT body FROM signoff_requests WHERE status = 'unknown'"
# A request's fingerprint is that of the call as it began, and an edit may have made this call of another.
_UNKNOWN_TWINS = f"""{_UNKNOWN} AND (fingerprint = :fingerprint OR body LIKE '%"type":"edit"%')"""
_MOVED = "SELECT 1 FROM signoff_requests WHERE subjects <> '' AND moved > :since"
_MOVERS = (
    f"SELECT EXISTS ({_MOVED} AND batch = :batch AND subjects LIKE :subject) AS own, EXISTS ({_MOVED}"
    f" AND coalesce(batch, '') <> :batch AND (subjects LIKE :subject OR subjects = '{ANY_SUBJECT}')) AS other"
)
_COMMON = f"""SELECT
    (SELECT body FROM signoff_requests WHERE id = :id) AS request,
    (SELECT data FROM signoff_run_settings WHERE request_id = :id) AS run_config,
    (SELECT max(seq) FROM signoff_audit) AS version,
    (SELECT hash FROM signoff_audit ORDER BY seq DESC LIMIT 1) AS hash,
    (SELECT max(seq) FROM signoff_policies) AS policy,
    ({_TWIN}) AS twin,
    EXISTS (SELECT 1 FROM signoff_freezes) AS frozen,
    EXISTS ({_UNKNOWN}) AS unknowns,
    EXISTS ({_RIVALS}) AS rivals"""
_FOR_A_NEW_CALL = f"""{_COMMON},
    EXISTS ({_SIBLINGS}) AS siblings,
    EXISTS ({prompts.SEALED_IN_TURN}) AS secrets,
    EXISTS (SELECT 1 FROM signoff_replays) AS restored"""
_UNSETTLED = (
    "SELECT 1 FROM signoff_requests"
    " WHERE id BETWEEN :low AND :high AND status || '' IN ('approved', 'running', 'unknown')"
)
# A graph's calls have a limit of their own. With the lane named, the index skips ended requests.
_OWN = (
    f"SELECT count(*) FROM signoff_requests WHERE requester = :requester AND {_OPEN}"
    " AND step_group IS NULL"
    " AND (thread_id LIKE 'http/%'"
    " OR NOT EXISTS (SELECT 1 FROM signoff_threads WHERE signoff_threads.id = thread_id)) AND lane"
)
_OPEN_CALLS = f"SELECT ({_OWN} IS NULL) + ({_OWN} IN (SELECT lane FROM signoff_lanes))"
# With its columns named, SQLAlchemy keeps a statement's row type from one execution to the next.
_SQL: dict[str, Executable] = {
    sql: text(sql)
    for sql in (_RIVALS, _SIBLINGS, _UNSETTLED, _OPEN_CALLS, _UNKNOWN_TWINS, _MORE_TWINS, _MOVERS)
}
_SQL |= {
    sql: text(sql).columns(*map(column, re.findall(r" AS (\w+)", sql))) for sql in (_COMMON, _FOR_A_NEW_CALL)
}


class Rules(NamedTuple):
    """One version of the policy."""

    judge: Callable[[Call, str, str, Reserved], Verdict]  # on a call, its requester and its agent
    keys: Collection[str]  # of its rules
    labels: Mapping[str, str]  # of its rules, by their words


class World:
    def __init__(
        self,
        read: Read,
        rules: Callable[[Read, int], Rules],
        grants: Grants,
        now: datetime,
        lease: timedelta,
        about: str | Submission,
        since: int = NEVER,
    ) -> None:
        """`about` is a request's id or a new call. `since` is the version at which its facts were read."""
        self.now, self.lease, self._read, self._rules_at, self._all_grants = now, lease, read, rules, grants
        self._since, self._judged = since, dict[tuple[int, int], tuple[Call, Verdict]]()
        if isinstance(about, str):
            [self._row] = self._rows(_COMMON, id=about, since=since, fingerprint=None)
        else:
            keys = {"conversation": about.origin.conversation, "turn": about.origin.turn}
            keys["fingerprint"] = fingerprint_of(about.call)
            [self._row] = self._rows(_FOR_A_NEW_CALL, id=about.id, since=since, **keys)
        self.request = Request.model_validate_json(self._row.request) if self._row.request else None
        self._origin = about.origin if isinstance(about, Submission) else self.request and self.request.origin
        self.reserved: Reserved = {}
        self.run_config: str | None = self._row.run_config
        self.version: int = self._row.version or 0  # the number of the audit trail's last event
        self.head: tuple[int, str] | None = self.version, self._row.hash or GENESIS  # None once it has moved

    def _rows(self, sql: str, **values: object) -> Sequence[Row[Any]]:
        with self._read() as connection:
            return connection.execute(_SQL[sql], values).all()

    @cached_property
    def _rules(self) -> Rules:
        return self._rules_at(self._read, self._row.policy or 0)

    @cached_property
    def _grants(self) -> Grants:
        return replace(self._all_grants, rule_keys=lambda: self._rules.keys)

    def judge(self, call: Call, requester: str, agent: str = "") -> Verdict:
        """A command sees one verdict on a call, also under a rule that reads the time."""
        if (key := (id(call.args), id(call.facts))) not in self._judged:  # the same for a copy of the call
            agent = self._origin.agent(requester) if self._origin else agent
            self._judged[key] = call, self._rules.judge(call, requester, agent, self.reserved)
        return self._judged[key][1]

    @property
    def labels(self) -> Mapping[str, str]:
        return self._rules.labels

    def people(self, names: Sequence[str]) -> dict[str, Person]:
        if not names:
            return {}
        with self._read() as connection:
            return self._all_grants.roster.present(connection, names)

    def freeze_on(self, request: Request) -> str | None:
        if not self._row.frozen:
            return None
        with self._read() as connection:
            return freeze.sentence if (freeze := freezes.stopping(connection, request)) else None

    def past_budget(self, charges: Sequence[Charge]) -> Charge | None:
        with self._read() as connection:
            return budgets.Balances(connection, self.now).exceeded(charges)

    def grant_for(self, request: Request, verdict: Verdict) -> tuple[Grant, Person] | None:
        self.head = None  # grants that are over are ended on the way
        with self._read() as connection:
            return self._grants.covering(connection, request, verdict, self.now)

    def why_grant_ended(self, grant_id: str) -> str | None:
        with self._read() as connection:
            return self._grants.why_ended(connection, grant_id, self.now)

    @cached_property
    def _rivals(self) -> Sequence[Row[Any]]:
        return self._rows(_RIVALS, since=self._since) if self._row.rivals else ()

    def rivals(self, subjects: Sequence[str]) -> list[Rival]:
        shared = {*subjects, ANY_SUBJECT}
        found = (row for row in self._rivals if not shared.isdisjoint(row.subjects.split()))
        return [Rival(Request.model_validate_json(row.body), row.moved > self._since) for row in found]

    def movers(self, request: Request, subjects: Sequence[str]) -> Movers:
        review = request.review
        values = {"since": review.facts_as_of, "batch": review.batch}
        found = [self._rows(_MOVERS, subject=f"%{subject}%", **values)[0] for subject in subjects]
        unended = any(rival.request.review.batch != review.batch for rival in self.rivals(subjects))
        return Movers(own=any(row.own for row in found), other=unended or any(row.other for row in found))

    def find(self, request_id: str) -> Request | None:
        with self._read() as connection:
            return store.load(connection, request_id)

    def next_step(self, plan_id: str) -> Request | None:
        with self._read() as connection:
            return plans.next_step(connection, plan_id)

    def unsettled_twin(self, request: Request) -> str | None:
        def as_it_stands(one: Request) -> str:
            return digest(one.call.name, secrets.reveal(one.call).args)

        rows = self._rows(_UNKNOWN_TWINS, fingerprint=request.fingerprint) if self._row.unknowns else ()
        for other in (Request.model_validate_json(row.body) for row in rows):
            if _may_be_one_tool(request, other) and as_it_stands(request) in (
                as_it_stands(other),
                other.fingerprint,
            ):
                return other.id
        return None

    def unsettled(self, short_ids: Sequence[str]) -> list[str]:
        """Those of these requests whose effect may yet come, or is not known."""
        return [id for id in short_ids if self._rows(_UNSETTLED, low=id, high=id.ljust(32, "f"))]

    def open_calls(self, requester: str) -> int:
        return int(self._rows(_OPEN_CALLS, requester=requester)[0][0])

    def may_be_a_replay(self, origin: Origin) -> bool:
        if not self._row.restored:
            return False
        with self._read() as connection:
            return replays.is_suspect(connection, origin)

    def siblings(self, origin: Origin) -> list[Sibling]:
        where = {"conversation": origin.conversation, "turn": origin.turn}
        return [Sibling._make(row) for row in self._rows(_SIBLINGS, **where)] if self._row.siblings else []

    def without_secrets(self, origin: Origin) -> Origin:
        """The user's message may hold the secret of another call of its turn."""
        if not (origin.prompt and self._row.secrets):
            return origin
        with self._read() as connection:
            return prompts.without_secrets_of_turn(connection, origin)

    def ran_lately(self, request: Request) -> str | None:
        other = Request.model_validate_json(self._row.twin) if self._row.twin else None
        if other and not _may_be_one_tool(request, other):  # another agent's call may hide an older one
            agent = request.agent.lower() if request.origin.via == "http" else None
            rows = self._rows(_MORE_TWINS, id=request.id, fingerprint=request.fingerprint, agent=agent)
            older = (Request.model_validate_json(row.body) for row in rows)
            other = next((one for one in older if _may_be_one_tool(request, one)), None)
        if not other or not (other.erased or other.call.args == request.call.args):
            return None
        return other.id if self.now - (other.execution.lease_until or other.created_at) < _LATELY else None


def _may_be_one_tool(one: Request, other: Request) -> bool:
    """For two calls of one name. A tool of the deployment's has the same effect whichever agent calls it.

    An HTTP caller's tools are its own. Two graphs may each have their own too, which only their code shows.
    """
    ways = {one.origin.via, other.origin.via}
    if "http" in ways:
        return len(ways) == 1 and one.requester == other.requester
    two_graphs = ways == {"graph"} and "" != one.agent != other.agent != ""
    return not two_graphs or one.call.tool_id == other.call.tool_id
