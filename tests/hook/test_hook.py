"""The hook as a process, against a real server. `test_agents.py` has the agents themselves."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import httpx
import pytest
import trustme

from tests.harness import APPROVE, clean_env, edit, free_port
from tests.harness.client import TLS
from tests.hook.steps import AGENTS, HOOK, Session, all_of, statuses, waiting

each_agent = pytest.mark.parametrize("agent", AGENTS)


@pytest.fixture
def agent():
    return "claude-code"


@pytest.fixture
def session(agent, team, tmp_path):
    yield (session := Session(agent, team, tmp_path))
    for process in session.processes:
        with process:
            process.kill()


def decide(team, decision=APPROVE):
    [request] = waiting(team)
    return team.rita.decide(request["id"], decision).raise_for_status().json()


@contextmanager
def in_between(answer, tls=None):
    """A server on loopback. `answer` gets the method, path, headers and body. With None it hangs up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            if response := answer(self.command, self.path, dict(self.headers), body):
                self.send_response(response.status_code)
                self.send_header("location", response.headers.get("location", ""))
                self.end_headers()
                self.wfile.write(response.content)

        do_GET = do_POST

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def forward(team, method, path, headers, body):
    kept = {key: value for key, value in headers.items() if key != "Host"}
    return httpx.request(method, team.server.url + path, headers=kept, content=body, verify=TLS, timeout=90)


# Decisions


@each_agent
def test_an_allowed_call_takes_one_round_trip_before_it_runs_and_one_after(session, team):
    seen, trace = [], f"00-{'a' * 32}-{'b' * 16}-01"
    with in_between(lambda *message: seen.append(message) or forward(team, *message)) as url:
        call = session.before("echo allowed", SIGNOFF_URL=f" {url}/\r\n", TRACEPARENT=trace)
        assert call.answer().allows
        assert [(path, headers["Traceparent"]) for _, path, headers, _ in seen] == [("/api/calls", trace)]
        assert statuses(team) == ["running"]

        assert session.after(call, "hello", SIGNOFF_URL=url) == (0, {}, "")
    [request] = all_of(team)
    assert (len(seen), request["status"], session.tickets) == (2, "done", [])
    assert "hello" in request["result"] and request["thread_id"].endswith(session.id)


@each_agent
def test_the_model_is_told_why_a_call_is_denied_rejected_or_answered(session, team):
    answers = [session.before("echo forbidden").answer()]
    for kind in ("reject", "respond"):
        call = session.before("rm -r build")
        decide(team, {"type": kind, "message": f"I {kind}: use make clean"})
        answers.append(call.answer())

    for answer, why in zip(answers, ["Not on a Friday", "I reject: use", "I respond: use"], strict=True):
        assert answer.denies and why in answer.reason and why in json.dumps(answer.reply)
    assert session.tickets == []


@each_agent
def test_an_edit_is_applied_and_the_model_is_told_of_it(session, team):
    call = session.before("rm -r /")
    decide(team, edit(session.shell, command="rm -r build"))
    answer = call.answer()
    assert answer.allows and answer.new_input == {"command": "rm -r build"}

    later = session.after(call, more={"tool_input": answer.new_input})
    assert "A reviewer changed this call's arguments" in json.dumps([answer.reply, later.reply])
    assert statuses(team) == ["done"]


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch\n"])


@pytest.mark.parametrize("agent", ["codex"])
@pytest.mark.parametrize(
    ("tool", "command", "change"),
    [
        ("Bash", "rm -r build", {"cwd": "/elsewhere"}),
        ("apply_patch", patch("*** Delete File: a"), {"command": patch("*** Delete File: /elsewhere")}),
        ("mcp__files__delete", {"path": "a"}, {"path": "/elsewhere"}),
    ],
)
def test_an_edit_that_cannot_be_applied_is_the_reason_for_a_denial(session, team, tool, command, change):
    call = session.before(command, tool)
    decide(team, edit(tool, **change))
    answer = call.answer()
    assert answer.denies and "/elsewhere" in answer.reason
    assert (statuses(team), session.tickets) == (["failed"], [])


def test_a_yes_replaces_claude_codes_own_prompt_unless_it_is_only_observed_or_the_user_plans(session):
    def decision(*call):
        answer = session.before(*call).answer()
        assert answer.allows
        return answer.reply["hookSpecificOutput"].get("permissionDecision")

    assert (decision("echo allowed"), decision({"url": "x"}, "WebFetch")) == ("allow", None)
    assert decision("echo allowed", "Bash", {"permission_mode": "plan"}) is None


