"""One table of cases, for every client, against a real server."""

import sys
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest

from tests.callers.steps import pending, trail
from tests.clients.harness import NODE, Driver, Proxy
from tests.harness import APPROVE, REJECT, clean_env, edit, until

HERE = Path(__file__).parent
CURRENT = ["sync", "async", pytest.param("typescript", marks=pytest.mark.system)]
current = pytest.mark.parametrize("client", CURRENT)
every = pytest.mark.parametrize("client", [*CURRENT, "released"])


@pytest.fixture(scope="module")
def drivers():
    started = {}

    def start(client):
        if client == "typescript":
            return Driver([*NODE, HERE / "driver.mjs"], env=clean_env())
        # Made by: git archive 58b9c1a:src signoff/__init__.py signoff/errors.py signoff/client
        path = {"PYTHONPATH": HERE / "released_client.zip"} if client == "released" else {}
        return Driver([sys.executable, HERE / "driver.py", client], env=clean_env(**path))

    yield lambda client: started.get(client) or started.setdefault(client, start(client))
    for driver in started.values():
        driver.close()


@pytest.fixture
def proxy(server):
    with Proxy(server.url) as proxy:
        yield proxy


@pytest.fixture
def agent(client, drivers, server, account, proxy):
    where = {"url": proxy.url, "token": account.token, "patience": 300}

    def call(name="pay", amount=5, *, connect=(), **options):
        order = {"do": "call", "tool": {"name": name, **options}, "args": {"amount": amount}}
        return drivers(client).start(**where | dict(connect), **order)

    def plan(*steps, **options):
        return drivers(client).start(**where, do="plan", title="Pay all", steps=steps, options=options)

    def gets(decision):
        return server.rita.decide(pending(account)["id"], decision).raise_for_status().json()

    return SimpleNamespace(account=account, call=call, plan=plan, gets=gets)


@pytest.fixture
def subject():
    return f"order:{uuid4().hex}"


def statuses(agent):
    return [request["status"] for request in agent.account.calls()]


def step(amount, group=None, name="pay", **options):
    return {"tool": {"name": name, **options}, "args": {"amount": amount}, "group": group}


@current
def test_an_allowed_call_takes_one_round_trip_before_it_runs(agent, proxy):
    job = agent.call("look")
    assert (job.starts(), proxy.messages) == (5, ["open"])
    job.reply(value={"rows": [1]})
    assert (job.returned(), proxy.messages, statuses(agent)) == ({"rows": [1]}, ["open", "result"], ["done"])


@every
@pytest.mark.parametrize("lost", ["open", "look", "claim", "result"])
def test_a_lost_reply_repeats_nothing(agent, proxy, lost):
    proxy.loses.append(lost)
    job = agent.call()
    until(lambda: "look" in proxy.arrived)
    request = agent.gets(APPROVE)
    assert (job.runs(), job.returned(), proxy.loses) == (5, "Paid.", [])
    assert trail(agent.account, request) == ["opened", "decided", "approved", "running", "done"]
    assert statuses(agent) == ["done"]


@every
def test_an_allowed_call_runs_once_though_the_reply_that_started_it_is_lost(agent, proxy):
    proxy.loses += ["open", "open"]
    job = agent.call("look")
    assert (job.runs(), job.returned(), proxy.loses, statuses(agent)) == (5, "Paid.", [], ["done"])


@pytest.mark.parametrize(
    "clients",
    [["sync", "async", "released"], pytest.param(["typescript"], marks=pytest.mark.system)],
    ids="+".join,
)
def test_calls_that_wait_or_run_outlast_a_restart(server, account, drivers, clients):
    call = {"do": "call", "url": server.url, "token": account.token, "patience": 300, "args": {"amount": 5}}
    waiting, running = (
        [drivers(one).start(**call, tool={"name": name}) for one in clients] for name in ("pay", "look")
    )
    assert [job.starts() for job in running] == [5] * len(clients)
    until(lambda: len(account.requests(status="pending")) == len(clients))
    server.kill()
    for job in running:
        job.reply(value="Seen.")
    server.start()
    for request in account.requests(status="pending"):
        server.rita.decide(request["id"], APPROVE).raise_for_status()
    assert [(job.runs(), job.returned()) for job in waiting] == [(5, "Paid.")] * len(clients)
    assert [job.returned() for job in running] == ["Seen."] * len(clients)
    assert [request["status"] for request in account.calls()] == ["done"] * 2 * len(clients)


@every
def test_an_edited_call_runs_as_edited(agent):
    job = agent.call()
    agent.gets(edit("pay", amount=7))
    assert (job.runs(), job.returned()) == (7, "Paid.")


