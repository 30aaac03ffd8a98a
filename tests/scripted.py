"""The one part that tests do not take from the real world: the model."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult


def call(name, id="call-1", **args):
    return {"name": name, "args": args, "id": id, "type": "tool_call"}


class Scripted(BaseChatModel):
    """Plays `turns` in order, each a list of calls or a message. After them it repeats the last result."""

    turns: list = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, *args, **kwargs):
        played = sum(isinstance(message, AIMessage) for message in messages)
        if played >= len(self.turns):
            reply = AIMessage(
                messages[-1].text if isinstance(messages[-1], ToolMessage) else "Nothing to do."
            )
        elif isinstance(turn := self.turns[played], list):
            reply = AIMessage("", tool_calls=turn)
        else:
            reply = turn.model_copy()
        return ChatResult(generations=[ChatGeneration(message=reply)])
