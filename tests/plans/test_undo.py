"""Undoing a call and a plan, through the routes and the runner."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import pytest
from fastapi.testclient import TestClient
from langchain_core.tools import tool
from langgraph.prebuilt import ToolRuntime
from pydantic import SecretStr
from typer.testing import CliRunner

from signoff import Signoff, gated
from signoff.cli.main import app
from signoff.ledger import audit, erasure, restores
from signoff.ledger.ledger import Ledger
from signoff.server.host import standalone
from tests.harness import APPROVE, REJECT, edit, until
from tests.own_tools.pages import blocks
from tests.plans.shop import fail, lose_track, move, step
from tests.plans.undoable import Office

CHARGE = '[[rule]]\ntool = "charge"\n'
AS_BEFORE = {"plan": "solo", "balance": 100}


@pytest.fixture
def office(policy, monkeypatch):
    """Call it with a policy, and any further tools."""
    monkeypatch.setenv("SIGNOFF_AUTH", "tokens")
    monkeypatch.setenv("SIGNOFF_GATEWAY", "false")  # an undo does not need it
    with ExitStack() as stack:

        def start(rules="", *tools):
            policy(f'default = "ask"\n{rules}')
            return stack.enter_context(Office(*tools))

        yield start


def refund(office, customer="a", **options):
    return office.did("refund", customer=customer, amount=30, **options)


def test_an_undo_is_a_new_request_of_the_callers_and_the_two_link(office, database):
    office = office()
    done = refund(office, approval=edit("refund", amount=20))
    assert office.get(done)["undoable"]
    undo = office.asks(done, office.root)
    assert (undo["name"], undo["args"]) == ("charge", {"customer": "a", "amount": 20})  # as it was edited
    assert (undo["status"], undo["requester"], undo["via"]) == ("pending", "root", "undo")
    assert (undo["undoes"], office.get(done)["undone_by"], undo["undoable"]) == (done, undo["id"], False)
    office.decide(undo["id"])
    assert (office.ends(undo["id"]), office.shop.accounts["a"]) == ("done", AS_BEFORE)
    assert (office.undo(done).status_code, office.effects) == (409, [("refund", "a"), ("charge", "a")])
    assert audit.verify(office.signoff.db).problem is None


def test_who_may_undo(office):
    office = office('[[rule]]\ntool = "refund"\nroles = ["finance"]')
    statuses = {
        name: office.undo(refund(office, name), getattr(office, name)).status_code
        for name in ("ann", "fay", "root", "audrey", "rita", "bo")
    }
    assert statuses == {"ann": 200, "fay": 200, "root": 200, "audrey": 403, "rita": 404, "bo": 404}


def test_whoever_asks_for_an_undo_cannot_approve_it(office):
    office = office()
    undo = office.asks(refund(office), office.rita)
    reply = office.rita.post(f"/api/approvals/{undo['id']}/decision", json=APPROVE)
    assert reply.json()["code"] == "own_request"


def test_only_a_done_call_of_a_tool_with_an_undo_is_undone(office):
    office = office()
    office.shop.during |= {("refund", "b"): fail, ("refund", "c"): lose_track}
    others = [refund(office, approval=None), refund(office, "b"), refund(office, "c")]
    for id in [*others, office.did("mail", customer="a")]:
        assert (office.undo(id).status_code, office.get(id)["undone_by"]) == (409, None)


@pytest.mark.parametrize("end", ["rejected", "cancelled", "expired", "failed", "unknown", "pending"])
def test_an_undo_may_be_asked_for_again_only_if_it_did_not_happen(end, office):
    office = office()
    office.shop.during["charge", "a"] = fail if end == "failed" else lose_track
    first = office.asks(done := refund(office))["id"]
    if end == "cancelled":
        office.ann.post(f"/api/approvals/{first}/cancel")
    elif end == "expired":
        office.chat.advance(days=8)
        office.ledger.sweep()
    elif end != "pending":
        office.decide(first, REJECT if end == "rejected" else APPROVE)
        office.ends(first)
    assert office.get(first)["status"] == end
    again = office.undo(done)
    if end in ("unknown", "pending"):
        assert (again.status_code, office.get(done)["undone_by"]) == (409, first)
    else:
        assert (again.json()["status"], office.get(done)["undone_by"]) == ("pending", again.json()["id"])


@pytest.mark.parametrize("rival", ["step", "plan"])
def test_of_two_undos_that_race_one_opens(rival, office, database, monkeypatch):
    office = office(f'{CHARGE}effect = "allow"')
    plan = office.ran([step("refund", "a", amount=30)])
    [done] = office.ledger.steps(plan)
    both_have_checked = threading.Barrier(2)

    def after_both(original):
        def wait(*args):
            both_have_checked.wait(120)
            return original(*args)

        return wait

    for name in ("open", "open_plan"):
        monkeypatch.setattr(Ledger, name, after_both(getattr(Ledger, name)))
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(office.undo, [done.id, plan if rival == "plan" else done.id]))
    assert sorted(reply.status_code for reply in replies) == [200, 409]
    assert office.ends(next(reply for reply in replies if reply.is_success).json()["id"]) == "done"
    assert office.shop.accounts["a"] == AS_BEFORE


def test_the_policy_and_its_budgets_judge_an_undo(office):
    office = office(f'{CHARGE}effect = "allow"\nbudget = {{ max = 1, per = "1d", over = "deny" }}')
    assert office.ends(office.asks(refund(office, "a"))["id"]) == "done"
    assert office.asks(refund(office, "b"))["status"] == "denied"
    assert office.shop.accounts["b"]["balance"] == 70


def test_an_undo_can_be_edited_and_asks_again_if_its_facts_move(office):
    office = office(f'{CHARGE}delay = "1h"')
    undo = office.asks(refund(office))["id"]
    office.decide(undo, edit("charge", amount=10))
    office.shop.accounts["a"]["balance"] = 5
    office.chat.advance(hours=1)
    office.ledger.sweep()
    until(lambda: office.ledger.find(undo).status == "pending")
    office.decide(undo)
    office.chat.advance(hours=1)
    office.ledger.sweep()
    assert (office.ends(undo), office.shop.accounts["a"]["balance"]) == ("done", 15)


def test_the_runner_leaves_a_frozen_undo_unread_until_the_freeze_ends(office, monkeypatch):
    monkeypatch.setattr("signoff.gateway.runner._LONGEST_REST", 3600)
    office = office('[[rule]]\ntool = "change_plan"\nwhen = "args.plan == \'solo\'"\neffect = "allow"')
    undo, looks, obstacle = office.asks(refund(office))["id"], [], office.ledger.obstacle
    office.ledger.obstacle = lambda request: looks.append(request.id) or obstacle(request)
    office.root.post("/api/freeze", json={"tool": "charge"}).raise_for_status()
    office.decide(undo)
    until(lambda: undo in looks)
    for customer in "bc":  # so the runner has come round twice more
        assert office.ends(office.asks(office.did("change_plan", customer=customer))["id"]) == "done"
    assert (looks.count(undo), office.get(undo)["status"]) == (1, "approved")
    office.root.delete("/api/freeze").raise_for_status()
    assert office.ends(undo) == "done"


def test_an_undo_gets_the_real_secrets_and_shows_none(office):
    got = []

    @gated(undo=lambda done: ("revoke", {"note": f"was {done.args['key']}"}))
    @tool
    def issue(key: SecretStr) -> str:
        """Issue a key."""
        return "Issued."

    @gated(undo=lambda done: int(done.args["note"]))
    @tool
    def revoke(note: str) -> str:
        """Revoke a key. Its argument is not declared a secret."""
        got.append(note)
        return f"Revoked what {note}."

    office = office("", issue, revoke)
    undo = office.undone(office.did("issue", key="hunter2-hunter2"))
    plan = office.undone(office.ran([{"tool": "issue", "args": {"key": "hunter2-in-a-plan"}}]))
    assert got == ["was hunter2-hunter2", "was hunter2-in-a-plan"]
    assert (crashed := office.undo(undo)).status_code == 422
    paths = (f"/api/approvals/{undo}", f"/inbox/{undo}", f"/api/plans/{plan}", "/api/audit")
    assert not [reply.url for reply in (crashed, *map(office.root.get, paths)) if "hunter2" in reply.text]


@pytest.mark.parametrize(
    ("returns", "value"),
    [(str, '{"id": 7}'), (dict, {"id": 7}), (Any, {"id": 7}), (Any, "7"), (int, 7), (list[str], ["a"])],
)
def test_an_undo_gets_what_the_tool_returned_in_a_graph_and_in_the_runner(returns, value, office):
    results = []

    @gated(undo=lambda done: results.append(done.result) or ("flip", {}))
    @tool
    def flip() -> returns:
        """It is its own undo."""
        return value

    office = office("", flip)
    office.asks(office.undone(office.did("flip")))
    assert results == [value, value]


@pytest.mark.parametrize(
    ("named", "said"),
    [
        (("nothing", {}), "there is no such tool"),
        (("in_a_graph", {}), "only a graph can give it runtime"),
        (("charge", {"customer": "a"}), "amount"),
        ("charge", "must return"),
    ],
)
def test_an_undo_that_cannot_run_opens_nothing(named, said, office):
    @gated(undo=lambda done: named)
    @tool
    def in_a_graph(runtime: ToolRuntime) -> str:
        """Do something."""
        return "Done."

    office = office("", in_a_graph)
    reply = office.undo(done := office.did("in_a_graph"))
    assert (reply.status_code, office.get(done)["undone_by"]) == (422, None)
    assert said in reply.json()["detail"]


def test_the_command_lists_each_refused_step_of_an_undo_on_its_own_line(office, monkeypatch):
    office = office(f'{CHARGE}effect = "deny"')
    plan = office.ran([step("refund", name, amount=5) for name in "ab"])

    def in_process(_, message):
        return office.ann.request(**{k: v for k, v in message.arguments.items() if k != "timeout"})

    monkeypatch.setattr("signoff.cli.api.send", in_process)
    result = CliRunner().invoke(app, ["undo", plan])
    lines = result.stderr.splitlines()
    assert (result.exit_code, [line[:8] for line in lines]) == (1, ["The plan", "- step 1", "- step 2"])


def test_adding_an_undo_keeps_a_tools_id(office):
    plain = office().shop.tools[2]
    assert gated(plain, undo=lambda done: None).spec.id == plain.spec.id


def test_an_erasure_keeps_the_links_and_leaves_nothing_to_undo(office):
    office = office()
    undo, other = office.undone(done := refund(office)), refund(office, "b")
    erasure.erase(office.signoff.db, [undo, other], "root", "request", office.signoff.clock)
    assert (office.get(undo)["undoes"], office.undo(done).status_code) == (done, 409)
    assert "erased" in office.undo(other).json()["detail"]
    erasure.erase(office.signoff.db, [done], "root", "request", office.signoff.clock)
    assert office.get(done)["undone_by"] == undo


def test_after_a_restore_no_rule_undoes_an_older_call_unasked(office):
    office = office(f'{CHARGE}effect = "allow"')
    older = [refund(office), office.ran([step("refund", "b", amount=30)])]
    restores.put_in_doubt(office.ledger, "root")
    for undo in map(office.asks, older):
        assert undo["status"] == "pending" and "may have run since" in undo["warning"]
    assert office.ends(office.asks(refund(office, "c"))["id"]) == "done"


def test_the_undo_of_the_job_for_40_customers_takes_one_decision(office):
    office, customers = office(), [f"c-{number}" for number in range(40)]
    undo = office.asks(plan := office.ran(move(*customers)))
    reverse = [(name, customer) for customer in reversed(customers) for name in ("charge", "change_plan")]
    assert [(one["tool"], one["group"]) for one in undo["steps"]] == reverse
    assert [(one["tool"], one["group"]) for one in undo["not_undone"]] == [("mail", c) for c in customers]
    assert (undo["undoes"], office.ann.get(f"/api/plans/{plan}").json()["undone_by"]) == (plan, undo["id"])
    assert office.undo(plan).status_code == 409
    office.decide(undo["id"])
    assert (office.ends(undo["id"]), office.effects[120:]) == ("done", reverse)
    assert [office.shop.accounts[name] for name in customers] == [AS_BEFORE] * 40
    assert {office.undo(id).status_code for id in (plan, office.ledger.steps(plan)[0].id)} == {409}


def test_a_plans_undo_leaves_what_is_undone_and_a_second_takes_up_the_rest(office):
    office = office()
    office.undone(office.ledger.steps(plan := office.ran(move("a", "b", "c")))[1].id)
    office.shop.during["charge", "b"] = fail
    first = office.asks(plan)
    assert "has an undo already" in first["not_undone"][0]["reason"]
    office.decide(first["id"], {**APPROVE, "skip": ["c"]})
    assert (office.ends(first["id"]), office.shop.accounts["a"]) == ("failed", AS_BEFORE)
    assert [one["group"] for one in office.asks(plan)["steps"]] == ["c", "c", "b", "b"]


def test_a_step_whose_undo_is_refused_holds_back_its_group_only(office):
    office = office()
    plan = office.ran(move("a", "b"))
    office.shop.accounts["a"]["closed"] = True
    undo = office.asks(plan)
    assert [one["group"] for one in undo["steps"]] == ["b", "b"]
    assert [one["reason"] for one in undo["not_undone"][:2]] == [
        "Step 2 came after it, and cannot be undone.",
        "Its undo was refused: The account is closed.",
    ]


def test_a_plan_is_undone_once_it_has_ended_and_by_someone_who_may_undo_each_step(office):
    office = office('[[rule]]\ntool = "refund"\nroles = ["finance", "reviewer"]')
    assert office.undo(office.ran(move("a"), approval=None)).status_code == 409
    plan = office.ran(move("b"))
    assert [office.undo(plan, who).status_code for who in (office.fay, office.rita)] == [403, 200]


def test_a_plan_of_undos_waits_at_a_delay_and_goes_on_past_a_step_that_hangs(office):
    release = threading.Event()

    @gated(timeout=0.05, undo=lambda done: None)
    @tool
    def hang() -> str:
        """Never answer in time."""
        return str(release.wait(120))

    @gated(undo=lambda done: ("hang", {}))
    @tool
    def begin() -> str:
        """Do something."""
        return "Done."

    office = office(f'{CHARGE}delay = "1h"', hang, begin)
    undo = office.asks(office.ran([*move("a"), {"tool": "begin", "args": {}, "group": "x"}]))["id"]
    office.decide(undo)
    until(lambda: office.ledger.steps(undo)[0].status == "unknown")
    office.chat.advance(hours=1)
    office.ledger.sweep()
    assert (office.ends(undo), office.shop.accounts["a"]) == ("failed", AS_BEFORE)
    release.set()


def test_the_example_in_the_docs_undoes_an_agents_call_on_a_standalone_server(policy, monkeypatch):
    monkeypatch.setenv("SIGNOFF_AUTH", "tokens")
    policy('default = "allow"\n[[rule]]\ntool = "*"\nagent = "bot"\nwhen = "args.room == \'101\'"')
    exec(blocks("plans.md", "python")[0], example := {"__name__": "example"})
    signoff = Signoff()
    bot, root = (
        {"authorization": f"Bearer {signoff.accounts.add(name, roles)}"}
        for name, roles in {"bot": [], "root": ["admin", "reviewer"]}.items()
    )
    with TestClient(standalone(signoff, [example["move_guest"]], "a test")) as http:
        call = {"name": "move_guest", "arguments": {"guest": "ada", "room": "202"}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        accept = {"accept": "application/json, text/event-stream"}
        http.post("/gateway/mcp", json=message, headers=bot | accept).raise_for_status()
        events = http.get("/api/audit", headers=bot).json()["items"]
        done = events[0]["request_id"]
        until(lambda: signoff.ledger.find(done).status == "done")
        undo = http.post(f"/api/approvals/{done}/undo", headers=bot).json()
        assert (undo["status"], example["ROOMS"]) == ("pending", {"ada": "202"})  # by the rule for its agent
        http.post(f"/api/approvals/{undo['id']}/decision", json=APPROVE, headers=root).raise_for_status()
        until(lambda: example["ROOMS"] == {"ada": "101"})
