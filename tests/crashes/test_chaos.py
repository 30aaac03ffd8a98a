import pytest

from tests.harness.chaos import on_dev_server
from tests.harness.chaos_record import ORIGINAL, Attempt, Call, Mail, faults_of


def test_racing_reviewers_kills_stops_second_starts_and_hung_tools_break_no_promise(database, tmp_path):
    settings = {**database, "SIGNOFF_LEASE": 4}
    report = on_dev_server(tmp_path / "server", settings, requests=60, kills=1, stops=1, second_starts=1)

    assert report.passed, report
    assert report.decisions == 60
    assert report.mails > report.unknown_sent >= report.hung > 0


@pytest.mark.parametrize(
    ("accepted", "recorded", "status", "bodies", "faults"),
    [
        (["approve"], "approve", "done", [ORIGINAL], set()),
        (["approve"], "approve", "unknown", [], set()),
        (["reject"], "reject", "rejected", [ORIGINAL], {"unapproved"}),
        (["edit"], "edit", "done", [ORIGINAL], {"unapproved"}),
        (["approve"], "approve", "done", [ORIGINAL, ORIGINAL], {"repeated"}),
        (["approve", "reject"], "approve", "done", [ORIGINAL], {"repeated"}),
        (["approve"], "approve", "done", [], {"lost"}),
        (["approve"], "reject", "rejected", [], {"lost"}),
        (["approve"], "approve", "approved", [], {"stuck"}),
    ],
)
def test_the_benchmark_notices_each_broken_promise(accepted, recorded, status, bodies, faults):
    approves = {"approve": ORIGINAL, "edit": "edited", "reject": None}
    call = Call("subject", "id", [Attempt(kind, approves[kind], 0, "accepted") for kind in accepted])
    request = {"id": "id", "status": status, "decisions": [{"type": recorded}]}

    assert faults_of(call, [request], [Mail(body, 1) for body in bodies]) == faults
