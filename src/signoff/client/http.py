"""One HTTP request to a Signoff server, for `Client` and for the command line."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

import httpx

from signoff import errors
from signoff.client.errors import Json
from signoff.errors import Invalid, SetupError, SignoffError

Reply = httpx.Response | httpx.RequestError

_ERRORS: dict[int, type[SignoffError]] = {
    kind.status: kind
    for kind in (
        errors.Unauthenticated,
        errors.Forbidden,
        errors.NotFound,
        errors.Conflict,
        errors.TooLarge,
        errors.TooMany,
        errors.Unavailable,
    )
}


class Message(NamedTuple):
    method: str
    path: str
    body: Json | None = None
    timeout: float | httpx.Timeout = 45

    @property
    def arguments(self) -> Json:
        content = None if self.body is None else json.dumps(self.body)
        return {"method": self.method, "url": self.path, "content": content, "timeout": self.timeout}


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
        # The server closes an idle connection after 5 s, which httpx's own 5 s would race.
        "limits": httpx.Limits(keepalive_expiry=2),
    }


def send(http: httpx.Client, message: Message) -> Reply:
    try:
        return http.request(**message.arguments)
    except httpx.RequestError as error:
        return error


async def asend(http: httpx.AsyncClient, message: Message) -> Reply:
    try:
        return await http.request(**message.arguments)
    except httpx.RequestError as error:
        return error


def body_of(response: httpx.Response) -> Json:
    """Empty unless it is a JSON object."""
    with suppress(ValueError):
        if isinstance(body := response.json(), dict):
            return body
    return {}


def refusal(response: httpx.Response, otherwise: str) -> SignoffError:
    """The error that the server raised. `otherwise` is its text if the reply gives none."""
    body = body_of(response)
    generic = body.get("detail") in (None, "Not Found", "Method Not Allowed")  # as any web app answers
    detail = otherwise if generic else str(body["detail"])
    if response.status_code == Invalid.status:
        return Invalid(detail, body.get("fields"))
    return _ERRORS.get(response.status_code, SignoffError)(detail)