@current
def test_a_model_hears_of_an_edit_and_of_a_rejection(agent):
    job = agent.call(key="k", refusals="return")
    agent.gets(edit("pay", amount=7))
    assert job.runs() == 7
    told = job.returned()
    assert (
        told.replace(" ", "") == 'Areviewerchangedtheargumentsto{"amount":7}.Itranwiththose,andreturned:Paid.'
    )
    assert agent.call(key="k", refusals="return").returned() == told

    job = agent.call(refusals="return")
    agent.gets({**REJECT, "message": "Too much"})
    assert job.returned() == "rita rejected pay, so it did not run. Reason: Too much"

    job = agent.call(refusals="return")
    agent.gets(APPROVE)
    assert (job.runs(value=[5]), job.returned()) == (5, [5])


@every
@pytest.mark.parametrize(
    ("name", "answer", "said"),
    [
        ("pay", {**REJECT, "message": "No"}, "Rejected: rita rejected pay, so it did not run. Reason: No"),
        (
            "pay",
            {"type": "respond", "message": "Cash"},
            "Answered: pay did not run. rita responded instead: Cash",
        ),
        ("pay", "cancel", "Cancelled: pay did not run: root withdrew"),
        ("brief", None, "Expired: brief did not run"),
        ("wipe", None, "Denied: wipe did not run: the policy denies"),
        ("send_email", None, "Forbidden: send_email is one of this deployment's own tools"),
    ],
    ids=["rejected", "answered", "cancelled", "expired", "denied", "forbidden"],
)
def test_each_way_of_not_running_has_its_own_error(server, agent, name, answer, said):
    job = agent.call(name)
    if answer == "cancel":
        server.root.http.post(f"/api/approvals/{pending(agent.account)['id']}/cancel").raise_for_status()
    elif answer:
        agent.gets(answer)
    assert job.raised().startswith(said)


@current
@pytest.mark.parametrize(("idempotent", "lapsed"), [(False, "unknown"), (True, "approved")])
def test_a_function_that_outlives_its_claim_is_recorded_and_not_run_again(agent, proxy, idempotent, lapsed):
    proxy.adds["open"], proxy.blocks = {"lease": 1}, {"renew"}
    job = agent.call("look", key="k", idempotent=idempotent)
    job.starts()
    until(lambda: statuses(agent) == [lapsed])
    if not idempotent:
        assert agent.call("look", key="k").raised().startswith("Unknown: look may or may not have run")
    job.reply(value="Late.")
    assert (job.returned(), statuses(agent)) == ("Late.", ["done"])


@current
def test_a_claim_is_renewed_also_after_a_lost_reply(agent, proxy):
    proxy.loses.append("renew")
    proxy.tells["open"] = {"lease": 0.2}  # so the client renews often, and the claim cannot lapse
    job = agent.call("look")
    job.starts()
    until(lambda: proxy.seen.count(("renew", 200)) >= 3)
    job.reply(value="Seen.")
    assert (job.returned(), statuses(agent)) == ("Seen.", ["done"])


@every
def test_calls_with_one_key_run_once_and_share_the_result(agent, proxy):
    assert agent.call(key="k", timeout=0).raised().startswith("StillWaiting")
    jobs = [agent.call(key="k") for _ in range(3)]
    agent.gets(APPROVE)
    [winner] = until(lambda: [job for job in jobs if job.has_news()])
    assert winner.runs() == 5
    assert [job.returned() for job in [*jobs, agent.call(key="k")]] == ["Paid."] * 4
    assert agent.call(amount=6, key="k").raised().startswith("Conflict: This key belongs to")
    assert statuses(agent) == ["done"]


@every
@pytest.mark.parametrize(
    ("reply", "again", "status"), [("error", "Failed", "failed"), ("unknown", "Unknown", "unknown")]
)
def test_an_error_is_reported_and_raised_and_its_key_never_runs_again(agent, reply, again, status):
    job = agent.call("look", key="k")
    job.runs(**{reply: "the bank hung up"})
    assert job.raised().endswith("the bank hung up") and statuses(agent) == [status]
    said = agent.call("look", key="k").raised()
    assert said.startswith(again) and "the bank hung up" in said


@current
def test_a_call_without_a_key_is_withdrawn_when_its_caller_stops_waiting(agent):
    assert "withdrawn" in agent.call(timeout=0).raised()
    assert "withdrawn" in agent.call(timeout=0, refusals="return").returned()
    until(lambda: statuses(agent) == ["cancelled"] * 2)


@current
@pytest.mark.parametrize("trusted", [False, True])
def test_changed_facts_ask_again(agent, proxy, subject, trusted):
    job = agent.call(facts=True, **{} if trusted else {"subject": subject})
    job.reads(balance=100)
    first = agent.gets(APPROVE)
    job.reads(balance=3)
    until(lambda: ("claim", 409) in proxy.seen)
    assert agent.gets(APPROVE)["id"] == first["id"]
    job.facts = lambda args: {"balance": 3}
    assert (job.runs(), job.returned()) == (5, "Paid.")


