"""`SIGNOFF_TOOLS`, `SIGNOFF_SAMPLE_TOOLS` and the file in `SIGNOFF_MCP_CONFIG`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from agent import build_graph
from agent.tools import configured_tools
from signoff.errors import SetupError
from signoff.settings import load_settings
from signoff.tools.mcp import check_servers
from signoff.tools.mcp_config import read_config
from tests.harness import Server, clean_env
from tests.own_tools.driver import Chat
from tests.own_tools.notes import SECRET, SILENT, lines, write_config


def source(*names):
    body = '@tool\ndef {0}():\n    """Do it."""\n    with open("effects", "a") as f: print("{0}", file=f)\n'
    return "from langchain_core.tools import tool\n" + "".join(map(body.format, names))


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes files, sets SIGNOFF_TOOLS, and returns the names of the tools beside `ask_human`."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("SIGNOFF_SAMPLE_TOOLS", "false")

    def use(setting, files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        monkeypatch.setenv("SIGNOFF_TOOLS", setting)
        return [tool.name for tool in configured_tools(load_settings()) if tool.name != "ask_human"]

    yield use
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def test_files_and_modules_join_the_agent_under_the_policy(load):
    files = {"my tools/工具.py": source("one"), "ops/__init__.py": "", "ops/db.py": source("two")}
    assert load(" my tools/工具.py , ops.db,", files) == ["one", "two"]
    chat = Chat(build_graph(checkpointer=InMemorySaver()))
    [asked] = chat.say("two")
    assert lines(Path("effects")) == []
    chat.answer(asked)
    assert lines(Path("effects")) == ["two"]


def test_sample_tools_are_there_unless_left_out(load, monkeypatch):
    assert load("", {}) == []
    monkeypatch.delenv("SIGNOFF_SAMPLE_TOOLS")
    assert {"send_email", "one"} <= set(load("mine.py", {"mine.py": source("one")}))


@pytest.mark.parametrize(
    ("rest", "names"),
    [
        ("__all__ = ['two']", ["two"]),
        ("_hidden = one; del one", ["two"]),
        ("TOOLS = [one, two]; del two", ["one", "two"]),
        ("from agent import gated; safe = gated(one, summary='One')", ["two", "one"]),
        ("from signoff.tools.questions import ask_human", ["one", "two"]),
        ("from agent.tools.mail import send_email", ["one", "two", "send_email"]),
    ],
)
def test_module_decides_which_tools_it_offers(load, rest, names):
    assert load("mine.py", {"mine.py": source("one", "two") + rest}) == names


def test_file_that_its_neighbour_imports_is_loaded_once(load):
    files = {"lib/first.py": source("one") + "from second import two", "lib/second.py": source("two")}
    assert load("lib/first.py,lib/second.py,lib/first.py", files) == ["one", "two"]


def test_file_named_like_an_installed_module_hides_nothing(load):
    assert load("email.py", {"email.py": source("one")}) == ["one"]
    assert hasattr(__import__("email"), "message_from_bytes")


@pytest.mark.parametrize(
    ("setting", "text", "cause"),
    [
        ("gone.py", "", "gone.py: FileNotFoundError"),
        ("gone", "", "No module named 'gone'"),
        ("mine.py", "def (", r"SyntaxError.*line 1"),
        ("mine.py", "import no_such_package", "no_such_package"),
        ("mine.py", "raise SystemExit('no key')", "SystemExit: no key"),
        ("mine.py", "def plain(): ...", "Decorate functions with @tool"),
        ("mine.py", source("send_email"), "send_email.*SIGNOFF_SAMPLE_TOOLS=false"),
    ],
)
def test_bad_tools_stop_start_up_with_the_cause(load, monkeypatch, setting, text, cause):
    monkeypatch.delenv("SIGNOFF_SAMPLE_TOOLS")
    with pytest.raises(SetupError, match=cause):
        load(setting, {"mine.py": text})


def test_failed_import_stops_the_real_server(tmp_path):
    (tmp_path / "mine.py").write_text("import no_such_package")
    server = Server(tmp_path, SIGNOFF_TOOLS="mine.py")
    assert "SIGNOFF_TOOLS: cannot import mine.py: ModuleNotFoundError" in server.refusal()
    assert server.process.returncode != 0


def test_files_of_other_clients_are_read_as_they_are(tmp_path, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "shell")
    (tmp_path / ".env").write_text("FROM_FILE=file")
    servers = {
        "local": {
            "command": " uvx ",
            "args": ["--port", 80, "${FROM_SHELL}"],
            "env": {"A": "${env:FROM_FILE}", "B": "${UNSET_HERE:-fallback}", "C": True},
            "cwd": None,
            "disabled": False,
            "autoApprove": ["everything"],
        },
        "web": {"type": "streamableHttp", "serverUrl": "http://127.0.0.1:1/mcp"},
        "off": {"disabled": True, "command": "${UNSET_HERE}"},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"servers": servers}), encoding="utf-8-sig")
    local, web = read_config(tmp_path / "mcp.json").values()
    assert (local.command, local.args) == ("uvx", ["--port", "80", "shell"])
    assert local.env == {"A": "file", "B": "fallback", "C": "true"}
    assert (web.type, web.url) == ("http", "http://127.0.0.1:1/mcp")


@pytest.mark.parametrize("folder", ["work/.vscode", "work/.cursor", "elsewhere"])
def test_an_editors_variables_and_env_file_are_understood(tmp_path, monkeypatch, folder):
    monkeypatch.setenv("HOME", "/home/ann")
    workspace = tmp_path if folder == "elsewhere" else tmp_path / "work"
    (tmp_path / folder).mkdir(parents=True)
    (workspace / "keys.env").write_text("A=file\nB=file", encoding="utf-8-sig")
    entry = {
        "command": "${userHome}${/}bin${pathSeparator}run",
        "args": ["${workspaceFolder}", "${workspaceFolderBasename}"],
        "envFile": "${workspaceFolder}/keys.env",
        "env": {"B": "own"},
        "gallery": True,
    }
    [server] = read_config(Path(write_config(tmp_path / folder, a=entry))).values()
    assert (server.command, server.args) == ("/home/ann/bin/run", [str(workspace), workspace.name])
    assert server.env == {"A": "file", "B": "own"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "not valid JSON"),
        (b'{"mcpServers": {},\n}', "trailing commas.*line 2"),
        ("{}".encode("utf-16"), "Save it as UTF-8"),
        (b"[]", 'expected {"mcpServers"'),
        (b'{"mcpServers": {"a": {}, "a": {}}}', '"a" appears twice'),
        (SECRET, "server a: must be an object"),
        ({}, 'server a: needs either "command" or "url"'),
        ({"command": "x", "Args": [SECRET]}, "Args: unknown key"),
        ({"command": "x", "args": SECRET}, "args: must be a list"),
        ({"command": "x", "disabled": "true"}, "disabled must be true or false"),
        ({"command": "x", "type": "http"}, 'needs "url"'),
        ({"command": "x", "env": {"KEY": "${UNSET_HERE}"}}, "env.KEY: the variable UNSET_HERE is not set"),
        ({"command": "x", "env": {"KEY": "${input:key}"}}, "only an editor can ask for input:key"),
        ({"command": "x", "envFile": "gone.env"}, "envFile: No such file"),
        ({"url": f"http://me:{SECRET}"}, "url: must be an http"),
        ({"url": "http://127.0.0.1:1", "headers": {"Key": f"Bearer\u00a0{SECRET}"}}, "Key holds.*not ASCII"),
    ],
)
def test_bad_mcp_file_stops_start_up_with_the_cause_and_no_secret(tmp_path, monkeypatch, content, cause):
    if isinstance(content, bytes):
        (tmp_path / "mcp.json").write_bytes(content)
    elif content is not None:
        write_config(tmp_path, a=content)
    monkeypatch.setenv("SIGNOFF_MCP_CONFIG", "mcp.json")
    for start in (configured_tools, check_servers):
        with pytest.raises(SetupError, match=f"mcp.json: .*{cause}") as error:
            start(load_settings())
        assert SECRET not in str(error.value)


def test_without_the_extra_only_mcp_is_missing_and_the_error_names_it(tmp_path):
    script = """
import os, sys
sys.modules.update(mcp=None, fastmcp=None, langchain=None)
from agent import build_graph
build_graph()
print("built")
os.environ["SIGNOFF_MCP_CONFIG"] = "mcp.json"
build_graph()
"""
    write_config(tmp_path, a=SILENT)
    done = subprocess.run([sys.executable, "-c", script], env=clean_env(), capture_output=True, text=True)
    assert done.stdout == "built\n"
    assert "signoff[mcp]" in done.stderr.splitlines()[-1]
