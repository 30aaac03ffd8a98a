"""Stands in front of every route, the platform's included, so that none can be left open."""

import asyncio
import ipaddress
from urllib.parse import quote, urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent.errors import Forbidden, NotFound, SignoffError, TooLarge, Unauthenticated
from agent.server.identity import COOKIE, identify
from agent.server.services import ledger
from agent.settings import Settings

MAX_BODY = 2 * 1024 * 1024
CSRF_HEADER = "x-signoff-page"
STUDIO_ORIGINS = {f"https://{region}smith.langchain.com" for region in ("", "eu.")}
# The dev server answers these without auth. One wipes every thread, and another dumps one.
CLOSED = ("/internal", "/deploy", "/ui", "/noauth")
PUBLIC = ("/ok", "/api/health", "/signin")
PAGES = ("/inbox", "/chat")


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        connection = HTTPConnection(scope)
        try:
            await _admit(connection)
            if scope["type"] == "http":
                receive = await _bounded(connection, receive)
        except SignoffError as error:
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            return await _refusal(connection, error)(scope, receive, send)
        return await self._app(scope, receive, send)


async def _admit(connection: HTTPConnection) -> None:
    settings, path, headers = ledger().settings, connection.scope["path"], connection.headers
    method = connection.scope.get("method", "WEBSOCKET")
    if path.startswith(CLOSED) or connection.scope.get("root_path") == "/noauth":
        raise NotFound("This route is closed.")
    if settings.auth == "local":
        client = connection.client.host if connection.client else ""
        forwarded = "forwarded" in headers or "x-forwarded-for" in headers
        if forwarded or not (_is_loopback(client) and _is_loopback(_hostname(headers.get("host", "")))):
            raise Forbidden(
                "With SIGNOFF_AUTH=local only this machine is served. Set it to tokens for a team."
            )
    if "origin" in headers and not _origin_allowed(headers["origin"], headers.get("host", ""), settings):
        raise Forbidden("Pages from this origin are not served. Add it to SIGNOFF_ALLOWED_ORIGINS.")
    preflight = method == "OPTIONS" and "origin" in headers and "access-control-request-method" in headers
    if preflight or path in PUBLIC or path.startswith("/static/"):
        return
    ours = path.startswith(("/api/", "/signout", *PAGES))  # the cookie opens nothing else
    cookie = connection.cookies.get(COOKIE) if ours else None
    caller = await asyncio.to_thread(identify, headers.get("authorization"), cookie)
    # Another site can make a browser send the cookie, but not a header of its own.
    if caller.by_cookie and method not in ("GET", "HEAD") and CSRF_HEADER not in headers:
        raise Forbidden(f"A change made with the sign-in cookie needs the header {CSRF_HEADER}.")
    connection.scope["signoff.caller"] = caller


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(name: str) -> bool:
    try:
        return name == "localhost" or ipaddress.ip_address(name.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


def _origin_allowed(origin: str, host: str, settings: Settings) -> bool:
    listed = {entry.rstrip("/") for entry in settings.allowed_origins.lower().replace(",", " ").split()}
    own = {f"{scheme}://{host.lower()}" for scheme in ("http", "https")}
    if "public_url" in settings.model_fields_set:  # a proxy may rewrite Host
        own.add("/".join(settings.public_url.lower().split("/")[:3]))
    return origin.lower() in own | listed | STUDIO_ORIGINS


async def _bounded(connection: HTTPConnection, receive: Receive) -> Receive:
    """Read the body up to the limit, and hand it on."""
    too_large = TooLarge("The request's body is larger than 2 MB.")
    if int(connection.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    parts: list[Message] = []
    size = 0
    while not parts or parts[-1].get("more_body"):
        parts.append(await receive())
        if (size := size + len(parts[-1].get("body", b""))) > MAX_BODY:
            raise too_large
    parts.reverse()

    async def again() -> Message:
        return parts.pop() if parts else await receive()

    return again


def _refusal(connection: HTTPConnection, error: SignoffError) -> Response:
    path = connection.scope["path"]
    if not isinstance(error, Unauthenticated):
        return JSONResponse({"detail": str(error)}, error.status)
    if path.startswith(PAGES) and "text/html" in connection.headers.get("accept", ""):
        return RedirectResponse(f"/signin?next={quote(path)}", 303)
    return JSONResponse({"detail": str(error)}, error.status, {"www-authenticate": "Bearer"})
