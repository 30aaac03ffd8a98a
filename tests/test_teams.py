"""`tokens` auth, quorums and notices, against the real server."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from uuid import uuid4

import pytest

from signoff.identity.accounts import Accounts
from tests.harness import APPROVE, REJECT, Server, edit, free_port, until

POLICY = """
[[rule]]
tool = "refund_order"
approvals = 2
roles = ["finance"]
self_approval = true

[[rule]]
tool = "publish_post"
risk = "low"
escalate_after = "1h"
escalate_to = ["manager"]
expires_after = "4h"
"""
MAIL = "send_email to=ada@example.com subject={} body=secret-body"
PUBLIC = {"/ok", "/api/health", "/signin", "/signin/sso", "/signin/callback", "/api/slack"}

# Lists the routes that the running server really has, those left out of its OpenAPI document too.
LISTING = """
from starlette.routing import Mount, WebSocketRoute
from tests.harness.clocked import app

def walk(routes, prefix=""):
    for route in routes:
        if hasattr(route, "original_router"):
            yield from walk(route.original_router.routes, prefix)
        elif isinstance(route, Mount):
            yield from walk(route.routes, prefix + route.path)
        elif not isinstance(route, WebSocketRoute):
            yield from ((method, prefix + route.path) for method in route.methods or ["GET"])

@app.get("/listing")
def listing():
    return sorted(set(walk(app.routes)))
