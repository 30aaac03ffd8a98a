"""`Client`, which takes a call through its steps: submit, wait, claim, run, report."""

import asyncio
import functools
import inspect
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, NotRequired, TypedDict, TypeVar, Unpack, cast, overload
from weakref import WeakKeyDictionary

import httpx

from signoff_client.errors import Json, OutcomeUnknown, SetupError
from signoff_client.http import Message, asend, http_options, reply_of, send
from signoff_client.parameters import Parameters, facts_to_json, result_to_json
from signoff_client.steps import Exchange, PlanSession, Steps

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Text = str | Callable[[Json], str]  # a format string over the arguments, or a function of them


class Options(TypedDict, total=False):
    name: str
    key: Text
    description: Text
    facts: Callable[[Json], Mapping[str, Any]]
    conversation: Text
    idempotent: bool
    timeout: float
    secret: Iterable[str]


class Step(TypedDict):
    tool: Callable[..., Any]  # a function that the same client has gated
    args: Mapping[str, Any]
    group: NotRequired[str | None]


class PlanOptions(TypedDict, total=False):
    key: str
    conversation: str
    timeout: float


class _Tool(NamedTuple):
    name: str
    function: Callable[..., Any]  # without its gate
    parameters: Parameters
    describe: Callable[[Json], Json]  # gives what the server is told of a call with these arguments


_Bound = tuple[_Tool, inspect.BoundArguments]


