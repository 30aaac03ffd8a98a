"""The gate: wraps a tool so that each call opens a request, waits for it, and runs at most once."""

import asyncio
import os
import time
from collections.abc import Callable
from functools import cache
from typing import Any, overload
from uuid import uuid4

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.tools import tool as as_tool
from langgraph.prebuilt import ToolRuntime
from pydantic import Field

from agent.approvals import execution, rules
from agent.approvals.arguments import check_limits
from agent.approvals.blocking import blocks, for_thread
from agent.approvals.describe import Describer, Preview
from agent.approvals.ledger import ONE_TASK_EACH, TOOLS, Ledger
from agent.approvals.pause import first_shown, pause
from agent.approvals.place import Place, locate
from agent.approvals.request import Args, Request, now
from agent.errors import Invalid, SignoffError
from agent.settings import load_settings

_RUNTIME = "signoff_runtime"
_SUPERSEDED = "the user sent a new message first"
_MIDWAY = "the user sent a new message while it was paused. What it did before the pause stays done"


class GatedTool(BaseTool):
    inner: BaseTool
    describer: Describer
    idempotent: bool = False
    answer_schema: Callable[[Args], Args] | None = None  # makes each call a question for the requester
    ledger: Ledger | None = None
    # ToolNode reads a tool's injected arguments from the annotations of `func`.
    func: Callable[..., None] = Field(exclude=True)

    @property
    def tool_call_schema(self) -> Any:
        # The model is offered the schema that the gate enforces. LangChain's own drops aliases.
        return {**self.describer.signature.schema, "title": self.name, "description": self.description}

    @property
    def args(self) -> Args:
        return dict(self.describer.signature.schema.get("properties", {}))

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.inner.get_input_schema(config)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        ledger, request, outcome = self._admit(input, ensure_config(config))
        if request is None:
            return outcome
        output = error = None
        with execution.running(ledger, request):
            try:
                if isinstance(self.inner, StructuredTool | Tool) and self.inner.func is None:
                    output = asyncio.run(self.inner.ainvoke(outcome, config, **kwargs))
                else:
                    output = self.inner.invoke(outcome, config, **kwargs)
            except Exception as raised:
                error = raised
            return execution.finish(ledger, request, output, error)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if blocks(self.inner):
            # One thread from claim to result: a cancelled run cannot part the effect from its record.
            return await asyncio.to_thread(self.invoke, *for_thread(input, ensure_config(config)), **kwargs)
        ledger, request, outcome = await asyncio.to_thread(self._admit, input, ensure_config(config))
        if request is None:
            return outcome
        output = error = None
        with execution.running(ledger, request):
            try:
                output = await self.inner.ainvoke(outcome, config, **kwargs)
            except Exception as raised:
                error = raised
            return await asyncio.to_thread(execution.finish, ledger, request, output, error)

    def _run(self, **kwargs: Any) -> Any:
        return self.invoke(kwargs)  # `tool.run()` passes the gate too

    def _admit(self, input: Any, config: RunnableConfig) -> tuple[Ledger, Request | None, Any]:
        """Pause as long as needed. Return the claimed request and the tool's input, or else the reply."""
        ledger = self.ledger or _default_ledger()
        signature = self.describer.signature
        is_call = isinstance(input, dict) and input.get("type") == "tool_call" and "args" in input
        call_id, given = (input.get("id"), input["args"]) if is_call else (None, input)
        if not isinstance(given, dict):
            given = dict(zip(signature.schema.get("properties", ()), [given], strict=False))
        injected = {key: value for key, value in given.items() if key in signature.injected}
        args = {key: value for key, value in given.items() if key not in injected and key != _RUNTIME}
        state = next((value.state for value in given.values() if isinstance(value, ToolRuntime)), None)

        claim = uuid4().hex
        try:
            check_limits(args)
            request = self._wait(ledger, args, locate(self.name, args, call_id, state, config), claim)
        except Invalid as error:
            return ledger, None, execution.reply(self.name, call_id, f"{self.name} was not run. {error}")
        if request.status != "running":
            return ledger, None, execution.replay(request)
        approved = {**signature.to_run(request.args), **injected}
        return ledger, request, {**input, "args": approved} if is_call else approved

    def _wait(self, ledger: Ledger, args: Args, place: Place, claim: str) -> Request:
        """Return the request once it has ended, or runs under `claim`."""
        found = ledger.find(place.request_id)
        request = found or ledger.open(self._new_request(ledger, args, place), claim)
        if place.superseded:
            # An approval stands. A call that was only allowed, and paused by itself, has none.
            waiting = ("pending",) if request.decisions or request.idempotent else ("pending", "approved")
            midway = request.status == "approved" and not request.decisions
            request = ledger.cancel(request.id, _MIDWAY if midway else _SUPERSEDED, waiting)
            if midway and request.status == "cancelled":
                execution.cancel_inside(ledger, request, _SUPERSEDED)
        if request.status == "pending" and rules.advance(request, now()) is not request:
            request = ledger.change(request.id, lambda stored: rules.advance(stored, now()))
        if request.status == "pending":
            request = pause(ledger, self.describer, request, place, claim, new=found is None)
        while request.status in ("approved", "running") and request.claim != claim:
            if request.status == "running":
                time.sleep(0.2)  # another worker has it: wait for its result, or for its lease to lapse
            request = ledger.claim(request.id, claim)
        return request

    def _new_request(self, ledger: Ledger, args: Args, place: Place) -> Request:
        call = self.describer.describe(args)
        hints = (self.metadata or {}).get("hints", {})
        verdict = ledger.judge(self.name, call, place.requester, hints)
        asks = verdict.effect == "ask" or (self.answer_schema is not None and verdict.effect == "allow")
        if asks and not place.can_pause:
            raise SignoffError(
                f"{self.name} needs approval: call it in a graph with a checkpointer and a thread_id."
            )
        if asks and place.crowded:
            raise Invalid(f"It was refused: {ONE_TASK_EACH}.")
        request = Request(
            **dict(call),
            id=place.request_id,
            name=self.name,
            status="cancelled" if place.superseded else "pending",
            result=_SUPERSEDED if place.superseded else None,
            original_args=call.args,
            args_schema=self.describer.signature.schema if asks else {},
            answer_schema=self.answer_schema(call.args) if self.answer_schema else None,
            hints=hints,
            idempotent=self.idempotent,
            thread_id=place.thread_id or "",
            tool_call_id=place.tool_call_id,
            turn=place.turn,
            task=place.task,
            prompt=place.prompt.encode(errors="replace").decode() if asks else "",
            requester=place.requester,
            graph_id=place.graph_id,
            verdicts=(verdict,),
            created_at=now(),
        )
        return request.but(shown=first_shown(request))


