"""Chooses the model from the settings, calls it, and explains its failures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage
from langchain_core.messages.tool import invalid_tool_call
from langchain_core.runnables import Runnable
from langchain_core.runnables.config import ensure_config, merge_configs
from langchain_core.tools import BaseTool
from pydantic import SecretStr, ValidationError

from agent.context import SYSTEM_PROMPT, Context
from agent.offline import OfflineModel
from agent.turns import MAX_TURNS, out_of_turns, tidy
from signoff.errors import SignoffError
from signoff.settings import Settings

_STOPPED = f"I stopped after {MAX_TURNS} steps without finishing. Send another message to go on."


@dataclass(frozen=True)
class Endpoint:
    prefix: str  # of the settings that name it
    url: str
    key: SecretStr | None
    model: str
    model_setting: str


def endpoint(settings: Settings) -> Endpoint | None:
    """OpenAI's settings win over OpenRouter's. With neither, the offline model answers."""
    if settings.openai_api_key or settings.openai_base_url:
        url = settings.openai_base_url or "https://api.openai.com/v1"
        return Endpoint(
            "OPENAI", url, settings.openai_api_key, settings.model or "gpt-4o-mini", "SIGNOFF_MODEL"
        )
    if settings.openrouter_api_key or settings.openrouter_base_url:
        url = settings.openrouter_base_url or "https://openrouter.ai/api/v1"
        model = settings.openrouter_model or settings.model or "openai/gpt-4o-mini"
        return Endpoint("OPENROUTER", url, settings.openrouter_api_key, model, "OPENROUTER_MODEL")
    return None


class Model:
    def __init__(self, given: BaseChatModel | None, tools: Sequence[BaseTool], settings: Settings) -> None:
        self._endpoint = endpoint(settings) if given is None else None
        if given is None:
            given = _connect(self._endpoint, settings) if self._endpoint else OfflineModel()
        self._chat: Runnable[Any, AIMessage] = given.bind_tools(tools) if tools else given

    def reply(self, history: list[AnyMessage], context: Context) -> list[AnyMessage]:
        if out_of_turns(history):
            return [AIMessage(_STOPPED)]
        streamed = _StreamedArguments()
        try:
            reply = self._chat.invoke(**self._call(history, context, streamed))
        except Exception as error:
            reply = self._after(error, context)
        return tidy(reply, history, streamed.by_id())

    async def areply(self, history: list[AnyMessage], context: Context) -> list[AnyMessage]:
        if out_of_turns(history):
            return [AIMessage(_STOPPED)]
        streamed = _StreamedArguments()
        try:
            reply = await self._chat.ainvoke(**self._call(history, context, streamed))
        except Exception as error:
            reply = self._after(error, context)
        return tidy(reply, history, streamed.by_id())

    def _call(
        self,
        history: list[AnyMessage],
        context: Context,
        listener: BaseCallbackHandler,
    ) -> dict[str, Any]:
        return {
            "input": [SystemMessage(context.system_prompt or SYSTEM_PROMPT), *history],
            "config": merge_configs(ensure_config(), {"callbacks": [listener]}),
            **({"model": context.model} if context.model and self._endpoint else {}),
        }

    def _after(self, error: Exception, context: Context) -> AIMessage:
        if isinstance(error, ValidationError) and error.errors()[0]["loc"][:1] == ("tool_calls",):
            # LangChain raises, and drops the reply, when a call's arguments are JSON but not an object.
            return AIMessage("", invalid_tool_calls=[invalid_tool_call()])
        if self._endpoint is None:
            raise error
        # Not chained: a provider's own text may quote the key.
        raise SignoffError(_explain(error, self._endpoint, context)) from None


def _connect(where: Endpoint, settings: Settings) -> BaseChatModel:
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        model=where.model,
        base_url=where.url,
        api_key=where.key or SecretStr("unused"),  # a local endpoint needs none, but the client wants one
        timeout=settings.model_timeout,
        max_retries=2,
        use_responses_api=False,
    )


def _explain(error: Exception, where: Endpoint, context: Context) -> str:
    import openai

    key, url = f"{where.prefix}_API_KEY", f"{where.prefix}_BASE_URL"
    name = "the run's context" if context.model else where.model_setting
    match error:
        case openai.APITimeoutError() | TimeoutError():
            cause = f"it did not answer in time. Check {url} and SIGNOFF_MODEL_TIMEOUT."
        case openai.APIConnectionError():
            cause = f"its endpoint cannot be reached. Check {url}."
        case openai.AuthenticationError() | openai.PermissionDeniedError():
            cause = f"its endpoint refused the key (HTTP {error.status_code}). Check {key}."
        case openai.RateLimitError():
            cause = f"the rate limit or quota of {key} is used up (HTTP 429)."
        case _:
            said = str(error).replace(where.key.get_secret_value(), "…") if where.key else str(error)
            cause = f"{said[:300]}. Check {name} and {url}."
    return f"The model {context.model or where.model} failed: {cause} Run the thread again to retry."


class _StreamedArguments(BaseCallbackHandler):
    """Collects the text of each streamed tool call's arguments."""

    run_inline = True

    def __init__(self) -> None:
        self._calls: list[tuple[str, list[str]]] = []
        self._at: dict[int | None, tuple[str, list[str]]] = {}

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        for part in getattr(getattr(chunk, "message", None), "tool_call_chunks", ()):
            call = self._at.get(part["index"])
            if call is None or part["id"] not in (None, "", call[0]):
                call = self._at[part["index"]] = (part["id"], [])
                self._calls.append(call)
            call[1].append(part["args"] or "")

    def by_id(self) -> dict[str, str]:
        return {call_id: "".join(parts) for call_id, parts in self._calls}
