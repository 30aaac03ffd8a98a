"""The real gate in this process, with its ledger on a real server."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from threading import Event
from typing import Annotated
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import AfterValidator, SecretStr

from agent.tools.questions import ask_human
from signoff import Diff, SignoffError, current_call, gated
from signoff.langgraph import SignoffMiddleware
from tests.harness import APPROVE, edit, free_port, until
from tests.inprocess import Chat, payments
from tests.scripted import Scripted, call


def decide(team, interrupt, decision=APPROVE):
    return team.rita.decide(interrupt.value["request_id"], decision).raise_for_status().json()


def shown(team, interrupt):
    return team.rita.request(interrupt.value["request_id"])


def wallet(left=100, **options):
    """A tool whose facts it changes itself, and what it has spent."""
    spent, subject = [], uuid4().hex

    @tool
    def spend(amount: int) -> str:
        """Spend money."""
        spent.append(amount)
        return f"Spent {amount} of {current_call().facts['left']}."

    def preview(args):
        if args["amount"] > left - sum(spent):
            raise ValueError("There is not enough left.")
        return {"left": left - sum(spent)}

    return spent, gated(spend, **{"preview": preview, "subject": lambda args: subject, **options})


def test_a_call_waits_in_the_servers_inbox_and_runs_once_and_no_ledger_is_made_here(team):
    paid, pay = payments()
    chat = Chat([call("pay", to="ann")], tools=[pay])
    [held] = chat.say("Pay Ann.")
    request = shown(team, held)
    assert (request["agent"], request["prompt"], request["args"]) == (
        team.name,
        "Pay Ann.",
        {"to": "ann", "amount": 10},
    )
    assert held.value["decide_at"] == f"{team.server.url}/inbox/{request['id']}"

    [again] = chat.resume(APPROVE)
    assert again.value["request_id"] == request["id"] and shown(team, held)["decisions"] == []

    decide(team, held)
    paused = chat.graph.get_state(chat.config).config
    assert chat.resume({"type": "reject"}) == [] and chat.results == ["Paid 10 to ann."]
    replayed = chat.graph.invoke(None, paused)
    assert replayed["messages"][-1].text == "Paid 10 to ann." and paid == [("ann", 10)]
    assert shown(team, held)["status"] == "done"
    assert not [*Path().rglob("signoff.db")]


def test_the_model_hears_of_an_edit_a_rejection_and_a_denial(team):
    paid, pay = payments()
    wipe = pay.model_copy(update={"name": "wipe"})
    turns = [call("pay", "1", to="ann")], [call("pay", "2", to="bob")], [call("wipe", "3", to="cat")]
    chat = Chat(*turns, tools=[pay, wipe])
    decide(team, *chat.say(), edit("pay", amount="7"))
    decide(team, *chat.resume("go"), {"type": "reject", "message": "Not Bob."})
    assert chat.resume("go") == [] and paid == [("ann", 7)]
    edited, rejected, denied = chat.results
    assert 'changed: {"amount": 7}' in edited and "Reason: Not Bob." in rejected and "was denied" in denied


def test_a_tool_gets_what_was_sent_and_people_and_rules_see_how_it_reads_that(team):
    ran = []

    @tool
    def price(amount: Decimal, cents: Annotated[int, AfterValidator(lambda n: n * 100)], rate: float) -> str:
        """Set a price."""
        ran.append((amount, cents, rate))
        return "Set."

    calls = [
        call("price", str(n), amount=amount, cents="2", rate=1.5)
        for n, amount in enumerate(["100.01", "9.90"])
    ]
    chat = Chat(calls[:1], calls[1:], tools=[price])
    [held] = chat.say()
    assert "was denied" in chat.results[0] and shown(team, held)["args"]["cents"] == 200
    decide(team, held, edit("price", amount="12.5", rate="2"))
    assert chat.resume("go") == [] and ran == [(Decimal("12.5"), 200, 2.0)]


def test_an_edit_that_the_tool_reads_as_something_else_is_asked_about_again(team):
    ran = []

    @tool
    def price(amount: Annotated[int, AfterValidator(lambda n: n * 10)]) -> str:
        """Set a price."""
        ran.append(amount)
        return "Set."

    chat = Chat([call("price", amount=1)], tools=[price])
    decide(team, *chat.say(), edit("price", amount=3))
    [again] = chat.resume("go")
    assert again.value["args"] == {"amount": 30} and ran == []
    decide(team, again)
    assert chat.resume("go") == [] and ran == [30]


def test_facts_that_have_moved_ask_again_and_a_preview_that_now_refuses_cancels(team):
    spent, spend = wallet()
    chat = Chat([call("spend", amount=60)], tools=[spend])
    [held] = chat.say()
    # No rule reads the facts of an agent that the policy does not trust.
    assert (shown(team, held)["facts"], shown(team, held)["caller_says"]) == ({}, {"facts": {"left": 100}})
    decide(team, held)
    spent.append(10)
    [again] = chat.resume("go")
    assert again.value["changes"] == ["The fact left went from 100 to 90."] and spent == [10]
    assert shown(team, held)["caller_says"] == {"facts": {"left": 90}}
    decide(team, again)
    spent.append(50)
    assert chat.resume("go") == [] and spent == [10, 50] and "not enough left" in chat.results[0]


def test_a_trusted_agents_facts_count_and_calls_on_one_subject_take_turns(team):
    team.become(team.server.trusted)
    spent, started, go, read = [], Event(), Event(), []

    @tool
    def spend(amount: int) -> str:
        """Spend money."""
        started.set()
        assert go.wait(60)
        spent.append(amount)
        return "Spent."

    def preview(args):
        read.append(left := 100 - sum(spent))
        return {"left": left}

    spend = gated(spend, preview=preview, subject=lambda args, name=uuid4().hex: name)  # noqa: B008
    first, second = (Chat([call("spend", amount=60)], tools=[spend]) for _ in "12")
    with ThreadPoolExecutor() as pool:
        one = pool.submit(first.say)
        assert started.wait(60)
        two = pool.submit(second.say)
        until(lambda: len(read) == 2)
        go.set()
    [held] = two.result()
    assert one.result() == [] and spent == [60] and shown(team, held)["facts"] == {"left": 40}


def test_a_plan_is_approved_once_and_its_steps_follow_their_own_changes(team):
    spent, spend = wallet()
    steps = [{"tool": "spend", "args": {"amount": amount}, "group": str(amount)} for amount in (10, 20, 30)]
    chat = Chat([call("propose_plan", title="Spend", steps=steps)], tools=[spend])
    [held] = chat.say()
    assert held.value["type"] == "plan_approval" and len(held.value["steps"]) == 3
    decision = {"type": "approve", "skip": ["20"]}
    team.rita.http.post(f"/api/plans/{held.value['plan_id']}/decision", json=decision).raise_for_status()
    assert chat.resume("go") == [] and spent == [10, 30] and "Spent 30 of 90." in chat.results[0]


def test_a_plan_does_not_hide_a_change_from_outside(team):
    spent, spend = wallet()
    steps = [{"tool": "spend", "args": {"amount": amount}} for amount in (10, 20)]
    chat = Chat([call("propose_plan", title="Spend", steps=steps)], tools=[spend])
    decide(team, *chat.say())
    spent.append(1)
    assert len(chat.resume("go")) == 1 and spent == [1]


def test_a_bad_plan_goes_back_to_the_model(team):
    steps = [{"tool": "spend", "args": {"amount": 500}}, {"tool": "nothing", "args": {}}]
    chat = Chat([call("propose_plan", title="Spend", steps=steps)], tools=[wallet()[1]])
    assert chat.say() == []
    assert "step 1 (spend): There is not enough" in chat.results[0] and "step 2 (nothing)" in chat.results[0]


def test_the_calls_of_one_reply_keep_the_servers_order(team):
    paid, pay = payments()
    chat = Chat([call("pay", "1", to="ann"), call("pay", "2", to="bob")], tools=[pay])
    ann, bob = sorted(chat.say(), key=lambda held: held.value["args"]["to"])
    decide(team, bob)
    chat.resume({bob.id: "go"})
    assert paid == []
    decide(team, ann)
    assert chat.resume({ann.id: "go"}) == [] and paid == [("ann", 10), ("bob", 10)]


def test_secrets_reach_the_tool_and_nothing_that_the_server_shows(team):
    ran = []

    @tool
    def log_in(user: str, pin: str, key: SecretStr) -> str:
        """Log in."""
        ran.append((user, pin, key.get_secret_value()))
        return f"Used {pin}."

    log_in = gated(log_in, secret=["pin"], preview=lambda args: {"note": Diff("", f"pin {args['pin']}")})
    chat = Chat([call("log_in", user="ann", pin="pin-7391", key="key-5520")], tools=[log_in])
    [held] = chat.say("My pin is pin-7391.")
    decide(team, held, edit("log_in", user="bob"))
    assert chat.resume("go") == [] and ran == [("bob", "pin-7391", "key-5520")]
    seen = json.dumps(
        [held.value, shown(team, held), team.server.root.events(held.value["request_id"]), chat.results]
    )
    assert "pin-7391" not in seen and "key-5520" not in seen


def test_a_question_is_answered_where_it_was_asked(team):
    team.become(team.server.trusted)  # the server has a tool of this name too
    chat = Chat([call("ask_human", question="How many?", answer_type="number")], tools=[ask_human])
    assert chat.say(), chat.results
    [again] = chat.resume("many")
    assert again.value["error"]
    assert chat.resume(3) == [] and chat.results == ["3"]


def test_a_delay_holds_the_call_and_a_new_message_ends_it(team):
    paid, pay = payments()
    chat = Chat([call("later", to="ann")], tools=[pay.model_copy(update={"name": "later"})])
    [held] = chat.say()
    assert len(chat.resume(APPROVE)) == 1
    assert chat.say("Never mind.") == [] and paid == [] and shown(team, held)["status"] == "cancelled"


def test_the_middleware_uses_the_server_too(team):
    paid, pay = payments()
    model, config = Scripted(turns=[[call("pay", to="ann")]]), {"configurable": {"thread_id": "1"}}
    agent = create_agent(model, [pay], middleware=[SignoffMiddleware()], checkpointer=InMemorySaver())
    decide(team, *agent.invoke({"messages": [("user", "Go.")]}, config)["__interrupt__"])
    assert agent.invoke(Command(resume="go"), config)["messages"][-1].text == "Paid 10 to ann."
    assert paid == [("ann", 10)]


def test_a_tool_that_is_not_the_agents_and_a_denied_one_run_no_preview(team):
    read = []
    _, spend = wallet(preview=lambda args: read.append(args) or {})
    denied = Chat(
        [call("wipe", amount=1)],
        tools=[gated(spend.inner.model_copy(update={"name": "wipe"}), preview=read.append)],
    )
    assert denied.say() == [] and "was denied" in denied.results[0]
    team.become(team.server.narrow)
    chat = Chat([call("spend", amount=1)], tools=[spend])
    assert chat.say() == [] and "does not list the tool spend" in chat.results[0] and read == []


def test_a_result_too_large_for_the_server_still_reaches_the_model(team):
    @tool(response_format="content_and_artifact")
    def look() -> tuple[str, str]:
        """Look."""
        return "Seen.", "x" * 3_000_000

    chat = Chat([call("look")], tools=[look])
    assert chat.say() == [] and len(chat.messages[-2].artifact) == 3_000_000


@pytest.mark.parametrize("wrong", ["SIGNOFF_SERVER", "SIGNOFF_TOKEN"])
def test_no_call_starts_without_the_server_and_its_approval_is_not_lost(team, monkeypatch, wrong):
    paid, pay = payments()
    chat = Chat([call("pay", to="ann")], tools=[pay])
    decide(team, *chat.say())
    with monkeypatch.context() as away:
        away.setenv(wrong, f"http://127.0.0.1:{free_port()}")
        away.setenv("SIGNOFF_LEASE", "0.1")  # for how long it tries
        chat.reload()
        with pytest.raises(SignoffError, match=wrong):
            chat.resume("go")
    assert paid == [] and chat.results == []
    chat.reload()
    assert chat.run(None) == [] and paid == [("ann", 10)]


def command(who, name, **args):
    return who.http.post("/api/calls/graph", json={"command": name, "args": args})


def test_a_project_can_neither_approve_nor_reach_what_is_not_its_own(team):
    paid, pay = payments()
    chat = Chat([call("own", to="ann")], tools=[pay.model_copy(update={"name": "own"})])
    [held] = chat.say()
    id, other = held.value["request_id"], team.server.root
    assert command(team.bot, "answer", id=id, value=APPROVE, revision=1).status_code == 403
    assert command(team.bot, "find", id=id).json()["result"]["id"] == id
    assert command(other, "find", id=id).json()["result"] is None
    assert command(other, "look", id=id).json()["result"][0] is None
    assert command(other, "cancel", id=id, reason="No.", statuses=["pending"], seen=None).status_code == 404
    assert command(other, "_own", id=id).status_code == 422
    assert shown(team, held)["status"] == "pending" and paid == []


def test_a_project_cannot_give_back_an_approved_call_to_run_it_again(team):
    replies = []

    @tool
    def pay() -> str:
        """Pay."""
        id = current_call().request_id
        token = command(team.bot, "find", id=id).json()["result"]["execution"]["claim"]
        for paused in (True, False):
            outcome = {"step": "release", "paused": paused}
            replies.append(command(team.bot, "finish", id=id, token=token, outcome=outcome).status_code)
        return "Paid."

    chat = Chat([call("pay")], tools=[pay])
    decide(team, *chat.say())
    assert chat.resume("go") == [] and replies == [403, 403]
