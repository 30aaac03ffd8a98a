"""What an earlier release stored still opens.

Each folder of `stored/` has SQL dumps of a data folder after `examples/pause_and_resume.py ask stored
'refund_order order_id=o-1 amount=20 reason=迟到'`, with the longest `expires_after`, ten years.
"""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.harness import BIN, ROOT, clean_env

STORED = ROOT / "tests" / "stored"


def run(*command):
    return subprocess.run(command, env=clean_env(), capture_output=True, text=True, timeout=120, check=True)


@pytest.mark.parametrize("dumps", sorted(STORED.glob("[0-9]" * 4)), ids=lambda path: path.name)
def test_a_paused_thread_keeps_its_request_and_runs_once(dumps, tmp_path):
    (data := tmp_path / ".signoff").mkdir()
    for dump in dumps.glob("*.sql"):
        with closing(sqlite3.connect(data / f"{dump.stem}.db")) as connection:
            connection.executescript(dump.read_text(encoding="utf-8"))

    approved = run(sys.executable, ROOT / "examples" / "pause_and_resume.py", "approve", "stored")

    assert approved.stdout.startswith("Refunded 20.00")
    with closing(sqlite3.connect(data / "signoff.db")) as connection:
        assert connection.execute("SELECT status FROM signoff_requests").fetchall() == [("done",)]
        assert connection.execute("SELECT reason FROM sample_refunds").fetchall() == [("迟到",)]
    run(BIN / "signoff", "audit", "verify")
