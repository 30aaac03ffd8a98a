"""A stand-in for a model: a loopback endpoint that streams as OpenAI's Chat Completions API does."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4


class Slow:
    """Writes `start`, then a dot at a time until `finish` is called, then `end`."""

    def __init__(self, start, end=""):
        self.start, self.end, self._finished = start, end, threading.Event()
        self.finish, self.hung_up = self._finished.set, threading.Event()

    def __iter__(self):
        yield {"content": self.start}
        while not self._finished.wait(0.1):
            yield {"content": "."}
        yield {"content": self.end}


def words(text):
    return [{"content": text}]


def call(name, **args):
    function = {"name": name, "arguments": json.dumps(args)}
    return [{"tool_calls": [{"index": 0, "id": uuid4().hex, "type": "function", "function": function}]}]


class StandIn(ThreadingHTTPServer):
    """Plays `script`, one reply a request. With none left it fails."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.url = [], f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if not (self.server.script and body.get("stream")):
            return self.send_error(400, "Out of order")
        reply, reply_id = self.server.script.pop(0), uuid4().hex
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()

        def send(delta, finish_reason=None):
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            chunk = {"id": reply_id, "created": 1, "model": "stand-in", "choices": [choice]}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

        try:
            send({"role": "assistant", "content": ""})
            for delta in reply:
                send(delta)
            send({}, "tool_calls" if "tool_calls" in delta else "stop")
            self.wfile.write(b"data: [DONE]\n\n")
        except ConnectionError:
            reply.hung_up.set()

    def log_message(self, *args):
        pass
