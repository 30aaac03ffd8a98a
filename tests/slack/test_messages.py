"""What Slack's stand-in is sent, and where."""

import json

import pytest

from tests.callers.steps import act
from tests.harness import REJECT, edit, until
from tests.slack.steps import POLICY, person, votes


@pytest.mark.parametrize(
    ("tool", "note", "why", "sent"),
    [
        ("private", "", "does not send its arguments", False),
        ("ship", "x" * 3000, "does not fit", False),
        ("ship", "😀" * 1600, "does not fit", False),
        ("ship", "a\u202eb", "hidden characters", False),
        ("ship", [{"k\u200b": 1}], "hidden characters", False),
        ("ship", "bell\a", "hidden characters", False),
        ("twice", "", "needs to be confirmed", True),
        ("final", "", "cannot be undone", True),
        ("explained", "", "more than a yes or a no", True),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_what_cannot_be_decided_in_slack_links_to_the_inbox(slack, team, tool, note, why, sent):
    id = team.ask(tool, {"to": "planted", "note": note}, description="planted", facts={"a": "planted"})
    message = slack.shows(id, why)
    assert (message.buttons, message.live) == ({}, [f"{team.server.url}/inbox/{id}"])
    everything = json.dumps([body for _, body, _ in slack.calls if id in json.dumps(body)])
    assert ("planted" in everything) == sent


def test_a_message_names_the_agent_and_its_end_user_only_with_the_arguments(slack, team):
    for tool, sent in {"ship": True, "private": False}.items():
        id = team.ask(tool, {"to": "ann"}, **{"for": "Ada Lovelace"})
        message = slack.shows(id, f"Agent: {team.rob.request(id)['agent']}")
        assert ("Ada Lovelace" in message.words) == sent


def test_an_edit_into_a_rule_that_sends_no_arguments_sends_none(slack, team):
    slack.shows(id := team.ask("pay", {"amount": 2000, "to": "ann"}))
    team.rob.decide(id, edit("pay", amount=13, to="planted")).raise_for_status()
    assert "planted" not in slack.shows(id, "does not send its arguments").words


def test_text_from_a_caller_is_shown_whole_and_becomes_no_mention_or_link(slack, team):
    text = '<!channel> @here <@U0RITA> <https://evil.example|inbox> evil.example ``` &amp; 退款\n"amount": 1'
    args = {text: text, "long": "x" * 2000}
    message = slack.shows(id := team.ask("evil.example", args, description=text, facts={text: text}))
    assert message.live == [f"{team.server.url}/inbox/{id}"]
    assert (message["unfurl_links"], message["unfurl_media"]) == (False, False)
    assert json.dumps(args, ensure_ascii=False, indent=2) in message.words and message.buttons


def test_the_ledger_keeps_no_arguments_for_slack(slack, team):
    slack.click(team.server, slack.shows(team.ask("ship", {"to": "planted"})), "U0NOBODY")
    for table in ("slack_messages", "slack_clicks", "outbox"):
        rows = team.server.query(f"SELECT * FROM signoff_{table}")
        assert rows and "planted" not in str(rows)


def test_an_erased_call_leaves_its_message(slack, team):
    slack.shows(id := team.ask("ship", {"to": "forgotten"}))
    team.rob.decide(id, REJECT).raise_for_status()
    assert "forgotten" in slack.shows(id, "Rejected").words
    assert team.server.cli("erase", "--request", id).returncode == 0
    until(lambda: "forgotten" not in slack.shows(id, "Rejected").words)


def test_channels_are_chosen_by_role_rule_and_escalation(slack, team):
    fay, boss = person(team.server, "finance"), person(team.server, "manager")
    plain, wire, brief = team.ask(), team.ask("wire"), team.ask("brief")
    slack.click(team.server, slack.shows(wire, "Escalated", "C0BOSS"), boss.member)
    assert votes(fay, wire) == [(boss.name, "approve", "slack")]
    for channel in ("C0ALL", "C0MONEY", "C0BOSS"):
        assert not slack.shows(wire, "Approved by", channel).buttons
    for channel in ("C0ALL", "C0BOSS"):
        assert not slack.shows(brief, "Expired", channel).buttons
    assert [len(slack.about(id)) for id in (plain, wire, brief)] == [1, 3, 2]


def test_a_message_follows_a_decision_elsewhere_and_a_withdrawal(slack, team):
    rejected, withdrawn = team.ask(), team.ask()
    slack.shows(withdrawn)
    team.rita.decide(rejected, REJECT)
    team.bot.http.post(f"/api/approvals/{withdrawn}/cancel")
    assert not slack.shows(rejected, "Rejected").buttons and not slack.shows(withdrawn, "Cancelled").buttons


def test_a_message_that_slack_refuses_or_has_lost_blocks_no_other(slack, team):
    too_long = 200, {"ok": False, "error": "msg_blocks_too_long"}, {}
    slack.trouble = lambda method, body: too_long if "unstated limit" in json.dumps(body) else None
    assert not slack.shows(team.ask("ship", {"note": "unstated limit"}), "does not fit").buttons
    lost = slack.shows(id := team.ask("pay", {"amount": 2000}))
    del slack.messages["C0ALL", lost["ts"]]
    team.rita.decide(id, "approve")
    assert slack.shows(id, "Approvals missing: 1").buttons


def doctor_says(server):
    findings = json.loads(server.cli("doctor", "--json").stdout)
    return [
        (one["level"], one["detail"]) for one in findings if one["check"] == "slack" and one["level"] != "ok"
    ]


def test_a_rate_limit_is_waited_out_and_holds_up_no_other_channel(slack, team):
    limited, before = (429, {"ok": False, "error": "ratelimited"}, {"Retry-After": "3"}), len(slack.calls)
    slack.trouble = lambda method, body: limited if body["channel"] == "C0ALL" else None
    slack.shows(id := team.ask("wire"), channel="C0MONEY")

    def tries():
        return [at for _, body, at in slack.calls[before:] if body["channel"] == "C0ALL"]

    first, second, *_ = until(lambda: tries()[1:] and tries())
    assert second - first >= 3
    [(level, detail)] = doctor_says(team.server)
    assert level == "warning" and "C0ALL" in detail and "rate limit" in detail
    slack.recover()
    slack.shows(id)


def test_in_an_outage_clicks_and_the_inbox_decide_and_slack_catches_up(slack, team):
    clicked, elsewhere = team.ask(), team.ask()
    message, _ = slack.shows(clicked), slack.shows(elsewhere)
    slack.trouble = lambda method, body: (503, "<html>down</html>", {})
    for member in ("U0UNTOLD", team.rita.member):
        assert slack.click(team.server, message, member) == 200
    assert team.rob.decide(elsewhere, REJECT).json()["status"] == "rejected"
    assert act(team.bot, {"id": clicked}, "claim").json()["status"] == "running"
    until(
        lambda: team.server.query("SELECT 1 FROM signoff_outbox WHERE failures > 0")[1:]
    )  # a channel, and replies
    found = doctor_says(team.server)
    assert [level for level, detail in found if "HTTP 503" in detail] == ["problem", "problem"]
    slack.recover()
    slack.shows(elsewhere, "Rejected")
    assert "not linked" in slack.tells("U0UNTOLD")
    until(lambda: not doctor_says(team.server))


def test_a_reload_refuses_a_route_that_names_nothing(team):
    file, version = team.server.folder / "policy.toml", team.root.http.get("/api/policy").json()["version"]
    try:
        file.write_text(POLICY.replace('["money"]', '["mony"]'))
        refused = team.root.http.post("/api/policy/reload")
    finally:
        file.write_text(POLICY)
    assert refused.status_code == 422 and "has the name mony" in refused.json()["detail"]
    assert team.root.http.get("/api/policy").json()["version"] == version


def test_changes_show_only_what_differs_so_that_they_fit(slack, team):
    before = [{"id": n, "plan": "free", "note": "unchanged " * 20} for n in range(60)]
    after = [{**row, "plan": "team"} for row in before[:40]] + before[40:]
    facts = {"customers": {"$changes": {"before": before, "after": after}}}
    message = slack.shows(team.ask("ship", {"plan": "team"}, facts=facts))
    assert message.buttons and '~ id 39: plan "free" → "team"\n… 20 unchanged rows' in message.words
