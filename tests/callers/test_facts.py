"""What a caller can say with a call and its claim: facts, a subject, a lease and its user."""

from uuid import uuid4

import pytest

from signoff.gateway import calls
from tests.callers.steps import act, approved, post, propose, step, submit
from tests.harness import APPROVE, edit


def finish(team, claimed):
    return act(team.bot, claimed, "result", claim=claimed["claim"], status="done").raise_for_status().json()


def claim(team, request, **terms):
    return act(team.bot, request, "claim", **terms).raise_for_status().json()


def test_an_allowed_call_is_claimed_as_it_opens_and_only_its_token_can_ask_again(team):
    schema = {"type": "object", "properties": {"pin": {"type": "string", "writeOnly": True}}}
    sent = {"args": {"pin": "open-sesame"}, "schema": schema, "key": "k", "claim": uuid4().hex}
    first, again = submit(team.bot, "look", **sent), submit(team.bot, "look", **sent)
    assert (first["status"], first["claim"], first["args"]) == (
        "running",
        sent["claim"],
        {"pin": "open-sesame"},
    )
    assert again["claim"] == first["claim"]
    other = submit(team.bot, "look", **sent | {"claim": True})
    assert other["claim"] is None and "open-sesame" not in str(other)
    assert finish(team, first)["status"] == "done"
    assert submit(team.bot, "look", **sent)["claim"] is None


def test_a_call_that_must_wait_is_not_claimed_until_it_is_approved(team):
    request = submit(team.bot, key="k", claim=True)
    assert (request["status"], request["claim"]) == ("pending", None)
    assert submit(team.bot, "slowly", claim=True)["claim"] is None
    team.rita.decide(request["id"], edit("pay", amount=4)).raise_for_status()
    claimed = submit(team.bot, key="k", claim=True)
    assert claimed["claim"] and claimed["args"] == {"amount": 4}


def test_a_lease_is_as_long_as_asked_up_to_the_time_limit(team):
    assert submit(team.bot, "look", claim=True, lease=10**6)["lease"] == 3600
    claimed = claim(team, approved(team), lease=900)
    assert claimed["lease"] == act(team.bot, claimed, "renew", claim=claimed["claim"]).json()["lease"] == 900
    assert post(team.bot, "look", claim=True, lease=0).status_code == 422


def test_a_lease_outlasts_the_usual_one_and_a_renewal_ends_at_the_time_limit(signoff):
    deployment, me = signoff.deployment, calls.Person("bot")
    signoff.use_policy('default = "ask"\n[[rule]]\ntool = "*"\neffect = "allow"')
    id = calls.open_call(
        deployment, me, calls.NewCall(key="k", name="build", args={}, lease=3000), "token"
    ).id
    signoff.advance(seconds=2900)
    assert calls.renew(deployment, me, id, "token").status == "running"
    signoff.advance(seconds=701)
    assert deployment.ledger.find(id).status == "unknown"


def test_a_refusal_has_its_reason(team):
    request = submit(team.bot)
    assert request["reason"] is None
    team.rita.decide(request["id"], {"type": "reject", "message": "Too much."}).raise_for_status()
    assert team.bot.request(request["id"])["reason"] == "Too much."
    assert "Too much." in act(team.bot, request, "claim").json()["detail"]
    assert "denies" in submit(team.bot, "wipe")["reason"]


def test_facts_that_differ_at_the_claim_ask_again(team):
    request = approved(team, facts={"left": 100, "age": 1}, volatile=["age"])
    refused = act(team.bot, request, "claim", facts={"left": 40, "age": 2})
    assert refused.status_code == 409 and "went from 100 to 40" in refused.json()["detail"]
    again = team.rita.request(request["id"])
    assert (again["status"], again["revision"], again["facts"]) == ("pending", 2, {})
    assert again["caller_says"]["facts"]["left"] == 40
    team.rita.decide(request["id"], APPROVE).raise_for_status()
    assert claim(team, request, facts={"left": 40, "age": 3})["status"] == "running"


