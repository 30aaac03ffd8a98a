"""An httpx transport into an ASGI app that hands the body on as it comes. httpx's own waits for all of it."""

import asyncio
from collections.abc import AsyncIterator

import httpx
from starlette.types import ASGIApp, Message

_serving: set["asyncio.Future[None]"] = set()  # the event loop holds a task only weakly


class StreamingTransport(httpx.AsyncBaseTransport):
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "method": request.method,
            "scheme": request.url.scheme,
            "path": request.url.path,
            "root_path": "",
            "query_string": request.url.query,
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
            "client": ("127.0.0.1", 0),
            "server": (request.url.host, request.url.port),
        }
        exchange = _Exchange(await request.aread())
        _serving.add(task := asyncio.ensure_future(self._app(scope, exchange.receive, exchange.sent.put)))
        task.add_done_callback(_serving.discard)
        task.add_done_callback(lambda _: exchange.sent.put_nowait({}))
        try:
            start = await exchange.sent.get()
        except BaseException:
            await exchange.aclose()
            raise
        if not start:
            return httpx.Response(500)
        return httpx.Response(start["status"], headers=start.get("headers"), stream=exchange)


class _Exchange(httpx.AsyncByteStream):
    def __init__(self, body: bytes) -> None:
        self.sent: asyncio.Queue[Message] = asyncio.Queue()
        self._unread: list[Message] = [{"type": "http.request", "body": body}]
        self._closed = asyncio.Event()

    async def receive(self) -> Message:
        if self._unread:
            return self._unread.pop()
        await self._closed.wait()
        return {"type": "http.disconnect"}

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while message := await self.sent.get():
            yield message.get("body", b"")

    async def aclose(self) -> None:
        self._closed.set()
