import json
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class StandIn(BaseChatModel):
    """Turns the message `tool {"argument": 1}` into a call, and repeats anything else."""

    _llm_type = "stand-in"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, *args, **kwargs):
        name, _, rest = messages[-1].text.partition(" {")
        if messages[-1].type == "human" and rest:
            reply = AIMessage(
                "", tool_calls=[{"name": name, "args": json.loads("{" + rest), "id": uuid4().hex}]
            )
        else:
            reply = AIMessage(messages[-1].text)
        return ChatResult(generations=[ChatGeneration(message=reply)])
