"""The commands that serve: `signoff serve` over HTTP, and `signoff mcp` over stdio.

`serve` runs the LangGraph dev server, with this folder's graphs or else the packaged agent. With
`--gateway-only` it runs Signoff's own app and no LangGraph server.
"""

import ipaddress
import logging
import math
import os
import socket
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from signoff.cli.api import Api
from signoff.cli.project import CONFIG, Project
from signoff.cli.terminal import field, warn, without_secrets
from signoff.errors import SetupError, Unavailable
from signoff.identity import sign_on

if TYPE_CHECKING:
    from signoff.deployment import Signoff

JOBS = 10


def serve(
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="The port to listen on. A busy one is refused.")
    ] = 2024,
    host: Annotated[
        str, typer.Option(help="An IPv4 address. Beyond loopback it needs SIGNOFF_AUTH=tokens.")
    ] = "127.0.0.1",
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open Studio.")] = False,
    gateway_only: Annotated[
        bool, typer.Option("--gateway-only", help="Only the gateway, inbox and API: no LangGraph server.")
    ] = False,
) -> None:
    """Run the server, with the .env, policy and tools of this folder.

    It is the LangGraph dev server, with 10 runs at a time and no reload on a change of code.
    """
    project, address = Project(), _resolve(host)
    settings, agent = project.settings, project.agent
    if not (gateway_only or agent or project.config):
        raise SetupError(
            f"There is no {CONFIG} here. Run this in your project's folder, or add --gateway-only."
        )
    if gateway_only:
        project.check_has_ledger()
    sign_on.check(settings, project.login)
    if project.login == "local" and not address.is_loopback:
        raise SetupError(
            f"--host {host} is for other machines, but SIGNOFF_AUTH=local serves only this one. "
            "Set SIGNOFF_AUTH=tokens, and make accounts with `signoff user add`."
        )
    url = f"http://{'127.0.0.1' if address.is_unspecified else address}:{port}"
    if gateway_only:
        _serve_gateway(project, str(address), port, url)
        return
    _check_setup(project, url)
    _check_port(str(address), port)  # last, to leave another program the least time to take it

    if settings.server:
        field("Inbox", f"{without_secrets(settings.server).rstrip('/')}/inbox")
    else:
        field("Inbox", f"{url}/inbox")
        field("Chat", f"{url}/chat")
    field("Studio", f"https://smith.langchain.com/studio/?baseUrl={url}")
    if agent:
        field("Model", agent.model_in_use(settings))
    if not settings.server:
        _show_setup(project, url)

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


def _serve_gateway(project: Project, host: str, port: int, url: str) -> None:
    import uvicorn

    from signoff import entry
    from signoff.deployment import Signoff
    from signoff.server.host import standalone
    from signoff.tools.mcp_late import LateTools

    if project.login == "project":
        raise SetupError(
            f"The login that {CONFIG} names needs a LangGraph server, and the inbox needs that login. "
            "Leave out --gateway-only, or run this in a folder of its own."
        )
    settings = project.settings
    if "public_url" not in settings.model_fields_set:  # links in notices follow --port
        settings = settings.model_copy(update={"public_url": url})
    entry.serve(signoff := Signoff(settings))  # before the tools are imported, so that they find it
    project.database(create=True)
    _check_notifiers(signoff, project)
    late = LateTools(signoff)
    project.when_down = late.expect
    late.join(project.tools, lambda tools: None)  # there is no model to offer them to
    app = standalone(signoff, project.tools, url)
    _check_port(host, port)
    field("Inbox", f"{url}/inbox")
    field("MCP clients", f"{url}/gateway/mcp")
    field("HTTP callers", f"{url}/api/calls")
    _show_setup(project, url)
    sys.stdout.flush()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    grace = math.ceil(settings.stop_grace)
    uvicorn.run(
        app, host=host, port=port, log_level="warning", lifespan="on", timeout_graceful_shutdown=grace
    )


def _show_setup(project: Project, url: str) -> None:
    field("Policy", str(project.settings.policy or "the packaged one"))
    field("Ledger", project.location)
    if project.settings.url.rstrip("/") != url:
        field("For the other commands", f"SIGNOFF_URL={url}")


def _resolve(host: str) -> ipaddress.IPv4Address:
    try:
        return ipaddress.IPv4Address(socket.gethostbyname(host))
    except (OSError, UnicodeError):
        raise SetupError(f"--host {host} is not an IPv4 address, or a name that has one.") from None


def _check_setup(project: Project, url: str) -> None:
    """Inside the server, the same faults would end in pages of traceback."""
    from signoff.deployment import Signoff
    from signoff.langgraph.tool import gated
    from signoff.ledger.server_lock import ServerLock
    from signoff.tools.mcp import unused

    signoff = Signoff(project.settings)
    if signoff.remote:
        signoff.remote.check_is_not(url)
        with suppress(Unavailable):  # the server starts without it, and says so
            signoff.remote.check_access()
    else:
        ServerLock(project.database(create=True), alone=True, address="signoff serve").release()
        _check_notifiers(signoff, project)
    for tool in project.tools:
        gated(tool)
    if problem := unused(project.settings):
        warn(problem)


def _check_notifiers(signoff: "Signoff", project: Project) -> None:
    from signoff.notify.routes import check_routes
    from signoff.notify.webhooks import receivers
    from signoff.slack.setup import check_slack

    signoff.notices.check()
    receivers(signoff.settings)
    check_slack(signoff.settings, project.login)
    check_routes(signoff.policy, signoff.settings)


def _check_port(host: str, port: int) -> None:
    """The dev server would move to another port, and the printed addresses would be someone else's."""
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise SetupError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from None


def mcp() -> None:
    """Offer the server's tools to an MCP client, over stdin and stdout."""
    import asyncio

    from signoff.tools.mcp_library import require

    with Api() as api:
        with require("This"):
            from signoff.cli.mcp_bridge import Bridge
        asyncio.run(Bridge(api).run())
