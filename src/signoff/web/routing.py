"""What every route has, in whichever app: the access check, the deployment, and one form of error."""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from inspect import iscoroutinefunction
from typing import Annotated, Any, NotRequired
from urllib.parse import quote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.routing import APIRoute
from pydantic import with_config
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from typing_extensions import TypedDict

from signoff.core.descriptions import DOCUMENTED
from signoff.core.limits import MAX_DEPTH
from signoff.core.reasons import Why, of_pydantic
from signoff.core.request import Person
from signoff.deployment import Signoff
from signoff.errors import Code, Forbidden, Invalid, SignoffError, Unauthenticated
from signoff.identity.callers import Caller
from signoff.threads import in_thread
from signoff.web import access, language, wording
from signoff.web.rendering import error_page, wants_page


@with_config(DOCUMENTED)
class Refusal(TypedDict):
    """A refusal has this body. One of a resume, which the LangGraph server answers, has its code in the
    header `X-Signoff-Code`.
    """

    detail: str
    """The cause, for people. A later release may reword it."""
    code: Code
    """The cause, for programs. A code keeps its meaning in every later release."""
    fields: NotRequired[dict[str, str]]
    """What is wrong with each argument, filter or step at fault. Only some 422 replies have it."""


def refusal(connection: HTTPConnection, error: SignoffError) -> Response:
    path, signed_out = connection.scope["path"], isinstance(error, Unauthenticated)
    if path.startswith((*access.PAGES, "/signin")) and wants_page(connection):
        if signed_out:
            query = connection.scope["query_string"].decode(errors="replace")
            return RedirectResponse(f"/signin?next={quote(f'{path}?{query}' if query else path)}", 303)
        return error_page(connection, error.status, _on_a_page(error))
    detail, fields = str(error), error.fields if isinstance(error, Invalid) else {}
    if access.PERSON_HEADER in connection.headers:  # a page, which shows these as they are
        with language.of_browser(connection):
            detail, fields = wording.plain(detail), {key: wording.plain(text) for key, text in fields.items()}
    body = Refusal(detail=detail.encode(errors="replace").decode(), code=error.code)
    if fields:
        body["fields"] = fields
    return JSONResponse(body, error.status, {"www-authenticate": "Bearer"} if signed_out else None)


def _on_a_page(error: SignoffError) -> str:
    if not isinstance(error, Invalid):
        return str(error)
    if error.fields:
        return Why.bad_parameter(name=next(iter(error.fields)))
    return language.N_("There is no page at this address.")


def _threaded(endpoint: Callable[..., Any]) -> Callable[..., Any]:
    """FastAPI's 40 threads serve the whole app, so 40 slow answers would hold up health and a freeze too."""

    @wraps(endpoint)
    async def run(**values: Any) -> Any:
        return await in_thread(partial(endpoint, **values))

    return run


def _check_may_chat(request: Request) -> None:
    caller = access.caller_of(request)
    if request.scope["path"].startswith("/chat") and caller and caller.person.audits:
        raise Forbidden(language.N_("An auditor has no chat, because they make no calls."))


class _Route(APIRoute):
    """Needs no middleware or exception handler, which in a project's own app would touch its routes too."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint if iscoroutinefunction(endpoint) else _threaded(endpoint), **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def check_and_handle(request: Request) -> Response:
            try:
                receive = await access.check_request(request.app.state.signoff, request, request.receive)
                _check_may_chat(request)
                return await handle(Request(request.scope, receive))
            except SignoffError as error:
                return refusal(request, error)
            except RequestValidationError as error:
                causes = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
                in_query = [e for e in error.errors() if e["loc"][1:] and e["loc"][0] == "query"]
                # Reversed, so that of a union's causes the first one stays.
                fields = {e["loc"][1]: of_pydantic(e) for e in reversed(in_query)}
                return refusal(request, Invalid("; ".join(causes), fields))
            except HTTPException as error:  # a body that cannot be parsed
                if isinstance(error.__cause__, RecursionError):
                    return refusal(request, Invalid(f"The body is nested more than {MAX_DEPTH} levels deep."))
                return JSONResponse(Refusal(detail=str(error.detail), code="invalid"), error.status_code)

        return check_and_handle


def new_router(**options: Any) -> APIRouter:
    refused: Any = {"4XX": {"model": Refusal, "description": "Refused"}}
    return APIRouter(route_class=_Route, responses=refused, **options)


async def _deployment(request: Request) -> Signoff:
    signoff: Signoff = request.app.state.signoff
    return signoff


async def _caller(request: Request) -> Caller:
    if (caller := access.caller_of(request)) is None:
        raise Unauthenticated("Sign in first.")
    return caller


async def _person(request: Request) -> Person:
    return (await _caller(request)).person


Deployment = Annotated[Signoff, Depends(_deployment)]
Calling = Annotated[Caller, Depends(_caller)]
Me = Annotated[Person, Depends(_person)]
