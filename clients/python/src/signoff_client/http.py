"""HTTP requests to a Signoff server, for `Client` and for the command line."""

import asyncio
import os
import re
import sys
import weakref
from collections.abc import AsyncGenerator
from contextlib import suppress

import httpx

from signoff_client import steps
from signoff_client.errors import Json, SetupError, SignoffError
from signoff_client.steps import Message as Message
from signoff_client.steps import Reply

_KEEP_ALIVE = 2  # seconds. The server closes an idle connection after 5, which httpx's own 5 would race

_ByLoop = dict[asyncio.AbstractEventLoop, tuple[httpx.AsyncClient, AsyncGenerator[None, None]]]


def http_options(url: str, token: str, *, url_name: str, token_name: str) -> Json:
    """The arguments of an httpx client. The two names say in an error which setting is wrong."""
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise SetupError(f"{url_name} must be an address such as http://127.0.0.1:2024.")
    if not re.fullmatch(r"[!-~]*", token):
        raise SetupError(f"{token_name} holds a space or a character that no token has.")
    signed = {"authorization": f"Bearer {token}"} if token else {}
    return {
        "base_url": address,
        "headers": {"content-type": "application/json", **signed},
        "verify": httpx.create_ssl_context(),  # slow to make, so made once
        "limits": httpx.Limits(max_keepalive_connections=20, keepalive_expiry=_KEEP_ALIVE),
    }


class Connections:
    """Keeps connections open between calls. A process or an event loop cannot use those of another."""

    def __init__(self, options: Json) -> None:
        self._options = options
        self._by_process: dict[int, httpx.Client] = {}
        self._by_loop: _ByLoop = {}
        weakref.finalize(self, _close, self._by_process, self._by_loop).atexit = False

    def blocking(self) -> httpx.Client:
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(pid, httpx.Client(**self._options))

    async def awaitable(self) -> httpx.AsyncClient:
        if (loop := asyncio.get_running_loop()) not in self._by_loop:
            for ended in [one for one in list(self._by_loop) if one.is_closed()]:
                self._by_loop.pop(ended, None)
            closer = _close_with_loop(http := httpx.AsyncClient(**self._options))
            self._by_loop[loop] = http, closer
            await anext(closer)
        return self._by_loop[loop][0]


async def _close_with_loop(http: httpx.AsyncClient) -> AsyncGenerator[None, None]:
    """asyncio closes an unfinished generator when it is dropped, and when its loop ends."""
    try:
        yield
    finally:
        await http.aclose()


def _close(by_process: dict[int, httpx.Client], by_loop: _ByLoop) -> None:
    for loop in list(by_loop):
        # Not at once: a loop that is about to end would cancel the closing half way.
        with suppress(RuntimeError):  # it has ended
            loop.call_soon_threadsafe(loop.call_later, _KEEP_ALIVE, by_loop.pop, loop)
    if http := by_process.get(os.getpid()):
        http.close()


def _trace() -> dict[str, str]:
    """The W3C headers of the current span, in a program that uses OpenTelemetry."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def send(http: httpx.Client, message: Message) -> httpx.Response | httpx.RequestError:
    try:
        return http.request(**message.arguments, headers=_trace())
    except httpx.RequestError as error:
        return error


async def asend(http: httpx.AsyncClient, message: Message) -> httpx.Response | httpx.RequestError:
    try:
        return await http.request(**message.arguments, headers=_trace())
    except httpx.RequestError as error:
        return error


def body_of(response: httpx.Response) -> Json:
    """Empty unless it is a JSON object."""
    with suppress(ValueError):
        if isinstance(body := response.json(), dict):
            return body
    return {}


def reply_of(outcome: httpx.Response | httpx.RequestError) -> Reply:
    if isinstance(outcome, httpx.RequestError):
        return type(outcome).__name__
    return steps.Response(outcome.status_code, body_of(outcome))


def refusal(response: httpx.Response, otherwise: str) -> SignoffError:
    return steps.Response(response.status_code, body_of(response)).refusal(otherwise)
