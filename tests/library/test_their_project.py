"""The three lines, in a project with graphs, a login, a store and an app of its own."""

import json
from types import SimpleNamespace

import pytest

from tests.harness import APPROVE, edit, until
from tests.library.project import effects, held, refund, serve
from tests.scripted import call


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    config = {
        "http": {"app": "./src/agent/webapp.py:app"},
        "checkpointer": {"path": "signoff.checkpoints.checkpointer"},
    }
    with serve(tmp_path_factory.mktemp("shop"), **config) as server:
        people = {
            name: server.client(f"{name}-key", "support") for name in ("ann", "bob", "cat", "rita", "root")
        }
        yield SimpleNamespace(server=server, nobody=server.client(), **people)


def test_the_wrong_people_are_refused_and_the_right_ones_approval_runs_the_call_as_its_requester(shop):
    thread, id = held(shop.ann, refund("o-1"), context={"tenant": "a"})
    refusals = [who.decide(id, APPROVE) for who in (shop.nobody, shop.ann, shop.root, shop.bob)]
    assert [(reply.status_code, reply.json()["code"]) for reply in refusals] == [
        (401, "unauthenticated"),
        (403, "own_request"),
        (403, "needs_role"),
        (404, "not_found"),
    ]
    assert [who.resume(thread, APPROVE) for who in (shop.ann, shop.bob, shop.rita)] == [403, 404, 403]
    assert (effects(shop.server, "o-1"), shop.ann.request(id)["decisions"]) == ([], [])

    shop.rita.decide(id, APPROVE).raise_for_status()

    assert shop.ann.answer(thread) == "Refunded 5."
    ran = {"order": "o-1", "amount": 5, "user": "Ann", "org": "acme", "tenants": ["a", "a"]}
    assert effects(shop.server, "o-1") == [ran]
    assert shop.ann.sdk.store.get_item(["refunds"], "o-1")["value"] == {"amount": 5}


def test_a_colleague_who_shares_the_thread_resumes_it_and_changes_neither_its_user_nor_its_tenant(shop):
    thread, id = held(shop.ann, refund("shared"), config={"configurable": {"tenant": "a"}})
    assert shop.cat.resume(thread, APPROVE, context={"tenant": "b"}) == 200
    [ran] = effects(shop.server, "shared")
    assert (ran["user"], ran["tenants"], shop.ann.request(id)["approvers"]) == ("Ann", ["a", "a"], ["Cat"])


def test_a_colleague_who_adds_a_call_to_the_thread_is_its_requester(shop):
    thread, _ = held(shop.ann, refund("hers"))
    added = {"role": "ai", "content": "", "tool_calls": [call("refund", "added", order="cats", amount=9)]}
    shop.cat.sdk.threads.update_state(thread, {"messages": [added]}, as_node="model")
    shop.cat.sdk.runs.wait(thread, "support")
    [request] = [r for r in shop.cat.requests(thread_id=thread) if r["args"]["order"] == "cats"]
    assert (request["requester"], shop.cat.decide(request["id"], APPROVE).status_code) == ("Cat", 403)


def test_a_runs_settings_are_never_shown_and_go_when_its_request_has_ended(shop):
    thread, id = held(shop.ann, refund("secret"), context={"tenant": "hunter2"})
    kept = "SELECT data FROM signoff_run_settings WHERE request_id = :id"
    assert "hunter2" in str(shop.server.query(kept, id=id))
    shown = [shop.rita.request(id), shop.rita.events(id), shop.rita.http.get(f"/inbox/{id}").text]
    assert "hunter2" not in json.dumps(shown)
    shop.rita.decide(id, "reject")
    shop.ann.answer(thread)
    until(lambda: not shop.server.query(kept, id=id))


def test_the_dev_servers_pass_for_studio_opens_no_inbox_and_holds_no_role(shop):
    studio = shop.server.client(graph="support")
    studio.http.headers["x-auth-scheme"] = "langsmith"
    thread, id = held(studio, refund("studio"))
    assert [studio.http.get(path).status_code for path in ("/api/approvals", "/inbox")] == [401, 401]
    assert (studio.resume(thread, APPROVE), studio.decide(id, APPROVE).status_code) == (403, 401)
    assert studio.http.post("/internal/truncate").status_code == 404


def test_the_pages_take_a_token_of_the_projects_login(shop):
    thread, id = held(shop.ann, refund("page"))
    browser = shop.server.client().http
    assert browser.get(f"/inbox/{id}", headers={"accept": "text/html"}).status_code == 303
    assert [browser.post("/signin", data={"token": t}).status_code for t in ("x", "rita-key")] == [401, 303]
    assert "Asked by Ann" in browser.get(f"/inbox/{id}?requester=Ann").text
    decision = f"/api/approvals/{id}/decision"
    assert browser.post(decision, json=APPROVE).status_code == 403
    assert browser.post(decision, json=APPROVE, headers={"x-signoff-page": "1"}).status_code == 200
    assert shop.ann.answer(thread) == "Refunded 5."
    assert browser.post("/threads/search", json={}).status_code == 401  # the cookie opens only the pages


def test_the_chat_talks_to_any_graph_within_the_projects_handlers(shop):
    def say(who, prompt, **more):
        return who.http.post("/api/chat/approval", json={"prompt": prompt, **more})

    reply = say(shop.ann, refund("chat")).json()
    assert reply["waiting_for_others"] and reply["interrupts"][0]["args"]["order"] == "chat"
    assert say(shop.rita, "Hello", conversation_id=reply["thread_id"]).status_code == 404
    assert say(shop.ann, "Hello", graph_id="survey").json()["interrupts"][0]["value"] == "Name?"
    assert say(shop.ann, "Hello", graph_id="agent").status_code == 422