@overload
def gated(
    tool: BaseTool | Callable[..., Any],
    /,
    *,
    preview: Preview | None = None,
    summary: str | None = None,
    idempotent: bool = False,
) -> GatedTool: ...
@overload
def gated(
    *, preview: Preview | None = None, summary: str | None = None, idempotent: bool = False
) -> Callable[[BaseTool], GatedTool]: ...
def gated(
    tool: BaseTool | Callable[..., Any] | None = None,
    /,
    *,
    preview: Preview | None = None,
    summary: str | None = None,
    idempotent: bool = False,
) -> GatedTool | Callable[[BaseTool], GatedTool]:
    """Put a tool behind the policy. Also works as a decorator above `@tool`.

    Args:
        preview: Takes the validated arguments as a dict, and returns facts for the reviewer. It must have
            no effect. If it raises, the call goes back to the model and nobody is asked.
        summary: One line for the reviewer, such as "Refund {amount} of order {order_id}".
        idempotent: A second run with the same `current_call().idempotency_key` has no second effect, so
            the call is retried after a crash.
    """
    if tool is None:
        return lambda later: gated(later, preview=preview, summary=summary, idempotent=idempotent)
    if isinstance(tool, GatedTool):
        if not (preview or summary or idempotent):
            return tool
        earlier = tool.describer
        TOOLS[tool.name] = later = Describer(
            tool.inner, preview or earlier.preview, summary or earlier.summary
        )
        return tool.model_copy(update={"describer": later, "idempotent": idempotent or tool.idempotent})
    inner = tool if isinstance(tool, BaseTool) else as_tool(tool)
    describer = TOOLS[inner.name] = Describer(inner, preview, summary)

    def injected() -> None: ...

    injected.__annotations__ = {_RUNTIME: ToolRuntime, **describer.signature.injected}
    shared = ("name", "description", "args_schema", "return_direct", "tags", "metadata", "extras")
    copied = {key: getattr(inner, key) for key in shared}
    return GatedTool(**copied, inner=inner, describer=describer, idempotent=idempotent, func=injected)


def _default_ledger() -> Ledger:
    """For gated tools in other people's graphs: one ledger for as long as the settings stay the same."""
    return _ledger_for(os.getcwd(), *(item for item in os.environ.items() if item[0].startswith("SIGNOFF_")))


@cache
def _ledger_for(*_settings: object) -> Ledger:
    return Ledger(load_settings())
