from uuid import UUID

from langchain_core.tools import tool

from agent.approvals.execution import current_call
from agent.approvals.gate import gated
from agent.errors import OutcomeUnknown
from agent.host import Host


@gated(summary="Delete the conversation {conversation_id}")
@tool
def delete_conversation(conversation_id: UUID) -> str:
    """Delete another conversation of the user's, by its thread id."""
    call = current_call()
    if str(conversation_id) == call.thread_id:
        raise ValueError("A conversation cannot delete itself. Ask in another one.")
    try:
        Host(call.requester).delete_from_thread(str(conversation_id))
    except TimeoutError:
        raise OutcomeUnknown("The server did not answer in time.") from None
    return f"Deleted the conversation {conversation_id}. Its audit trail stays."
