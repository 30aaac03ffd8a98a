"""A resume does not carry the config and context of the run that paused, so the gate keeps them meanwhile."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic_core import to_jsonable_python

from signoff.core.request import Args
from signoff.langgraph import private

AS_SENT = "__signoff_run"  # where a server notes, in a run's config, how that run was asked for
_PLATFORM = ("__", "langgraph_", "checkpoint_", "thread_id", "run_id", "graph_id", "assistant_id")
_SERIALIZER = JsonPlusSerializer(allowed_msgpack_modules=True)


def own_keys(configurable: Mapping[str, Any]) -> Args:
    return {key: value for key, value in configurable.items() if not key.startswith(_PLATFORM)}


def on_a_server(config: RunnableConfig, user: Any) -> str:
    """What the server needs to start a later run as this one was started, and as the same user."""
    configurable = config.get("configurable", {})
    fields = user.model_dump() if hasattr(user, "model_dump") else getattr(user, "__dict__", {})
    permissions = configurable.get("langgraph_auth_permissions") or getattr(user, "permissions", None) or ()
    known = user and {**fields, "identity": user.identity, "permissions": list(permissions)}
    return json.dumps(to_jsonable_python({"run": configurable.get(AS_SENT), "user": known}, fallback=str))


def in_process(config: RunnableConfig) -> str | None:
    """Whatever can be stored. A live object, such as a connection, has to be passed again."""
    configurable = config.get("configurable", {})
    values = {key: text for key, value in own_keys(configurable).items() if (text := _store(value))}
    context = getattr(configurable.get(private.RUNTIME), "context", None)
    stored = {"configurable": values, "context": None if context is None else _store(context)}
    return json.dumps(stored) if any(stored.values()) else None


def restore(kept: str, config: RunnableConfig) -> RunnableConfig:
    """The resume's config with what `in_process` kept. An object that was passed again stays that object."""
    stored, configurable = json.loads(kept), dict(config.get("configurable", {}))
    for key, text in stored["configurable"].items():
        if isinstance(value := _load(text), str | int | float | None) or key not in configurable:
            configurable[key] = value
    runtime = configurable.get(private.RUNTIME)
    if runtime and stored["context"] and (context := _load(stored["context"])) != runtime.context:
        configurable[private.RUNTIME] = replace(runtime, context=context)
    return {**config, "configurable": configurable}


def _store(value: Any) -> str | None:
    with suppress(Exception):  # serializing runs the value's own code
        kind, data = _SERIALIZER.dumps_typed(value)
        if _load(text := f"{kind}:{base64.b64encode(data).decode()}") == value:
            return text
    return None


def _load(text: str) -> Any:
    kind, _, data = text.partition(":")
    return _SERIALIZER.loads_typed((kind, base64.b64decode(data)))
