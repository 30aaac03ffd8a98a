"""A thread's messages are stored once, and every checkpoint still reads as it was written."""

import random
import signal
import sqlite3
import subprocess
from contextlib import closing
from decimal import Decimal
from itertools import chain
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt
from typing_extensions import TypedDict

from agent import build_graph
from benchmarks.cycle import stored
from signoff import SignoffError
from signoff.checkpoints import MessageLogSaver, checkpointer
from tests.harness import APPROVE, ROOT, warm
from tests.inprocess import Chat, payments
from tests.scripted import call
from tests.storage.served import copies_on_sqlite

THREAD = {"configurable": {"thread_id": "t"}}
LONG = "词 word " * 500  # more than a checkpoint holds itself


def echo(saver, state=MessagesState):
    """A graph of a user's own."""

    def reply(state):
        last = state["messages"][-1]
        return {"messages": [AIMessage(f"Re: {last.text}", id=f"re-{last.id}")]}

    return StateGraph(state).add_node("reply", reply).add_edge(START, "reply").compile(saver)


def say(graph, text, config=THREAD):
    return graph.invoke({"messages": [HumanMessage(text)]}, config)["messages"]


def texts(graph, config=THREAD):
    return [message.text for message in graph.get_state(config).values["messages"]]


def copies(sqlite, text):
    return copies_on_sqlite(sqlite.conn, text)


@pytest.fixture
def sqlite():
    with SqliteSaver.from_conn_string("own.db") as saver:
        yield saver


@pytest.mark.system
def test_ten_times_the_turns_store_about_ten_times_the_bytes(sqlite, tmp_path):
    paid, pay = payments()
    graph, files = build_graph(tools=[pay], checkpointer=sqlite), ["own.db", ".signoff/signoff.db"]

    def turns(count, thread):
        config = {"configurable": {"thread_id": thread}}
        for _ in range(count):
            say(graph, "pay to=ann", config)
            graph.invoke(Command(resume=APPROVE), config)
        return stored(*files)

    empty, ten, hundred = turns(1, "first"), turns(10, "ten"), turns(100, "hundred")
    assert len(paid) == 111
    assert hundred - ten < 15 * (ten - empty)


async def test_every_checkpoint_reads_as_from_a_plain_checkpointer_whatever_is_done_to_a_thread(database):
    chance, plain = random.Random(3), echo(InMemorySaver())
    async with checkpointer() as one, checkpointer() as other:  # as two processes
        ours = [echo(one), echo(other)]
        for step in range(60):
            new = HumanMessage("x" * chance.choice([5, 900, 4000]), id=f"m{step}")
            kind = (
                chance.choice(["say"] * 6 + ["fork", "edit", "remove", "summary", "many"]) if step else "say"
            )
            where, which = chance.random(), chance.random()
            for graph in (plain, chance.choice(ours)):
                config = THREAD
                if kind == "fork":
                    ended = [one async for one in graph.aget_state_history(THREAD) if not one.next]
                    config = ended[int(where * len(ended))].config
                if kind in ("say", "fork"):
                    await graph.ainvoke({"messages": [new]}, config)
                    continue
                messages = (await graph.aget_state(THREAD)).values["messages"]
                id = messages[int(which * len(messages))].id
                change = {
                    "edit": [HumanMessage("edited", id=id)],
                    "remove": [RemoveMessage(id), new],
                    "summary": [RemoveMessage(REMOVE_ALL_MESSAGES), new, *messages[-3:]],
                    "many": [HumanMessage(str(n), id=f"m{step}-{n}") for n in range(40)],
                }
                await graph.aupdate_state(THREAD, {"messages": change[kind]}, "reply")
        await one.acopy_thread("t", "copy")
        await one.adelete_thread("t")

        async def history(graph, thread, **options):
            config = {"configurable": {"thread_id": thread}}
            return [(one.values, one.next) async for one in graph.aget_state_history(config, **options)]

        expected = await history(plain, "t")
        assert len(expected) > 100
        assert await history(ours[1], "copy") == expected
        assert await history(ours[1], "copy", limit=3) == expected[:3]
        assert await history(ours[1], "t") == []


@pytest.mark.parametrize("amount", [2, 1.0, True])
def test_a_stored_message_that_is_changed_in_place_counts_only_once_it_is_written(sqlite, amount):
    graph = echo(MessageLogSaver(sqlite))
    graph.update_state(THREAD, {"messages": [AIMessage(LONG, tool_calls=[call("pay", amount=1)])]}, "reply")

    def stored_amount():
        return repr(graph.get_state(THREAD).values["messages"][0].tool_calls[0]["args"]["amount"])

    [message] = graph.get_state(THREAD).values["messages"]
    message.tool_calls[0]["args"]["amount"] = amount
    assert stored_amount() == "1"
    graph.update_state(THREAD, {"messages": [message]}, "reply")
    assert stored_amount() == repr(amount)


