"""The lines that a served project needs beside `gated`, and what the gate does while one is missing."""

import json
import logging
import os

from langchain_core.runnables import RunnableConfig

from signoff.core.request import Request
from signoff.deployment import Signoff
from signoff.errors import Unavailable
from signoff.langgraph import first_run, private
from signoff.langgraph.position import Position
from signoff.ledger.remote import Stranded

logger = logging.getLogger(__name__)

APP_LINE = '"http": {"app": "signoff.server.app:app"} in langgraph.json'
MOUNT_LINE = "mount(app), from signoff.server.app, in the app's module"
PROTECT_LINE = "auth = protect(auth), from signoff.server.auth, in the auth module"
AUTH_LINE = '"auth": {"path": "signoff.server.auth:auth"} in langgraph.json'


def is_protected(auth: object) -> bool:
    return hasattr(auth, "signoff_login")


def wait_for_server(signoff: Signoff, position: Position) -> None:
    """Both servers run what is left in their queue before the app has started and checked the set-up."""
    if position.graph_id and signoff.server and not signoff.serving.wait(60):
        raise Unavailable("The server has not started.")


def problem(signoff: Signoff, position: Position) -> str | None:
    """Why a served call cannot wait for approval. Without the app, no role is checked and no run woken."""
    if position.graph_id is None or signoff.server:
        return None
    auth = private.served_auth()
    if auth is None and signoff.people.login == "local" and not signoff.remote:
        return None  # one operator, who answers by resuming, as in-process
    app = MOUNT_LINE if "app" in json.loads(os.environ.get("LANGGRAPH_HTTP") or "{}") else APP_LINE
    missing = (
        [app]
        if is_protected(auth) or (signoff.remote and auth is None)
        else [AUTH_LINE if auth is None else PROTECT_LINE, app]
    )
    found = f"it needs approval, and this server's set-up lacks {', and '.join(missing)}"
    logger.error("A call was refused: %s.", found)
    return found


def requester(signoff: Signoff, position: Position) -> str:
    """The run's user. One that the project's own code started, through `get_client()`, has none."""
    nobody = "system" if position.graph_id and signoff.people.login == "project" else "local"
    return getattr(position.user, "identity", None) or nobody


def take_on(signoff: Signoff, request: Request, position: Position) -> Request:
    """Hand the waker a request that was opened before the project added Signoff's app."""
    if request.origin.wake or not (signoff.server and position.graph_id and position.can_pause):
        return request
    return signoff.requests.wake_at(request.id, position.graph_id)


def run_of(signoff: Signoff, config: RunnableConfig) -> str:
    """An id whose time tells, after a restore, whether the call may have been made before."""
    configurable = config.get("configurable", {})
    if signoff.remote:  # only the ledger goes back there, so a new run may carry on an old step
        return str(configurable.get(private.CHECKPOINT_MAP, {}).get("", ""))
    return str(configurable.get("run_id") or config.get("metadata", {}).get("run_id") or "")


def strand(signoff: Signoff, position: Position, config: RunnableConfig) -> None:
    """Have this process run the call's task again when the server that has the ledger is back."""
    if signoff.remote and signoff.server and position.graph_id and position.thread_id and position.can_pause:
        owner, kept = requester(signoff, position), first_run.keep(config, served=True)
        signoff.remote.stranded[position.thread_id] = Stranded(owner, position.graph_id, position.task, kept)
