from types import SimpleNamespace
from uuid import uuid4

import pytest

from tests.harness import Server

POLICY = """
in_order = true

[agent.trusted]
facts = true
tools = ["*"]

[agent.narrow]
tools = ["look*"]

[[rule]]
tool = "look*"
effect = "allow"

[[rule]]
tool = "ask_human"
effect = "allow"

[[rule]]
tool = "wipe"
effect = "deny"

[[rule]]
tool = "spend"
when = "has(facts.left) && args.amount <= facts.left && args.amount < 70"
effect = "allow"

[[rule]]
tool = "later"
effect = "allow"
delay = "1h"

[[rule]]
tool = "own"
self_approval = true

[[rule]]
tool = "price"
when = "args.amount > 100"
effect = "deny"
"""


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.system)])
def central(request, tmp_path_factory):
    settings = {"SIGNOFF_AUTH": "tokens", "SIGNOFF_LEASE": 600}  # so that no claim lapses under load
    if request.param == "postgres":
        settings["SIGNOFF_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
    with Server(tmp_path_factory.mktemp("central"), POLICY, gateway_only=True, **settings) as server:
        server.rita, server.root = server.add_user("rita", "reviewer"), server.add_user("root", "admin")
        server.trusted, server.narrow = server.add_user("trusted"), server.add_user("narrow")
        yield server


@pytest.fixture
def team(central, monkeypatch):
    """This process is a project with an account of its own. `become` gives it another."""
    bot = central.add_user(name := f"bot{uuid4().hex[:8]}")

    def become(account):
        monkeypatch.setenv("SIGNOFF_TOKEN", account.token)

    monkeypatch.setenv("SIGNOFF_SERVER", central.url)
    become(bot)
    return SimpleNamespace(server=central, name=name, bot=bot, rita=central.rita, become=become)
