"""Resuming through langgraph-sdk, against a real `langgraph dev`."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import httpx
import pytest

from tests.harness import APPROVE, REJECT, ROOT, Server, clean_env, edit, free_port, until, warm


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """These main flows run with the dev server's queue as it comes, which all other tests have woken."""
    with Server(tmp_path_factory.mktemp("server"), SIGNOFF_WAKE_QUEUE="false") as running:
        yield running


@pytest.fixture
def client(server):
    return server.client()


@pytest.fixture
def subject():
    return uuid4().hex


def mail(subject):
    return f"send_email to=ada@example.com subject={subject} body=你好"


def request_id(interrupt):
    return interrupt["value"]["request_id"]


def test_a_run_streams_its_interrupt_and_after_approval_its_tokens(server, client, subject):
    thread = client.sdk.threads.create()["thread_id"]
    parts = client.sdk.runs.stream(thread, "agent", input={"messages": mail(subject)}, stream_mode="updates")
    [pending] = [i for part in parts for i in (part.data or {}).get("__interrupt__", ())]
    assert pending["response_schema"]["properties"]["type"]["enum"] == pending["value"]["allowed_decisions"]
    assert pending["value"]["action_requests"][0]["args"] == pending["value"]["args"]
    assert server.mails(subject) == []
    command = {"resume": {pending["id"]: APPROVE}}
    parts = client.sdk.runs.stream(thread, "agent", command=command, stream_mode="messages-tuple")
    tokens = [p.data[0]["content"] for p in parts if p.event == "messages" and p.data[0]["type"] != "tool"]
    assert len(tokens) > 2 and subject in "".join(tokens)
    assert len(server.mails(subject)) == 1
    events = [event["event"] for event in client.events(request_id(pending))]
    assert events == ["opened", "decided", "approved", "running", "done"]


def test_three_calls_all_show_and_each_answer_reaches_its_own_call_once(server, client, subject):
    thread, showing = client.ask("\n".join(mail(f"{subject}{n}") for n in range(3)))
    assert len(showing) == 3
    assert client.resume(thread, APPROVE) == 409
    for pending in showing:
        answer = REJECT if pending["value"]["args"]["subject"] == f"{subject}1" else APPROVE
        client.sdk.runs.wait(thread, "agent", command={"resume": {pending["id"]: answer}})
    assert [len(server.mails(f"{subject}{n}")) for n in range(3)] == [1, 0, 1]


def test_all_answers_of_one_resume_are_checked_before_any_is_recorded(client, subject):
    thread, (first, second) = client.ask(f"{mail(subject)}\n{mail('other')}")
    assert client.resume(thread, {first["id"]: APPROVE, second["id"]: "ok"}) == 422
    assert client.resume(thread, {first["id"]: APPROVE, second["id"]: {**APPROVE, "revision": 9}}) == 409
    assert client.resume(thread, {first["id"]: APPROVE, uuid4().hex: APPROVE}) == 409
    assert [request["decisions"] for request in client.requests(thread_id=thread)] == [[], []]


def test_bad_answers_get_clear_errors_and_the_good_one_then_works(server, client, subject):
    thread, [pending] = client.ask(mail(subject))
    for bad in (
        None,
        {},
        "ok",
        1,
        {"approved": "false"},
        edit("delete_user"),
        edit("send_email", subject="a\nb"),
    ):
        with pytest.raises(httpx.HTTPStatusError) as refusal:
            client.sdk.runs.wait(thread, "agent", command={"resume": bad})
        assert refusal.value.response.status_code == 422, bad
        assert refusal.value.response.json()["detail"]
    assert client.resume(thread, {uuid4().hex: APPROVE}) == client.resume(thread, {"nope": APPROVE}) == 409
    assert client.sdk.threads.get(thread)["status"] == "interrupted"
    client.sdk.runs.wait(thread, "agent", command={"resume": edit("send_email", body="Edited")})
    assert [sent.get_content().strip() for sent in server.mails(subject)] == ["Edited"]
    assert '"body": "Edited"' in client.answer(thread)
    assert client.request(request_id(pending))["original_args"]["body"] == "你好"


