"""`signoff.client`, and claims that lapse, against a real server. `tests/clients` has what clients share."""

import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr

from signoff import SignoffError
from signoff import client as lib
from signoff.client import Client
from tests.callers.steps import act, approved, at_once, pending, trail
from tests.harness import APPROVE, edit, until

LEASE = 2  # of this module's server


class Payee(BaseModel):
    name: str
    due: date


@pytest.fixture
def client(team):
    return Client(team.server.url, team.bot.token)


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture(params=["sync", "async"])
def gate(request, client):
    """Gates a function as it is, or as an `async def`. Either way the test calls it plainly."""

    def gate(function, **options):
        if request.param == "sync":
            return client.gated(function, **options)

        async def coroutine(*args, **kwargs):
            return function(*args, **kwargs)

        coroutine.__wrapped__, coroutine.__annotations__ = function, function.__annotations__
        gated = client.gated(**{"name": function.__name__, **options})(coroutine)
        return lambda *args, **kwargs: asyncio.run(gated(*args, **kwargs))

    return gate


def test_a_function_runs_once_with_the_edited_values_in_their_own_types(team, gate, background):
    ran = []

    def pay(to: Payee, /, amount: Decimal, *, note: str = "none") -> Decimal:
        ran.append((to, amount, note))
        return amount

    gated = gate(pay, description="Pay {amount}", facts=lambda args: {"known": args["to"].name}, key="k")
    payee = Payee(name="Ann", due=date(2030, 1, 31))
    result = background(gated, payee, Decimal("19.99"))
    request = pending(team.bot)
    assert request["args"] == {"to": {"name": "Ann", "due": "2030-01-31"}, "amount": 19.99, "note": "none"}
    assert request["caller_says"] == {"description": "Pay 19.99", "facts": {"known": "Ann"}}
    assert ran == [] and "to.due" in team.rita.http.get(f"/inbox/{request['id']}").text
    team.rita.decide(request["id"], edit("pay", amount="0.10")).raise_for_status()
    assert result.result(60) == gated(payee, Decimal("19.99")) == Decimal("0.1")
    assert ran == [(payee, Decimal("0.1"), "none")]


def test_a_caller_that_times_out_and_calls_again_from_many_threads_runs_once(team, gate):
    ran = []

    def pay(amount: int) -> list[int]:
        ran.append(amount)
        return ran

    for _ in range(2):
        with pytest.raises(lib.StillWaiting):
            gate(pay, key="pay-{amount}", timeout=0.1)(5)
    with pytest.raises(lib.StillWaiting, match="withdrawn"):
        gate(pay, timeout=0.1)(6)
    team.rita.decide(pending(team.bot)["id"], APPROVE)
    patient = gate(pay, key="pay-{amount}")
    assert at_once(6, lambda _: patient(5)) == [[5]] * 6 and ran == [5]


def test_the_claim_is_renewed_for_as_long_as_the_function_runs(team, gate):
    def look():
        time.sleep(LEASE * 1.6)  # as a coroutine, it blocks its event loop too

    gate(look, key="k")()
    request = team.bot.http.post("/api/calls", json={"key": "k", "name": "look", "args": {}}).json()
    assert trail(team.bot, request) == ["opened", "running", "done"]


def test_a_function_that_is_interrupted_may_have_run_and_its_key_never_runs_again(gate):
    ran = []

    def look():
        ran.append(1)
        sys.exit("the bank hung up")

    with pytest.raises(SystemExit):
        gate(look, key="k")()
    with pytest.raises(lib.Unknown, match="the bank hung up"):
        gate(look, key="k")()
    assert ran == [1]


@pytest.mark.parametrize("value", ["x" * 3_000_000, "\ud800", object()], ids=type)
def test_a_result_that_cannot_be_stored_is_still_returned_and_the_call_is_done(team, client, value):
    assert client.gated(lambda: value, name="look", key="k")() is value
    request = team.bot.http.post("/api/calls", json={"key": "k", "name": "look", "args": {}}).json()
    assert request["status"] == "done"
    with pytest.raises(lib.AlreadyDone, match="was not kept"):
        client.gated(lambda: value, name="look", key="k")()


