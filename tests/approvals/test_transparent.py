"""An approved tool gets what it would get with no gate, and its result goes back the same way."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, ToolRetryMiddleware
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import StructuredTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import get_runtime
from langgraph.types import Command
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, create_model

from signoff import SignoffError, gated
from signoff.langgraph import SignoffMiddleware
from tests.harness import APPROVE, edit
from tests.inprocess import Chat
from tests.own_tools import driver
from tests.own_tools.test_other_graphs import delegate_to
from tests.scripted import Scripted, call

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=8)
WHOLE = st.integers(-(2**63), 2**63 - 2)
LEAVES = [  # a type, the values that a model may send for it, and a default
    (int, WHOLE | st.integers(-9, 9).map(str), 3),
    (float, st.floats(allow_nan=False, allow_infinity=False), 0.5),
    (bool, st.booleans(), True),
    (str, TEXT | st.sampled_from(["7", "null", "[1]"]), "默认"),
    (str | None, st.none() | TEXT, None),
    (int | list[int], WHOLE | st.lists(WHOLE, max_size=2), 1),
    (Decimal, st.sampled_from(["1.10", "12345678901234567890.01", 2]), Decimal("0.10")),
    (date, st.dates().map(str), date(2030, 1, 2)),
    (Literal["a", "b"], st.sampled_from("ab"), "b"),
    (set[str], st.lists(TEXT, max_size=3), set()),
    (dict[str, Any], st.dictionaries(TEXT, WHOLE | TEXT | st.none(), max_size=2), {}),
    (Annotated[int, AfterValidator(lambda n: n + 1)], WHOLE, 0),
    (Annotated[str, AfterValidator(lambda text: f"{text}!")], TEXT, ""),
    (Annotated[str, PlainSerializer(lambda text: f"****{text[-2:]}")], TEXT, "1234"),
]


@st.composite
def schemas(draw, depth=2):
    """A model, and the arguments of one call to it."""
    fields, args = {}, {}
    for number in range(draw(st.integers(1, 4))):
        if depth and draw(st.integers(0, 2)) == 0:
            kind, value = draw(schemas(depth - 1))
            kind, value, default = (
                (list[kind], [value], []) if draw(st.booleans()) else (kind | None, value, None)
            )
        else:
            kind, values, default = draw(st.sampled_from(LEAVES))
            value = draw(values)
        name, how = (
            f"f{number}",
            draw(st.sampled_from(["alias", "validation_alias", "serialization_alias", None])),
        )
        optional = draw(st.booleans())
        fields[name] = (kind, Field(default if optional else ..., **({how: f"別名{number}"} if how else {})))
        if not optional or draw(st.booleans()):
            args[f"別名{number}" if how in ("alias", "validation_alias") else name] = value
    return create_model(f"Model{depth}", **fields), args


def exactly(value):
    """Tells apart what `==` does not: types, and which fields of a model were given."""
    match value:
        case BaseModel():
            return exactly(dict(value)), sorted(value.model_fields_set)
        case dict():
            return {key: exactly(item) for key, item in value.items()}
        case list():
            return list(map(exactly, value))
        case set() | frozenset():
            return sorted(value)
    return repr(value)


def agent_of(tools, calls, **options):
    return create_agent(Scripted(turns=[calls]), tools, checkpointer=InMemorySaver(), **options)


def both_ways(one_tool, args, way):
    """The tool's message with no gate, and with one."""
    calls = [{**call(one_tool.name), "args": args}]
    around = {
        "retry": [ToolRetryMiddleware(initial_delay=0)],
        "summary": [SummarizationMiddleware(Scripted(), trigger=("messages", 3), keep=("messages", 2))],
    }.get(way, [])

    def run(held, middleware):
        graph = agent_of([held], calls, middleware=[*around, *middleware])
        if way == "sub-agent":
            inner = create_agent(Scripted(turns=[calls]), [held], middleware=middleware)
            graph = agent_of([delegate_to(inner, "invoke")], [call("delegate", job="Go.")])
        if way == "summary":  # so that the model does not begin its script again
            graph = create_agent(
                Once(turns=[calls]), [held], checkpointer=InMemorySaver(), middleware=[*around, *middleware]
            )
        chat = driver.Chat(graph, thread=uuid4().hex)
        asked = chat.say()
        for interrupt in asked:
            assert chat.answer(interrupt) == []
        return len(asked), [(m.content, m.artifact, m.status, m.name) for m in chat.results]

    with_gate = (one_tool, [SignoffMiddleware()]) if way == "middleware" else (gated(one_tool), [])
    return run(one_tool, []), run(*with_gate)


class Once(Scripted):
    def _generate(self, messages, *args, **kwargs):
        return super()._generate(messages if messages[-1].type == "human" else [AIMessage(""), *messages])


