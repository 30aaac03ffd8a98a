"""`SignoffMiddleware`, in `create_agent`."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from signoff.langgraph import SignoffMiddleware
from tests.harness import REJECT
from tests.inprocess import payments
from tests.own_tools.driver import Chat
from tests.scripted import Scripted, call

pytestmark = pytest.mark.parametrize("mode", ["invoke", "ainvoke"])
TWO = [call("pay", name, to=name) for name in "ab"]


def chat_with(tools, mode, *, model=None, before=(), after=()):
    middleware = [*before, SignoffMiddleware(), *after]
    model = model or Scripted(turns=[TWO])
    return Chat(create_agent(model, tools, middleware=middleware, checkpointer=InMemorySaver()), mode)


def by_payee(interrupts):
    return {interrupt.value["args"]["to"]: interrupt for interrupt in interrupts}


def test_every_tool_waits_and_each_call_gets_its_own_answer(signoff, mode):
    paid, pay = payments()
    chat = chat_with([pay], mode)
    asked = by_payee(chat.say("Pay them."))
    assert (paid, signoff.requests()[0]["prompt"]) == ([], "Pay them.")
    chat.answer(asked["a"], REJECT)
    chat.answer(asked["b"])
    chat.replay_tools()
    assert paid == [("b", 10)]


@pytest.mark.parametrize("side", ["before", "after"])
def test_a_retry_on_either_side_runs_nothing_twice(signoff, mode, side):
    attempts = []

    @tool
    def pay(to: str) -> str:
        """Pay."""
        attempts.append(to)
        raise ConnectionError("reset")

    retry = {side: [ToolRetryMiddleware(max_retries=3, initial_delay=0)]}
    assert chat_with([pay], mode, model=Scripted(turns=[TWO[:1]]), **retry).approve().status == "error"
    assert attempts == ["a"]


def test_a_new_message_cancels_what_is_pending_and_carries_out_what_was_approved(signoff, mode):
    heard = []

    class Listening(Scripted):
        def _generate(self, messages, *args, **kwargs):
            heard.append([message.type for message in messages])
            return super()._generate(messages)

    paid, pay = payments()
    chat = chat_with([pay], mode, model=Listening(turns=[TWO]))
    signoff.approve(by_payee(chat.say())["b"])
    assert chat.say("Never mind.") == []
    assert (paid, heard[-1]) == ([("b", 10)], ["human", "ai", "tool", "tool", "human"])
    assert {r["args"]["to"]: r["status"] for r in signoff.requests()} == {"a": "cancelled", "b": "done"}
    assert "cancelled and not run" in chat.results[0].text
    chat.say("Thanks.")
    assert [m.type for m in chat.state["messages"]] == [
        "human",
        "ai",
        "tool",
        "tool",
        "human",
        "ai",
        "human",
        "ai",
    ]