@current
def test_a_volatile_fact_may_change(agent, subject):
    job = agent.call(facts=True, subject=subject, volatile=["rate"])
    job.reads(balance=100, rate=1)
    agent.gets(APPROVE)
    job.facts = lambda args: {"balance": 100, "rate": 2}
    assert (job.runs(), job.returned()) == (5, "Paid.")


@current
@pytest.mark.parametrize("trusted", [False, True])
def test_facts_are_read_again_for_the_edited_arguments(agent, subject, trusted):
    job = agent.call(facts=True, **{} if trusted else {"subject": subject})
    assert job.reads(balance=100) == 5
    agent.gets(edit("pay", amount=7))
    assert job.reads(balance=100) == 7
    job.facts = lambda args: {"balance": 100}
    assert (job.runs(), job.returned()) == (7, "Paid.")


@every
def test_facts_that_are_only_words_are_read_once(agent):
    job = agent.call(facts=True)
    job.reads(at="10:15")
    assert agent.gets(APPROVE)["caller_says"]["facts"] == {"at": "10:15"}
    assert (job.runs(), job.returned()) == (5, "Paid.")


@current
@pytest.mark.parametrize("trusted", [True])
def test_a_call_waits_for_its_subject_and_is_judged_on_what_the_other_left(agent, proxy, subject):
    bank = {"balance": 8}
    first = agent.call("withdraw", facts=True, subject=subject)
    first.facts = lambda args: bank
    first.starts()
    refused = proxy.seen.count(("claim", 409))
    second = agent.call("withdraw", facts=True, subject=subject)
    assert [second.reads(**bank), second.reads(**bank)] == [5, 5]  # to open the call, and to claim it
    second.next("facts")
    assert proxy.seen.count(("claim", 409)) == refused + 1
    first.reply(value="Paid.")
    first.returned()
    second.reply(value={"balance": 8})  # read before the first had paid
    second.reads(balance=3)
    assert agent.gets(REJECT)["facts"] == {"balance": 3}
    assert second.raised().startswith("Rejected")


@current
def test_the_end_user_is_named_and_cannot_approve(server, agent):
    job = agent.call(**{"for": "rita"})
    request = pending(agent.account)
    assert (request["for"], server.rita.decide(request["id"], APPROVE).status_code) == ("rita", 403)
    server.sam.decide(request["id"], APPROVE).raise_for_status()
    assert (job.runs(), job.returned()) == (5, "Paid.")


@every
def test_nothing_runs_with_a_wrong_token_or_with_no_server(agent, proxy):
    assert agent.call("look", connect={"token": "wrong"}).raised().startswith("Unauthenticated")
    proxy.blocks = {"open"}
    assert agent.call("look", connect={"patience": 0.1}).raised().startswith("Unavailable")
    assert statuses(agent) == []


@current
def test_a_plan_runs_in_order_as_approved_and_only_once(server, agent, proxy):
    steps = [step(1, "a"), step(2, "b"), step(3, "b"), step(4, "c"), step(5, "d")]
    proxy.loses += ["open", "claim", "result"]
    job = agent.plan(*steps, key="k", **{"for": "ann"})
    request = pending(agent.account)
    first = agent.account.http.get(f"/api/plans/{request['id']}").json()["steps"][0]
    server.rita.decide(first["id"], edit("pay", amount=9)).raise_for_status()
    agent.gets({**APPROVE, "skip": ["c"]})
    assert [job.runs(), job.runs(error="No such payee."), job.runs()] == [9, 2, 5]
    ended = [one["status"] for one in job.returned()["steps"]]
    assert ended == ["done", "failed", "cancelled", "cancelled", "done"]
    assert [
        one["status"] for one in agent.plan(*steps, key="k", **{"for": "ann"}).returned()["steps"]
    ] == ended
    assert (request["for"], proxy.loses) == ("ann", [])


@current
def test_a_rejected_plan_runs_nothing(agent):
    job = agent.plan(step(1), step(2))
    agent.gets(REJECT)
    assert [one["status"] for one in job.returned()["steps"]] == ["rejected"] * 2


@current
def test_a_step_whose_facts_have_changed_asks_again(agent, proxy, subject):
    job = agent.plan(step(1), step(2, facts=True, subject=subject))
    job.reads(balance=100)
    agent.gets(APPROVE)
    assert (job.reads(balance=100), job.runs(), job.reads(balance=3)) == (2, 1, 2)
    job.reads(balance=3)  # as the plan pauses
    agent.gets(APPROVE)
    job.facts = lambda args: {"balance": 3}
    assert job.runs() == 2
    assert [one["status"] for one in job.returned()["steps"]] == ["done"] * 2


