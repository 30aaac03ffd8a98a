"""Requests one by one, and the bodies that Agent Chat UI (fdc87e6) and Agent Inbox (f38301b) send."""

from uuid import uuid4

import pytest

from tests.browser.team import held, mail, unique
from tests.harness import APPROVE, Server, until

ONE_BY_ONE = {"configurable": {"signoff_one_by_one": True}}
UI_APPROVE = {"resume": {"decisions": [{"type": "approve"}]}}


@pytest.fixture
def me(server):
    return server.client()


def chat_ui(me, thread, command=None, messages=None):
    body = {
        "input": {"messages": messages} if messages else {},
        "command": command,
        "stream_mode": ["messages-tuple", "values", "custom"],
        "assistant_id": "agent",
        "checkpoint": {
            "checkpoint_id": me.sdk.threads.get_state(thread)["checkpoint"]["checkpoint_id"],
            "checkpoint_ns": "",
        },
        "on_disconnect": "cancel",
    }
    return me.http.post(
        f"/threads/{thread}/runs/stream", json={k: v for k, v in body.items() if v is not None}
    )


def agent_inbox(me, thread, kind, args):
    body = {"command": {"resume": [{"type": kind, "args": args}]}, "stream_mode": "events"}
    return me.http.post(f"/threads/{thread}/runs/stream", json={**body, "assistant_id": "agent"})


def ui_edit(name, args):
    return {"resume": {"decisions": [{"type": "edit", "edited_action": {"name": name, "args": args}}]}}


def showing(me, thread):
    """The one interrupt. Agent Chat UI offers those of finished tasks too, so there must be none."""
    [interrupt] = [i for task in me.sdk.threads.get_state(thread)["tasks"] for i in task["interrupts"]]
    return {**interrupt["value"], "id": interrupt["id"]}


def in_line(me, count, **run):
    thread, _ = me.ask("\n".join(mail(unique()) for _ in range(count)), **run)
    return thread


def next_after(me, thread, shown):
    until(lambda: showing(me, thread)["id"] != shown["id"] and me.sdk.threads.get(thread)["status"] != "busy")
    return showing(me, thread)


def sent(server, shown):
    return [message.get_content().strip() for message in server.mails(shown["args"]["subject"])]


def test_chat_ui_approves_edits_and_rejects_one_by_one(server, me):
    thread = in_line(me, 3, config=ONE_BY_ONE)
    assert len(me.requests(thread_id=thread, status="pending")) == 3
    first = showing(me, thread)
    chat_ui(me, thread, UI_APPROVE).raise_for_status()
    assert sent(server, first) == ["Hello"]
    second = showing(me, thread)
    assert me.resume(thread, {first["id"]: APPROVE}) == 409
    chat_ui(me, thread, ui_edit("send_email", {**second["args"], "body": "Edited"})).raise_for_status()
    third = showing(me, thread)
    assert me.resume(thread, {second["id"]: APPROVE}) == 409
    chat_ui(me, thread, {"resume": {"decisions": [{"type": "reject", "message": "No"}]}}).raise_for_status()
    me.answer(thread)
    assert [sent(server, shown) for shown in (first, second, third)] == [["Hello"], ["Edited"], []]
    assert [message["type"] for message in me.messages(thread)] == ["human", "ai", *["tool"] * 3, "ai"]


def test_agent_inbox_accepts_edits_and_responds_one_by_one(server, me):
    thread = in_line(me, 3, config=ONE_BY_ONE)
    first = showing(me, thread)
    agent_inbox(me, thread, "accept", {"action": "send_email", "args": first["args"]}).raise_for_status()
    second = showing(me, thread)
    agent_inbox(me, thread, "edit", {"action": "send_email", "args": {**second["args"], "body": "Edited"}})
    third = showing(me, thread)
    agent_inbox(me, thread, "response", "Later")
    assert "Later" in me.answer(thread)
    assert [sent(server, shown) for shown in (first, second, third)] == [["Hello"], ["Edited"], []]


def test_request_that_waits_unseen_runs_once_it_is_approved_in_the_inbox_and_the_thread_rests(server, me):
    thread = in_line(me, 3, config=ONE_BY_ONE)
    first = showing(me, thread)
    unseen = next(r for r in me.requests(thread_id=thread) if r["id"] != first["request_id"])
    me.decide(unseen["id"], APPROVE)
    me.reaches(unseen["id"], "done")
    until(lambda: server.query("SELECT 1 FROM signoff_threads WHERE id = :id AND wake_at IS NULL", id=thread))
    assert showing(me, thread)["request_id"] == first["request_id"]
    assert (sent(server, unseen), len(me.sdk.runs.list(thread))) == (["Hello"], 2)


def test_client_that_still_shows_a_request_decided_elsewhere_approves_no_other(server, me):
    thread = in_line(me, 2, config=ONE_BY_ONE)
    me.decide((first := showing(me, thread))["request_id"], APPROVE)
    second = next_after(me, thread, first)
    assert [chat_ui(me, thread, UI_APPROVE).status_code for _ in range(2)] == [409, 409]
    assert (
        agent_inbox(me, thread, "accept", {"action": "send_email", "args": first["args"]}).status_code == 422
    )
    assert not sent(server, second)
    agent_inbox(me, thread, "accept", {"action": "send_email", "args": second["args"]}).raise_for_status()
    assert sent(server, second) == ["Hello"]