def test_a_message_with_more_than_plain_data_is_stored_once_too(sqlite):
    graph = echo(MessageLogSaver(sqlite))
    graph.invoke({"messages": [ToolMessage("", tool_call_id="1", artifact=[Decimal("1.5"), LONG])]}, THREAD)
    for _ in range(5):
        assert say(graph, "Hi")[0].artifact == [Decimal("1.5"), LONG]
    assert copies(sqlite, LONG) == 3  # the run's input, its write, and the log


def test_a_thread_that_another_process_deleted_starts_afresh(sqlite):
    graph, first = echo(MessageLogSaver(sqlite)), {"messages": [HumanMessage(LONG, id="same")]}
    graph.invoke(first, THREAD)
    sqlite.delete_thread("t")
    graph.invoke(first, THREAD)
    assert texts(echo(MessageLogSaver(sqlite))) == [LONG, f"Re: {LONG}"]


def test_a_failure_to_store_messages_leaves_no_checkpoint_that_names_them(sqlite):
    graph = echo(MessageLogSaver(sqlite))
    say(graph, LONG)
    sqlite.conn.execute(
        "CREATE TRIGGER full BEFORE INSERT ON writes WHEN NEW.channel = 'signoff_log' "
        "BEGIN SELECT RAISE(FAIL, 'disk full'); END"
    )
    with pytest.raises(sqlite3.IntegrityError, match="disk full"):
        graph.invoke({"messages": [HumanMessage(LONG)]}, THREAD, durability="sync")
    sqlite.conn.execute("DROP TRIGGER full")
    graph.invoke(None, THREAD)
    assert texts(echo(MessageLogSaver(sqlite))) == [LONG, f"Re: {LONG}"] * 2


KILLED = """
import asyncio, os, signal, sys
sys.path.insert(0, sys.argv[1])
from tests.storage.test_log import LONG, THREAD, checkpointer, echo

async def main():
    async with checkpointer() as log:
        write = log.saver.aput_writes

        async def write_and_die(config, writes, *rest, **options):
            await write(config, writes, *rest, **options)
            if writes[0][0] == "signoff_log":
                os.kill(os.getpid(), signal.SIGKILL)

        log.saver.aput_writes = write_and_die
        await echo(log).ainvoke({"messages": [("user", LONG + "2")]}, THREAD, durability="sync")

asyncio.run(main())
"""


async def test_a_kill_between_the_log_and_its_checkpoint_loses_and_repeats_nothing(database):
    async with checkpointer() as saver:
        await echo(saver).ainvoke({"messages": [HumanMessage(LONG)]}, THREAD)
        assert subprocess.run([warm("python"), "-c", KILLED, ROOT]).returncode == -signal.SIGKILL
        await echo(saver).ainvoke(None, THREAD)
    assert await stored_texts() == [LONG, f"Re: {LONG}", f"{LONG}2", f"Re: {LONG}2"]


async def stored_texts():
    """As a process reads them that remembers nothing."""
    async with checkpointer() as saver:
        return [message.text for message in (await echo(saver).aget_state(THREAD)).values["messages"]]


async def test_rolling_back_a_run_keeps_the_messages_of_the_others(database):
    async with checkpointer() as saver:
        for run in "123":
            config = {**THREAD, "metadata": {"run_id": run}}
            await echo(saver).ainvoke({"messages": [HumanMessage(LONG + run)]}, config)
        await saver.adelete_for_runs(["1", "3"])  # the first began the log
        await echo(saver).ainvoke({"messages": [HumanMessage(LONG + "4")]}, THREAD)
    assert (await stored_texts())[::2] == [LONG + run for run in "124"]


@pytest.mark.system
async def test_pruning_to_the_latest_checkpoint_keeps_every_message(postgres, monkeypatch):
    monkeypatch.setenv("SIGNOFF_DATABASE_URL", postgres.new_database())
    async with checkpointer() as saver:
        for number in "123":
            await echo(saver).ainvoke({"messages": [HumanMessage(LONG + number)]}, THREAD)
        await saver.aprune(["t"], strategy="keep_latest")
        assert len([one async for one in saver.alist(THREAD)]) == 1
    assert (await stored_texts())[::2] == [LONG + number for number in "123"]


