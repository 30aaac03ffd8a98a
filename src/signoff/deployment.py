"""The one object that owns a deployment's settings, database, policy and tools. It is handed down."""

import asyncio
import threading
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, Protocol

from sqlalchemy import Connection

from signoff.core import caller_tool, secrets
from signoff.core.proposals import Reserved
from signoff.core.request import Args, Call, Charge, Clock, Request, Verdict, system_clock
from signoff.core.review import expires_at
from signoff.core.tools import Toolbox
from signoff.errors import SetupError
from signoff.executor import Executor
from signoff.identity.accounts import Accounts
from signoff.identity.callers import Caller
from signoff.identity.people import People
from signoff.ledger import lineage, policies, store
from signoff.ledger.budgets import Balances
from signoff.ledger.database import Database, location_of
from signoff.ledger.grants import Grants
from signoff.ledger.ledger import Ledger
from signoff.ledger.remote import AnyLedger, RemoteLedger, RemoteWakeups
from signoff.ledger.wakeups import Wakeups
from signoff.ledger.world import Read, Rules
from signoff.notify.notices import Notices
from signoff.notify.routes import check_routes, names_for
from signoff.policy.rules import Policy, load_policy, parse_policy
from signoff.settings import Settings, load_settings


class Server(Protocol):
    """The LangGraph server that a deployment runs in, whichever it is. `signoff.server` implements this."""

    signoff: "Signoff"
    app: Any  # the ASGI app that has the server's own routes
    shared: bool  # other processes may serve the same threads
    rows_hold_messages: bool  # a search of threads returns whole conversations unless it selects fields
    heartbeat: float  # when the waker last went round, by `time.monotonic`
    recovered: asyncio.Event  # it has mended what a crash left of its threads

    @property
    def graphs(self) -> Mapping[str, Any]: ...

    @property
    def default_graph(self) -> str: ...

    def gated_tools(self) -> Iterator[Any]:
        """The tools of every graph that pass the gate. Do not call this on an event loop."""

    def read_thread(self, thread_id: str, requester: str) -> list[Args] | None:
        """A thread's messages, if it is the requester's. Do not call this on an event loop."""

    def delete_thread(self, thread_id: str, requester: str) -> None:
        """Do not call this on an event loop. Raises `NotFound` or `TimeoutError`."""

    async def check_may_run(self, caller: Caller, via: str) -> None:
        """Raises `Forbidden` if the project's own handlers would refuse this caller a run."""

    async def project_caller(self, connection: Any, token: str) -> Caller:
        """Whom the project's own login takes the holder of `token`, or else the request's sender, for."""


