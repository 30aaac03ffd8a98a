"""`signoff serve`: the LangGraph dev server with the packaged configuration, from any folder."""

import ipaddress
import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import typer

from agent.cli import project
from agent.cli.terminal import field
from agent.errors import SetupError
from agent.settings import Settings

CONFIG = Path(__file__).with_name("langgraph.json")
JOBS = 10


def serve(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 2024,
    host: Annotated[
        str, typer.Option(help="Beyond this machine, SIGNOFF_AUTH must be tokens.")
    ] = "127.0.0.1",
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open Studio.")] = False,
) -> None:
    """Run the server, with the .env, policy and tools of this folder."""
    settings = project.load_environment()
    address = _resolve(host)
    if settings.auth == "local" and not address.is_loopback:
        raise SetupError(
            f"--host {host} is for other machines, but SIGNOFF_AUTH=local serves only this one. "
            "Set SIGNOFF_AUTH=tokens, and make accounts with `signoff user add`."
        )
    _check_setup(settings)
    _check_port(str(address), port)  # last, to leave another program the least time to take it

    url = f"http://{'127.0.0.1' if address.is_unspecified else address}:{port}"
    field("Inbox", f"{url}/inbox")
    field("Chat", f"{url}/chat")
    field("Studio", f"https://smith.langchain.com/studio/?baseUrl={url}")
    field("Model", project.model_in_use(settings))
    field("Policy", str(settings.policy or "the packaged one"))
    field("Ledger", project.location(settings))
    if settings.url.rstrip("/") != url:
        field("For the other commands", f"SIGNOFF_URL={url}")

    defaults = {
        "SIGNOFF_PUBLIC_URL": url,  # links in notices follow --port
        "LOG_LEVEL": "WARNING",  # start-up's many lines would push the addresses off the screen
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    }
    env = {**os.environ, **{key: value for key, value in defaults.items() if not os.environ.get(key)}}
    options = ["--config", str(CONFIG), "--host", str(address), "--port", str(port), "--no-reload"]
    options += ["--n-jobs-per-worker", str(JOBS), *(["--no-browser"] if no_browser else [])]
    sys.stdout.flush()
    # A fresh interpreter, because the server configures LangGraph as it is imported.
    # -P keeps a user's own agent.py from hiding this package.
    os.execve(sys.executable, [sys.executable, "-P", "-m", "langgraph_cli", "dev", *options], env)


def _resolve(host: str) -> ipaddress.IPv4Address:
    try:
        return ipaddress.IPv4Address(socket.gethostbyname(host))
    except (OSError, UnicodeError):
        raise SetupError(f"--host {host} is not an IPv4 address, or a name that has one.") from None


def _check_setup(settings: Settings) -> None:
    """Inside the server, the same faults would end in pages of traceback."""
    from agent.approvals.notices import Notices
    from agent.approvals.policy import load_policy

    load_policy(settings.policy)
    Notices(project.database(settings, create=True), settings).check()

    from agent.graph import build_graph

    build_graph()


def _check_port(host: str, port: int) -> None:
    """The dev server would move to another port, and the printed addresses would be someone else's."""
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise SetupError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from None
