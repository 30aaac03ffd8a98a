"""Under Signoff's own app, a browser gets a page at `/` and at a wrong address. Programs still get JSON."""

import asyncio

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from signoff.web import access
from signoff.web.language import N_
from signoff.web.rendering import error_page, render, wants_page


class Front:
    """Middleware, because the LangGraph server has its own `/`, and its own answer to a wrong address."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not wants_page(request := Request(scope)):
            await self._app(scope, receive, send)
            return
        path = scope["path"]
        answer: Response | None
        if path == "/":
            answer = await asyncio.to_thread(render, request, "home.html", me=None)
        elif path.endswith("/") and path.startswith((*access.PAGES, "/signin")):
            answer = RedirectResponse(request.url.replace(scheme="", netloc="", path=path.rstrip("/")))
        else:
            answer = await self._pass_on(request, receive, send)
        if answer:
            await answer(scope, receive, send)

    async def _pass_on(self, request: Request, receive: Receive, send: Send) -> Response | None:
        """Returns a page, if the app had only an error in JSON to give."""
        status = 0

        async def unless_lost(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start" and message["status"] in (401, 404, 405):
                is_page = b"html" in dict(message["headers"]).get(b"content-type", b"")
                status = 0 if is_page else message["status"]
            if not status:
                await send(message)

        await self._app(request.scope, receive, unless_lost)
        nowhere = N_("There is no page at this address.")
        return await asyncio.to_thread(error_page, request, status, nowhere) if status else None
