"""Short runs of the cluster's benchmarks."""

import subprocess
import sys

import pytest

from tests.harness import ROOT, chaos, clean_env
from tests.harness.chaos_record import Witness
from tests.harness.cluster import Cluster

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def witnessed(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("chaos")
    with (
        Witness() as witness,
        Cluster(folder, postgres, chaos.POLICY, **chaos.SETTINGS, **witness.settings) as cluster,
    ):
        yield cluster, witness


def test_the_speed_benchmark_times_real_mails():
    command = [sys.executable, "-m", "benchmarks.cluster", "speed", "--requests=4", "--rounds=1", "--alone=2"]
    ran = subprocess.run(command, cwd=ROOT, env=clean_env(), capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stderr
    assert "4 decisions from 8 clients" in ran.stdout and "12 mails, none twice" in ran.stdout


def test_racing_reviewers_and_kills_leave_nothing_unapproved_repeated_lost_or_stuck(witnessed):
    report = chaos.on_cluster(*witnessed, requests=60, kills=2)
    assert report.passed, str(report)
    assert (report.decisions + report.unasked.total() + report.denied, report.kills) == (60, 2)
    assert report.mails > 0
