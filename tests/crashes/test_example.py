import subprocess

from tests.harness import ROOT, clean_env, warm


def test_a_call_paused_in_one_process_runs_once_when_another_approves_it(database, tmp_path):
    def example(action):
        command = [warm("python"), ROOT / "examples" / "pause_and_resume.py", action, "thread"]
        return subprocess.run(command, env=clean_env(**database), capture_output=True, text=True, timeout=120)

    def mails():
        return len(list(tmp_path.glob(".signoff/outbox/*.eml")))

    assert "Waiting: 'Send “Hello” to ada@example.com'" in example("ask").stdout
    assert mails() == 0
    assert (tmp_path / ".signoff" / "checkpoints.db").exists() == (not database)

    assert "Sent “Hello”" in example("approve").stdout
    assert mails() == 1

    again = example("approve")
    assert (again.returncode, again.stderr.strip()) == (1, "Nothing is pending on thread.")
