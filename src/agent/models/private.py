"""Sends back the reasoning fields that providers add to Chat Completions, and refuse a thread without.

langchain-openai drops them, and has no public hook for them. These overrides of its private methods are
those that its own provider packages make. tests/models/test_providers.py fails if one is no longer called.
"""

from typing import Any, ClassVar

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from langchain_openai.chat_models.base import BaseChatOpenAI

from agent.models.details import keep_apart

Json = dict[str, Any]


class SendsReasoning(BaseChatOpenAI):
    always_reasons: ClassVar[bool] = False  # whether every assistant message must have the field

    def _get_request_payload(self, input_: Any, **kwargs: Any) -> Json:
        payload = super()._get_request_payload(input_, **kwargs)
        for message, sent in zip(self._convert_input(input_).to_messages(), payload["messages"], strict=True):
            if sent["role"] != "assistant":
                continue
            kept = message.additional_kwargs
            if self.always_reasons or "reasoning_content" in kept:
                sent["reasoning_content"] = kept.get("reasoning_content") or ""
            if details := kept.get("reasoning_details"):
                sent["reasoning_details"] = details
            for call, extra in zip(sent.get("tool_calls", ()), kept.get("call_extras", ()), strict=False):
                call.update(extra)
        return payload


class ChatCompatible(SendsReasoning, ChatOpenAI):
    """Keeps DeepSeek's `reasoning_content`, OpenRouter's `reasoning_details` and Gemini's `extra_content`."""

    def _create_chat_result(self, response: Any, generation_info: Json | None = None) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        choices = (response if isinstance(response, dict) else response.model_dump(warnings=False))["choices"]
        for generation, choice in zip(result.generations, choices, strict=True):
            _keep(choice["message"], generation.message)
        return result

    def _convert_chunk_to_generation_chunk(
        self, chunk: Json, default_chunk_class: type, base_generation_info: Json | None
    ) -> ChatGenerationChunk | None:
        made = super()._convert_chunk_to_generation_chunk(chunk, default_chunk_class, base_generation_info)
        if made and chunk.get("choices"):
            _keep(chunk["choices"][0].get("delta") or {}, made.message)
        return made


def _keep(received: Json, message: BaseMessage) -> None:
    """LangChain adds up a stream's chunks by joining these strings and lists."""
    kept = message.additional_kwargs
    if received.get("reasoning_content") is not None:
        kept["reasoning_content"] = received["reasoning_content"]
    if details := received.get("reasoning_details"):
        kept["reasoning_details"] = details
        keep_apart(kept)
    # By position, since a call's id may be missing, and is then replaced.
    calls = [call for call in received.get("tool_calls") or () if (call.get("function") or {}).get("name")]
    if calls:
        kept["call_extras"] = [{k: v for k, v in call.items() if k == "extra_content"} for call in calls]
