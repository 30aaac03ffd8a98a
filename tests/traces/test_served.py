"""Real servers, whose SDK is switched on as the docs say, and which export to a collector."""

from uuid import uuid4

import pytest
from opentelemetry.sdk.trace import TracerProvider

from signoff_client import Client
from tests.browser.model import StandIn, call
from tests.callers.steps import act, step
from tests.harness import APPROVE, Server, free_port, until
from tests.mcp_gateway.steps import about, connected
from tests.traces.collector import Caller, Collector

ASKED = [("judge", "pending"), ("wait", "running"), ("run", "done")]
ALLOWED = [("judge", "running"), ("run", "done")]
POLICY = """
[[rule]]
tool = "free_*"
effect = "allow"
"""
TOOLS = '''
import os, time
from langchain_core.tools import tool
from opentelemetry import trace
from signoff import gated

span = trace.get_tracer("bank").start_as_current_span

@gated(undo=lambda done: ("free_refund", done.args))
@tool
def wire(to: str) -> str:
    """Pay someone."""
    with span("bank"):
        while os.path.exists(to):
            time.sleep(0.05)
    return "Paid."

@tool
async def free_refund(to: str) -> str:
    """Take a payment back."""
    with span("bank"):
        return "Refunded."
'''


def traced(folder, endpoint, tools=TOOLS, **options):
    (folder / "bank.py").write_text(tools)
    (folder / ".env").write_text(
        "FASTAPI_OTEL_AUTO_CONFIGURE=true\n"
        f"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT={endpoint}\n"
        "OTEL_SERVICE_NAME=signoff\n"
    )
    return Server(folder, POLICY, SIGNOFF_TOOLS="bank.py", OTEL_BSP_SCHEDULE_DELAY=100, **options)


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, collector):
    with traced(tmp_path_factory.mktemp("traced"), collector.url) as running:
        yield running


def client_in(server, caller):
    (client := server.client()).http.headers.update(caller.headers)
    return client


def ask(server, caller, to=None):
    thread, [asked] = client_in(server, caller).ask(f"wire to={to or uuid4().hex}")
    return thread, asked["value"]["request_id"]


def open_call(client, name="pay", **options):
    body = {"key": uuid4().hex, "name": name, "args": {}}
    return client.http.post("/api/calls", json=body, **options).raise_for_status().json()


def run_over_http(client, request):
    claim = act(client, request, "claim").raise_for_status().json()["claim"]
    act(client, request, "result", claim=claim, status="done").raise_for_status()


def tool_is_under_the_run(collector, caller):
    [run], [own] = (collector.named(name, caller.trace_id) for name in ("signoff.run", "bank"))
    return own.parent == run.id


def test_a_graph_stays_in_its_callers_trace_across_a_kill_and_a_run_that_dies_is_unknown(tmp_path, collector):
    waits, dies = Caller(), Caller()
    with traced(
        tmp_path, collector.url, clocked=True, OTEL_TRACES_SAMPLER="parentbased_always_off"
    ) as server:
        client = server.client()
        (tmp_path / "held").touch()
        (thread, waiting), (_, dying) = ask(server, waits), ask(server, dies, "held")
        client.decide(dying, APPROVE).raise_for_status()
        assert collector.story(dies.trace_id, 2) == ASKED[:2]
        server.restart()

        client.decide(waiting, APPROVE).raise_for_status()
        client.answer(thread)
        assert collector.story(waits.trace_id, 3) == ASKED and tool_is_under_the_run(collector, waits)
        server.advance(3600)
        assert collector.story(dies.trace_id, 3) == [*ASKED[:2], ("run", "unknown")]


def test_a_request_shows_its_trace_and_an_undo_goes_under_that_of_whoever_asks(server, collector):
    caller, undoer, client = Caller(), Caller(), server.client()
    _, id = ask(server, caller)
    assert client.request(id)["trace_id"] == caller.trace_id
    assert caller.trace_id in client.http.get(f"/inbox/{id}").text
    client.decide(id, APPROVE).raise_for_status()
    assert collector.story(caller.trace_id, 3) == ASKED and tool_is_under_the_run(collector, caller)

    client.http.post(f"/api/approvals/{id}/undo", headers=undoer.headers).raise_for_status()
    assert collector.story(undoer.trace_id, 2) == [("judge", "approved"), ("run", "done")]
    assert {span.attributes["signoff.undoes"] for span in collector.named("signoff.", undoer.trace_id)} == {
        id
    }
    assert tool_is_under_the_run(collector, undoer)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_an_mcp_call_is_under_its_meta_or_else_its_header(server, collector, mode):
    in_meta, in_header = Caller(), Caller()

    async def refund(headers, meta):
        async with connected(server.client(), mode, headers=headers) as client:
            result = await client.call_tool("free_refund", {"to": uuid4().hex}, meta=meta)
        return server.client().request(about(result)["request_id"])["trace_id"]

    assert await refund(in_header.headers, in_meta.headers) == in_meta.trace_id
    assert await refund(in_header.headers, {"traceparent": 7}) == in_header.trace_id
    assert await refund({}, None) not in (None, in_meta.trace_id, in_header.trace_id)
    for caller in (in_meta, in_header):
        assert collector.story(caller.trace_id, 2) == ALLOWED and tool_is_under_the_run(collector, caller)


