"""`signoff.testing`, as a project's own tests use it."""

from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from agent import build_graph
from signoff import SignoffError, current_call, gated
from tests.inprocess import payments
from tests.own_tools.driver import Chat
from tests.scripted import Scripted, call

POLICY = """
[[rule]]
tool = "pay"
approvals = 2
roles = ["finance"]
escalate_after = "1h"
escalate_to = ["manager"]
expires_after = "4h"
"""


def paused(**configurable):
    paid, pay = payments()
    graph = create_agent(
        Scripted(turns=[[call("pay", to="ann")]]), [gated(pay)], checkpointer=InMemorySaver()
    )
    chat = Chat(graph, **configurable)
    return chat, chat.say()[0], paid


@pytest.fixture
def real_settings(monkeypatch):
    Path(".env").write_text("SIGNOFF_DATA_DIR=real\nSIGNOFF_NOTIFY_URLS=json://127.0.0.1:1\n")
    monkeypatch.setenv("SIGNOFF_AUTH", "tokens")
    return build_graph(checkpointer=InMemorySaver())  # as a module that is imported before any test


def test_nothing_reaches_the_real_ledger_or_its_notices(real_settings, signoff):
    chat, interrupt, paid = paused()
    chat.answer(interrupt)
    Chat(real_settings).approve("send_email to=ada@example.com subject=Hi body=Hello")
    assert (paid, [request["status"] for request in signoff.requests()]) == ([("ann", 10)], ["done"] * 2)
    assert sorted(path.name for path in Path().iterdir()) == [".env"]
    assert not signoff.deployment.notices.targets


def test_people_of_any_name_and_roles_decide_while_the_test_moves_the_clock(signoff):
    signoff.use_policy(POLICY)
    chat, interrupt, paid = paused()
    assert signoff.approve(interrupt, by="fay", roles=["finance"])["status"] == "pending"
    with pytest.raises(SignoffError, match="not yours to see"):
        signoff.approve(interrupt, by="max", roles=["manager"])
    signoff.advance(hours=1)
    [request] = signoff.requests("pending")
    signoff.approve(request, by="max", roles=["manager"])
    assert (chat.send(None), paid) == ([], [("ann", 10)])

    paused(thread="late")
    signoff.advance(hours=4)
    assert [request["status"] for request in signoff.requests()] == ["done", "expired"]


@gated
@tool
def whoami(greeting: str) -> str:
    """Say who approved."""
    call = current_call()
    return f"{greeting}, {call.approvers[0]} {call.idempotency_key} {call.facts}"


async def test_a_tools_body_runs_with_a_chosen_current_call(signoff):
    current = {"approvers": ["fay"], "idempotency_key": "k", "facts": {"fee": 1}}
    assert signoff.call(whoami, {"greeting": "Hi"}, **current) == "Hi, fay k {'fee': 1}"
    assert await signoff.acall(whoami, {"greeting": "Hi"}, **current) == "Hi, fay k {'fee': 1}"
    assert signoff.requests() == []


def test_func_takes_the_functions_arguments_and_passes_the_gate(signoff):
    paid, pay = payments()
    with pytest.raises(SignoffError, match=r"signoff\.testing"):
        gated(pay).func("ann", amount=3)
    signoff.use_policy('default = "allow"')
    assert (gated(pay).func("ann", amount=3), paid) == ("Paid 3 to ann.", [("ann", 3)])
