import pytest

from tests.harness.chaos import on_dev_server
from tests.harness.chaos_record import (
    GRANTED,
    ORIGINAL,
    POT,
    VOUCHERS,
    Attempt,
    Call,
    Mail,
    Stops,
    faults_in_bounds,
    faults_of,
    overspent,
)


@pytest.mark.system
def test_racing_reviewers_kills_stops_second_starts_and_hung_tools_break_no_promise(database, tmp_path):
    settings = {**database, "SIGNOFF_LEASE": 4}
    report = on_dev_server(tmp_path / "server", settings, requests=60, kills=1, stops=1, second_starts=1)

    assert report.passed, report
    assert report.decisions + report.unasked.total() + report.denied == 60
    assert report.unasked.total() > 0 and report.unasked["voucher"] + report.denied > 0
    assert len(report.ways) == 3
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
    request = {"id": "id", "status": status, "decisions": [{"type": recorded, "grant": None}]}

    assert faults_of(call, [request], [Mail(body, 1) for body in bodies]) == faults


@pytest.mark.parametrize(
    ("stops", "faults"),
    [
        (Stops(freezes=[(1, 9)]), {"frozen"}),
        (Stops(freezes=[(3, 9)]), set()),  # it may have started before the freeze
        (Stops(freezes=[(1, 4)]), set()),
        (Stops(revoked={"g": 1}), {"unapproved"}),
        (Stops(revoked={"g": 3}), set()),
    ],
)
def test_the_benchmark_notices_a_call_that_passed_a_freeze_or_a_revoke(stops, faults):
    call = Call("subject", to="grant-1@example.com", made_at=2)
    request = {"id": "id", "status": "done", "decisions": [{"type": "approve", "grant": "g"}]}

    assert faults_in_bounds(call, [request], [Mail(ORIGINAL, 5)], stops) == faults


@pytest.mark.parametrize(
    ("to", "most"),
    [("pot-1@example.com", POT), ("grant-1@example.com", GRANTED), ("voucher-1@example.com", VOUCHERS)],
)
def test_the_benchmark_notices_one_call_too_many(to, most):
    granting = Call("first", "id", [Attempt("approve", ORIGINAL, 0, "accepted", grants=True)], to)
    unasked = [Call(str(n), to=to) for n in range(most + 1)]

    assert overspent([granting, *unasked], unasked[:-1]) == []
    assert overspent([granting, *unasked], unasked) == [to]
