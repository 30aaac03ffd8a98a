"""The examples of the quickstart, gate.md and agent.md, run as they stand.

Only the model's name and the server's address are replaced. The quickstart's clicks are in tests/browser/.
"""

import json
import re
import shlex
import tomllib
from string import Template

import httpx
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from agent.models import endpoint
from signoff.langgraph import SignoffMiddleware
from signoff.settings import load_settings
from signoff.tools.mcp_config import read_config
from tests.harness import APPROVE, ROOT, Server
from tests.inprocess import Chat, payments
from tests.own_tools.notes import lines
from tests.own_tools.pages import blocks
from tests.scripted import Scripted, call

OFFLINE_MODEL = '__import__("agent.offline").offline.OfflineModel()'


def example(page, language, heading):
    [block] = blocks(page, language, heading)
    return block.replace('"openai:gpt-4o-mini"', OFFLINE_MODEL)


def run(*headings):
    exec("\n".join(example("gate.md", "python", one) for one in headings), names := {"__name__": "guide"})
    return names


def append(file, text):
    file.write_text(f"{file.read_text()}\n{text}")


def test_the_quickstarts_tool_runs_at_once_for_staging_and_waits_for_production(tmp_path):
    heading, server = "Add a tool of your own", Server(tmp_path)
    assert server.cli("init").returncode == 0
    append(tmp_path / "my_tools.py", example("quickstart.md", "python", heading))
    append(tmp_path / "policy.toml", example("quickstart.md", "toml", heading))
    with server:
        me = server.client()
        thread, asked = me.ask("deploy service=api")
        assert (asked, me.answer(thread)) == ([], "Deployed api to staging.")
        _, [asked] = me.ask("deploy service=api environment=production", thread)
        me.decide(asked["value"]["request_id"], APPROVE).raise_for_status()
        assert me.answer(thread) == "Deployed api to production."


def test_a_tool_of_the_packaged_agent_waits_for_two_people(tmp_path):
    heading, server = "Add a tool to the packaged agent", Server(tmp_path)
    for file, language in [("my_tools.py", "python"), ("policy.toml", "toml"), (".env", "dotenv")]:
        (tmp_path / file).write_text(example("gate.md", language, heading))
    append(tmp_path / ".env", example("agent.md", "dotenv", "Studio and other clients"))
    added = [server.cli(*shlex.split(line)[1:]) for line in example("gate.md", "sh", heading).splitlines()]
    assert [done.returncode for done in added] == [0, 0, 0], added
    ada, grace, linus = (server.client(done.stdout.split()[-1]) for done in added)

    with server:
        assert ada.ask("deploy service=api")[1] == []
        thread, [asked] = ada.ask("deploy service=api environment=production")
        request = asked["value"]["request_id"]
        assert ada.decide(request, APPROVE).status_code == 403
        assert grace.decide(request, APPROVE).json()["status"] == "pending"
        assert lines(tmp_path / "deploys.log") == ["api staging"]
        curl = Template(example("agent.md", "sh", "Decide someone else's request").replace("\\\n", ""))
        filled = curl.substitute(SIGNOFF_URL=server.url, ID=request, SIGNOFF_TOKEN=linus.token)
        _, url, _, header, _, body = shlex.split(filled)
        httpx.post(url, headers=[header.split(": ")], json=json.loads(body)).raise_for_status()
        assert ada.answer(thread) == "Deployed api to production."

        # What agent.md says of origins, and the fields that Agent Inbox reads.
        for origin, status in [("http://localhost:3000", 200), ("http://localhost:3001", 403)]:
            assert ada.http.get(f"/threads/{thread}", headers={"origin": origin}).status_code == status
        assert asked["value"]["action_request"] == {"action": "deploy", "args": asked["value"]["args"]}
        assert asked["value"]["config"]["allow_accept"]
    assert lines(tmp_path / "deploys.log") == ["api staging", "api production"]


def project(folder, **changes):
    """Steps 2 to 5 of adding Signoff to a project, and the check of step 6."""
    config = json.loads(example("gate.md", "json", "4. Serve the inbox")) | changes
    (folder / "langgraph.json").write_text(json.dumps(config))
    (folder / "graph.py").write_text(example("gate.md", "python", "2. Gate the tools"))
    (folder / "auth.py").write_text(example("gate.md", "python", "If you have your own login"))
    server = Server(folder, config=config)
    assert server.cli("init").returncode == 0
    append(folder / "policy.toml", example("gate.md", "toml", "5. Write a policy"))
    (folder / ".env").write_text(example("gate.md", "dotenv", "5. Write a policy"))
    assert {finding["level"] for finding in json.loads(server.cli("doctor", "--json").stdout)} == {"ok"}
    return server


