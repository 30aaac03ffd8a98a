"""The two agents under comparison, with the same scripted model and the same tool."""

import time
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool

import agent
from agent.context import SYSTEM_PROMPT

paid: list[str] = []


@tool
def pay(to: str, amount: int) -> str:
    """Pay someone."""
    paid.append(to)
    return f"Paid {amount} to {to}."


@tool("pay")
def pay_slowly(to: str, amount: int) -> str:
    """Pay someone."""
    time.sleep(0.3)
    return pay.func(to, amount)


def previewed(tool: Any) -> Any:
    return agent.gated(
        tool, preview=lambda args: {"paid": paid.count(args["to"])}, subject=lambda args: args["to"]
    )


class Payer(BaseChatModel):
    """Answers the message "3" with three calls, and their results with a sentence."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **kwargs: Any) -> "Payer":
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        count = int(messages[-1].text) if isinstance(messages[-1], HumanMessage) else 0
        calls = [
            {"name": "pay", "args": {"to": f"p{n}", "amount": 5}, "id": f"call-{n}"} for n in range(count)
        ]
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("" if calls else "Done.", tool_calls=calls))]
        )

    async def _agenerate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return self._generate(messages)


def ours(checkpointer: Any = None, tool: Any = pay, signoff: Any = None) -> Any:
    return agent.build_graph(Payer(), [tool], checkpointer, signoff=signoff)


def stock(checkpointer: Any = None) -> Any:
    # Imported here, so that neither server's memory holds the other's code.
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware

    middleware = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call")
    return create_agent(
        Payer(), [pay], system_prompt=SYSTEM_PROMPT, middleware=[middleware], checkpointer=checkpointer
    )
