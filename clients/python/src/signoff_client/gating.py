"""`Client`, which takes a call through its steps: submit, wait, claim, run, report."""

import asyncio
import functools
import inspect
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict, TypeVar, Unpack, cast, overload
from weakref import WeakKeyDictionary

import httpx

from signoff_client.errors import CallError, Json, OutcomeUnknown, SetupError
from signoff_client.http import Connections, Message, asend, http_options, reply_of, send
from signoff_client.parameters import Names, Parameters, facts_to_json, listed, result_to_json
from signoff_client.steps import Exchange, PlanSession, Reader, Steps, Version, given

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
    secret: Names
    ignore: Names
    subject: Text | Callable[[Json], Iterable[str]] | Iterable[str]
    volatile: Names
    end_user: str | Callable[[Json], str | None]
    refusals: Literal["raise", "return"]


class Step(TypedDict):
    tool: Callable[..., Any]  # a function that the same client has gated
    args: Mapping[str, Any]
    group: NotRequired[str | None]


class PlanOptions(TypedDict, total=False):
    key: str
    conversation: str
    end_user: str
    timeout: float


class _Tool(NamedTuple):
    name: str
    function: Callable[..., Any]  # without its gate
    parameters: Parameters
    describe: Callable[[Json], Json]  # gives what the server is told of a call with these arguments
    reader: Callable[[Json], Reader]  # reads the subject and the facts of such a call again


_Bound = tuple[_Tool, inspect.BoundArguments]


