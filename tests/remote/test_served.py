"""Someone's project on a LangGraph server of its own, with its ledger on another server."""

import json
import os
import shutil
from contextlib import contextmanager

import pytest

from tests.harness import APPROVE, Server, until
from tests.library import project
from tests.library.project import effects, held, refund

DURABLE = {"checkpointer": {"path": "signoff.checkpoints.checkpointer"}}


def serve(folder, central, token, **config):
    settings = {"SIGNOFF_SERVER": central.url, "SIGNOFF_TOKEN": token}
    return Server(folder, config=project.copy(folder, **DURABLE, **config), **settings)


@pytest.fixture(scope="module")
def central(tmp_path_factory):
    """It is a LangGraph server too, whose own waker must leave the project's threads alone."""
    policy = '[agent.packaged]\ntools = ["*"]'
    with Server(tmp_path_factory.mktemp("central"), policy, SIGNOFF_AUTH="tokens") as server:
        server.rita, server.bob = server.add_user("rita", "reviewer"), server.add_user("bob", "reviewer")
        yield server


@pytest.fixture(scope="module")
def shop(tmp_path_factory, central):
    with serve(tmp_path_factory.mktemp("shop"), central, central.add_user("shop").token) as server:
        server.bob = server.client("bob-key", "support")
        yield server


def test_a_decision_wakes_the_run_as_it_was_started_and_its_user_cannot_approve(central, shop):
    thread, id = held(shop.bob, refund("o-1"), context={"tenant": "acme"})
    request = central.rita.request(id)
    assert (request["agent"], request["for"], request["may_decide"]) == ("shop", "Bob", True)

    assert central.bob.decide(id, APPROVE).json()["code"] == "own_request"
    assert not central.bob.request(id)["may_decide"]
    assert shop.client("ann-key", "support").resume(thread, APPROVE) == 200  # she is a reviewer there
    assert central.rita.request(id)["decisions"] == [] and effects(shop, "o-1") == []

    central.rita.decide(id, APPROVE).raise_for_status()
    assert shop.bob.answer(thread) == "Refunded 5."
    [effect] = effects(shop, "o-1")
    assert (effect["user"], effect["org"], effect["tenants"][0]) == ("Bob", "acme", "acme")
    assert not (shop.data / "signoff.db").exists() and shop.bob.http.get("/inbox").status_code == 404


def test_a_deleted_thread_takes_its_request_with_it(central, shop):
    thread, id = held(shop.bob, refund("o-2"))
    shop.bob.sdk.threads.delete(thread)
    assert "deleted" in central.rita.reaches(id, "cancelled")["reason"]


def test_decisions_made_while_the_project_was_down_are_carried_out(central, shop):
    (first, approved), (second, rejected) = (held(shop.bob, refund(order)) for order in ("o-3", "o-4"))
    shop.kill()
    central.rita.decide(approved, APPROVE).raise_for_status()
    central.rita.decide(rejected, {"type": "reject", "message": "Too late."}).raise_for_status()
    central.kill()
    shop.start()  # without its server
    central.start()
    assert shop.bob.answer(first) == "Refunded 5." and "Too late." in shop.bob.answer(second)
    assert (len(effects(shop, "o-3")), effects(shop, "o-4")) == (1, [])


def test_without_its_server_the_project_talks_on_and_a_new_call_goes_on_afterwards(central, shop):
    central.kill()
    try:
        thread, _ = shop.bob.ask("Hello")
        assert shop.bob.answer(thread) == "Hello"
        message = {"messages": [("user", refund("o-5"))]}
        shop.bob.sdk.runs.create(thread, "support", input=message, context={"tenant": "acme"})
        until(lambda: shop.bob.sdk.threads.get(thread)["status"] == "error")
    finally:
        central.start()
    [request] = until(lambda: central.rita.requests(q="o-5"))
    central.rita.decide(request["id"], APPROVE).raise_for_status()
    assert shop.bob.answer(thread) == "Refunded 5."
    [effect] = effects(shop, "o-5")
    assert (request["for"], effect["user"], effect["tenants"][0]) == ("Bob", "Bob", "acme")


@contextmanager
def running(central, shop, order):
    """The call has started, and its effect waits for a reader of the pipe."""
    thread, id = held(shop.bob, refund(order))
    (pipe := shop.folder / "effects").unlink(missing_ok=True)
    os.mkfifo(pipe)
    try:
        central.rita.decide(id, APPROVE).raise_for_status()
        central.rita.reaches(id, "running")
        yield thread, id, pipe
    finally:
        pipe.unlink()


def test_a_call_that_ends_while_the_server_is_down_reports_afterwards(central, shop):
    with running(central, shop, "o-10") as (thread, id, pipe):
        central.kill()
        try:
            assert json.loads(pipe.read_text())["order"] == "o-10"
        finally:
            central.start()
    assert shop.bob.answer(thread) == "Refunded 5." and effects(shop, "o-10") == []
    assert central.rita.request(id)["status"] == "done"


@pytest.mark.system
def test_a_call_whose_project_dies_is_unknown_and_its_thread_goes_on(central, shop):
    with running(central, shop, "o-11") as (thread, id, _):
        shop.kill()
    shop.start()
    assert "unknown" in shop.bob.answer(thread) and effects(shop, "o-11") == []
    assert central.rita.request(id)["status"] == "unknown"


