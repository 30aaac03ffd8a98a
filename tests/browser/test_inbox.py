"""The inbox as a page: live updates, keys, untrusted text, sign-in, language and accessibility."""

import re
import shlex

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.browser.steps import button, card, click, row, say, settled, shows, sign_in
from tests.browser.team import held, mail, person, unique
from tests.harness import APPROVE, REJECT, edit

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
    expect(button(page, "Show 1 new")).to_be_visible()
    expect(row(page, newer)).to_contain_text("Rejected")
    assert [row(page, id).bounding_box() for id in (older, newer)] == places
    expect(page.get_by_label("body")).to_be_focused()

    click(page, "Show 1 new")
    expect(row(page, newer)).to_have_count(0)
    row(page, newest).get_by_role("link").click()
    expect(card(page, newest)).to_be_visible()
    page.go_back()
    expect(page.get_by_label("body")).to_have_value("Half a senten")


def test_keyboard_alone_approves_rejects_and_edits(team, visit, asker, reviewer):
    subject = unique()
    _, risky = held(asker, "refund_order order_id=o-2 amount=1003 reason=late")
    third, second, first = (held(asker, mail(subject, body))[1] for body in ("three", "two", "one"))
    page = visit(reviewer, f"/inbox/{first}?requester={asker.name}")
    keys = page.keyboard

    def move(key, id):
        keys.press(key)
        expect(card(page, id)).to_be_focused()

    def decide():
        settled(page)
        keys.press("Control+Enter")

    keys.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Next request")
    keys.press("a")  # nothing is decided behind a dialog
    keys.press("Escape")
    move("j", second)
    keys.press("r")
    keys.type("a joke")  # letters in a form are text
    decide()
    shows(page, second, "rejected")
    assert asker.request(first)["status"] == "pending"
    move("k", first)
    keys.press("a")
    decide()
    shows(page, first, "done")
    move("j", second)
    move("j", third)
    for key in ("e", "Tab", "Tab", "Control+a", "3", "Control+Enter"):
        keys.press(key)
    expect(page.locator("[data-diff] ins")).to_have_text("3")
    decide()
    shows(page, third, "done")
    assert sorted(sent.get_content().strip() for sent in team.mails(subject)) == ["3", "one"]

    move("j", risky)
    keys.press("a")
    expect(button(page, "Approve")).to_be_focused()
    keys.press("Enter")
    expect(page.locator("#hint")).to_contain_text("Ctrl+Enter")
    assert asker.request(risky)["approvers"] == []
    decide()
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


def test_outcome_of_a_long_call_comes_into_view_on_a_phone_in_plain_words(visit, asker, reviewer):
    _, id = held(asker, f"page_someone who=ops why='{'A long story. ' * 400}'")
    page = visit(reviewer, f"/inbox/{id}", viewport=PHONE, has_touch=True)
    button(page, "Approve").tap()
    outcome = page.locator("[data-outcome]")
    expect(outcome).to_contain_text("Failed")
    expect(outcome.locator(".text")).to_have_text("Nobody answered.")
    expect(outcome).to_be_in_viewport(ratio=1)


def test_question_keeps_its_lines_and_its_answer_shows_as_a_word(visit, asker):
    _, id = held(asker, "ask_human question='One.\nTwo?' answer_type=boolean")
    page = visit(asker, f"/inbox/{id}")
    assert card(page, id).get_by_role("heading", level=2).inner_text() == "One.\nTwo?"
    page.get_by_role("radio", name="No").check()
    click(page, "Send answer")
    expect(page.locator("[data-outcome] .word")).to_have_text("No")


def test_failed_sign_out_says_so(visit, asker):
    page = visit(asker, "/inbox")
    page.route("**/signout", lambda route: route.abort())
    click(page, "Sign out")
    expect(page.locator("#hint")).to_contain_text("you are still signed in")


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
    click(page, "修改")
    page.get_by_label("to", exact=True).fill("nobody")
    click(page, "查看改动")
    expect(page.get_by_label("to", exact=True)).to_have_accessible_description("邮箱地址必须包含 @。")
    click(page, "取消")
    click(page, "批准")
    expect(card(page, id)).to_contain_text("已完成")
    assert len(team.mails(subject)) == 1


@pytest.mark.parametrize(("theme", "viewport"), [("light", {"width": 1280, "height": 900}), ("dark", PHONE)])
def test_axe_finds_nothing_serious(team, visit, reviewer, theme, viewport):
    def check():
        settled(page)
        found = Axe().run(page).response["violations"]
        assert not [(v["id"], v["nodes"][0]) for v in found if v["impact"] in ("serious", "critical")]

    page = visit(None, "/", color_scheme=theme, viewport=viewport)
    check()
    for path in ("/nowhere", "/inbox"):
        page.goto(path)
        check()
    sign_in(page, reviewer)

    asker = person(team)
    _, lost = held(asker, f"wire_money account={unique()}")
    reviewer.decide(lost, APPROVE)
    reviewer.reaches(lost, "unknown")
    _, edited = held(asker, "refund_order order_id=o-2 amount=1004 reason=late")
    person(team, "reviewer").decide(edited, edit("refund_order", amount="1006"))
    _, question = held(reviewer, "ask_human question=Sure? answer_type=boolean")
    _, nested = held(asker, """ship parcels='[{"item": "a\u200bb", "kilos": 2}]' labels='{"floor": 3}'""")
    for path in (f"/{lost}", f"/{edited}", f"/{question}", "", "?status=history"):
        page.goto(f"/inbox{path}")
        check()
    page.goto(f"/inbox?requester={asker.name}")
    row(page, nested).get_by_role("checkbox").check()
    click(page, "Review selected")
    click(page, "Reject all")
    check()
    page.goto(f"/inbox/{nested}")
    click(page, "Edit")
    page.get_by_label("kilos").fill("3")
    click(page, "Review changes")
    expect(page.locator("[data-diff] ins")).to_be_visible()
    check()
    page.keyboard.press("?")
    check()
