"""Makes a checkpointer store a thread's messages once, instead of whole in every checkpoint.

The segments of `message_log` are kept by the checkpointer itself, as the writes of one empty checkpoint in a
namespace of their own. So they need no table, and they go wherever their thread is deleted or backed up.
docs/storage.md has the format and its limits.
"""

import copy
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Self

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    empty_checkpoint,
    get_checkpoint_id,
)
from langgraph.types import Checkpointer

from signoff.langgraph.message_log import MessageLog, Sealed, Stored, fits_inline

# These four are part of the stored format.
_CHANNEL = "messages"
_HEAD = "signoff_log"
_NAMESPACE = "|signoff:log"
_ANCHOR = "00000000-0000-0000-0000-000000000000"  # older than any checkpoint, so it uses up no `limit`

_REMEMBERED = 64  # threads
_KEEP_ALL = {"InMemorySaver", "SqliteSaver", "AsyncSqliteSaver", "PostgresSaver", "AsyncPostgresSaver"}


def with_message_log(saver: Checkpointer) -> Checkpointer:
    """Wraps LangGraph's own checkpointers. Another may let old writes expire, and the messages with them."""
    theirs = {kind.__name__ for kind in type(saver).__mro__ if kind.__module__.startswith("langgraph.")}
    return MessageLogSaver(saver) if isinstance(saver, BaseCheckpointSaver) and theirs & _KEEP_ALL else saver


class MessageLogSaver(BaseCheckpointSaver[Any]):
    """`saver`, storing the channel `messages` as a log. Graphs read and write whole lists, as before."""

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self.saver, self.serde = saver, saver.serde
        self._logs = lru_cache(_REMEMBERED)(lambda thread_id, namespace: MessageLog())

    def _log(self, config: RunnableConfig) -> MessageLog:
        where = config["configurable"]
        return self._logs(str(where["thread_id"]), where.get("checkpoint_ns", ""))

    # Reading

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        found = self.saver.get_tuple(config)
        return found and self._whole(found)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        found = await self.saver.aget_tuple(config)
        return found and await self._awhole(found)

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        # To the end first: a checkpointer holds its lock while it lists.
        return map(self._whole, [*filter(_of_a_graph, self.saver.list(config, **options))])

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for found in [found async for found in self.saver.alist(config, **options) if _of_a_graph(found)]:
            yield await self._awhole(found)

    def _whole(self, found: CheckpointTuple) -> CheckpointTuple:
        if not _head(found):
            return found
        log = self._log(found.config)
        return _with_earlier(found, log, self._load(log, found))

    def _load(self, log: MessageLog, found: CheckpointTuple | None) -> str | None:
        """The checkpoint's head, once the log has its chain."""
        if found is None or (head := _head(found)) is None:
            return None
        if head not in log:
            log.load(head, _segments(self.saver.get_tuple(_anchor(found.config))), self.serde)
        return head

    async def _awhole(self, found: CheckpointTuple) -> CheckpointTuple:
        if not _head(found):
            return found
        log = self._log(found.config)
        return _with_earlier(found, log, await self._aload(log, found))

    async def _aload(self, log: MessageLog, found: CheckpointTuple | None) -> str | None:
        """The checkpoint's head, once the log has its chain."""
        if found is None or (head := _head(found)) is None:
            return None
        if head not in log:
            log.load(head, _segments(await self.saver.aget_tuple(_anchor(found.config))), self.serde)
        return head

    # Writing. Segments are stored before the checkpoint that names them, so a kill leaves no gap.

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if messages := _too_long(checkpoint):
            log = self._log(config)
            last, head = log.last
            if last != (parent := get_checkpoint_id(config)):
                head = self._load(log, self.saver.get_tuple(config)) if parent else None
            head, count = log.match(head, messages)
            if not fits_inline(recent := messages[count:]):
                sealed = Sealed(head, recent, self.serde)
                if head is None:
                    self.saver.put(*_new_anchor(config))
                self.saver.put_writes(*_as_writes(config, sealed))
                head, recent = log.add(sealed), []
            log.last = checkpoint["id"], head
            checkpoint = _with_head(checkpoint, head, recent)
        return self.saver.put(config, checkpoint, metadata, new_versions)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if messages := _too_long(checkpoint):
            log = self._log(config)
            last, head = log.last
            if last != (parent := get_checkpoint_id(config)):
                head = await self._aload(log, await self.saver.aget_tuple(config)) if parent else None
            head, count = log.match(head, messages)
            if not fits_inline(recent := messages[count:]):
                sealed = Sealed(head, recent, self.serde)
                if head is None:
                    await self.saver.aput(*_new_anchor(config))
                await self.saver.aput_writes(*_as_writes(config, sealed))
                head, recent = log.add(sealed), []
            log.last = checkpoint["id"], head
            checkpoint = _with_head(checkpoint, head, recent)
        return await self.saver.aput(config, checkpoint, metadata, new_versions)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Row by row. The dev server's own way would hold every checkpoint's whole list in memory."""
        source: RunnableConfig = {"configurable": {"thread_id": source_thread_id}}
        for found in reversed([found async for found in self.saver.alist(source)]):  # the log comes first
            parent = found.parent_config["configurable"]["checkpoint_id"] if found.parent_config else None
            where = {**found.config["configurable"], "thread_id": target_thread_id, "checkpoint_id": parent}
            metadata: Any = {k: where[k] if k == "thread_id" else v for k, v in found.metadata.items()}
            versions = found.checkpoint["channel_versions"]
            copied = await self.saver.aput({"configurable": where}, found.checkpoint, metadata, versions)
            by_task = defaultdict(list)
            for task_id, channel, value in found.pending_writes or ():
                by_task[task_id].append((channel, value))
            for task_id, writes in by_task.items():
                await self.saver.aput_writes(copied, writes, task_id)

    def delete_thread(self, thread_id: str) -> None:
        self.saver.delete_thread(thread_id)
        self._logs.cache_clear()

    async def adelete_thread(self, thread_id: str) -> None:
        await self.saver.adelete_thread(thread_id)
        self._logs.cache_clear()

    def get_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Any:
        found = self.saver.get_delta_channel_history(config=config, channels=channels)
        if _starts_from_log(found):
            return super().get_delta_channel_history(config=config, channels=channels)
        return found

    async def aget_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Any:
        found = await self.saver.aget_delta_channel_history(config=config, channels=channels)
        if _starts_from_log(found):
            return await super().aget_delta_channel_history(config=config, channels=channels)
        return found

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        clone = copy.copy(self)
        clone.saver = self.saver.with_allowlist(extra_allowlist)
        clone.serde = clone.saver.serde
        return clone

    # The rest is the checkpointer's own.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "saver":
            raise AttributeError(name)
        return getattr(self.saver, name)

    config_specs = property(lambda self: self.saver.config_specs)
    get_next_version = property(lambda self: self.saver.get_next_version)
    put_writes = property(lambda self: self.saver.put_writes)
    aput_writes = property(lambda self: self.saver.aput_writes)
    delete_for_runs = property(lambda self: self.saver.delete_for_runs)
    adelete_for_runs = property(lambda self: self.saver.adelete_for_runs)
    copy_thread = property(lambda self: self.saver.copy_thread)
    prune = property(lambda self: self.saver.prune)
    aprune = property(lambda self: self.saver.aprune)
    get_transcript = property(lambda self: self.saver.get_transcript)
    aget_transcript = property(lambda self: self.saver.aget_transcript)


def _head(found: CheckpointTuple) -> str | None:
    value = found.checkpoint["channel_values"].get(_CHANNEL)
    return value.get(_HEAD) if isinstance(value, dict) else None


def _starts_from_log(history: Mapping[str, Any]) -> bool:
    """The graph has changed to a `DeltaChannel` since. The slower way of the base class reads whole lists."""
    seed = history.get(_CHANNEL, {}).get("seed")
    return isinstance(seed, dict) and _HEAD in seed


def _too_long(checkpoint: Checkpoint) -> list[BaseMessage] | None:
    """The checkpoint's messages, if it should not hold them all itself."""
    value = checkpoint["channel_values"].get(_CHANNEL)
    if type(value) is not list or not all(issubclass(kind, BaseMessage) for kind in set(map(type, value))):
        return None
    return None if fits_inline(value) else value


