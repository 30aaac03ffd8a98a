"""A graph with no server, under OpenTelemetry's SDK."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from langchain_core.tools import tool
from langgraph.types import Command
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from benchmarks import production
from signoff import gated, traces
from signoff.core import erasure
from signoff.core.request import LOCAL
from signoff.core.views import view
from signoff.errors import Conflict
from signoff.ledger.ledger import Answer
from tests.harness import APPROVE, REJECT, edit
from tests.inprocess import Chat, payments
from tests.plans.shop import propose
from tests.scripted import call

JUDGE, WAIT, RUN = "signoff.judge", "signoff.wait", "signoff.run"
ALLOW = 'default = "allow"'
PAY = [call("pay", to="ann")]


class Sdk:
    def __init__(self):
        self.provider, self._exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    def spans(self, name=""):
        return [span for span in self._exporter.get_finished_spans() if span.name.startswith(name)]

    def story(self):
        return [(span.name, span.attributes["signoff.status"]) for span in self.spans("signoff.")]


@pytest.fixture
def sdk(monkeypatch):
    """A process can set its provider only once, and other tests share this one."""
    sdk = Sdk()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: sdk.provider)
    return sdk


def trace_id(chat, interrupt):
    return view(chat.request(interrupt), LOCAL, None)["trace_id"]


@pytest.mark.parametrize("awaited", [False, True])
async def test_the_three_spans_are_under_the_callers_after_a_restart_and_hold_the_tools_own(
    sdk, database, awaited
):
    @tool
    def pay(to: str) -> str:
        """Pay someone."""
        with sdk.span("bank"):
            return "Paid."

    chat = Chat(PAY, tools=[pay])
    with sdk.span("caller") as caller:
        [asked] = chat.say()
    assert sdk.story() == [(JUDGE, "pending")]
    chat.reload()
    with sdk.span("reviewer"):
        if awaited:
            await chat.graph.ainvoke(Command(resume=APPROVE), chat.config)
        else:
            chat.resume(APPROVE)

    assert sdk.story() == [(JUDGE, "pending"), (WAIT, "running"), (RUN, "done")]
    judge, wait, run = ours = sdk.spans("signoff.")
    assert {(span.context.trace_id, span.parent.span_id) for span in ours} == {caller.context[:2]}
    assert trace_id(chat, asked) == f"{caller.context.trace_id:032x}"
    assert sdk.spans("bank")[0].parent.span_id == run.context.span_id
    assert judge.start_time <= wait.start_time <= sdk.spans("caller")[0].end_time
    assert sdk.spans("reviewer")[0].start_time <= wait.end_time <= run.start_time
    assert dict(judge.attributes) == {
        "gen_ai.tool.name": "pay",
        "signoff.request_id": asked.value["request_id"],
        "signoff.via": "graph",
        "signoff.effect": "ask",
        "signoff.rule": "the default",
        "signoff.status": "pending",
    }


def test_a_call_in_no_trace_begins_one(sdk):
    chat = Chat(PAY, tools=[payments()[1]])
    [asked] = chat.say()
    chat.resume(APPROVE)
    judge, wait, run = sdk.spans()
    assert judge.parent is None and wait.parent.span_id == run.parent.span_id == judge.context.span_id
    assert trace_id(chat, asked) == f"{judge.context.trace_id:032x}"


@pytest.mark.parametrize(
    ("rules", "story"),
    [(ALLOW, [(JUDGE, "running"), (RUN, "done")]), ('default = "deny"', [(JUDGE, "denied")])],
)
def test_a_call_that_nobody_is_asked_about_has_no_wait(sdk, policy, rules, story):
    policy(rules)
    Chat(PAY, tools=[payments()[1]]).say()
    assert sdk.story() == story


def test_a_wait_is_one_span_however_many_rounds_it_takes_and_a_replay_emits_nothing(sdk, policy):
    policy('[[rule]]\ntool = "pay"\nconfirm = true')
    paid, pay = payments()
    chat = Chat(PAY, tools=[pay])
    chat.say()
    paused = chat.graph.get_state(chat.config).config
    chat.run(None)
    assert chat.resume(edit("pay", amount=5)) and not chat.resume(APPROVE)
    chat.graph.invoke(None, paused)
    assert paid == [("ann", 5)]
    assert sdk.story() == [(JUDGE, "pending"), (WAIT, "running"), (RUN, "done")]


@pytest.mark.parametrize("end", ["rejected", "expired", "cancelled"])
def test_a_wait_that_leads_to_no_run_says_how_it_ended(sdk, policy, end):
    policy('[[rule]]\ntool = "pay"\neffect = "allow"\ndelay = "1h"' if end == "cancelled" else "")
    chat = Chat(PAY, tools=[payments()[1]])
    [asked] = chat.say()
    if end == "rejected":
        chat.decide(asked, REJECT)
    elif end == "expired":
        chat.advance(days=8)
        chat.ledger.sweep()
    else:
        chat.ledger.withdraw(asked.value["request_id"], LOCAL, "test")
    assert sdk.story()[1:] == [(WAIT, end)]


def test_no_span_holds_what_a_model_a_tool_or_a_reviewer_wrote(sdk, policy):
    policy('[[rule]]\ntool = "look"\nwhen = "{\'a\': true}[args.key]"\neffect = "allow"')

    @gated(summary="Pay {to}", preview=lambda args: {"owes": "private fact"})
    @tool
    def pay(to: str) -> str:
        """Pay someone."""
        if "broken" in to:
            raise RuntimeError("private error")
        return "private result"

    @tool
    def look(key: str) -> str:
        """Its rule fails, with a cause that quotes the argument."""

    calls = [call("pay", id=to, to=f"private {to}") for to in ("good", "broken", "refused")]
    chat = Chat([*calls, call("look", key="private key")], tools=[pay, look])
    token = context.attach(baggage.set_baggage("user", "private baggage"))
    asked = chat.say("private prompt")
    context.detach(token)
    refusal = {"type": "reject", "message": "private reason"}
    chat.resume({one.id: refusal if "refused" in one.value["args"]["to"] else APPROVE for one in asked})

    assert all(f"private {what}" in str(chat.results) for what in ("result", "error", "reason", "key"))
    assert len(sdk.spans()) == 9 and "private" not in "".join(span.to_json() for span in sdk.spans())
    assert "private" not in chat.request(asked[0]).trace.model_dump_json()
    errors = [span for span in sdk.spans() if span.status.status_code == StatusCode.ERROR]
    assert [(span.name, span.attributes["signoff.status"]) for span in errors] == [(RUN, "failed")]


def test_a_transaction_that_is_rolled_back_emits_nothing(sdk, database):
    chat = Chat([call("pay", id=to, to=to) for to in ("ann", "bo")], tools=[payments()[1]])
    first, second = (one.value["request_id"] for one in chat.say())

    def refuse(connection, change):
        if change.new.id != first:
            raise Conflict("No.")

    chat.ledger.listeners.append(refuse)
    with pytest.raises(Conflict):
        chat.ledger.decide(LOCAL, [Answer(first, REJECT), Answer(second, REJECT)], "test")
    chat.config = {"configurable": {"thread_id": "another"}}
    with pytest.raises(Conflict):
        chat.say()
    assert sdk.story() == [(JUDGE, "pending")] * 2


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_an_sdk_that_raises_breaks_no_call(sdk, hook, caplog):
    def broken(*args, **kwargs):
        raise RuntimeError("The collector is away.")

    sdk.provider.add_span_processor(type("Broken", (SpanProcessor,), {hook: broken})())
    paid, pay = payments()
    chat = Chat(PAY, tools=[pay])
    chat.say()
    chat.resume(APPROVE)
    assert paid == [("ann", 10)] and chat.results == ["Paid 10 to ann."]
    assert "A span was lost" in caplog.text


def test_a_run_that_is_given_up_ends_as_unknown_once(sdk, policy):
    policy(ALLOW)
    started, go_on = threading.Event(), threading.Event()

    @tool
    def pay(to: str) -> str:
        """Pay someone, slowly."""
        started.set()
        go_on.wait(120)
        return "Paid."

    chat = Chat(PAY, tools=[pay])
    with ThreadPoolExecutor() as pool:
        said = pool.submit(chat.say)
        assert started.wait(120)
        while len(sdk.story()) < 2:  # a renewal of its lease may come in between
            chat.advance(days=1)
            chat.ledger.sweep()
        go_on.set()
        said.result()
    assert sdk.story() == [(JUDGE, "running"), (RUN, "unknown")]


def test_a_plan_is_judged_and_waits_once_and_each_step_has_a_run(sdk):
    steps = [{"tool": "pay", "args": {"to": to}} for to in ("ann", "bo")]
    chat = Chat([propose(steps)], tools=[payments()[1]])
    [asked] = chat.say()
    chat.resume(APPROVE)
    assert sdk.story() == [(JUDGE, "pending"), (WAIT, "approved"), (RUN, "done"), (RUN, "done")]
    assert {span.attributes["signoff.plan_id"] for span in sdk.spans()} == {asked.value["request_id"]}
    assert {f"{span.context.trace_id:032x}" for span in sdk.spans()} == {trace_id(chat, asked)}


def test_a_gated_call_inside_a_tool_is_under_that_tools_run(sdk, policy):
    policy(ALLOW)
    pay = gated(payments()[1])

    @tool
    def checkout() -> str:
        """Pay for the basket."""
        return pay.invoke({"to": "shop"})

    Chat([call("checkout")], tools=[checkout]).say()
    _, inner_judge, inner_run, outer_run = sdk.spans()
    assert inner_judge.parent.span_id == inner_run.parent.span_id == outer_run.context.span_id


def test_a_trace_that_is_not_sampled_stays_so(sdk):
    chat = Chat(PAY, tools=[payments()[1]])
    with traces.under({"traceparent": f"00-{'a' * 32}-{'b' * 16}-00"}):
        [asked] = chat.say()
    chat.resume(APPROVE)
    assert trace_id(chat, asked) == "a" * 32 and sdk.spans() == []


def test_erasure_takes_the_trace_id_away(sdk):
    chat = Chat(PAY, tools=[payments()[1]])
    [asked] = chat.say()
    ended = chat.decide(asked, REJECT)
    assert ended.trace and erasure.of_request(ended, datetime.now(UTC)).trace is None


def test_with_no_sdk_a_request_has_no_trace():
    chat = Chat(PAY, tools=[payments()[1]])
    [asked] = chat.say()
    assert trace_id(chat, asked) is None


async def test_tracing_sends_no_statement(request):
    untraced = await production.statements_of_one_call()
    sdk = request.getfixturevalue("sdk")
    assert len(await production.statements_of_one_call()) == len(untraced)
    assert sdk.spans(RUN)
