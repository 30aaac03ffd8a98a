import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.browser.steps import button, card, click, say, settled, shows
from tests.browser.team import held, mail, person, unique
from tests.harness import APPROVE, edit, until

pytestmark = pytest.mark.system

PHONE = {"width": 390, "height": 780}


def answer(page):
    return page.locator("#messages .ai .bubble").last


def box(page):
    return page.get_by_label("Message", exact=True)


def listed(page):
    return page.locator("#list .title")


def test_example_runs_with_one_click(visit, asker):
    page = visit(asker, "/chat")
    page.get_by_role("button", name="lookup_city_info").click()
    expect(answer(page)).to_contain_text("Hangzhou")


def test_enter_before_the_script_has_loaded_sends_and_a_draft_stays(visit, asker):
    page, late = visit(asker, "/inbox"), []
    page.route("**/chat.js", lambda route: late.append(route), times=1)
    page.goto("/chat", wait_until="commit")
    box(page).fill("lookup_city_info city=Hangzhou")
    box(page).press("Enter")
    expect(box(page)).to_have_value("lookup_city_info city=Hangzhou\n")
    until(lambda: page.title() and late)[0].continue_()  # a call to the page lets Playwright run the handler
    expect(answer(page)).to_contain_text("Hangzhou")
    expect(box(page)).to_have_value("")

    box(page).fill("Half a thought\n")
    page.reload()
    expect(answer(page)).to_contain_text("Hangzhou")
    expect(box(page)).to_have_value("Half a thought\n")
    expect(page.locator(".human")).to_have_count(1)


def test_cards_survive_a_reload_and_a_decision_moves_no_other_card(team, visit, reviewer):
    wanted, unwanted = unique(), unique()
    page = visit(reviewer, "/chat")
    say(page, f"{mail(wanted)}\n{mail(unwanted)}")
    cards = page.locator(".card")
    expect(cards).to_have_count(2)
    page.reload()
    expect(cards.get_by_role("heading", level=2)).to_contain_text([wanted, unwanted])
    expect(page.locator(".human .bubble")).to_contain_text(wanted)

    click(cards.first, "Edit")
    cards.first.get_by_label("body", exact=True).fill("Goodbye")
    click(cards.first, "Review changes")
    button(cards.first, "Approve with these changes").hover()
    top = cards.last.bounding_box()["y"]
    click(cards.first, "Approve with these changes")
    expect(cards.first).to_have_attribute("data-status", "done")
    assert cards.last.bounding_box()["y"] >= top - 1
    click(cards.last, "Reject")
    click(cards.last, "Send rejection")
    expect(answer(page)).to_contain_text("was rejected")
    expect(cards).to_have_count(0)
    assert (len(team.mails(wanted)), len(team.mails(unwanted))) == (1, 0)


def test_request_that_arrives_takes_no_focus_and_puts_no_button_under_the_pointer(visit, reviewer):
    pages = []
    for _ in range(2):
        thread, _ = reviewer.ask("lookup_user user_id=u-1")
        pages.append((thread, page := visit(reviewer, f"/chat/{thread}")))
        expect(answer(page)).to_be_visible()
    (thread, twin), (other, page) = pages
    reviewer.ask(mail("same"), thread)
    expect(button(twin, "Approve")).to_be_visible()
    place = button(twin, "Approve").bounding_box()
    spot = [place["x"] + 10, place["y"] + 10]

    box(page).fill("Half a sen")
    page.mouse.move(*spot)
    reviewer.ask(mail("same"), other)
    expect(button(page, "Approve")).to_be_visible()
    assert not page.evaluate("spot => document.elementFromPoint(...spot).closest('button')", spot)
    page.keyboard.type("tence")
    expect(box(page)).to_have_value("Half a sentence")
    page.reload()
    expect(box(page)).to_have_value("Half a sentence")


def test_follow_up_approval_shows(visit, reviewer):
    page = visit(reviewer, "/chat")
    say(page, "delete_user user_id=u-2")
    click(page, "Approve")
    expect(button(page, "Confirm and run")).to_be_visible()
    click(page, "Reject")
    click(page, "Send rejection")
    expect(answer(page)).to_contain_text("delete_user was rejected")


def test_chat_says_whom_it_waits_for_and_goes_on_when_they_have_decided(team, visit, asker):
    first = team.add_user(name := unique("a"), "reviewer")
    page = visit(asker, "/chat")
    say(page, "publish_post title=News content=Soon")
    expect(page.locator("[data-whom]")).to_contain_text(name)
    expect(page.locator("[data-whom]")).not_to_contain_text(asker.name)
    expect(button(page, "Approve")).to_have_count(0)
    expect(page.get_by_text("when someone else has decided")).to_be_visible()
    first.decide(asker.requests()[0]["id"], APPROVE)
    expect(answer(page)).to_contain_text("Published “News”")
    expect(page.get_by_text("when someone else has decided")).to_be_hidden()


