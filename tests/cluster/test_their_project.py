"""A project with a login of its own, under `protect`, on Aegra, set up as the docs say."""

import json

import pytest

from tests.callers.steps import post
from tests.harness import APPROVE
from tests.harness.cluster import Node, Redis
from tests.library.project import copy, effects, held, refund
from tests.library.test_gateway_access import over_mcp, with_handlers, with_plain_tools
from tests.own_tools.pages import blocks

pytestmark = pytest.mark.cluster

AS_FOR_THE_DEV_SERVER = {
    "headers: dict": "authorization: str | None",
    'headers.get(b"authorization", b"").decode() or headers.get("authorization", "")': 'authorization or ""',
    'value.get("metadata") is None': '"metadata" not in value',
}


def write_env(node):
    """The documented `.env`, with this node's addresses. The node has those settings from nowhere else."""
    [text] = blocks("production.md", "ini", "Your own project")
    documented = dict(line.split("=", 1) for line in text.splitlines())
    own = {name: node.env.pop(name, None) for name in documented}
    del documented["SIGNOFF_AUTH"]  # the project has a login
    del documented["SIGNOFF_PUBLIC_URL"]  # with no proxy, links must lead to the node itself
    lines = (f"{name}={own[name] if name.endswith('_URL') else value}" for name, value in documented.items())
    (node.folder / ".env").write_text("\n".join(lines))


def test_its_login_decides_who_may_approve_and_the_call_runs_once_as_its_requester(tmp_path, postgres):
    with Redis() as redis:
        node = Node(tmp_path, database := postgres.new_database(), redis.url, SIGNOFF_GATEWAY_WAIT=0)
        copy(folder := node.log.with_suffix(""))
        node.folder, node.config = folder, json.loads(*blocks("production.md", "json", "Your own project"))
        node.env["PYTHONPATH"] = str(folder / "src")  # in place of installing it
        write_env(node)
        with_handlers(folder)
        with_plain_tools(folder, node.config)
        text = (file := folder / "src/shop/auth.py").read_text()
        for old, new in AS_FOR_THE_DEV_SERVER.items():
            assert old in text
            text = text.replace(old, new)
        file.write_text(text)
        (folder / "langgraph.json").write_text(json.dumps(node.config))
        node.shell("signoff init; signoff doctor")
        with node:
            ann, bob, rita = (node.client(f"{name}-key", "support") for name in ("ann", "bob", "rita"))
            thread, id = held(ann, refund("o-1"), context={"tenant": "a"})
            refused = [who.decide(id, APPROVE).status_code for who in (node.client(), ann, bob)]
            assert (refused, ann.resume(thread, APPROVE)) == ([401, 403, 404], 403)
            rita.decide(id, APPROVE).raise_for_status()
            assert rita.reaches(id, "done")["result"] == "Refunded 5."
            [ran] = effects(node, "o-1")
            assert (ran["user"], ran["org"], ran["tenants"][0]) == ("Ann", "acme", "a")

            # The policy limits an agent by its graph's id, so the caller must not be able to choose that.
            other = {"graph_id": "other"}
            config = {**other, "configurable": other, "metadata": other}
            _, disguised = held(ann, refund("o-3"), config=config)
            assert [rita.request(one)["agent"] for one in (id, disguised)] == ["support", "support"]

            guest = node.client("guest-key")
            assert [over_mcp(who).status_code for who in (bob, guest)] == [200, 403]
            assert [post(who).status_code for who in (bob, guest)] == [200, 403]
            asked = over_mcp(bob, "tools/call", name="wipe", arguments={})
            assert f"{node.url}/inbox/" in asked.text

            _, waiting = held(ann, refund("o-2"))
            back_up, restore = blocks("upgrade.md", "sh", "With PostgreSQL")
            node.shell(f"export SIGNOFF_DATABASE_URL='{database}'\n{back_up}")

        empty, env = postgres.new_database(), folder / ".env"
        env.write_text(env.read_text().replace(database, empty))
        node.shell(f"export SIGNOFF_DATABASE_URL='{empty}'\n{restore}")
        with node:
            rita = node.client("rita-key")
            assert "may have run since" in rita.reaches(waiting, "pending")["warning"]
            rita.decide(waiting, APPROVE).raise_for_status()
            rita.reaches(waiting, "done")
            assert [len(effects(node, order)) for order in ("o-1", "o-2")] == [1, 1]
            said = node.shell(f"signoff erase --request {id} --checkpoints")
            assert f"Deleted the conversation {thread}" in said
