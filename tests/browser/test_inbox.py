"""The inbox as a page: live updates, keys, untrusted text, sign-in, language and accessibility."""

import re
import shlex

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.browser.steps import button, card, click, row, say, shows
from tests.browser.team import held, mail, unique
from tests.harness import REJECT

pytestmark = pytest.mark.system

MARKUP = """</textarea></script>"'><img src=x onerror=alert(1) class=planted>{{7*7}}"""
PHONE = {"width": 375, "height": 740}


def test_empty_inbox_helps_and_then_shows_a_request_by_itself(visit, asker):
    page = visit(asker, "/inbox")
    expect(page.get_by_role("link", name="Open the chat")).to_be_visible()
    _, id = held(asker, mail(unique()))
    expect(row(page, id)).to_be_visible()
    expect(page.get_by_text("Nothing is waiting")).to_be_hidden()


def test_live_update_moves_no_row_and_wipes_no_form(visit, asker, reviewer):
    (_, older), (_, newer) = (held(asker, mail(unique())) for _ in range(2))
    page = visit(reviewer, f"/inbox/{older}?requester={asker.name}")
    click(page, "Edit")
    page.get_by_label("body").fill("Half a senten")
    places = [row(page, id).bounding_box() for id in (older, newer)]

    reviewer.decide(newer, REJECT)
    _, newest = held(asker, mail(unique()))
    expect(row(page, newest)).to_be_visible()
    expect(row(page, newer)).to_contain_text("Rejected")
    assert [row(page, id).bounding_box() for id in (older, newer)] == places
    expect(page.get_by_label("body")).to_be_focused()

    click(page, "1 new · Refresh")
    expect(row(page, newer)).to_have_count(0)
    row(page, newest).get_by_role("link").click()
    expect(card(page, newest)).to_be_visible()
    page.go_back()
    expect(page.get_by_label("body")).to_have_value("Half a senten")


def test_filters_and_paging_reach_every_request(visit, asker):
    asker.ask("\n".join(mail(unique()) for _ in range(26)))
    held(asker, "refund_order order_id=o-2 amount=1002 reason=late")
    page = visit(asker, "/inbox")
    expect(page.locator(".row")).to_have_count(25)
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".row")).to_have_count(2)
    page.wait_for_load_state()  # the rows show before the page's script has loaded
    page.get_by_label("Risk", exact=True).select_option("high")
    expect(page.locator(".row")).to_contain_text(["Refund 1002.00"])
    page.wait_for_load_state()
    page.get_by_label("Tool", exact=True).select_option("send_email")
    expect(page.get_by_text("No request matches")).to_be_visible()


def test_keyboard_alone_approves_rejects_and_edits(team, visit, asker, reviewer):
    subject = unique()
    _, risky = held(asker, "refund_order order_id=o-2 amount=1003 reason=late")
    third, second, first = (held(asker, mail(subject, body))[1] for body in ("three", "two", "one"))
    page = visit(reviewer, f"/inbox/{first}?requester={asker.name}")
    keys = page.keyboard

    def move(key, id):
        keys.press(key)
        expect(card(page, id)).to_be_focused()

    keys.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Next request")
    keys.press("a")  # nothing is decided behind a dialog
    keys.press("Escape")
    move("j", second)
    keys.press("r")
    keys.type("a joke")  # letters in a form are text
    keys.press("Control+Enter")
    shows(page, second, "rejected")
    assert asker.request(first)["status"] == "pending"
    move("k", first)
    keys.press("a")
    shows(page, first, "done")
    move("j", second)
    move("j", third)
    for key in ("e", "Tab", "Tab", "Control+a", "3", "Control+Enter"):
        keys.press(key)
    expect(page.locator("[data-diff] ins")).to_have_text("3")
    keys.press("Tab")
    keys.press("Enter")
    shows(page, third, "done")
    assert sorted(sent.get_content().strip() for sent in team.mails(subject)) == ["3", "one"]

    move("j", risky)
    keys.press("a")
    expect(button(page, "Approve")).to_be_focused()
    assert asker.request(risky)["approvers"] == []
    keys.press("Enter")
    expect(card(page, risky)).to_contain_text("1 of 2 approvals")


