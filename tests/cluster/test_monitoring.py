import pytest

from tests.harness import APPROVE, until
from tests.harness.cluster import mail, request_id
from tests.test_metrics import check_figures_follow_the_requests, check_who_may_read

pytestmark = pytest.mark.cluster


def test_health_needs_no_token_and_metrics_need_a_role(cluster):
    check_who_may_read(cluster.b)


def test_one_process_reports_what_was_asked_and_decided_at_the_other(cluster, ann, bob):
    check_figures_follow_the_requests(ann[0], bob[0], cluster.add_user("scraper", "metrics")[1])


def test_while_the_database_is_down_callers_get_503_and_afterwards_work_goes_on(cluster, postgres, ann):
    thread, [interrupt] = ann[0].ask(mail("outage"))
    postgres.stop()
    try:
        for client in ann:
            assert [client.http.get(f"/api/{name}").status_code for name in ("health", "metrics")] == [
                503,
                503,
            ]
            assert client.resume(thread, APPROVE) == 503
    finally:
        postgres.start()
    until(lambda: all(client.http.get("/api/health").status_code == 200 for client in ann))
    assert cluster.mails("outage") == []
    assert ann[1].decide(request_id(interrupt), APPROVE).status_code == 200
    until(lambda: cluster.mails("outage"), timeout=180)