def test_a_grant_covers_its_session_and_folder_and_their_sub_agents(session, team, tmp_path):
    call = session.before("npm run build")
    decide(team, {**APPROVE, "grant": {"starts": {"command": "npm run build"}, "thread": True}})
    assert call.answer().allows

    helper = {"agent_id": "a1", "agent_type": "Explore"}
    assert session.before("npm run build -- -v", more=helper, wait=0).answer().allows
    said = all_of(team)[-1]["caller_says"]["description"]
    assert said == "npm run build -- -v · From Claude Code, by its sub-agent Explore"
    for elsewhere in ({"cwd": str(tmp_path)}, {"session_id": "another"}):
        assert session.before("npm run build", more=elsewhere, wait=0).answer().denies


# Joining, and using an approval once


@each_agent
def test_the_same_call_joins_its_request_and_uses_the_approval_once(session, team):
    for _ in range(2):
        answer = session.before("make deploy", wait=0).answer()
        assert answer.denies and "still pending" in answer.reason
    assert statuses(team) == ["pending"]
    decide(team)

    assert session.before("make deploy", more={"cwd": "/elsewhere"}, wait=0).answer().denies
    assert session.before("make deploy", wait=0).answer().allows
    assert session.before("make deploy", wait=0).answer().denies
    assert statuses(team) == ["running", "pending", "pending"]


def test_a_rejection_since_the_hook_gave_up_is_told_once(session, team):
    assert session.before("make deploy", wait=0).answer().denies
    decide(team, {"type": "reject", "message": "Not today"})

    assert "Not today" in session.before("make deploy", wait=0).answer().reason
    assert "still pending" in session.before("make deploy", wait=0).answer().reason
    assert statuses(team) == ["rejected", "pending"]


@pytest.mark.parametrize("agent", ["claude-code", "gemini"])
def test_two_identical_calls_at_once_need_an_approval_each(session, team):
    assert session.before("make deploy", wait=0).answer().denies
    calls = [session.before("make deploy") for _ in range(2)]
    one, other = waiting(team, 2)

    team.rita.decide(one["id"], APPROVE)
    team.rita.decide(other["id"], {"type": "reject"})
    answers = [call.answer() for call in calls]
    assert sorted(answer.allows for answer in answers) == [False, True]
    session.after(calls[answers[1].allows])
    assert (sorted(statuses(team)), session.tickets) == (["done", "rejected"], [])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_stopped_hook_denies_and_loses_no_decision(session, team, number):
    call = session.before("make deploy")
    waiting(team)
    call.process.send_signal(number)
    answer = call.answer()
    assert answer.code == -number if number == signal.SIGKILL else answer.denies

    decide(team)
    assert session.before("make deploy", wait=0).answer().allows
    assert statuses(team) == ["running"]


def test_a_hook_whose_agent_is_gone_leaves_the_approval_unused(session, team):
    call = session.before("make deploy")
    waiting(team)
    call.process.stdout.close()
    assert call.process.wait(120) == 2
    assert decide(team)["status"] == "approved"


@pytest.mark.parametrize("lapsed", [False, True])
def test_a_claim_that_never_reached_the_agent_is_taken_over_or_reported(session, team, lapsed):
    session.before("make deploy", wait=0).answer()
    request = decide(team)
    with in_between(lambda *message: forward(team, *message) and None) as url:  # each reply is lost
        call = session.before("make deploy", SIGNOFF_URL=url)
        team.bot.reaches(request["id"], "running")
        call.process.kill()
        call.process.wait()
    if lapsed:
        claim = json.loads(session.tickets[0].read_text())["claim"]
        team.bot.http.post(f"/api/calls/{request['id']}/result", json={"claim": claim, "status": "unknown"})

    assert session.before("make deploy", wait=0).answer().allows != lapsed
    assert statuses(team) == (["failed", "pending"] if lapsed else ["running"])


def test_a_waiting_call_outlasts_an_outage_and_a_running_one_the_servers_own_lease(session, team):
    assert session.before("sleep 100 # allowed").answer().allows
    looks = count()

    def flaky(method, *message):
        """Eight tries take longer than a new call waits for a server, and than the lease."""
        return None if method == "GET" and next(looks) < 8 else forward(team, method, *message)

    with in_between(flaky) as url:
        call = session.before("make deploy", SIGNOFF_URL=url)
        decide(team)
        assert call.answer().allows
    assert statuses(team) == ["running", "running"]