def test_the_projects_own_routes_handlers_and_interrupts_work_as_before(shop):
    http = shop.nobody.http
    assert http.get("/api/hello", headers={"origin": "https://shop.example"}).json() == "Hello"
    assert http.get("/api/hello?fail=true").text == "Oops: tea"
    assert shop.ann.http.post("/runs/crons/search", json={}).status_code == 403
    assert {"/api/hello", "/api/approvals"} <= shop.ann.http.get("/openapi.json").json()["paths"].keys()

    asker = shop.server.client("ann-key", "survey")
    thread, _ = asker.ask("Hello")
    assert shop.rita.http.get(f"/threads/{thread}").status_code == 404
    command = {"resume": "Ann", "update": {"messages": [{"role": "user", "content": "More"}]}}
    assert asker.sdk.runs.wait(thread, "survey", command=command)["messages"][-1]["content"] == "Hello, Ann."


def test_a_run_that_the_projects_own_code_starts_waits_and_is_woken(shop):
    shop.nobody.http.post("/webhook?order=hook").raise_for_status()
    [request] = shop.rita.requests(requester="system")
    shop.rita.decide(request["id"], APPROVE).raise_for_status()
    shop.rita.reaches(request["id"], "done")
    assert len(effects(shop.server, "hook")) == 1


def test_a_new_message_gives_the_middlewares_abandoned_call_its_tool_message(shop):
    asker = shop.server.client("ann-key", "billing")
    thread, id = held(asker, 'refund {"invoice": "left", "cents": 1}')
    asker.ask("Never mind.", thread)
    assert [message["type"] for message in asker.messages(thread)] == ["human", "ai", "tool", "human", "ai"]
    assert (asker.request(id)["status"], effects(shop.server, "left")) == ("cancelled", [])


def test_after_a_kill_each_graphs_own_tool_checks_the_edit_and_runs_with_the_first_runs_config(shop):
    asker = shop.server.client("ann-key", "billing")
    invoice = held(
        asker, 'refund {"invoice": "i-1", "cents": 1}', config={"configurable": {"currency": "EUR"}}
    )
    order = held(shop.ann, refund("killed"), context={"tenant": "a"})
    shop.server.kill()
    for rows in (shop.server.folder / ".langgraph_api").glob("*ops*"):
        rows.unlink()  # as if it had not saved them yet
    shop.server.start()

    assert shop.rita.decide(invoice[1], edit("refund", amount=7)).status_code == 422
    shop.rita.decide(invoice[1], edit("refund", cents=7)).raise_for_status()
    shop.rita.decide(order[1], edit("refund", amount=7)).raise_for_status()

    assert "Refunded 7 cents." in asker.answer(invoice[0]) and "Refunded 7." in shop.ann.answer(order[0])
    assert effects(shop.server, "i-1") == [{"order": "i-1", "cents": 7, "currency": "EUR"}]
    assert [(ran["org"], ran["tenants"]) for ran in effects(shop.server, "killed")] == [("acme", ["a", "a"])]
    assert shop.rita.http.get(f"/threads/{order[0]}").status_code == 404


FASTAPI_LOGIN = """
from typing import Annotated
from fastapi import Depends, Header
from langgraph_sdk import Auth
from signoff.server.auth import protect

auth = Auth()

async def api_key(x_api_key: Annotated[str, Header()] = ""):
    if x_api_key not in ("ann", "fay"):
        raise Auth.exceptions.HTTPException(401)
    return x_api_key

@auth.authenticate
async def authenticate(key: Annotated[str, Depends(api_key)]):
    return {"identity": key, "org": "acme", "groups": ["reviewer"] * (key == "fay")}

auth = protect(auth, roles=lambda user: user.groups, header="X-Api-Key")
"""


def test_a_starlette_app_and_a_login_with_dependencies_its_own_header_and_its_own_roles(tmp_path):
    server = serve(tmp_path, http={"app": "./src/agent/plainapp.py:app"}, auth={"path": "./login.py:auth"})
    (tmp_path / "login.py").write_text(FASTAPI_LOGIN)
    with server:
        ann = server.client(graph="support")
        ann.http.headers["x-api-key"] = "ann"
        thread, id = held(ann, refund("o-1"))
        assert (ann.http.get("/api/hello").json(), ann.decide(id, APPROVE).status_code) == ("Hello", 403)
        approved = server.cli("approve", id, SIGNOFF_TOKEN="fay")
        assert approved.returncode == 0, approved.stderr
        assert (ann.answer(thread), len(effects(server, "o-1"))) == ("Refunded 5.", 1)


def test_a_call_that_paused_before_the_other_lines_were_added_is_woken_by_the_inbox(tmp_path):
    saver = {"path": "signoff.checkpoints.checkpointer"}
    with serve(tmp_path, without=["http", "auth"], checkpointer=saver) as server:
        thread, id = held(server.client(graph="support"), refund("early"))
        server.stop()
        server.config |= {
            "auth": {"path": "signoff.server.auth:auth"},
            "http": {"app": "signoff.server.app:app"},
        }
        server.start()
        server.client().decide(id, APPROVE).raise_for_status()
        assert (server.client().answer(thread), len(effects(server, "early"))) == ("Refunded 5.", 1)
