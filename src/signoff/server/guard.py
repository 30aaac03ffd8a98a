"""Stands in front of every route, the platform's included, so that none can be left open."""

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from signoff import traces
from signoff.deployment import Signoff
from signoff.errors import SignoffError
from signoff.web import access
from signoff.web.routing import refusal

# The dev server answers these without auth. One wipes every thread, and another dumps one.
_UNGUARDED = ("/internal/truncate", "/internal/debug/thread/")
_CLOSED = ("/internal", "/deploy", "/ui", "/noauth")


class Guard:
    """If the project has its own login, this only closes the routes that skip that login."""

    def __init__(self, app: ASGIApp, signoff: Signoff) -> None:
        self._app, self._signoff = app, signoff

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        connection, path = HTTPConnection(scope), scope["path"]
        guards_all = self._signoff.people.login != "project" and self._signoff.serving.is_set()
        answer: Response | None = None
        if path.startswith(_UNGUARDED) or (
            guards_all and (path.startswith(_CLOSED) or scope.get("root_path") == "/noauth")
        ):
            answer = JSONResponse({"detail": "This route is closed."}, 404)
        elif guards_all:
            try:
                receive = await access.check_request(self._signoff, connection, receive)
            except SignoffError as error:
                answer = refusal(connection, error)
        if answer and scope["type"] == "websocket":
            return await send({"type": "websocket.close", "code": 1008})
        with traces.under(connection.headers):
            return await (answer or self._app)(scope, receive, send)