# Failing closed


@each_agent
def test_it_denies_without_a_server_that_knows_the_token(session, team):
    for env, why in [
        ({"SIGNOFF_URL": ""}, "SIGNOFF_URL must be"),
        ({"SIGNOFF_URL": "file:///etc"}, "SIGNOFF_URL must be"),
        ({"SIGNOFF_URL": f"http://127.0.0.1:{free_port()}"}, "does not answer (ConnectionRefusedError)"),
        ({"SIGNOFF_TOKEN": "wrong"}, "token"),
        ({"SIGNOFF_TOKEN": "two words"}, "SIGNOFF_TOKEN holds a space"),
        ({"XDG_STATE_HOME": "/dev/null"}, "NotADirectoryError"),
    ]:
        answer = session.before("echo allowed", wait=0, **env).answer()
        assert answer.denies and why in answer.reason and "two words" not in answer.reason
    assert all_of(team) == []


@pytest.mark.parametrize(
    "response",
    [
        httpx.Response(200, text="<html>Sign in</html>"),
        httpx.Response(200, json={"status": "ok"}),
        httpx.Response(307, headers={"location": "/elsewhere"}),
        httpx.Response(502),
    ],
)
def test_it_denies_when_something_else_answers(session, response):
    paths = []
    with in_between(lambda method, path, *_: paths.append(path) or response) as url:
        assert session.before("echo allowed", wait=0, SIGNOFF_URL=url).answer().denies
    assert paths == ["/api/calls"]


def test_it_checks_the_servers_certificate(session, team, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(file := tmp_path / "ca.pem")
    with in_between(lambda *message: forward(team, *message), tls) as url:
        answer = session.before("echo allowed", wait=0, SIGNOFF_URL=url).answer()
        assert answer.denies and "SSLCertVerificationError" in answer.reason
        assert session.before("echo allowed", SIGNOFF_URL=url, SSL_CERT_FILE=file).answer().allows


@pytest.mark.system
def test_it_denies_by_its_own_limit_when_the_server_or_its_input_hangs(session):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        subprocess.Popen([HOOK, "gemini", "--wait", "0"], env=clean_env(), **pipes) as starved,
    ):
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        answer = session.before("echo allowed", wait=0, SIGNOFF_URL=url).answer()
        assert answer.denies and "no answer within 20 s" in answer.reason
        assert starved.wait(120) == 2


def test_it_denies_input_that_it_cannot_read_or_send(session, team):
    good = {"hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": {}}
    for event, why in [
        (b"", "not JSON"),
        (b"\xff{", "not JSON"),
        (b"[]", "no event"),
        (b"[" * 100_000, "RecursionError"),
        ({**good, "hook_event_name": "BeforeTool"}, "no event that it takes from Claude Code"),
        ({**good, "session_id": None}, "no session_id"),
        ({**good, "cwd": 7}, "no cwd"),
        ({**good, "tool_input": "ls"}, "no tool_input"),
        ({**good, "tool_name": "Two words"}, "name"),
        ({**good, "tool_input": {"text": "\ud83d"}}, "Unicode"),
        ({**good, "tool_input": {"text": "x" * 1_100_000}}, "1 MB"),
        ({**good, "tool_input": {"text": "x" * 5_000_000}}, "1 MB"),
    ]:
        answer = session.send(event).answer()
        assert answer.denies and why in answer.reason
    assert (all_of(team), session.tickets) == ([], [])


@each_agent
def test_the_printed_settings_block_when_the_program_is_gone_and_outlast_its_wait(agent, tmp_path):
    (program := tmp_path / "it's a hook").symlink_to(HOOK)
    printed = subprocess.run(
        [program, agent, "--print-config", "--wait", "900"], capture_output=True, check=True
    )
    gate, *others = (group["hooks"][0] for [group] in json.loads(printed.stdout)["hooks"].values())
    assert "--wait 900" in gate["command"] and gate["timeout"] == (960_000 if agent == "gemini" else 960)

    def run(handler):
        return subprocess.run(handler["command"], shell=True, input="", capture_output=True, text=True)

    assert (run(gate).returncode, "not JSON" in run(gate).stderr) == (2, True)
    program.unlink()
    assert (run(gate).returncode, run(gate).stderr.endswith("this call did not run.\n")) == (2, True)
    assert {run(handler).returncode for handler in others} == {0}


