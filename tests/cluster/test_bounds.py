"""Budgets, freezes and reloads hold across two processes."""

from functools import partial

import pytest

from tests.harness import APPROVE, until
from tests.harness.cluster import at_once, mail, request_id

pytestmark = pytest.mark.cluster

BUDGET = '[[rule]]\ntool = "send_email"\neffect = "allow"\nbudget = { max = 10, per = "1d" }\n'


def test_both_follow_a_reload_and_a_hundred_calls_race_for_a_budget_of_ten(cluster, ann):
    root, file = cluster.add_user("reloader", "admin"), cluster.a.env["SIGNOFF_POLICY"]

    def put_in_force(text):
        with open(file, "w") as policy:
            policy.write(text)
        root[0].http.post("/api/policy/reload").raise_for_status()
        until(lambda: root[1].http.get("/api/policy").json()["text"] == text)

    before = root[0].http.get("/api/policy").json()["text"]
    put_in_force(BUDGET)
    try:
        asked = at_once(*(partial(client.ask, "\n".join([mail("budgeted")] * 25)) for client in ann * 2))
    finally:
        put_in_force(before)
    assert (sum(len(waiting) for _, waiting in asked), len(cluster.mails("budgeted"))) == (90, 10)


def test_a_freeze_at_one_process_holds_a_resume_at_the_other_until_it_ends(cluster, ann):
    root = cluster.add_user("unfreezer", "admin")
    thread, [waiting] = ann[0].ask(mail("thawed"))
    root[0].http.post("/api/freeze").raise_for_status()
    try:
        assert ann[1].resume(thread, {waiting["id"]: APPROVE}) == 200
        assert (ann[1].request(request_id(waiting))["status"], cluster.mails("thawed")) == ("approved", [])
    finally:
        root[1].http.delete("/api/freeze").raise_for_status()
    assert "Sent" in ann[0].answer(thread) and len(cluster.mails("thawed")) == 1
