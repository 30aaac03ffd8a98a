from typing import Any
from uuid import UUID

from langchain_core.tools import tool

from signoff import current_call, entry, gated
from signoff.core.messages import title_of
from signoff.core.tools import asker
from signoff.deployment import Server
from signoff.errors import OutcomeUnknown


def _server() -> Server:
    if (server := entry.current().server) is None:
        raise ValueError("This works only on a server, and the graph is running in-process.")
    return server


def what_goes(args: dict[str, Any]) -> dict[str, Any]:
    (requester, here), doomed = asker.get(), args["conversation_id"]
    if doomed == here:
        raise ValueError("A conversation cannot delete itself. Ask in another one.")
    if (messages := _server().read_thread(doomed, requester)) is None:
        raise ValueError("There is no such conversation, or it is not the requester's.")
    return {"title": title_of(messages), "messages": len(messages)}


@gated(summary="Delete one of the requester's conversations", preview=what_goes)
@tool
def delete_conversation(conversation_id: UUID) -> str:
    """Delete another conversation of the user's, by its thread id."""
    call = current_call()
    try:
        _server().delete_thread(str(conversation_id), call.requester)
    except TimeoutError:
        raise OutcomeUnknown("The server did not answer in time.") from None
    return f"Deleted the conversation “{call.facts['title'] or conversation_id}”. Its audit trail stays."


# Not in the decorator, since approvals and grants that are stored are bound to the tool's text.
delete_conversation = gated(
    delete_conversation, subject=lambda args: f"conversation:{args['conversation_id']}"
)