def reads(job, *amounts, **facts):
    assert [job.reads(**facts) for _ in amounts] == [*amounts]


def changes(agent):
    """Why each step of the plan that waits has asked again."""
    plan = agent.account.http.get(f"/api/plans/{pending(agent.account)['id']}").json()
    return ["".join(one["changes"]) for one in plan["steps"]]


@current
@pytest.mark.parametrize("trusted", [False, True])
def test_steps_that_move_each_others_facts_take_one_decision(agent, proxy, subject, trusted):
    about = {"facts": True} if trusted else {"facts": True, "subject": subject}
    proxy.loses.append("facts")
    job = agent.plan(*(step(amount, **about) for amount in (1, 2, 3)))
    reads(job, 1, 2, 3, balance=100)
    agent.gets(APPROVE)
    reads(job, 1, 2, 3, balance=100)
    for amount, balance in ((1, 100), (2, 99), (3, 97)):
        assert (job.reads(balance=balance), job.runs()) == (amount, amount)
    assert [one["status"] for one in job.returned()["steps"]] == ["done"] * 3
    assert proxy.seen.count(("facts", 200)) == 2


@current
def test_an_outside_change_before_a_plan_starts_asks_again(agent, proxy, subject):
    job = agent.plan(step(1, subject=subject), step(2, facts=True, subject=subject))
    reads(job, 2, balance=100)
    agent.gets(APPROVE)
    reads(job, 2, 2, balance=50)  # as the plan starts, and as it pauses
    assert "from 100 to 50" in changes(agent)[1] and "claim" not in proxy.arrived
    agent.gets(REJECT)
    assert "done" not in [one["status"] for one in job.returned()["steps"]]


@current
def test_an_outside_change_before_a_plan_reaches_the_subject_asks_again(agent, subject):
    job = agent.plan(step(1), step(2, subject=subject), step(3, facts=True, subject=subject))
    reads(job, 3, balance=100)
    agent.gets(APPROVE)
    assert (job.reads(balance=100), job.runs()) == (3, 1)
    reads(job, 3, 3, balance=50)
    assert "from 100 to 50" in changes(agent)[2]
    agent.gets(REJECT)
    assert [one["status"] == "done" for one in job.returned()["steps"]] == [True, False, False]


@current
@pytest.mark.parametrize("balance", [99, 50])
def test_only_an_outside_change_while_a_plan_is_paused_asks_again(server, agent, subject, balance):
    name = f"pay{uuid4().hex}"
    job = agent.plan(step(1, subject=subject), step(2, name=name, facts=True, subject=subject))
    reads(job, 2, balance=100)
    agent.gets(APPROVE)
    assert (job.reads(balance=100), job.starts()) == (2, 1)
    server.root.http.post("/api/freeze", json={"tool": name}).raise_for_status()
    job.reply(value="Paid.")
    reads(job, 2, 2, balance=99)  # to claim it, and as the plan pauses
    server.root.http.delete("/api/freeze", params={"tool": name}).raise_for_status()
    reads(job, 2, 2, balance=balance)  # as the plan goes on, and to claim it or as it pauses
    if balance == 50:
        assert "from 99 to 50" in changes(agent)[1]
        agent.gets(APPROVE)
    job.facts = lambda args: {"balance": balance}
    assert job.runs() == 2
    assert [one["status"] for one in job.returned()["steps"]] == ["done"] * 2


@current
def test_facts_that_outgrow_one_message_are_sent_in_several(agent, proxy, subject):
    job = agent.plan(*(step(n, facts=True, subject=subject, volatile=["log"]) for n in (1, 2, 3)))
    reads(job, 1, 2, 3, log="")
    agent.gets(APPROVE)
    reads(job, 1, 2, 3, log="x " * 400_000)
    job.facts = lambda args: {"log": ""}
    assert [job.runs(), job.runs(), job.runs(), job.returned()["status"]] == [1, 2, 3, "ended"]
    assert proxy.seen.count(("facts", 200)) == 3


@current
@pytest.mark.parametrize("balance", [100, 3])
def test_an_edited_secret_runs_only_if_it_leaves_the_facts_as_approved(agent, subject, balance):
    job = agent.call(amount="old-secret", secret=["amount"], facts=True, subject=subject)
    job.reads(balance=100)
    agent.gets(edit("pay", amount="new-secret"))
    assert job.reads(balance=100) != "new-secret"
    assert job.reads(balance=balance) == "new-secret"
    if balance == 100:
        assert (job.runs(), job.returned()) == ("new-secret", "Paid.")
    else:
        assert "differ with the edited secret" in job.raised() and statuses(agent) == ["failed"]
