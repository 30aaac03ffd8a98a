"""HTTP callers on a LangGraph server, and what time does to their calls."""

import pytest

from signoff import Signoff
from signoff.core import caller_tool
from signoff.core.opening import Submission
from signoff.core.request import LOCAL, Origin
from signoff.ledger.ledger import Answer
from tests.callers.steps import act, post, submit
from tests.harness import APPROVE, Server, edit, until
from tests.harness.receiver import SECRET, Receiver
from tests.inprocess import claim

MAIL = "send_email to=ann@example.com subject={} body=Hello"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Receiver() as receiver:
        hooks = {"SIGNOFF_WEBHOOK_URLS": f"{receiver.url}/hunter2", "SIGNOFF_WEBHOOK_SECRET": SECRET}
        with Server(tmp_path_factory.mktemp("served"), clocked=True, SIGNOFF_LEASE=7200, **hooks) as server:
            server.receiver = receiver
            yield server


def test_a_caller_can_neither_run_a_graphs_call_nor_enter_its_conversation(served):
    me = served.client()
    thread, [asked] = me.ask(MAIL.format("theirs"))
    theirs = {"id": asked["value"]["request_id"]}
    assert post(me, "send_email", asked["value"]["args"]).status_code == 403
    assert act(me, theirs, "claim").status_code == 403

    mine = submit(me, conversation=thread)
    assert [request["id"] for request in me.requests(thread_id=thread)] == [theirs["id"]]
    assert me.resume(thread, APPROVE) == 200
    assert len(served.mails("theirs")) == 1
    me.sdk.threads.delete(thread)
    assert me.http.get(f"/api/approvals/{mine['id']}?wait=0.2").json()["status"] == "pending"

    until(lambda: "done" in [event["event"] for event in served.receiver.events])
    assert "hunter2" not in served.log.read_text()


def test_a_call_that_is_renewed_for_ever_or_never_claimed_comes_to_an_end(served):
    me = served.client()
    endless, forgotten = submit(me), submit(me)
    for request in (endless, forgotten):
        me.decide(request["id"], APPROVE).raise_for_status()
    claim = act(me, endless, "claim").json()["claim"]
    served.advance(3500)
    assert act(me, endless, "renew", claim=claim).status_code == 200
    served.advance(200)
    assert act(me, endless, "renew", claim=claim).status_code == 409
    assert "SIGNOFF_TOOL_TIMEOUT" in me.reaches(endless["id"], "unknown")["result"]

    assert me.request(forgotten["id"])["status"] == "approved"
    served.advance(7 * 86400)
    assert act(me, forgotten, "claim").status_code == 409
    assert "did not claim" in me.reaches(forgotten["id"], "cancelled")["result"]


def test_a_tool_that_comes_later_under_the_same_name_is_not_matched_to_the_call(policy):
    from agent.tools.orders import refund_order

    policy("")
    signoff = Signoff()
    call = caller_tool.describe("refund_order", {"cents": 5}, None, idempotent=False)
    signoff.ledger.open(Submission("a" * 32, "local", call, Origin(via="http")))
    signoff.tools.search_with(lambda graph, build: [refund_order.spec.within(signoff)])
    [request] = signoff.ledger.decide(LOCAL, [Answer("a" * 32, edit("refund_order", cents=4))], "test")
    claimed = signoff.ledger.start(request.id, claim(request, "token"))
    assert (claimed.status, claimed.call.args, claimed.call.facts) == ("running", {"cents": 4}, {})


def test_the_tools_of_a_factory_that_cannot_be_built_keep_their_names():
    from agent.tools.orders import refund_order

    signoff = Signoff()
    signoff.tools.search_with(lambda graph, build: [] if build else [refund_order.spec.within(signoff)])
    assert signoff.tools.owns("Refund_Order") and not signoff.tools.owns("pay")
