"""The LangGraph server's own API, called from inside its process."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import httpx
from langgraph_sdk.client import LangGraphClient
from starlette.types import ASGIApp, Receive, Scope, Send

from signoff.errors import NotFound, SignoffError
from signoff.server.runs import WAKE, Json
from signoff.web.access import Caller, acting_as


@dataclass(frozen=True)
class ThreadState:
    checkpoint_id: str | None
    messages: list[Json]
    interrupts: Json  # those showing, as id -> value
    tasks: frozenset[str]  # ids of the tasks that have no result yet
    unfinished: bool  # one of them waits for no answer


class Api:
    """Acts as a caller, so that the auth handlers apply."""

    def __init__(self, app: ASGIApp, caller: Caller) -> None:
        async def as_caller(scope: Scope, receive: Receive, send: Send) -> None:
            token = acting_as.set(caller)
            try:
                await app(scope, receive, send)
            finally:
                acting_as.reset(token)

        # Aegra has no in-process `get_client()`, and on the dev server that client skips auth.
        transport = httpx.ASGITransport(as_caller, raise_app_exceptions=False)
        self._api = LangGraphClient(httpx.AsyncClient(transport=transport, base_url="http://localhost"))

    async def thread(self, thread_id: str) -> Json | None:
        try:
            return cast(Json, await self._api.threads.get(thread_id))
        except httpx.HTTPStatusError as error:
            if error.response.status_code in (403, 404):
                return None
            raise

    async def create(self, thread_id: str, graph_id: str) -> Json:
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

    async def paused_threads(self) -> list[Json]:
        found: list[Any] = []
        while page := await self._api.threads.search(status="interrupted", limit=100, offset=len(found)):
            found += page
        return found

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
        messages = state["values"].get("messages") if isinstance(state["values"], dict) else None
        return ThreadState(
            checkpoint_id=(state.get("checkpoint") or {}).get("checkpoint_id"),
            messages=[m for m in messages if isinstance(m, dict)] if isinstance(messages, list) else [],
            interrupts={i["id"]: i["value"] for task in tasks for i in task["interrupts"]},
            tasks=frozenset(task["id"] for task in tasks),
            unfinished=any(not task["interrupts"] for task in tasks) or (bool(state["tasks"]) and not tasks),
        )

    async def wake(self, thread_id: str, assistant_id: str, interrupt_ids: list[str]) -> None:
        """Start a run that re-enters these interrupts, or with none, goes on from the last checkpoint."""
        how: Mapping[str, Any] = {}
        if interrupt_ids:
            how = {"command": {"resume": dict.fromkeys(interrupt_ids, WAKE)}}
        await self._api.runs.create(
            thread_id, assistant_id, multitask_strategy="reject", durability="sync", **how
        )

    async def say(self, thread_id: str, assistant_id: str, prompt: str, context: Json) -> None:
        """Send a user's message, and return when the run pauses or ends."""
        message: Json = {"messages": [{"role": "user", "content": prompt}]}
        # Streamed, because Aegra's `runs.wait` polls every 2 s.
        parts = self._api.runs.stream(
            thread_id,
            assistant_id,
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
    values = thread.get("values")
    messages = (values.get("messages") or ()) if isinstance(values, dict) else ()
    if thread["status"] == "interrupted" and state.unfinished and not listed:
        return False  # it rests at a breakpoint, which a run would pass
    status = "interrupted" if state.interrupts else "idle"
    return (
        thread["status"] != status
        or not listed >= state.interrupts.keys()
        or len(messages) < len(state.messages)
    )
