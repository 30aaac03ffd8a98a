"""No ledger, tool registry or setting lives at the level of a module."""

import subprocess
import sys
import tomllib

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from agent import build_graph
from signoff import Signoff
from signoff.core.request import LOCAL
from signoff.errors import Invalid
from signoff.ledger.ledger import Answer
from signoff.settings import Settings
from tests.harness import ROOT, clean_env, edit
from tests.own_tools.driver import Chat
from tests.scripted import Scripted, call


def deployment(folder, policy):
    folder.mkdir()
    (folder / "policy.toml").write_text(policy)
    return Signoff(Settings(data_dir=folder, policy=folder / "policy.toml"))


def test_two_deployments_in_one_process_share_no_tool_policy_or_ledger(tmp_path):
    paid = []

    @tool("pay")
    def in_euros(euros: int) -> str:
        """Pay."""
        paid.append(("euros", euros))

    @tool("pay")
    def in_yen(yen: int) -> str:
        """Pay."""
        paid.append(("yen", yen))

    one = deployment(tmp_path / "one", '[[rule]]\ntool = "pay"\nrisk = "low"')
    other = deployment(tmp_path / "other", '[[rule]]\ntool = "pay"\nrisk = "high"')
    chats = [
        Chat(build_graph(Scripted(turns=[[call("pay", **args)]]), [pay], InMemorySaver(), signoff=signoff))
        for signoff, pay, args in ((one, in_euros, {"euros": 1}), (other, in_yen, {"yen": 1}))
    ]
    first, second = (chat.say()[0].value for chat in chats)
    assert (first["risk"], second["risk"], one.ledger.find(second["request_id"])) == ("low", "high", None)

    with pytest.raises(Invalid, match="the tool takes euros"):
        one.ledger.decide(LOCAL, [Answer(first["request_id"], edit("pay", yen=2))], "test")
    one.ledger.decide(LOCAL, [Answer(first["request_id"], edit("pay", euros=2))], "test")
    assert [len(chat.send(None)) for chat in chats] == [0, 1]
    assert paid == [("euros", 2)]


def test_each_deployment_has_a_shop_of_its_own(tmp_path):
    def refunded(signoff, prompt):
        chat = Chat(build_graph(checkpointer=InMemorySaver(), signoff=signoff))
        chat.say(prompt)
        chat.say("lookup_order order_id=o-1")
        return chat.results[-1].text

    one, other = (deployment(tmp_path / name, 'default = "allow"') for name in "ab")
    assert '"refunded": "5.00"' in refunded(one, "refund_order order_id=o-1 amount=5 reason=x")
    assert '"refunded": "0.00"' in refunded(other, "Hello")


IMPORT_EVERYTHING = """
import importlib, os, pkgutil, threading, warnings, signoff
warnings.simplefilter("ignore")
for module in pkgutil.walk_packages(signoff.__path__, "signoff."):
    if "migrations" not in module.name:
        importlib.import_module(module.name)
assert threading.active_count() == 1, threading.enumerate()
assert os.listdir() == []
import sys
assert not {"agent", "langgraph_api", "langgraph_runtime_inmem", "langchain_openai"} & sys.modules.keys()
"""


def test_importing_the_library_starts_no_thread_writes_no_file_and_loads_no_server():
    ran = subprocess.run(
        [sys.executable, "-c", IMPORT_EVERYTHING], env=clean_env(), capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr


def test_the_library_is_the_same_release_with_fewer_of_the_same_dependencies():
    whole, library = (
        tomllib.loads((ROOT / f / "pyproject.toml").read_text())["project"] for f in (".", "library")
    )
    assert library["version"] == whole["version"]
    assert set(library["dependencies"]) < set(whole["dependencies"])
