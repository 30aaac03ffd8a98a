import subprocess
import sys

import pytest
from PIL import Image

from tests.harness import ROOT

pytestmark = pytest.mark.system


def test_the_script_takes_every_picture_of_the_docs(tmp_path):
    command = [sys.executable, "-m", "scripts.pictures", tmp_path]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0, ran.stderr
    kept = sorted((ROOT / "docs").glob("*.png"))
    assert sorted(file.name for file in tmp_path.glob("*.png")) == [file.name for file in kept] != []
    for file in kept:
        with Image.open(file) as old, Image.open(tmp_path / file.name) as new:
            assert new.size == old.size and len(new.getcolors()) > 100  # it is no blank page
        assert file.stat().st_size < 100_000
