"""A resume does not carry the config and context of the run that paused, so the gate keeps them meanwhile."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ormsgpack
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic_core import to_jsonable_python

from signoff.core.request import Args
from signoff.langgraph import private

AS_SENT = "__signoff_run"  # where a server notes, in a run's config, how that run was asked for
_PLATFORM = ("__", "langgraph_", "checkpoint_", "thread_id", "run_id", "graph_id", "assistant_id")
_NOTHING: Args = {"configurable": {}}
_SERIALIZER = JsonPlusSerializer()


def own_keys(configurable: Mapping[str, Any]) -> Args:
    return {key: value for key, value in configurable.items() if not key.startswith(_PLATFORM)}


def trace_of(config: RunnableConfig) -> Args | None:
    """The trace headers with which a server was asked for this run."""
    as_sent: Args = config.get("configurable", {}).get(AS_SENT) or {}
    return as_sent.get("trace")


def keep(config: RunnableConfig, *, served: bool) -> str | None:
    """None if there is nothing to keep. A live object, such as a connection, has to be passed again."""
    configurable = config.get("configurable", {})
    context = getattr(configurable.get(private.RUNTIME), "context", None)
    kept: Args = {"configurable": {key: _store(value) for key, value in own_keys(configurable).items()}}
    if context is not None:
        kept["context"] = _store(context)
    if served:  # what the server needs to start a later run as this one was started, and as the same user
        kept["run"] = to_jsonable_python(configurable.get(AS_SENT), fallback=str)
        kept["user"] = stored_user(
            *map(configurable.get, ("langgraph_auth_user", "langgraph_auth_permissions"))
        )
    return json.dumps(kept) if kept != _NOTHING else None


def restore(text: str | None, config: RunnableConfig) -> RunnableConfig:
    """The resume's config, with the project's own keys, the context and the user as they were at first."""
    kept, given = json.loads(text) if text else _NOTHING, config.get("configurable", {})
    configurable = {key: value for key, value in given.items() if key.startswith(_PLATFORM)}
    for key, stored in kept["configurable"].items():
        if stored or key in given:
            configurable[key] = _as_at_first(stored, given.get(key))
    runtime, user = given.get(private.RUNTIME), kept.get("user")
    if runtime:
        context = _as_at_first(kept["context"], runtime.context) if "context" in kept else None
        runtime = replace(runtime, context=context)
    if user and user["identity"] != getattr(given.get("langgraph_auth_user"), "identity", None):
        configurable |= as_configurable(user)
        if runtime and runtime.server_info:
            info = replace(runtime.server_info, user=configurable["langgraph_auth_user"])
            runtime = replace(runtime, server_info=info)
    return {**config, "configurable": {**configurable, **({private.RUNTIME: runtime} if runtime else {})}}


def as_configurable(user: Args) -> Args:
    return {
        "langgraph_auth_user": private.as_user(user),
        "langgraph_auth_user_id": user["identity"],
        "langgraph_auth_permissions": user["permissions"],
    }


def stored_user(user: Any, permissions: Any) -> Args | None:
    """The user that a project's `authenticate` returned, as JSON."""
    if user is None:
        return None
    if not isinstance(user, dict):
        fields = user.model_dump() if hasattr(user, "model_dump") else getattr(user, "__dict__", {})
        permissions = permissions or getattr(user, "permissions", None)
        user = {**fields, "identity": user.identity}
    stored: Args = to_jsonable_python({**user, "permissions": list(permissions or ())}, fallback=str)
    return stored


def _as_at_first(stored: str | None, given: Any) -> Any:
    """An object that was passed again, and is the same, stays that object."""
    return given if stored is None or _store(given) == stored else _load(stored)


def _store(value: Any) -> str | None:
    with suppress(Exception):  # serializing runs the value's own code
        kind, data = _SERIALIZER.dumps_typed(value)
        if _load(text := f"{kind}:{base64.b64encode(data).decode()}") == value:
            return text
    return None


def _load(text: str) -> Any:
    """LangGraph restores only the classes that it is told of. The gate wrote this, so all are named."""
    kind, _, encoded = text.partition(":")
    data, classes = base64.b64decode(encoded), []

    def note(code: int, packed: bytes) -> None:
        match ormsgpack.unpackb(packed, ext_hook=note, option=ormsgpack.OPT_NON_STR_KEYS):
            case [str(module), str(name), *_]:
                classes.append((module, name))

    if kind == "msgpack":
        ormsgpack.unpackb(data, ext_hook=note, option=ormsgpack.OPT_NON_STR_KEYS)
    return JsonPlusSerializer(allowed_msgpack_modules=classes).loads_typed((kind, data))