def test_markup_in_every_field_stays_text(visit, reviewer):
    quoted = shlex.quote(MARKUP)
    question = f"ask_human question={quoted} answer_type=choice choices={quoted},b"
    change = f"update_user_info user_id=u-2 field=nickname new_value={quoted}"
    chat = visit(reviewer, "/chat")
    say(chat, "\n".join([mail(quoted, quoted), question, change]))
    expect(chat.locator(".card")).to_have_count(3)
    expect(chat.get_by_role("radio", name=MARKUP)).to_be_visible()
    expect(chat.locator(".card ins")).to_have_text(MARKUP)

    [request] = reviewer.requests(tool="send_email", requester=reviewer.name)
    page = visit(reviewer, f"/inbox/{request['id']}")
    expect(card(page, request["id"]).locator(".table dd")).to_contain_text([MARKUP, MARKUP])
    click(page, "Edit")
    for name in ("subject", "body"):
        expect(page.get_by_label(name, exact=True)).to_have_value(MARKUP)
    page.get_by_label("body", exact=True).fill(MARKUP * 2)
    click(page, "Review changes")
    expect(page.locator("[data-diff] ins")).to_have_text(MARKUP)
    expect(page.locator(".planted")).to_have_count(0)
    click(page, "Reject")
    card(page, request["id"]).get_by_label("Reason").fill(MARKUP)
    click(page, "Send rejection")
    expect(page.locator(".timeline")).to_contain_text(MARKUP)
    expect(chat.locator("[data-outcome]")).to_contain_text(MARKUP)
    page.get_by_label("Requester").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.get_by_text("No request matches")).to_be_visible()
    for place in (page, chat):
        expect(place.locator(".planted")).to_have_count(0)


def test_long_call_is_whole_on_a_phone_and_hidden_characters_show(visit, asker):
    _, id = held(asker, mail("pay\u202egpj.exe", "x" * 20_000 + "\u200bEND"))
    page = visit(asker, "/inbox", viewport=PHONE)
    row(page, id).get_by_role("link").click()
    expect(card(page, id).locator(".table dd")).to_contain_text(
        ["payU+202Egpj.exe", "x" * 20_000 + "U+200BEND"]
    )
    assert page.locator(".reader").evaluate("pane => pane.scrollWidth <= innerWidth")
    page.get_by_role("link", name="Queue").click()
    expect(row(page, id)).to_be_visible()


def test_link_leads_through_sign_in_and_sign_out_ends_access(visit, asker, reviewer):
    _, id = held(asker, mail(unique()))
    page = visit(None, f"/inbox/{id}")
    for token in ("so_wrong", reviewer.token):
        page.get_by_label("Access token").fill(token)
        click(page, "Sign in")
    expect(card(page, id)).to_be_visible()
    assert page.evaluate("document.cookie") == ""
    click(page, "Sign out")
    expect(page).to_have_url(re.compile("/signin$"))
    page.goto("/inbox")
    expect(page.get_by_label("Access token")).to_be_visible()


def test_chinese_browser_decides_in_chinese(team, visit, reviewer):
    _, id = held(reviewer, mail(subject := unique("你好")))
    page = visit(reviewer, f"/inbox/{id}", locale="zh-CN")
    expect(row(page, id)).to_contain_text(re.compile("剩余 [67]天"))
    click(page, "批准")
    expect(card(page, id)).to_contain_text("已完成")
    assert len(team.mails(subject)) == 1


@pytest.mark.parametrize(("theme", "viewport"), [("light", {"width": 1280, "height": 900}), ("dark", PHONE)])
def test_axe_finds_nothing_serious(visit, reviewer, theme, viewport):
    def check():
        found = Axe().run(page).response["violations"]
        assert not [(v["id"], v["nodes"][0]) for v in found if v["impact"] in ("serious", "critical")]

    page = visit(None, "/signin", color_scheme=theme, viewport=viewport)
    check()
    page.get_by_label("Access token").fill(reviewer.token)
    click(page, "Sign in")
    page.get_by_role("link", name="Chat", exact=True).click()
    expect(button(page, "Send")).to_be_visible()
    page.wait_for_load_state()
    check()
    refund = "refund_order order_id=o-2 amount=1004 reason=late"
    say(page, "\n".join([mail("a\u200bb"), refund, "ask_human question=Sure? answer_type=boolean"]))
    expect(page.locator(".card")).to_have_count(3)
    expect(button(page, "Approve")).to_be_enabled()
    check()
    page.keyboard.press("Escape")
    check()
    page.goto(f"/inbox?requester={reviewer.name}")
    check()
    page.locator(".row", has_text="send_email").get_by_role("link").click()
    click(page, "Edit")
    page.get_by_label("body").fill("Goodbye")
    click(page, "Review changes")
    expect(page.locator("[data-diff] ins")).to_be_visible()
    check()
    page.keyboard.press("?")
    check()
