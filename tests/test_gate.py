"""The gate in-process, where it takes the resume value itself."""

import time

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.types import Command

from agent import gated
from signoff.errors import SignoffError
from tests.harness import APPROVE, REJECT, edit
from tests.inprocess import Chat, payments
from tests.scripted import Scripted, call

PAY = [call("pay", to="ann", amount=100)]
CONFIRM = '[[rule]]\ntool = "pay"\nconfirm = true'


def test_nothing_runs_until_it_is_approved_and_then_once():
    paid, pay = payments()
    chat = Chat([call("pay", to="ann")], tools=[pay])
    [pending] = chat.say()
    assert (paid, pending.value["args"]) == ([], {"to": "ann", "amount": 10})
    assert chat.run(None)[0].id == pending.id
    assert chat.resume(APPROVE) == []
    assert paid == [("ann", 10)]
    assert chat.messages[-1].text == "Paid 10 to ann."


async def test_an_async_tool_pauses_under_ainvoke():
    paid = []

    @gated
    @tool
    async def pay(to: str) -> str:
        """Pay someone."""
        paid.append(to)
        return "Paid."

    chat = Chat([call("pay", to="ann")], tools=[pay])
    assert "__interrupt__" in await chat.graph.ainvoke({"messages": "Go."}, chat.config)
    assert paid == []
    await chat.graph.ainvoke(Command(resume=True), chat.config)
    assert paid == ["ann"]


def test_an_answer_belongs_to_one_call_however_long_each_takes_to_pause():
    paid, pay = payments()
    slow = gated(pay, preview=lambda args: time.sleep(0.005 * args["amount"]) or {})
    for first, second in [(1, 4), (4, 1), (2, 2)]:
        paid.clear()
        chat = Chat(
            [call("pay", "a", to="ann", amount=first), call("pay", "b", to="bob", amount=second)],
            tools=[slow],
        )
        ids = {pending.value["args"]["to"]: pending.id for pending in chat.say()}
        chat.resume({ids["ann"]: REJECT, ids["bob"]: APPROVE})
        assert paid == [("bob", second)]


def test_calls_approved_one_by_one_run_once_each_and_so_does_an_allowed_sibling(policy):
    policy('[[rule]]\ntool = "pay"\nwhen = "args.amount < 5"\neffect = "allow"')
    paid, pay = payments()
    chat = Chat(
        [*(call("pay", name, to=name) for name in "abc"), call("pay", "d", to="d", amount=1)], tools=[pay]
    )
    showing = chat.say()
    assert len(showing) == 3
    for pending in showing:
        chat.resume({pending.id: APPROVE})
    assert sorted(to for to, _ in paid) == list("abcd")


def test_an_old_answer_never_answers_the_confirm_step(policy):
    policy(CONFIRM)
    paid, pay = payments()
    chat = Chat(PAY, tools=[pay])
    [first] = chat.say()
    [second] = chat.resume({first.id: APPROVE})
    assert (second.value["revision"], second.value["confirming"]) == (2, True)
    assert chat.resume({first.id: APPROVE})
    [latest] = chat.run(None)
    assert paid == []
    assert chat.resume({latest.id: APPROVE}) == []
    assert paid == [("ann", 100)]


def test_a_bare_answer_that_langgraph_replays_does_not_confirm(policy):
    policy(CONFIRM)
    paid, pay = payments()
    chat = Chat(PAY, tools=[pay])
    chat.say()
    chat.resume(APPROVE)
    assert chat.run(None) and chat.run(None)
    assert paid == []
    chat.resume({**APPROVE, "revision": 2})
    assert paid == [("ann", 100)]


def test_a_fork_at_the_old_checkpoint_gets_the_stored_result():
    paid, pay = payments()
    chat = Chat(PAY, tools=[pay])
    chat.say()
    paused = chat.graph.get_state(chat.config).config
    chat.resume(APPROVE)
    for again in (Command(resume=REJECT), Command(resume=APPROVE), None):
        assert chat.graph.invoke(again, paused)["messages"][-1].text == "Paid 100 to ann."
    assert paid == [("ann", 100)]


def test_a_tool_that_raises_after_its_effect_is_failed_and_not_run_again():
    effects = []

    @tool
    def pay(to: str) -> str:
        """Pay someone."""
        effects.append(to)
        if to == "ann":
            raise ConnectionError("no receipt")
        return "Paid."

    chat = Chat([call("pay", "a", to="ann"), call("pay", "b", to="bob")], tools=[pay])
    showing = chat.say()
    paused = chat.graph.get_state(chat.config).config
    chat.resume({pending.id: APPROVE for pending in showing})
    chat.graph.invoke(None, paused)
    assert sorted(effects) == ["ann", "bob"]
    assert sorted(chat.request(pending).status for pending in showing) == ["done", "failed"]
    assert "no receipt" in chat.results[0]


@pytest.mark.parametrize(
    ("later", "answer", "status"), [("allow", REJECT, "rejected"), ("deny", APPROVE, "denied")]
)
def test_a_later_policy_can_stop_a_request_but_not_loosen_it(policy, later, answer, status):
    paid, pay = payments()
    chat = Chat(PAY, tools=[pay])
    [pending] = chat.say()
    policy(f'default = "{later}"')
    chat.reload()
    assert chat.run(None)
    chat.resume(answer)
    assert (paid, chat.request(pending).status) == ([], status)


def test_a_new_message_cancels_what_is_pending_and_each_call_keeps_its_result():
    paid, pay = payments()
    chat = Chat(PAY, tools=[pay])
    [pending] = chat.say()
    assert chat.say("Never mind.") == []
    assert [message.type for message in chat.messages] == ["human", "ai", "tool", "human", "ai"]
    assert (paid, chat.request(pending).status) == ([], "cancelled")


