"""Signoff's own routes and the guard, under `local` auth."""

from uuid import uuid4

import pytest

from tests.harness import REJECT


@pytest.fixture
def client(server):
    return server.client()


def test_the_list_filters_and_pages_newest_first(client):
    thread, showing = client.ask("\n".join(f"publish_post title=T{n} content=C" for n in range(4)))
    client.decide(showing[0]["value"]["request_id"], REJECT)
    _, [newest] = client.ask("refund_order order_id=o-2 amount=1001 reason=x")
    assert client.requests(limit=1)[0]["id"] == newest["value"]["request_id"]
    assert {r["name"] for r in client.requests(tool="refund_order", status="pending")} == {"refund_order"}
    assert {r["risk"] for r in client.requests(risk="high")} == {"high"}
    assert len(client.requests(thread_id=thread, status="pending")) == 3
    for filters in ({}, {"thread_id": thread}):
        seen, cursor = [], ""
        while cursor is not None:
            page = client.http.get("/api/approvals", params={**filters, "limit": 3, "cursor": cursor}).json()
            seen, cursor = [*seen, *(item["id"] for item in page["items"])], page["next_cursor"]
        assert seen == [item["id"] for item in client.requests(**filters, limit=1000)]


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/api/approvals?status=waiting", None, 422),
        ("GET", "/api/approvals?limit=0", None, 422),
        ("GET", "/api/approvals?cursor=x", None, 422),
        ("GET", f"/api/audit?cursor={'9' * 30}", None, 422),
        ("GET", "/api/approvals/nope", None, 404),
        ("POST", "/api/approvals/nope/decision", b"true", 404),
        ("POST", "/api/approvals/nope/decision", b"{", 422),
        ("POST", "/api/approvals/nope/settle", b'{"outcome": "maybe"}', 422),
    ],
)
def test_an_error_is_one_line_of_detail(client, method, path, body, status):
    reply = client.http.request(method, path, content=body, headers={"content-type": "application/json"})
    assert (reply.status_code, type(reply.json()["detail"])) == (status, str)


def test_the_routes_are_in_the_openapi_document(client):
    assert {"/api/approvals", "/api/audit", "/threads"} <= client.http.get("/openapi.json").json()[
        "paths"
    ].keys()


@pytest.mark.parametrize("path", ["/threads", "/api/approvals/x/decision"])
def test_a_body_over_2_mb_is_refused_whether_or_not_it_states_its_length(client, path):
    body = b" " * (2 * 2**20 + 1)
    assert client.http.post(path, content=body).status_code == 413
    assert client.http.post(path, content=iter([body])).status_code == 413


def test_the_dev_servers_unauthenticated_routes_are_closed(client):
    thread = client.sdk.threads.create()["thread_id"]
    assert client.http.post("/internal/truncate").status_code == 404
    for path in (f"/internal/debug/thread/{thread}", "/deploy", "/ui/agent"):
        assert client.http.get(path).json() == {"detail": "This route is closed."}
    assert client.http.get(f"/threads/{thread}").status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"host": "127.0.0.1.rebound.example"},
        {"origin": "https://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"x-forwarded-for": "203.0.113.7"},
    ],
    ids=str,
)
def test_other_hosts_and_origins_are_refused(client, headers):
    for path in ("/api/approvals", f"/threads/{uuid4()}"):
        reply = client.http.get(path, headers=headers)
        assert reply.status_code == 403 and "access-control-allow-origin" not in reply.headers


def test_studio_and_the_servers_own_pages_are_served(server, client):
    studio = {"origin": "https://smith.langchain.com", "x-auth-scheme": "langsmith"}
    preflight = client.http.options("/threads", headers={**studio, "access-control-request-method": "POST"})
    assert preflight.status_code == 200 and "access-control-allow-origin" in preflight.headers
    assert client.http.post("/threads/search", json={}, headers=studio).status_code == 200
    assert client.http.get("/api/approvals", headers={"origin": server.url}).status_code == 200


def test_studio_gets_a_small_graph_and_a_form_for_the_context(client):
    assistant = client.sdk.assistants.search(graph_id="agent")[0]["assistant_id"]
    nodes = {node["id"] for node in client.sdk.assistants.get_graph(assistant)["nodes"]}
    assert nodes == {"__start__", "model", "tools", "__end__"}
    schemas = client.sdk.assistants.get_schemas(assistant)
    assert set(schemas["context_schema"]["properties"]) == {"model", "system_prompt"}
    assert set(schemas["input_schema"]["properties"]) == {"messages"}


def test_openapi_describes_every_reply_of_signoffs_and_its_errors(client):
    document = client.http.get("/openapi.json").json()
    replies = [
        reply["content"]["application/json"]["schema"]
        for path, methods in document["paths"].items()
        for operation in methods.values()
        for reply in operation["responses"].values()
        if path.startswith("/api/") and "application/json" in reply.get("content", {})
    ]
    assert len(replies) > 10 and all("$ref" in schema for schema in replies)
    schemas = document["components"]["schemas"]
    assert "stale_revision" in str(schemas["Refusal"])
    assert all(field["description"] for field in schemas["RequestView"]["properties"].values())
    thread, [interrupt] = client.ask("publish_post title=Typed content=C")
    assert interrupt["value"].keys() <= schemas["ShownRequest"]["properties"].keys()
    assert client.requests(thread_id=thread)[0].keys() == set(schemas["RequestView"]["required"])


def test_a_refusal_has_a_code_that_says_which_kind_it_is(client):
    _, [interrupt] = client.ask("publish_post title=Coded content=C")
    tries = ["ok", {**REJECT, "revision": 9}, REJECT, REJECT]
    codes = [client.decide(interrupt["value"]["request_id"], answer).json().get("code") for answer in tries]
    assert codes == ["invalid", "stale_revision", None, "not_pending"]