"""


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    hook = free_port()
    settings = {
        "SIGNOFF_NOTIFY_URLS": f"json://127.0.0.1:{hook}/hunter2",
        "SIGNOFF_PUBLIC_URL": "https://so.example/",
    }
    server = Server(tmp_path_factory.mktemp("team"), POLICY, clocked=True, SIGNOFF_AUTH="tokens", **settings)
    (server.folder / "listing.py").write_text(LISTING)
    server.config["http"]["app"] = "./listing.py:app"
    roles = {
        "ann": [],
        "sam": [],
        "rita": ["reviewer"],
        "fay": ["finance"],
        "finn": ["finance"],
        "root": ["admin"],
    }
    with server:
        people = {name: server.add_user(name, *held) for name, held in roles.items()}
        yield SimpleNamespace(server=server, hook=hook, nobody=server.client(), **people)


def paused(client, prompt):
    thread, [pending] = client.ask(prompt)
    return thread, pending["value"]["request_id"]


def routes(team):
    listed = {tuple(route) for route in team.root.http.get("/listing").json()}
    documented = team.root.http.get("/openapi.json").json()["paths"]
    assert {("POST", "/threads"), ("GET", "/api/audit")} <= listed
    listed |= {(method.upper(), path) for path, methods in documented.items() for method in methods}
    return sorted(route for route in listed if route[0] in ("GET", "POST", "PUT", "PATCH", "DELETE"))


def test_every_route_that_the_server_lists_needs_a_token(team):
    forged = [
        {},
        {"x-auth-scheme": "langsmith"},
        {"authorization": "Bearer so_wrong"},
        {"authorization": "Bearer :ann"},
    ]
    for method, template in routes(team):
        path = re.sub(r"\{.*?\}", str(uuid4()), template)
        for headers in forged if template not in PUBLIC and not template.startswith("/static") else ():
            reply = team.nobody.http.request(method, path, headers=headers)
            assert reply.status_code == 401 or reply.json() == {"detail": "This route is closed."}, (
                method,
                path,
            )


def test_no_route_shows_or_changes_a_thread_of_someone_elses(team):
    """Tries every listed route, with a body that would work for the owner."""
    marker = uuid4().hex
    thread, request_id = paused(team.ann, MAIL.format(marker))
    state = team.ann.sdk.threads.get_state(thread)
    names = {
        "thread_id": thread,
        "run_id": team.ann.sdk.runs.list(thread)[0]["run_id"],
        "checkpoint_id": state["checkpoint"]["checkpoint_id"],
        "id": request_id,
    }
    bodies = [
        {},
        APPROVE,
        {
            "assistant_id": "agent",
            "input": {"messages": "hello"},
            "if_not_exists": "create",
            "schedule": "* * * * *",
        },
        {"assistant_id": "agent", "command": {"resume": APPROVE}},
        {
            "id": 1,
            "method": "input.respond",
            "params": {"interrupt_id": state["interrupts"][0]["id"], "response": True},
        },
        {"values": {"messages": "hello"}, "metadata": {"owner": "sam"}, "checkpoint": state["checkpoint"]},
        {
            "thread_id": thread,
            "if_exists": "do_nothing",
            "thread_ids": [thread],
            "strategy": "delete",
            "approved": True,
        },
    ]
    for who in (team.sam, team.root):
        for method, template in routes(team):
            reads = method == "GET" or template.endswith(("/search", "/history", "/checkpoint", "/count"))
            streams = "stream" in template and not template.endswith("/runs/stream")
            if template.startswith(("/runs", "/sign")) or (who is team.root and (reads or streams)):
                continue  # a run without a thread and signing in touch no thread; an admin may read
            if who is team.root and template == "/api/approvals/{id}/cancel":
                continue  # and may withdraw anyone's request
            path = re.sub(r"\{(\w+).*?\}", lambda name: names.get(name[1], str(uuid4())), template)
            for body in [None] if method in ("GET", "DELETE") else bodies:
                with who.http.stream(method, path, json=body, headers={"connection": "close"}) as reply:
                    endless = reply.is_success and streams and "event-stream" in reply.headers["content-type"]
                    shown = next(reply.iter_text(), "") if endless else reply.read().decode()
                assert marker not in shown, (method, template, body)
    team.root.http.delete("/api/freeze").raise_for_status()
    assert team.ann.sdk.threads.get_state(thread) == state
    assert team.ann.sdk.threads.get(thread)["metadata"]["owner"] == "ann"
    assert team.ann.request(request_id)["status"] == "pending"
    for who in (team.sam, team.root):
        assert marker not in json.dumps(
            who.sdk.threads.search(metadata={"owner": "root" if who is team.root else "sam"})
        )


def test_naming_someone_elses_thread_in_a_body_does_not_reach_it(team):
    marker = uuid4().hex
    theirs, _ = paused(team.ann, MAIL.format(marker))
    state = team.ann.sdk.threads.get_state(theirs)
    own, _ = team.sam.ask("hello")
    for named in (state["checkpoint"], {"thread_id": theirs}):
        for naming in ({"checkpoint": named}, {"config": {"configurable": named}}, {"context": named}):
            for path, body in [
                (f"/threads/{own}/state/checkpoint", {}),
                (f"/threads/{own}/history", {}),
                (f"/threads/{own}/state", {"values": {"messages": "hello"}}),
                (f"/threads/{own}/runs/wait", RUN),
                ("/runs/wait", RUN),
            ]:
                reply = team.sam.http.post(path, json={**body, **naming}, headers={"connection": "close"})
                assert marker not in reply.text, (path, naming)
                assert team.ann.sdk.threads.get_state(theirs) == state, (path, naming)


RUN = {"assistant_id": "agent", "input": {"messages": "hello"}}
WHO_MAY = [  # method, path, body, and the status for: no token, stranger, reviewer, admin, requester
    ("GET", "/threads/{thread}", None, (401, 404, 404, 200, 200)),
    ("GET", "/threads/{thread}/state", None, (401, 404, 404, 200, 200)),
    ("POST", "/threads/{thread}/history", {}, (401, 404, 404, 200, 200)),
    ("PATCH", "/threads/{thread}", {"metadata": {"owner": "sam"}}, (401, 404, 404, 404, 200)),
    ("POST", "/threads/{thread}/copy", None, (401, 409, 409, 403, 200)),
    (
        "POST",
        "/threads/{thread}/runs",
        {"assistant_id": "agent", "command": {"resume": True}},
        (401, 404, 403, 403, 403),
    ),
    ("GET", "/api/approvals/{request}", None, (401, 404, 200, 200, 200)),
    ("POST", "/api/approvals/{request}/settle", {"outcome": "done"}, (401, 404, 409, 403, 403)),
    ("POST", "/api/approvals/{request}/grant-preview", {}, (401, 404, 422, 403, 403)),
    ("GET", "/api/bulk", None, (401, 200, 200, 200, 200)),
    ("POST", "/api/bulk", {**APPROVE, "shown": {"revisions": {}, "as_of": 0}}, (401, 200, 200, 200, 200)),
    ("GET", "/inbox/bounds", None, (401, 200, 200, 200, 200)),
    ("POST", "/api/approvals/{request}/decision", REJECT, (401, 404, 200, 403, 403)),
    ("POST", "/api/calls", {"key": "k", "name": "send_email", "args": {}}, (401, 403, 403, 403, 403)),
    ("POST", "/api/calls/{request}/claim", None, (401, 404, 403, 403, 403)),
    ("POST", "/api/calls/{request}/renew", {"claim": "c"}, (401, 404, 403, 403, 403)),
    ("POST", "/api/calls/{request}/result", {"claim": "c", "status": "done"}, (401, 404, 403, 403, 403)),
    ("GET", "/api/metrics", None, (401, 403, 403, 200, 403)),
    ("POST", "/assistants/search", {}, (401, 200, 200, 200, 200)),
    ("POST", "/assistants", {"graph_id": "agent"}, (401, 403, 403, 403, 403)),
    ("POST", "/runs/crons/search", {}, (401, 403, 403, 403, 403)),
    ("POST", "/runs/crons", {**RUN, "schedule": "0 0 1 1 *"}, (401, 403, 403, 403, 403)),
    ("PUT", "/store/items", {"namespace": ["a"], "key": "b", "value": {}}, (401, 403, 403, 403, 403)),
    ("POST", "/store/items/search", {"namespace_prefix": []}, (401, 403, 403, 403, 403)),
    ("POST", "/threads/{thread}/runs/wait", RUN, (401, 404, 404, 404, 200)),
    ("DELETE", "/threads/{thread}", None, (401, 404, 404, 404, 204)),
]


def test_who_may_do_what(team):
    thread, request_id = paused(team.ann, MAIL.format("table"))
    people = (team.nobody, team.sam, team.rita, team.root, team.ann)
    found = []
    for method, template, body, _ in WHO_MAY:
        path = template.format(thread=thread, request=request_id)
        found.append(
            (
                method,
                template,
                body,
                tuple(p.http.request(method, path, json=body).status_code for p in people),
            )
        )
    assert found == WHO_MAY


def test_a_reviewer_decides_someone_elses_request_under_their_own_name(team):
    forged = {"configurable": {"user_id": "rita", "langgraph_auth_user": {"identity": "rita"}}}
    thread, [pending] = team.ann.ask(MAIL.format("reviewed"), config=forged, metadata={"owner": "rita"})
    assert pending["value"]["requester"] == "ann"
    assert team.ann.resume(thread, {"approved": True, "approver": "rita"}, config=forged) == 403
    decided = team.rita.decide(pending["value"]["request_id"], {"approved": True, "approver": "root"}).json()
    assert [decision["by"] for decision in decided["decisions"]] == ["rita"]
    team.ann.answer(thread)
    assert len(team.server.mails("reviewed")) == 1


def test_a_repeated_or_replayed_answer_is_never_a_second_vote(team):
    thread, request_id = paused(team.fay, "refund_order order_id=o-2 amount=50 reason=x")
    assert team.fay.resume(thread, APPROVE) == 200
    assert team.fay.resume(thread, APPROVE) == team.fay.decide(request_id, APPROVE).status_code == 409
    team.fay.sdk.runs.wait(thread, "agent")
    assert team.finn.decide(request_id, edit("refund_order", amount=40)).json()["status"] == "pending"
    until(lambda: [i for i in team.fay.interrupts(thread) if i["value"]["revision"] == 2])
    assert team.fay.request(request_id)["approvers"] == ["finn"]
    assert team.fay.resume(thread, APPROVE) == 200
    assert "Refunded 40.00 of order o-2, approved by finn, fay" in team.fay.answer(thread)


def test_a_question_goes_to_the_requester_alone(team):
    thread, request_id = paused(team.ann, "ask_human question=Sure? answer_type=boolean")
    assert (
        team.rita.decide(request_id, True).status_code,
        team.root.decide(request_id, True).status_code,
    ) == (404, 403)
    assert (team.ann.resume(thread, "perhaps"), team.ann.resume(thread, False)) == (422, 200)
    assert team.ann.answer(thread) == "No"


def test_nobody_can_ask_to_delete_someone_elses_conversation(team):
    theirs = team.ann.sdk.threads.create()["thread_id"]
    for who in (team.sam, team.root):
        thread, interrupts = who.ask(f"delete_conversation conversation_id={theirs}")
        assert not interrupts and "no such conversation" in who.answer(thread)
    assert team.ann.sdk.threads.get(theirs)


def test_a_rotation_or_removal_holds_from_the_next_request(team):
    accounts, old = Accounts(team.server.database), team.server.add_user("temp")

    def statuses(client):
        return {
            client.http.get("/api/approvals").status_code,
            client.http.post("/threads", json={}).status_code,
        }

    assert statuses(old) == {200}
    new = team.server.client(accounts.rotate("temp"))
    assert (statuses(old), statuses(new)) == ({401}, {200})
    accounts.remove("temp")
    assert statuses(new) == {401}
    files = [*team.server.data.glob("*.db*"), team.server.log]
    assert not any(team.ann.token.encode() in file.read_bytes() for file in files)


def test_notices_wait_for_a_receiver_that_is_down_unless_out_of_date_and_carry_no_arguments(team):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *args):
            pass

    thread, request_id = paused(team.ann, "publish_post title=secret-title content=secret-body")
    team.server.advance(3600)
    until(lambda: team.ann.request(request_id)["escalated"])
    team.server.advance(3 * 3600)
    assert "expired" in team.ann.answer(thread)
    until(lambda: "took no message" in team.server.log.read_text())

    def ours():
        return [
            part.splitlines()[0]
            for notice in received
            for part in notice["message"].split("\n\n")  # those of other requests are gathered with it
            if f"https://so.example/inbox/{request_id}" in part
        ]

    with ThreadingHTTPServer(("127.0.0.1", team.hook), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        team.server.advance(300)  # past the back-off
        until(lambda: not team.server.query("SELECT 1 FROM signoff_notices"))
        receiver.shutdown()
    assert ours() == ["Expired: publish_post (low risk)"]
    assert "secret" not in json.dumps(received) and "hunter2" not in team.server.log.read_text()
