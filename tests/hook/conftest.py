from types import SimpleNamespace
from uuid import uuid4

import pytest

from tests.harness import Server

POLICY = """
[agent.careful]
facts = true

[[rule]]
tool = ["Bash", "run_shell_command"]
when = 'args.command.contains("allowed")'
effect = "allow"

[[rule]]
tool = ["Bash", "run_shell_command"]
when = 'args.command.contains("forbidden")'
reason = "Not on a Friday"
effect = "deny"

[[rule]]
tool = ["Read", "Agent"]
effect = "allow"

[[rule]]
tool = "WebFetch"
mode = "observe"

[[rule]]
tool = "*"
grant = { max_calls = 50 }
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    settings = {"SIGNOFF_AUTH": "tokens", "SIGNOFF_LEASE": 2}  # the hook asks for a longer one
    with Server(tmp_path_factory.mktemp("gateway"), POLICY, gateway_only=True, **settings) as server:
        server.rita = server.add_user("rita", "reviewer")
        yield server


@pytest.fixture
def team(gateway):
    """With an agent's account of its own, so that no test meets another's requests or grants."""
    bot = gateway.add_user(name := f"coder{uuid4().hex[:8]}")
    env = {"SIGNOFF_URL": gateway.url, "SIGNOFF_TOKEN": bot.token}
    return SimpleNamespace(server=gateway, name=name, bot=bot, rita=gateway.rita, env=env)
