"""The routes, as the commands use them. A refusal becomes the error that the server raised."""

import re
from collections.abc import Iterator
from typing import Any

import httpx

from signoff.cli.project import Project
from signoff.cli.terminal import without_secrets
from signoff.errors import Invalid, NotFound, SignoffError, Unavailable
from signoff_client.http import Message, body_of, http_options, refusal, send

Json = dict[str, Any]

TIMEOUT = 30


def is_plan(request: Json) -> bool:
    return bool(request["type"] == "plan_approval")


class Api:
    def __init__(self) -> None:
        settings = Project().settings
        token = settings.token.get_secret_value() if settings.token else ""
        name, url = "SIGNOFF_URL", settings.url
        if settings.server and "url" not in settings.model_fields_set:  # the token is that server's too
            name, url = "SIGNOFF_SERVER", settings.server
        self.options = http_options(url, token, url_name=name, token_name="SIGNOFF_TOKEN")
        self._http, self._where = httpx.Client(**self.options), without_secrets(url)

    def __enter__(self) -> "Api":
        return self

    def __exit__(self, *error: object) -> None:
        self._http.close()

    def get(self, path: str, **params: Any) -> Json:
        return self._send("GET", path, {key: value for key, value in params.items() if value})

    def post(self, path: str, body: Json, timeout: float | None = TIMEOUT, **params: Any) -> Json:
        return self._send("POST", path, params, body, timeout)

    def delete(self, path: str, **params: Any) -> Json:
        return self._send("DELETE", path, {key: value for key, value in params.items() if value is not None})

    def items(self, path: str, **params: Any) -> Iterator[Json]:
        """Those of every page."""
        cursor = None
        while True:
            page = self.get(path, **params, limit=200, cursor=cursor)
            yield from page["items"]
            if not (cursor := page["next_cursor"]):
                return

    def find(self, id_or_prefix: str, *, fresh: bool = True) -> Json:
        """Unless it must be `fresh`, the server runs no preview for it, and a plan has no steps."""
        prefix = id_or_prefix.strip().lower()
        if not re.fullmatch(r"[0-9a-f]{1,32}", prefix):
            raise Invalid(f"{id_or_prefix[:60]!r} is not a request's id. `signoff list` shows them.")
        if len(prefix) == 32 and fresh:
            return self.with_steps(self.get(f"/api/approvals/{prefix}"))
        found: list[Json] = self.get("/api/approvals", id_prefix=prefix, limit=5)["items"]
        if not found:
            raise NotFound(f"No request that you may see has an id that starts with {prefix}.")
        if len(found) > 1:
            some = ", ".join(f"{request['id']} ({request['name']})" for request in found)
            raise Invalid(f"More than one id starts with {prefix}: {some}.")
        return self.find(found[0]["id"]) if fresh else found[0]

    def with_steps(self, request: Json) -> Json:
        """A plan gets the fields of its own route too, `revision` included, which must match the steps."""
        if not is_plan(request):
            return request
        return {**request, **self.get(f"/api/plans/{request['id']}"), "status": request["status"]}

    def decide(self, request: Json, decision: Json, revision: int | None = None) -> Json:
        """It names the revision that was read, so the server refuses it if the request has changed since."""
        body = {**decision, "revision": request["revision"] if revision is None else revision}
        return self.with_steps(self.post(f"/api/approvals/{request['id']}/decision", body))

    def settle(self, request: Json, outcome: str) -> Json:
        return self.post(f"/api/approvals/{request['id']}/settle", {"outcome": outcome})

    def _send(
        self, method: str, path: str, params: Json, body: Json | None = None, timeout: float | None = TIMEOUT
    ) -> Json:
        try:
            address = str(httpx.URL(path, params=params))
            reply = send(self._http, Message(method, address, body, httpx.Timeout(timeout, connect=5)))
        except (UnicodeError, httpx.InvalidURL):
            raise Invalid("An option is too long, or is not valid Unicode.") from None
        if isinstance(reply, httpx.ConnectError | httpx.ConnectTimeout):
            raise self.unreachable(reply)
        if isinstance(reply, httpx.RequestError):
            doubt = " It may have taken this all the same: look with `signoff list --all`."
            raise Unavailable(f"{self._where} did not answer.{doubt if method == 'POST' else ''}")
        # A chat reply with status 502 reports a failed model, and the conversation can go on.
        if (found := body_of(reply)) and (reply.is_success or "thread_id" in found):
            return found
        raise self.refusal(reply)

    def unreachable(self, error: Exception) -> Unavailable:
        return Unavailable(
            f"Cannot reach {self._where} ({error}). Start it with `signoff serve`, or set SIGNOFF_URL."
        )

    def refusal(self, response: httpx.Response) -> SignoffError:
        status = response.status_code
        if status == 401:
            return SignoffError(
                "The server needs a valid token in SIGNOFF_TOKEN. `signoff user add` or `rotate` makes one, "
                "unless the project has its own login."
                + (" After single sign-on, sign in again in a browser." if "sign-on" in response.text else "")
            )
        if response.is_server_error and "detail" not in body_of(response):
            return Unavailable(f"{self._where} failed with HTTP {status}. Its log has the cause.")
        stranger = f"{self._where} does not answer as Signoff does (HTTP {status}). Check SIGNOFF_URL."
        return refusal(response, stranger)