def _with_messages(checkpoint: Checkpoint, value: Any) -> Checkpoint:
    return {**checkpoint, "channel_values": {**checkpoint["channel_values"], _CHANNEL: value}}


def _with_head(checkpoint: Checkpoint, head: str | None, recent: list[BaseMessage]) -> Checkpoint:
    # There is no head if a node, which runs meanwhile, has just shortened a message in place.
    return _with_messages(checkpoint, {_HEAD: head, "recent": recent} if head else recent)


def _with_earlier(found: CheckpointTuple, log: MessageLog, head: str | None) -> CheckpointTuple:
    recent = found.checkpoint["channel_values"][_CHANNEL]["recent"]
    log.last = found.checkpoint["id"], head
    return found._replace(checkpoint=_with_messages(found.checkpoint, log.read(head) + recent))


def _of_a_graph(found: CheckpointTuple) -> bool:
    return found.checkpoint["id"] != _ANCHOR


def _anchor(config: RunnableConfig, checkpoint_id: str | None = _ANCHOR) -> RunnableConfig:
    """With nothing else of the run's config: rolling that run back would delete the log."""
    thread_id, namespace = (
        config["configurable"]["thread_id"],
        config["configurable"].get("checkpoint_ns", ""),
    )
    where = {"thread_id": thread_id, "checkpoint_ns": namespace + _NAMESPACE, "checkpoint_id": checkpoint_id}
    return {"configurable": where}


def _new_anchor(
    config: RunnableConfig,
) -> tuple[RunnableConfig, Checkpoint, CheckpointMetadata, ChannelVersions]:
    return _anchor(config, None), {**empty_checkpoint(), "id": _ANCHOR}, {}, {}


def _as_writes(config: RunnableConfig, sealed: Sealed) -> tuple[RunnableConfig, list[tuple[str, Any]], str]:
    return _anchor(config), [(_HEAD, row) for row in sealed.rows], sealed.rows[0]["id"]


def _segments(anchor: CheckpointTuple | None) -> list[Stored]:
    return [row for _, _, row in anchor.pending_writes or ()] if anchor else []
