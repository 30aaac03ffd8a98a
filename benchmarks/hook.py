"""`signoff-hook` around an allowed command, against a Python that starts and does nothing."""

import json
import subprocess
import sys
import time
from statistics import median

from benchmarks.measure import report, scratch
from tests.harness import BIN, Server, clean_env


def main(scale: float) -> None:
    rounds = max(2, round(100 * scale))
    with (
        scratch() as folder,
        Server(folder, 'default = "allow"', gateway_only=True, SIGNOFF_AUTH="tokens") as server,
    ):
        token = server.add_user("coder").token
        env = clean_env(SIGNOFF_URL=server.url, SIGNOFF_TOKEN=token, XDG_STATE_HOME=folder)
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        times: dict[str, list[float]] = {"python": [], "PreToolUse": [], "PostToolUse": []}
        for number in range(-3, rounds):
            for name, taken in times.items():
                command = (
                    [sys.executable, "-c", ""]
                    if name == "python"
                    else [str(BIN / "signoff-hook"), "claude-code"]
                )
                event = {"hook_event_name": name, "session_id": "one", "cwd": str(folder)}
                call = {"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_use_id": f"call{number}"}
                start = time.perf_counter()
                subprocess.run(
                    command, input=json.dumps(event | call).encode(), env=env, capture_output=True, check=True
                )
                if number >= 0:
                    taken.append(1000 * (time.perf_counter() - start))
        assert server.query("SELECT count(*) FROM signoff_requests WHERE status = 'done'") == [(rounds + 3,)]

    bare = median(times.pop("python"))
    for when, taken in zip(("before", "after"), map(median, times.values()), strict=True):
        report(f"The hook {when} a command adds {taken - bare:.0f} ms", "ms", hook=taken, python=bare)
