import pytest
from playwright.sync_api import expect

from tests.browser.steps import button, click, say
from tests.browser.team import mail, unique
from tests.harness import APPROVE

pytestmark = pytest.mark.system


def answer(page):
    return page.locator(".ai .bubble").last


def test_example_runs_with_one_click(visit, asker):
    page = visit(asker, "/chat")
    page.get_by_role("button", name="lookup_city_info").click()
    expect(answer(page)).to_contain_text("Hangzhou")


def test_dialog_survives_a_reload_and_decides_each_call_on_its_own(team, visit, reviewer):
    wanted, unwanted = unique(), unique()
    page = visit(reviewer, "/chat")
    say(page, f"{mail(wanted)}\n{mail(unwanted)}")
    cards = page.get_by_role("dialog").locator(".card")
    expect(cards).to_have_count(2)
    page.reload()
    expect(cards.get_by_role("heading", level=2)).to_contain_text([wanted, unwanted])
    expect(page.locator(".human .bubble")).to_contain_text(wanted)

    height = cards.first.bounding_box()["height"]
    click(cards.first, "Approve")
    expect(cards.first).to_have_attribute("data-status", "done")
    assert cards.first.bounding_box()["height"] == pytest.approx(height, abs=1)
    click(cards.last, "Reject")
    click(cards.last, "Send rejection")
    expect(answer(page)).to_contain_text("was rejected")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert (len(team.mails(wanted)), len(team.mails(unwanted))) == (1, 0)

    say(page, mail(unique()))
    expect(cards).to_have_count(1)


def test_follow_up_approval_shows(visit, reviewer):
    page = visit(reviewer, "/chat")
    say(page, "delete_user user_id=u-2")
    click(page, "Approve")
    expect(button(page, "Confirm and run")).to_be_visible()
    click(page, "Reject")
    click(page, "Send rejection")
    expect(answer(page)).to_contain_text("delete_user was rejected")


def test_chat_says_that_someone_else_decides_and_goes_on_when_they_have(visit, asker, reviewer):
    page = visit(asker, "/chat")
    say(page, "publish_post title=News content=Soon")
    expect(page.get_by_role("dialog")).to_contain_text("Another person with the role reviewer must decide")
    expect(button(page, "Approve")).to_have_count(0)
    click(page, "Close")
    expect(page.get_by_text("The chat goes on when they have")).to_be_visible()
    reviewer.decide(asker.requests()[0]["id"], APPROVE)
    expect(answer(page)).to_contain_text("Published “News”")
    expect(page.get_by_text("The chat goes on when they have")).to_be_hidden()


def test_message_that_could_not_be_sent_is_kept(visit, asker):
    page = visit(asker, "/chat")
    page.route("**/api/chat/approval", lambda route: route.abort(), times=1)
    say(page, "lookup_user user_id=u-1")
    expect(page.get_by_role("alert")).to_contain_text("Your message is kept")
    click(page, "Send")
    expect(answer(page)).to_contain_text("nickname")
    click(page, "New chat")
    expect(page.get_by_text("What should the agent do?")).to_be_visible()
