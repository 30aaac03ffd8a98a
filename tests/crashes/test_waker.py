"""What time and deletion do to a request on a server that stays up."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.crashes.rig import Rig, begin, mail, paused, request_of
from tests.harness import APPROVE, until

POLICY = '[[rule]]\ntool = "publish_post"\neffect = "ask"\nexpires_after = "1h"\n'
POLICY += '[[rule]]\ntool = "lookup_*"\neffect = "allow"\n'
LEASE = timedelta(seconds=2)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("waker"), POLICY, SIGNOFF_LEASE=LEASE.seconds) as server:
        yield server


def test_a_tool_that_outlasts_its_lease_is_not_taken_for_dead(rig):
    client = rig.client()
    thread, _ = client.ask("slow_note name=slow")
    request_id = request_of(client, thread)["id"]
    client.decide(request_id, APPROVE).raise_for_status()
    until((rig.parked / "slow").exists)

    long_after = datetime.now(UTC) + 1.5 * LEASE
    until(lambda: datetime.now(UTC) > long_after)
    assert client.request(request_id)["status"] == "running"
    rig.release("slow")

    assert client.answer(thread) == "Noted slow."
    assert client.request(request_id)["status"] == "done"
    assert (rig.parked / "slow").read_text() == "ran\n"


def test_expiry_wakes_the_run_and_a_late_decision_gets_409(rig):
    client = rig.client()
    thread, _ = client.ask("lookup_order order_id=o-1\npublish_post title=Late content=News")
    rig.advance(3600)

    assert "expired" in client.answer(thread)
    request = request_of(client, thread)
    assert request["status"] == "expired"
    assert client.decide(request["id"], APPROVE).status_code == 409
    assert rig.query("SELECT id FROM sample_posts") == []


def test_deleting_threads_together_cancels_their_requests_and_no_others(rig):
    client = rig.client()
    threads = [begin(client, mail(f"n{number}")) for number in range(12)]
    until(lambda: paused(client).keys() >= set(threads))
    deleted, kept = threads[::2], threads[1::2]

    with ThreadPoolExecutor(len(deleted)) as pool:
        list(pool.map(client.sdk.threads.delete, deleted))

    assert paused(client).keys() & set(threads) == set(kept)
    for thread in deleted:
        client.reaches(request_of(client, thread)["id"], "cancelled")
    assert {request_of(client, thread)["status"] for thread in kept} == {"pending"}


def test_an_update_during_other_threads_deletions_reaches_its_own_thread(rig):
    threads = rig.client().sdk.threads
    ids = [threads.create()["thread_id"] for _ in range(40)]
    kept = ids[1::2]

    def change(thread):
        return threads.update(thread, metadata={"name": thread}) if thread in kept else threads.delete(thread)

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(change, ids))

    assert [threads.get(thread)["metadata"].get("name") for thread in kept] == kept
