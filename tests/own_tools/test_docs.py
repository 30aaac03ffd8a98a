"""The blocks of the guides, run as they stand."""

import shlex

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


def test_sample_mcp_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("TICKETS_TOKEN", "abc")
    (tmp_path / "mcp.json").write_text(*blocks("mcp.md", "json"))
    assert read_config(tmp_path / "mcp.json")["tickets"].headers == {"Authorization": "Bearer abc"}
