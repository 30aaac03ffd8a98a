"""Each subset of the three lines is safe, or is refused with the missing line named."""

import shutil

import pytest

from tests.harness import APPROVE
from tests.library.project import effects, held, refund, serve

APP, PROTECT, AUTH = "signoff.server.app:app", "protect(auth)", "signoff.server.auth:auth"


@pytest.mark.parametrize(
    ("without", "named"),
    [(["protect"], PROTECT), (["protect", "gated"], PROTECT), (["auth"], AUTH)],
    ids=str,
)
def test_the_app_does_not_start_behind_a_login_that_knows_no_roles(tmp_path, without, named):
    assert named in serve(tmp_path, without=without).refusal().rpartition("SetupError")[2]


@pytest.mark.parametrize(
    ("without", "named"), [(["http"], [APP]), (["http", "protect"], [APP, PROTECT])], ids=str
)
def test_without_the_app_a_call_that_needs_approval_is_refused(tmp_path, without, named):
    with serve(tmp_path, without=without) as server:
        ann = server.client("ann-key", "support")
        thread, interrupts = ann.ask(refund("o-1"))
        assert (interrupts, effects(server, "o-1")) == ([], [])
        assert [line for line in (APP, PROTECT) if line in ann.answer(thread)] == named
        assert ann.answer(ann.ask("opening_hours {}")[0]) == "Always."


def test_with_no_login_and_no_app_the_one_operator_answers_by_resuming(tmp_path):
    with serve(tmp_path, without=["http", "auth"]) as server:
        me = server.client(graph="support")
        thread, [interrupt] = me.ask(refund("o-1"))
        assert effects(server, "o-1") == []
        assert me.resume(thread, {interrupt["id"]: APPROVE}) == 200
        assert len(effects(server, "o-1")) == 1


@pytest.mark.parametrize("without", [["gated"], ["gated", "http"]], ids=str)
def test_a_tool_that_is_not_gated_runs_as_before(tmp_path, without):
    with serve(tmp_path, without=without) as server:
        assert server.client("ann-key", "support").ask(refund("o-1"))[1] == []
        assert [ran["user"] for ran in effects(server, "o-1")] == ["Ann"]


def test_a_thread_that_the_dev_servers_own_checkpointer_lost_ends_its_request_with_that_cause(tmp_path):
    with serve(tmp_path) as server:
        _, id = held(server.client("ann-key", "support"), refund("o-1"))
        server.kill()
        shutil.rmtree(tmp_path / ".langgraph_api")  # as if it had not saved yet
        server.start()
        assert "checkpointer lost it" in server.client("rita-key").reaches(id, "cancelled")["result"]
        assert effects(server, "o-1") == []