class Signoff:
    """A deployment. Two of them share nothing, and the database is not touched until it is used.

    Args:
        settings: By default they come from the environment and `.env`.
        clock: Returns the time, with its time zone. Deadlines, leases and the audit trail follow it.
    """

    def __init__(self, settings: Settings | None = None, *, clock: Clock = system_clock) -> None:
        self.settings = settings = settings or load_settings()
        self.clock = clock
        self.remote = RemoteLedger(settings) if settings.server else None
        self.policy = Policy() if self.remote else load_policy(settings.policy)
        self.policy_version: policies.Version | None = None  # a server's policy is on record
        self._changing_policy = threading.Lock()
        self._judged_under: policies.Version | None = None  # the version that waiting requests have followed
        self.db = Database(location_of(settings))
        self.tools = Toolbox()
        self.accounts = Accounts(self.db, clock)
        self.people = People(self.accounts, settings.auth)
        self.notices = Notices(self.db, settings, clock, self.route)
        self.wakeups = RemoteWakeups(self.remote) if self.remote else Wakeups(self.db, clock)
        lease = timedelta(seconds=settings.lease)
        self.grants = Grants(self.people, lambda: self.policy.keys)
        self._ledger = Ledger(
            self.db, self._rules, self.tools, self.grants, clock, lease, [self.notices.queue]
        )
        self.requests: AnyLedger = self.remote or self._ledger  # the ledger in which a graph's calls are kept
        self.executor = Executor(self.requests)
        self.chat_examples: tuple[str, ...] | None = None  # set by an agent whose model is a stand-in
        self.server: Server | None = None  # set when a LangGraph server loads the app
        self.serving = threading.Event()  # and this, once that app has started

    @property
    def ledger(self) -> Ledger:
        if self.remote:
            raise SetupError("SIGNOFF_SERVER is set, so the ledger is on that server. Do this there.")
        return self._ledger

    @property
    def in_order(self) -> bool:
        return (self.remote or self.policy).in_order

    def _rules(self, read: Read, newest: int) -> Rules:
        """A server judges by the newest policy on record, also before it has come round to following it."""
        followed, policy = self.policy_version, self.policy
        if followed and newest > followed.number:
            with read() as connection:
                policy = _parsed(policies.newest(connection) or followed)
        return Rules(partial(self._judge, policy, read), policy.keys, policy.labels)

    def judge(self, request: Request, connection: Connection | None = None) -> Verdict:
        """By the policy in memory, for showing. Only a verdict of the ledger's `World` decides anything."""
        read: Read = (lambda: nullcontext(connection)) if connection else self.db.read
        return self._judge(
            self.policy, read, request.call, request.requester, request.origin.agent(request.requester), {}
        )

    def _judge(
        self, policy: Policy, read: Read, call: Call, requester: str, agent: str, reserved: Reserved
    ) -> Verdict:
        def spent(charge: Charge) -> Decimal:
            with read() as connection:
                total, _ = Balances(connection, self.clock()).spent(charge)
            return total + reserved.get((charge.pot, charge.rule), 0)

        alone, roles = self.people.is_operator(requester), None
        if policy.reads_roles and alone:
            roles = ("admin", *policy.deciding_roles)
        elif policy.reads_roles:
            with read() as connection:
                person = self.people.present(connection, [requester]).get(requester)
            roles = person.own_roles if person else None
        real = secrets.reveal(call)  # on a mask, a rule that denies would not match
        if call.tool_id.startswith(caller_tool.ID_PREFIX) and not policy.trusts_facts(agent):
            real = real.but(facts={}, hints={})  # the policy may have trusted it when the call was made
        scope: Args = {"facts": real.facts, "roles": roles, "now": self.clock(), "self_approval": alone}
        scope |= {
            "unchecked": call.unchecked,
            "masked": secrets.for_budgets(call),
            "agent": agent,
            "spent": spent,
        }
        verdict = policy.judge(call.name, real.policy_args, requester, real.hints, sent=real.sent, **scope)
        return secrets.of_verdict(call, verdict)

    def awaits_its_server(self, request: Request) -> bool:
        """Whether the call's tool is missing only because its MCP server is down, and may yet come back."""
        is_known = self.tools.late and self.tools.exact(request)  # a stand-in knows that server's calls
        return bool(is_known) and self.clock() < expires_at(request)

    def route(self, connection: Connection, request: Request) -> set[str]:
        return names_for(request, self.policy, self.judge(request, connection))

    def publish_policy(self, policy: Policy, author: str) -> None:
        """Put a policy in force, on the record. The ledger's other servers follow."""
        check_routes(policy, self.settings)
        with self.db.write() as connection:
            version = policies.record(connection, policy.text, author, at := self.clock())
            for measure, conditions in policy.siblings.items():
                lineage.of(connection, measure, conditions, keep=True)
            labels = {rule.key: policy.labels[rule.words] for rule in policy.rules}
            self.grants.follow(connection, labels, at)
        self._adopt(policy, version)

    def follow_policy(self) -> None:
        with self.db.read() as connection:
            version = policies.newest(
                connection, after=self.policy_version.number if self.policy_version else 0
            )
        if version:
            self._adopt(_parsed(version), version)

    def judge_waiting(self) -> None:
        """Bring every waiting request under the policy in force, unless this process has done so.

        Each request has a transaction of its own, so a long queue holds up no other writer. Every server does
        this for each version, and so finishes the work of one that was killed.
        """
        if (version := self.policy_version) == self._judged_under:
            return
        with self.db.read() as connection:
            ids = store.waiting(connection)
        seen = set[str]()
        for request_id in ids:
            if request_id not in seen and not self.executor.stopping:
                seen.update(self.ledger.follow_policy(request_id))
        self._judged_under = version

    def _adopt(self, policy: Policy, version: policies.Version) -> None:
        with self._changing_policy:
            if self.policy_version is None or version.number >= self.policy_version.number:
                self.policy, self.policy_version = policy, version


@lru_cache(maxsize=2)
def _parsed(version: policies.Version) -> Policy:
    return parse_policy(version.text, f"Policy version {version.number}")
