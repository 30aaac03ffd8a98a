"""Tools behave under `build_graph` as they do under LangChain's `create_agent`."""

from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedStore
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from agent import build_graph
from tests.harness import APPROVE
from tests.inprocess import Chat
from tests.scripted import Scripted, call


@tool(return_direct=True)
def report() -> str:
    """Give the report."""
    return "The report."


@tool
def remember(note: str, store: Annotated[BaseStore, InjectedStore()]) -> str:
    """Keep a note."""
    store.put(("notes",), "last", {"note": note})
    return "Kept."


@pytest.mark.parametrize(
    ("calls", "last"),
    [
        ([call("report")], "tool"),
        ([call("report"), call("report", "call-2")], "tool"),
        ([call("remember", note="a")], "ai"),
        ([call("report"), call("remember", "call-2", note="a")], "ai"),
    ],
)
def test_return_direct_and_the_store_work_as_in_create_agent(calls, last):
    def outcome(build):
        store, config = InMemoryStore(), {"configurable": {"thread_id": "t"}}
        graph = build(Scripted(turns=[calls]), [report, remember], checkpointer=InMemorySaver(), store=store)
        state = graph.invoke({"messages": "Go."}, config)
        if pending := state.get("__interrupt__"):
            state = graph.invoke(Command(resume={interrupt.id: APPROVE for interrupt in pending}), config)
        kept = [item.value for item in store.search(("notes",))]
        return (
            [m.type for m in state["messages"]],
            sorted(m.text for m in state["messages"][:4] if m.type == "tool"),
            kept,
        )

    ours = outcome(build_graph)
    assert ours == outcome(create_agent) and ours[0][-1] == last


def test_a_new_message_during_a_direct_call_is_still_answered():
    chat = Chat([call("report")], tools=[report])
    chat.say()
    chat.say("Never mind.")
    assert [message.type for message in chat.messages] == ["human", "ai", "tool", "human", "ai"]