def test_reporting_a_result_does_not_use_it_up(client):
    assert list(client.gated(lambda: iter([1, 2]), name="look")()) == [1, 2]


@pytest.mark.parametrize("amount", ["10.00", "12345678901234567.89", "0.123456789012345678901"])
def test_a_decimal_keeps_every_digit_there_and_back(client, amount):
    ran = []

    @client.gated(key="k")
    def look(amount: Decimal) -> Decimal:
        ran.append(amount)
        return amount

    assert [look(Decimal(amount)), look(Decimal(amount)), *ran] == [Decimal(amount)] * 3


def test_a_frozen_or_held_call_waits_and_then_runs(team, client, background):
    ran = threading.Event()
    result = background(client.gated(ran.set, name="thaw"))
    request = pending(team.bot)
    team.rita.http.post("/api/freeze", json={"tool": "thaw"}).raise_for_status()
    team.rita.decide(request["id"], APPROVE)
    assert not ran.wait(0.5)
    team.root.http.delete("/api/freeze")
    result.result(60)
    assert ran.is_set()


def test_what_cannot_be_shown_as_it_would_run_is_refused_before_anyone_is_asked(team, client):
    def pay(password): ...
    def spread(*amounts): ...
    def lock(held: threading.Event): ...

    with pytest.raises(SignoffError, match="password would not come back"):
        client.gated(pay)(SecretStr("hunter2"))
    for function, said in [(spread, "Name each argument"), (lock, "cannot be sent as JSON")]:
        with pytest.raises(SignoffError, match=said):
            client.gated(function)
    assert team.bot.requests() == []


def test_a_method_keeps_its_object(client):
    class Shop:
        price = 3

        @client.gated
        def look(self, count: int):
            return self.price * count

    assert Shop().look(2) == 6


KILLED = """
import os, signal, sys
from signoff.client import Client

heavy = {"langchain_core", "langgraph", "fastapi", "sqlalchemy"} & sys.modules.keys()
assert not heavy, heavy

@Client(*sys.argv[1:]).gated(key="k")
def look():
    with open("effects", "a") as effects:
        effects.write("ran")
    os.kill(os.getpid(), signal.SIGKILL)

look()
"""


def test_a_caller_that_is_killed_after_its_claim_leaves_unknown_and_never_runs_again(team, tmp_path):
    def run():
        command = [sys.executable, "-c", KILLED, team.server.url, team.bot.token]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert run().returncode == -9
    assert "errors.Unknown: look may or may not have run" in run().stderr
    assert (tmp_path / "effects").read_text() == "ran"
    assert until(lambda: team.bot.requests(status="unknown"))


def test_a_lapsed_claim_is_unknown_and_never_given_again_but_a_late_result_counts(team):
    late, settled, again = approved(team), approved(team), approved(team, idempotent=True)
    claims = [act(team.bot, request, "claim").json()["claim"] for request in (late, settled, again)]
    team.bot.reaches(late["id"], "unknown")
    assert act(team.bot, late, "claim").status_code == 409
    assert act(team.bot, late, "renew", claim=claims[0]).status_code == 409
    assert act(team.bot, late, "result", claim=claims[0], status="done").json()["status"] == "done"

    team.bot.reaches(settled["id"], "unknown")
    team.rita.http.post(f"/api/approvals/{settled['id']}/settle", json={"outcome": "not_done"})
    assert act(team.bot, settled, "result", claim=claims[1], status="done").status_code == 409
    assert trail(team.bot, settled)[-2:] == ["failed", "reported"]

    team.bot.reaches(again["id"], "approved")
    assert act(team.bot, again, "claim").json()["claim"] != claims[2]
