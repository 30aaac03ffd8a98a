"""A rule-based stand-in for a model, so that the whole product runs with no key."""

import json
import re
import shlex
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall, ToolMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

EXAMPLES = (
    'send_email to=ada@example.com subject="Hello" body="Your order has shipped."',
    'refund_order order_id=o-2 amount=1200 reason="Arrived damaged"',
    "update_user_info user_id=u-2 field=nickname new_value=明明",
    "delete_user user_id=u-3",
    'ask_human question="How many seats?" answer_type=number minimum=1 maximum=9',
    "lookup_city_info city=杭州",
)
# One command: it ends at a line break that is outside quotes.
_LINE = re.compile(r"""(?:[^\n'"\\]++|\\.|"(?:[^"\\]++|\\.)*+"|'[^']*+'|['"\\])++""", re.DOTALL)
_MAX_CHUNKS = 200
# A result also tells a model what to do next. A real one would not pass that on.
_FOR_PEOPLE = {
    r" Do not repeat it; a person": " A person",
    r" Do not repeat it\.": "",
    r" The edit is final; do not call the tool again with your own version\.": "",
    r"\n Please fix (your mistakes|the error and try again)\.": "",
    r"^(\S+ failed: )\w*(Error|Exception): ": r"\1",
}


def examples_for(tools: Collection[str]) -> tuple[str, ...]:
    return tuple(example for example in EXAMPLES if example.split()[0] in tools)


def _for_people(result: ToolMessage) -> str:
    text = str(result.text)
    if result.name == "ask_human":
        text = {"true": "Yes", "false": "No"}.get(text, text)
    for pattern, plain in _FOR_PEOPLE.items():
        text = re.sub(pattern, plain, text)
    return text


class OfflineModel(BaseChatModel):
    """Turns each line `tool_name key=value …` into a call, and reports the results."""

    usage: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)

    @property
    def _llm_type(self) -> str:
        return "signoff-offline"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> "OfflineModel":
        return OfflineModel(
            usage={tool.name: " ".join([tool.name, *(f"{k}=…" for k in tool.args)]) for tool in tools}
        )

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages))])

    def _stream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        reply = self._reply(messages)
        step = max(12, len(reply.text) // _MAX_CHUNKS)
        for start in range(0, len(reply.text), step):
            yield ChatGenerationChunk(message=AIMessageChunk(content=reply.text[start : start + step]))
        calls = [
            tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=index)
            for index, call in enumerate(reply.tool_calls)
        ]
        yield ChatGenerationChunk(
            message=AIMessageChunk(content="", tool_call_chunks=calls, chunk_position="last")
        )

    async def _astream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        for chunk in self._stream(messages):
            yield chunk

    def _reply(self, messages: list[BaseMessage]) -> AIMessage:
        results: list[str] = []
        for message in reversed(messages):
            if not isinstance(message, ToolMessage):
                break
            results.insert(0, _for_people(message))
        if results:
            return AIMessage("\n".join(results))
        try:
            lines = [line for line in _LINE.findall(messages[-1].text) if line.strip()]
            calls = [self._call(line) for line in lines]
        except ValueError as error:
            return AIMessage(f"{error}\n\n{self._help()}")
        return AIMessage("", tool_calls=calls) if calls else AIMessage(self._help())

    def _call(self, line: str) -> ToolCall:
        name = line.split(maxsplit=1)[0]
        if name not in self.usage:
            raise ValueError(f"I know no tool called {name[:60]!r}.")
        args = {}
        for word in shlex.split(line)[1:]:
            key, equals, value = word.partition("=")
            if not equals or key in args:
                raise ValueError(
                    f"I expected a new key=value, but found {word[:60]!r}. Quote values with spaces."
                )
            args[key] = value
        return ToolCall(name=name, args=args, id=f"call_{uuid4().hex[:24]}")

    def _help(self) -> str:
        examples = examples_for(self.usage)
        shown = {example.split()[0] for example in examples}
        lines = [*examples, *(usage for name, usage in self.usage.items() if name not in shown)]
        return (
            "I am the offline model, a rule-based stand-in; set OPENAI_API_KEY for a real one. "
            "Write one call a line. Try:\n\n" + "\n".join(lines)
        )