@pytest.mark.parametrize("own_history", [None, True])
async def test_a_sub_graph_that_paused_goes_on_in_another_process_and_in_a_copy(database, own_history):
    def ask(state):
        return {"messages": [AIMessage(interrupt(len(state["messages"])))]}

    def nested(saver):
        inner = StateGraph(MessagesState).add_sequence([("echo", echo(None)), ask]).add_edge(START, "echo")
        outer = StateGraph(MessagesState).add_node("inner", inner.compile(own_history))
        return outer.add_edge(START, "inner").compile(saver)

    async with checkpointer() as saver:
        await nested(saver).ainvoke({"messages": [HumanMessage(LONG)]}, THREAD)
        await saver.acopy_thread("t", "copy")
    for thread in ("t", "copy"):
        async with checkpointer() as saver:
            config = {"configurable": {"thread_id": thread}}
            [task] = (await nested(saver).aget_state(config, subgraphs=True)).tasks
            assert [message.text for message in task.state.values["messages"]] == [LONG, f"Re: {LONG}"]
            done = await nested(saver).ainvoke(Command(resume="Yes"), config)
            assert [message.text for message in done["messages"]] == [LONG, f"Re: {LONG}", "Yes"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_later_runs_do_not_store_a_message_again(sqlite, durability):
    graph, counts = echo(MessageLogSaver(sqlite)), set()
    for number in range(4):
        graph.invoke({"messages": [HumanMessage(f"<{number}> {LONG}")]}, THREAD, durability=durability)
        counts.add(copies(sqlite, "<0>"))
    assert len(counts) == 1
    assert len(texts(echo(MessageLogSaver(sqlite)))) == 8


def store(saver, messages, parent=THREAD):
    checkpoint = {**empty_checkpoint(), "channel_values": {"messages": messages}}
    return saver.put({"configurable": {"checkpoint_ns": "", **parent["configurable"]}}, checkpoint, {}, {})


def test_a_message_that_a_node_shortens_while_it_is_being_stored_is_still_read(sqlite, monkeypatch):
    parent, message, read = store(sqlite, []), HumanMessage(LONG), sqlite.get_tuple

    def shorten_and_read(config):
        message.content = "Short"
        return read(config)

    monkeypatch.setattr(sqlite, "get_tuple", shorten_and_read)
    store(saver := MessageLogSaver(sqlite), [message], parent)
    assert saver.get(THREAD)["channel_values"]["messages"] == [message]


def test_a_change_that_a_node_makes_while_a_message_is_being_stored_reaches_the_next_checkpoint(sqlite):
    message = HumanMessage(LONG)

    class Overtaken(JsonPlusSerializer):
        def dumps_typed(self, value):
            dumped, message.content = super().dumps_typed(value), f"{LONG}, changed"
            return dumped

    sqlite.serde = Overtaken()
    saver = MessageLogSaver(sqlite)
    store(saver, [message], store(saver, [message]))
    assert MessageLogSaver(sqlite).get(THREAD)["channel_values"]["messages"] == [message]


def test_every_method_of_a_checkpointer_is_passed_on():
    """One that LangGraph adds would otherwise run the base class's version, and miss the real one."""
    public = {name for name in vars(BaseCheckpointSaver) if not name.startswith("_")}
    assert public - vars(MessageLogSaver).keys() == {"get", "aget", "serde"}  # the two call get_tuple


def test_missing_messages_are_an_error_and_never_a_shorter_conversation(sqlite):
    say(echo(MessageLogSaver(sqlite)), LONG)
    with closing(sqlite3.connect("own.db")) as connection, connection:
        connection.execute(
            "DELETE FROM writes WHERE rowid = (SELECT min(rowid) FROM writes WHERE channel = 'signoff_log')"
        )
    with pytest.raises(SignoffError, match="messages are missing"):
        texts(echo(MessageLogSaver(sqlite)))


def test_a_long_thread_that_was_stored_whole_goes_on_and_keeps_its_history(sqlite):
    whole, graph = echo(sqlite), echo(MessageLogSaver(sqlite))
    for _ in range(3):
        say(whole, LONG)
    before = [one.values for one in whole.get_state_history(THREAD)]
    assert len(say(graph, "Hi")) == 8
    assert [one.values for one in graph.get_state_history(THREAD)][3:] == before


def test_a_graph_can_change_to_a_delta_channel_later(sqlite):
    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(lambda old, writes: add_messages(old, [*chain(*writes)]))]

    say(echo(MessageLogSaver(sqlite)), LONG)
    say(graph := echo(MessageLogSaver(sqlite), State), "Hi")
    assert texts(graph) == [LONG, f"Re: {LONG}", "Hi", "Re: Hi"]


def test_a_new_message_closes_a_call_that_is_already_in_the_log():
    paid, pay = payments()
    chat = Chat(AIMessage(LONG, tool_calls=[call("pay", to="ann")]), tools=[pay])
    [asked] = chat.say()
    chat.say(LONG)
    chat.reload()
    assert [message.type for message in chat.messages] == ["human", "ai", "tool", "human", "ai"]
    assert (chat.request(asked).status, paid) == ("cancelled", [])


def test_a_checkpointer_of_another_make_is_used_as_it_is():
    class Expiring(BaseCheckpointSaver):
        pass

    assert build_graph(tools=[], checkpointer=(saver := Expiring())).checkpointer is saver
