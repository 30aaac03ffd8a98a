"""Aegra does not start with a setting under which a promise would not hold."""

import pytest

from tests.harness import free_port
from tests.harness.cluster import Node

pytestmark = pytest.mark.cluster

UNSAFE = {
    "SIGNOFF_DATABASE_URL": "",
    "SIGNOFF_AUTH": "local",
    "FF_V2_EVENT_STREAMING": "true",
    "REDIS_BROKER_ENABLED": "false",
}


def unconnected(folder, **settings):
    """Nothing listens at its addresses: the refusal must come before a worker could take a run."""
    return Node(
        folder, f"postgresql://127.0.0.1:{free_port()}/x", f"redis://127.0.0.1:{free_port()}", **settings
    )


def refusal(node):
    lines = node.refusal().splitlines()
    assert node.process.returncode != 0
    return [line for line in lines if line.startswith("signoff_client.errors.SetupError")][-1]


@pytest.mark.parametrize("setting", UNSAFE)
def test_an_unsafe_setting_stops_the_start_and_is_named(tmp_path, setting):
    said = refusal(unconnected(tmp_path, **{setting: UNSAFE[setting]}))
    assert [name for name in UNSAFE if name in said] == [setting]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (None, "signoff.server.auth:auth"),
        ("agent.misspelt:auth", "ModuleNotFoundError: No module named 'agent.misspelt'"),
        ("../login.py:auth", "KeyError: 'LOGIN_SECRET'"),
        ("signoff.server.auth:protect", "is not one"),
    ],
)
def test_an_auth_module_that_did_not_load_stops_the_start_with_the_cause(tmp_path, path, cause):
    node = unconnected(tmp_path)
    (node.log.parent / "login.py").write_text("import os\n\nSECRET = os.environ['LOGIN_SECRET']\n")
    node.config["auth"] = path and {"path": path}
    said = refusal(node)
    assert "auth.path must load" in said and cause in said
