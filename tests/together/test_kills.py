"""One server, one sign-in and one policy for four kinds of agent, with a call of each at every boundary."""

import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.harness import APPROVE, ROOT, until
from tests.harness.coding_agents import install
from tests.mcp_gateway.steps import Gateway
from tests.together import agents

pytestmark = pytest.mark.system

TOOLS = {"shop": "refund", "billing": "refund", "assistant": "put", "coder": "Bash"}
POLICY = 'default = "deny"\n' + "".join(
    f"""
[agent.{agent}]
tools = ["{tool}"]

[[rule]]
name = "For {agent}"
agent = "{agent}"
tool = "{tool}"
"""
    for agent, tool in TOOLS.items()
)
# What each model is told of a call that is done. Codex keeps no result until its hook has returned.
SUCCESS = {"shop": "^Refunded 5", "billing": "^Refunded", "assistant": "@", "coder": "code 0|^aborted$"}
BOUNDARIES = ("opened", "decided", "claimed", "effect", "reported")
LEASE = 900  # so that a claim lapses only when the test moves the clock


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return install(tmp_path_factory.mktemp("codex"), "codex")


@pytest.fixture(scope="module")
def company(tmp_path_factory, programs):
    new = tmp_path_factory.mktemp
    settings = {"SIGNOFF_TOOLS": "tests.together.gates", "SIGNOFF_LEASE": LEASE, "SIGNOFF_GATEWAY_WAIT": 45}
    server = Gateway(new("server"), POLICY, ROOT / "tests/own_tools/shop_server.py", clocked=True, **settings)
    (server.folder / "held").mkdir()
    with server, ExitStack() as stack:
        token = {agent: server.add_user(agent).token for agent in TOOLS}
        team = {
            "shop": agents.Project(new("shop"), server.url, token["shop"]),
            "billing": agents.typescript(new("billing"), server.url, token["billing"]),
            "assistant": agents.mcp_client(new("assistant"), server, token["assistant"]),
            "coder": agents.Codex(new("coder"), programs, server.url, token["coder"]),
        }
        for agent in team.values():
            stack.enter_context(agent)
        yield SimpleNamespace(server=server, rita=server.add_user("rita", "reviewer"), **team)


class Round:
    """Twenty calls, each known by its agent and its boundary."""

    def __init__(self, company, name):
        self.company, self.name, self.rita = company, name, company.rita
        self.calls = [(agent, boundary) for agent in TOOLS for boundary in BOUNDARIES]

    def label(self, boundary):
        return f"{self.name}@{boundary}"

    def listed(self):
        found = self.rita.requests(limit=200)
        return [
            ((request["agent"], boundary), request)
            for request in found
            for boundary in BOUNDARIES
            if self.label(boundary) in str(request["args"])
        ]

    def bring_each_call_to_its_boundary(self):
        for agent in TOOLS:
            getattr(self.company, agent).call([*map(self.label, BOUNDARIES)])
        until(lambda: len(self.listed()) >= len(self.calls), 300, "one list to have every call")
        self.ids = {call: request["id"] for call, request in self.listed()}
        for (agent, _), request in self.listed():
            assert (request["name"], request["rules"], request["status"]) == (
                TOOLS[agent],
                [f"For {agent}"],
                "pending",
            )
        assert not any(self.effects().values())

        self.approve(*BOUNDARIES[1:])
        held = self.company.server.folder / "held"
        for agent, boundary in self.calls:
            until((held / f"{agent} {self.label(boundary)}").exists, 300, f"{agent} to reach {boundary}")
        there = [("pending", 0), ("approved", 0), ("running", 0), ("running", 1), ("done", 1)]
        assert self.state() == dict(zip(self.calls, there * len(TOOLS), strict=True))

    def approve(self, *boundaries):
        for (_, boundary), id in self.ids.items():
            if boundary in boundaries:
                self.rita.decide(id, APPROVE).raise_for_status()

    def open_the_gates(self):
        (self.company.server.folder / self.name).touch()

    def effects(self):
        return {(agent, at): getattr(self.company, agent).effects(self.label(at)) for agent, at in self.calls}

    def state(self):
        """Also checks that no call has a second request."""
        listed, effects = self.listed(), self.effects()
        assert sorted(call for call, _ in listed) == sorted(self.calls)
        return {call: (request["status"], effects[call]) for call, request in listed}

    def ends(self, *, cut_off):
        """`cut_off` are the agents whose tools ran in a killed process. Those claims can only lapse."""
        in_doubt = {
            (agent, boundary): ("unknown", effects)
            for agent in cut_off
            for boundary, effects in (("claimed", 0), ("effect", 1))
        }
        for call, id in self.ids.items():
            if call not in in_doubt:
                until(lambda id=id: self.rita.request(id)["status"] == "done", 300, f"{call} to be done")
        self.company.server.advance(LEASE + 1)
        for call in in_doubt:
            self.rita.reaches(self.ids[call], "unknown")

        told = {agent: getattr(self.company, agent).told() for agent in TOOLS}
        assert self.state() == dict.fromkeys(self.calls, ("done", 1)) | in_doubt
        for (agent, boundary), id in self.ids.items():
            ending = "unknown" if (agent, boundary) in in_doubt else "done"
            events = [(event["event"], event["actor"]) for event in self.rita.events(id)]
            assert [name for name, _ in events] == ["opened", "decided", "approved", "running", ending]
            assert events[:2] == [("opened", agent), ("decided", "rita")]
            said = told[agent][self.label(boundary)]
            assert re.search("a person will check" if ending == "unknown" else SUCCESS[agent], said), said
        assert self.company.server.cli("audit", "verify").returncode == 0


def test_a_kill_of_the_server_repeats_nothing_and_loses_no_decision(company):
    calls = Round(company, "server")
    calls.bring_each_call_to_its_boundary()
    company.server.kill()
    # A hook holds its agent up for only a moment, unless it knows of a request that it can wait for.
    gone_on = [calls.label(boundary) for boundary in ("opened", "effect", "reported")]
    for label in gone_on:
        company.coder.sessions[label].finish()
    company.assistant.kill()  # the SDK does not connect again by itself

    calls.open_the_gates()
    company.server.start()
    calls.approve("opened")
    company.coder.come_back(gone_on)
    company.assistant.come_back()
    calls.ends(cut_off=["assistant"])


def test_a_kill_of_each_agent_repeats_nothing_and_loses_no_decision(company):
    calls = Round(company, "agents")
    calls.bring_each_call_to_its_boundary()
    for agent in TOOLS:
        getattr(company, agent).kill()

    calls.open_the_gates()
    calls.approve("opened")
    for agent in TOOLS:
        getattr(company, agent).come_back()
    calls.ends(cut_off=["shop", "billing"])
