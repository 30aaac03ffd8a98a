"""Lets a tool with no async code run in a thread of an async graph, with a sub-agent if it has one."""

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.prebuilt import ToolRuntime

from signoff.langgraph.private import CHECKPOINTER


def blocks(tool: BaseTool) -> bool:
    """Whether the tool has no async code of its own."""
    if isinstance(tool, StructuredTool | Tool):
        return tool.coroutine is None
    return type(tool)._arun is BaseTool._arun and type(tool).ainvoke is BaseTool.ainvoke


def for_thread(input: Any, config: RunnableConfig) -> tuple[Any, RunnableConfig]:
    """The dev server hides a custom checkpointer's sync methods, which `sub_agent.invoke()` needs."""
    saver = config.get("configurable", {}).get(CHECKPOINTER)
    if not isinstance(saver, BaseCheckpointSaver) or type(saver).put is not BaseCheckpointSaver.put:
        return input, config
    bridge = _Bridge(saver, asyncio.get_running_loop())
    config = {**config, "configurable": {**config["configurable"], CHECKPOINTER: bridge}}
    if isinstance(input, dict) and isinstance(args := input.get("args"), dict):
        runtimes = {k: replace(v, config=config) for k, v in args.items() if isinstance(v, ToolRuntime)}
        input = {**input, "args": {**args, **runtimes}}
    return input, config


class _Bridge(BaseCheckpointSaver[Any]):
    """Hands each call to an async checkpointer, on the event loop that it belongs to."""

    def __init__(self, saver: BaseCheckpointSaver[Any], loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(serde=saver.serde)
        self._saver, self._loop = saver, loop

    def _wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._saver.get_next_version(current, channel)

    def get_tuple(self, config: RunnableConfig) -> Any:
        return self._wait(self._saver.aget_tuple(config))

    def put(self, *args: Any, **kwargs: Any) -> Any:
        return self._wait(self._saver.aput(*args, **kwargs))

    def put_writes(self, *args: Any, **kwargs: Any) -> None:
        self._wait(self._saver.aput_writes(*args, **kwargs))

    # For a sub-agent that the thread runs with `asyncio.run()`.
    async def aget_tuple(self, config: RunnableConfig) -> Any:
        return await asyncio.to_thread(self.get_tuple, config)

    async def aput(self, *args: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(self.put, *args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        await asyncio.to_thread(self.put_writes, *args, **kwargs)
