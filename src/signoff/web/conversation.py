"""One person's thread, as the chat routes and the chat page see it."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any
from uuid import UUID, uuid4, uuid5

import httpx

from signoff.core.request import Args, Request
from signoff.core.views import request_shown
from signoff.deployment import Signoff
from signoff.errors import Forbidden, Invalid, NotFound, Unavailable
from signoff.web.access import Caller

PATIENCE = 120  # seconds that a route waits for a run, before it says that the run is still going
_NAMES = UUID("6f1d3c1e-5b0a-4c57-9d0e-7a3f5e2b8c41")
_NOT_YOURS = "There is no such conversation, or it is not yours."


@dataclass(frozen=True)
class Pause:
    interrupt_id: str
    value: Any
    request: Request | None  # None for an interrupt that a tool raised by itself

    @property
    def moved_on(self) -> bool:
        """The ledger is ahead of the interrupt, so the waker is about to run the thread."""
        request = self.request
        return bool(
            request and (request.status != "pending" or request.review.revision != self.value["revision"])
        )


@dataclass(frozen=True)
class Snapshot:
    messages: list[Args]
    pauses: list[Pause]
    running: bool
    failed: bool


def text_of(message: Args) -> str:
    content = message.get("content") or ""
    blocks = [content] if isinstance(content, str) else content
    return "".join(block if isinstance(block, str) else block.get("text", "") for block in blocks)


class Conversation:
    def __init__(self, signoff: Signoff, caller: Caller, name: str | None) -> None:
        """`name` is a thread's id, or any other text, which stands for one of this person's threads."""
        if signoff.server is None:
            raise Unavailable("The chat needs a LangGraph server.")
        self.signoff, self._server, self.person = signoff, signoff.server, caller.person
        self._api = signoff.server.api(caller)
        try:
            self.id = str(UUID(name) if name else uuid4())
        except ValueError:
            self.id = str(uuid5(_NAMES, ascii((self.person.name, name))))

    async def say(self, prompt: str, context: Args, graph_id: str | None = None) -> None:
        if graph_id and graph_id not in self._server.graphs:
            raise Invalid(f"There is no graph {graph_id[:64]}. There are: {', '.join(self._server.graphs)}.")
        graph_id = graph_id or self._server.default_graph
        if await self._api.thread(self.id) is None:
            try:
                await self._api.create(self.id, graph_id)
            except httpx.HTTPStatusError as error:
                if error.response.status_code not in (403, 404, 409):
                    raise
        metadata = (await self._thread()).get("metadata") or {}
        assistant = metadata.get("assistant_id") or metadata.get("graph_id") or graph_id
        try:
            await self._api.say(self.id, assistant, prompt, context)
        except httpx.HTTPStatusError as error:
            if error.response.is_server_error:
                raise
            raise Forbidden(f"The server refused the run: {error.response.text[:300]}") from None

    async def look(self) -> Snapshot:
        before = await self._thread()
        busy = await self._api.busy(before)
        state = await self._api.state(self.id)
        pauses = await asyncio.to_thread(self._pauses, state.interrupts, state.messages)
        after = await self._thread()
        # If the row changed meanwhile, the state may be from the middle of a run.
        changed = any(before[key] != after[key] for key in ("status", "updated_at"))
        running = busy or changed or any(pause.moved_on for pause in pauses)
        return Snapshot(state.messages, pauses, running, failed=not running and after["status"] == "error")

    async def at_rest(self) -> Snapshot:
        deadline, pause = time.monotonic() + PATIENCE, 0.05
        while (snapshot := await self.look()).running and time.monotonic() < deadline:
            await asyncio.sleep(pause := min(pause * 1.3, 0.5))
        return snapshot

    async def _thread(self) -> Args:
        thread = await self._api.thread(self.id)
        owner = ((thread or {}).get("metadata") or {}).get("owner")
        # Signoff's own login lets an admin read every thread. A chat is only ever one's own.
        if thread is None or (self.signoff.people.login != "project" and owner != self.person.name):
            raise NotFound(_NOT_YOURS)
        return thread

    def _pauses(self, interrupts: Args, messages: list[Args]) -> list[Pause]:
        """In the order of the model's calls, since the order of interrupts varies."""
        pauses = []
        for interrupt_id, value in interrupts.items():
            request = self.signoff.ledger.find(request_id) if (request_id := request_shown(value)) else None
            # A copied thread shows the original's request, which is not this conversation's to decide.
            own = request if request and request.origin.conversation == self.id else None
            pauses.append(Pause(interrupt_id, value, own))
        calls = [call["id"] for message in messages for call in message.get("tool_calls") or ()]
        place = {call_id: position for position, call_id in enumerate(calls)}
        return sorted(pauses, key=lambda p: place.get(p.request.origin.call_id, 0) if p.request else 0)
