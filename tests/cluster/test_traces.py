"""A call's spans, when it opens in one process and is decided in another."""

import pytest

from tests.harness import APPROVE
from tests.harness.cluster import Cluster
from tests.traces.collector import Caller, Collector

pytestmark = pytest.mark.cluster


def test_a_run_that_a_worker_takes_from_the_queue_stays_in_its_callers_trace(tmp_path, postgres):
    with Collector() as collector:
        sdk = {"OTEL_TARGETS": "GENERIC", "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        with Cluster(tmp_path, postgres, "", OTEL_BSP_SCHEDULE_DELAY=100, **sdk) as cluster:
            ann, rita, caller = cluster.add_user("ann"), cluster.add_user("rita", "reviewer"), Caller()
            ann[0].http.headers.update(caller.headers)
            _, [asked] = ann[0].ask("send_email to=ada@example.com subject=Traced body=Hello")
            rita[1].decide(asked["value"]["request_id"], APPROVE).raise_for_status()
            story = sorted(collector.story(caller.trace_id, 3))
            assert story == [("judge", "pending"), ("run", "done"), ("wait", "running")]
