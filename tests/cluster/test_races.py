"""Two processes, and answers that arrive together."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.harness import APPROVE, REJECT
from tests.harness.cluster import at_once, mail, request_id

pytestmark = pytest.mark.cluster


def by_route(client, thread, interrupt, decision):
    return client.decide(request_id(interrupt), decision).status_code


def by_resume(client, thread, interrupt, decision):
    return client.resume(thread, {interrupt["id"]: decision})


def tool_messages(client, thread):
    return [message for message in client.messages(thread) if message["type"] == "tool"]


def test_fifty_races_of_approve_against_reject_have_one_winner_each(cluster, ann):
    ways = [(by_route, by_route), (by_resume, by_resume), (by_route, by_resume), (by_resume, by_route)]

    def race(number):
        approver, rejecter = ann if number // 4 % 2 else ann[::-1]
        approve, reject = ways[number % 4]
        thread, [interrupt] = approver.ask(mail(f"race-{number}"))
        codes = at_once(
            partial(approve, approver, thread, interrupt, APPROVE),
            partial(reject, rejecter, thread, interrupt, REJECT),
        )
        assert sorted(codes) == [200, 409]
        approved = codes[0] == 200
        approver.answer(thread)
        request = rejecter.request(request_id(interrupt))
        assert (request["status"], len(request["decisions"])) == ("done" if approved else "rejected", 1)
        assert len(cluster.mails(f"race-{number}")) == approved
        assert len(tool_messages(rejecter, thread)) == 1
        return approved

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(race, range(50))) == {True, False}


@pytest.mark.parametrize("ways", [(by_route, by_route), (by_resume, by_resume), (by_route, by_resume)])
def test_two_interrupts_answered_at_once_both_run_and_the_thread_finishes(cluster, ann, ways):
    def both(number):
        subjects = [
            f"{side}-{way.__name__}-{number}-{hash(ways)}" for side, way in zip("ab", ways, strict=True)
        ]
        thread, interrupts = ann[0].ask("\n".join(map(mail, subjects)))
        answers = zip(ways, ann, interrupts, strict=True)
        assert at_once(*(partial(way, client, thread, i, APPROVE) for way, client, i in answers)) == [
            200,
            200,
        ]
        ann[1].answer(thread)
        assert [len(cluster.mails(subject)) for subject in subjects] == [1, 1]
        assert [message["type"] for message in ann[0].messages(thread)] == [
            "human",
            "ai",
            "tool",
            "tool",
            "ai",
        ]

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(both, range(5)))


def test_two_messages_sent_at_once_to_a_new_thread_are_both_answered(ann):
    thread = ann[0].sdk.threads.create()["thread_id"]
    at_once(*(partial(client.ask, "hello", thread) for client in ann))
    assert [message["type"] for message in ann[0].messages(thread)] == ["human", "ai", "human", "ai"]


def test_more_resumes_at_once_than_the_server_has_connections_all_finish(cluster, ann):
    paused = at_once(*(partial(ann[0].ask, mail("crowd")) for _ in range(40)))
    codes = at_once(*(partial(by_resume, ann[0], thread, i, APPROVE) for thread, [i] in paused))
    assert codes == [200] * 40
    assert len(cluster.mails("crowd")) == 40
