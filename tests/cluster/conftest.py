from pathlib import Path
from uuid import uuid4

import pytest

from tests.harness import ROOT
from tests.harness.cluster import Cluster

POLICY = """
[[rule]]
tool = "think_slowly"
effect = "allow"

[[rule]]
tool = "publish_post"
effect = "ask"

[[rule]]
tool = "update_user_info"
effect = "ask"
self_approval = true
confirm = true

[[rule]]
tool = "*"
effect = "ask"
self_approval = true
"""


@pytest.fixture(scope="package")
def running(tmp_path_factory, postgres):
    folder, tools = tmp_path_factory.mktemp("cluster"), Path(__file__).with_name("tools.py")
    path = f"{ROOT / 'src'}:{ROOT}"
    with Cluster(folder, postgres, POLICY, SIGNOFF_TOOLS=tools, PYTHONPATH=path) as cluster:
        yield cluster


@pytest.fixture
def cluster(running):
    """Both processes up, whatever the test before killed."""
    running.revive()
    return running


@pytest.fixture
def ann(cluster):
    """Asks, and may approve her own calls, except for `publish_post`."""
    return cluster.add_user(f"ann-{uuid4().hex[:8]}", "reviewer")


@pytest.fixture
def bob(cluster):
    return cluster.add_user(f"bob-{uuid4().hex[:8]}", "reviewer")