class Client:
    """Holds no connection between calls, so threads, event loops and forked processes may share one.

    Args:
        token: An account's token. Under `local` auth there is none.
        patience: For how many seconds on end the server may be away, as in a restart.
    """

    def __init__(self, url: str, token: str | None = None, *, patience: float = 300) -> None:
        self._patience = patience
        self._tools: WeakKeyDictionary[Callable[..., Any], _Tool] = WeakKeyDictionary()
        self._options = http_options(
            url, (token or "").strip(), url_name="The client's url", token_name="The client's token"
        )

    @overload
    def gated(self, function: F, /, **options: Unpack[Options]) -> F: ...
    @overload
    def gated(self, /, **options: Unpack[Options]) -> Callable[[F], F]: ...

    def gated(self, function: Any = None, /, **options: Unpack[Options]) -> Any:
        """Make a function wait for the policy's or a person's approval, and run once, as approved.

        Args:
            name: The name that the policy and the inbox know it by. Default: the function's.
            key: Calls with the same key are one request, in any process. Default: each call is a new one.
            description: For the reviewer. Default: the docstring's first paragraph.
            facts: Takes the arguments, and returns more for the reviewer to read.
            conversation: Groups calls, for a grant that is limited to one.
            idempotent: It is safe to run again if its process dies.
            timeout: Seconds to wait before `StillWaiting` is raised. Default: until the request ends.
            secret: The names of arguments that people see only as a mask. A `SecretStr` need not be named.
        """
        return self._gate(function, **options) if function else functools.partial(self._gate, **options)

    def _gate(
        self,
        function: F,
        *,
        name: str | None = None,
        key: Text | None = None,
        description: Text | None = None,
        facts: Callable[[Json], Mapping[str, Any]] | None = None,
        conversation: Text | None = None,
        idempotent: bool = False,
        timeout: float | None = None,
        secret: Iterable[str] = (),
    ) -> F:
        name = name or function.__name__
        parameters = Parameters(function, name, secret)
        summary = (inspect.getdoc(function) or "").partition("\n\n")[0]

        def describe(named: Json) -> Json:
            return {
                "args": parameters.to_json(named),
                "schema": parameters.schema,
                "description": _cut(_filled(description, named) if description else summary),
                "facts": facts_to_json(facts(named)) if facts else None,
                "idempotent": idempotent,
            }

        tool = _Tool(name, function, parameters, describe)

        def exchange_for(bound: inspect.BoundArguments) -> Exchange:
            named = parameters.named(bound)
            call = {
                "name": name,
                **describe(named),
                "key": uuid.uuid4().hex if key is None else _filled(key, named),
                "conversation": _filled(conversation, named) if conversation else None,
            }
            return Exchange(call, self._patience, timeout, keyed=key is not None)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            exchange = exchange_for(bound := parameters.bind(args, kwargs))
            with httpx.Client(**self._options) as http:
                try:
                    granted = _follow(http, exchange.until_claimed())
                except BaseException as error:
                    _follow(http, exchange.give_up(error))
                    raise
                if "claim" not in granted:
                    return parameters.result_of(granted)
                return self._run(http, (tool, bound), exchange, granted)

        @functools.wraps(function)
        async def acall(*args: Any, **kwargs: Any) -> Any:
            exchange = exchange_for(bound := parameters.bind(args, kwargs))
            async with httpx.AsyncClient(**self._options) as http:
                try:
                    granted = await _afollow(http, exchange.until_claimed())
                except BaseException as error:
                    await _afollow(http, exchange.give_up(error))
                    raise
                if "claim" not in granted:
                    return parameters.result_of(granted)
                return await self._arun(http, (tool, bound), exchange, granted)

        gated = acall if inspect.iscoroutinefunction(function) else call
        self._tools[gated] = tool
        return cast(F, gated)

    def run_plan(self, title: str, steps: Iterable[Step], **options: Unpack[PlanOptions]) -> Json:
        """Have people approve these steps once, and run them in order.

        Returns the plan once it has ended, with each step's `status` and `result`. A step that raises is
        recorded as failed, and the steps that do not depend on it go on. The options are those of `gated`.
        """
        session, calls = self._plan(title, steps, options, awaited=False)
        with httpx.Client(**self._options) as http:
            try:
                _follow(http, session.open())
                while turn := _follow(http, session.next_claim()):
                    with suppress(Exception):  # it has been reported
                        self._run(http, calls[turn[0]], *turn[1:])
            except BaseException as error:
                _follow(http, session.give_up(error))
                raise
        return session.plan

    async def arun_plan(self, title: str, steps: Iterable[Step], **options: Unpack[PlanOptions]) -> Json:
        """`run_plan`, for functions that are `async def`."""
        session, calls = self._plan(title, steps, options, awaited=True)
        async with httpx.AsyncClient(**self._options) as http:
            try:
                await _afollow(http, session.open())
                while turn := await _afollow(http, session.next_claim()):
                    with suppress(Exception):
                        await self._arun(http, calls[turn[0]], *turn[1:])
            except BaseException as error:
                await _afollow(http, session.give_up(error))
                raise
        return session.plan

    def _plan(
        self, title: str, steps: Iterable[Step], options: PlanOptions, *, awaited: bool
    ) -> tuple[PlanSession, list[_Bound]]:
        if unknown := options.keys() - PlanOptions.__optional_keys__:  # a misspelt key would run it twice
            raise TypeError(f"A plan takes no option {', '.join(sorted(unknown))}.")
        calls, sent = list[_Bound](), []
        for number, step in enumerate(steps, start=1):
            given = step["tool"]
            gated, owner = (given.__func__, (given.__self__,)) if inspect.ismethod(given) else (given, ())
            if not inspect.isfunction(gated) or (tool := self._tools.get(gated)) is None:
                raise SetupError(f"The tool of step {number} is not a function that this client has gated.")
            if inspect.iscoroutinefunction(gated) != awaited:
                raise SetupError(
                    f"Step {number}, {tool.name}, needs {'run_plan' if awaited else 'arun_plan'}."
                )
            calls.append((tool, bound := tool.parameters.bind(owner, dict(step["args"]))))
            sent.append({**step, "tool": tool.name, **tool.describe(tool.parameters.named(bound))})
        key = options.get("key")
        body = {"title": title, "steps": sent, "conversation": options.get("conversation")}
        body["key"] = uuid.uuid4().hex if key is None else key
        return PlanSession(body, self._patience, options.get("timeout"), keyed=key is not None), calls

    def _run(self, http: httpx.Client, call: _Bound, exchange: Exchange, granted: Json) -> Any:
        tool, bound = call
        with self._renewing(exchange, granted["lease"]):
            try:
                bound.arguments.update(tool.parameters.from_json(granted["args"]))
                if inspect.iscoroutine(value := tool.function(*bound.args, **bound.kwargs)):
                    value.close()
                    raise SetupError(f"{tool.name} returns a coroutine. Define it with async def.")
            except BaseException as error:
                _follow(http, exchange.report(*_outcome_of(error)))
                raise
            _follow(http, exchange.report("done", result_to_json(value)))
        return value

    async def _arun(self, http: httpx.AsyncClient, call: _Bound, exchange: Exchange, granted: Json) -> Any:
        tool, bound = call
        with self._renewing(exchange, granted["lease"]):
            try:
                bound.arguments.update(tool.parameters.from_json(granted["args"]))
                value = await tool.function(*bound.args, **bound.kwargs)
            except BaseException as error:
                await _afollow(http, exchange.report(*_outcome_of(error)))
                raise
            await _afollow(http, exchange.report("done", result_to_json(value)))
        return value

    @contextmanager
    def _renewing(self, exchange: Exchange, lease: float) -> Iterator[None]:
        ended = threading.Event()

        def renew() -> None:
            while not ended.wait(lease / 4):
                with httpx.Client(**self._options) as http:
                    reply = send(http, exchange.renewal(timeout=max(1, lease / 2)))
                if isinstance(reply, httpx.Response) and reply.status_code == 409:
                    return  # the lease has expired, but the server still takes a late result

        # A thread of its own, so that a function which blocks its event loop is not taken for dead.
        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            ended.set()


def _filled(text: Text, named: Json) -> str:
    return text.format_map(named) if isinstance(text, str) else text(named)


def _cut(description: str) -> str:
    return description if len(description) <= 2000 else f"{description[:1999]}…"


def _outcome_of(error: BaseException) -> tuple[str, str]:
    """A function that was interrupted or cancelled may have had its effect."""
    failed = isinstance(error, Exception) and not isinstance(error, OutcomeUnknown)
    return "failed" if failed else "unknown", f"{type(error).__name__}: {error}".removesuffix(": ")


def _follow(http: httpx.Client, steps: Steps[T]) -> T:
    reply = None
    while True:
        try:
            step = steps.send(reply)
        except StopIteration as end:
            return cast(T, end.value)
        if isinstance(step, Message):
            reply = reply_of(send(http, step))
        else:
            time.sleep(step)


async def _afollow(http: httpx.AsyncClient, steps: Steps[T]) -> T:
    reply = None
    while True:
        try:
            step = steps.send(reply)
        except StopIteration as end:
            return cast(T, end.value)
        if isinstance(step, Message):
            reply = reply_of(await asend(http, step))
        else:
            await asyncio.sleep(step)
