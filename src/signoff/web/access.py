"""Who is calling, and whether a request may be served at all."""

import ipaddress
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from starlette.requests import HTTPConnection
from starlette.types import Message, Receive

from signoff.core.reasons import Why
from signoff.core.request import LOCAL
from signoff.core.review import check_may_act
from signoff.deployment import Signoff
from signoff.errors import Forbidden, OtherPerson, TooLarge, Unauthenticated, Unavailable
from signoff.identity.callers import Caller, acting_as
from signoff.settings import Settings
from signoff.threads import in_thread

COOKIE = "signoff_session"
CSRF_HEADER = "x-signoff-page"
PERSON_HEADER = "x-signoff-person"  # whom the page shows, percent-encoded
MAX_BODY = 2 * 1024 * 1024
STUDIO_ORIGINS = {f"https://{region}smith.langchain.com" for region in ("", "eu.")}
PAGES = ("/inbox", "/chat")
SLACK = "/api/slack"  # needs no token, because Slack signs each request
_PUBLIC = ("/ok", "/api/health", "/signin", "/signin/sso", "/signin/callback", SLACK)
_OWN_CREDENTIALS = ("/signout", "/inbox/token")  # the only routes that an auditor may post to
_CALLER = "signoff.caller"  # in the ASGI scope, once a request has passed `check_request`


def caller_of(connection: HTTPConnection) -> Caller | None:
    caller: Caller | None = connection.scope.get(_CALLER)
    return caller


async def check_request(signoff: Signoff, connection: HTTPConnection, receive: Receive) -> Receive:
    """Check the origin, the credentials, CSRF and the size, and note who is calling.

    It reads the body, so it returns the `receive` to read that from again.
    """
    if _CALLER in connection.scope:
        return receive
    if signoff.server and not signoff.serving.is_set():
        raise Unavailable("Signoff's routes answer only on a LangGraph server, where the login is known.")
    path, headers, method = connection.scope["path"], connection.headers, connection.scope.get("method")
    _check_origin(signoff, connection)
    preflight = method == "OPTIONS" and "origin" in headers and "access-control-request-method" in headers
    caller = None
    if not (preflight or path in _PUBLIC or path.startswith("/static/")):
        ours = path.startswith(("/api/", "/signout", *PAGES))  # the cookie is valid nowhere else
        caller = await identify(signoff, connection, connection.cookies.get(COOKIE) if ours else None)
        # Another site can make a browser send a cookie, but not a header of its own.
        project_cookie = (
            signoff.people.login == "project" and "cookie" in headers and "authorization" not in headers
        )
        if (
            (caller.by_cookie or project_cookie)
            and method not in ("GET", "HEAD")
            and CSRF_HEADER not in headers
        ):
            raise Forbidden(f"A change made with the sign-in cookie needs the header {CSRF_HEADER}.")
        # Tabs share the cookie, so a sign-in in one changes who the others act as.
        if PERSON_HEADER in headers and (shown := unquote(headers[PERSON_HEADER])) != caller.person.name:
            raise OtherPerson(Why.other_person(shown=shown, who=caller.person.name))
        if method not in ("GET", "HEAD") and path not in _OWN_CREDENTIALS:
            check_may_act(caller.person)
    connection.scope[_CALLER] = caller
    return await _read_body(connection, receive) if connection.scope["type"] == "http" else receive


async def identify(signoff: Signoff, connection: HTTPConnection, cookie: str | None = None) -> Caller:
    if caller := acting_as.get():
        return caller
    authorization = connection.headers.get("authorization")
    if not (signoff.server and signoff.people.login == "project"):
        return await in_thread(account_holder, signoff, authorization, cookie)
    if cookie and not authorization:  # a browser sends no header, so the sign-in cookie holds its token
        return replace(await signoff.server.project_caller(connection, unquote(cookie)), by_cookie=True)
    return await signoff.server.project_caller(connection, bearer(authorization))


def bearer(authorization: str | None) -> str:
    scheme, _, token = (authorization or "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def account_holder(signoff: Signoff, authorization: str | None, cookie: str | None = None) -> Caller:
    """Looks in the database each time, so a removal holds at once and an outage gives 503."""
    if signoff.settings.auth == "local":
        if not signoff.remote:
            signoff.db.ping()
        return Caller(LOCAL)
    if (token := bearer(authorization)) and (person := signoff.accounts.by_token(token)):
        return Caller(person)
    if cookie and not authorization and (person := signoff.accounts.by_session(cookie)):
        return Caller(person, by_cookie=True)
    if token and signoff.settings.oidc_issuer:
        again = f"{signoff.settings.public_url.rstrip('/')}/signin"
        raise Unauthenticated(f"That token is not valid, or its single sign-on has run out: see {again}.")
    if token:
        raise Unauthenticated("That token is not valid. It may have been rotated or removed.")
    raise Unauthenticated("Sign in, or send the header Authorization: Bearer <token>.")


def _check_origin(signoff: Signoff, connection: HTTPConnection) -> None:
    headers = connection.headers
    if signoff.people.login == "local":
        client = connection.client.host if connection.client else ""
        forwarded = "forwarded" in headers or "x-forwarded-for" in headers
        if forwarded or not (_is_loopback(client) and _is_loopback(_hostname(headers.get("host", "")))):
            raise Forbidden(Why.local_only())
    if "origin" in headers and not _origin_allowed(
        headers["origin"], headers.get("host", ""), signoff.settings
    ):
        raise Forbidden(Why.foreign_origin())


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
    if "public_url" in settings.model_fields_set:  # behind a proxy, Host may not be the public one
        own.add("/".join(settings.public_url.lower().split("/")[:3]))
    return origin.lower() in own | listed | STUDIO_ORIGINS


async def _read_body(connection: HTTPConnection, receive: Receive) -> Receive:
    """Read the body up to the limit, and hand it on."""
    too_large = TooLarge(Why.body_too_large())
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