def test_an_http_caller_names_its_trace_once(server, collector):
    caller, client = Caller(), server.client()
    request = open_call(client, headers=caller.headers)
    client.decide(request["id"], APPROVE).raise_for_status()
    run_over_http(client, request)
    assert collector.story(caller.trace_id, 3) == ASKED


async def test_the_python_client_sends_the_current_span(server, collector):
    def free_tea(cups: int) -> int:
        return cups

    async def free_cake(slices: int) -> int:
        return slices

    client, tracer = Client(server.url), TracerProvider(shutdown_on_exit=False).get_tracer("test")
    with tracer.start_as_current_span("blocking") as blocking:
        assert client.gated(free_tea)(1) == 1
    with tracer.start_as_current_span("awaited") as awaited:
        assert await client.gated(free_cake)(2) == 2
    for caller in (blocking, awaited):
        assert collector.story(f"{caller.context.trace_id:032x}", 2) == ALLOWED


def test_a_plan_over_http_has_a_run_for_each_step(server, collector):
    caller, client = Caller(), server.client()
    body = {"key": uuid4().hex, "title": "Pay twice", "steps": [step(), step(args={"amount": 6})]}
    plan = client.http.post("/api/plans", json=body, headers=caller.headers).raise_for_status().json()
    client.decide(plan["id"], APPROVE).raise_for_status()
    for one in plan["steps"]:
        run_over_http(client, one)
    assert collector.story(caller.trace_id, 4) == [ASKED[0], ("wait", "approved"), ASKED[2], ASKED[2]]


@pytest.mark.system
def test_a_project_that_keeps_its_ledger_here_has_the_same_spans_and_its_tool_is_in_that_trace(
    server, collector, tmp_path
):
    caller, own_tools = Caller(), TOOLS.replace("def wire", "def send_money")
    with traced(tmp_path, collector.url, own_tools, SIGNOFF_SERVER=server.url) as project:
        thread, [asked] = client_in(project, caller).ask("send_money to=ann")
        server.client().decide(asked["value"]["request_id"], APPROVE).raise_for_status()
        assert project.client().answer(thread) == "Paid."
        assert collector.story(caller.trace_id, 3) == ASKED
        until(lambda: collector.named("bank", caller.trace_id))


@pytest.mark.system
@pytest.mark.parametrize("command", ["packaged", "gateway_only"])
def test_signoff_serve_is_switched_on_in_the_same_way(tmp_path, collector, command):
    with traced(tmp_path, collector.url, **{command: True}) as server:
        caller, client = Caller(), server.client()
        run_over_http(client, open_call(client, "free_tea", headers=caller.headers))
        assert collector.story(caller.trace_id, 2) == [("judge", "approved"), ("run", "done")]


@pytest.mark.system
def test_a_collector_that_is_away_breaks_no_call(tmp_path):
    with traced(tmp_path, f"http://127.0.0.1:{free_port()}/v1/traces") as server:
        thread, id = ask(server, Caller())
        (client := server.client()).decide(id, APPROVE).raise_for_status()
        assert client.answer(thread) == "Paid."


@pytest.fixture(scope="module")
def no_sdk(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("untraced")).joinpath("bank.py").write_text(TOOLS)
    with StandIn() as model:
        settings = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused", "SIGNOFF_TOOLS": "bank.py"}
        with Server(folder, POLICY, **settings) as running:
            running.model = model
            yield running


def test_the_calls_that_a_woken_run_goes_on_to_make_stay_in_the_first_runs_trace(no_sdk):
    no_sdk.model.script += [call("wire", to="ann"), call("wire", to="bo")]
    (thread, first), client = ask(no_sdk, caller := Caller()), no_sdk.client()
    client.decide(first, APPROVE).raise_for_status()
    [second] = until(lambda: client.requests(thread_id=thread, status="pending"))
    assert (second["args"], second["trace_id"]) == ({"to": "bo"}, caller.trace_id)


async def test_with_no_sdk_a_request_still_keeps_its_callers_trace(no_sdk):
    caller, client = Caller(), no_sdk.client()
    assert open_call(client, headers=caller.headers)["trace_id"] == caller.trace_id
    for headers, meta in ((caller.headers, None), ({}, caller.headers), ({}, None)):
        async with connected(client, headers=headers) as mcp:
            result = await mcp.call_tool("free_refund", {"to": uuid4().hex}, meta=meta)
        kept = client.request(about(result)["request_id"])["trace_id"]
        assert kept == (caller.trace_id if headers or meta else None)


def test_a_bad_header_is_ignored(no_sdk):
    caller, client = Caller(), no_sdk.client()
    bad_state = {**caller.headers, "tracestate": "state" * 500}
    assert open_call(client, headers=bad_state)["trace_id"] == caller.trace_id
    for bad in (b"", b"nonsense", b"\xff\xfe", f"00-{'0' * 32}-{caller.id}-01".encode(), b"0" * 5000):
        assert open_call(client, headers={"traceparent": bad})["trace_id"] is None