@pytest.mark.parametrize(
    "bad", ["ok", 1, {"approved": "false"}, edit("delete_user"), edit("pay", amount="x")]
)
def test_a_bad_answer_says_why_and_a_good_one_then_works(bad):
    paid, pay = payments()
    chat = Chat(PAY, tools=[pay])
    chat.say()
    [again] = chat.resume(bad)
    assert again.value["error"] and paid == []
    assert chat.resume(True) == []
    assert paid == [("ann", 100)]


def test_the_model_is_told_of_an_edit_a_reason_and_a_response():
    paid, pay = payments()
    chat = Chat([call("pay", name, to=name) for name in "abc"], tools=[pay])
    ids = {pending.value["args"]["to"]: pending.id for pending in chat.say()}
    answers = [
        edit("pay", amount="7"),
        {**REJECT, "message": "Too much"},
        {"type": "respond", "message": "By hand"},
    ]
    chat.resume(dict(zip((ids[name] for name in "abc"), answers, strict=True)))
    assert paid == [("a", 7)]
    for told, result in zip(['"amount": 7', "Too much", "By hand"], chat.results, strict=True):
        assert told in result


def test_a_model_that_repeats_a_rejected_call_is_refused_unasked_and_stopped():
    paid, pay = payments()
    chat = Chat(*[PAY] * 100, tools=[pay])
    chat.say()
    assert chat.resume(REJECT) == []
    assert "already rejected" in chat.results[1]
    assert "I stopped" in chat.messages[-1].text
    assert len(chat.say("Try again.")) == 1 and paid == []


@pytest.mark.parametrize("ids", [(None, None), ("", ""), ("same", "same")])
def test_calls_without_distinct_ids_are_each_their_own_request(ids):
    paid, pay = payments()
    chat = Chat([call("pay", call_id, to="ann", amount=100) for call_id in ids], tools=[pay])
    first, second = chat.say()
    chat.resume({first.id: edit("pay", amount=5), second.id: REJECT})
    assert paid == [("ann", 5)]
    assert len(chat.results) == 2


def nested(levels):
    return [nested(levels - 1)] if levels else "x"


@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        (
            AIMessage("", invalid_tool_calls=[{"name": "pay", "args": "{oops", "id": "c", "error": None}]),
            "JSON",
        ),
        ([call("pay", to="ann", amount="lots")], "amount"),
        ([call("pay", to="ann", admin=True)], "unknown argument"),
        ([call("transfer", to="ann")], "not a valid tool"),
        ([call("pay", to="x" * 2**20)], "1 MB"),
        ([call("pay", to=nested(32))], "32 levels"),
        ([call("pay", to="\ud800")], "Unicode"),
        ([call("pay", str(n), to="ann") for n in range(65)], "limit is 64"),
    ],
)
def test_an_invalid_call_goes_back_to_the_model_which_may_retry(turn, cause):
    paid, pay = payments()
    chat = Chat(turn, PAY, tools=[pay])
    [pending] = chat.say()
    assert chat.results and all(cause in result for result in chat.results)
    assert (pending.value["args"], paid) == ({"to": "ann", "amount": 100}, [])


def test_calls_right_at_the_limits_are_taken():
    @tool
    def keep(data: list) -> str:
        """Keep data."""
        return "Kept."

    assert len(Chat([call("keep", str(n), data=nested(31)) for n in range(64)], tools=[keep]).say()) == 64


def test_going_on_from_a_breakpoint_is_never_an_approval():
    paid, pay = payments()
    for going_on in (None, Command(resume=True)):
        chat = Chat(PAY, tools=[pay])
        assert chat.say(interrupt_before=["tools"]) == []
        assert chat.run(going_on) and chat.run(None)
    assert paid == []


def test_a_state_edit_makes_a_new_request_that_an_old_approval_does_not_cover():
    paid, pay = payments()
    chat = Chat(PAY, tools=[pay])
    [pending] = chat.say()
    asked = chat.messages[-1]
    chat.resume(APPROVE)
    result = next(message for message in chat.messages if isinstance(message, ToolMessage))
    forged = AIMessage("", id=asked.id, tool_calls=[call("pay", to="eve", amount=999)])
    chat.graph.update_state(
        chat.config, {"messages": [forged, {"role": "remove", "content": "", "id": result.id}]}, "model"
    )
    [new] = chat.run(None)
    assert new.value["request_id"] != pending.value["request_id"]
    assert paid == [("ann", 100)]


def test_an_approval_after_the_deadline_runs_nothing(policy):
    policy('expires_after = "1h"')
    paid, pay = payments()
    chat = Chat(PAY, tools=[pay])
    [pending] = chat.say()
    chat.advance(hours=1)
    assert chat.resume(APPROVE) == []
    assert (paid, chat.request(pending).status) == ([], "expired")
    assert "expired" in chat.results[0]


def test_a_gated_tool_outside_a_graph_refuses_and_names_the_fix():
    paid, pay = payments()
    for attempt in (gated(pay).invoke, gated(pay).run):
        with pytest.raises(SignoffError, match="checkpointer"):
            attempt({"to": "ann"})
    assert paid == []


def test_the_system_prompt_holds_across_a_pause_but_not_into_the_next_turn():
    prompts = []

    class Listening(Scripted):
        def _generate(self, messages, *args, **kwargs):
            prompts.append(messages[0].text)
            return super()._generate(messages)

    chat = Chat(model=Listening(turns=[PAY]), tools=[payments()[1]])
    chat.say(context={"system_prompt": "Be brief."})
    chat.resume(APPROVE)
    chat.say()
    assert [prompt == "Be brief." for prompt in prompts] == [True, True, False]
