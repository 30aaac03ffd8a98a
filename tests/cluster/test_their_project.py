"""A project with a login of its own, under `protect`, on Aegra."""

import pytest

from tests.harness import APPROVE
from tests.harness.cluster import Node, Redis
from tests.library.project import copy, effects, held, refund

pytestmark = pytest.mark.cluster


def test_its_login_decides_who_may_approve_and_the_call_runs_once_as_its_requester(tmp_path, postgres):
    with Redis() as redis:
        node = Node(tmp_path, postgres.new_database(), redis.url, SIGNOFF_AUTH="")
        node.config = copy(node.log.with_suffix(""), without=["store"])
        node.config["graphs"] = {"support": node.config["graphs"]["support"]}
        node.env["PYTHONPATH"] = str(node.log.with_suffix("") / "src")
        with node:
            ann, bob, rita = (node.client(f"{name}-key", "support") for name in ("ann", "bob", "rita"))
            thread, id = held(ann, refund("o-1"), context={"tenant": "a"})
            refused = [who.decide(id, APPROVE).status_code for who in (node.client(), ann, bob)]
            assert (refused, ann.resume(thread, APPROVE)) == ([401, 403, 404], 403)
            rita.decide(id, APPROVE).raise_for_status()
            assert rita.reaches(id, "done")["result"] == "Refunded 5."
            [ran] = effects(node, "o-1")
            assert (ran["user"], ran["org"], ran["tenants"][0]) == ("Ann", "acme", "a")
