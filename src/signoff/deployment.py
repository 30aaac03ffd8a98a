"""The one object that owns a deployment's settings, database, policy and tools. It is handed down."""

import threading
from datetime import timedelta
from typing import TYPE_CHECKING

from signoff.core.request import Call, Clock, Verdict, system_clock
from signoff.core.tools import Toolbox
from signoff.identity.accounts import Accounts
from signoff.identity.people import People
from signoff.ledger.database import Database, location_of
from signoff.ledger.ledger import Ledger
from signoff.ledger.wakeups import Wakeups
from signoff.notify.notices import Notices
from signoff.policy.rules import load_policy
from signoff.settings import Settings, load_settings
from signoff.workers import Workers

if TYPE_CHECKING:
    from signoff.server.runtime import Server


class Signoff:
    """A deployment. Two of them share nothing, and the database is not touched until it is used.

    Args:
        settings: By default they come from the environment and `.env`.
        clock: Returns the time, with its time zone. Deadlines, leases and the audit trail follow it.
    """

    def __init__(self, settings: Settings | None = None, *, clock: Clock = system_clock) -> None:
        self.settings = settings = settings or load_settings()
        self.clock = clock
        self.policy = load_policy(settings.policy)
        self.db = Database(location_of(settings))
        self.tools = Toolbox()
        self.accounts = Accounts(self.db, clock)
        self.people = People(self.accounts, settings.auth)
        self.notices = Notices(self.db, settings, clock)
        self.wakeups = Wakeups(self.db)
        lease = timedelta(seconds=settings.lease)
        self.ledger = Ledger(self.db, self.judge, self.tools, self.people, clock, lease, [self.notices.queue])
        self.workers = Workers(self.ledger)
        self.chat_examples: tuple[str, ...] | None = None  # set by an agent whose model is a stand-in
        self.server: Server | None = None  # set when a LangGraph server loads the app
        self.serving = threading.Event()  # and this, once that app has started

    def judge(self, call: Call, requester: str) -> Verdict:
        alone = self.people.is_operator(requester)
        return self.policy.judge(
            call.name, call.policy_args, requester, call.hints, sent=call.sent, self_approval=alone
        )
