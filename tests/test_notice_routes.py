"""Who gets which notice, and a burst as one message."""

import re

import pytest
from typer.testing import CliRunner

from signoff import Signoff
from signoff.cli.main import app
from signoff.errors import SetupError
from signoff.notify.routes import notice_targets
from signoff.policy.rules import parse_policy
from signoff.settings import Settings
from tests.harness import APPROVE, REJECT, Server
from tests.inprocess import Chat
from tests.own_tools.pages import blocks
from tests.test_notices import hook, send_all, send_due, waiting  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise imports it

[ROUTED] = blocks("production.md", "toml", "Notices")
BY_RULE = '[[rule]]\ntool = "pay"\nnotify = ["money"]\n'


@pytest.fixture
def told(hook, monkeypatch):  # noqa: F811
    """Call it to send what is queued. Returns who got which title."""
    monkeypatch.setenv("SIGNOFF_NOTIFY_URLS", f"{hook.url}/all")
    monkeypatch.setenv("SIGNOFF_NOTIFY_TARGETS", f"money={hook.url}/money oncall={hook.url}/oncall")

    def send(chat):
        hook.taken.clear()
        send_all(chat)
        return sorted((path[1:], notice["title"].partition(":")[0]) for path, notice in hook.taken)

    send.hook = hook
    return send


def test_notices_go_by_role_by_rule_and_on_escalation(database, told, policy):
    policy(ROUTED)
    (chat := Chat()).say("refund_order order_id=o-2 amount=5 reason=late")
    assert told(chat) == [("all", "Approval needed"), ("money", "Approval needed")]
    chat.advance(hours=1)
    chat.ledger.sweep()
    assert told(chat) == [("all", "Escalated"), ("money", "Escalated"), ("oncall", "Escalated")]
    (chat := Chat()).say("delete_user user_id=u-3")
    assert told(chat) == [("all", "Approval needed"), ("oncall", "Approval needed")]
    (chat := Chat()).say("publish_post title=a content=b")
    assert told(chat) == [("all", "Approval needed")]


def test_a_new_route_serves_open_requests_and_asks_for_no_more_approvals(told, policy):
    rule = '[[rule]]\ntool = "pay"\nescalate_after = "1h"\nescalate_to = ["manager"]\n'
    policy(rule)
    keys = (chat := waiting()).signoff.policy.keys
    assert told(chat) == [("all", "Approval needed")]
    policy(f'{rule}notify = ["money"]\nslack_arguments = true')
    chat.reload()
    chat.advance(hours=1)
    chat.ledger.sweep()
    assert told(chat) == [("all", "Escalated"), ("money", "Escalated")]
    [asked] = chat.run(None)
    assert len(chat.decide(asked, APPROVE).review.verdicts) == 1
    assert chat.signoff.policy.keys == keys  # so the rule's grants go on


def test_a_burst_is_one_message_also_when_it_is_retried(database, told, monkeypatch):
    monkeypatch.setenv("SIGNOFF_NOTIFY_GATHER", "300")
    first, *others = [waiting() for _ in range(13)]
    send_due(first)
    assert told.hook.taken == []
    others[0].resume(REJECT)
    told.hook.down.add("/all")
    assert told(first) == []
    told.hook.down.clear()
    assert told(first) == [("all", "12 requests (Approval needed")]
    [(_, notice)] = told.hook.taken
    assert len(set(re.findall(r"/inbox/\w+", notice["message"]))) == 10 and "And 2 more" in notice["message"]
    assert told(first) == []


def test_a_notice_that_is_due_takes_the_later_ones_along(told):
    first = waiting()
    (later := Chat()).advance(hours=1)
    later.say("publish_post title=a content=b")
    assert told(first) == [("all", "2 requests (Approval needed")]


def test_gathering_can_be_turned_off(told, monkeypatch):
    monkeypatch.setenv("SIGNOFF_NOTIFY_GATHER", "0")
    assert told([waiting(), waiting()][0]) == [("all", "Approval needed")] * 2


@pytest.mark.parametrize("between", [" ", ",", ", ", " , ", ";", "\r\n"])
@pytest.mark.parametrize("equals", ["=", " = "])
def test_targets_as_people_type_them(between, equals):
    entries = [("Money", "json://a/?x=1,y=2"), ("on-call", "json://b"), ("money", "json://c")]
    settings = Settings(notify_targets=between.join(map(equals.join, entries)))
    found = [(target.name, target.address) for target in notice_targets(settings)]
    assert found == [(name.lower(), url) for name, url in entries]


def test_the_targets_in_the_docs_are_valid(tmp_path):
    (tmp_path / ".env").write_text(*blocks("production.md", "ini", "Notices"))
    (signoff := Signoff()).notices.check()
    signoff.publish_policy(parse_policy(ROUTED, "The docs"), "system")
    assert len(signoff.notices.targets) == 2


@pytest.mark.parametrize("text", ["json://a/hunter2", "a=hunter2", "a=", "a=json://a json://b/hunter2"])
def test_a_bad_target_is_refused_and_not_quoted(text):
    with pytest.raises(SetupError, match="SIGNOFF_NOTIFY_TARGETS") as error:
        Signoff(Settings(notify_targets=text)).notices.check()
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BY_RULE.replace("money", "mony"), "rule 1, notify: neither"),
        ('[notify]\nreviewer = ["mony"]', "has the name mony. They have: money, oncall."),
        ('[notify]\nfinanse = ["money"]', "no rule asks the role finanse"),
        ("[notify]\nreviewer = []", "notify, reviewer"),
        ('[notify]\nreviewer = ["money"]\nReviewer = ["oncall"]', "a role twice"),
        ('notify = ["money"]', "must be a table"),
        (BY_RULE.replace("money", "json://host/hunter2"), "not addresses"),
        (f'{BY_RULE}effect = "deny"', "tells nobody"),
    ],
)
def test_policy_check_refuses_a_route_that_names_nothing(told, policy, text, cause):
    policy(text)
    result = CliRunner().invoke(app, ["policy", "check"])
    assert result.exit_code == 1 and cause in " ".join(result.output.split())
    assert "hunter2" not in result.output


def test_a_route_that_names_nothing_stops_start_up(tmp_path):
    assert "has the name money" in Server(tmp_path, BY_RULE, gateway_only=True).refusal()
