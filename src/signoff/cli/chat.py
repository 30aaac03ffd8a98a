"""`signoff chat`: talk to the agent, and decide its requests as they come."""

import time
from contextlib import suppress
from typing import Annotated
from urllib.parse import quote
from uuid import uuid4

import typer

from signoff.cli.api import Api, Json
from signoff.cli.review import Quit, dialog
from signoff.cli.terminal import ask, count, paragraph, say, warn
from signoff.errors import Conflict, Invalid, TooLarge

POLL_SECONDS = 0.4


def chat(
    thread: Annotated[str | None, typer.Option(help="Go on with this conversation.")] = None,
    model: Annotated[str | None, typer.Option(help="Another model of the server's endpoint.")] = None,
) -> None:
    """Talk to the agent, and decide its requests as they come."""
    with Api() as api:
        api.get("/api/approvals", limit=1)  # a server that is down shows before anything is typed
        conversation = thread or str(uuid4())
        say(f"Ctrl-D leaves. To come back: signoff chat --thread {conversation}", "dim")
        with suppress(Quit):
            if thread:
                _follow(api, _look(api, thread))
            while (prompt := ask("> ")) is not None:
                if not prompt:
                    continue
                body = {"prompt": prompt, "conversation_id": conversation, "model": model}
                try:
                    _follow(api, api.post("/api/chat/approval", body, timeout=None))
                except (Conflict, Invalid, TooLarge) as error:
                    warn(str(error))


def _look(api: Api, thread: str) -> Json:
    return api.get(f"/api/chat/{quote(thread, safe='')}")


def _follow(api: Api, reply: Json) -> None:
    """Until the agent has answered, or only requests that the person passed over are left."""
    offered: set[tuple[str, int]] = set()
    said, told = "", False
    while True:
        if reply["content"] and reply["content"] != said:
            paragraph(said := reply["content"])
        mine = {(one["request_id"], one["revision"]) for one in reply["interrupts"] if one.get("may_decide")}
        if fresh := sorted(mine - offered):
            offered.add(fresh[0])
            dialog(api, fresh[0][0])
        elif reply["running"]:
            time.sleep(POLL_SECONDS)
        elif reply["waiting_for_others"]:
            if not told:
                _say_who_decides(reply["interrupts"])
            told = True
            time.sleep(POLL_SECONDS)
        else:
            break
        reply = _look(api, reply["thread_id"])
    if reply["detail"]:
        warn(reply["detail"])
    if reply["interrupts"]:
        say(
            f"Still pending: {count(len(reply['interrupts']), 'call')}. A new message cancels them.", "yellow"
        )


def _say_who_decides(interrupts: list[Json]) -> None:
    for one in interrupts:
        if one.get("may_decide") is False:
            roles = " or ".join(one["roles"])
            say(f"{one['request_id'][:8]} {one['name']} waits for someone else, with the role {roles}.")
            if one["warning"]:
                say(one["warning"], "yellow")
    say("The chat goes on when they have decided. Ctrl-C leaves, and cancels nothing.", "dim")
