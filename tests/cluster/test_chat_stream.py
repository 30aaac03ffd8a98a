"""The chat page's routes with a slow model, each step at another process."""

from uuid import uuid4

import pytest

from tests.browser.model import Slow, StandIn, words
from tests.harness import until
from tests.harness.cluster import Cluster

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def stand_in():
    with StandIn() as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def running(tmp_path_factory, postgres, stand_in):
    folder = tmp_path_factory.mktemp("stream")
    with Cluster(folder, postgres, 'default = "ask"', OPENAI_BASE_URL=stand_in.url) as cluster:
        yield cluster


def test_reply_streams_and_is_stopped_and_retried_after_a_failure(stand_in, ann):
    stand_in.script.append(slow := Slow("Once **upon** a time"))
    page = f"/chat/{uuid4()}"

    def shows(text):
        until(lambda: text in ann[1].http.get(f"{page}/transcript").text, what=text)

    ann[0].http.post(
        f"{page}/messages?new=true", json={"id": uuid4().hex, "text": "A story"}
    ).raise_for_status()
    with ann[1].http.stream("GET", f"{page}/words") as events:
        assert any("<strong>upon</strong>" in line for line in events.iter_lines())
    ann[1].http.post(f"{page}/stop").raise_for_status()
    shows("The agent was stopped")
    until(slow.hung_up.is_set)
    assert "Waiting" not in ann[0].http.get("/chat/list/rows").text

    ann[0].http.post(f"{page}/retry").raise_for_status()
    shows("OPENAI_BASE_URL")
    stand_in.script.append(words("The end."))
    ann[0].http.post(f"{page}/retry").raise_for_status()
    shows("The end.")
