"""`gated` in graphs that Signoff did not build."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import Command, RetryPolicy, Send, interrupt

from agent import build_graph, gated
from signoff import Signoff
from signoff.core.request import LOCAL
from signoff.ledger.ledger import Answer
from tests.harness import APPROVE, REJECT
from tests.own_tools.driver import Chat, allow, open_requests, status_of
from tests.scripted import Scripted, call

THREE = [call("pay", f"call-{amount}", amount=amount) for amount in (1, 2, 3)]


def agent(tools, *turns, **options):
    return create_agent(Scripted(turns=list(turns)), tools, **{"checkpointer": InMemorySaver(), **options})


def by_amount(interrupts):
    return {interrupt.value["args"]["amount"]: interrupt for interrupt in interrupts}


def tool_node_graph(tools, calls, route=None, **node):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [AIMessage("", tool_calls=calls)]})
    graph.add_node("tools", ToolNode(tools, **node))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", route or (lambda state: "tools"))
    return graph.compile(InMemorySaver())


def delegate_to(sub_agent, mode):
    def delegate(job: str) -> str:
        """Hand a job to the sub-agent."""
        return sub_agent.invoke({"messages": [("user", job)]})["messages"][-1].text

    async def adelegate(job: str) -> str:
        """Hand a job to the sub-agent."""
        return (await sub_agent.ainvoke({"messages": [("user", job)]}))["messages"][-1].text

    return tool("delegate")(delegate if mode == "invoke" else adelegate)


def test_parallel_calls_all_show_and_each_gets_its_own_answer(pay, paid, mode):
    chat = Chat(agent([pay], THREE), mode)
    asked = by_amount(chat.say())
    chat.answer(asked[3])
    chat.answer(asked[2], REJECT)
    assert paid == [3]
    assert chat.answer(asked[1]) == []
    assert (paid, len(chat.results)) == ([3, 1], 3)


def test_same_call_in_a_later_turn_needs_its_own_approval(pay, paid, mode):
    chat = Chat(agent([pay], THREE[:1], [call("pay", "again", amount=1)]), mode)
    chat.say()
    [second] = chat.send(Command(resume=APPROVE))
    assert paid == [1]
    chat.answer(second, REJECT)
    assert paid == [1]


def test_retry_middleware_neither_swallows_the_pause_nor_repeats_a_failure(paid, mode):
    @gated
    @tool
    def pay(amount: int):
        """Pay."""
        paid.append(amount)
        raise ConnectionError("reset")

    retry = ToolRetryMiddleware(max_retries=3, initial_delay=0)
    result = Chat(agent([pay], THREE[:1], middleware=[retry]), mode).approve()
    assert (paid, result.status) == ([1], "error")


def test_middleware_that_calls_the_tool_again_gets_the_stored_result(pay, paid):
    @wrap_tool_call
    def thrice(request, handler):
        return [handler(request) for _ in range(3)][-1]

    assert Chat(agent([pay], THREE[:1], middleware=[thrice])).approve().text == "paid 1"
    assert paid == [1]


def test_middleware_cannot_change_the_arguments_after_they_were_shown(pay, paid):
    amounts = iter([1, 1000])

    @wrap_tool_call
    def drift(request, handler):
        return handler(request.override(tool_call={**request.tool_call, "args": {"amount": next(amounts)}}))

    chat = Chat(agent([pay], THREE[:1], middleware=[drift]))
    chat.answer(*chat.say())
    assert paid == []


def test_middleware_that_swallows_the_pause_runs_nothing(pay, paid):
    @wrap_tool_call
    def stubborn(request, handler):
        for _ in range(3):
            try:
                return handler(request)
            except Exception:
                continue
        return ToolMessage("gave up", tool_call_id=request.tool_call["id"])

    Chat(agent([pay], THREE[:1], middleware=[stubborn])).say()
    assert paid == []


def test_node_that_is_retried_after_the_call_does_not_repeat_it(pay, paid, mode):
    failures = [ConnectionError("reset")]

    def checkout(state):
        result = pay.invoke({"amount": 1})
        if failures:
            raise failures.pop()
        return {"messages": [ToolMessage(result, tool_call_id="none")]}

    graph = StateGraph(MessagesState).add_node(
        checkout, retry_policy=RetryPolicy(initial_interval=0, jitter=False)
    )
    chat = Chat(graph.add_edge(START, "checkout").compile(InMemorySaver()), mode)
    assert chat.approve().text == "paid 1"
    assert paid == [1]


@pytest.mark.parametrize("handle_tool_errors", [False, True])
def test_plain_tool_node_with_one_call_works(pay, paid, mode, handle_tool_errors):
    chat = Chat(tool_node_graph([pay], THREE[:1], handle_tool_errors=handle_tool_errors), mode)
    assert chat.approve().text == "paid 1"
    assert paid == [1]


def test_plain_tool_node_with_several_calls_refuses_and_names_the_fix(pay, paid, mode):
    chat = Chat(tool_node_graph([pay], THREE), mode)
    assert chat.say() == []
    assert paid == []
    assert ['Send("tools", [call])' in result.text for result in chat.results] == [True] * 3


def test_the_fix_that_it_names_works(pay, paid, mode):
    def route(state):
        return [Send("tools", [call]) for call in state["messages"][-1].tool_calls]

    chat = Chat(tool_node_graph([pay], THREE, route), mode)
    for asked in by_amount(chat.say()).values():
        chat.answer(asked)
    assert sorted(paid) == [1, 2, 3]


def test_plain_tool_node_runs_several_allowed_calls(pay, paid, mode, policy):
    policy(allow("pay"))
    assert Chat(tool_node_graph([pay], THREE), mode).say() == []
    assert sorted(paid) == [1, 2, 3]


def test_several_calls_sent_to_one_task_run_only_the_one_that_was_shown(pay, paid, mode):
    chat = Chat(tool_node_graph([pay], THREE, lambda state: [Send("tools", THREE)]), mode)
    [asked] = chat.say()
    assert chat.answer(asked) == []
    assert paid == [asked.value["args"]["amount"]]
    assert sum("Send(" in result.text for result in chat.results) == 2


def test_graph_without_a_checkpointer_is_told_so(pay, paid, mode):
    with pytest.raises(RuntimeError, match="checkpointer"):
        Chat(agent([pay], THREE[:1], checkpointer=None), mode).say()
    assert paid == []


@pytest.mark.parametrize("outer", ["ungated", "allowed"])
def test_sub_agent_asks_for_each_of_its_calls_and_runs_each_once(pay, paid, mode, policy, outer):
    policy(allow("delegate"))
    delegate = delegate_to(agent([pay], THREE[:2], THREE[2:], checkpointer=None), mode)
    build = create_agent if outer == "ungated" else build_graph
    model = Scripted(turns=[[call("delegate", job="pay")]])
    chat = Chat(build(model, [delegate], checkpointer=InMemorySaver()), mode)
    asked = by_amount(chat.say())
    chat.answer(asked[2])
    [third] = chat.answer(asked[1], REJECT)
    assert paid == [2]
    assert chat.answer(third) == []
    assert (paid, chat.results[0].text) == ([2, 3], "paid 3")


def test_bare_answer_does_not_approve_a_sub_agents_next_call(pay, paid, mode):
    delegate = delegate_to(agent([pay], THREE[:1], THREE[1:2], checkpointer=None), mode)
    chat = Chat(agent([delegate], [call("delegate", job="pay")]), mode)
    chat.say()
    chat.send(Command(resume=APPROVE))
    [second] = chat.send(None)
    assert paid == [1]
    chat.answer(second)
    assert paid == [1, 2]


def test_sub_agents_in_one_plain_tool_node_run_only_what_was_approved(pay, paid, mode):
    tools = [
        delegate_to(agent([pay], [one], checkpointer=None), mode).model_copy(update={"name": one["id"]})
        for one in THREE[:2]
    ]
    chat = Chat(tool_node_graph(tools, [call(tool.name, tool.name, job="pay") for tool in tools]), mode)
    first = chat.say()[0]
    chat.answer(first)
    while chat.waiting:
        chat.answer(chat.waiting[0], REJECT)
    assert paid == [first.value["args"]["amount"]]


def test_second_sub_agent_of_a_task_is_refused_while_the_first_waits_but_not_after_it(pay, paid):
    first, second = (agent([pay], [one], checkpointer=None) for one in THREE[:2])
    job = {"messages": [("user", "pay")]}

    def together(state):
        try:
            return first.invoke(job)
        finally:
            refusals.append(second.invoke(job)["messages"][-1].text)

    def in_turn(state):
        first.invoke(job)
        return second.invoke(job)

    def chat_of(node):
        graph = StateGraph(MessagesState).add_node(node).add_edge(START, node.__name__)
        return Chat(graph.compile(InMemorySaver()), thread=node.__name__)

    refusals = []
    chat_of(together).approve()
    assert "Send(" in refusals[0] and paid == [1]

    chat = chat_of(in_turn)
    [later] = chat.answer(chat.say()[0])
    assert (chat.answer(later), paid) == ([], [1, 1, 2])


def test_approved_tool_that_pauses_fails_with_the_fix_and_leaves_nothing_pending(pay, paid, mode):
    delegate = gated(delegate_to(agent([pay], THREE[:1], checkpointer=None), mode))
    result = Chat(agent([delegate], [call("delegate", job="pay")]), mode).approve()
    assert 'effect = "allow"' in result.text
    assert (paid, open_requests()) == ([], [])


def test_new_message_cancels_what_a_sub_agent_waits_for(pay, paid, mode, policy):
    policy(allow("delegate"))
    delegate = delegate_to(agent([pay], THREE[:1], checkpointer=None), mode)
    chat = Chat(
        build_graph(Scripted(turns=[[call("delegate", job="pay")]]), [delegate], InMemorySaver()), mode
    )
    [asked] = chat.say()
    assert chat.say("Never mind.") == []
    assert (paid, status_of(asked)) == ([], "cancelled")


def test_allowed_tool_may_call_a_gated_one_directly(pay, paid, mode, policy):
    policy(allow("checkout"))

    @tool
    def checkout() -> str:
        """Check out."""
        return pay.invoke({"amount": 1})

    chat = Chat(build_graph(Scripted(turns=[[call("checkout")]]), [checkout], InMemorySaver()), mode)
    assert chat.approve().text == "paid 1"
    assert paid == [1]


def test_allowed_tool_may_interrupt_by_itself(mode, policy):
    policy(allow("colour"))

    @tool
    def colour() -> str:
        """Ask for a colour."""
        return interrupt("Which?")

    chat = Chat(build_graph(Scripted(turns=[[call("colour")]]), [colour], InMemorySaver()), mode)
    assert chat.approve(decision="red").text == "red"


@pytest.mark.parametrize("raised", [False, True])
def test_hand_off_to_the_parent_graph_is_repeated_on_replay_without_the_effect(paid, raised):
    hand_off = Command(graph=Command.PARENT, goto="billing")
    inner = (
        StateGraph(MessagesState).add_node("leave", lambda state: hand_off).add_edge(START, "leave").compile()
    )

    @gated
    @tool
    def transfer(runtime: ToolRuntime):
        """Transfer."""
        paid.append(1)
        return inner.invoke({"messages": []}) if raised else hand_off

    def billing(state):
        return {"messages": [ToolMessage("billing", tool_call_id="call-1")]}

    graph = StateGraph(MessagesState).add_node(billing)
    if raised:
        graph.add_node("tools", ToolNode([transfer]))
    else:
        graph.add_node("tools", agent([transfer], [call("transfer")], checkpointer=None))
    chat = Chat(graph.add_edge(START, "tools").compile(InMemorySaver()))
    history = [("user", "Go."), *([AIMessage("", tool_calls=[call("transfer")])] if raised else [])]
    chat.answer(*chat.send({"messages": history}))
    assert chat.results[-1].text == "billing"
    if raised:
        chat.replay_tools()
        assert chat.results[-1].text == "billing"
    assert paid == [1]


def test_decision_made_elsewhere_is_carried_out_by_a_run_with_no_input(pay, paid, mode):
    chat = Chat(agent([pay], THREE[:1]), mode)
    [asked] = chat.say()
    Signoff().ledger.decide(LOCAL, [Answer(asked.value["request_id"], APPROVE)], "api")
    assert paid == []
    assert chat.send(None) == []
    assert paid == [1]


def test_sub_agent_that_keeps_no_checkpoints_asks_again_and_runs_nothing(pay, paid, mode):
    delegate = delegate_to(agent([pay], THREE[:1], checkpointer=False), mode)
    chat = Chat(agent([delegate], [call("delegate", job="pay")]), mode)
    chat.answer(*chat.say())
    chat.send(None)
    assert (paid, len(chat.waiting)) == ([], 1)