def test_new_message_keeps_the_result_of_the_call_that_ran_and_cancels_the_rest(server, me):
    thread = in_line(me, 2, config=ONE_BY_ONE)
    first = showing(me, thread)
    me.resume(thread, APPROVE)
    assert not me.ask("Hello", thread)[1]
    results = [m["status"] for m in me.messages(thread) if m["type"] == "tool"]
    assert (sorted(results), sent(server, first)) == (["error", "success"], ["Hello"])


def test_option_that_is_no_boolean_is_refused(me):
    thread = me.sdk.threads.create()["thread_id"]
    body = {"assistant_id": "agent", "input": {}, "config": {"configurable": {"signoff_one_by_one": "maybe"}}}
    assert me.http.post(f"/threads/{thread}/runs/wait", json=body).status_code == 422


PROJECT = '''
from langchain.agents import create_agent
from agent.offline import OfflineModel
from signoff.langgraph import SignoffMiddleware

def pay(to: str) -> str:
    """Pay."""
    with open("paid", "a") as file:
        print(to, file=file)
    return "Paid."

clerk = create_agent(OfflineModel(), [pay], middleware=[SignoffMiddleware()])

def delegate(to: str) -> str:
    """Have the clerk pay."""
    return clerk.invoke({"messages": [("user", f"pay to={to}")]})["messages"][-1].text

graph = create_agent(OfflineModel(), [pay, delegate], middleware=[SignoffMiddleware()])
'''


def test_setting_is_the_default_in_any_graph_and_holds_through_sub_agents_and_a_kill(tmp_path):
    (tmp_path / "project.py").write_text(PROJECT)
    server = Server(tmp_path, '[[rule]]\ntool = "delegate"\neffect = "allow"', SIGNOFF_ONE_BY_ONE="true")
    server.config["graphs"] = {"agent": "project:graph"}
    with server:
        me = server.client()
        assert (
            len(me.ask("pay to=x\npay to=y", config={"configurable": {"signoff_one_by_one": False}})[1]) == 2
        )
        thread, [_] = me.ask("pay to=a\ndelegate to=b\ndelegate to=c")
        assert me.resume(thread, APPROVE) == 200
        server.restart()
        until(
            lambda: server.query("SELECT 1 FROM signoff_threads WHERE id = :t AND wake_at IS NULL", t=thread)
        )
        for _ in range(2):
            assert me.request(showing(me, thread)["request_id"])["status"] == "pending"
            assert me.resume(thread, APPROVE) == 200
        me.answer(thread)
        assert sorted((tmp_path / "paid").read_text().split()) == ["a", "b", "c"]


def test_question_is_answered_by_filling_in_its_form(me):
    thread, _ = me.ask('ask_human question="How many?" answer_type=number')
    shown = showing(me, thread)
    assert "edit" in shown["review_configs"][0]["allowed_decisions"]
    assert shown["action_requests"][0]["args"] == {**shown["args"], "answer": ""}
    form = {key: str(value) for key, value in shown["action_requests"][0]["args"].items()}  # as it sends them
    for wrong in (form, {**form, "answer": "many"}, {"question": "Other?", "answer": "3"}):
        assert chat_ui(me, thread, ui_edit("ask_human", wrong)).status_code == 422
    chat_ui(me, thread, ui_edit("ask_human", {**form, "answer": "3"})).raise_for_status()
    assert me.answer(thread) == "3"


def test_mark_as_resolved_in_chat_ui_withdraws_what_is_pending(me):
    thread = in_line(me, 2)
    chat_ui(me, thread, {"goto": "__end__"}).raise_for_status()
    assert me.answer(thread).count("local withdrew") == 2
    assert [request["status"] for request in me.requests(thread_id=thread)] == ["cancelled"] * 2


def test_mark_as_resolved_in_agent_inbox_cancels_what_is_pending(me):
    thread = in_line(me, 2, config=ONE_BY_ONE)
    me.http.post(f"/threads/{thread}/state", json={"values": None, "as_node": "__end__"}).raise_for_status()
    for request in me.requests(thread_id=thread):
        me.reaches(request["id"], "cancelled")


def test_success_that_chat_ui_invents_for_a_waiting_call_reaches_neither_model_nor_ledger(me):
    thread, request = held(me, mail(unique()))
    invented = {
        "type": "tool",
        "tool_call_id": me.request(request)["tool_call_id"],
        "id": f"do-not-render-{uuid4()}",
        "name": "send_email",
        "content": "Successfully handled tool call.",
    }
    chat_ui(me, thread, messages=[invented, {"type": "human", "content": [{"type": "text", "text": "Hi"}]}])
    assert me.request(request)["status"] == "cancelled"
    [result] = (message["content"] for message in me.messages(thread) if message["type"] == "tool")
    assert "cancelled and not run" in result