def test_it_imports_none_of_the_slow_libraries():
    slow = "{'httpx', 'pydantic', 'pydantic_core', 'asyncio', 'signoff'}"
    script = f"import sys, signoff_client.hook.main; assert not {slow} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


# What came of a call


def from_gemini(text, shown=""):
    wrapped = f"<untrusted_context>\n{text}\n</untrusted_context>"
    return {"tool_response": {"llmContent": wrapped, "returnDisplay": shown}}


FAILURE = {"hook_event_name": "PostToolUseFailure", "error": "Exit code 3"}


@pytest.mark.parametrize(
    ("agent", "event", "status", "said"),
    [
        ("claude-code", FAILURE, "failed", "Exit code 3"),
        ("claude-code", {**FAILURE, "is_interrupt": True}, "unknown", "Exit code 3"),
        ("claude-code", {"tool_response": {"backgroundTaskId": "b1"}}, "done", "How it ended is not known"),
        ("codex", {"tool_response": "Exit code: 1\n"}, "done", "Codex does not give the exit code"),
        ("gemini", from_gemini("Output: no\nExit Code: 3\nProcess Group PGID: 7", "no"), "failed", "Code: 3"),
        (
            "gemini",
            from_gemini("Output: a\nExit Code: 3\nProcess Group PGID: 7", "a\nExit Code: 3"),
            "done",
            "a",
        ),
        ("gemini", from_gemini("Command was cancelled by user before it could complete."), "unknown", "user"),
        ("gemini", {"tool_response": {"error": {"message": "No such folder"}}}, "failed", "No such folder"),
    ],
)
def test_it_reports_only_what_the_agent_says(session, team, event, status, said):
    call = session.before("echo allowed")
    assert call.answer().allows
    assert session.after(call, more=event).code == 0
    [request] = all_of(team)
    assert request["status"] == status and said in request["result"]


def test_the_end_of_a_commands_output_is_kept_but_no_token_and_no_file(session, team):
    call = session.before("env # allowed")
    assert call.answer().allows
    session.after(call, f"{'x' * 5_000_000}\0\ud83d SIGNOFF_TOKEN={team.bot.token}")
    call = session.before({"file_path": ".env"}, "Read")
    assert call.answer().allows
    session.after(call, more={"tool_response": {"file": {"content": "KEY=1"}}})

    command, read = all_of(team)
    assert command["result"].endswith("x? SIGNOFF_TOKEN=**********") and len(command["result"]) < 2100
    assert (read["status"], read["result"]) == ("done", None)


@each_agent
def test_a_report_that_the_server_missed_is_made_at_the_next_event(session, team):
    call = session.before("echo allowed")
    assert call.answer().allows
    assert session.after(call, SIGNOFF_TOKEN="lapsed") == (0, {}, "")
    assert statuses(team) == ["running"]
    session.end("Stop")
    assert (statuses(team), session.tickets) == (["done"], [])


@each_agent
def test_a_call_with_no_word_is_unknown_once_its_session_ends(session, team):
    assert session.before("echo allowed").answer().allows
    session.end("Stop")
    assert statuses(team) == ["running"]
    session.end("SessionEnd")
    assert (statuses(team), session.tickets) == (["unknown"], [])


@pytest.mark.parametrize("agent", ["codex"])
@pytest.mark.parametrize(
    ("output", "at_next_call", "at_stop"),
    [
        ("exec command rejected by user", "failed", "failed"),
        (
            "Chunk ID: 1\nWall time: 1 seconds\nProcess running with session ID 4\nOutput:\n",
            "running",
            "done",
        ),
        ("Something new\nProcess exited with code 1\n", "running", "running"),
    ],
)
def test_the_transcript_tells_of_a_call_that_had_no_event(session, team, output, at_next_call, at_stop):
    call = session.before("echo allowed")
    assert call.answer().allows
    entry = {"payload": {"call_id": call.event["tool_use_id"], "output": output}}
    session.transcript.write_text(f"{json.dumps(entry)}\n")

    session.before("echo forbidden").answer()
    assert statuses(team)[0] == at_next_call
    session.end("Stop")
    assert statuses(team)[0] == at_stop


def test_its_files_are_private_and_hold_no_arguments_and_old_ones_go(session, team):
    for command in ("deploy --key hunter2", "deploy --again"):
        session.before(command, wait=0).answer()
    old, new = session.tickets
    assert [oct(path.stat().st_mode)[-3:] for path in (old.parent, old)] == ["700", "600"]
    assert not any(
        word in f"{one}{one.read_text()}" for one in (old, new) for word in ("hunter2", team.bot.token)
    )

    os.utime(old, (0, 0))
    session.end("Stop")
    assert session.tickets == [new]


