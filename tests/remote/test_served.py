"""Someone's project on a LangGraph server of its own, with its ledger on another server."""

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
    with Server(tmp_path_factory.mktemp("central"), "", SIGNOFF_AUTH="tokens") as server:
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


def test_without_its_server_the_project_talks_on_and_a_call_waits_for_the_restart(central, shop):
    central.kill()
    try:
        thread, _ = shop.bob.ask("Hello")
        assert shop.bob.answer(thread) == "Hello"
        shop.bob.sdk.runs.create(thread, "support", input={"messages": [("user", refund("o-5"))]})
    finally:
        central.start()
    [request] = until(lambda: central.rita.requests(q="o-5"))
    central.rita.decide(request["id"], APPROVE).raise_for_status()
    assert shop.bob.answer(thread) == "Refunded 5." and len(effects(shop, "o-5")) == 1


def test_a_project_with_no_login_needs_only_the_app(central, tmp_path):
    with serve(tmp_path, central, central.add_user("kiosk").token, without=["auth"]) as kiosk:
        thread, id = held(visitor := kiosk.client(graph="support"), refund("o-6"))
        central.rita.decide(id, APPROVE).raise_for_status()
        assert visitor.answer(thread) == "Refunded 5." and len(effects(kiosk, "o-6")) == 1


def test_a_wrong_token_stops_the_start(central, tmp_path):
    log = serve(tmp_path, central, "not-the-token").refusal()
    assert "Check SIGNOFF_SERVER and SIGNOFF_TOKEN" in log and "not-the-token" not in log
