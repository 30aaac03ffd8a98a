"""Runs and resumes get the answers that they get on the dev server."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import APPROVE, REJECT, edit, until
from tests.harness.cluster import mail, request_id

pytestmark = pytest.mark.cluster


def message(prompt):
    return {"assistant_id": "agent", "input": {"messages": [{"role": "user", "content": prompt}]}}


def test_bad_answers_get_422_or_409_and_leave_the_request_answerable(cluster, ann):
    one, other = ann
    thread, [interrupt] = one.ask(mail("bad"))
    old = one.sdk.threads.get_history(thread)[-1]["checkpoint"]["checkpoint_id"]

    assert [other.resume(thread, value) for value in ("ok", 1, {}, None, {"approved": "false"})] == [422] * 5
    assert other.resume(thread, {"f" * 32: APPROVE}) == 409
    assert other.resume(thread, APPROVE, checkpoint_id=old) == 409
    for malformed in ({"input": {"messages": []}}, {"durability": "never"}, {"config": {"configurable": 1}}):
        assert other.resume(thread, APPROVE, **malformed) == 422
    assert other.http.post(f"/threads/{thread}/runs", content=b"{").status_code == 422
    assert other.request(request_id(interrupt))["decisions"] == []

    assert other.resume(thread, edit("send_email", subject="改好了")) == 200
    assert one.resume(thread, APPROVE) == 409
    assert (len(cluster.mails("bad")), len(cluster.mails("改好了"))) == (0, 1)


@pytest.mark.parametrize(("answer", "status"), [(True, "done"), (False, "rejected")])
def test_a_bare_answer_at_the_latest_checkpoint_counts_once(ann, answer, status):
    thread, [interrupt] = ann[0].ask(mail("bare"))
    checkpoint = ann[0].sdk.threads.get_state(thread)["checkpoint"]
    assert ann[1].resume(thread, answer, checkpoint=checkpoint) == 200
    request = ann[0].request(request_id(interrupt))
    assert (request["status"], len(request["decisions"])) == (status, 1)
    assert ann[0].interrupts(thread) == []


def test_a_bare_approval_is_not_also_its_own_confirmation(ann):
    thread, [interrupt] = ann[0].ask("update_user_info user_id=u-2 field=nickname new_value=Bee")
    assert ann[1].resume(thread, "approve") == 200
    [again] = ann[0].interrupts(thread)
    assert (again["value"]["revision"], ann[0].request(request_id(interrupt))["status"]) == (2, "pending")
    assert ann[0].resume(thread, "approve") == 200
    assert ann[1].request(request_id(interrupt))["status"] == "done"


def test_an_interrupt_has_its_response_schema_in_the_stream_and_in_the_state(ann):
    thread = ann[0].sdk.threads.create()["thread_id"]
    parts = list(ann[0].sdk.runs.stream(thread, **message(mail("schema")), stream_mode="updates"))
    [streamed] = [i for part in parts if part.event == "updates" for i in part.data.get("__interrupt__", ())]
    [stored] = ann[1].interrupts(thread)
    assert streamed["response_schema"] == stored["response_schema"]
    assert "approve" in str(stored["response_schema"])


def test_a_run_with_no_input_is_taken_and_approves_nothing(cluster, ann):
    thread, [interrupt] = ann[0].ask(mail("no-input"))
    ann[1].sdk.runs.wait(thread, "agent")
    assert ann[1].interrupts(thread) == [interrupt]
    assert cluster.mails("no-input") == []


def test_a_new_message_cancels_what_was_pending(ann):
    thread, [interrupt] = ann[0].ask(mail("superseded"))
    assert ann[1].ask("never mind", thread) == (thread, [])
    assert ann[0].request(request_id(interrupt))["status"] == "cancelled"


def test_a_call_is_on_disk_before_it_runs_even_if_the_run_asks_for_less(ann, tmp_path):
    thread, path = ann[0].sdk.threads.create()["thread_id"], tmp_path / "thought"
    body = {**message(f"think_slowly path={path}"), "durability": "exit"}
    ann[0].http.post(f"/threads/{thread}/runs", json=body).raise_for_status()
    until(path.exists)
    assert [m["type"] for m in ann[1].messages(thread)] == ["human", "ai"]
    path.with_suffix(".go").touch()


def test_a_busy_thread_refuses_reject_queues_the_rest_and_outlives_a_dropped_stream(ann, tmp_path):
    thread, path = ann[0].sdk.threads.create()["thread_id"], tmp_path / "thought"
    with ann[0].http.stream(
        "POST", f"/threads/{thread}/runs/stream", json=message(f"think_slowly path={path}")
    ):
        until(path.exists)

    with ThreadPoolExecutor(1) as pool:
        queued = pool.submit(ann[1].ask, "hello", thread)
        refused = ann[1].http.post(
            f"/threads/{thread}/runs", json={**message("x"), "multitask_strategy": "reject"}
        )
        early = ann[1].resume(thread, APPROVE)
        path.with_suffix(".go").touch()
        queued.result()
    assert (refused.status_code, early) == (409, 409)
    assert [m["type"] for m in ann[0].messages(thread)] == ["human", "ai", "tool", "ai", "human", "ai"]
    assert [run["status"] for run in ann[0].sdk.runs.list(thread)] == ["success", "success"]


def test_a_request_can_be_resumed_after_its_run_was_cancelled(cluster, ann, tmp_path):
    thread, path = ann[0].sdk.threads.create()["thread_id"], tmp_path / "thought"
    body = message(f"think_slowly path={path}\n{mail('cancelled-run')}")
    run = ann[0].http.post(f"/threads/{thread}/runs", json=body).json()
    [interrupt] = until(lambda: path.exists() and ann[0].interrupts(thread))
    ann[1].sdk.runs.cancel(thread, run["run_id"], wait=True)
    path.with_suffix(".go").touch()

    assert ann[1].resume(thread, {interrupt["id"]: APPROVE}) == 200
    ann[0].answer(thread)
    assert len(cluster.mails("cancelled-run")) == 1


def test_a_deleted_thread_cancels_its_request(ann, bob):
    thread, [interrupt] = ann[0].ask(mail("deleted"))
    ann[1].sdk.threads.delete(thread)
    bob[0].reaches(request_id(interrupt), "cancelled")
    assert bob[1].decide(request_id(interrupt), REJECT).status_code == 409
