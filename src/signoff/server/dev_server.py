"""`langgraph dev`, which keeps its thread rows and runs in memory and saves them only every 10 s.

After a crash a thread's row can be missing, out of date, or back although it was deleted, while its
checkpoints are whole. The ledger says which rows to mend.
"""

import argparse
import asyncio
import json
import logging
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

import httpx

from signoff import env_files
from signoff.core.request import OPEN, Args
from signoff.core.views import request_shown
from signoff.langgraph import private
from signoff.langgraph.api import Api, ThreadState
from signoff.ledger.wakeups import Deletion, Wakeup
from signoff.server.graph_server import GraphServer
from signoff.server.host import Job
from signoff.server.reconcile import ThreadView

logger = logging.getLogger(__name__)


class DevServer(GraphServer):
    shared = False  # a second one would not see this one's threads, and would take them for lost

    def install(self) -> None:
        if file := _named_env_file():
            env_files.check(file)  # the server has loaded it, and passed over what it could not parse
        super().install()

    async def start(self) -> None:
        await super().start()
        if not self.signoff.remote:
            await asyncio.to_thread(self.signoff.wakeups.recover)
        self._tested = private.adapt_dev_server(wake_queue=self.signoff.settings.wake_queue)

    def jobs(self) -> Iterator[Job]:
        yield from super().jobs()
        if self._tested:
            yield partial(asyncio.to_thread, _revive_saver), 0.5

    async def recover(self) -> None:
        if self.signoff.remote:  # not at the start, since that server may be away
            await asyncio.to_thread(self.signoff.wakeups.recover)
        for deletion in await asyncio.to_thread(self.signoff.wakeups.deletions):
            try:
                await self._delete_again(deletion)
            except httpx.HTTPError as error:
                logger.warning("Thread %s could not be deleted again (%r).", deletion.thread_id, error)
        if not self.signoff.remote:
            await self._courier.recover()
        await self.adopt_paused()

    async def adopt_paused(self) -> None:
        for row in await self.api_as("system").paused_threads():
            await asyncio.to_thread(self._adopt, row)

    async def _delete_again(self, deletion: Deletion) -> None:
        api, thread_id = self.api_as(deletion.owner), deletion.thread_id
        row = await api.thread(thread_id)
        # A later row, or a checkpoint, means that the id has been used again.
        if row and datetime.fromisoformat(row["created_at"]).timestamp() <= deletion.at:
            if not row["metadata"].get("graph_id"):
                await api.name_graph(thread_id, self.default_graph)
            if (await api.state(thread_id)).checkpoint_id is None:
                await api.delete(thread_id)

    def _adopt(self, row: Args) -> None:
        """A thread may have paused before the app was added, or a restore has put it or the ledger back."""
        if shown := next(filter(request_shown, _listed_interrupts(row).values()), None):
            request = self.signoff.requests.find(shown["request_id"])
            if request is None or request.origin.wake is None or request.status not in OPEN:
                self.signoff.wakeups.adopt(row["thread_id"], shown["requester"], row["metadata"]["graph_id"])

    async def read_view(self, api: Api, wakeup: Wakeup) -> ThreadView:
        if wakeup.graph_id not in self.graphs:
            return ThreadView("foreign")
        view = await super().read_view(api, wakeup)
        if not (view.gone and (row := await self._remake_row(api, wakeup))):
            return view
        # A row that names no graph was made by the thread's owner a moment ago, and is theirs to delete.
        if row["metadata"].get("graph_id") and (await api.state(wakeup.id)).checkpoint_id is None:
            await api.delete(wakeup.id)
            return ThreadView("lost")
        return await super().read_view(api, wakeup)

    async def _remake_row(self, api: Api, wakeup: Wakeup) -> Args | None:
        """None if the thread was deleted on purpose, or if nothing needs it."""
        waiting = await asyncio.to_thread(self.signoff.requests.of_conversation, wakeup.id)
        since = min((request.created_at.timestamp() for request in waiting), default=wakeup.touched_at)
        needed = wakeup.recovering or waiting
        if not needed or await asyncio.to_thread(self.signoff.wakeups.was_deleted, wakeup.id, since):
            return None
        try:
            return await api.create(wakeup.id, wakeup.graph_id)
        except httpx.HTTPStatusError:
            if waiting:
                raise
            return None  # only its owner's name is left, and a project's handler may refuse that

    def is_stale(self, row: Args, state: ThreadState) -> bool:
        listed, values = _listed_interrupts(row).keys(), row.get("values")
        messages = (values.get("messages") or ()) if isinstance(values, dict) else ()
        at_breakpoint = row["status"] == "interrupted" and state.unfinished and not listed
        if state.checkpoint_id is None or at_breakpoint:  # a run would pass the breakpoint
            return False
        return (
            row["status"] != ("interrupted" if state.interrupts else "idle")
            or not listed >= state.interrupts.keys()
            or len(messages) != len(state.messages)  # after a restore the row can be ahead
        )


def _named_env_file() -> Path | None:
    """The server passes on every key of `langgraph.json` but `env`, so the file is read again."""
    options = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    options.add_argument("--config", type=Path, default=Path("langgraph.json"))
    config = options.parse_known_args()[0].config
    env = json.loads(config.read_bytes()).get("env") if config.is_file() else None
    return Path(env) if isinstance(env, str) else None


def _listed_interrupts(row: Args) -> Args:
    return {i["id"]: i["value"] for task in (row.get("interrupts") or {}).values() for i in task}


def _revive_saver() -> None:
    if private.revive_saver():
        logger.warning("The dev server could not save its thread rows, and tries again.")
