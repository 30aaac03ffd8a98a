"""The blocks of the guides, run as they stand."""

import shlex

from agent.offline import OfflineModel
from signoff.tools.mcp_config import read_config
from tests.harness import APPROVE, Server
from tests.own_tools.notes import lines
from tests.own_tools.pages import blocks


def test_guide_leads_from_a_tool_to_two_approvals(tmp_path):
    (tmp_path / "my_tools.py").write_text(blocks("your-tools.md", "python")[0])
    (tmp_path / "policy.toml").write_text(*blocks("your-tools.md", "toml"))
    (tmp_path / ".env").write_text(
        "".join(blocks("your-tools.md", "dotenv") + blocks("clients.md", "dotenv"))
    )
    server = Server(tmp_path)
    [commands] = blocks("your-tools.md", "sh")
    added = [server.cli(*shlex.split(command)[1:]) for command in commands.splitlines()]
    assert [done.returncode for done in added] == [0, 0, 0], added
    ada, grace, linus = (server.client(done.stdout.split()[-1]) for done in added)

    with server:
        assert ada.ask("deploy service=api")[1] == []
        thread, [asked] = ada.ask("deploy service=api environment=production")
        request = asked["value"]["request_id"]
        assert ada.decide(request, APPROVE).status_code == 403
        assert grace.decide(request, APPROVE).json()["status"] == "pending"
        assert lines(tmp_path / "deploys.log") == ["api staging"]
        linus.decide(request, APPROVE).raise_for_status()
        assert ada.answer(thread) == "Deployed api to production."

        # What clients.md says of origins, and the fields that Agent Inbox reads.
        for origin, status in [("http://localhost:3000", 200), ("http://localhost:3001", 403)]:
            assert ada.http.get(f"/threads/{thread}", headers={"origin": origin}).status_code == status
        assert asked["value"]["action_request"] == {"action": "deploy", "args": asked["value"]["args"]}
        assert asked["value"]["config"]["allow_accept"]
    assert lines(tmp_path / "deploys.log") == ["api staging", "api production"]


def test_guide_gates_a_tool_in_another_graph():
    exec("\n".join(blocks("your-tools.md", "python")[1:]), {"__name__": "guide"})


def test_the_projects_guide_builds_an_agent_and_its_test_passes(signoff):
    exec("\n".join(blocks("your-project.md", "python")), names := {"__name__": "guide"})
    assert "tools" in names["build"](OfflineModel()).nodes
    names["test_a_refund_needs_finance"](signoff)


def test_the_projects_guide_has_a_table_that_passes(tmp_path):
    (tmp_path / "tools.py").write_text(blocks("your-project.md", "python")[0])
    (tmp_path / "cases.toml").write_text(*blocks("your-project.md", "toml"))
    tested = Server(tmp_path, SIGNOFF_TOOLS="tools.py").cli("policy", "test", "cases.toml")
    assert (tested.returncode, tested.stdout.strip()) == (0, "1 case passed."), tested.stderr


def test_sample_mcp_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("TICKETS_TOKEN", "abc")
    (tmp_path / "mcp.json").write_text(*blocks("mcp.md", "json"))
    assert read_config(tmp_path / "mcp.json")["tickets"].headers == {"Authorization": "Bearer abc"}
