"""Lets one graph serve both `invoke` and `ainvoke` cheaply."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig


class Step(Runnable[Any, Any]):
    """A node or router over the state. With no async form, the function must not block.

    LangGraph would run a plain function in a worker thread, and `RunnableLambda` inspects it on each call.
    """

    def __init__(
        self, func: Callable[[Any], Any], afunc: Callable[[Any], Awaitable[Any]] | None = None
    ) -> None:
        self.name, self._func, self._afunc = func.__name__, func, afunc

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self._func(input)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._afunc(input) if self._afunc else self._func(input)
