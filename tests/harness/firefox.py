"""Firefox, driven over WebDriver BiDi with real keys and clicks."""

import itertools
import json
import os
import signal
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

from tests.harness.basics import clean_env, free_port, until

ENTER, CONTROL = "\ue006", "\ue009"


class Page:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.create", type="tab")["context"]
        self._in_tab("browsingContext.setViewport", viewport={"width": 1280, "height": 1400})

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        reply = json.loads(self._socket.recv(60))  # nothing is subscribed to, so this is the answer
        if reply["type"] != "success":
            raise RuntimeError(reply)
        return reply["result"]

    def _in_tab(self, method, **params):
        return self._send(method, context=self._context, **params)

    def goto(self, url):
        self._in_tab("browsingContext.navigate", url=url, wait="complete")

    def find(self, selector):
        def nodes():
            try:
                return self._in_tab("browsingContext.locateNodes", locator={"type": "css", "value": selector})
            except RuntimeError:  # the page is being replaced
                return {"nodes": []}

        return until(lambda: nodes()["nodes"], what=selector)[0]

    def click(self, selector):
        origin = {"type": "element", "element": {"sharedId": self.find(selector)["sharedId"]}}
        moves = [{"type": "pointerMove", "x": 0, "y": 0, "origin": place} for place in ("viewport", origin)]
        press = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._in_tab(
            "input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": moves + press}]
        )

    def type(self, text, holding=None):
        keys = [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")]
        if holding:
            keys = [{"type": "keyDown", "value": holding}, *keys, {"type": "keyUp", "value": holding}]
        self._in_tab("input.performActions", actions=[{"type": "key", "id": "keys", "actions": keys}])


@contextmanager
def firefox(folder):
    port, log = free_port(), folder / "firefox.log"
    (profile := folder / "profile").mkdir()
    # Whatever Firefox would fetch for itself goes to a port where nothing listens. Loopback is not proxied.
    preferences = {"network.proxy.type": 1, "network.proxy.failover_direct": False}
    for scheme in ("http", "ssl"):
        preferences |= {f"network.proxy.{scheme}": "127.0.0.1", f"network.proxy.{scheme}_port": free_port()}
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    command = ["firefox-esr", "--headless", "--profile", profile, "--remote-debugging-port", str(port)]
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, env=clean_env(HOME=folder), stdout=output, stderr=output, start_new_session=True
        )
    try:
        until(lambda: b"BiDi listening" in log.read_bytes(), what="Firefox")
        with connect(f"ws://127.0.0.1:{port}/session", proxy=None) as socket:
            yield Page(socket)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
