"""Clients that we did not write: the TypeScript SDK, the conformance suite, and two agent frameworks."""

import fnmatch
import json
import re
import shutil
import subprocess

import fastmcp
import pytest

from tests.harness import BIN, ROOT, clean_env, edit, until
from tests.harness.packages import environment, run
from tests.mcp_gateway.steps import Gateway
from tests.models.standin import Reply, StandIn
from tests.own_tools.pages import blocks

pytestmark = pytest.mark.system

HERE = ROOT / "tests/mcp_gateway"
HELD = """
default = "allow"

[[rule]]
tool = "confirm_delete"

[[rule]]
tool = "slow_compute"  # the one that the suite cancels, which must not have started
when = "args.seconds >= 30"
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """With no upstream server, since that has a tool whose name a model provider would refuse."""
    with Gateway(tmp_path_factory.mktemp("gateway"), upstream=None) as running:
        yield running


@pytest.fixture(scope="module")
def reviewer(gateway):
    return gateway.add_user("rita", "reviewer")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = shutil.copytree(HERE / "node", tmp_path_factory.mktemp("node") / "clients")
    run("npm", "install", "--silent", "--no-audit", "--ignore-scripts", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def frameworks(tmp_path_factory):
    wanted = ("openai-agents>=0.28,<0.29", "pydantic-ai-slim[mcp,openai]>=2.82,<3")
    return environment(tmp_path_factory.mktemp("frameworks"), *wanted)


@pytest.fixture
def start(gateway, agent, request):
    def popen(*command, cwd=None, **settings):
        env = clean_env(SIGNOFF_URL=gateway.url, SIGNOFF_TOKEN=agent.token, **settings)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen(command, cwd=cwd, env=env, **pipes)
        request.addfinalizer(lambda: (process.kill(), process.__exit__(None, None, None)))
        return process

    return popen


EXCUSED = [
    # The gateway offers tools alone, since only a call can be approved.
    "resources-*",
    "prompts-*",
    "completion-complete",
    "sep-2164-resource-not-found",
    "caching/*-prompts-*",
    "caching/*-resources-*",
    # A call may run with no client there, so no log is passed on.
    "logging-set-level",
    "tools-call-with-logging",
    # They need the server to ask the caller. What a caller adds after an approval would not have been
    # approved.
    "tools-call-sampling",
    "tools-call-elicitation",
    "elicitation-*",
    "input-required-result-*",
    "tasks-mrtr-*",
    "tasks-dispatch-and-envelope/tasks-result-type-*",
    # They need a tool that demands a capability of the client. None does.
    "server-stateless/*-capability*",
    "tasks-required-task-error",
    # It needs a task that ends in a protocol error. Every outcome here is a result that the model can
    # read.
    "tasks-lifecycle/*-status-failed",
    # Streams are not resumable. Calling again takes the place of that.
    "server-sse-polling",
]


def test_every_conformance_check_passes_but_those_that_do_not_apply(node, tmp_path):
    upstream, results = HERE / "conformance_server.py", tmp_path / "results"
    with Gateway(tmp_path, HELD, upstream, gateway_only=True, SIGNOFF_AUTH="local") as server:
        command = ["npx", "--no-install", "conformance", "server", "--suite", "all", "-o", results]
        subprocess.run([*command, "--url", f"{server.url}/gateway/mcp"], cwd=node, timeout=600)

    passed, failed = set(), set()
    for file in results.glob("*/checks.json"):
        scenario = re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]
        for check in json.loads(file.read_text()):
            if check["status"] in ("SUCCESS", "FAILURE", "WARNING"):
                (passed if check["status"] == "SUCCESS" else failed).add(f"{scenario}/{check['id']}")
    excused = {name: fnmatch.filter(failed, name if "/" in name else f"{name}/*") for name in EXCUSED}
    assert failed == set().union(*excused.values()) and all(excused.values())
    assert len(passed) > 100 and "tasks-lifecycle/sep-2663-cancel-ack-empty-result" in passed


@pytest.mark.parametrize("transport", [0, 1], ids=["http", "stdio"])
async def test_the_configuration_for_desktop_clients_connects(gateway, agent, transport):
    text = blocks("other-agents.md", "json", "MCP clients")[transport]
    text = text.replace("https://signoff.example.com", gateway.url)
    text = text.replace("so_…", agent.token).replace("/path/to/.venv/bin", str(BIN))
    async with fastmcp.Client(json.loads(text)) as client:
        assert {"pay", "signoff_result"} <= {tool.name for tool in await client.list_tools()}


def pending(agent):
    [request] = until(lambda: agent.requests(status="pending"), 120)
    return request


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize("version", ["1", "2"])
def test_the_typescript_sdk_times_out_calls_again_and_pays_once_as_edited(
    gateway, agent, reviewer, label, node, start, version, transport
):
    client = start("node", "client.js", version, transport, label, cwd=node, SIGNOFF_COMMAND=BIN / "signoff")

    def heard():
        return json.loads(client.stdout.readline())

    assert {"pay", "signoff_result"} <= set(heard())
    assert "timed out" in heard()
    request_id = pending(agent)["id"]
    until(lambda: "stopped waiting" in (reviewer.request(request_id)["warning"] or ""))
    print(file=client.stdin, flush=True)
    assert request_id in heard()
    reviewer.decide(request_id, edit("pay", amount=7)).raise_for_status()
    assert heard()["content"][0]["text"] == "Paid 7."
    assert (gateway.effects(label), len(agent.requests())) == (["7"], 1)


@pytest.mark.parametrize("example", ["with_openai_agents.py", "with_pydantic_ai.py"])
def test_an_agent_framework_hears_of_an_edit_and_a_rejection(
    gateway, agent, reviewer, label, frameworks, start, example
):
    with StandIn("responses") as model:
        model.script += [Reply([("pay", json.dumps({"label": label, "amount": n}))]) for n in (900, 20)]
        settings = {**model.settings, "OPENAI_AGENTS_DISABLE_TRACING": 1}
        process = start(frameworks, ROOT / "examples" / example, "Pay them", **settings)
        reviewer.decide(pending(agent)["id"], edit("pay", amount=800)).raise_for_status()
        reviewer.decide(
            pending(agent)["id"], {"type": "reject", "message": "Paid already"}
        ).raise_for_status()
        assert process.communicate(timeout=120)[0] == "All done.\n"
    assert "Paid 800." in model.last and "Paid already" in model.last and not model.refused
    assert gateway.effects(label) == ["800"]