def test_the_commands_route_goes_through_the_door_too(server, client, subject):
    thread, [pending] = client.ask(mail(subject))

    def respond(answer):
        params = {"interrupt_id": pending["id"], "response": answer, "namespace": []}
        command = {"id": 1, "method": "input.respond", "params": params}
        return client.http.post(f"/threads/{thread}/commands", json=command).json()

    assert respond("ok")["type"] == "error"
    assert respond(APPROVE)["type"] == "success"
    assert subject in str(client.answer(thread)) and len(server.mails(subject)) == 1


def test_a_bare_false_rejects(server, client, subject):
    thread, [pending] = client.ask(mail(subject))
    client.sdk.runs.wait(thread, "agent", command={"resume": False})
    assert (client.request(request_id(pending))["status"], server.mails(subject)) == ("rejected", [])


def test_a_second_answer_gets_409_at_any_checkpoint_and_sends_nothing(server, client, subject):
    thread, [pending] = client.ask(mail(subject))
    paused = client.sdk.threads.get_state(thread)["checkpoint"]
    assert client.resume(thread, APPROVE, checkpoint=paused) == 200
    assert client.resume(thread, APPROVE) == client.resume(thread, {pending["id"]: APPROVE}) == 409
    client.ask(mail(f"{subject}-next"), thread)
    assert client.resume(thread, {pending["id"]: APPROVE}) == 409
    assert client.resume(thread, REJECT, checkpoint=paused) == 409
    assert client.resume(thread, APPROVE, checkpoint_id=paused["checkpoint_id"]) == 409
    client.sdk.runs.wait(thread, "agent", checkpoint=paused)  # a fork
    assert (len(server.mails(subject)), server.mails(f"{subject}-next")) == (1, [])


def test_a_resume_queued_before_the_interrupt_exists_gets_409(server, client, subject):
    thread = client.sdk.threads.create()["thread_id"]
    run = client.sdk.runs.create(thread, "agent", input={"messages": mail(subject)}, after_seconds=2)
    assert client.resume(thread, APPROVE) == 409
    client.sdk.runs.join(thread, run["run_id"])
    assert len(client.interrupts(thread)) == 1 and server.mails(subject) == []


def test_the_first_answer_sent_again_or_a_retried_run_does_not_confirm(client):
    thread, [first] = client.ask("delete_user user_id=u-3")
    body = {"assistant_id": "agent", "command": {"resume": APPROVE}}
    run = client.http.post(f"/threads/{thread}/runs", json={**body, "after_seconds": 3}).json()
    assert client.resume(thread, APPROVE) == 409  # the confirm step is not showing yet
    client.sdk.runs.join(thread, run["run_id"])
    assert client.resume(thread, {first["id"]: APPROVE}) == 409
    client.sdk.runs.wait(thread, "agent")
    [second] = client.interrupts(thread)
    assert (second["value"]["revision"], client.request(request_id(first))["status"]) == (2, "pending")
    assert client.resume(thread, {second["id"]: APPROVE}) == 200
    assert "Deleted user u-3" in client.answer(thread)


def test_approve_and_reject_at_the_same_moment_have_one_winner(server, client, subject):
    def race(number):
        thread, [pending] = client.ask(mail(f"{subject}{number}"))
        with ThreadPoolExecutor(2) as pool:
            approve = pool.submit(client.resume, thread, {pending["id"]: APPROVE})
            if number % 2:
                reject = pool.submit(client.resume, thread, {pending["id"]: REJECT})
            else:
                reject = pool.submit(lambda: client.decide(request_id(pending), REJECT).status_code)
        client.answer(thread)
        return approve.result(), reject.result(), len(server.mails(f"{subject}{number}"))

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(race, range(6))) <= {(200, 409, 1), (409, 200, 0)}


def test_a_new_message_cancels_the_request_and_the_chat_goes_on(server, client, subject):
    thread, [pending] = client.ask(mail(subject))
    client.ask("lookup_city_info city=杭州", thread)
    assert "西湖" in client.answer(thread)
    assert [message["type"] for message in client.messages(thread)][:4] == ["human", "ai", "tool", "human"]
    assert client.decide(request_id(pending), APPROVE).status_code == 409
    assert (client.request(request_id(pending))["status"], server.mails(subject)) == ("cancelled", [])