def test_requester_withdraws_from_the_chat(visit, asker):
    thread, request = held(asker, mail(unique()))
    page = visit(asker, f"/inbox/{request}")
    page.get_by_role("link", name="Open its conversation").click()
    expect(page).to_have_url(re.compile(f"/chat/{thread}"))
    click(page, "Withdraw")
    page.locator("[data-form=withdraw] [data-decides]").click()
    expect(answer(page)).to_contain_text(f"{asker.name} withdrew")
    expect(page.locator(".call .badge")).to_have_text("Cancelled")


def test_edited_call_shows_as_it_ran_with_its_editor_and_links_to_its_request(visit, asker, reviewer):
    thread, request = held(asker, mail(unique(), "Hello"))
    reviewer.decide(request, edit("send_email", body="Goodbye"))
    asker.answer(thread)
    page = visit(asker, f"/chat/{thread}")
    page.get_by_text(f"Edited by {reviewer.name}").click()
    expect(page.locator(".call dl").first).to_contain_text("Goodbye")
    expect(page.locator(".call dl").last).to_contain_text("Hello")
    page.get_by_role("link", name="Open the request").click()
    shows(page, request, "done")


def test_message_whose_receipt_is_lost_is_delivered_once(visit, asker):
    def lose_the_receipt(route):
        route.fetch()
        route.abort()

    page = visit(asker, "/chat")
    page.route("**/messages?*", lose_the_receipt, times=1)
    say(page, "lookup_user user_id=u-1")
    expect(answer(page)).to_contain_text("nickname")
    expect(page.locator(".human")).to_have_count(1)
    expect(box(page)).to_have_value("")


def test_message_that_is_taken_back_is_never_sent_even_if_the_server_was_out_of_reach(visit, asker):
    thread, request = held(asker, mail(unique()))
    page = visit(asker, f"/chat/{thread}")
    shows(page, request, "pending")
    page.context.set_offline(True)
    say(page, "Never mind")
    click(page, "Take back")
    page.context.set_offline(False)
    expect(box(page)).to_have_value("Never mind")

    waiting = {"id": "a" * 32, "text": "From another tab", "seen": ""}
    asker.http.post(f"/chat/{thread}/messages", json=waiting).raise_for_status()
    expect(page.locator("#unsent")).to_contain_text("From another tab")
    click(page, "Take back")
    expect(box(page)).to_have_value("From another tab\nNever mind")
    expect(page.locator(".human")).to_have_count(1)
    assert asker.request(request)["status"] == "pending"


@pytest.mark.parametrize("arrived", [True, False])
def test_reload_during_the_first_send_leads_to_that_conversation(visit, asker, arrived):
    page, caught = visit(asker, "/chat"), []
    page.route("**/messages?*", lambda route: caught.append(route), times=1)
    with page.expect_request("**/messages?*"):
        say(page, "lookup_user user_id=u-1")
    until(lambda: page.title() and caught)
    if arrived:
        caught[0].fetch()
    page.reload(wait_until="commit")
    expect(answer(page)).to_contain_text("nickname")
    expect(page.locator(".human")).to_have_count(1)
    expect(box(page)).to_have_value("")
    assert len(asker.sdk.threads.search()) == 1


def test_message_sent_while_edit_is_open_leaves_no_card_above_the_replies(visit, reviewer):
    thread, request = held(reviewer, mail(unique()))
    page = visit(reviewer, f"/chat/{thread}")
    click(page, "Edit")
    card(page, request).get_by_label("body", exact=True).fill("Goodbye")
    say(page, "lookup_user user_id=u-1")
    expect(answer(page)).to_contain_text("nickname")
    expect(page.locator(".card")).to_have_count(0)
    expect(page.locator(f'.call[data-request="{request}"] .badge')).to_have_text("Cancelled")


def test_card_prints_only_keys_that_work_and_the_inboxs_keys_cancel_nothing(visit, reviewer):
    thread, request = held(reviewer, mail(unique()))
    page = visit(reviewer, f"/chat/{thread}")
    keys = page.locator(".card kbd:visible")
    expect(button(page, "Approve")).to_be_visible()
    expect(keys).to_have_count(0)
    box(page).press("a")
    box(page).press("Control+Enter")
    expect(page.get_by_text("Nothing was sent.")).to_be_visible()
    expect(box(page)).to_have_value("a")

    click(page, "Reject")
    expect(keys).to_have_text(["Ctrl ↵"])
    box(page).focus()
    expect(keys).to_have_count(0)
    page.get_by_label("Reason").focus()
    settled(page)
    page.keyboard.press("Control+Enter")
    reviewer.reaches(request, "rejected")


