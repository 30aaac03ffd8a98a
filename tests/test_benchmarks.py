import re
import subprocess
import sys

import pytest

from tests.harness import ROOT, clean_env

pytestmark = pytest.mark.system


@pytest.mark.parametrize(("part", "figures"), [("cycle", 10), ("served", 3), ("inbox", 6), ("memory", 2)])
def test_each_benchmark_runs_and_prints_its_ratios(part, figures):
    command = [sys.executable, "-m", "benchmarks", part, "--scale", "0.005"]
    result = subprocess.run(command, cwd=ROOT, env=clean_env(), capture_output=True, text=True, timeout=600)

    assert result.returncode == 0, result.stderr
    assert len(re.findall(r"\d\.\d\dx$", result.stdout, re.MULTILINE)) == figures