def test_a_project_with_its_own_login_has_a_refund_approved_by_finance(tmp_path):
    with project(tmp_path) as server:
        ann, fay = server.client("ann-token", "support"), server.client("fay-token", "support")
        thread, [asked] = ann.ask("refund order=o-1 amount=5")
        request = asked["value"]["request_id"]
        assert ann.decide(request, APPROVE).status_code == 403
        assert fay.http.get(f"/threads/{thread}").status_code == 404

        browser = server.client().http
        assert browser.post("/signin", data={"token": "fay-token"}).status_code == 303
        assert request in browser.get("/inbox").text
        assert request[:8] in server.shell(blocks("gate.md", "sh", "6. Try it")[1])
        assert server.cli("approve", request[:8], SIGNOFF_TOKEN="fay-token").returncode == 0
        assert ann.answer(thread) == "Refunded 5."

        _, [own] = fay.ask("refund order=o-2 amount=5")
        assert fay.decide(own["value"]["request_id"], APPROVE).json()["code"] == "own_request"


@pytest.mark.system
def test_a_project_with_no_login_has_one_user_who_approves_their_own_call(tmp_path):
    with project(tmp_path, auth={"path": "signoff.server.auth:auth"}) as server:
        me = server.client(graph="support")
        thread, [asked] = me.ask("refund order=o-1 amount=5")
        me.decide(asked["value"]["request_id"], APPROVE).raise_for_status()
        assert me.answer(thread) == "Refunded 5."


def test_a_project_installs_the_dev_server_that_the_packaged_agent_has():
    wanted = shlex.split(example("gate.md", "sh", "1. Install the library"))[-1]
    assert wanted in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def test_the_tool_that_checks_its_facts_refunds_once():
    names = run("Keep facts true")
    chat = Chat([call("refund", order_id="o-1", amount=25)], tools=[names["refund"]])
    [asked] = chat.say()
    chat.resume(APPROVE)
    assert (asked.value["facts"], names["refunded"]) == ({"refunded": 0}, {"o-1": 25})


def test_a_script_with_no_server_pays_once(capsys):
    names = run("Make a tool safe to retry", "Without a server")
    assert capsys.readouterr().out == "Pay 200 to Ada\n"
    assert list(names["payments"].values()) == [("Ada", 200)]


@pytest.mark.system
def test_the_deep_agent_holds_a_call(signoff):
    agent = run("2. Gate the tools", "Sub-agents")["agent"].copy({"checkpointer": InMemorySaver()})
    paused = agent.invoke({"messages": "refund order=o-1 amount=5"}, {"configurable": {"thread_id": "t"}})
    assert [asked.value["name"] for asked in paused["__interrupt__"]] == ["refund"]


def test_the_example_of_a_test_passes(signoff):
    run("Test your tools")["test_a_refund_needs_finance"](signoff)


def test_the_sdk_sends_a_mail_and_gets_the_interrupt_that_is_shown(server):
    heading = "Decide from your own code"
    code, replaced = re.subn(r"http://[\w.:]+", server.url, example("agent.md", "python", heading))
    assert replaced == 1
    exec(code, names := {})
    names["client"].close()
    assert len(server.mails("Hi")) == 1
    _, [asked] = server.client().ask(example("quickstart.md", "text", "Reject a call"))
    assert json.loads(example("agent.md", "json", heading)).items() <= asked["value"].items()


def test_each_way_to_choose_a_model_chooses_it(tmp_path):
    def chosen(settings):
        (tmp_path / ".env").write_text(settings)
        found = endpoint(load_settings())
        return found.provider, found.model

    assert list(map(chosen, blocks("agent.md", "dotenv", "Choose a model"))) == [
        ("openai", "gpt-4o-mini"),
        ("openai", "qwen3"),
        ("anthropic", "claude-sonnet-4-6"),
    ]
    table = re.findall(r"\| `(\w+)` \| `(\w+_KEY)` \| `(.+)` \|", (ROOT / "docs/agent.md").read_text())
    assert len(table) == 5
    for provider, key, model in table:
        assert chosen(f"SIGNOFF_PROVIDER={provider}\n{key}=k") == (provider, model)


def test_the_mcp_file_takes_its_token_from_the_settings_file(tmp_path):
    (tmp_path / "mcp.json").write_text(example("agent.md", "json", "Add MCP servers"))
    (tmp_path / ".env").write_text(example("agent.md", "dotenv", "Add MCP servers"))
    assert read_config(load_settings().mcp_config)["tickets"].headers == {
        "Authorization": "Bearer your-token"
    }


@pytest.mark.parametrize(
    ("middleware", "answer", "effects"),
    [
        (HumanInTheLoopMiddleware({"pay": True}), {"decisions": [APPROVE]}, 2),
        (SignoffMiddleware(), APPROVE, 1),
    ],
    ids=["langchain", "signoff"],
)
def test_the_readme_is_right_about_a_replay(signoff, middleware, answer, effects):
    signoff.deployment.people.login = "local"
    paid, pay = payments()
    model = Scripted(turns=[[call("pay", to="bo")]])
    graph = create_agent(model, [pay], middleware=[middleware], checkpointer=InMemorySaver())
    graph.invoke({"messages": "Go."}, config := {"configurable": {"thread_id": "t"}})
    graph.invoke(Command(resume=answer), config)
    assert len(paid) == 1
    before_the_call = next(state for state in graph.get_state_history(config) if state.next == ("tools",))
    graph.invoke(None, before_the_call.config)
    assert len(paid) == effects
