from uuid import uuid4

import pytest

from tests.harness import Server

POLICY = """
[[rule]]
tool = "look*"
effect = "allow"

[[rule]]
tool = "wipe"
effect = "deny"

[[rule]]
tool = "brief"
expires_after = "1s"

[[rule]]
tool = "withdraw"
when = "facts.balance >= args.amount"
effect = "allow"
"""
TRUSTED = [f"trusted{number}" for number in range(30)]  # one for each test that needs its facts to count
POLICY += "".join(f"[agent.{name}]\nfacts = true\n" for name in TRUSTED)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    settings = {"SIGNOFF_AUTH": "tokens", "SIGNOFF_LEASE": 600}  # so that no claim lapses under load
    with Server(tmp_path_factory.mktemp("server"), POLICY, gateway_only=True, **settings) as server:
        server.rita, server.root = server.add_user("rita", "reviewer"), server.add_user("root", "admin")
        server.sam = server.add_user("sam", "reviewer")
        server.trusted = iter(TRUSTED)
        yield server


@pytest.fixture
def trusted():
    """Whether the policy's conditions read the account's facts."""
    return False


@pytest.fixture
def account(server, trusted):
    """A new one, so that no test meets another's keys or requests."""
    account = server.add_user(name := next(server.trusted) if trusted else f"bot{uuid4().hex[:8]}")

    def calls():
        """With those that were allowed, which the list of requests leaves out."""
        rows = server.query("SELECT id FROM signoff_requests WHERE requester = :name", name=name)
        return [account.request(row.id) for row in rows]

    account.calls = calls
    return account
