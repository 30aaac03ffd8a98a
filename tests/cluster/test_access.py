"""Who gets in, and who may decide."""

import re
from uuid import uuid4

import pytest

from tests.harness import APPROVE
from tests.harness.cluster import mail, request_id

pytestmark = pytest.mark.cluster


def routes(client):
    paths = client.http.get("/openapi.json").raise_for_status().json()["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


def test_a_reviewer_decides_a_request_of_someone_elses(cluster, ann, bob):
    thread, [interrupt] = ann[0].ask("publish_post title=Hello content=World")
    assert ann[1].resume(thread, APPROVE) == 403  # her own
    assert bob[1].resume(thread, APPROVE) == 403  # not his thread: he is pointed to the route
    assert [request["id"] for request in bob[1].requests(thread_id=thread)] == [request_id(interrupt)]

    assert bob[1].decide(request_id(interrupt), APPROVE).status_code == 200
    ann[0].answer(thread)
    request = ann[0].request(request_id(interrupt))
    assert request["status"] == "done"
    assert request["requester"].startswith("ann-")  # the worker was told who she is
    assert [decision["by"][:4] for decision in request["decisions"]] == ["bob-"]


def test_every_listed_route_needs_a_token(cluster, ann):
    listed = routes(ann[0])
    assert {("POST", "/threads/{thread_id}/commands"), ("GET", "/api/metrics")} <= set(listed)
    for nobody in (cluster.a.client(), cluster.b.client("not-a-token")):
        unguarded = {
            path
            for method, path in [*listed, ("GET", "/openapi.json"), ("GET", "/docs")]
            if nobody.http.request(method, re.sub(r"{.*?}", str(uuid4()), path), json={}).status_code != 401
        }
        assert unguarded - {"/signin"} == {"/api/health"}


def test_strangers_see_nothing_and_change_nothing(cluster, ann):
    thread, [interrupt] = ann[0].ask(mail("private-matter"))
    _, eve = cluster.add_user(f"eve-{uuid4().hex[:8]}")
    before = ann[0].sdk.threads.get_state(thread)
    names = {
        "thread_id": thread,
        "id": request_id(interrupt),
        "run_id": ann[0].sdk.runs.list(thread)[0]["run_id"],
        "checkpoint_id": before["checkpoint"]["checkpoint_id"],
    }
    resume = {"assistant_id": "agent", "command": {"resume": APPROVE}}
    bodies = [{}, APPROVE, resume, {"assistant_id": "agent", "input": {}}, {"values": {"messages": []}}]

    for method, path in routes(eve):
        theirs = "{thread_id}" in path or "{id}" in path
        url = re.sub(r"{(.*?)}", lambda name: names.get(name[1], str(uuid4())), path)
        for body in bodies if theirs and method == "POST" else [{}]:
            reply = eve.http.request(method, url, json=body)
            assert "private-matter" not in reply.text, (method, path)
            empty_page = path.startswith("/inbox") or reply.text == "[]"
            assert not theirs or reply.status_code >= 400 or empty_page, (method, path, reply.text)

    assert thread not in {row["thread_id"] for row in eve.sdk.threads.search()}
    assert eve.requests() == []
    assert ann[0].sdk.threads.get_state(thread) == before
    assert ann[0].request(request_id(interrupt))["status"] == "pending"


def test_the_route_that_skips_auth_is_off_and_so_are_crons_and_the_store(cluster, ann):
    thread, [interrupt] = ann[0].ask(mail("commands"))
    command = {
        "id": 1,
        "method": "input.respond",
        "params": {"interrupt_id": interrupt["id"], "response": True},
    }
    assert ann[1].http.post(f"/threads/{thread}/commands", json=command).status_code == 503
    cron = {"assistant_id": "agent", "schedule": "* * * * *", "input": {}}
    assert ann[1].http.post(f"/threads/{thread}/runs/crons", json=cron).status_code == 403
    item = {"namespace": ["a"], "key": "k", "value": {}}
    assert ann[1].http.put("/store/items", json=item).status_code == 403
    assert ann[0].request(request_id(interrupt))["status"] == "pending"


def test_delete_conversation_deletes_only_the_requesters_own(ann, bob):
    (own, _), (others, _) = ann[0].ask("mine"), bob[0].ask("his")
    thread, [interrupt] = ann[0].ask(
        "\n".join(f"delete_conversation conversation_id={t}" for t in (own, others))
    )
    assert interrupt["value"]["facts"]["title"] == "mine"
    assert bob[1].decide(request_id(interrupt), APPROVE).status_code == 200
    assert "no such conversation" in ann[0].answer(thread)
    assert ann[0].http.get(f"/threads/{own}").status_code == 404
    assert bob[0].http.get(f"/threads/{others}").status_code == 200
