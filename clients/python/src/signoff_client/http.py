"""One HTTP request to a Signoff server, for `Client` and for the command line."""

import re
from contextlib import suppress

import httpx

from signoff_client import steps
from signoff_client.errors import Json, SetupError, SignoffError
from signoff_client.steps import Message as Message
from signoff_client.steps import Reply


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


def send(http: httpx.Client, message: Message) -> httpx.Response | httpx.RequestError:
    try:
        return http.request(**message.arguments)
    except httpx.RequestError as error:
        return error


async def asend(http: httpx.AsyncClient, message: Message) -> httpx.Response | httpx.RequestError:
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


def reply_of(outcome: httpx.Response | httpx.RequestError) -> Reply:
    if isinstance(outcome, httpx.RequestError):
        return type(outcome).__name__
    return steps.Response(outcome.status_code, body_of(outcome))


def refusal(response: httpx.Response, otherwise: str) -> SignoffError:
    return steps.Response(response.status_code, body_of(response)).refusal(otherwise)