@pytest.mark.system
def test_a_woken_run_that_fails_is_woken_again(central, shop):
    thread, id = held(shop.bob, refund("o-12"))
    central.query(
        "CREATE TRIGGER no_start BEFORE UPDATE ON signoff_requests WHEN new.status = 'running'"
        " BEGIN SELECT RAISE(ABORT, 'broken'); END"
    )
    try:
        central.rita.decide(id, APPROVE).raise_for_status()
        until(lambda: shop.bob.sdk.runs.list(thread, status="error"))
    finally:
        central.query("DROP TRIGGER no_start")
    assert shop.bob.answer(thread) == "Refunded 5." and len(effects(shop, "o-12")) == 1


def test_a_request_that_a_restore_of_the_server_has_lost_is_asked_again(central, shop):
    assert central.cli("backup", "backup.zip").returncode == 0
    thread, id = held(shop.bob, refund("o-7"))
    central.kill()
    try:
        assert central.cli("restore", "backup.zip").returncode == 0
    finally:
        del central.database  # its file has been moved
        central.start()
    until(lambda: central.rita.requests(q="o-7"))
    assert "may have run since" in central.rita.request(id)["warning"]
    central.rita.decide(id, APPROVE).raise_for_status()
    assert shop.bob.answer(thread) == "Refunded 5." and len(effects(shop, "o-7")) == 1


def test_a_project_whose_own_files_are_restored_gets_the_result_and_runs_nothing_again(central, shop):
    thread, id = held(shop.bob, refund("o-8"))
    shop.stop()
    folders = [shop.data, shop.folder / ".langgraph_api"]
    copies = [shutil.copytree(folder, f"{folder}.copy") for folder in folders]
    shop.start()
    central.rita.decide(id, APPROVE).raise_for_status()
    assert shop.bob.answer(thread) == "Refunded 5."
    shop.kill()
    central.query("DELETE FROM signoff_threads WHERE id LIKE :id", id=f"%{thread}")  # as if it were long ago
    for folder, copy in zip(folders, copies, strict=True):
        shutil.rmtree(folder)
        shutil.move(copy, folder)
    shop.start()
    assert shop.bob.answer(thread) == "Refunded 5." and len(effects(shop, "o-8")) == 1


def test_the_packaged_agent_uses_the_server_too(central, tmp_path):
    settings = {"SIGNOFF_SERVER": f" {central.url}/ ", "SIGNOFF_TOKEN": central.add_user("packaged").token}
    with Server(tmp_path, packaged=True, **settings) as agent:
        thread, id = held(me := agent.client(), "send_email to=a@example.com subject=Remote body=Hello")
        central.rita.decide(id, APPROVE).raise_for_status()
        assert me.answer(thread) and len(agent.mails("Remote")) == 1
        assert f"{central.url}/inbox" in agent.log.read_text()
        assert id[:8] in agent.cli("list", "--all", SIGNOFF_URL="").stdout


def test_a_project_without_the_app_is_told_which_line_it_lacks(central, tmp_path):
    half = serve(tmp_path, central, central.add_user("half").token, without=["auth", "http"])
    assert "Nothing wakes a run" in half.cli("doctor").stdout
    with half:
        thread, interrupts = (visitor := half.client(graph="support")).ask(refund("o-9"))
        assert interrupts == [] and "signoff.server.app:app" in visitor.answer(thread)
    assert central.rita.requests(q="o-9") == [] and effects(half, "o-9") == []


def test_the_commands_work_or_say_why_not_and_make_no_ledger(central, tmp_path):
    folder = serve(tmp_path, central, central.add_user("tidy").token, without=["auth"])
    doctor = folder.cli("doctor")
    assert doctor.returncode == 0 and f"people decide at {central.url}/inbox" in doctor.stdout
    wrong = folder.cli("doctor", SIGNOFF_TOKEN="not-the-token")
    assert wrong.returncode == 1 and "Check SIGNOFF_SERVER and SIGNOFF_TOKEN" in wrong.stdout
    for words in (
        *("init", "backup b.zip", "restore b.zip", "restore --in-place", "user add ann", "user list"),
        *("erase --thread t", "audit verify", "report", f"serve --gateway-only --port {folder.port}"),
    ):
        done = folder.cli(*words.split())
        assert done.returncode == 1 and "SIGNOFF_SERVER is set" in done.stderr, words
    itself = folder.cli("serve", "--port", folder.port, SIGNOFF_SERVER=f"http://localhost:{folder.port}")
    assert itself.returncode == 1 and "own address" in itself.stderr
    assert not folder.data.exists() and not (tmp_path / "policy.toml").exists()


def test_a_project_with_no_login_needs_only_the_app(central, tmp_path):
    with serve(tmp_path, central, central.add_user("kiosk").token, without=["auth"]) as kiosk:
        thread, id = held(visitor := kiosk.client(graph="support"), refund("o-6"))
        central.rita.decide(id, APPROVE).raise_for_status()
        assert visitor.answer(thread) == "Refunded 5." and len(effects(kiosk, "o-6")) == 1


def test_a_wrong_token_stops_the_start(central, tmp_path):
    log = serve(tmp_path, central, "not-the-token").refusal()
    assert "Check SIGNOFF_SERVER and SIGNOFF_TOKEN" in log and "not-the-token" not in log


def test_a_project_that_names_itself_as_its_server_does_not_start(central, tmp_path):
    shop = serve(tmp_path, central, "any")
    shop.env["SIGNOFF_SERVER"] = shop.url
    assert "SIGNOFF_SERVER is this project's own address" in shop.refusal()
