"""What only the Python client has: frameworks' context arguments, its connections, and its two names."""

import asyncio
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated
from uuid import uuid4

import fastmcp
import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from mcp.server.mcpserver import Context
from pydantic import BaseModel, SecretStr

import signoff
import signoff.client
import signoff_client
from signoff_client import Client, Diff, SignoffError
from tests.callers.steps import pending
from tests.clients.harness import Proxy
from tests.harness import APPROVE, edit, until


@pytest.fixture
def client(server, account):
    return Client(server.url, account.token)


def sent(account):
    [request] = account.calls()
    return request["args"], list(request["args_schema"]["properties"])


def test_both_names_give_the_same_classes():
    for name in signoff_client.__all__:
        other = signoff.client if name in signoff.client.__all__ else signoff
        assert getattr(signoff_client, name) is getattr(other, name)
    assert issubclass(signoff_client.Unknown, signoff.OutcomeUnknown)
    assert issubclass(signoff_client.Rejected, signoff.SignoffError)


def test_the_package_loads_httpx_and_pydantic_only_for_a_client():
    code = "import sys, signoff_client.steps; sys.exit(bool({'httpx', 'pydantic'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_ignored_argument_is_passed_on_and_never_sent_or_looked_up(client, account):
    @client.gated(ignore=["lock"], description="With {lock.__class__.__name__}")
    def look(lock: "OnlyForTypeCheckers", amount: int):  # noqa: F821
        return lock.is_set(), amount

    assert look(threading.Event(), 5) == (False, 5)
    assert sent(account) == ({"amount": 5}, ["amount"])
    assert account.calls()[0]["caller_says"] == {"description": "With Event"}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"ignore": ["amonut"]}, "ignore names amonut, which is no argument"),
        ({"ignore": "amount", "secret": "amount"}, "secret names amount"),
        ({"refusals": "retrun"}, "refusals is"),
    ],
)
def test_a_misspelt_option_is_refused(options, said):
    with pytest.raises(SignoffError, match=said):
        Client("http://signoff.invalid").gated(lambda amount: None, **options)


def test_langchain_passes_its_runtime_and_its_configuration(client, account):
    @tool
    @client.gated(key="{runtime.tool_call_id}", end_user="{config[configurable][user]}")
    def look(amount: int, runtime: ToolRuntime, config: RunnableConfig) -> str:
        """Look."""
        return f"{amount} in {runtime.tool_call_id}"

    graph = StateGraph(MessagesState).add_node("tools", ToolNode([look])).add_edge(START, "tools").compile()
    asks = {"role": "ai", "content": "", "tool_calls": [{"name": "look", "args": {"amount": 5}, "id": "c1"}]}
    state = graph.invoke({"messages": [asks]}, {"configurable": {"user": "ada"}})
    assert (state["messages"][-1].content, account.calls()[0]["for"]) == ("5 in c1", "ada")
    assert sent(account) == ({"amount": 5}, ["amount"])


async def test_fastmcp_passes_its_context(client, account):
    shop = fastmcp.FastMCP("shop")

    @shop.tool
    @client.gated
    async def look(amount: int, ctx: fastmcp.Context) -> str:
        return f"{amount} at {ctx.fastmcp.name}"

    async with fastmcp.Client(shop) as connected:
        assert (await connected.call_tool("look", {"amount": 5})).data == "5 at shop"
    assert sent(account) == ({"amount": 5}, ["amount"])


def test_a_context_is_known_by_its_class_and_not_by_its_name(client, account):
    Own = type("Context", (BaseModel,), {"__module__": __name__})

    @client.gated
    def look(ctx: Own, optional: Annotated[Context | None, "note"] = None): ...

    look(Own())
    assert sent(account) == ({"ctx": {}}, ["ctx"])


def test_an_edit_keeps_a_secret_from_the_model_and_gives_it_to_the_facts(server, client, account):
    read = []

    def facts(args):
        read.append((args["pin"].get_secret_value(), args["amount"]))
        return {"note": Diff("open\n", "paid\n")}

    @client.gated(refusals="return", facts=facts, subject=lambda args: [f"till:{account.token[-8:]}"])
    def pay(pin: SecretStr, amount: int) -> int:
        return amount

    with ThreadPoolExecutor() as pool:
        result = pool.submit(pay, SecretStr("pin-7391"), 5)
        request = pending(account)
        server.rita.decide(request["id"], edit("pay", amount=7)).raise_for_status()
        told = result.result(120)
    assert '"amount": 7' in told and told.endswith("returned: 7") and "pin-7391" not in told
    assert (read[0], read[-1]) == (("pin-7391", 5), ("pin-7391", 7))
    assert request["caller_says"]["facts"]["note"]["added"] == 1


