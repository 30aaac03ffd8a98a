from uuid import UUID

from langchain_core.tools import tool

from signoff import current_call, entry, gated
from signoff.errors import OutcomeUnknown, SignoffError


@gated(summary="Delete the conversation {conversation_id}")
@tool
def delete_conversation(conversation_id: UUID) -> str:
    """Delete another conversation of the user's, by its thread id."""
    call = current_call()
    if str(conversation_id) == call.thread_id:
        raise ValueError("A conversation cannot delete itself. Ask in another one.")
    if (server := entry.current().server) is None:
        raise SignoffError("This works only on a server, and the graph is running in-process.")
    try:
        server.delete_thread(str(conversation_id), call.requester)
    except TimeoutError:
        raise OutcomeUnknown("The server did not answer in time.") from None
    return f"Deleted the conversation {conversation_id}. Its audit trail stays."
