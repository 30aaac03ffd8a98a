"""The command, and the settings that make an agent run it. Whatever goes wrong here denies the call."""

import argparse
import json
import logging
import os
import select
import shlex
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from signoff_client.errors import Json, SignoffError
from signoff_client.hook.agents import AGENTS, Agent
from signoff_client.hook.events import Hook

# An agent runs the tool when its hook is late, so each of these limits ends before the next.
_WAIT = 30  # for a decision, where the settings give no --wait and the agent's limit may be Gemini's 60 s
_GRACE = 20  # after the wait, until the hook denies whatever it is doing
_MARGIN = 60  # after the wait, until the limit in the printed settings
_PRINTED_WAIT = 3600
_MAX_WAIT = 86400  # Gemini CLI takes a limit of more than 24 days for none at all
_FAILED = "Signoff: the hook has failed, so this call did not run."


def parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser(
        prog="signoff-hook",
        description="Let a coding agent run a tool only after the Signoff server at SIGNOFF_URL has agreed. "
        "SIGNOFF_TOKEN is the token of the agent's account.",
    )
    command.add_argument("agent", choices=AGENTS, help="the agent that runs the hook")
    command.add_argument("--print-config", action="store_true", help="print the agent's settings, as JSON")
    command.add_argument(
        "--wait",
        type=_seconds,
        metavar="SECONDS",
        help=f"how long a call waits for a decision: {_PRINTED_WAIT} in the printed settings, else {_WAIT}",
    )
    return command


def main() -> None:
    options = parser().parse_args()
    agent = AGENTS[options.agent]
    if options.print_config:
        wait = _PRINTED_WAIT if options.wait is None else options.wait
        print(json.dumps(_settings(options.agent, wait), indent=2))
        print(agent.how_to_install, file=sys.stderr)
    else:
        _answer(agent, _WAIT if options.wait is None else options.wait)


def _seconds(text: str) -> int:
    if not (text.isdecimal() and int(text) <= _MAX_WAIT):
        raise argparse.ArgumentTypeError(f"takes a whole number from 0 to {_MAX_WAIT}")
    return int(text)


def _settings(name: str, wait: int) -> Json:
    agent, program = AGENTS[name], shlex.join([os.path.abspath(sys.argv[0]), name])
    # Only exit code 2 blocks in all three. The hook's own denial has it already, and has given its reason.
    gate = f'{program} --wait {wait} || {{ [ $? = 2 ] || echo "{_FAILED}" >&2; exit 2; }}'
    hooks = {agent.before: agent.gate(gate, wait + _MARGIN, _FAILED)}
    # After a tool or a turn, a failure would hide the tool's result, or make the model go on.
    for event in (*agent.after, agent.turn_end, agent.session_end):
        hooks[event] = agent.handler(f"{program} || true", agent.limit_of(event))
    return {"hooks": {event: [{"hooks": [handler]}] for event, handler in hooks.items()}}


def _answer(agent: Agent, wait: int) -> NoReturn:
    has_run = False

    def stop(reason: str) -> NoReturn:
        """From any thread, or a signal's handler. The exit code and the JSON each deny without the other."""
        said = f"Signoff: {reason}"
        with suppress(OSError):
            os.write(2, f"{said}\n".encode(errors="replace"))
            if not has_run:
                os.write(1, json.dumps(agent.denial(said)).encode())
        os._exit(0 if has_run else 2)

    def watch() -> None:
        """A hook that outlived its agent would take an approval that nobody can use."""
        reader = select.poll()
        reader.register(1, select.POLLHUP)
        gone = reader.poll((wait + _GRACE) * 1000)
        stop("The agent has gone." if gone else f"The hook had no answer within {wait + _GRACE} s.")

    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop("The hook was stopped before it had an answer."))
    threading.Thread(target=watch, daemon=True).start()
    logging.disable()  # the model reads all of stderr as the reason for a denial
    try:
        event = _read_event(agent)
        has_run = event["hook_event_name"] != agent.before
        if reply := Hook(agent, event).answer(wait):
            print(json.dumps(reply), flush=True)
    except SignoffError as error:
        stop(str(error))
    except Exception as error:
        stop(f"The hook has failed with {type(error).__name__}: {error}")
    os._exit(0)  # the agent would also wait for the interpreter to shut down


def _read_event(agent: Agent) -> Json:
    try:
        event = json.loads(sys.stdin.buffer.read())
    except ValueError:
        raise SignoffError("The hook's input is not JSON.") from None
    name = event.get("hook_event_name") if isinstance(event, dict) else None
    if name not in (agent.before, *agent.after, agent.turn_end, agent.session_end):
        raise SignoffError(f"The hook's input is no event that it takes from {agent.title}.")
    return dict(event)
