"""Drives a client in any language, through a proxy that can lose its messages.

A driver is a process that reads and writes lines of JSON, each with the id of its `job`. It is told to `do`
a `call` or a `plan`. Whenever the client would `run` the function or read its `facts`, the driver says so and
waits for a `reply`, so the test plays both. A job ends with `returned` or `raised`.
"""

import json
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue
from uuid import uuid4

import httpx

from tests.harness.client import KEEP_ALIVE, TLS

NODE = ["node", "--experimental-strip-types", "--no-warnings"]


class Driver:
    def __init__(self, command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self._process, self._events = subprocess.Popen(command, **pipes, **options), {}
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for event in map(json.loads, self._process.stdout):
            self._events[event.pop("job")].put(event)

    def start(self, **order):
        id = uuid4().hex
        self._events[id] = Queue()
        job = Job(
            lambda **line: self._process.stdin.write(f"{json.dumps({'job': id, **line})}\n"), self._events[id]
        )
        job.send(**order)
        return job

    def close(self):
        self._process.kill()
        self._reader.join()
        self._process.__exit__(None, None, None)


class Job:
    """Each method takes the client's next event, so a function that runs once too often fails the test."""

    def __init__(self, send, events):
        self.send, self._events = send, events
        self.facts = None  # gives the facts for a call's arguments, as often as the client asks

    def next(self, kind):
        while (event := self._events.get(timeout=120))["event"] == "facts" != kind and self.facts:
            self.reply(value=self.facts(event["args"]))
        assert event["event"] == kind, event
        return event

    def has_news(self):
        return not self._events.empty()

    def reply(self, **reply):
        self.send(do="reply", **reply)

    def reads(self, **facts):
        """Returns the amount for which the client has read them."""
        amount = self.next("facts")["args"]["amount"]
        self.reply(value=facts)
        return amount

    def starts(self):
        """Returns the amount with which the function runs. It goes on until `reply`."""
        return self.next("run")["args"]["amount"]

    def runs(self, **reply):
        amount = self.starts()
        self.reply(**reply or {"value": "Paid."})
        return amount

    def returned(self):
        return self.next("returned")["value"]

    def raised(self):
        event = self.next("raised")
        return f"{event['error']}: {event['message']}"


class Proxy(ThreadingHTTPServer):
    """Knows each message as `open`, `look`, `facts`, `claim`, `renew`, `result` or `cancel`."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.target = httpx.Client(base_url=target, timeout=90, limits=KEEP_ALIVE, verify=TLS)
        self.seen = []  # each message that the server has answered, with the status
        self.loses = []  # the server acts on the next such message, and its reply is lost
        self.blocks = set()  # these never reach the server
        self.adds = {}  # fields to add to the body of a message
        self.tells = {}  # and to its reply
        self.arrived = []  # each message, as soon as it is here
        self.connections = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
        self.target.close()

    @property
    def messages(self):
        return [kind for kind, _ in self.seen]


class _Forward(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        self.server.connections += 1
        with suppress(ConnectionError):
            super().handle()

    def forward(self):
        proxy, action = self.server, self.path.rpartition("/")[2]
        kind = "look" if self.command == "GET" else "open" if action in ("calls", "plans") else action
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if kind in proxy.adds:
            body = json.dumps(json.loads(body) | proxy.adds[kind])
        headers = {
            name: self.headers[name] for name in ("authorization", "content-type") if self.headers[name]
        }
        self.close_connection = True
        proxy.arrived.append(kind)
        if kind in proxy.blocks or proxy.target.is_closed:
            return
        try:
            reply = proxy.target.request(self.command, self.path, content=body, headers=headers)
        except httpx.TransportError:
            return
        proxy.seen.append((kind, reply.status_code))
        if kind in proxy.loses:
            proxy.loses.remove(kind)
            return
        self.close_connection = False
        content = json.dumps(reply.json() | proxy.tells.get(kind, {})).encode()
        self.send_response(reply.status_code)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = forward

    def log_message(self, *_):
        pass
