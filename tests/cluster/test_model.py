"""Conversations of several steps, with the real `ChatOpenAI` and a scripted endpoint."""

import json
import threading
from http.server import ThreadingHTTPServer

import pytest

from tests.harness import until
from tests.harness.cluster import Cluster, request_id
from tests.test_models import Provider

pytestmark = pytest.mark.cluster

POLICY = '[[rule]]\ntool = "send_email"\neffect = "ask"\nself_approval = true\n'


def send(subject):
    return [(subject, "send_email", json.dumps({"to": "a@example.com", "subject": subject, "body": "Hi"}))]


@pytest.fixture(scope="module")
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.script, server.seen = [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def running(tmp_path_factory, postgres, provider):
    url = f"http://127.0.0.1:{provider.server_port}/v1"
    with Cluster(tmp_path_factory.mktemp("model"), postgres, POLICY, OPENAI_BASE_URL=url) as cluster:
        yield cluster


def test_the_chat_routes_show_a_follow_up_and_keep_the_context(cluster, provider, ann):
    provider.script, provider.seen = [send("one"), send("two")], []
    prompt = {"prompt": "Write twice.", "model": "large", "system_prompt": "Be brief."}
    reply = ann[0].http.post("/api/chat/approval", json=prompt).json()
    for client, subject, approved in [(ann[1], "one", True), (ann[0], "two", False)]:
        assert [interrupt["args"]["subject"] for interrupt in reply["interrupts"]] == [subject]
        answer = {"thread_id": reply["thread_id"], "approved": approved}
        reply = client.http.post("/api/chat/approval/resume", json=answer).json()
    assert (reply["success"], reply["needs_approval"], reply["content"]) == (True, False, "All done.")
    assert (len(cluster.mails("one")), len(cluster.mails("two"))) == (1, 0)
    sent = [(body["model"], body["messages"][0]["content"]) for body in provider.seen]
    assert sent == [("large", "Be brief.")] * 3


def test_a_model_failure_names_the_setting_and_the_thread_can_be_retried(provider, ann):
    provider.script = [401]
    reply = ann[0].http.post("/api/chat/approval", json={"prompt": "Hello"})
    assert reply.status_code == 502
    assert "OPENAI_API_KEY" in reply.json()["detail"]
    ann[1].sdk.runs.wait(reply.json()["thread_id"], "agent")
    assert ann[0].answer(reply.json()["thread_id"]) == "All done."


def test_a_bare_approval_whose_run_is_killed_does_not_approve_the_next_call(cluster, provider, ann):
    hang = threading.Event()
    provider.script = [send("seen"), hang, send("unseen")]
    thread, _ = ann[0].ask("Write twice.")
    cluster.b.kill()  # so that the other has the run
    ann[0].sdk.runs.create(thread, "agent", command={"resume": "approve"})
    until(lambda: len(provider.script) == 1, what="the model to be asked for the next step")
    cluster.a.kill()
    hang.set()
    cluster.b.start()

    until(lambda: ann[1].sdk.threads.get(thread)["status"] == "interrupted", 120, "the run to start again")
    [interrupt] = ann[1].interrupts(thread)
    request = ann[1].request(request_id(interrupt))
    assert (request["args"]["subject"], request["status"], request["decisions"]) == ("unseen", "pending", [])
    assert (len(cluster.mails("seen")), len(cluster.mails("unseen"))) == (1, 0)
