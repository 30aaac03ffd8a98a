"""The one package that calls the LangGraph server's API, and knows how `langgraph dev` and Aegra differ."""

import asyncio
import secrets
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast
from urllib.parse import quote, unquote
from uuid import uuid4

import httpx
from langgraph_sdk.client import LangGraphClient

from agent.errors import NotFound, SignoffError

Json = dict[str, Any]

GRAPH_ID = "agent"
WAKE = {"signoff": "wake"}  # a resume value that decides nothing: the gate reads the ledger
_SECRET = secrets.token_urlsafe(32)  # made at start, and only ever sent inside this process
_server: tuple[Any, asyncio.AbstractEventLoop] | None = None
_attached = threading.Event()


def attach(app: Any) -> None:
    global _server
    _server = (app, asyncio.get_running_loop())
    _attached.set()


def acting_for(token: str) -> str | None:
    """The owner that an in-process call acts for, if the token is this process's own."""
    secret, _, owner = token.partition(":")
    return unquote(owner) if secrets.compare_digest(secret.encode(), _SECRET.encode()) else None


def on_aegra() -> bool:
    return "aegra_api" in sys.modules


def needs_recovery() -> bool:
    """The dev server keeps thread rows in a file that it saves every 10 s. Aegra keeps them in PostgreSQL."""
    return not on_aegra()


class NewRun:
    """A run about to start: what the dev server gives `create_run`, or on Aegra the request's body."""

    def __init__(self, value: Json) -> None:
        self._fields: Json = value.get("kwargs") or value
        self.thread_id = str(value["thread_id"]) if value.get("thread_id") else None
        self.command: Json | None = self._fields.get("command")
        self.rejects_when_busy = value.get("multitask_strategy") == "reject"
        named = [
            self._fields,
            self._fields.get("checkpoint"),
            (self._fields.get("config") or {}).get("configurable"),
        ]
        self.checkpoint_ids = {str(n["checkpoint_id"]) for n in named if n and n.get("checkpoint_id")}

    def resume_with(self, values: Json) -> None:
        self._fields["command"] = {"resume": values}
        self.rejects_when_busy = False  # its decisions are stored, so it is too late to refuse it

    def make_durable(self) -> None:
        # The call must be on disk before its request opens, or a crash leaves a request without a thread.
        self._fields["durability"] = "sync"
        # After a crash the dev server may start a finished run again. With ids, its input adds nothing new.
        given = self._fields.get("input")
        if isinstance(given, dict) and (messages := given.get("messages")):
            given["messages"] = [
                _with_id(m) for m in (messages if isinstance(messages, list) else [messages])
            ]


def _with_id(message: Any) -> Any:
    match message:
        case str():
            message = {"role": "user", "content": message}
        case [str(role), content]:
            message = {"role": role, "content": content}
    if isinstance(message, dict) and "lc" not in message and not message.get("id"):
        return {**message, "id": str(uuid4())}
    return message


@dataclass(frozen=True)
class ThreadState:
    checkpoint_id: str | None
    messages: list[Json]
    interrupts: Json  # those showing, as id -> value
    tasks: frozenset[str]  # ids of the tasks that have no result yet
    unfinished: bool  # one of them waits for no answer