def test_facts_that_cannot_be_read_again_stop_the_call(server, client, account):
    balances, ran = [100], []
    pay = client.gated(
        lambda: ran.append(1), name="pay", subject="till", facts=lambda _: {"n": balances.pop()}
    )
    with ThreadPoolExecutor() as pool:
        result = pool.submit(pay)
        request = server.rita.decide(pending(account)["id"], APPROVE).json()
        assert isinstance(result.exception(120), IndexError)
    assert account.reaches(request["id"], "cancelled") and ran == []


@pytest.mark.parametrize("trusted", [True])
@pytest.mark.parametrize("overtaken", [1, 2], ids=["at the opening", "at the claim too"])
def test_facts_are_read_again_if_a_call_of_the_same_client_overtakes_them(client, overtaken):
    subject, balances = uuid4().hex, []
    deposit = client.gated(lambda: None, name="look", subject=subject)

    def facts(args):
        balances.append(100)
        if len(balances) <= overtaken:
            deposit()
        return {"balance": 100}

    assert (
        client.gated(lambda amount: len(balances), name="withdraw", subject=subject, facts=facts)(5)
        == overtaken + 1
    )


def test_an_edit_moves_the_call_to_its_new_subject(server, account):
    old, new, may_end = uuid4().hex, uuid4().hex, threading.Event()
    with Proxy(server.url) as proxy, ThreadPoolExecutor() as pool:
        client = Client(proxy.url, account.token)
        pay = client.gated(
            lambda order: may_end.is_set(), name="pay", subject="{order}", facts=lambda _: {"n": 1}
        )
        try:
            pool.submit(client.gated(lambda: may_end.wait(), name="look", subject=new))
            until(lambda: proxy.seen)
            result = pool.submit(pay, old)
            server.rita.decide(pending(account)["id"], edit("pay", order=new)).raise_for_status()
            until(lambda: "claim" in proxy.messages)
            assert ("claim", 200) not in proxy.seen
        finally:
            may_end.set()
        assert result.result(120) is True


def test_a_refusal_inside_the_function_is_its_failure(client, account):
    wipe = client.gated(lambda: None, name="wipe")
    with pytest.raises(signoff_client.Denied):
        client.gated(lambda: wipe(), name="look", refusals="return")()
    assert sorted(request["status"] for request in account.calls()) == ["denied", "failed"]


def test_calls_share_a_connection_and_each_event_loop_has_its_own(server, account, monkeypatch):
    with Proxy(server.url) as proxy:
        monkeypatch.setattr("signoff_client.http._KEEP_ALIVE", 600)  # a loaded machine may pause for longer
        client = Client(proxy.url, account.token)

        @client.gated(name="look")
        async def awaited(): ...

        async def twice():
            await awaited(), await awaited()

        look = client.gated(lambda: None, name="look")
        look(), look()
        assert proxy.connections == 1
        asyncio.run(twice()), asyncio.run(twice())
        assert proxy.connections == 3


def test_a_client_that_goes_just_before_its_event_loop_leaves_no_connection_open(server, account):
    async def look(): ...

    async def main():
        gated = Client(server.url, account.token).gated(look)
        await asyncio.gather(gated(), gated(), gated())
        del gated
        gc.collect()

    asyncio.run(main())
    gc.collect()  # an open one would warn


FORKS = """
import os, sys
import signoff_client.http
signoff_client.http._KEEP_ALIVE = 600
look = signoff_client.Client(*sys.argv[1:]).gated(lambda: None, name="look")
look()
if os.fork():
    os.wait()
look()
"""


def test_a_forked_process_leaves_its_parent_the_connection(server, account):
    with Proxy(server.url) as proxy:
        subprocess.run([sys.executable, "-c", FORKS, proxy.url, account.token], check=True, timeout=120)
        assert (proxy.connections, proxy.messages) == (2, ["open", "result"] * 3)
