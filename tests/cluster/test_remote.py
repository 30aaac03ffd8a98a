"""A project on Aegra whose ledger is on another server."""

import json

import pytest

from tests.harness import APPROVE, Server
from tests.harness.cluster import Node, Redis
from tests.library.project import copy, effects, held, refund
from tests.own_tools.pages import blocks

pytestmark = pytest.mark.cluster


def test_a_decision_made_while_it_was_down_runs_the_call_once_as_its_user(tmp_path, postgres):
    central = Server(tmp_path / "central", "", gateway_only=True, SIGNOFF_AUTH="tokens")
    with central, Redis() as redis:
        rita, token = central.add_user("rita", "reviewer"), central.add_user("shop").token
        node = Node(
            tmp_path, postgres.new_database(), redis.url, SIGNOFF_SERVER=central.url, SIGNOFF_TOKEN=token
        )
        del node.env["SIGNOFF_DATABASE_URL"], node.env["SIGNOFF_AUTH"]
        copy(folder := node.log.with_suffix(""))
        node.config = json.loads(*blocks("production.md", "json", "Your own project"))
        node.env["PYTHONPATH"] = str(folder / "src")  # in place of installing it
        with node:
            ann = node.client("ann-key", "support")
            thread, id = held(ann, refund("o-1"), context={"tenant": "a"})
            assert ann.resume(thread, APPROVE) == 200 and effects(node, "o-1") == []
            node.kill()
            rita.decide(id, APPROVE).raise_for_status()
            node.start()
            assert ann.answer(thread) == "Refunded 5." and rita.request(id)["for"] == "Ann"
            [ran] = effects(node, "o-1")
            assert (ran["user"], ran["tenants"][0]) == ("Ann", "a") and not [*tmp_path.glob(".signoff/*.db")]
