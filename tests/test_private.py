"""The platform's private names that Signoff uses. An upgrade that changes one fails here first."""

import subprocess
import sys
from importlib.metadata import version

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from langgraph_sdk import Auth

from signoff.langgraph import private
from tests.harness import clean_env


def test_a_tasks_config_has_the_keys_that_the_gate_reads():
    seen = []

    def node(state):
        seen.append(get_config())
        interrupt("?")

    graph = StateGraph(MessagesState).add_node(node)
    graph = graph.add_conditional_edges(START, lambda state: [Send("node", state)]).compile(
        saver := InMemorySaver()
    )
    config = {"configurable": {"thread_id": "t"}}
    [asked] = graph.invoke({"messages": []}, config, context={"a": 1})["__interrupt__"]
    graph.invoke(Command(resume={asked.id: 1}), config)

    first, second = (one["configurable"] for one in seen)
    assert (first[private.CHECKPOINTER], first[private.RUNTIME].context) == (saver, {"a": 1})
    assert second[private.RESUME_MAP] == {asked.id: 1}
    assert seen[0]["metadata"]["langgraph_path"][0] == private.PUSHED


def test_an_auths_handlers_are_found_most_specific_first():
    auth = Auth()
    handlers = []
    for register in (auth.on, auth.on.threads, auth.on.threads.create):

        async def handler(ctx, value): ...

        register(handler)
        handlers.append(handler)
    asked = [("crons", "read"), ("threads", "read"), ("threads", "create")]
    assert [private.handler_of(auth, *pair) for pair in asked] == handlers
    assert private.authenticator_of(auth) is None
    assert auth.authenticate(handler) is private.authenticator_of(auth)


# In a process of its own, because the dev server reads its settings as it is imported.
QUEUE = """
import asyncio, inspect, sys
from langgraph_runtime_inmem import _persistence, ops
from langgraph_api import stream
from signoff.langgraph import private

assert "asyncio.sleep(0.5)" in inspect.getsource(ops.Runs.next)
assert list(inspect.signature(ops.Runs.next).parameters) == ["wait", "limit"]
assert private.CONTEXT_GIVEN in inspect.getsource(stream)
assert _persistence._flush_thread[1].is_alive() and not private.revive_saver()

async def main():
    before = ops.Runs.next
    assert private.adapt_dev_server(wake_queue=False) and ops.Runs.next is before
    assert private.adapt_dev_server(wake_queue=True) and ops.Runs.next is not before

asyncio.run(main())
"""


def test_the_installed_dev_server_is_one_whose_queue_is_woken_unless_the_setting_says_no():
    assert version("langgraph-runtime-inmem").startswith(private.TESTED_RUNTIME)
    env = clean_env(DATABASE_URI=":memory:", REDIS_URI="fake", LANGGRAPH_RUNTIME_EDITION="inmem")
    ran = subprocess.run([sys.executable, "-c", QUEUE], env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_another_version_gets_one_line_in_the_log_and_is_left_alone(monkeypatch, caplog):
    monkeypatch.setattr(private, "TESTED_RUNTIME", "0.1.")
    assert private.adapt_dev_server(wake_queue=True) is False
    [line] = caplog.messages
    assert "leaves it as it is" in line and "langgraph_runtime_inmem.ops" not in sys.modules
