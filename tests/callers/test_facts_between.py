"""A caller's facts against edits, secrets, cards, bulk approval, plans, replays and erasure."""

import re
from uuid import uuid4

import pytest

from signoff.gateway import calls
from signoff.policy.replay import replay
from signoff.policy.rules import parse_policy
from tests.callers.steps import act, approved, propose, step, submit
from tests.callers.test_facts import claim, finish
from tests.harness import APPROVE, edit

TRUSTING = '[agent.bot]\nfacts = true\n[[rule]]\ntool = "pay"\nwhen = "facts.left > 50"\neffect = "allow"'


def text_of(who, path, after):
    page = who.http.get(path).raise_for_status().text
    return " ".join(re.sub("<[^>]*>", " ", page.partition(after)[2]).split())


def test_a_card_shows_how_the_callers_own_facts_have_changed(team):
    request = approved(team, facts={"left": 7391})
    assert act(team.bot, request, "claim", facts={"left": 4826}).status_code == 409
    banner = text_of(team.rita, f"/inbox/{request['id']}", "data-changes").partition("The call")[0]
    assert "7391" in banner and "4826" in banner


def test_a_plans_card_shows_the_step_whose_facts_have_changed(team):
    plan = propose(team.bot, step(facts={"left": 7391}, layout={"code": ["amount"]}))
    team.rita.http.post(f"/api/plans/{plan['id']}/decision", json=APPROVE).raise_for_status()
    assert act(team.bot, plan["steps"][0], "claim", facts={"left": 4826}).status_code == 409
    banner = text_of(team.rita, f"/inbox/{plan['id']}", "data-changed-steps")
    assert "7391" in banner and "4826" in banner
    assert team.rita.request(plan["steps"][0]["id"])["original_facts"] == {}


def test_a_step_asks_again_for_facts_that_were_last_read_before_its_plan_was_approved(team):
    """Anyone may have changed them while the plan waited, so the change is not put down to its first step."""
    about = {"facts": {"left": 100}, "subject": uuid4().hex}
    plan = propose(team.bot, step(**about), step(args={"amount": 6}, **about))
    team.rita.http.post(f"/api/plans/{plan['id']}/decision", json=APPROVE).raise_for_status()
    first, second = plan["steps"]
    terms = {"facts": {"left": 95}, "as_of": finish(team, claim(team, first, **about))["as_of"]}
    assert "went from 100 to 95" in act(team.bot, second, "claim", **terms).json()["detail"]
    team.rita.http.post(f"/api/plans/{plan['id']}/decision", json=APPROVE).raise_for_status()
    assert claim(team, second, **terms)["status"] == "running"


def send_facts(who, plan, step, left, **more):
    now = who.request(step["id"])
    said = {"id": step["id"], "facts": {"left": left}, "revision": now["revision"], "as_of": now["as_of"]}
    return who.http.post(f"/api/plans/{plan['id']}/facts", json={"steps": [said | more]})


def test_facts_for_a_waiting_step_count_only_from_its_requester_and_if_they_are_the_newest(team):
    about = {"facts": {"left": 100}, "subject": uuid4().hex}
    plan = propose(team.bot, step(**about), step(args={"amount": 6}, **about))
    team.rita.http.post(f"/api/plans/{plan['id']}/decision", json=APPROVE).raise_for_status()
    first, second = plan["steps"]
    early = team.bot.request(second["id"])["as_of"]
    assert send_facts(team.root, plan, second, 1).status_code == 403
    assert send_facts(team.bot, plan, submit(team.bot), 1).status_code == 422
    assert send_facts(team.bot, plan, second, 1, as_of=2**40).json()["code"] == "stale_facts"
    assert send_facts(team.bot, plan, second, 1, revision=7).json() == {"status": "running"}
    assert send_facts(team.bot, plan, second, 100).json() == {"status": "running"}
    finish(team, claim(team, first, **about))
    for sent, left, more in ((second, 95, {}), (second, 100, {"as_of": early}), (first, 1, {})):
        assert send_facts(team.bot, plan, sent, left, **more).json() == {"status": "running"}
    assert send_facts(team.bot, plan, second, 50).json() == {"status": "pending"}
    assert "went from 95 to 50" in team.bot.request(second["id"])["changes"][-1]


def test_a_plan_tells_its_caller_which_steps_share_a_subject_as_last_named(team):
    one, other = ({"facts": {"left": 100}, "subject": uuid4().hex} for _ in range(2))
    plan = propose(team.bot, step(**one), step(**one), step(**other))
    team.rita.http.post(f"/api/plans/{plan['id']}/decision", json=APPROVE).raise_for_status()
    path, ids = f"/api/plans/{plan['id']}", [each["id"] for each in plan["steps"]]
    assert team.bot.http.get(path).json()["sharing"] == [ids[:2]]
    send_facts(team.bot, plan, plan["steps"][1], 100, subject=other["subject"]).raise_for_status()
    assert team.bot.http.get(path).json()["sharing"] == [ids[1:]]


