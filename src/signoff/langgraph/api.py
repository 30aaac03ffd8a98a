"""The LangGraph server's own API, called from inside its process."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Any, cast

import httpx
from langgraph_sdk.client import LangGraphClient
from starlette.types import Receive, Scope, Send

from signoff.deployment import Server
from signoff.errors import NotFound, SignoffError
from signoff.identity.callers import Caller, acting_as
from signoff.langgraph.transport import StreamingTransport

Json = dict[str, Any]

WAKE = {"signoff": "wake"}  # a resume value that decides nothing: the gate reads the ledger
WATCHED = "signoff:chat"  # the tag of a run whose reply a page shows as it is written
# Each part holds the whole reply so far, so a page can join at any time and the server need keep none.
_AS_WRITTEN: Json = {"stream_mode": "messages"}
# The dev server keeps this in place of the text of most exceptions, such as a model provider's.
_WITHHELD = "An internal error occurred"


@dataclass(frozen=True)
class ThreadState:
    checkpoint_id: str | None
    messages: list[Json]
    interrupts: Json  # those showing, as id -> value
    tasks: frozenset[str]  # ids of the tasks that have no result yet
    unfinished: bool  # one of them waits for no answer


class Api:
    """Acts as a caller, so that the auth handlers apply."""

    def __init__(self, server: Server, caller: Caller) -> None:
        async def as_caller(scope: Scope, receive: Receive, send: Send) -> None:
            # The check that a cookie needs was made when the page's request came in.
            token = acting_as.set(replace(caller, by_cookie=False))
            try:
                await server.app(scope, receive, send)
            finally:
                acting_as.reset(token)

        # Aegra has no in-process `get_client()`, and on the dev server that client skips auth.
        transport = httpx.ASGITransport(as_caller, raise_app_exceptions=False)
        self._api = LangGraphClient(httpx.AsyncClient(transport=transport, base_url="http://localhost"))
        self._app, self._server = as_caller, server

    async def thread(self, thread_id: str) -> Json | None:
        try:
            return cast(Json, await self._api.threads.get(thread_id))
        except httpx.HTTPStatusError as error:
            if error.response.status_code in (403, 404):
                return None
            raise

    async def create(self, thread_id: str, graph_id: str, metadata: Json | None = None) -> Json:
        created = await self._api.threads.create(
            thread_id=thread_id, graph_id=graph_id, metadata=metadata, if_exists="do_nothing"
        )
        return cast(Json, created)

    async def name_graph(self, thread_id: str, graph_id: str) -> Json:
        """A row that has had no run names no graph, and its state then reads as empty."""
        return cast(Json, await self._api.threads.update(thread_id, metadata={"graph_id": graph_id}))

    async def delete(self, thread_id: str) -> None:
        if await self.thread(thread_id) is None:
            raise NotFound("There is no such conversation, or it is not the requester's.")
        await self._api.threads.delete(thread_id)

    async def messages(self, thread_id: str, owner: str | None) -> list[Json] | None:
        """None if the thread is missing, or if `owner` is given and it is someone else's."""
        thread = await self.thread(thread_id)
        if thread is None or owner not in (None, thread["metadata"].get("owner")):
            return None
        return (await self.state(thread_id)).messages

    async def paused_threads(self) -> list[Json]:
        found: list[Any] = []
        while page := await self._api.threads.search(status="interrupted", limit=100, offset=len(found)):
            found += page
        return found

    async def latest_threads(self, metadata: Json | None, offset: int, limit: int) -> list[Json]:
        """Where a row holds its whole conversation, only its first messages are asked for."""
        brief: Json = {
            "select": ["thread_id", "status", "updated_at", "metadata", "interrupts"],
            "extract": {f"message_{n}": f"values.messages[{n}]" for n in range(3)},
        }
        found = await self._api.threads.search(
            metadata=metadata,
            sort_by="updated_at",
            sort_order="desc",
            offset=offset,
            limit=limit,
            **(brief if self._server.rows_hold_messages else {}),
        )
        return cast(list[Json], found)

    async def active_runs(self, thread_id: str) -> list[str]:
        """The one that is running comes first."""
        pending = await self._api.runs.list(thread_id, status="pending", limit=100)
        running = await self._api.runs.list(thread_id, status="running", limit=100)
        return list(dict.fromkeys(run["run_id"] for run in (*running, *pending)))

    async def cancel_runs(self, thread_id: str) -> None:
        for run_id in reversed(await self.active_runs(thread_id)):
            try:
                await self._api.runs.cancel(thread_id, run_id)
            except httpx.HTTPStatusError as error:
                if error.response.status_code not in (404, 409):  # it has just ended
                    raise

    async def cause_of_failure(self, thread: Json) -> str:
        """The dev server keeps it with the thread, and Aegra with the run."""
        if isinstance(error := thread.get("error"), dict):
            if error.get("message") == _WITHHELD:
                return f"{error.get('error')}. The server's log has the details."
            return str(error.get("message") or "")
        runs = cast(list[Json], await self._api.runs.list(thread["thread_id"], status="error", limit=1))
        return str(runs[0].get("error_message") or "") if runs else ""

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

    async def latest_input(self, thread_id: str) -> str:
        """The id of the last checkpoint that a run made of its input, or "". A resume makes none."""
        for limit in (8, 1000):  # Aegra fails on a filter by metadata
            for state in await self._api.threads.get_history(thread_id, limit=limit):
                if (state["metadata"] or {}).get("source") == "input":
                    return str(state["checkpoint"]["checkpoint_id"])
        return ""

    async def wake(
        self, thread_id: str, assistant_id: str, interrupt_ids: list[str], first: Json | None = None
    ) -> None:
        """Start a run that re-enters these interrupts, or with none, goes on from the last checkpoint.

        `first` says how the run that paused was asked for.
        """
        how = dict(_AS_WRITTEN) if first and WATCHED in (first["config"].get("tags") or ()) else {}
        if interrupt_ids:
            how["command"] = {"resume": dict.fromkeys(interrupt_ids, WAKE)}
        await self._api.runs.create(
            thread_id, assistant_id, multitask_strategy="reject", durability="sync", **how
        )

    async def start_watched(self, thread_id: str, assistant_id: str, **how: Any) -> None:
        await self._api.runs.create(
            thread_id,
            assistant_id,
            config={"tags": [WATCHED]},
            multitask_strategy="reject",
            durability="sync",
            **_AS_WRITTEN,
            **how,
        )

    async def partial_messages(self, thread_id: str, run_id: str) -> AsyncIterator[Json]:
        async with httpx.AsyncClient(
            transport=StreamingTransport(self._app), base_url="http://localhost"
        ) as http:
            async for part in LangGraphClient(http).runs.join_stream(thread_id, run_id):
                if part.event == "messages/partial":
                    yield cast(list[Json], part.data)[-1]

    async def say(self, thread_id: str, assistant_id: str, prompt: str, context: Json) -> None:
        """Send a user's message, and return when the run pauses or ends."""
        message: Json = {"messages": [{"role": "user", "content": prompt}]}
        run = await self._api.runs.create(
            thread_id, assistant_id, input=message, context=context, stream_mode="updates", durability="sync"
        )
        # Aegra's `runs.wait` looks only every 2 s, and its stream can miss the end of a killed process's run.
        pause = 0.02
        while run["status"] in ("pending", "running"):
            await asyncio.sleep(pause := min(pause * 1.3, 0.5))
            try:
                run = await self._api.runs.get(thread_id, run["run_id"])
            except httpx.HTTPStatusError as error:
                if error.response.status_code == 404:  # rolled back, or deleted with its thread
                    return
                raise
        if run["status"] in ("error", "timeout") and (thread := await self.thread(thread_id)):
            raise SignoffError(await self.cause_of_failure(thread) or "The run failed.")
