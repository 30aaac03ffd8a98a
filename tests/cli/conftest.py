import os
from functools import cache
from types import SimpleNamespace
from unittest import mock

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from signoff.cli.main import app
from tests.harness import ROOT, Server, free_port, until

TEAM_POLICY = ROOT / "examples" / "team-policy.toml"
TOOLS = '''
from langchain_core.tools import tool

from agent import OutcomeUnknown


@tool
def wire_money(account: str) -> str:
    """Never learns whether it worked."""
    raise OutcomeUnknown("The bank did not answer.")
'''
ROLES = {
    "ada": ("reviewer", "finance"),
    "bo": ("reviewer", "finance"),
    "cy": ("manager",),
    "rae": (),  # makes the requests
}

_built_once = cache(get_command)  # building the commands takes longer than most of them take to run


@pytest.fixture
def signoff():
    """Runs the command in this process. With `by`, as that person on the team's server."""

    def run(*arguments, by=None, stdin="", **env):
        if by:
            env = {"SIGNOFF_URL": str(by.http.base_url), "SIGNOFF_TOKEN": by.token, **env}
        env = {"SIGNOFF_URL": f"http://127.0.0.1:{free_port()}", **{k: str(v) for k, v in env.items()}}
        # The first patch also takes back what the command exports from .env.
        with mock.patch.dict(os.environ, env), mock.patch("typer.testing._get_command", _built_once):
            return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)

    return run


@pytest.fixture(scope="package")
def team_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    (folder / "bank.py").write_text(TOOLS)
    settings = {"SIGNOFF_AUTH": "tokens", "SIGNOFF_POLICY": TEAM_POLICY, "SIGNOFF_TOOLS": "bank.py"}
    with Server(folder, **settings) as server:
        people = {name: server.add_user(name, *roles) for name, roles in ROLES.items()}

        def ask(prompt):
            """Rae's new request, by its id."""
            return people["rae"].ask(prompt)[1][0]["value"]["request_id"]

        yield SimpleNamespace(server=server, mails=server.mails, ask=ask, **people)


@pytest.fixture
def team(team_server):
    """A server under tokens with the example team policy, and an empty queue."""
    for person in (team_server.ada, team_server.cy, team_server.rae):
        until(lambda person=person: not person.requests(status="approved,running"))
        for request in person.requests(status="pending,unknown"):
            person.decide(request["id"], {"type": "reject"})
            person.http.post(f"/api/approvals/{request['id']}/settle", json={"outcome": "not_done"})
    return team_server


def refused(result, *words, code=1):
    """The command failed with one line that holds these words."""
    assert result.exit_code == code, result.output
    [line] = result.stderr.splitlines()
    assert all(word in line for word in words), line
    return line
