"""`mcp-server-git` from the package index, in an environment of its own, on a real repository."""

import subprocess

import pytest

from tests.harness import APPROVE, REJECT, Server, edit
from tests.harness.packages import environment
from tests.own_tools.notes import write_config
from tests.own_tools.pages import blocks

pytestmark = pytest.mark.system


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def test_only_the_approved_commit_reaches_the_repository(tmp_path):
    programs, repo = environment(tmp_path, "mcp-server-git").parent, tmp_path / "repo"
    run("git", "init", "--quiet", repo)
    git = ("git", "-C", repo)
    run(*git, "config", "user.name", "Ada")
    run(*git, "config", "user.email", "ada@example.com")
    run(*git, "commit", "--allow-empty", "-m", "First")
    (repo / "notes.txt").write_text("hello")

    config = write_config(
        tmp_path, git={"command": str(programs / "mcp-server-git"), "args": ["--repository", str(repo)]}
    )
    [policy] = blocks("agent.md", "toml")
    with Server(tmp_path / "server", policy, SIGNOFF_MCP_CONFIG=config, SIGNOFF_MCP_TIMEOUT=60) as server:
        me = server.client()
        thread, asked = me.ask(f"git_status repo_path={repo}")
        assert (asked, "notes.txt" in me.answer(thread)) == ([], True)

        assert me.ask(f"git_add repo_path={repo} files=[]x", thread)[1] == []
        assert "Invalid arguments. files" in me.answer(thread)
        me.ask(f"git_add repo_path={repo} files='[\"notes.txt\"]'", thread)
        assert run(*git, "status", "--short") == "?? notes.txt"
        assert me.resume(thread, APPROVE) == 200

        _, [reset] = me.ask(f"git_reset repo_path={repo}", thread)
        assert (reset["value"]["hints"]["destructive"], reset["value"]["risk"]) == (True, "high")
        assert me.resume(thread, REJECT) == 200

        _, [commit] = me.ask(f"git_commit repo_path={repo} message=Draft", thread)
        assert me.resume(thread, edit("git_commit", message=7)) == 422
        assert me.resume(thread, {commit["id"]: edit("git_commit", message="加上笔记")}) == 200
        assert me.resume(thread, {commit["id"]: APPROVE}) == 409
    assert run(*git, "log", "--format=%s").splitlines() == ["加上笔记", "First"]
    assert run(*git, "ls-tree", "--name-only", "HEAD") == "notes.txt"
