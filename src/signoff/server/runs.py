"""A run that is about to start, in one form whichever way its server hands it over."""

from typing import Any
from uuid import uuid4

from signoff import traces
from signoff.langgraph import private
from signoff.langgraph.api import Json
from signoff.langgraph.first_run import AS_SENT, as_configurable, own_keys


class NewRun:
    """Changes a run in place: the value that the `create_run` auth handler gets, or a request's body."""

    def __init__(self, value: Json) -> None:
        self._from_handler = "kwargs" in value  # `langgraph-api` has filled in its config by then
        self._fields: Json = value.get("kwargs") or value
        self._trace = traces.headers()
        self._assistant_id = str(value.get("assistant_id"))
        self.thread_id = str(value["thread_id"]) if value.get("thread_id") else None
        self.command: Json | None = self._fields.get("command")
        given = self._fields.get("input")
        self.has_input = bool(given) if self.command else given is not None  # Agent Chat UI resumes with {}
        self.rejects_when_busy = value.get("multitask_strategy") == "reject"
        if self._fields.get("config") is None:
            self._fields["config"] = {}
        self._config: Json = self._fields["config"]
        self._configurable: Json = self._config.setdefault("configurable", {})
        named = [self._fields, self._fields.get("checkpoint"), self._configurable]
        self.checkpoint_ids = {str(n["checkpoint_id"]) for n in named if n and n.get("checkpoint_id")}

    @property
    def messages(self) -> list[Any]:
        given = self._fields.get("input")
        messages = given.get("messages") if isinstance(given, dict) else None
        return messages if isinstance(messages, list) else []

    def option(self, name: str) -> Any:
        return self._configurable.get(name)

    def resume_with(self, values: Json) -> None:
        self._fields["command"] = {"resume": values}
        self.rejects_when_busy = False  # its decisions are stored, so it is too late to refuse it

    def make_durable(self, *, chat_only: bool) -> None:
        """`chat_only` says that `messages` holds chat messages in every graph that is served."""
        if self._fields.get("temporary"):
            return  # it has no checkpointer to wait for
        # The call must be on disk before its request opens, or a crash leaves a request without a thread.
        self._fields["durability"] = "sync"
        # After a crash the server may start a finished run again. With ids, no message is added twice.
        given = self._fields.get("input")
        if isinstance(given, dict) and (messages := given.get("messages")):
            if chat_only:
                messages = [_as_dict(m) for m in (messages if isinstance(messages, list) else [messages])]
            given["messages"] = list(map(_with_id, messages)) if isinstance(messages, list) else messages

    def use_settings_of(self, first: Json) -> None:
        """Take the config, context and trace of the run that paused, over any that this one was given."""
        self._configurable.update(first["configurable"])
        self._config.update(first["config"])
        self._trace = first.get("trace") or self._trace
        if self._from_handler:
            self._configurable[private.CONTEXT_GIVEN] = first["context_given"]
        self._fields["context"] = {**(self._fields.get("context") or {}), **first["context"]}

    def run_as(self, user: Json) -> None:
        """A body names no user. That is Aegra's form, where only a thread's owner can resume it anyway."""
        if self._from_handler:
            self._configurable.update(as_configurable(user))

    def note_settings(self) -> None:
        """Tell the gate how this run was asked for, so that it can keep that with a request."""
        settings = {
            "assistant_id": self._assistant_id,
            "configurable": own_keys(self._configurable),
            "config": {
                k: v for k, v in self._config.items() if k in ("tags", "recursion_limit", "max_concurrency")
            },
            "context_given": bool(self._configurable.get(private.CONTEXT_GIVEN)),
            "context": own_keys(self._fields.get("context") or {}),
            "trace": self._trace,  # a server runs the graph later, and perhaps in another process
        }
        self._configurable.pop(AS_SENT, None)
        # Aegra copies `configurable` into an empty context. LangGraph moves an unknown key there later.
        (self._configurable if self._from_handler else self._config)[AS_SENT] = settings


def _as_dict(message: Any) -> Any:
    match message:
        case str():
            return {"role": "user", "content": message}
        case [str(role), content]:
            return {"role": role, "content": content}
    return message


def _with_id(message: Any) -> Any:
    is_message = isinstance(message, dict) and "content" in message and "lc" not in message
    return {**message, "id": str(uuid4())} if is_message and not message.get("id") else message
