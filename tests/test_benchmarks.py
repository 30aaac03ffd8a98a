import re
import subprocess
import sys

import pytest

from tests.harness import ROOT, clean_env

pytestmark = pytest.mark.system


@pytest.mark.parametrize(
    ("part", "figures"),
    [
        ("cycle", 10),
        ("production", 2),
        ("plans", 6),
        ("served", 6),
        ("inbox", 15),
        ("budget", 1),
        ("conditions", 6),
        ("insights", 4),
        ("gateway", 6),
        ("clients", 6),
        ("hook", 2),
        ("memory", 7),
        ("storage", 4),
        ("traces", 2),
    ],
)
def test_each_benchmark_runs_and_prints_ratios_of_what_it_measured(part, figures):
    command = [sys.executable, "-m", "benchmarks", part, "--scale", "0.005"]
    result = subprocess.run(command, cwd=ROOT, env=clean_env(), capture_output=True, text=True, timeout=600)

    assert result.returncode == 0, result.stderr
    rows = re.findall(r"(\d+\.\d+) \w+  .* (\d+\.\d+) \w+ +([\d.]+)x$", result.stdout, re.MULTILINE)
    assert len(rows) == figures
    for ours, theirs, ratio in (map(float, row) for row in rows):
        assert ours > 0 and theirs > 0 and ratio == pytest.approx(ours / theirs, rel=0.05, abs=0.01)
