from uuid import uuid4

import pytest

from tests.mcp_gateway.steps import Gateway


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("gateway"), SIGNOFF_MAX_OPEN_CALLS=5) as running:
        yield running


@pytest.fixture
def label():
    return uuid4().hex[:12]


@pytest.fixture
def agent(gateway, label):
    return gateway.add_user(f"agent-{label}")


@pytest.fixture(scope="module")
def reviewer(gateway):
    return gateway.add_user("rita", "reviewer", "admin")
