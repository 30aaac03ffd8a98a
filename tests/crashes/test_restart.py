"""The dev server saves its thread rows every 10 s, so a kill takes them back in time."""

from types import SimpleNamespace

import pytest

from tests.crashes.rig import Rig, mail, paused, request_of
from tests.harness import APPROVE, until

POLICY = '[[rule]]\ntool = "publish_post"\neffect = "ask"\nexpires_after = "1h"\n'
POLICY += '[[rule]]\ntool = "lookup_*"\neffect = "allow"\n'


@pytest.fixture(scope="module")
def after(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("restart"), POLICY) as server:
        client = server.client()
        client.ask("lookup_order order_id=o-1")  # which makes the shop's tables
        stale = client.ask("Hello")[0]
        empty = client.sdk.threads.create()["thread_id"]
        finished = client.ask(mail("finished"))[0]
        deleted = {"paused": client.ask(mail("deleted"))[0], "idle": client.ask("Hello")[0]}
        reused = client.ask("Hello")[0]
        client.sdk.threads.delete(reused)
        client.sdk.threads.create(thread_id=reused)
        client.ask("Hello again", reused)
        rows = server.saved_rows()

        client.ask(mail("stale"), stale)
        client.ask(mail("empty"), empty)
        missing = client.ask(mail("missing"))[0]
        raced = client.ask(mail("raced"))[0]
        (server.parked / f"{raced}.raced").touch()
        client.decide(request_of(client, finished)["id"], APPROVE).raise_for_status()
        client.answer(finished)
        deleted["unsaved"] = client.ask(mail("unsaved"))[0]
        expiring = client.ask("publish_post title=Late content=News")[0]
        for thread in deleted.values():
            client.sdk.threads.delete(thread)
        server.crash(rows)

        server.advance(3600)
        server.start()
        late = client.decide(request_of(client, expiring)["id"], APPROVE)
        threads = {
            "stale": stale,
            "missing": missing,
            "empty": empty,
            "raced": raced,
            "finished": finished,
            "expiring": expiring,
        }
        yield SimpleNamespace(
            server=server, client=client, threads=threads, deleted=deleted, reused=reused, late=late
        )


@pytest.mark.parametrize("row", ["missing", "stale", "empty", "raced"])
def test_a_paused_thread_is_listed_again_and_can_be_resumed(after, row):
    client, thread = after.client, after.threads[row]
    until(lambda: paused(client).get(thread) == [request_of(client, thread)["id"]], what="the row")

    [interrupt] = client.interrupts(thread)
    assert client.resume(thread, {interrupt["id"]: APPROVE}) == 200
    assert len(after.server.mails(row)) == 1


def test_a_finished_thread_is_not_listed_as_paused(after):
    thread = after.threads["finished"]
    assert after.client.answer(thread).startswith("Sent")
    assert thread not in paused(after.client)


@pytest.mark.parametrize("which", ["paused", "idle", "unsaved"])
def test_a_deleted_thread_stays_deleted_and_its_requests_are_cancelled(after, which):
    client, thread = after.client, after.deleted[which]
    if which != "idle":
        request = client.reaches(request_of(client, thread)["id"], "cancelled")
        assert "deleted" in request["result"]
        assert client.decide(request["id"], APPROVE).status_code == 409
    until(lambda: client.http.get(f"/threads/{thread}").status_code == 404, what="the thread to be gone")


def test_a_new_thread_with_a_deleted_threads_id_is_kept(after):
    after.client.answer(after.threads["expiring"])  # so the waker has been at work
    assert after.client.messages(after.reused)[0]["content"] == "Hello again"


def test_a_deadline_that_passed_during_downtime_refuses_the_decision_and_tells_the_model(after):
    assert after.late.status_code == 409
    assert "expired" in after.late.json()["detail"]
    assert "expired" in after.client.answer(after.threads["expiring"])
    assert after.server.query("SELECT id FROM sample_posts") == []