class Client:
    """Threads, event loops and forked processes may share one.

    Args:
        token: An account's token. Under `local` auth there is none.
        patience: For how many seconds on end the server may be away, as in a restart.
    """

    def __init__(self, url: str, token: str | None = None, *, patience: float = 300) -> None:
        self._patience = patience
        self._tools: WeakKeyDictionary[Callable[..., Any], _Tool] = WeakKeyDictionary()
        self._version = Version()
        names = {"url_name": "The client's url", "token_name": "The client's token"}
        self._connections = Connections(http_options(url, (token or "").strip(), **names))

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
            ignore: The names of arguments that are not sent. A framework's context need not be named.
            subject: What the facts are about, in one name or several. Calls on one subject take turns, and
                the facts are read again before each starts.
            volatile: The names of facts that may change without a new review.
            end_user: The person for whom the agent acts, who then cannot approve the call.
            refusals: With "return", the text of a `CallError` is returned instead of raised, and after an
                edit the result is a text that tells of it. This is for a tool that a model calls.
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
        secret: Names = (),
        ignore: Names = (),
        subject: Text | Callable[[Json], Iterable[str]] | Iterable[str] | None = None,
        volatile: Names = (),
        end_user: str | Callable[[Json], str | None] | None = None,
        refusals: Literal["raise", "return"] = "raise",
    ) -> F:
        if refusals not in ("raise", "return"):
            raise SetupError(f'refusals is "raise" or "return", not {refusals!r}.')
        name = name or function.__name__
        parameters = Parameters(function, name, secret, ignore)
        summary = (inspect.getdoc(function) or "").partition("\n\n")[0]
        subjects = subject if callable(subject) else listed(subject or ())
        moving = listed(volatile)

        def subjects_of(named: Json) -> list[str] | None:
            found = listed(subjects(named)) if callable(subjects) else [_filled(s, named) for s in subjects]
            return found or None

        def facts_of(named: Json) -> Any:
            return facts_to_json(facts(named)) if facts else None

        def describe(named: Json) -> Json:
            return given(
                {
                    "args": parameters.to_json(named),
                    "schema": parameters.schema,
                    "description": _cut(_filled(description, named) if description else summary),
                    "subject": subjects_of(named),
                    "facts": facts_of(named),
                    "volatile": moving or None,
                    "idempotent": idempotent,
                }
            )

        def reader(named: Json) -> Reader:
            def on_json(read: Callable[[Json], Any]) -> Callable[[Json], Any]:
                return lambda args: read(named | parameters.from_json(args))

            return Reader(on_json(subjects_of) if subjects else None, on_json(facts_of) if facts else None)

        tool = _Tool(name, function, parameters, describe, reader)

        def exchange_for(bound: inspect.BoundArguments) -> Exchange:
            named = parameters.named(bound)
            call = {
                "as_of": self._version.as_of,  # taken before the facts are read
                "name": name,
                **describe(named),
                "key": uuid.uuid4().hex if key is None else _filled(key, named),
                "conversation": _filled(conversation, named) if conversation else None,
                "for": end_user(named) if callable(end_user) else end_user and _filled(end_user, named),
            }
            keyed = key is not None
            return Exchange(given(call), self._patience, timeout, keyed, "", self._version, reader(named))

        def start(exchange: Exchange) -> Steps[tuple[Json | None, Any]]:
            """The claim, or else what to return instead of running."""
            try:
                request = yield from exchange.until_claimed()
                if request.get("claim"):
                    return request, None
                return None, answer(exchange, parameters.result_of(request))
            except CallError as error:
                if refusals == "raise":
                    raise
                yield from exchange.give_up(error)
                return None, str(error)

        def answer(exchange: Exchange, value: Any) -> Any:
            if refusals == "raise" or not (edit := exchange.edit()):
                return value
            text = value if isinstance(value, str) else json.dumps(result_to_json(value), ensure_ascii=False)
            return f"{edit} It ran with those, and returned: {text}"

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            exchange = exchange_for(bound := parameters.bind(args, kwargs))
            http = self._connections.blocking()
            try:
                granted, instead = _follow(http, start(exchange))
            except BaseException as error:
                _follow(http, exchange.give_up(error))
                raise
            return answer(exchange, self._run(http, (tool, bound), exchange, granted)) if granted else instead

        @functools.wraps(function)
        async def acall(*args: Any, **kwargs: Any) -> Any:
            exchange = exchange_for(bound := parameters.bind(args, kwargs))
            http = await self._connections.awaitable()
            try:
                granted, instead = await _afollow(http, start(exchange))
            except BaseException as error:
                await _afollow(http, exchange.give_up(error))
                raise
            if not granted:
                return instead
            return answer(exchange, await self._arun(http, (tool, bound), exchange, granted))

        gated = acall if inspect.iscoroutinefunction(function) else call
        self._tools[gated] = tool
        return cast(F, gated)

    def run_plan(self, title: str, steps: Iterable[Step], **options: Unpack[PlanOptions]) -> Json:
        """Have people approve these steps once, and run them in order.

        Returns the plan once it has ended, with each step's `status` and `result`. A step that raises is
        recorded as failed, and the steps that do not depend on it go on. The options are those of `gated`.
        """
        session, calls = self._plan(title, steps, options, awaited=False)
        http = self._connections.blocking()
        try:
            _follow(http, session.open(_readers(calls)))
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
        http = await self._connections.awaitable()
        try:
            await _afollow(http, session.open(_readers(calls)))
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
            named = step["tool"]
            gated, owner = (named.__func__, (named.__self__,)) if inspect.ismethod(named) else (named, ())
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
        body |= {"key": uuid.uuid4().hex if key is None else key, "for": options.get("end_user")}
        timeout, keyed = options.get("timeout"), key is not None
        return PlanSession(given(body), self._patience, timeout, keyed, version=self._version), calls

    def _run(self, http: httpx.Client, call: _Bound, exchange: Exchange, granted: Json) -> Any:
        tool, bound = call
        with self._renewing(exchange, granted["lease"]):
            try:
                exchange.check_read_for(granted["args"])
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
                exchange.check_read_for(granted["args"])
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
                reply = send(self._connections.blocking(), exchange.renewal(timeout=max(1, lease / 2)))
                if isinstance(reply, httpx.Response) and reply.status_code == 409:
                    return  # the lease has expired, but the server still takes a late result

        # A thread of its own, so that a function which blocks its event loop is not taken for dead.
        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            ended.set()


def _readers(calls: list[_Bound]) -> list[Reader]:
    return [tool.reader(tool.parameters.named(bound)) for tool, bound in calls]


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
