import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller

from tests.cli.conftest import TEAM_POLICY, refused
from tests.harness import ROOT, Server, free_port


def test_init_then_serve_gates_the_sample_tool(signoff, tmp_path):
    signoff("init")
    assert signoff("policy", "check", "--strict").exit_code == 0
    env = Path(".env")
    env.write_text(
        f"SIGNOFF_MAIL_FROM=me@example.org\n{env.read_text()}", encoding="utf-8-sig", newline="\r\n"
    )
    Path("agent.py").write_text("raise SystemExit('a file of the user hid the package')")

    with Server(tmp_path, packaged=True) as server:
        client = server.client()
        thread, _ = client.ask("add_note text=你好\nsend_email to=a@example.org subject=s body=b")
        assert not Path("notes.txt").exists()
        signoff("review", stdin="a\na\n", SIGNOFF_URL=server.url)
        client.answer(thread)
        assert client.answer(client.ask("read_notes")[0]).strip() == "你好"
        assert [mail["From"] for mail in server.mails()] == ["me@example.org"]
        printed = server.log.read_text()
    for words in (f"{server.url}/inbox", f"{server.url}/chat", f"baseUrl={server.url}", "offline model"):
        assert words in printed


def test_init_overwrites_nothing(signoff):
    Path(".env").write_text("MINE=1")
    Path("my_tools.py").symlink_to("elsewhere.py")
    assert "SIGNOFF_POLICY=policy.toml" in signoff("init").stdout
    Path("policy.toml").write_text("# mine")
    assert signoff("init").exit_code == 0
    assert (Path(".env").read_text(), Path("policy.toml").read_text()) == ("MINE=1", "# mine")
    assert not Path("elsewhere.py").exists()


def test_the_packaged_configuration_is_the_projects():
    project = json.loads((ROOT / "langgraph.json").read_text())
    del project["env"]  # `serve` loads it
    project["graphs"] = {
        name: path.removeprefix("./src/").replace(".py:", ":").replace("/", ".")
        for name, path in project["graphs"].items()
    }
    assert json.loads((files("agent") / "langgraph.json").read_text()) == project


@pytest.fixture
def serve(signoff):
    """Always on a busy port, so that it can never replace the test's process with a server."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        yield lambda *options, **env: signoff("serve", "--port", taken.getsockname()[1], *options, **env)


def test_serve_prints_no_address_for_a_busy_port(serve):
    result = serve()
    refused(result, "in use", "--port")
    assert result.stdout == ""


def test_serve_refuses_other_machines_under_local_auth(serve):
    refused(serve("--host", "0.0.0.0"), "SIGNOFF_AUTH=tokens")


@pytest.mark.parametrize(
    ("setting", "value", "words"),
    [
        ("SIGNOFF_AUTH", "token", "SIGNOFF_AUTH"),
        ("SIGNOFF_POLICY", "absent.toml", "absent.toml"),
        ("SIGNOFF_TOOLS", "broken.py", "two<U+000A>lines"),
        ("SIGNOFF_NOTIFY_URLS", "nonsense", "SIGNOFF_NOTIFY_URLS"),
        ("SIGNOFF_MCP_CONFIG", "broken.py", "not valid JSON"),
        ("SIGNOFF_DATA_DIR", "damaged", "not a database"),
    ],
)
def test_a_bad_setup_stops_serve_with_one_line_and_doctor_finds_it(serve, signoff, setting, value, words):
    Path("broken.py").write_text("raise ValueError('two\\nlines')")
    Path("damaged").mkdir()
    Path("damaged/signoff.db").write_text("not SQLite " * 100)
    Path(".env").write_text(f"{setting}={value}")
    refused(serve(), words)
    examined = signoff("doctor")
    assert examined.exit_code == 1 and words in examined.output


@pytest.fixture
def model():
    """An endpoint that takes the key `right`, and quotes any other in its error."""

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            key = self.headers["authorization"]
            reply = {"choices": [{"index": 0, "message": {"role": "assistant", "content": "OK"}}]}
            self.send_response(200 if key == "Bearer right" else 400)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply if key == "Bearer right" else {"error": key}).encode())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def levels(result, level):
    return {found["check"] for found in json.loads(result.stdout) if found["level"] == level}


def test_doctor_passes_a_new_folder(signoff):
    signoff("init")
    result = signoff("doctor")
    assert result.exit_code == 0 and "add_note" in result.stdout
    assert {line.split()[0] for line in result.stdout.splitlines()} == {"ok"}


def test_doctor_passes_a_model_and_a_mail_server_that_answer(signoff, model):
    smtp = Controller(object(), hostname="127.0.0.1", port=free_port())
    smtp.start()
    try:
        settings = {"OPENAI_BASE_URL": model, "SIGNOFF_SMTP_URL": f"smtp://127.0.0.1:{smtp.port}"}
        result = signoff("doctor", OPENAI_API_KEY="right", **settings)
    finally:
        smtp.stop()
    assert result.exit_code == 0 and f"{smtp.port} answers" in result.stdout


def test_doctor_reports_every_broken_part_and_no_secret(signoff, model):
    closed = f"me:hunter2@127.0.0.1:{free_port()}"
    server = {"command": sys.executable, "args": ["-c", ""], "env": {"KEY": "hunter2"}}
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"quits": server}}))
    result = signoff(
        *("doctor", "--json"),
        OPENAI_BASE_URL=model,
        OPENAI_API_KEY="sk-hunter2",
        SIGNOFF_SMTP_URL=f"smtp://{closed}",
        SIGNOFF_DATABASE_URL=f"postgresql://{closed}/db",
        SIGNOFF_MCP_CONFIG="mcp.json",
    )
    assert result.exit_code == 1 and levels(result, "problem") == {"database", "mcp", "model", "mail"}
    assert "hunter2" not in result.output
    for words in ("SIGNOFF_DATABASE_URL", "SIGNOFF_SMTP_URL", "OPENAI_BASE_URL", "quits"):
        assert words in result.stdout


def test_doctor_says_when_the_accounts_cannot_meet_the_policy(signoff):
    def examine(auth):
        return signoff("doctor", "--json", SIGNOFF_POLICY=TEAM_POLICY, SIGNOFF_AUTH=auth)

    assert levels(examine("local"), "warning") == {"accounts"}
    assert levels(examine("tokens"), "problem") == {"accounts"}
    signoff("user", "add", "ada", "--role", "finance", "--role", "reviewer")
    assert levels(examine("tokens"), "warning") == {"accounts"}
    signoff("user", "add", "cy", "--role", "manager")
    assert levels(examine("tokens"), "warning") == set()
