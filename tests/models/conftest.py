from contextlib import ExitStack

import pytest

from tests.models.standin import PROVIDERS, StandIn


@pytest.fixture
def serve(monkeypatch):
    """Call it with a setup's name to start that stand-in, and point the settings at it alone."""
    with ExitStack() as stack:
        earlier = {}

        def start(setup):
            standin = stack.enter_context(StandIn(setup))
            for name in earlier:
                monkeypatch.delenv(name, raising=False)
            earlier.update(standin.settings)
            for name, value in standin.settings.items():
                monkeypatch.setenv(name, value)
            return standin

        yield start


@pytest.fixture(params=PROVIDERS)
def provider(request, serve):
    return serve(request.param)