# What a reviewer sees


def shown(session, team, tool, tool_input):
    assert "still pending" in session.before(tool_input, tool, wait=0).answer().reason
    return all_of(team)[-1]


def sides(fact):
    return (fact["old"], fact["new"]) if isinstance(fact, dict) else fact


@pytest.mark.parametrize(("agent", "tool"), [("claude-code", "Edit"), ("gemini", "replace")])
def test_a_command_shows_as_code_and_an_edit_as_a_diff(session, team, tool):
    command = shown(session, team, session.shell, "make deploy")
    assert (command["layout"]["code"], command["args"]["cwd"]) == (["command"], str(session.work))

    request = shown(session, team, tool, {"file_path": "a.py", "old_string": "x = 1", "new_string": "x = 2"})
    card = team.server.cli("show", request["id"], SIGNOFF_TOKEN=team.rita.token).stdout
    assert "- x = 1" in card and "+ x = 2" in card
    team.rita.decide(request["id"], APPROVE)
    again = session.before({"file_path": "a.py", "old_string": "x = 1", "new_string": "x = 2"}, tool).answer()
    assert again.new_input["file_path"] == request["args"]["file_path"] == str(session.work / "a.py")


def test_a_write_shows_what_it_replaces_but_sends_no_file_from_outside_the_project(session, team, tmp_path):
    (session.work / "old").write_bytes(b"one\r\n")
    (session.work / "binary").write_bytes(b"\0")
    (tmp_path / "key").write_text("private")
    (session.work / "link").symlink_to(tmp_path / "key")
    os.mkfifo(session.work / "pipe")

    def fact(name, content="two\n"):
        request = shown(session, team, "Write", {"file_path": str(session.work / name), "content": content})
        [found] = request["caller_says"]["facts"].values()
        return sides(found)

    assert (fact("old"), fact("new")) == (("one\r\n", "two\n"), ("", "two\n"))
    assert all("not shown" in fact(name) for name in ("binary", "link", "../key", "pipe"))
    assert "too large" in fact("large", "汉" * 300_000)


@pytest.mark.parametrize("agent", ["codex"])
def test_a_patch_shows_a_diff_for_each_file_and_names_them_all_to_the_policy(session, team):
    (session.work / "gone").write_text("bye\n")
    text = patch(
        *("*** Add File: new", "+hello", "  *** Delete File: gone"),
        *("*** Update File: a", "@@ def f():", " same", "-old", "+new", "*** End of File"),
        *("*** Update File: b\r", "*** Move to: /etc/c\r", "-1\r", "+2\r", "*** Copy File: d"),
    )
    request, work = shown(session, team, "apply_patch", text), session.work

    assert request["args"]["files"] == [
        *(f"{work}/{name}" for name in ("new", "gone", "a", "b")),
        "/etc/c",
        "",
    ]
    assert {name: sides(fact) for name, fact in request["caller_says"]["facts"].items()} == {
        f"{work}/new": ("", "hello\n"),
        f"{work}/gone (deleted)": ("bye\n", ""),
        f"{work}/a": ("@@ def f():\nsame\nold\n", "@@ def f():\nsame\nnew\n"),
        f"{work}/b → /etc/c": ("1\n", "2\n"),
    }


def test_where_its_facts_count_a_file_that_changed_since_the_approval_asks_again(session, team):
    team.name, team.bot = "careful", team.server.add_user("careful")
    team.env["SIGNOFF_TOKEN"], file = team.bot.token, session.work / "a"
    write = {"file_path": str(file), "content": "new"}
    shown(session, team, "Write", write)
    decide(team)
    file.write_text("someone's work")

    call = session.before(write, "Write")
    assert sides(decide(team)["facts"][str(file)]) == ("someone's work", "new")
    assert call.answer().allows and statuses(team) == ["running"]


def test_a_tool_keeps_a_cwd_of_its_own(session, team):
    call = session.before({"cwd": "/a"}, "mcp__shell__run")
    request = decide(team, edit("mcp__shell__run", cwd="/b"))
    assert request["args"] == {"cwd": "/b", "agent_cwd": str(session.work)}
    assert call.answer().new_input == {"cwd": "/b"}
