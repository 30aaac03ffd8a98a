"""Short runs of the cluster's benchmarks."""

import pytest

from benchmarks import chaos
from benchmarks.chaos_record import Witness
from benchmarks.cluster import run_chaos, run_speed
from tests.cluster.support import Cluster

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def witnessed(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("chaos")
    with Witness() as witness, Cluster(folder, postgres, chaos.POLICY, **witness.settings) as cluster:
        yield cluster, witness


@pytest.fixture(autouse=True)
def no_earlier_mail(witnessed):
    witnessed[1].mails.clear()


def test_the_speed_benchmark_times_real_mails(witnessed):
    speed = run_speed(*witnessed, requests=4, alone=2)
    assert [len(mails) for mails in witnessed[1].mails.values()] == [1] * 6
    assert "4 decisions from 8 clients" in str(speed)


def test_racing_reviewers_and_kills_leave_nothing_unapproved_repeated_lost_or_stuck(witnessed):
    report = run_chaos(*witnessed, requests=60, kills=2)
    assert report.passed, str(report)
    assert (report.decisions, report.kills) == (60, 2)
    assert report.mails > 0