def test_facts_that_were_read_before_an_edit_are_refused(team):
    request = submit(team.bot, facts={"left": 100})
    team.rita.decide(request["id"], edit("pay", amount=4)).raise_for_status()
    assert act(team.bot, request, "claim", facts={"left": 100}, revision=1).json()["code"] == "stale_facts"
    assert claim(team, request, facts={"left": 100}, revision=2)["args"] == {"amount": 4}


@pytest.mark.parametrize("dated", [True, False])
def test_a_claim_waits_for_its_subject_and_for_facts_that_were_read_after_that(team, dated):
    about = {"facts": {"left": 100}, "subject": uuid4().hex}
    first, second = (approved(team, "pay", {"amount": amount}, **about) for amount in (1, 2))

    def terms():
        return about | ({"as_of": team.bot.request(second["id"])["as_of"]} if dated else {})

    running, early = claim(team, first, **about), terms()
    assert act(team.bot, second, "claim", **early).json()["code"] == "stale_facts"
    finish(team, running)
    assert act(team.bot, second, "claim").json()["code"] == "stale_facts"  # on the facts of its opening
    assert act(team.bot, second, "claim", **early).json()["code"] == "stale_facts"
    assert claim(team, second, **terms())["status"] == "running"


def test_a_version_from_before_a_restore_dates_nothing(team):
    request = approved(team, facts={"left": 1})
    assert act(team.bot, request, "claim", facts={"left": 1}, as_of=10**9).json()["code"] == "stale_facts"


def test_a_call_with_no_facts_waits_for_nobody_and_still_holds_its_subject(team):
    subject = uuid4().hex
    waits = approved(team, facts={"left": 1}, subject=subject)
    assert all(submit(team.bot, "look", subject=[subject], claim=True)["claim"] for _ in "12")
    assert act(team.bot, waits, "claim", facts={"left": 1}).json()["code"] == "stale_facts"


def test_facts_count_only_while_the_policy_trusts_the_agent(signoff):
    deployment, me = signoff.deployment, calls.Person("bot")
    rule = '[[rule]]\ntool = "pay"\nwhen = "has(facts.safe)"\neffect = "allow"\n'

    def opened(key):
        return calls.open_call(deployment, me, calls.NewCall(key=key, name="pay", args={}, facts={"safe": 1}))

    signoff.use_policy(f"{rule}[agent.bot]\nfacts = true")
    early = opened("1")
    assert early.status == "approved"
    signoff.use_policy(rule)
    assert opened("2").status == "pending"
    with pytest.raises(calls.Conflict, match="pending"):
        calls.claim(deployment, me, early.id, calls.NewClaim(), "token")


def test_the_user_whom_a_call_is_for_cannot_approve_it_and_gains_nothing(team):
    request = submit(team.bot, **{"for": " RITA "})
    assert (
        request["for"] == "RITA" and team.rita.decide(request["id"], APPROVE).json()["code"] == "own_request"
    )
    plan = propose(team.bot, step(), **{"for": "rita"})
    assert team.rita.http.post(f"/api/plans/{plan['id']}/decision", json=APPROVE).status_code == 403

    user = team.server.add_user(name := f"user{uuid4().hex[:8]}")
    own = submit(team.bot, "own", **{"for": name})
    assert user.decide(own["id"], APPROVE).status_code == 404
    assert team.rita.decide(submit(team.bot, "own", **{"for": "rita"})["id"], APPROVE).is_success


def test_an_edited_call_is_not_claimed_on_the_subject_that_it_was_opened_with(team):
    sent = {"key": "k", "subject": "order:5", "claim": True}
    team.rita.decide(submit(team.bot, **sent)["id"], edit("pay", amount=6)).raise_for_status()
    assert submit(team.bot, **sent)["claim"] is None
