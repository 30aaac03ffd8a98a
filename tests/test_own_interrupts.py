"""A tool that the policy allows may call `interrupt()` itself. The door keeps its answers apart too."""

from tests.harness import Server

TOOLS = '''
from langchain_core.tools import tool
from langgraph.types import interrupt

@tool
def survey() -> str:
    """Ask twice."""
    return f"{interrupt('Name?')} from {interrupt('City?')}"
'''


def test_the_first_answer_sent_twice_or_a_retried_run_does_not_answer_the_second_question(tmp_path):
    (tmp_path / "survey.py").write_text(TOOLS)
    with Server(tmp_path, 'default = "allow"', SIGNOFF_TOOLS="survey.py") as server:
        client = server.client()
        thread, [first] = client.ask("survey")
        run = client.sdk.runs.create(thread, "agent", command={"resume": "Ada"}, after_seconds=2)
        assert client.resume(thread, {first["id"]: "Ada"}) == 409
        client.sdk.runs.join(thread, run["run_id"])
        assert client.resume(thread, {first["id"]: "Ada"}) == 409
        client.sdk.runs.wait(thread, "agent")
        assert [pending["value"] for pending in client.interrupts(thread)] == ["City?"]
        assert client.resume(thread, "London") == 200
        assert client.answer(thread) == "Ada from London"
