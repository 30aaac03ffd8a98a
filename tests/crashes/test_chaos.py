import pytest

from tests.harness.chaos import on_dev_server
from tests.harness.chaos_record import ORIGINAL, Attempt, Call, Mail, faults_of


def test_racing_reviewers_and_random_kills_break_no_promise(database, tmp_path):
    report = on_dev_server(tmp_path / "server", {**database, "SIGNOFF_LEASE": 4}, requests=60, kills=2)

    assert report.passed, report
    assert (report.decisions, report.kills) == (60, 2)
    assert report.mails > 0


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
