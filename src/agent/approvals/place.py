"""Where a call stands: its thread, its turn of the conversation, its graph task and who is asking."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig

from agent.approvals.request import Args, digest

CHECKPOINTER = "__pregel_checkpointer"  # where LangGraph hands a task its graph's checkpointer
SERVED = "signoff"  # a permission that Signoff's own `authenticate` gives to everyone it lets in


@dataclass(frozen=True)
class Place:
    request_id: str
    thread_id: str | None
    tool_call_id: str | None
    task: str
    turn: str
    prompt: str
    requester: str
    graph_id: str | None  # set when the door and the waker look after the thread
    superseded: bool  # the user has written again since the call was made
    crowded: bool  # other calls run in the same task
    can_pause: bool  # the graph has a checkpointer and a thread


def locate(name: str, args: Args, call_id: str | None, state: Any, config: RunnableConfig) -> Place:
    configurable, metadata = config.get("configurable", {}), config.get("metadata", {})
    thread_id = configurable.get("thread_id")
    task = configurable.get("checkpoint_ns", "")
    user = configurable.get("langgraph_auth_user")

    asked_by: BaseMessage | None = None
    asked_in: AIMessage | None = None
    superseded = False
    for message in reversed(_messages(state)):
        if isinstance(message, HumanMessage):
            if asked_in:
                asked_by = message
                break
            superseded = True
        elif (
            not asked_in
            and isinstance(message, AIMessage)
            and any(c["id"] == call_id for c in message.tool_calls)
        ):
            asked_in = message

    # The same on every replay and fork; different for a copied thread, a later turn or changed arguments.
    turn = (asked_by and asked_by.id) or ""
    ids = [call["id"] for call in asked_in.tool_calls] if asked_in else []
    position = asked_in.id if asked_in and asked_in.id and call_id and ids.count(call_id) == 1 else task
    scope = uuid4().hex if thread_id is None else str(thread_id)
    pushed = tuple(metadata.get("langgraph_path", ()))[:1] == ("__pregel_push",)
    return Place(
        request_id=digest(scope, turn, position, call_id, name, args),
        thread_id=None if thread_id is None else str(thread_id),
        tool_call_id=call_id,
        task=task,
        turn=turn or task.partition("|")[0],
        prompt=asked_by.text if asked_by else "",
        requester=getattr(user, "identity", None) or "local",
        graph_id=(configurable.get("graph_id") or metadata.get("graph_id") or "agent")
        if SERVED in (getattr(user, "permissions", None) or ())
        else None,
        superseded=superseded and asked_in is not None,
        crowded=len(ids) > 1 and not pushed,
        can_pause=thread_id is not None and configurable.get(CHECKPOINTER) is not None,
    )


def side_by_side(task: str, other: str) -> bool:
    """Whether two calls are in different sub-agents of one task, where the first to pause drops the other."""
    # LangGraph numbers a task's sub-graphs after the first: "tools:id|tools:id" and "tools:id|1|tools:id".
    fork = next(((a, b) for a, b in zip(task.split("|"), other.split("|"), strict=False) if a != b), ())
    return any(part.isdigit() for part in fork)


def _messages(state: Any) -> list[Any]:
    if isinstance(state, list):
        return state
    return list(state.get("messages", ()) if isinstance(state, Mapping) else getattr(state, "messages", ()))
