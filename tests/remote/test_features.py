"""What the server offers, used on the calls of a project elsewhere."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from langchain_core.tools import tool
from typer.testing import CliRunner

from signoff import gated
from signoff.cli.main import app
from signoff.core.request import Person
from signoff.errors import Invalid, OwnRequest, Unavailable
from signoff.ledger.erasure import Retention, find_by_thread
from signoff.ledger.ledger import Answer
from signoff.policy.rules import parse_policy
from tests.harness import APPROVE, edit, until
from tests.inprocess import Chat, payments
from tests.remote.central import Central
from tests.remote.test_faults import ALLOW, JOBS, Killed, die_at_the_finish
from tests.remote.test_gate import wallet
from tests.scripted import call


@pytest.fixture
def serve(tmp_path, monkeypatch):
    return lambda policy="": Central(tmp_path, monkeypatch, policy)


def test_a_freeze_a_budget_and_a_new_policy_reach_its_calls(serve):
    budget = 'budget = { sum = "args.amount", max = 15, per = "1d" }'
    central, (paid, pay) = serve(f"{ALLOW}\n{budget}"), payments()
    first, second, third = (Chat([call("pay", to=name)], tools=[pay]) for name in ("ann", "bob", "cat"))
    assert first.say() == []
    for chat in second, third:
        central.decide(*chat.say()).raise_for_status()
    central.post("root", "/api/freeze", {"tool": "pay", "reason": "An incident"}).raise_for_status()
    assert "An incident" in second.resume("go")[0].value["error"] and paid == [("ann", 10)]
    central.send("root", "DELETE", "/api/freeze", params={"tool": "pay"}).raise_for_status()
    assert second.resume("go") == []
    central.signoff.publish_policy(parse_policy('default = "deny"', "A reload"), "root")
    assert third.resume("go") == [] and "denied" in third.results[0] and paid == [("ann", 10), ("bob", 10)]


def test_an_observed_call_runs_even_if_its_preview_crashes(serve):
    central = serve('[[rule]]\ntool = "pay"\neffect = "ask"\nmode = "observe"')
    paid, pay = payments()
    assert Chat([call("pay", to="ann")], tools=[gated(pay, preview=lambda args: 1 / 0)]).say() == []
    assert paid == [("ann", 10)] and central.get("/api/approvals")["items"][0]["would_have"] == "ask"


def test_a_call_past_its_time_limit_is_unknown_until_it_reports(serve):
    central = serve(ALLOW)

    @tool
    def pay() -> str:
        """Pay."""
        until(lambda: central.get("/api/approvals", status="unknown")["items"])
        return "Paid."

    assert Chat([call("pay")], tools=[gated(pay, timeout=0.05)]).say() == []
    assert [event["event"] for event in central.get("/api/audit")["items"]][-2:] == ["unknown", "done"]


def test_a_misspelt_edit_is_refused_and_the_call_still_waits(serve):
    central, (paid, pay) = serve(), payments()
    [held] = (chat := Chat([call("pay", to="ann")], tools=[pay])).say()
    refused = central.decide(held, edit("pay", amout=1))
    assert refused.status_code == 422 and "amout" in refused.text
    central.decide(held, edit("pay", amount=1)).raise_for_status()
    assert chat.resume("go") == [] and paid == [("ann", 1)]


def approve_all(central, who="rita"):
    shown = central.send(who, "GET", "/api/bulk").json()["shown"]
    return central.post(who, "/api/bulk", {**APPROVE, "shown": shown}).raise_for_status().json()


@pytest.mark.parametrize("from_outside", [[], [1]])
def test_calls_that_are_approved_together_follow_each_others_changes_and_no_other(serve, from_outside):
    central, (spent, spend) = serve(), wallet()
    first, second = chats = [Chat([call("spend", amount=amount)], tools=[spend]) for amount in (10, 20)]
    assert all(chat.say() for chat in chats) and len(approve_all(central)["decided"]) == 2
    assert "comes first" in second.resume("go")[0].value["error"]
    spent += from_outside
    asked_again = [len(chat.resume("go")) for chat in (first, second)]
    assert (asked_again, spent) == (([1, 1], [1]) if from_outside else ([0, 0], [10, 20]))


def as_user(name, asked, tool):
    chat = Chat([asked], tools=[tool])
    chat.config["configurable"]["langgraph_auth_user"] = SimpleNamespace(identity=name)
    return chat


@pytest.mark.parametrize("job", JOBS)
def test_the_person_whom_a_call_is_for_approves_it_in_no_way(serve, job):
    central, (spent, spend) = serve(), wallet()
    [held] = (chat := as_user("Bob", JOBS[job][0], spend)).say()
    id, accounts, ledger = held.value["request_id"], central.signoff.accounts, central.signoff.ledger
    accounts.delegate("bob", "other", datetime.now(UTC) + timedelta(days=1))
    for who in "bob", "other":
        assert central.decide(held, who=who).json()["code"] == "own_request"
        assert approve_all(central, who)["decided"] == []
        ticked = central.post(who, "/inbox/several", {**APPROVE, "revisions": {id: 1}})
        assert ticked.status_code == 403
    for one in [id, *(step.id for step in ledger.steps(id))]:
        with pytest.raises(OwnRequest):  # where a click in Slack ends
            ledger.decide(Person("bob", ("reviewer",)), [Answer(one, APPROVE)], "slack")
    assert len(chat.resume(APPROVE)) == 1 and spent == []

    central.decide(held).raise_for_status()
    central.line = die_at_the_finish
    with pytest.raises(Killed):
        chat.resume("go")
    central.advance(seconds=601)
    [unknown] = central.get("/api/approvals", status="unknown")["items"]
    settle = f"/api/approvals/{unknown['id']}/settle", {"outcome": "not_done"}
    assert [central.post(who, *settle).status_code for who in ("bob", "other", "rita")] == [403, 403, 200]


def test_a_grant_covers_only_the_same_users_calls_so_none_that_are_for_its_giver(serve):
    central, (paid, pay) = serve('[[rule]]\ntool = "pay"\ngrant = { max_calls = 5 }'), payments()
    [held] = as_user("Ann", call("pay", to="x"), pay).say()
    central.decide(held, {**APPROVE, "grant": {"calls": 5}}, "bob").raise_for_status()
    assert [len(as_user(name, call("pay", to="x"), pay).say()) for name in ("Ann", "Bob")] == [0, 1]
    assert len(paid) == 1


@pytest.mark.parametrize("how", ["--thread", "--matching", "retention"])
def test_an_erased_call_leaves_nothing_and_does_not_run_again(serve, monkeypatch, how):
    central, (paid, pay) = serve(), payments()
    chat = as_user("Zebedee", call("pay", to="zebedee"), pay)
    central.decide(*chat.say("Pay Zebedee.")).raise_for_status()
    paused, thread = chat.graph.get_state(chat.config).config, chat.config["configurable"]["thread_id"]
    chat.resume("go")
    if how == "retention":
        central.advance(days=2)
        Retention(central.signoff.db, 86400, central.signoff.clock).step()
    else:
        env = {"SIGNOFF_SERVER": "", "SIGNOFF_DATA_DIR": str(central.signoff.settings.data_dir)}
        done = CliRunner().invoke(
            app, ["erase", how, thread if how == "--thread" else "zebedee", "--json"], env=env
        )
        assert f"conversation http/bot/{thread}" in [one["what"] for one in json.loads(done.stdout)["left"]]
    assert "zebedee" not in json.dumps([central.get("/api/approvals"), central.get("/api/audit")]).lower()
    assert "__interrupt__" not in chat.graph.invoke(None, paused) and len(paid) == 1


def test_a_thread_id_that_two_projects_share_erases_neither(serve):
    central, (_, pay) = serve(ALLOW), payments()
    central.post(
        "bob", "/api/calls", {"name": "x", "args": {}, "key": "k", "conversation": "1"}
    ).raise_for_status()
    for account in "bot", "other":
        central.tokens["bot"], chat = central.tokens[account], Chat([call("pay", to="ann")], tools=[pay])
        chat.config["configurable"]["thread_id"] = "1"
        chat.say()
    with pytest.raises(Invalid, match=r"Name one of: http/bot/1, http/other/1\."):
        find_by_thread(central.signoff.db, "1")
    assert len(find_by_thread(central.signoff.db, "http/other/1")) == 1


def test_a_removed_account_starts_nothing_and_a_new_token_goes_on(serve):
    central, (paid, pay) = serve(), payments()
    central.decide(*(chat := Chat([call("pay", to="ann")], tools=[pay])).say()).raise_for_status()
    new = central.signoff.accounts.rotate("bot")
    with pytest.raises(Unavailable, match="Check SIGNOFF_SERVER and SIGNOFF_TOKEN"):
        chat.resume("go")
    central.tokens["bot"] = new
    assert chat.run(None) == [] and paid == [("ann", 10)]

    central.decide(*(chat := Chat([call("pay", to="bob")], tools=[pay])).say()).raise_for_status()
    central.signoff.accounts.remove("bot")
    with pytest.raises(Unavailable, match="rotated or removed"):
        chat.resume("go")
    assert len(paid) == 1


def test_a_plan_is_checked_in_several_messages(serve):
    central, (spent, spend) = serve(), wallet(left=5000)
    steps = [{"tool": "spend", "args": {"amount": amount + 1}} for amount in range(120)]
    [held] = (chat := Chat([call("propose_plan", title="Spend", steps=steps)], tools=[spend])).say()
    central.decide(held).raise_for_status()
    central.post("root", "/api/freeze", {"tool": "spend", "reason": "Enough"}).raise_for_status()
    assert "Enough" in chat.resume("go")[0].value["error"] and spent == []
    assert [len(one["args"]["reads"]) for one in central.sent if one["command"] == "check"][:2] == [100, 20]
