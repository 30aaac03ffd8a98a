"""Slack's stand-in and each kind of server: killed, doubled, and half set up."""

import json
import subprocess
import sys

import pytest

from signoff.errors import SetupError
from signoff.settings import Settings
from signoff.slack.setup import check_slack
from tests.callers.steps import at_once, submit
from tests.harness import REJECT, Server, clean_env, until
from tests.own_tools.pages import blocks
from tests.slack.standin import SlackStandIn, send
from tests.slack.steps import CHANNELS, POLICY, person, votes


@pytest.fixture
def slack():
    with SlackStandIn() as slack:
        yield slack


def gateway(folder, slack, **more):
    settings = {"SIGNOFF_AUTH": "tokens", "SIGNOFF_LEASE": 6, **slack.settings(CHANNELS), **more}
    return Server(folder, POLICY, gateway_only=True, **settings)


def test_on_the_dev_server_the_docs_policy_sends_one_mail_after_a_click(tmp_path, slack):
    [policy], [env], [command] = (blocks("production.md", kind, "Slack") for kind in ("toml", "ini", "sh"))
    documented = dict(line.split("=", 1) for line in env.splitlines())
    settings = documented | slack.settings(documented["SIGNOFF_SLACK_CHANNELS"])
    with Server(tmp_path, policy, **settings) as server:
        server.add_user("fay", "reviewer")
        server.shell(command)
        ann = server.add_user("ann")
        thread, [interrupt] = ann.ask("send_email to=ann@example.com subject=Hi body=Hello")
        id = interrupt["value"]["request_id"]
        payload = slack.payload(
            slack.shows(id, channel="C0123456789"), "U0123456789", workspace="T0123456789"
        )
        assert [send(server, payload, secret="wrong"), send(server, payload), send(server, payload)] == [
            401,
            200,
            200,
        ]
        ann.answer(thread)
        slack.shows(id, "Done", "C0123456789")
        assert len(server.mails("Hi")) == 1

        _, [question] = ann.ask("ask_human question=Which answer_type=text")
        assert not slack.shows(question["value"]["request_id"], "It is a question", "C0123456789").buttons
    [manifest] = map(json.loads, blocks("production.md", "json", "Slack"))
    assert manifest["settings"]["interactivity"]["request_url"].endswith("/api/slack")


def test_after_a_kill_in_the_middle_of_a_post_one_message_has_the_call_and_is_kept_true(tmp_path, slack):
    with gateway(tmp_path, slack) as server:
        bot, rita = person(server), person(server, "reviewer")
        slack.shows(earlier := submit(bot)["id"])
        slack.stalled.add("chat.postMessage")
        id = submit(bot, "ship", {"to": "planted"})["id"]
        [orphan] = until(lambda: slack.about(id))
        assert rita.decide(earlier, REJECT).status_code == 200  # while Slack hangs
        server.kill()
        slack.recover()
        server.start()
        slack.shows(earlier, "Rejected")
        slack.click(server, slack.shows(id, "planted"), rita.member)
        slack.shows(id, "Approved by")
        assert slack.about(id)[0] == orphan and not orphan.buttons and "planted" not in orphan.words


@pytest.mark.system
def test_two_processes_post_once_count_once_and_take_over(tmp_path, slack, postgres):
    shared = {"SIGNOFF_DATABASE_URL": postgres.new_database()}
    with gateway(tmp_path / "a", slack, **shared) as a, gateway(tmp_path / "b", slack, **shared) as b:
        bot, rita = person(a), person(a, "reviewer")
        ids = [submit(who)["id"] for who in [bot, b.client(bot.token)] * 10]
        messages = [slack.shows(id) for id in ids]
        payload = slack.payload(messages[0], rita.member)
        assert at_once(4, lambda number: send((a, b)[number % 2], payload)) == [200] * 4
        assert votes(bot, ids[0]) == [(rita.name, "approve", "slack")]
        assert "refused" not in [event["event"] for event in bot.events(ids[0])]
        slack.shows(ids[0], "Approved by")

        slack.stalled.add("chat.update")
        for id in ids[1:]:
            rita.decide(id, REJECT)
        a.kill()
        slack.recover()
        assert not any(slack.shows(id, "Rejected").buttons for id in ids[1:])
        assert len(slack.messages) == 20


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("slack_bot_token", None),
        ("slack_signing_secret", None),
        ("slack_channels", ""),
        ("slack_channels", "#hunter2"),
        ("slack_bot_token", "xoxp-hunter2"),
        ("slack_api_url", "hunter2"),
        ("auth", "local"),
    ],
)
def test_a_set_up_that_is_not_whole_names_its_setting(slack, setting, value):
    whole = {name[8:].lower(): value for name, value in slack.settings(CHANNELS).items()} | {"auth": "tokens"}
    assert check_slack(Settings(**whole), "tokens")
    settings = Settings(**whole | {setting: value})
    with pytest.raises(SetupError, match=f"SIGNOFF_{setting.upper()}") as error:
        check_slack(settings, settings.auth)
    assert "hunter2" not in str(error.value)


def test_half_set_up_the_dev_server_does_not_start(tmp_path, slack):
    settings = slack.settings("C0ALL") | {"SIGNOFF_SLACK_SIGNING_SECRET": "", "SIGNOFF_AUTH": "tokens"}
    assert "Set SIGNOFF_SLACK_SIGNING_SECRET too" in Server(tmp_path, **settings).refusal()


def test_without_its_settings_slack_is_not_imported():
    code = "import sys; from signoff.server.app import app; print([m for m in sys.modules if 'slack_' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], env=clean_env(), text=True) == "[]\n"
