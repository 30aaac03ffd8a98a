"""Health and metrics. The cluster's tests run the same checks on PostgreSQL."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import APPROVE, REJECT, Server, until

PENDING, OLDEST, LAG = (
    f"signoff_{name}" for name in ("pending_requests", "oldest_pending_seconds", "waker_lag_seconds")
)


def scrape(client):
    """Each sample's value, by its name and then its labels' values."""
    reply = client.http.get("/api/metrics").raise_for_status()
    assert reply.headers["content-type"].startswith("text/plain")
    samples = (sample for family in text_string_to_metric_families(reply.text) for sample in family.samples)
    return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}


def check_figures_follow_the_requests(asker, reviewer, scraper):
    before = scrape(scraper)

    def grown(*names):
        after = scrape(scraper)
        return [after[name] - before[name] for name in names]

    calls = (f"send_email to=a@example.com subject=metrics-{n} body=Hello" for n in range(3))
    thread, interrupts = asker.ask("\n".join(calls))
    first, second, third = (interrupt["value"]["request_id"] for interrupt in interrupts)
    assert grown(PENDING, "signoff_decision_seconds_count") == [3, 0]
    age = scrape(scraper)[OLDEST]
    until(lambda: scrape(scraper)[OLDEST] > age + 1)

    reviewer.decide(first, APPROVE).raise_for_status()
    reviewer.decide(second, REJECT).raise_for_status()
    asker.reaches(first, "done")
    asker.ask("never mind", thread)
    asker.reaches(third, "cancelled")

    outcomes = (f"signoff_outcomes_total {status}" for status in ("done", "rejected", "cancelled", "failed"))
    assert grown(PENDING, *outcomes) == [0, 1, 1, 1, 0]
    # Both waited for more than a second, and nobody decided the third.
    parts = ("count", "bucket 1.0", "bucket 3600.0", "bucket +Inf")
    assert grown(*(f"signoff_decision_seconds_{part}" for part in parts)) == [2, 0, 2, 2]
    assert grown("signoff_decision_seconds_sum")[0] > 2


def check_who_may_read(server):
    assert server.client().http.get("/api/health").json() == {"status": "ok"}
    assert server.client().http.get("/api/metrics").status_code == 401
    for role, status in {"reviewer": 403, "metrics": 200, "admin": 200}.items():
        assert server.add_user(f"only-{role}", role).http.get("/api/metrics").status_code == status


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("metrics"), SIGNOFF_AUTH="tokens") as running:
        running.at_start = scrape(running.add_user("first", "metrics"))
        yield running


def test_an_empty_ledger_reports_every_figure_as_zero(team):
    assert {PENDING, OLDEST, LAG, "signoff_unknown_requests"} <= team.at_start.keys()
    assert set(team.at_start.values()) == {0}


def test_health_needs_no_token_and_metrics_need_a_role(team):
    check_who_may_read(team)


def test_the_figures_follow_the_requests(team):
    scraper = team.add_user("scraper", "metrics")
    check_figures_follow_the_requests(team.add_user("ann"), team.add_user("bob", "reviewer"), scraper)
    assert scrape(scraper)[OLDEST] == 0


def test_lag_grows_while_a_wake_up_cannot_be_sent_and_falls_when_it_can(team):
    asker, admin = team.add_user("cat"), team.add_user("dan", "admin", "reviewer")
    thread, [interrupt] = asker.ask("send_email to=a@example.com subject=lag body=Hello")

    def lease_until(time):  # as another process would that took the thread and then hung
        team.query("UPDATE signoff_threads SET lease_until = :time WHERE id = :id", time=time, id=thread)

    lease_until(1e12)
    admin.decide(interrupt["value"]["request_id"], APPROVE).raise_for_status()
    until(lambda: scrape(admin)[LAG] > 1)
    assert team.mails("lag") == []
    lease_until(0)
    asker.answer(thread)
    until(lambda: scrape(admin)[LAG] == 0)
