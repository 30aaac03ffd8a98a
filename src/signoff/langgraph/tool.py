"""`gated`: a LangChain tool whose every call goes through the gate."""

import asyncio
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Self, overload

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.tools import tool as as_tool
from langgraph.prebuilt import ToolRuntime
from pydantic import Field, SkipValidation

from signoff import entry
from signoff.core.properties import for_a_model
from signoff.core.request import Args
from signoff.deployment import Signoff
from signoff.errors import SetupError
from signoff.langgraph import one_by_one
from signoff.langgraph.blocking import blocks, for_thread
from signoff.langgraph.gate import RUNTIME, Gate
from signoff.langgraph.spec import Options, Preview, Subject, ToolSpec, Undo
from signoff.threads import in_thread

_SHARED = ("name", "description", "args_schema", "return_direct", "tags", "metadata", "extras")


class GatedTool(BaseTool):
    inner: BaseTool
    spec: SkipValidation[ToolSpec] = Field(exclude=True, repr=False)
    signoff: Signoff | None = Field(default=None, exclude=True)
    state: Any = Field(
        default=None, exclude=True
    )  # the graph's, if middleware has it and ToolNode gives none
    gate: SkipValidation[Callable[..., Gate]] = Field(default=Gate, exclude=True, repr=False)

    @classmethod
    def around(cls, inner: BaseTool, options: Options, signoff: Signoff | None = None) -> Self:
        shared = {key: getattr(inner, key) for key in _SHARED}
        return cls(**shared, inner=inner, spec=ToolSpec.of(inner, options), signoff=signoff)

    @property
    def idempotent(self) -> bool:
        return self.spec.options.idempotent

    @property
    def tool_call_schema(self) -> Any:
        # The model is offered the schema that the gate enforces. LangChain's own drops aliases.
        return {
            **for_a_model(self.spec.signature.schema),
            "title": self.name,
            "description": self.description,
        }

    @property
    def args(self) -> Args:
        return dict(self.spec.signature.schema.get("properties", {}))

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.inner.get_input_schema(config)

    @property
    def func(self) -> Callable[..., Any]:
        """Takes the function's own arguments, and passes the gate as every other way of calling does."""
        return self._as_function(self.invoke)

    @property
    def coroutine(self) -> Callable[..., Any] | None:
        return None if blocks(self.inner) else self._as_function(self.ainvoke)

    def _as_function(self, invoke: Callable[[Args], Any]) -> Callable[..., Any]:
        own = getattr(self.inner, "func", None) or getattr(self.inner, "coroutine", None)
        names = list(inspect.signature(own).parameters if inspect.isfunction(own) else self.args)

        def call(*args: Any, **kwargs: Any) -> Any:
            return invoke(dict(**dict(zip(names[: len(args)], args, strict=True)), **kwargs))

        # ToolNode reads from these annotations what to inject.
        call.__annotations__ = {RUNTIME: ToolRuntime, **self.spec.signature.injected}
        call.__name__, call.__doc__ = self.name, self.description
        return call

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        signoff, config = entry.current(self.signoff), ensure_config(config)
        gate = self.gate(signoff, self.spec, input, config, self.state)
        result = gate.through(partial(self._run_inner, **kwargs))
        if gate.ends_its_task and one_by_one.wanted(signoff, config):
            one_by_one.show_next(signoff, config)
        return result

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        # With none chosen yet, finding the deployment reads files.
        signoff = entry.chosen(self.signoff) or await asyncio.to_thread(entry.current)
        if blocks(self.inner):
            gate = self.gate(signoff, self.spec, *for_thread(input, ensure_config(config)), self.state)
            work = in_thread(gate.through, partial(self._run_inner, **kwargs))
        else:
            gate = self.gate(signoff, self.spec, input, ensure_config(config), self.state)
            work = asyncio.ensure_future(gate.athrough(partial(self._arun_inner, **kwargs)))
        # `wait` cancels neither, so a cancelled run cannot part an effect from its record.
        signoff.executor.keep(work)
        try:
            await asyncio.wait(
                [work, asyncio.wrap_future(gate.given_up)], return_when=asyncio.FIRST_COMPLETED
            )
        except asyncio.CancelledError:
            gate.job.abandoned = True
            raise
        result = work.result() if work.done() else gate.given_up.result()
        work.cancel()  # stops an async tool that is past its time; a thread can only be left behind
        if gate.ends_its_task and one_by_one.wanted(signoff, config := ensure_config(config)):
            await in_thread(one_by_one.show_next, signoff, config)
        return result

    def _run_inner(self, input: Any, config: RunnableConfig, **kwargs: Any) -> Any:
        if isinstance(self.inner, StructuredTool | Tool) and self.inner.func is None:
            return asyncio.run(self.inner.ainvoke(input, config, **kwargs))
        return self.inner.invoke(input, config, **kwargs)

    async def _arun_inner(self, input: Any, config: RunnableConfig, **kwargs: Any) -> Any:
        return await await_tool(self.inner, input, config, **kwargs)

    def _run(self, **kwargs: Any) -> Any:
        return self.invoke(kwargs)  # `tool.run()` passes the gate too


