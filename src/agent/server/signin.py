"""Signing in and out of the pages, and the static files that they need before that."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from agent.approvals.accounts import SESSION_SECONDS
from agent.errors import NotFound
from agent.server.identity import COOKIE
from agent.server.rendering import HEADERS, HERE, render
from agent.server.services import ledger

router = APIRouter(include_in_schema=False)

# Named here, because a machine's own table of types can be wrong, and a browser then refuses the module.
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def _our_page(path: str) -> str:
    return path if re.fullmatch(r"/(inbox|chat)(/[0-9a-f-]{1,36})?", path) else "/inbox"


@router.get("/signin")
def sign_in_page(request: Request, next: str = "") -> Response:
    if ledger().settings.auth == "local":
        return RedirectResponse(_our_page(next), 303)
    return render(request, "signin.html", me=None, next=_our_page(next), refused=False)


@router.post("/signin")
def sign_in(
    request: Request, token: Annotated[str, Form()] = "", next: Annotated[str, Form()] = ""
) -> Response:
    if (cookie := ledger().accounts.sign_in(token.strip())) is None:
        return render(request, "signin.html", 401, me=None, next=_our_page(next), refused=True)
    # Behind a proxy that ends TLS, only the browser's Origin says https.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response = RedirectResponse(_our_page(next), 303, HEADERS)
    # Lax, so that the link in a notice opens signed in. No GET changes anything.
    response.set_cookie(COOKIE, cookie, SESSION_SECONDS, httponly=True, samesite="lax", secure=secure)
    return response


@router.post("/signout")
def sign_out(request: Request) -> Response:
    ledger().accounts.sign_out(request.cookies.get(COOKIE, ""))
    response = Response(status_code=204)
    response.delete_cookie(COOKIE, httponly=True)
    return response


@router.get("/static/{name}")
def static(name: str) -> FileResponse:
    found = re.fullmatch(r"[a-z]{1,40}\.(css|js|svg)", name)
    if not found or not (path := HERE / "static" / name).is_file():
        raise NotFound("There is no such file.")
    return FileResponse(path, media_type=_TYPES[found[1]], headers=HEADERS)
