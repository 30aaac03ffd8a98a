"""Your own tools and an MCP server's, on one real `langgraph dev`, which raises on blocking calls."""

import time

import pytest

from tests.harness import APPROVE, REJECT, Server, edit, free_port, until
from tests.own_tools.driver import allow
from tests.own_tools.notes import SECRET, lines, over_http, over_stdio, remote, write_config

DELEGATES = ["delegate", "delegate_blocking", "delegate_config"]
TOOLS = '''
import asyncio
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.prebuilt import ToolRuntime
from agent import gated
from agent.offline import OfflineModel

def _write(line):
    with open("effects", "a") as file:
        print(line, file=file)

@tool
def restart(service: str, runtime: ToolRuntime) -> str:
    """Restart a service."""
    runtime.store.put(("restarts",), service, {})
    _write(f"restart {service}")
    return "restarted"

@gated
@tool("pay")
async def _pay(amount: int) -> str:
    """Pay."""
    await asyncio.to_thread(_write, f"pay {amount}")
    return f"paid {amount}"

_clerk = create_agent(OfflineModel(), [_pay])

@tool
async def delegate(job: str) -> str:
    """Hand a job to the clerk."""
    return (await _clerk.ainvoke({"messages": [("user", job.replace(";", "\\n"))]}))["messages"][-1].text

@tool
def delegate_blocking(job: str) -> str:
    """Hand a job to the clerk."""
    return _clerk.invoke({"messages": [("user", job.replace(";", "\\n"))]})["messages"][-1].text

@tool
def delegate_config(job: str, runtime: ToolRuntime) -> str:
    """Hand a job to the clerk, with the config."""
    work = _clerk.ainvoke({"messages": [("user", job.replace(";", "\\n"))]}, runtime.config)
    return asyncio.run(work)["messages"][-1].text

delegate_asked = delegate.model_copy(update={"name": "delegate_asked"})
'''


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "my_tools.py").write_text(TOOLS)
    effects, others = folder / "effects", ["whoami", "refuse", "die", "hang", "elicit"]
    with over_http(effects) as web:
        config = write_config(
            folder,
            local={**over_stdio(effects), "disabledTools": ["configure", "echo", "names.add"]},
            web={**web, "disabledTools": ["add_note", *others]},
            down=remote(free_port()),
        )
        settings = {
            "SIGNOFF_TOOLS": "my_tools.py",
            "SIGNOFF_SAMPLE_TOOLS": "false",
            "SIGNOFF_MCP_TIMEOUT": 60,
        }
        with Server(folder, allow(*DELEGATES), clocked=True, SIGNOFF_MCP_CONFIG=config, **settings) as server:
            yield server


@pytest.fixture
def me(served):
    return served.client()


@pytest.fixture
def effects(served):
    (served.folder / "effects").unlink(missing_ok=True)
    return lambda: lines(served.folder / "effects")


def test_own_tool_needs_no_approval_code(me, effects):
    thread, [asked] = me.ask("restart service=db")
    assert effects() == []
    assert me.resume(thread, {asked["id"]: edit("restart", service="web")}) == 200
    assert effects() == ["restart web"]


def test_sample_tools_are_left_out(me):
    thread, _ = me.ask("lookup_user user_id=u-1")
    assert "I know no tool called 'lookup_user'" in me.answer(thread)


def test_mcp_tools_run_over_stdio_and_http_and_no_secret_is_logged(served, me, effects):
    thread, asked = me.ask("add_note text=a\nconfigure config=x runtime=y callbacks=z")
    ids = {i["value"]["name"]: i["value"]["request_id"] for i in asked}
    assert me.decide(ids["add_note"], edit("add_note", stars=9)).status_code == 422
    me.decide(ids["add_note"], edit("add_note", stars=1)).raise_for_status()
    me.decide(ids["configure"], APPROVE).raise_for_status()
    me.answer(thread)
    assert sorted(effects()) == ["a 1", "x y z"]
    assert me.request(ids["configure"])["hints"]["destructive"]
    log = served.log.read_text()
    assert "The MCP server down is not available" in log
    assert SECRET not in log


def test_mcp_server_that_dies_mid_call_gives_unknown_and_is_started_again(me, effects):
    thread, [asked] = me.ask("die")
    me.resume(thread, APPROVE)
    assert me.request(asked["value"]["request_id"])["status"] == "unknown"
    me.ask("add_note text=b", thread)
    me.resume(thread, APPROVE)
    assert effects() == ["died", "b 3"]


@pytest.mark.parametrize("outer", DELEGATES)
def test_calls_of_a_sub_agent_are_decided_one_by_one_by_either_way(me, effects, outer):
    thread, asked = me.ask(f'{outer} job="pay amount=1;pay amount=2;pay amount=3"')
    asked = {i["value"]["args"]["amount"]: i for i in asked}
    assert me.resume(thread, {asked[2]["id"]: edit("pay", amount=20)}) == 200
    assert effects() == ["pay 20"]
    assert me.resume(thread, {asked[2]["id"]: APPROVE}) == 409
    me.decide(asked[1]["value"]["request_id"], REJECT).raise_for_status()
    me.decide(asked[3]["value"]["request_id"], APPROVE).raise_for_status()
    assert "paid 3" in me.answer(thread)
    assert effects() == ["pay 20", "pay 3"]


def test_new_message_cancels_the_request_of_a_sub_agent(me, effects):
    thread, [asked] = me.ask('delegate job="pay amount=1"')
    assert me.ask("Never mind.", thread)[1] == []
    me.reaches(asked["value"]["request_id"], "cancelled")
    assert me.decide(asked["value"]["request_id"], APPROVE).status_code == 409
    assert effects() == []


def test_approved_tool_with_a_sub_agent_fails_and_names_the_fix(me, effects):
    thread, _ = me.ask('delegate_asked job="pay amount=1"')
    me.resume(thread, APPROVE)
    assert 'effect = "allow"' in me.answer(thread)
    assert (me.requests(thread_id=thread, status="pending"), effects()) == ([], [])


def test_request_of_a_sub_agent_survives_a_kill(served, me, effects):
    # The worst moment: the dev server has saved the thread's row, but not its first run.
    thread = me.sdk.threads.create()["thread_id"]
    rows = served.folder / ".langgraph_api" / ".langgraph_ops.pckl"
    created = time.time() + 0.5
    until(lambda: rows.exists() and rows.stat().st_mtime > created and rows.stat().st_size)
    saved = rows.read_bytes()
    _, [asked] = me.ask('delegate job="pay amount=7"', thread)
    served.kill()
    rows.write_bytes(saved)
    served.start()
    until(lambda: me.http.get(f"/threads/{thread}").status_code == 200)
    me.decide(asked["value"]["request_id"], APPROVE).raise_for_status()
    assert me.answer(thread) == "paid 7"
    assert effects() == ["pay 7"]
