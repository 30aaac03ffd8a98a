"""Carries the client's steps out with urllib, since importing httpx takes longer than all the rest."""

import json
import os
import re
import time
from http.client import HTTPException
from typing import TypeVar
from urllib import request

from signoff_client.errors import SetupError, TooLarge
from signoff_client.steps import Exchange, Message, Reply, Response, Steps

T = TypeVar("T")
_MAX_BODY = 2_000_000  # the server hangs up on more, which would look like an outage


class Server:
    def __init__(self) -> None:
        self.url = os.environ.get("SIGNOFF_URL", "").strip().rstrip("/")
        self.token = os.environ.get("SIGNOFF_TOKEN", "").strip()
        if not re.fullmatch(r"(?i:https?)://[^\s/?#@]+(/[^\s?#]*)?", self.url):
            raise SetupError("SIGNOFF_URL must be the server's address, such as https://signoff.example.com.")
        if not re.fullmatch(r"[!-~]*", self.token):
            raise SetupError("SIGNOFF_TOKEN holds a space or a character that no token has.")
        signed = {"authorization": f"Bearer {self.token}"} if self.token else {}
        trace = {name: os.environ.get(name.upper(), "") for name in ("traceparent", "tracestate")}
        traced = {name: value for name, value in trace.items() if re.fullmatch(r"[ -~]+", value)}
        self._headers = {"content-type": "application/json", **signed, **traced}
        # With no handler for redirects, which would pass the token on.
        self._opener = request.OpenerDirector()
        self._opener.add_handler(request.ProxyHandler())
        self._opener.add_handler(request.HTTPHandler())
        if self.url.lower().startswith("https"):
            self._opener.add_handler(request.HTTPSHandler())
        self.heard = False  # whether the last message reached a server that knows this account

    def run(self, exchange: Exchange, steps: Steps[T]) -> T:
        reply: Reply | None = None
        try:
            while True:
                step = steps.send(reply)
                if exchange.id and exchange.timeout:  # a call that waits for people outlasts a restart
                    exchange.patience = exchange.timeout
                if isinstance(step, Message):
                    reply = self._send(step)
                    self.heard = isinstance(reply, Response) and reply.status < 500 and reply.status != 401
                else:
                    time.sleep(step)
        except StopIteration as end:
            result: T = end.value
            return result

    def _send(self, message: Message) -> Reply:
        body = None if message.body is None else json.dumps(message.body, ensure_ascii=False)
        data = None if body is None else body.encode(errors="backslashreplace")  # which is JSON's escape too
        if data and len(data) > _MAX_BODY:
            raise TooLarge("The call is larger than 1 MB. Make it in smaller parts.")
        sent = request.Request(self.url + message.path, data, self._headers, method=message.method)
        try:
            with self._opener.open(sent, timeout=message.timeout) as response:
                status, content = response.status, response.read()
        except (OSError, HTTPException) as error:
            return type(getattr(error, "reason", error)).__name__
        try:
            answer = json.loads(content)
        except ValueError:
            answer = None
        return Response(status, answer if isinstance(answer, dict) else {})
