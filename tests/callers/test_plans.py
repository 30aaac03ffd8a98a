"""Plans and delayed calls over HTTP, and through `signoff.client`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

from signoff import Signoff, SignoffError
from signoff.client import Cancelled, Client, StillWaiting
from signoff.core import presence
from signoff.core.request import LOCAL
from signoff.errors import TooLarge
from signoff.gateway import calls, http_plans
from tests.callers.steps import act, at_once, pending, post, post_plan, propose, step, submit, trail
from tests.harness import APPROVE, REJECT, edit, until


def read(who, plan, **params):
    return who.http.get(f"/api/plans/{plan['id']}", params=params).raise_for_status().json()


def statuses(plan):
    return [one["status"] for one in plan["steps"]]


def run(who, one, status="done"):
    claim = act(who, one, "claim").raise_for_status().json()
    act(who, one, "result", claim=claim["claim"], status=status, result="So it went.").raise_for_status()
    return claim["args"]


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


def test_steps_are_claimed_in_turn_and_a_failure_cancels_only_its_group(team):
    plan = propose(team.bot, step("look", "a"), step("pay", "a"), step("mail", "a"), step("pay", "b"))
    look, pay, mail, other = plan["steps"]
    assert (plan["status"], act(team.bot, look, "claim").status_code) == ("pending", 409)
    assert [one["id"] for one in team.rita.requests(requester=team.name)] == [plan["id"]]
    team.rita.decide(plan["id"], APPROVE).raise_for_status()

    assert [act(team.bot, one, "claim").status_code for one in (plan, pay, other)] == [409] * 3
    assert act(team.rita, look, "claim").status_code == 403
    run(team.bot, look)
    run(team.bot, pay, "failed")
    assert act(team.bot, mail, "claim").status_code == 409
    assert run(team.bot, other) == {"amount": 5}
    ended = read(team.bot, plan)
    assert (ended["status"], statuses(ended)) == ("ended", ["done", "failed", "cancelled", "done"])
    assert [(total["tool"], total["sum"]) for total in ended["totals"]] == [("look", "5"), ("pay", "5")]


def test_a_key_names_one_plan_of_one_caller(team):
    ids = at_once(4, lambda _: propose(team.bot, step(), step("mail"), key="k")["id"])
    assert len(set(ids)) == 1
    assert post_plan(team.bot, step(), step("mail"), key="k", title="Another").status_code == 409
    for other in (step("mail", "a"), step("mail", args={"amount": 6}), step("fax")):
        assert post_plan(team.bot, step(), other, key="k").status_code == 409
    assert submit(team.bot, key="k")["id"] not in ids
    assert propose(team.root, step("look"), key="k")["id"] not in ids


def test_a_bad_plan_names_each_bad_step_and_opens_nothing(team):
    schema = {"properties": {"amount": {"type": "string"}}}
    bad = step("wipe"), step(schema=schema), step("pаy"), step(idempotent="yes"), step("propose_plan")
    refused = post_plan(team.bot, step(), *bad, key="k")
    assert refused.status_code == 422
    assert [name.split()[1] for name in refused.json()["fields"]] == ["2", "3", "4", "5", "6"]
    assert [*post_plan(team.bot, step(), 7, step(colour="red")).json()["fields"]] == [
        "step 2",
        "step 3, colour",
    ]
    assert "at most 1,000" in post_plan(team.bot, *[step()] * 1001).json()["detail"]
    assert post_plan(team.bot).status_code == 422
    assert team.bot.requests() == []
    assert propose(team.bot, step(), key="k")["status"] == "pending"


def test_a_plan_meets_the_checks_of_a_call(team):
    taken = post_plan(team.bot, step(), step("Send_Email"))
    assert (taken.status_code, "Send_Email is one of this deployment's" in taken.text) == (403, True)
    assert post_plan(team.server.add_user(f"{team.name}-m", "metrics"), step()).status_code == 403
    plan = propose(team.bot, *[step(args={"amount": n}) for n in range(25)], key="k")
    for _ in range(19):
        submit(team.bot)
    assert (post(team.bot).status_code, post_plan(team.bot, step()).status_code) == (429, 429)
    assert propose(team.bot, *[step(args={"amount": n}) for n in range(25)], key="k")["id"] == plan["id"]
    assert (
        team.server.add_user(f"{team.name}-2").http.get(f"/api/plans/{plan['id']}?wait=60").status_code == 404
    )


def test_a_steps_secret_reaches_only_its_claim_and_its_words_are_the_callers(team):
    key, schema = "hunter2-hunter2", {"properties": {"key": {"writeOnly": True}}}
    first = step("trusting", key, {"key": key}, schema=schema, facts={"safe": True})
    plan = propose(team.bot, first, step(description=f"After {key}"), title=f"Use {key}", conversation=key)
    assert plan["status"] == "pending"  # the policy does not take the caller's word for a fact
    assert [one["caller_says"] for one in plan["steps"]] == [
        {"facts": {"safe": True}},
        {"description": "After **********"},
    ]
    team.rita.decide(plan["id"], APPROVE).raise_for_status()
    assert run(team.bot, plan["steps"][0]) == {"key": key}
    ids = [one["id"] for one in (plan, *plan["steps"])]
    assert key not in str([read(team.root, plan), *map(team.root.request, ids), *map(team.root.events, ids)])


def test_a_wait_ends_when_the_last_step_is_approved_by_its_own_id(team, background):
    plan = propose(team.bot, step(), step("mail"))
    assert read(team.bot, plan, wait=0.1)["status"] == "pending"
    waiting = background(read, team.bot, plan, wait=60)
    for one in plan["steps"]:
        team.rita.decide(one["id"], APPROVE).raise_for_status()
    assert waiting.result(60)["status"] == "running"
    assert trail(team.bot, plan) == ["opened", "approved"]  # the event is what ends a wait


def test_a_caller_that_runs_steps_is_not_taken_for_gone(policy):
    policy('default = "allow"')
    now = [datetime.now(UTC)]
    signoff = Signoff(clock=lambda: now[0])
    plan = http_plans.open_plan(signoff, LOCAL, http_plans.NewPlan(key="k", title="T", steps=[step()] * 2))
    now[0] += timedelta(minutes=5)
    assert presence.silent_since(plan, now[0])
    calls.claim(signoff, LOCAL, signoff.ledger.steps(plan.id)[0].id, calls.NewClaim(), "token")
    plan, steps = signoff.ledger.with_steps(plan.id)
    assert not any(presence.silent_since(one, now[0]) for one in (plan, *steps))


def test_steps_that_take_too_long_to_check_are_refused(policy, monkeypatch):
    policy("")
    monkeypatch.setattr(http_plans, "time", SimpleNamespace(thread_time=count().__next__))  # a second each
    with pytest.raises(TooLarge, match="20 s"):
        http_plans.open_plan(Signoff(), LOCAL, http_plans.NewPlan(key="k", title="T", steps=[step()] * 30))


@pytest.fixture(params=["sync", "async"])
def bank(request, team):
    """`run(*payees)` pays and mails each. Paying "nobody" fails, and paying "stop" interrupts the program."""
    client, effects = Client(team.server.url, team.bot.token), []

    def do(*effect):
        effects.append(effect)
        if effect[:2] == ("pay", "nobody"):
            raise ValueError("No such payee.")
        if effect[:2] == ("pay", "stop"):
            raise KeyboardInterrupt
        return "Done."

    class Plain:
        @client.gated
        def pay(self, to: str, pin: SecretStr, amount: int = 5):
            return do("pay", to, amount, pin.get_secret_value())

        @client.gated
        def mail(self, to: str):
            return do("mail", to)

    class Awaited:
        @client.gated
        async def pay(self, to: str, pin: SecretStr, amount: int = 5):
            return do("pay", to, amount, pin.get_secret_value())

        @client.gated
        async def mail(self, to: str):
            return do("mail", to)

    def run(*payees, **options):
        tools, steps = Plain() if request.param == "sync" else Awaited(), []
        for to in payees:
            steps.append({"tool": tools.pay, "args": {"to": to, "pin": SecretStr("pin-7391")}, "group": to})
            steps.append({"tool": tools.mail, "args": {"to": to}, "group": to})
        if request.param == "sync":
            return client.run_plan("Pay all", steps, **options)
        return asyncio.run(client.arun_plan("Pay all", steps, **options))

    return SimpleNamespace(run=run, effects=effects)


def test_the_client_runs_a_plan_as_it_was_approved_and_only_once(team, bank, background):
    payees = "ann", "nobody", "bob", "cy"
    running = background(bank.run, *payees, key="k")
    plan = read(team.rita, pending(team.bot))
    team.rita.decide(plan["steps"][0]["id"], edit("pay", amount=3)).raise_for_status()
    assert bank.effects == []
    team.rita.decide(plan["id"], {**APPROVE, "skip": ["bob"]}).raise_for_status()
    ended = running.result(60)
    assert statuses(ended) == ["done", "done", "failed", *["cancelled"] * 3, "done", "done"]
    assert ended["steps"][2]["result"] == "ValueError: No such payee."
    assert bank.run(*payees, key="k") == ended
    assert bank.effects == [
        ("pay", "ann", 3, "pin-7391"),
        ("mail", "ann"),
        ("pay", "nobody", 5, "pin-7391"),
        ("pay", "cy", 5, "pin-7391"),
        ("mail", "cy"),
    ]


def test_a_program_that_starts_again_goes_on_at_the_next_step(team, bank):
    with pytest.raises(StillWaiting):
        bank.run("stop", "ann", key="k", timeout=0)
    team.rita.decide(pending(team.bot)["id"], APPROVE).raise_for_status()
    with pytest.raises(KeyboardInterrupt):
        bank.run("stop", "ann", key="k")
    assert statuses(bank.run("stop", "ann", key="k")) == ["unknown", "cancelled", "done", "done"]
    assert [effect[:2] for effect in bank.effects] == [("pay", "stop"), ("pay", "ann"), ("mail", "ann")]


def test_two_programs_with_one_key_run_each_step_once_and_in_order(team, bank, background):
    both = [background(bank.run, "ann", "bob", key="k") for _ in range(2)]
    team.rita.decide(pending(team.bot)["id"], APPROVE).raise_for_status()
    assert [statuses(one.result(60)) for one in both] == [["done"] * 4] * 2
    assert [effect[:2] for effect in bank.effects] == [
        (t, to) for to in ("ann", "bob") for t in ("pay", "mail")
    ]


def test_a_plan_that_is_rejected_or_given_up_runs_nothing(team, bank, background):
    running = background(bank.run, "ann")
    team.rita.decide(pending(team.bot)["id"], REJECT).raise_for_status()
    assert statuses(running.result(60)) == ["rejected"] * 2
    with pytest.raises(StillWaiting, match="withdrawn") as late:
        bank.run("bob", timeout=0)
    assert (statuses(read(team.bot, late.value.request)), bank.effects) == (["cancelled"] * 2, [])


def test_the_client_refuses_what_it_could_not_run():
    client = Client("http://signoff.invalid", patience=0)

    @client.gated
    async def pay():
        pass

    for tool, said in (
        (print, "not a function that"),
        ("pay", "not a function that"),
        (pay, "needs arun_plan"),
    ):
        with pytest.raises(SignoffError, match=said):
            client.run_plan("Pay", [{"tool": tool, "args": {}}])
    with pytest.raises(TypeError, match="kye"):
        client.run_plan("Pay", [], kye="k")


def test_the_client_waits_out_a_delay_alone_or_in_a_plan(team, background):
    client, ran = Client(team.server.url, team.bot.token), []

    @client.gated
    def shortly(number: int):
        ran.append(datetime.now(UTC))

    alone = background(shortly, 1)
    starts_at = team.rita.decide(pending(team.bot)["id"], APPROVE).json()["starts_at"]
    in_a_plan = background(client.run_plan, "Soon", [{"tool": shortly, "args": {"number": 2}}])
    team.rita.decide(pending(team.bot)["id"], APPROVE).raise_for_status()
    alone.result(60)
    assert statuses(in_a_plan.result(60)) == ["done"]
    assert len(ran) == 2 and min(ran) >= datetime.fromisoformat(starts_at)


def test_a_delayed_call_cannot_be_claimed_and_an_objection_reaches_its_caller(team, background):
    ran = []
    slowly = Client(team.server.url, team.bot.token).gated(lambda: ran.append(1), name="slowly")
    calling = background(slowly)
    [request] = until(lambda: team.rita.requests(requester=team.name, status="approved"))
    early = act(team.bot, request, "claim")
    assert (early.status_code, request["starts_at"][:10] in early.text) == (409, True)
    team.rita.http.post(f"/api/approvals/{request['id']}/cancel").raise_for_status()
    with pytest.raises(Cancelled, match="rita"):
        calling.result(60)
    assert ran == []
