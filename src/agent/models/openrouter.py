"""OpenRouter's own package, with bounded retries and streamed reasoning that stays intact."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.outputs import ChatGenerationChunk
from langchain_openrouter import ChatOpenRouter
from openrouter import OpenRouter
from openrouter.utils import BackoffStrategy, RetryConfig
from pydantic import SecretStr

from agent.models.details import keep_apart


class Chat(ChatOpenRouter):
    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        for chunk in super()._stream(*args, **kwargs):
            keep_apart(chunk.message.additional_kwargs)
            yield chunk

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        async for chunk in super()._astream(*args, **kwargs):
            keep_apart(chunk.message.additional_kwargs)
            yield chunk


def client(url: str, key: SecretStr, timeout: float) -> OpenRouter:
    """It retries for two seconds. The one that the package makes would go on for five minutes."""
    return OpenRouter(
        api_key=key.get_secret_value(),
        server_url=url,
        timeout_ms=round(timeout * 1000),
        retry_config=RetryConfig("backoff", BackoffStrategy(500, 2000, 2, 2000), True),
    )
