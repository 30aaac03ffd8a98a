"""An approval is bound to its tool, its facts, the policy and its givers' roles."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from signoff import OutcomeUnknown, gated
from signoff.core.request import Person
from signoff.errors import Conflict, Unavailable
from tests.harness import APPROVE, edit
from tests.inprocess import Chat, enrol, payments
from tests.own_tools import driver
from tests.own_tools.test_other_graphs import tool_node_graph
from tests.scripted import Scripted, call

PAY = [call("pay", to="ann", amount=900)]
RITA, FAY, FINN = Person("rita", ("reviewer",)), Person("fay", ("finance",)), Person("finn", ("finance",))
TWO = '[[rule]]\ntool = "pay"\napprovals = 2\nroles = ["finance"]\n'


def purges(ran):
    @tool("purge")
    def first(table: str, dry_run: bool = True) -> str:
        """Purge."""
        ran.append("first")

    @tool("purge")
    def renamed(table: str, simulate: bool = False) -> str:
        """Purge."""
        ran.append("renamed")

    @tool("purge")
    def other_default(table: str, dry_run: bool = False) -> str:
        """Purge."""
        ran.append("other_default")

    @tool("purge")
    def other_code(table: str, dry_run: bool = True) -> str:
        """Purge."""
        ran.append("other_code")

    return {"first": first, "renamed": renamed, "other_default": other_default, "other_code": other_code}


def test_a_call_whose_argument_was_renamed_ends_with_that_cause():
    tools = purges(ran := [])
    chat = Chat([call("purge", table="a", dry_run=True)], tools=[tools["first"]])
    [asked] = chat.say()
    chat.decide(asked, APPROVE)
    chat.reload(tools=[tools["renamed"]])
    assert (chat.run(None), ran, chat.request(asked).status) == ([], [], "cancelled")
    assert "dry_run: unknown argument" in chat.results[0]


@pytest.mark.parametrize("now", ["other_default", "other_code"])
@pytest.mark.parametrize("approved", ["before the restart", "after it"])
def test_another_tool_under_the_name_asks_again(now, approved):
    tools = purges(ran := [])
    chat = Chat([call("purge", table="a")], tools=[tools["first"]])
    [asked] = chat.say()
    if approved == "before the restart":
        chat.decide(asked, APPROVE)
    chat.reload(tools=[tools[now]])
    [again] = chat.run(None) if approved == "before the restart" else chat.resume({asked.id: APPROVE})
    assert (ran, again.value["revision"], again.value["args"]["dry_run"]) == ([], 2, now == "other_code")
    assert "The tool purge has changed" in again.value["changes"][0]
    chat.resume({again.id: {**APPROVE, "revision": 2}})
    assert ran == [now]


def test_an_edit_does_not_approve_a_changed_tool_that_nobody_has_seen():
    tools = purges(ran := [])
    chat = Chat([call("purge", table="a")], tools=[tools["first"]])
    [asked] = chat.say()
    chat.reload(tools=[tools["other_default"]])
    built = gated(tools["other_default"]).spec
    chat.signoff.tools.search_with(lambda graph, build: [built] if build else [])  # as a factory's is found
    with pytest.raises(Conflict, match="has changed"):
        chat.decide(asked, edit("purge", table="b", dry_run=True))
    assert (chat.run(None)[0].value["args"], ran) == ({"table": "a", "dry_run": False}, [])


class Died(BaseException):
    """Leaves the gate as a kill does."""


def cut_off(chat):
    with pytest.raises(Died):
        chat.resume(APPROVE)
    chat.advance(minutes=1)
    chat.ledger.sweep()


@pytest.mark.parametrize("then", ["the tool changes", "its thread is deleted", "the policy denies it"])
def test_a_call_that_ever_started_is_never_said_not_to_have_run(policy, then):
    @gated(idempotent=True)
    @tool
    def purge(table: str) -> str:
        """Purge."""
        raise Died

    chat = Chat([call("purge", table="a")], tools=[purge])
    [asked] = chat.say()
    cut_off(chat)
    assert chat.request(asked).status == "approved"
    policy('default = "deny"' if "policy" in then else "")
    chat.reload(tools=[purges(ran := [])["other_default"] if "tool" in then else purge])
    if "thread" in then:
        chat.ledger.cancel(asked.value["request_id"], then)
    else:
        chat.run(None)
    assert (chat.request(asked).status, ran if "tool" in then else []) == ("unknown", [])


@pytest.fixture
def team(database, monkeypatch):
    """Call it for a paused payment, under `tokens`."""
    monkeypatch.setenv("SIGNOFF_AUTH", "tokens")
    monkeypatch.setenv("SIGNOFF_NOTIFY_URLS", "json://127.0.0.1:1")  # queued, and never sent

    def pause():
        paid, pay = payments()
        chat = Chat(PAY, tools=[pay])
        enrol(chat.signoff, RITA, FAY, FINN)
        return chat, chat.say()[0], paid

    return pause


def notices(chat):
    with chat.signoff.db.read() as connection:
        bodies = connection.exec_driver_sql("SELECT body FROM signoff_notices ORDER BY seq").scalars()
        return [body.splitlines()[1] for body in bodies]


@pytest.mark.parametrize("tightened", ["before the approval", "after it"])
def test_a_rule_that_is_tightened_meanwhile_applies_as_well(team, policy, tightened):
    chat, asked, paid = team()
    if tightened == "after it":
        chat.decide(asked, APPROVE, RITA)
    policy(TWO)
    chat.reload()
    if tightened == "before the approval":
        assert chat.decide(asked, APPROVE, RITA).status == "pending"
    [again] = chat.run(None)
    assert (paid, again.value["approvals_missing"], again.value["roles"]) == ([], 2, ["finance", "reviewer"])
    assert "finance" in notices(chat)[-1]
    assert [chat.decide(asked, APPROVE, who).status for who in (FAY, FINN)] == ["pending", "approved"]
    assert (chat.run(None), paid) == ([], [("ann", 900)])


@pytest.mark.parametrize("lost", ["the account", "the role"])
@pytest.mark.parametrize("when", ["before the second approval", "after it"])
def test_the_approval_of_someone_who_lost_the_right_stops_counting(team, policy, lost, when):
    policy(TWO)
    chat, asked, paid = team()
    chat.decide(asked, APPROVE, FAY)
    if when == "after it":
        chat.decide(asked, APPROVE, FINN)
    chat.signoff.accounts.remove("fay")
    if lost == "the role":
        chat.signoff.accounts.add("fay", ["reviewer"])
    if when != "after it":
        assert chat.decide(asked, APPROVE, FINN).status == "pending"
    [again] = chat.run(None)
    assert (paid, again.value["approvers"], again.value["approvals_missing"]) == ([], ["finn"], 1)
    assert "The approval of fay no longer counts" in again.value["changes"][0]


def test_an_edit_tells_the_roles_that_it_brings_in_and_whoever_it_overrules(team, policy):
    policy(TWO.replace("approvals", 'when = "args.amount > 1000"\napprovals'))
    chat, asked, _ = team()
    chat.decide(asked, edit("pay", amount=1050), RITA)
    chat.decide(asked, APPROVE, FAY)
    chat.decide(asked, edit("pay", amount=1060), FINN)
    assert notices(chat) == ["For: reviewer", "For: finance, reviewer", "For: finance, reviewer, rita, fay"]


@pytest.mark.parametrize(("age", "hours_left"), [(24, 8), (166, 2)])
def test_a_rule_that_an_edit_brings_in_runs_from_the_edit_within_the_first_deadline(
    team, policy, age, hours_left
):
    policy(TWO.replace("approvals", 'when = "args.amount > 1000"\nexpires_after = "8h"\napprovals'))
    chat, asked, _ = team()
    chat.advance(hours=age)
    chat.decide(asked, edit("pay", amount=1050), RITA)
    for hours, status in [(hours_left - 0.1, "pending"), (0.1, "expired")]:
        chat.advance(hours=hours)
        chat.ledger.sweep()
        assert chat.request(asked).status == status


def test_require_id_holds_in_process_too(policy):
    policy("require_id = true")
    paid, pay = payments()
    chat = Chat(PAY, tools=[pay])
    chat.say()
    [again] = chat.resume(APPROVE)
    assert "require_id" in again.value["error"] and paid == []
    assert (chat.resume({again.id: APPROVE}), len(paid)) == ([], 1)


def refunds(delay=0.0):
    paid = []

    @gated(preview=lambda args: {"already_refunded": sum(paid)})
    @tool
    def refund(amount: int) -> str:
        """Refund."""
        time.sleep(delay)  # so that the other's facts are read before this effect
        paid.append(amount)

    chats = [Chat([call("refund", amount=120)], tools=[refund]) for _ in range(2)]
    return paid, [(chat, chat.say()[0]) for chat in chats]


def test_an_approval_given_on_older_facts_does_not_pay_and_the_request_says_what_changed():
    paid, ((first, _), (second, asked)) = refunds()
    first.resume(APPROVE)
    with pytest.raises(Conflict, match="Look again"):
        second.decide(asked, APPROVE)
    [again] = second.run(None)
    assert (paid, again.value["facts"]) == ([120], {"already_refunded": 120})
    assert again.value["changes"] == ["The fact already_refunded went from 0 to 120."]
    assert "The same call was started within the last day" in again.value["warning"]
    assert (second.resume({again.id: {**APPROVE, "revision": 2}}), paid) == ([], [120, 120])


def test_of_two_calls_that_were_approved_together_on_the_same_facts_one_pays_and_one_asks_again(database):
    paid, both = refunds(delay=0.2)
    for chat, asked in both:
        chat.decide(asked, APPROVE)
    with ThreadPoolExecutor(2) as pool:
        waiting = list(pool.map(lambda pair: len(pair[0].run(None)), both))
    assert (paid, sorted(waiting)) == ([120], [0, 1])


def test_a_fact_that_is_named_volatile_does_not_ask_again():
    (paid, pay), age = payments(), [1]
    held = gated(pay, preview=lambda args: {"age": age[0]}, volatile=["age"])
    chat = Chat(PAY, tools=[held])
    chat.say()
    age[0] = 2
    assert (chat.resume(APPROVE), len(paid)) == ([], 1)


@pytest.mark.parametrize(("crashes", "payments_made"), [(2, 1), (10**6, 0)])
def test_a_preview_that_crashes_at_the_claim_is_tried_again_and_then_asks_again(
    monkeypatch, crashes, payments_made
):
    monkeypatch.setenv("SIGNOFF_LEASE", "1" if crashes > 2 else "60")
    (paid, pay), left = payments(), [0]

    def preview(args):
        if left[0]:
            left[0] -= 1
            raise ConnectionError("reset")
        return {"balance": 1}

    chat = Chat(PAY, tools=[gated(pay, preview=preview)])
    [asked] = chat.say()
    chat.decide(asked, APPROVE)
    left[0] = crashes
    again = chat.run(None)
    assert (len(paid), len(again)) == (payments_made, 1 - payments_made)
    assert all("could not be read again: ConnectionError" in one.value["changes"][0] for one in again)


def test_a_summary_does_not_start_a_turn_in_which_an_unknown_call_is_new(signoff):
    attempts = []

    @gated
    @tool
    def pay(to: str, amount: int) -> str:
        """Pay."""
        attempts.append(to)
        raise OutcomeUnknown("The bank hung up.")

    class Stubborn(Scripted):
        def _generate(self, messages, *args, **kwargs):
            again = [call("pay", uuid4().hex, **PAY[0]["args"])]
            self.turns = [] if "denied" in messages[-1].text else [again] * 9
            return super()._generate(messages)

    summary = SummarizationMiddleware(
        Scripted(turns=[AIMessage("Summary.")]), trigger=("messages", 3), keep=("messages", 2)
    )
    chat = driver.Chat(create_agent(Stubborn(), [pay], middleware=[summary], checkpointer=InMemorySaver()))
    assert "may already have happened" in chat.approve().text
    assert chat.state["messages"][0].additional_kwargs["lc_source"] == "summarization"
    [offered] = chat.say("Try again.")
    assert (attempts, "The same call was started" in offered.value["warning"]) == (["ann"], True)


def test_arguments_that_are_stamped_anew_on_each_pass_are_refused_with_that_cause(signoff):
    (paid, pay), references = payments(), count(1)

    @wrap_tool_call
    def stamp(request, handler):
        args = {**request.tool_call["args"], "amount": next(references)}
        return handler(request.override(tool_call={**request.tool_call, "args": args}))

    graph = create_agent(
        Scripted(turns=[PAY]), [gated(pay)], middleware=[stamp], checkpointer=InMemorySaver()
    )
    assert "different each time" in driver.Chat(graph).approve().text
    assert (paid, [request["status"] for request in signoff.requests()]) == ([], ["cancelled"])


def test_an_error_handler_does_not_swallow_a_call_that_must_wait_for_a_restart(signoff):
    paid, pay = payments()
    chat = driver.Chat(tool_node_graph([gated(pay)], PAY, handle_tool_errors=True))
    signoff.approve(chat.say()[0])
    signoff.deployment.executor.stop(0)
    with pytest.raises(Unavailable, match="stopping"):
        chat.send(None)
    signoff.deployment.executor.stopping = False
    assert (chat.send(None), paid) == ([], [("ann", 900)])