def test_list_holds_every_clients_conversations_and_searches_and_deletes(team, visit):
    me = person(team, "admin")
    person(team).ask("Someone else's")
    thread, request = held(me, mail("发票"))
    me.http.post("/api/chat/approval", json={"prompt": "Through the routes"}).raise_for_status()
    page = visit(me, "/chat")
    say(page, "From the page")
    expect(listed(page)).to_have_text(["From the page", "Through the routes", mail("发票")])
    expect(page.locator("#list li", has_text="Waiting").locator(".title")).to_have_text([mail("发票")])

    page.get_by_label("Search conversations").fill("发票 SEND")
    expect(listed(page)).to_have_count(1)
    listed(page).click()
    shows(page, request, "pending")
    page.get_by_role("button", name="Delete send_email").click()
    click(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_text("No conversation matches.")).to_be_visible()
    assert me.http.get(f"/threads/{thread}").status_code == 404
    me.reaches(request, "cancelled")


def test_conversation_that_is_deleted_elsewhere_leaves_the_screen_and_is_not_begun_again(visit, reviewer):
    thread, request = held(reviewer, mail(unique()))
    page = visit(reviewer, f"/chat/{thread}")
    shows(page, request, "pending")
    box(page).fill("Still there?")
    reviewer.sdk.threads.delete(thread)
    for _ in range(2):
        expect(page.get_by_text("This conversation is not here")).to_be_visible()
        expect(card(page, request)).to_have_count(0)
        expect(button(page, "Send")).to_be_disabled()
        expect(box(page)).to_have_value("Still there?")
        assert page.reload().status == 404


def test_signed_out_chat_keeps_the_message_and_leads_back_through_sign_in(visit, asker):
    thread, _ = held(asker, mail(unique()))
    page = visit(asker, f"/chat/{thread}")
    expect(page.locator(".card")).to_be_visible()
    page.context.clear_cookies()
    say(page, "lookup_user user_id=u-1")
    page.get_by_role("link", name="Sign in").click()
    page.get_by_label("Access token").fill(asker.token)
    click(page, "Sign in")
    expect(answer(page)).to_contain_text("nickname")


def test_keyboard_alone_sends_and_approves(team, visit, reviewer):
    page = visit(reviewer, "/chat")
    expect(box(page)).to_be_focused()
    page.wait_for_load_state()
    page.keyboard.type(f"{mail(subject := unique())}\n")
    expect(approve := button(page, "Approve")).to_be_enabled()
    for _ in range(12):
        if not approve.evaluate("button => button === document.activeElement"):
            page.keyboard.press("Shift+Tab")
    expect(approve).to_be_enabled()
    page.keyboard.press("Control+Enter")
    expect(answer(page)).to_contain_text(subject)
    expect(page.get_by_role("region", name="Conversation", exact=True)).to_be_focused()
    assert len(team.mails(subject)) == 1


@pytest.mark.parametrize(
    "looks", [{}, {"color_scheme": "dark", "viewport": PHONE, "locale": "zh-CN"}], ids=["desktop", "phone"]
)
def test_axe_finds_nothing_and_nothing_is_wider_than_the_screen(visit, reviewer, looks):
    def check():
        assert not [(v["id"], v["nodes"][0]) for v in Axe().run(page).response["violations"]]
        assert page.evaluate("[document.body, pane].every(e => e.scrollWidth <= e.clientWidth)")

    thread, request = held(reviewer, "ask_human question=Which?")
    table = f"| a | b |\n|--:|---|\n| {'wide' * 60} | [link](https://example.com) |"
    reviewer.decide(request, {"type": "respond", "message": f"# Title\n\n{table}\n\n    {'code' * 60}"})
    reviewer.answer(thread)
    reviewer.ask(mail(unique()), thread)
    page = visit(reviewer, "/chat", **looks)
    check()
    page.goto(f"/chat/{thread}")
    expect(page.locator("[data-approve]")).to_be_enabled()
    expect(page.locator(".prose table")).to_be_visible()
    check()
    if looks:
        click(page, "对话列表")
    page.locator("[data-delete]").click()
    expect(page.locator("dialog [data-decides]")).to_be_enabled()
    check()