def test_a_bulk_decision_shows_the_facts_that_it_approves(team):
    for left in (7391, 4826):
        submit(team.bot, facts={"left": left, "tier": "gold"})
    [group] = team.rita.http.get("/api/bulk", params={"agent": team.name}).json()["groups"]
    assert (group["same"]["said"], group["same"]["facts"]) == ({"tier": "gold"}, {})
    page = text_of(team.rita, f"/inbox/bulk?agent={team.name}", "data-group")
    printed = team.server.cli("bulk", "--agent", team.name, SIGNOFF_TOKEN=team.rita.token).stdout
    for shown in (page, printed):
        assert all(word in shown for word in ("7391", "4826", "gold", "not verified")), shown


def test_the_facts_of_the_opening_do_not_stand_for_an_edited_call(team):
    about = {"facts": {"left": 100}, "subject": uuid4().hex}
    request = submit(team.bot, **about)
    team.rita.decide(request["id"], edit("pay", amount=4)).raise_for_status()
    assert act(team.bot, request, "claim").json().get("code") == "stale_facts"
    assert claim(team, request, **about)["args"] == {"amount": 4}

    words = submit(team.bot, facts={"left": 100})  # as a released client sends them
    team.rita.decide(words["id"], edit("pay", amount=4)).raise_for_status()
    assert claim(team, words)["args"] == {"amount": 4}


def test_facts_that_were_refused_at_the_opening_are_refused_at_the_claim(signoff):
    deployment, me = signoff.deployment, calls.Person("bot")
    signoff.use_policy(TRUSTING)

    def opened(key):
        new = calls.NewCall(key=key, name="pay", args={"to": key}, facts={"left": 100})
        return calls.open_call(deployment, me, new, key)

    calls.report(deployment, me, opened("first").id, "first", "done", None)
    second = opened("second")  # whose facts may be from before the first ran
    assert second.status == "approved"
    with pytest.raises(calls.StaleFacts):
        calls.claim(deployment, me, second.id, calls.NewClaim(), "second")
    terms = calls.NewClaim(facts={"left": 60}, as_of=calls.version(deployment))
    assert calls.claim(deployment, me, second.id, terms, "second").status == "running"


def test_a_replay_judges_the_facts_that_a_call_opened_with(signoff):
    deployment, me = signoff.deployment, calls.Person("bot")
    request = calls.open_call(
        deployment, me, calls.NewCall(key="k", name="pay", args={}, facts={"left": 100})
    )
    signoff.approve(request.id)
    with pytest.raises(calls.Conflict, match="pending"):
        calls.claim(deployment, me, request.id, calls.NewClaim(facts={"left": 1}), "token")
    assert [one.now for one in replay(parse_policy(TRUSTING, ""), deployment.db, {}).changes] == ["allow"]


def test_a_secret_in_facts_or_a_subject_is_never_shown(team):
    pin, new_pin = uuid4().hex, uuid4().hex
    schema = {"type": "object", "properties": {"pin": {"type": "string", "writeOnly": True}}}

    def about(secret, left):
        diff = {"$diff": {"old": secret, "new": f"{left}"}}
        return {"facts": {"note": f"{secret} has {left}", secret: 1, "diff": diff}, "subject": secret}

    request = approved(team, "pay", {"amount": 5, "pin": pin}, schema=schema, **about(pin, 1))
    refusals = [act(team.bot, request, "claim", **about(pin, 2))]
    team.rita.decide(request["id"], edit("pay", pin=new_pin)).raise_for_status()
    refusals.append(act(team.bot, request, "claim", **about(new_pin, 3)))
    assert [one.status_code for one in refusals] == [409, 409]
    team.rita.decide(request["id"], APPROVE).raise_for_status()
    claimed = claim(team, request, **about(new_pin, 3))
    assert claimed.pop("args") == {"amount": 5, "pin": new_pin}

    page = team.rita.http.get(f"/inbox/{request['id']}").text
    shown = str([[one.text for one in refusals], claimed, team.root.events(request["id"]), page])
    assert pin not in shown and new_pin not in shown


def test_an_erasure_takes_the_user_and_every_version_of_the_facts(team):
    user, old, new = (uuid4().hex for _ in range(3))
    request = approved(team, facts={"owner": old}, volatile=[old], **{"for": user})
    assert act(team.bot, request, "claim", facts={"owner": new}).status_code == 409
    team.rita.decide(request["id"], APPROVE).raise_for_status()
    finish(team, claim(team, request, facts={"owner": new}))
    erased = team.server.cli("erase", "--matching", old)
    assert erased.returncode == 0, erased.stderr
    kept = [team.root.events(request["id"]), team.server.query("SELECT body FROM signoff_requests")]
    assert not any(word in str(kept) for word in (user, old, new))
