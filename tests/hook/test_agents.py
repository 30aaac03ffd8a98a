"""Claude Code, Codex and Gemini CLI themselves, with the printed settings and a real server."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.harness import APPROVE, edit, free_port, until
from tests.harness.coding_agents import SUB_PROMPT, CodingAgent, install
from tests.hook.steps import AGENTS, HOOK, all_of, statuses, waiting

pytestmark = pytest.mark.system
each_agent = pytest.mark.parametrize("name", AGENTS)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return install(tmp_path_factory.mktemp("agents"))


@pytest.fixture
def new_agent(name, programs, team, tmp_path):
    return lambda **more: CodingAgent(name, programs, tmp_path, **(team.env | more))


def files(agent):
    return {file.name: file.read_text() for file in agent.work.iterdir()}


def next_request(agent, team, text):
    def found():
        assert agent.process.poll() is None, agent.log.read_text()[-4000:]
        return [one for one in team.bot.requests(status="pending") if text in str(one["args"])]

    return until(found, timeout=300, what=f"a request with {text}")[0]


@each_agent
def test_only_what_is_approved_runs_and_its_end_is_on_record(new_agent, name, team):
    with new_agent() as agent:
        if name == "gemini":
            agent.env["SURFACE"] = "Github"  # where it keeps tokens from its hooks
        agent.start(
            [agent.shell("echo allowed >> free"), agent.shell("echo forbidden >> denied")],
            [agent.shell("echo once >> approved")],
            [agent.shell("echo once >> approved")],
            [agent.shell("echo wrong >> edited")],
            [agent.write("written", "draft")],
            [agent.shell("echo allowed; exit 3")],
        )
        team.rita.decide(next_request(agent, team, "once")["id"], APPROVE)
        team.rita.decide(
            next_request(agent, team, "once")["id"], {"type": "reject", "message": "Once is enough"}
        )
        request = next_request(agent, team, "wrong")
        team.rita.decide(request["id"], edit(request["name"], command="echo right >> edited"))
        request = next_request(agent, team, "draft")
        [diff] = request["caller_says"]["facts"].values()
        key = "command" if name == "codex" else "content"
        team.rita.decide(
            request["id"], edit(request["name"], **{key: request["args"][key].replace("draft", "final")})
        )
        told = agent.finish()

    assert files(agent) == {
        "free": "allowed\n",
        "approved": "once\n",
        "edited": "right\n",
        "written": "final\n",
    }
    assert "Not on a Friday" in told[1] and "Once is enough" in told[3] and diff["new"] == "draft\n"
    assert "A reviewer changed this call's arguments" in agent.model.last_request
    last = "done" if name == "codex" else "failed"  # Codex does not give its hook the exit code
    assert sorted(statuses(team)[:2]) == ["denied", "done"]
    assert statuses(team)[2:] == ["done", "rejected", "done", "done", last]
    assert list(agent.home.glob(".local/state/signoff-hook/*")) == []


@each_agent
def test_nothing_runs_when_the_hook_gets_no_yes(new_agent, team, tmp_path):
    """One run has every fault. The program in the settings is a script, which picks one by the command."""
    (script := tmp_path / "signoff-hook").write_text(
        f"""#!/bin/sh
        event=$(cat)
        case $event in
          *fault-down*) export SIGNOFF_URL=http://127.0.0.1:{free_port()} ;;
          *fault-token*) export SIGNOFF_TOKEN=wrong ;;
          *fault-crash*) exit 1 ;;
          *fault-vanish*) rm "$0" ;;
        esac
        printf %s "$event" | {HOOK} "$@"
        """
    )
    script.chmod(0o755)
    faults = {
        "down": "does not answer",
        "token": "token",
        "crash": "the hook has failed",
        "vanish": "still pending",
        "missing": "the hook has failed",
    }
    with new_agent(options=["--wait", 0]) as agent:
        agent.settings = json.loads(json.dumps(agent.settings).replace(str(HOOK), str(script)))
        agent.start(*([agent.shell(f"touch fault-{fault}")] for fault in faults))
        told = agent.finish()

    assert files(agent) == {} and statuses(team) == ["pending"]
    for said, why in zip(told, faults.values(), strict=True):
        assert why in said


def waiting_hook(parent):
    """The processes of an agent's waiting hook: the outermost shell first, and the hook itself last."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"\nPPid:\t{parent}\n".encode() in (process / "status").read_bytes():
                if b"--wait" in (process / "cmdline").read_bytes():
                    yield int(process.name)
                yield from waiting_hook(process.name)


@each_agent
def test_nothing_runs_when_the_hook_is_killed_with_or_without_its_shell(new_agent, team):
    with new_agent() as agent:
        agent.start([agent.shell("touch first")], [agent.shell("touch second")], [agent.shell("touch first")])
        for text, victims in (("first", slice(-1, None)), ("second", slice(None))):
            next_request(agent, team, text)
            for pid in list(waiting_hook(agent.process.pid))[victims]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        assert len(waiting(team, 2)) == 2 and files(agent) == {}

        team.rita.decide(next_request(agent, team, "first")["id"], APPROVE)
        agent.finish()
    assert files(agent) == {"first": ""}
    assert statuses(team) == ["done", "pending"]


@pytest.mark.parametrize("name", ["claude-code"])
def test_a_sub_agents_calls_pass_the_hook_and_a_call_that_claude_code_refuses_has_failed(new_agent, team):
    task = {"description": "Help", "prompt": SUB_PROMPT, "subagent_type": "general-purpose"}
    with new_agent() as agent:
        fetch = ("WebFetch", {"url": agent.model.url, "prompt": "Read it"})
        agent.start([fetch], [("Agent", task)], sub_agent=[[agent.shell("touch helped")]])
        request = next_request(agent, team, "helped")
        team.rita.decide(request["id"], APPROVE)
        agent.finish()

    assert files(agent) == {"helped": ""} and "sub-agent" in request["caller_says"]["description"]
    assert statuses(team) == ["failed", "done", "done"]


@pytest.mark.parametrize("name", ["codex"])
def test_the_calls_for_which_codex_sends_no_event_are_reported_too(new_agent, team):
    bad = "*** Begin Patch\n*** Update File: absent\n@@\n-a\n+b\n*** End Patch\n"
    good = "*** Begin Patch\n*** Add File: new\n+allowed\n*** End Patch"
    with new_agent() as agent:
        agent.start(
            [("apply_patch", bad)],
            [agent.shell(f"apply_patch <<'END'\n{good}\nEND")],
            [("exec_command", {"cmd": "sleep 600 # allowed", "login": False, "yield_time_ms": 250})],
        )
        for text in ("absent", "Add File"):
            team.rita.decide(next_request(agent, team, text)["id"], APPROVE)
        agent.finish()

    requests = all_of(team)
    assert [one["status"] for one in requests] == ["failed", "done", "done", "done"]
    assert "verification failed" in requests[0]["result"] and "background" in requests[3]["result"]
