"""Every use of a name that LangGraph, its dev server or Aegra does not publish. Tests pin each one."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)

# Keys of a task's config
CHECKPOINTER = "__pregel_checkpointer"
RESUME_MAP = "__pregel_resume_map"  # the answers that were addressed to an interrupt's id
RUNTIME = "__pregel_runtime"
CHECKPOINT_MAP = "checkpoint_map"  # the checkpoint that each enclosing graph is at, by its namespace
PUSHED = "__pregel_push"  # begins the path of a task that `Send` made
CONTEXT_GIVEN = "__context_provided__"  # the dev server then hides from the config what the context drops

TESTED_RUNTIME = "0.36."  # the versions of langgraph-runtime-inmem whose insides are changed below


def on_aegra() -> bool:
    return "aegra_api" in sys.modules


def on_server() -> bool:
    return on_aegra() or "langgraph_api.api" in sys.modules


def on_dev_server() -> bool:
    return on_server() and os.environ.get("LANGGRAPH_RUNTIME_EDITION") == "inmem"


def aegra(module: str) -> Any:
    return import_module(f"aegra_api.{module}")


def served_auth() -> Any:
    """The `Auth` object that the server has loaded, if any."""
    module = aegra("core.auth_middleware") if on_aegra() else import_module("langgraph_api.auth.custom")
    return module.get_auth_instance()


def authenticator_of(auth: Any) -> Callable[..., Any] | None:
    found: Callable[..., Any] | None = auth._authenticate_handler
    return found


def handler_of(auth: Any, resource: str, action: str) -> Callable[..., Awaitable[Any]] | None:
    """The most specific handler, chosen as both servers choose it."""
    keys = ((resource, action), (resource, "*"), ("*", action), ("*", "*"))
    handlers = next((auth._handlers[key] for key in keys if key in auth._handlers), auth._global_handlers)
    return handlers[-1] if handlers else None


def dev_server_login(authenticate: Callable[..., Any]) -> Any:
    """The dev server's own way of calling an `authenticate`, without its pass for Studio."""
    custom = import_module("langgraph_api.auth.custom")
    if dependencies := custom._get_dependencies(authenticate):
        authenticate = custom._solve_fastapi_dependencies(authenticate, dependencies)
    return custom.CustomAuthBackend(authenticate, disable_studio_auth=True)


def aegra_login() -> Any:
    return aegra("core.auth_middleware").get_auth_backend()


def as_user(fields: dict[str, Any]) -> Any:
    """A user in the form in which this server hands one to handlers and tools."""
    if on_aegra():
        return aegra("models.auth").User(**fields)
    return import_module("langgraph_api.auth.custom").normalize_user(fields)


def keep_response_schemas_on_aegra() -> None:
    """Aegra sends only an interrupt's id and value, and has no setting or hook that adds to them."""
    from langgraph.types import Interrupt

    serializer = aegra("core.serializers.general").GeneralSerializer
    plain = serializer._serialize_object

    def serialize(self: Any, value: Any) -> Any:
        schema = value.response_schema if isinstance(value, Interrupt) else None
        data = plain(self, value)
        return {**data, "response_schema": schema} if isinstance(schema, dict) else data

    serializer._serialize_object = serialize


def name_the_graph_on_aegra() -> None:
    """Put the graph's id in each run's config, as the dev server does. Aegra leaves that to the client."""
    executor = aegra("services.run_executor")
    plain = executor._build_run_config

    def build(job: Any) -> dict[str, Any]:
        config: dict[str, Any] = plain(job)
        config.pop("graph_id", None)  # LangGraph would move it over the one in `configurable`
        config["configurable"]["graph_id"] = job.identity.graph_id
        return config

    executor._build_run_config = build


def named_auth_on_aegra() -> tuple[str, Path]:
    """The value of `auth.path`, and the folder in which a file that it names is looked for."""
    config = aegra("config")
    return str((config.load_auth_config() or {}).get("path", "")), config.get_config_dir() or Path()


def named_checkpointer_on_aegra() -> str:
    return str((aegra("config").load_checkpointer_config() or {}).get("path", ""))


def wrap_checkpointer_on_aegra(wrap: Callable[[Any], Any]) -> None:
    """Aegra always makes its own checkpointer, whichever one `langgraph.json` names."""
    manager = aegra("core.database").db_manager
    own, wrapped = manager.get_checkpointer, lru_cache(1)(wrap)
    manager.get_checkpointer = lambda: wrapped(own())


def adapt_dev_server(*, wake_queue: bool) -> bool:
    """Call at start-up, on the server's event loop. Returns whether this is a version that was tested."""
    if not (found := version("langgraph-runtime-inmem")).startswith(TESTED_RUNTIME):
        logger.warning(
            "Signoff was not tested with langgraph-runtime-inmem %s, and leaves it as it is.", found
        )
        return False
    if wake_queue:
        _wake_queue_for_new_runs()
    import_module("blockbuster.blockbuster")._skip = _Skip()  # type: ignore[attr-defined]
    return True


def _wake_queue_for_new_runs() -> None:
    """The dev server's queue sleeps for 0.5 s between looks, and nothing tells it of a new run."""
    ops, loop, news = (
        import_module("langgraph_runtime_inmem.ops"),
        asyncio.get_running_loop(),
        asyncio.Event(),
    )
    next_runs = ops.Runs.next

    async def next_when_told(wait: bool, limit: int = 1) -> AsyncIterator[Any]:
        if wait:
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), 0.5)  # a run with `after_seconds` comes due unannounced
        news.clear()
        async for run in next_runs(False, limit):
            yield run

    def telling(change: Callable[..., Awaitable[Any]]) -> Any:
        async def change_and_tell(*args: Any, **kwargs: Any) -> Any:
            try:
                return await change(*args, **kwargs)
            finally:
                loop.call_soon_threadsafe(news.set)

        return staticmethod(change_and_tell)

    ops.Runs.next = staticmethod(next_when_told)
    ops.Runs.put = telling(ops.Runs.put)
    ops.Threads.set_joint_status = telling(ops.Threads.set_joint_status)  # a run ends, and its thread is free


def revive_saver() -> bool:
    """The thread that saves the dev server's rows dies at its first failed write. Returns whether it had."""
    saving = import_module("langgraph_runtime_inmem._persistence")
    if saving._flush_thread is None or saving._flush_thread[1].is_alive():
        return False
    saving.stop_flush_loop()
    for store in filter(None, [reference() for reference in saving._stores.values()]):
        saving.register_persistent_dict(store)
    return True


_may_block = ContextVar("signoff_may_block", default=False)


class _Skip(threading.local):
    """Takes the place of the flag with which the dev server's detector of blocking calls turns itself off."""

    _own = False

    @property
    def value(self) -> bool:
        return self._own or _may_block.get()

    @value.setter
    def value(self, skip: bool) -> None:
        self._own = skip


@contextmanager
def blocking_allowed() -> Iterator[None]:
    """The dev server raises at a blocking call in async code, which in a tool may come after its effect."""
    token = _may_block.set(True)
    try:
        yield
    finally:
        _may_block.reset(token)


def identity_of_run(config: Mapping[str, Any]) -> object | None:
    """An object that the tasks of one run share, and that lasts no longer: each run makes its own writer."""
    runtime = config.get("configurable", {}).get(RUNTIME)
    return runtime.stream_writer if runtime and runtime.execution_info else None
