"""A Signoff server in this process, with a clock to move, behind a line that can fail."""

import json
from datetime import UTC, datetime, timedelta

import httpx
from starlette.testclient import TestClient

from signoff import Signoff
from signoff.ledger.remote import RemoteLedger
from signoff.server.host import standalone
from signoff.settings import Settings
from tests.harness import APPROVE


class Central:
    """`rita` and `bob` review, and this process is the project `bot`."""

    def __init__(self, folder, monkeypatch, policy=""):
        self.folder, self._ahead, self.tokens = folder, timedelta(), {}
        self.sent = []  # each command, as its JSON
        self.line = lambda command, deliver: deliver()
        self.use(folder / "central", policy)
        for name, *roles in ["bot"], ["other"], ["rita", "reviewer"], ["bob", "reviewer"], ["root", "admin"]:
            self.tokens[name] = self.signoff.accounts.add(name, roles)
        monkeypatch.setenv("SIGNOFF_SERVER", "http://central.test")
        monkeypatch.setenv("SIGNOFF_TOKEN", self.tokens["bot"])
        http = httpx.Client(transport=httpx.MockTransport(self._carry), base_url="http://central.test")
        monkeypatch.setattr(RemoteLedger, "_http", http)

    def use(self, data, policy=""):
        (file := self.folder / "central.toml").write_text(policy)
        settings = Settings(server=None, auth="tokens", data_dir=data, policy=file, lease=600)
        self.signoff = Signoff(settings, clock=lambda: datetime.now(UTC) + self._ahead)
        self.http = TestClient(standalone(self.signoff, [], "a test"))

    def _carry(self, request):
        def deliver():
            reply = self.send("bot", "POST", request.url.path, content=request.content)
            return httpx.Response(reply.status_code, headers=reply.headers.items(), content=reply.content)

        self.sent.append(message := json.loads(request.content))
        return self.line(message["command"], deliver)

    def send(self, who, method, path, **options):
        headers = {"authorization": f"Bearer {self.tokens[who]}", "content-type": "application/json"}
        return self.http.request(method, path, headers=headers, **options)

    def post(self, who, path, body):
        return self.send(who, "POST", path, content=json.dumps(body))

    def get(self, path, **params):
        return self.send("root", "GET", path, params=params).raise_for_status().json()

    def decide(self, interrupt, decision=APPROVE, who="rita"):
        return self.post(who, f"/api/approvals/{interrupt.value['request_id']}/decision", decision)

    def request(self, interrupt):
        return self.get(f"/api/approvals/{interrupt.value['request_id']}")

    def advance(self, **span):
        self._ahead += timedelta(**span)
        self.signoff.ledger.sweep()