@pytest.mark.parametrize("way", ["plain", "middleware", "retry", "summary", "sub-agent"])
def test_gated_and_ungated_get_the_same_arguments_and_give_the_same_result(signoff, way):
    @seed(11)
    @settings(
        max_examples=60 if way == "plain" else 12,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(schemas())
    def check(case):
        schema, args = case
        got = []

        def act(**values):
            got.append(exactly(values))
            return f"Did {len(values)}.", {"receipt": list(values)}

        one = StructuredTool.from_function(
            act, name="act", description="Act.", args_schema=schema, response_format="content_and_artifact"
        )
        (_, ungated), (asked, approved) = both_ways(one, args, way)
        assert (asked, approved) == (1, ungated)
        assert len(got) == 2 and got[0] == got[1]

    check()


class Changes(BaseModel):
    phone: str | None = None
    city: str = "Oslo"
    account: Annotated[str, PlainSerializer(lambda text: f"****{text[-4:]}")] = ""
    hidden: str = Field("", exclude=True)


def test_people_see_the_true_values_and_an_edit_sets_only_what_it_names():
    got = []

    @tool
    def update(changes: Changes, note: str = "") -> str:
        """Update."""
        got.append((changes.model_fields_set, changes.account, note))

    chat = Chat([call("update", changes={"account": "11113333", "hidden": "x"})], tools=[update])
    [asked] = chat.say()
    shown = asked.value["args"]["changes"]
    assert shown == {"phone": None, "city": "Oslo", "account": "11113333", "hidden": "x"}
    chat.resume(edit("update", changes=shown, note="n"))
    assert got == [({"account", "hidden"}, "11113333", "n")]


def test_a_default_that_is_new_each_time_runs_as_it_was_shown():
    got = []

    class Line(BaseModel):
        reference: str = Field(default_factory=lambda: uuid4().hex)

    @tool
    def order(lines: list[Line]) -> str:
        """Order."""
        got.append(lines[0].reference)

    chat = Chat([call("order", lines=[{}])], tools=[order])
    [asked] = chat.say()
    assert (chat.resume(APPROVE), got) == ([], [asked.value["args"]["lines"][0]["reference"]])


def test_a_tool_with_an_ordinary_argument_named_config_is_refused_at_load():
    def deploy(service: str, config: str = "production") -> str:
        """Deploy."""

    with pytest.raises(SignoffError, match="deploy has an argument named config"):
        gated(deploy)


def test_nobody_is_asked_about_a_call_whose_schema_forbids_its_runtime():
    class Strict(BaseModel):
        model_config = ConfigDict(extra="forbid")
        amount: int

    @tool(args_schema=Strict)
    def pay(amount: int, runtime: ToolRuntime) -> str:
        """Pay."""

    chat = Chat([call("pay", amount=1)], tools=[pay])
    assert chat.say() == [] and 'extra="forbid"' in chat.results[0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [({"n": 25000000000000000001}, "64 bits"), ({"text": "a\0b"}, "NUL"), ({"a\0": 1}, "NUL")],
    ids=str,
)
def test_what_cannot_be_shown_or_kept_exactly_is_refused_in_a_call_and_in_an_edit(data, cause):
    got = []

    @tool
    def keep(data: dict) -> str:
        """Keep."""
        got.append(data)

    chat = Chat([call("keep", data=data)], [call("keep", "again", data={})], tools=[keep])
    [asked] = chat.say()
    assert cause in chat.results[0]
    with pytest.raises(SignoffError, match=cause):
        chat.decide(asked, edit("keep", data=data))
    assert got == []


@dataclass
class Tenant:
    name: str = "none"


@pytest.mark.parametrize("mode", ["invoke", "ainvoke"])
@pytest.mark.parametrize(
    "resumed_with", [{}, {"tenant": {"id": "b"}, "force": True}], ids=["nothing", "others"]
)
def test_the_first_runs_config_and_context_hold_whatever_the_resume_brings(signoff, mode, resumed_with):
    got, connection = [], object()

    def own(config):
        return {key: config["configurable"].get(key) for key in ("tenant", "force", "connection")}

    @gated(preview=lambda args: {"tenant": get_runtime().context.name})
    @tool
    def pay(config: RunnableConfig, runtime: ToolRuntime[Tenant]) -> str:
        """Pay."""
        got.extend([own(config), own(runtime.config), runtime.context, get_runtime().context])

    chat = driver.Chat(agent_of([pay], [call("pay")], context_schema=Tenant), mode, tenant={"id": "a"})
    chat.config["configurable"]["connection"] = connection
    chat.send({"messages": "Go."}, context=Tenant("a"))
    chat.config = {"configurable": {"thread_id": "t", "connection": connection, **resumed_with}}
    assert chat.send(Command(resume=APPROVE), context=Tenant("b") if resumed_with else None) == []

    first = {"tenant": {"id": "a"}, "force": None, "connection": connection}
    assert got == [first, first, Tenant("a"), Tenant("a")]
    with signoff.deployment.db.read() as ledger:
        assert ledger.exec_driver_sql("SELECT * FROM signoff_run_settings").all() == []