async def await_tool(tool: BaseTool, input: Any, config: RunnableConfig, **kwargs: Any) -> Any:
    """LangChain runs an async tool in a task of its own, where `SystemExit` would stop the event loop."""

    @wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        try:
            return await tool._arun(*args, **kwargs)
        except SystemExit as error:
            raise _Exited(error) from None

    try:
        return await tool.model_copy(update={"_arun": arun}).ainvoke(input, config, **kwargs)
    except _Exited as exited:
        raise exited.args[0] from None


class _Exited(Exception):
    pass


@overload
def gated(
    tool: BaseTool | Callable[..., Any],
    /,
    *,
    preview: Preview | None = None,
    subject: Subject | None = None,
    summary: str | None = None,
    idempotent: bool = False,
    volatile: Iterable[str] = (),
    timeout: float | None = None,
    secret: Iterable[str] = (),
    undo: Undo | None = None,
    signoff: Signoff | None = None,
) -> GatedTool: ...
@overload
def gated(
    *,
    preview: Preview | None = None,
    subject: Subject | None = None,
    summary: str | None = None,
    idempotent: bool = False,
    volatile: Iterable[str] = (),
    timeout: float | None = None,
    secret: Iterable[str] = (),
    undo: Undo | None = None,
    signoff: Signoff | None = None,
) -> Callable[[BaseTool], GatedTool]: ...
def gated(
    tool: BaseTool | Callable[..., Any] | None = None,
    /,
    *,
    preview: Preview | None = None,
    subject: Subject | None = None,
    summary: str | None = None,
    idempotent: bool = False,
    volatile: Iterable[str] = (),
    timeout: float | None = None,
    secret: Iterable[str] = (),
    undo: Undo | None = None,
    signoff: Signoff | None = None,
) -> GatedTool | Callable[[BaseTool], GatedTool]:
    """Put a tool behind the policy. Also works as a decorator above `@tool`.

    Every way of calling the tool passes the gate, `tool.func` and `tool.run()` included. A gated call inside
    another does not wait for the outer one's subject. If you make it in a thread of your own, pass the
    context on with `contextvars.copy_context()`.

    Args:
        preview: Takes the validated arguments as a dict, and returns facts for the reviewer. It must have
            no effect. If it raises, the call goes back to the model and nobody is asked. It is called again
            before the call runs, and other facts need a new approval.
        subject: Takes the same dict, and names what the facts are about, such as "order:o-1", in a string or
            a list. A call that relies on facts waits while another runs on its subject, also one of another
            tool. Default: the tool's name, if it has a preview.
        summary: One line for the reviewer, such as "Refund {amount} of order {order_id}".
        idempotent: A second run with the same `current_call().idempotency_key` has no second effect, so
            the call is retried after a crash.
        volatile: The names of facts that may change without a new approval, such as an age in minutes.
        timeout: Seconds after which a running call becomes `unknown`. Default: `SIGNOFF_TOOL_TIMEOUT`.
        secret: The names of arguments that only the tool gets. Everyone else sees a mask. A `SecretStr`,
            and `writeOnly` or `format: password` in the schema, need not be named.
        undo: Takes a call that is done, with its `args`, `facts` and `result`, and returns the call that
            reverses it as `("tool", {...})`, or None. It must have no effect: the policy judges that call.
        signoff: The deployment that it belongs to. Default: the server's, or the environment's.
    """
    if subject is not None and not callable(subject):
        raise SetupError('subject= takes a function of the arguments, such as lambda args: "ledger".')
    if undo is not None and not callable(undo):
        raise SetupError('undo= takes a function, such as lambda done: ("delete", {"id": done.result}).')
    if timeout is not None and not timeout > 0:
        raise SetupError("A tool's timeout must be above zero.")
    names = (volatile,) if isinstance(volatile, str) else tuple(volatile)
    given = {
        "preview": preview,
        "subject": subject,
        "summary": summary,
        "idempotent": idempotent,
        "volatile": names,
        "timeout": timeout,
        "undo": undo,
        "secret": (secret,) if isinstance(secret, str) else tuple(secret),
    }
    options: Args = {key: value for key, value in given.items() if value}

    def wrap(tool: BaseTool | Callable[..., Any]) -> GatedTool:
        if not isinstance(tool, GatedTool):
            return GatedTool.around(
                tool if isinstance(tool, BaseTool) else as_tool(tool), Options(**options), signoff
            )
        if not (options or signoff):
            return tool
        # Gating a tool again may name more secrets, and never makes one visible.
        hidden = tuple(dict.fromkeys((*tool.spec.options.secret, *options.get("secret", ()))))
        merged = replace(replace(tool.spec.options, **options), secret=hidden)
        spec = ToolSpec.of(tool.inner, merged) if options else tool.spec
        return tool.model_copy(update={"spec": spec, "signoff": signoff or tool.signoff})

    return wrap if tool is None else wrap(tool)
