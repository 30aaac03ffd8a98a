"""The examples in docs/other-agents.md, the Python client's README and docs/production.md."""

import json
import socket
import subprocess

import httpx

from signoff import Signoff
from signoff.core.request import LOCAL
from signoff.gateway.calls import NewCall, open_call
from signoff.ledger import outbox
from signoff.notify.webhooks import receivers
from tests.callers.steps import act, pending
from tests.harness import APPROVE, REJECT, clean_env, edit, free_port, until, warm
from tests.harness.receiver import SECRET, Receiver
from tests.own_tools.pages import blocks

[CALL] = (json.loads(code) for code in blocks("other-agents.md", "json") if "pay_invoice" in code)
[SCRIPT] = (code for code in blocks("other-agents.md", "python") if "pay_invoice" in code)
[PLAN] = blocks("../clients/python/README.md", "python")


def example(code, **settings):
    command = [warm("python"), "-c", code]
    return subprocess.Popen(command, env=clean_env(**settings), stdout=subprocess.PIPE, text=True)


def test_the_script_pays_once_however_often_it_is_started(team):
    settings = {"SIGNOFF_URL": team.server.url, "SIGNOFF_TOKEN": team.bot.token}
    first = example(SCRIPT, **settings)
    try:
        team.rita.decide(pending(team.bot)["id"], edit("pay_invoice", amount=800)).raise_for_status()
        assert first.communicate(timeout=60)[0] == "Calling the bank\nPaid 800 for 2031-7.\n"
    finally:
        first.kill()
    assert example(SCRIPT, **settings).communicate(timeout=60)[0] == "Paid 800 for 2031-7.\n"


def test_the_script_goes_on_with_a_plan(team):
    script = example(SCRIPT + PLAN, SIGNOFF_URL=team.server.url, SIGNOFF_TOKEN=team.bot.token)
    try:
        team.rita.decide(pending(team.bot)["id"], REJECT).raise_for_status()
        team.rita.decide(pending(team.bot)["id"], {**APPROVE, "skip": ["2031-8"]}).raise_for_status()
        _, paid, left_out, done = script.communicate(timeout=60)[0].splitlines()
    finally:
        script.kill()
    assert (paid, done) == ("Calling the bank", "2031-9 done Paid 250 for 2031-9.")
    assert left_out.startswith("2031-8 cancelled")


def test_the_body_opens_a_request(team):
    request = team.bot.http.post("/api/calls", json=CALL).json()
    team.rita.decide(request["id"], APPROVE).raise_for_status()
    assert act(team.bot, request, "claim", claim=CALL["claim"]).json()["args"] == CALL["args"]


def test_the_receiver_takes_what_is_signed_and_the_event_is_as_shown(monkeypatch, policy):
    policy("")
    port = free_port()
    url, process = (
        f"http://127.0.0.1:{port}",
        example(blocks("production.md", "python")[0], PORT=port, SIGNOFF_WEBHOOK_SECRET=SECRET),
    )

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        until(listens)
        assert httpx.post(url, json={"id": "unsigned"}).status_code == 401
        with Receiver() as other:
            monkeypatch.setenv("SIGNOFF_WEBHOOK_URLS", f"{url} {other.url}")
            monkeypatch.setenv("SIGNOFF_WEBHOOK_SECRET", SECRET)
            signoff = Signoff()
            outbox.subscribe(signoff.db, found := receivers(signoff.settings))
            request = open_call(signoff, LOCAL, NewCall(**CALL))
            for receiver in found:
                assert outbox.deliver(signoff.db, receiver, signoff.clock)
    finally:
        process.kill()
        printed = process.communicate()[0]
    assert printed == f"signoff.opened {request.id}\n"
    [shown], [sent] = map(json.loads, blocks("production.md", "json", "Webhooks")), other.events
    assert sent.keys() - {"webhook-id"} == shown.keys() and sent["data"] == shown["data"]
