"""`signoff serve`: the LangGraph dev server, with this folder's graphs or else the packaged agent."""

import ipaddress
import os
import socket
import sys
from typing import Annotated

import typer

from signoff.cli.project import CONFIG, Project
from signoff.cli.terminal import field
from signoff.errors import SetupError

JOBS = 10


def serve(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 2024,
    host: Annotated[
        str, typer.Option(help="Beyond this machine, SIGNOFF_AUTH must be tokens.")
    ] = "127.0.0.1",
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open Studio.")] = False,
) -> None:
    """Run the server, with the .env, policy and tools of this folder."""
    project, address = Project(), _resolve(host)
    settings, agent = project.settings, project.agent
    if project.login == "local" and not address.is_loopback:
        raise SetupError(
            f"--host {host} is for other machines, but SIGNOFF_AUTH=local serves only this one. "
            "Set SIGNOFF_AUTH=tokens, and make accounts with `signoff user add`."
        )
    _check_setup(project)
    _check_port(str(address), port)  # last, to leave another program the least time to take it

    url = f"http://{'127.0.0.1' if address.is_unspecified else address}:{port}"
    field("Inbox", f"{url}/inbox")
    field("Chat", f"{url}/chat")
    field("Studio", f"https://smith.langchain.com/studio/?baseUrl={url}")
    if agent:
        field("Model", agent.model_in_use(settings))
    field("Policy", str(settings.policy or "the packaged one"))
    field("Ledger", project.location)
    if settings.url.rstrip("/") != url:
        field("For the other commands", f"SIGNOFF_URL={url}")

    defaults = {
        "SIGNOFF_PUBLIC_URL": url,  # links in notices follow --port
        "LOG_LEVEL": "WARNING",  # start-up's many lines would push the addresses off the screen
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    }
    env = {**os.environ, **{key: value for key, value in defaults.items() if not os.environ.get(key)}}
    options = [
        "--config",
        str(agent.CONFIG if agent else CONFIG),
        "--host",
        str(address),
        "--port",
        str(port),
        "--no-reload",
    ]
    options += ["--n-jobs-per-worker", str(JOBS), *(["--no-browser"] if no_browser else [])]
    sys.stdout.flush()
    # A fresh interpreter, because the server configures LangGraph as it is imported.
    # -P keeps a user's own agent.py from hiding the packaged one.
    os.execve(sys.executable, [sys.executable, "-P", "-m", "langgraph_cli", "dev", *options], env)


def _resolve(host: str) -> ipaddress.IPv4Address:
    try:
        return ipaddress.IPv4Address(socket.gethostbyname(host))
    except (OSError, UnicodeError):
        raise SetupError(f"--host {host} is not an IPv4 address, or a name that has one.") from None


def _check_setup(project: Project) -> None:
    """Inside the server, the same faults would end in pages of traceback."""
    from signoff.deployment import Signoff
    from signoff.langgraph.tool import gated
    from signoff.ledger.ownership import Ownership

    signoff = Signoff(project.settings)
    Ownership(project.database(create=True), alone=True).release()
    signoff.notices.check()
    for tool in project.tools:
        gated(tool)


def _check_port(host: str, port: int) -> None:
    """The dev server would move to another port, and the printed addresses would be someone else's."""
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise SetupError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from None