def test_a_decision_by_route_wakes_the_run_by_itself(server, client, subject):
    thread, [pending] = client.ask(mail(subject))
    refused = client.decide(request_id(pending), edit("send_email", to="nobody"))
    assert (refused.status_code, list(refused.json()["fields"])) == (422, ["to"])
    assert client.decide(request_id(pending), "approve").json()["decisions"][0]["by"] == "local"
    assert subject in client.answer(thread)
    assert client.decide(request_id(pending), APPROVE).status_code == 409
    assert len(server.mails(subject)) == 1


@pytest.mark.parametrize("breakpoint", [{"interrupt_before": ["tools"]}, {"interrupt_after": ["model"]}])
def test_going_on_from_a_breakpoint_is_never_an_approval(server, client, subject, breakpoint):
    thread, showing = client.ask(mail(subject), **breakpoint)
    assert (showing, client.sdk.threads.get_state(thread)["next"]) == ([], ["tools"])
    assert client.resume(thread, APPROVE) == 409
    client.sdk.runs.wait(thread, "agent")
    assert len(client.interrupts(thread)) == 1 and server.mails(subject) == []


def test_no_state_edit_or_goto_runs_a_call_that_nobody_approved(server, client, subject):
    thread, [pending] = client.ask(mail("harmless"))
    asked = client.messages(thread)[-1]
    asked["tool_calls"][0]["args"]["subject"] = subject
    command = {"resume": APPROVE, "update": {"messages": [asked]}}
    assert (
        client.http.post(
            f"/threads/{thread}/runs", json={"assistant_id": "agent", "command": command}
        ).status_code
        == 422
    )
    client.sdk.threads.update_state(thread, {"messages": [asked]}, as_node="model")
    client.decide(request_id(pending), APPROVE)
    until(lambda: [i for i in client.interrupts(thread) if i["value"]["args"]["subject"] == subject])
    client.reaches(request_id(pending), "cancelled")
    client.sdk.runs.wait(thread, "agent", command={"goto": {"node": "tools", "input": asked["tool_calls"]}})
    assert client.interrupts(thread) and server.mails(subject) == []


def test_a_copy_of_a_thread_needs_its_own_approval(server, client, subject):
    thread, [pending] = client.ask(mail(subject))
    copy = client.sdk.threads.copy(thread)["thread_id"]
    client.resume(thread, APPROVE)
    client.sdk.runs.wait(copy, "agent")
    [own] = client.interrupts(copy)
    assert request_id(own) != request_id(pending)
    assert len(server.mails(subject)) == 1


def test_deleting_a_conversation_removes_the_thread_and_keeps_its_audit_trail(client, subject):
    doomed, [orphan] = client.ask(mail(subject))
    thread, _ = client.ask(f"delete_conversation conversation_id={doomed}")
    client.resume(thread, APPROVE)
    assert client.http.get(f"/threads/{doomed}").status_code == 404
    client.reaches(request_id(orphan), "cancelled")
    assert [event["event"] for event in client.events(request_id(orphan))] == ["opened", "cancelled"]


def example(env, typed, *prompt):
    command = [warm("python"), ROOT / "examples" / "client.py", *prompt]
    return subprocess.run(command, env=env, input=typed, text=True, capture_output=True, timeout=120)


def test_the_example_client_asks_again_after_a_typo_and_sends_the_edited_mail(server, subject):
    ran = example(server.env, f"aprove\nedit\n\n{subject}\n\n")
    assert ran.returncode == 0 and "Refused" in ran.stdout
    assert [sent["To"] for sent in server.mails(subject)] == ["ada@example.com"]


def test_the_example_client_says_one_line_when_the_server_is_down():
    ran = example(clean_env(SIGNOFF_URL=f"http://127.0.0.1:{free_port()}"), "")
    assert ran.returncode == 1 and ran.stderr.count("\n") == 1 and "make dev" in ran.stderr