class Host:
    """The server's API, called in-process as a thread's owner, so that every auth handler applies."""

    def __init__(self, owner: str) -> None:
        if on_aegra():
            _attached.wait(60)  # its workers run tools before the app has started
        if _server is None:
            raise SignoffError("This works only on a server, and the graph is running in-process.")
        # Aegra has no in-process `get_client()`, and on the dev server that client skips auth.
        transport = httpx.ASGITransport(_server[0], raise_app_exceptions=False)
        headers = {"authorization": f"Bearer {_SECRET}:{quote(owner)}"}
        self._api = LangGraphClient(
            httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers)
        )
        self._loop = _server[1]

    async def thread(self, thread_id: str) -> Json | None:
        try:
            return cast(Json, await self._api.threads.get(thread_id))
        except httpx.HTTPStatusError as error:
            if error.response.status_code == 404:
                return None
            raise

    async def create(self, thread_id: str, graph_id: str = GRAPH_ID) -> Json:
        created = await self._api.threads.create(
            thread_id=thread_id, graph_id=graph_id, if_exists="do_nothing"
        )
        return cast(Json, created)

    async def name_graph(self, thread_id: str, graph_id: str) -> Json:
        """A row that has had no run names no graph, and its state then reads as empty."""
        return cast(Json, await self._api.threads.update(thread_id, metadata={"graph_id": graph_id}))

    async def delete(self, thread_id: str) -> None:
        if await self.thread(thread_id) is None:
            raise NotFound("There is no such conversation, or it is not the requester's.")
        await self._api.threads.delete(thread_id)

    def delete_from_thread(self, thread_id: str) -> None:
        """For tools, which run in worker threads: the server's handlers belong to its own event loop."""
        asyncio.run_coroutine_threadsafe(self.delete(thread_id), self._loop).result(60)

    async def busy(self, thread: Json) -> bool:
        if thread["status"] != "busy":
            return False
        for status in ("pending", "running"):  # a row can say busy after its run is gone
            if await self._api.runs.list(thread["thread_id"], status=status, limit=1):
                return True
        return False

    async def state(self, thread_id: str) -> ThreadState:
        # Only `get_state` lists interrupts reliably, and it keeps those of tasks that have since finished.
        state = cast(Json, await self._api.threads.get_state(thread_id))
        tasks = [task for task in state["tasks"] if task.get("result") is None]
        values = state["values"]
        return ThreadState(
            checkpoint_id=(state.get("checkpoint") or {}).get("checkpoint_id"),
            messages=values.get("messages", []) if isinstance(values, dict) else [],
            interrupts={i["id"]: i["value"] for task in tasks for i in task["interrupts"]},
            tasks=frozenset(task["id"] for task in tasks),
            unfinished=any(not task["interrupts"] for task in tasks) or (bool(state["tasks"]) and not tasks),
        )

    async def wake(self, thread: Json, graph_id: str, state: ThreadState, interrupt_ids: list[str]) -> None:
        """Start a run that re-enters these interrupts, or with none, goes on from the last checkpoint."""
        how: Mapping[str, Any] = {}
        if interrupt_ids:
            how = {"command": {"resume": dict.fromkeys(interrupt_ids, WAKE)}}
        await self._api.runs.create(
            thread["thread_id"], graph_id, multitask_strategy="reject", durability="sync", **how
        )

    async def say(self, thread_id: str, prompt: str, context: Json) -> None:
        """Send a user's message, and return when the run pauses or ends."""
        message: Json = {"messages": [{"role": "user", "content": prompt}]}
        # Streamed, because Aegra's `runs.wait` polls every 2 s.
        parts = self._api.runs.stream(
            thread_id,
            GRAPH_ID,
            input=message,
            context=context,
            stream_mode="updates",
            durability="sync",
            on_disconnect="continue",
        )
        for part in [part async for part in parts]:
            if part.event == "error":
                # Aegra's stream says only "execution failed", and keeps the cause with the run.
                runs = cast(list[Json], await self._api.runs.list(thread_id, status="error", limit=1))
                cause = runs[0].get("error_message") if runs else None
                raise SignoffError(str(cause or part.data.get("message") or part.data))


def row_is_stale(thread: Json, state: ThreadState) -> bool:
    """Whether the dev server's thread row, which Studio and `threads.search` show, lags the checkpoint."""
    listed = {i["id"] for interrupts in (thread.get("interrupts") or {}).values() for i in interrupts}
    messages = (thread.get("values") or {}).get("messages", [])
    status = "interrupted" if state.interrupts else "idle"
    return (
        thread["status"] != status
        or not listed >= state.interrupts.keys()
        or len(messages) < len(state.messages)
    )
