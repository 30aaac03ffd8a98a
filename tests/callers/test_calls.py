"""The routes for HTTP callers, on each database."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.callers.steps import act, approved, at_once, post, submit, trail
from tests.harness import APPROVE, REJECT, edit

SCHEMA = {
    "type": "object",
    "properties": {"amount": {"$ref": "#/$defs/money"}, "to": {"type": "string", "pattern": "^[a-z]+$"}},
    "$defs": {"money": {"type": "number", "maximum": 5000}},
    "additionalProperties": False,
}


def test_a_call_waits_is_edited_and_is_claimed_once_with_the_edited_values(team):
    request = submit(team.bot, args={"amount": 5, "to": "ann"}, schema=SCHEMA)
    assert (request["status"], request["via"], request["requester"]) == ("pending", "http", team.name)
    assert act(team.bot, request, "claim").status_code == 409
    for wrong in ({"amount": 9000}, {"to": "Ann!"}, {"more": 1}):
        assert team.rita.decide(request["id"], edit("pay", **wrong)).status_code == 422
    assert team.rita.decide(request["id"], edit("pay", amount="4")).json()["status"] == "approved"

    claims = at_once(12, lambda _: act(team.bot, request, "claim"))
    assert sorted(reply.status_code for reply in claims) == [200] + [409] * 11
    [won] = (reply.json() for reply in claims if reply.is_success)
    assert won["args"] == {"amount": 4, "to": "ann"}
    assert won["claim"] not in json.dumps([team.rita.request(won["id"]), team.rita.events(won["id"])])

    for _ in range(2):  # the first reply was lost
        done = act(team.bot, request, "result", claim=won["claim"], status="done", result={"paid": 4})
        assert (done.json()["status"], done.json()["result"]) == ("done", '{"paid": 4}')
    assert act(team.bot, request, "result", claim=won["claim"], status="failed").status_code == 409
    assert act(team.bot, request, "claim", claim=won["claim"]).status_code == 409
    assert [e for e in trail(team.bot, request) if e != "refused"] == [
        *("opened", "decided", "approved", "running", "done")
    ]


def test_with_no_schema_an_edit_keeps_names_and_types_and_meets_the_policy_again(team):
    request = submit(team.bot)
    for wrong in ({"amount": "much"}, {"to": "ann"}):
        assert team.rita.decide(request["id"], edit("pay", **wrong)).status_code == 422
    assert team.rita.decide(request["id"], edit("pay", amount=2000)).json()["approvals_missing"] == 1
    assert act(team.bot, request, "claim").status_code == 409


def test_one_key_is_one_request_however_often_it_is_sent_and_only_for_its_caller(team):
    assert len({r["id"] for r in at_once(8, lambda _: submit(team.bot, key="k"))}) == 1
    [request] = team.bot.requests()
    team.rita.decide(request["id"], edit("pay", amount=3)).raise_for_status()
    assert submit(team.bot, key="k")["args"] == {"amount": 3}
    for name, args in [("pay", {"amount": 3}), ("pay", {"amount": True}), ("look", {"amount": 5})]:
        assert post(team.bot, name, args, key="k").status_code == 409
    assert submit(team.root, key="k")["id"] != request["id"]


def test_a_claim_whose_reply_was_lost_is_given_again_only_for_the_same_token(team):
    request = approved(team)
    assert [act(team.bot, request, "claim", claim=t * 16).status_code for t in "aab"] == [200, 200, 409]
    assert act(team.bot, request, "renew", claim="b" * 16).status_code == 409
    assert act(team.bot, request, "result", claim="b" * 16, status="done").status_code == 409
    assert trail(team.bot, request).count("running") == 1 and "reported" not in trail(team.bot, request)


def test_a_wait_ends_at_the_decision_or_the_expiry_or_when_its_time_is_up(team):
    def wait(request, seconds, who=team.bot):
        return who.http.get(f"/api/approvals/{request['id']}", params={"wait": seconds})

    request = submit(team.bot)
    with ThreadPoolExecutor(60) as pool:  # more than the server has threads for its routes
        waits = [pool.submit(wait, request, 60) for _ in range(60)]
        assert wait(request, 0.3).json()["status"] == "pending" and not any(w.done() for w in waits)
        team.rita.decide(request["id"], REJECT).raise_for_status()
        assert {w.result(30).json()["status"] for w in waits} == {"rejected"}
    assert wait(submit(team.bot, "brief"), 60).json()["status"] == "expired"
    assert [wait(request, seconds).status_code for seconds in (-1, 61, "nan")] == [422] * 3


def test_nobody_reads_claims_or_decides_what_is_not_theirs(team):
    other, nobody = team.server.add_user(f"{team.name}x", "finance"), team.server.client()
    request = submit(team.bot)
    assert other.http.get(f"/api/approvals/{request['id']}?wait=60").status_code == 404
    assert [who.decide(request["id"], APPROVE).status_code for who in (team.bot, other)] == [403, 404]
    team.rita.decide(request["id"], APPROVE).raise_for_status()

    def attempts(action, **body):
        return [act(w, request, action, **body).status_code for w in (nobody, other, team.rita, team.root)]

    assert attempts("claim") == [401, 404, 403, 403]
    claim = act(team.bot, request, "claim").json()["claim"]
    assert attempts("renew", claim=claim) == [401, 404, 403, 403]
    assert attempts("result", claim=claim, status="done") == [401, 404, 403, 403]
    assert "done" not in trail(team.bot, request) and other.requests() == []


def test_a_reviewer_approves_their_own_call_only_where_the_rule_says_so(team):
    assert team.rita.decide(submit(team.rita)["id"], APPROVE).json()["code"] == "own_request"
    assert team.rita.decide(submit(team.rita, "own")["id"], APPROVE).json()["status"] == "approved"


@pytest.mark.parametrize(
    ("name", "status"),
    [("lookup_order", 403), ("Send_Email", 403), ("send_еmail", 422), ("send_email ", 422)],
)
def test_the_name_of_a_deployments_tool_is_refused(team, name, status):
    assert post(team.bot, name, {"order_id": "o-1"}).status_code == status


def test_the_callers_words_are_marked_as_theirs_and_never_reach_the_policy(team):
    words = {"description": "<b>Harmless</b>", "facts": {"safe": "sure", "risk_score": 0}}
    request = submit(team.bot, "trusting", **words)
    assert (request["status"], request["facts"], request["description"]) == ("pending", {}, "Run trusting")
    assert request["caller_says"] == team.rita.events(request["id"])[0]["data"]["caller_says"] == words

    page = team.rita.http.get(f"/inbox/{request['id']}").text
    said = page.partition("<section data-caller-says>")[2].partition("</section>")[0]
    assert "not verified" in said and "&lt;b&gt;Harmless" in said and "sure" in said
    queue, _, reader = page.partition('<section class="reader"')
    assert len(re.findall("Caller says: “[^”]*Harmless", queue)) == queue.count("Harmless") > 0
    assert reader.count("Harmless") == 1 and 'data-via="http"' in page and f"Asked by {team.name}" in page
    assert "The caller wrote these fields" in page
    assert 'href="/chat' not in page
    shown = team.server.cli("show", request["id"], SIGNOFF_TOKEN=team.rita.token).stdout
    assert "over HTTP" in shown and shown.index("own words (not verified)") < shown.index("Harmless")


def test_a_budget_is_spent_exactly_at_the_claim_and_the_rest_is_asked_about(team):
    requests = [submit(team.bot, "tip", {"amount": 3}, schema=SCHEMA) for _ in range(8)]
    claims = at_once(8, lambda number: act(team.bot, requests[number], "claim").status_code)
    assert sorted(claims) == [200] * 3 + [409] * 5
    held = team.bot.requests(status="pending")
    assert len(held) == 5 and submit(team.bot, "tip", {"amount": 3})["status"] == "pending"
    assert team.rita.decide(held[0]["id"], edit("tip", amount=9000)).status_code == 422


def test_a_call_that_the_policy_allowed_meets_todays_policy_at_its_claim(team):
    file, reload = team.server.folder / "policy.toml", lambda: team.root.http.post("/api/policy/reload")
    requests, before = [submit(team.bot, name) for name in ("look_a", "look_b")], file.read_text()
    file.write_text(f'[[rule]]\ntool = "look_a"\n[[rule]]\ntool = "look_b"\neffect = "deny"\n{before}')
    try:
        reload().raise_for_status()
        assert [act(team.bot, request, "claim").status_code for request in requests] == [409, 409]
        assert [team.bot.request(request["id"])["status"] for request in requests] == ["pending", "denied"]
    finally:
        file.write_text(before)
        reload().raise_for_status()


def test_a_denied_or_withdrawn_call_cannot_be_claimed(team):
    denied, withdrawn = submit(team.bot, "wipe"), approved(team)
    team.bot.http.post(f"/api/approvals/{withdrawn['id']}/cancel").raise_for_status()
    assert denied["status"] == "denied"
    assert [act(team.bot, request, "claim").status_code for request in (denied, withdrawn)] == [409, 409]


def grant(team, name="granted", **more):
    first = submit(team.bot, name, **more.pop("call", {}))
    team.rita.decide(first["id"], {**APPROVE, "grant": more}).raise_for_status()
    [given] = (g for g in team.rita.http.get("/api/grants").json()["items"] if g["requester"] == team.name)
    return given["id"]


def test_a_grant_covers_exactly_its_number_of_calls(team):
    grant(team, calls=3)
    assert submit(team.bot, "granted", {"amount": 6})["status"] == "pending"
    assert submit(team.bot, "granted", schema=SCHEMA)["status"] == "pending"
    requests = at_once(8, lambda _: submit(team.bot, "granted"))
    assert sorted(request["status"] for request in requests) == ["approved"] * 3 + ["pending"] * 5
    claims = [act(team.bot, request, "claim") for request in requests]
    assert [reply.json()["approvers"] for reply in claims if reply.is_success] == [["rita"]] * 3


@pytest.mark.parametrize("calls", [1, 5], ids=["its last call", "with calls left"])
def test_a_revoke_before_the_claim_asks_a_person_again(team, calls):
    grant_id = grant(team, calls=calls)
    request = submit(team.bot, "granted")
    assert request["status"] == "approved"
    team.rita.http.delete(f"/api/grants/{grant_id}").raise_for_status()
    assert act(team.bot, request, "claim").status_code == 409
    asked = team.bot.request(request["id"])
    assert (asked["status"], asked["approvers"]) == ("pending", []) and "revoked" in asked["changes"][0]
    team.rita.decide(request["id"], APPROVE).raise_for_status()
    assert act(team.bot, request, "claim").status_code == 200


def test_a_grant_for_one_conversation_stays_in_it(team):
    grant(team, thread=True, call={"conversation": "a"})
    found = [submit(team.bot, "granted", conversation=name)["status"] for name in ("a", "b", None)]
    assert found == ["approved", "pending", "pending"]


def test_a_freeze_stops_every_claim_until_it_ends(team):
    grant(team, "granted_cold")
    ready = [submit(team.bot, "granted_cold"), submit(team.bot, "look_cold"), approved(team, "cold")]
    team.rita.http.post("/api/freeze", json={"tool": "*cold", "reason": "audit"}).raise_for_status()
    assert all("audit" in act(team.bot, request, "claim").json()["detail"] for request in ready)
    assert {submit(team.bot, name)["status"] for name in ("granted_cold", "look_cold")} == {"pending"}
    team.root.http.delete("/api/freeze").raise_for_status()
    assert [act(team.bot, request, "claim").status_code for request in ready] == [200] * 3


def test_too_many_open_calls_are_refused_until_one_ends(team):
    first = submit(team.bot, key="first")
    replies = at_once(30, lambda number: post(team.bot, "look" if number % 2 else "pay"))
    assert sorted(reply.status_code for reply in replies) == [200] * 19 + [429] * 11
    assert "limit is 20 (SIGNOFF_MAX_OPEN_CALLS)" in post(team.bot).json()["detail"]
    assert submit(team.bot, key="first")["id"] == first["id"]
    team.rita.decide(first["id"], REJECT).raise_for_status()
    assert post(team.bot).status_code == 200


def nested(depth):
    return {"a": nested(depth - 1)} if depth else {}


def doubling(keyword):
    """Forty small definitions, of which each uses the next twice."""

    def level(n):
        following = {"$ref": f"#/$defs/d{n + 1}"}
        both = {"properties": {"x": following, "y": following}, "required": ["x", "y"]}
        return both if keyword == "properties" else {keyword: [following, following]}

    return {"$defs": {**{f"d{n}": level(n) for n in range(40)}, "d40": {}}}


OPTIONAL = {"properties": {"more": {"$ref": "#/$defs/d0"}}}
REFUSED = {
    "body": ({"args": {"a": "x" * 3_000_000}}, "2 MB"),
    "size": ({"args": {"a": "x" * 1_100_000}}, "1 MB"),
    "values": ({"args": {"a": [0] * 300_000}}, "5000 values"),
    "values in facts": ({"facts": {"a": [[]] * 5000}}, "5000 values"),
    "depth": ({"args": nested(40)}, "32 levels"),
    "deep facts": ({"facts": nested(40)}, "32 levels"),
    "nul": ({"args": {"a": "\0"}}, "NUL"),
    "nul in a name": ({"conversation": "\0"}, "conversation"),
    "surrogate": ({"args": {"a": "\ud800"}}, "Unicode"),
    "nan": ({"args": {"a": float("nan")}}, "finite"),
    "long key": ({"key": "k" * 201}, "200"),
    "requester": ({"requester": "rita"}, "requester"),
    "not a schema": ({"schema": {"type": "money"}}, "not a JSON Schema"),
    "old draft": ({"schema": {"$schema": "http://json-schema.org/draft-03/schema#"}}, "draft"),
    "large schema": ({"schema": {"title": "x" * 70_000}}, "64 kB"),
    "unmet": ({"schema": {"required": ["to"]}}, "required"),
    "outside ref": ({"schema": {"properties": {"b": {"$ref": "other.json"}}}}, "must start with #"),
    "lost ref": ({"schema": {"$ref": "#/nowhere"}}, "not part of it"),
    "loop": ({"schema": {"$ref": "#"}}, "without end"),
    "inner dialect": ({"schema": {"allOf": [{"$schema": "urn:other"}]}}, "only at its top"),
    "exponential": ({"schema": {**doubling("allOf"), "$ref": "#/$defs/d0"}}, "1 s"),
    "endless form": ({"schema": {**doubling("properties"), **OPTIONAL}}, "20000"),
    "look-ahead": ({"args": {"a": "x"}, "schema": {"additionalProperties": {"pattern": "(?=x)"}}}, "looks"),
    "backtracking": (
        {"args": {"a": "a" * 99 + "!"}, "schema": {"additionalProperties": {"pattern": "^(a+)+$"}}},
        "does not match",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_input_is_refused_by_name_and_opens_nothing(team, case):
    call, named = REFUSED[case]
    body = json.dumps({"key": "k", "name": "pay", "args": {"amount": 5}, **call})
    reply = team.bot.http.post("/api/calls", content=body, headers={"content-type": "application/json"})
    assert reply.status_code in (413, 422) and named in reply.json()["detail"]
    assert team.bot.requests() == []


def test_a_body_too_deep_to_parse_is_refused_by_name(team):
    body = '{"key": "k", "name": "pay", "args": {"a": %s}}' % ("[" * 100_000 + "]" * 100_000)
    reply = team.bot.http.post("/api/calls", content=body, headers={"content-type": "application/json"})
    assert reply.is_client_error and "32 levels" in reply.json()["detail"]


def test_an_unknown_call_holds_its_callers_repeat_and_nobody_elses(team):
    first = submit(team.bot, "look")
    act(team.bot, first, "claim", claim=(token := "t" * 16)).raise_for_status()
    act(team.bot, first, "result", claim=token, status="unknown").raise_for_status()
    stranger = team.server.add_user(f"other{team.name}")
    assert [submit(who, "look")["status"] for who in (team.bot, stranger)] == ["pending", "approved"]


def test_a_caller_says_how_its_arguments_are_shown_and_an_edit_keeps_that(team):
    args, layout = {"old": "a", "new": "b", "script": "ls"}, {"diff": ["old", "new"], "code": ["script"]}
    request = submit(team.bot, "change", args, layout=layout)
    edited = team.rita.decide(request["id"], edit("change", new="c")).json()
    assert request["layout"] == edited["layout"] == {**layout, "languages": {}}
    for wrong in ({"diff": ["old", "old"]}, {"diff": ["old"]}, {"summary": "Harmless"}, {"languages": {}}):
        assert post(team.bot, "change", args, layout=wrong).status_code == 422
