"""The queue: its totals, its views, its batches, and what outlasts a refresh."""

import pytest
from playwright.sync_api import expect

from tests.browser.steps import button, card, click, row, shows, sign_in, tab
from tests.browser.team import held, mail, person, unique
from tests.harness import APPROVE, REJECT, until

pytestmark = pytest.mark.system


def tick(page, *ids):
    for id in ids:
        row(page, id).get_by_role("checkbox").check()


def test_many_arrivals_are_counted_and_each_can_be_reached(visit, asker, reviewer):
    _, first = held(asker, "refund_order order_id=o-2 amount=1002 reason=late")
    page = visit(reviewer, f"/inbox?requester={asker.name}")
    asker.ask("\n".join(mail(unique()) for _ in range(30)))
    expect(tab(page, "Waiting")).to_contain_text("31")
    click(page, "Show 30 new")
    expect(page.locator(".row")).to_have_count(25)

    # An older request moves up to the first page, and is not new.
    reviewer.decide(page.locator(".row").first.get_attribute("data-id"), REJECT)
    expect(page.locator("#total")).to_have_text("30 requests")
    expect(page.locator("#arrived")).to_be_hidden()
    page.get_by_role("link", name="Show more").click()
    expect(page.locator(".row")).to_have_count(31)
    expect(page.locator(".row").last).to_have_attribute("data-id", first)

    page.get_by_label("Risk", exact=True).select_option("high")
    expect(page.locator(".row")).to_contain_text(["Refund 1002.00"])
    expect(page.locator("#total")).to_have_text("1 request")
    page.get_by_label("Tool", exact=True).select_option("send_email")
    expect(page.get_by_text("No request matches")).to_be_visible()


def test_rows_say_whom_they_wait_for_and_what_has_escalated(team, visit, asker, reviewer):
    _, voted = held(asker, "refund_order order_id=o-2 amount=1005 reason=late")
    reviewer.decide(voted, APPROVE)
    _, late = held(asker, "page_someone who=ops")
    until(lambda: asker.request(late)["escalated"])
    page = visit(reviewer, f"/inbox?requester={asker.name}")
    expect(row(page, voted)).to_contain_text("For reviewer")
    expect(row(page, late)).to_contain_text("For you")
    expect(row(page, late)).to_contain_text("Escalated")
    expect(page.locator("#tabs b")).to_have_text(["2", "1", "1", "0", ""])
    for view in ("For me", "Escalated"):
        page.goto(tab(page, view).get_attribute("href"))
        expect(page.locator(".row")).to_have_attribute("data-id", late)


def test_unknown_outcome_arrives_on_top_is_counted_and_takes_two_steps_to_settle(visit, asker, reviewer):
    held(asker, mail(unique()))
    page = visit(reviewer, f"/inbox?requester={asker.name}")
    _, id = held(asker, "wire_money account=42")
    reviewer.decide(id, APPROVE)
    expect(page.locator(".row").first).to_contain_text("Outcome unknown")
    expect(tab(page, "Unknown")).to_contain_text("1")
    row(page, id).get_by_role("link").click()
    click(page, "Record it")
    expect(card(page, id).get_by_role("alert")).to_have_text("Choose one first.")
    page.get_by_label("It did not happen").check()
    click(page, "Record it")
    shows(page, id, "failed")
    assert asker.request(id)["settled_by"] == reviewer.name


def test_ticks_and_an_open_edit_outlast_a_filter_a_reload_and_a_sign_in(visit, asker, reviewer):
    ticked, edited = (held(asker, prompt)[1] for prompt in (mail(unique()), "book_trip seats=2"))
    page = visit(reviewer, f"/inbox/{edited}?requester={asker.name}")
    tick(page, ticked)
    click(page, "Edit")
    page.get_by_label("seats").fill("3")
    for _ in range(2):
        page.locator('[data-field="stops"]').get_by_role("button", name="Add").click()
    page.keyboard.type("Oslo")

    def is_all_there():
        expect(page.get_by_label("seats")).to_have_value("3")
        expect(page.locator('[data-key="stops.0.0"]')).to_have_value("Oslo")
        expect(page.locator("#selection")).to_contain_text("1 selected")

    page.get_by_label("Tool", exact=True).select_option("book_trip")
    expect(row(page, ticked)).to_have_count(0)
    is_all_there()
    page.reload()
    is_all_there()

    page.context.clear_cookies()
    page.keyboard.press("?")
    page.locator("#trouble").get_by_role("link", name="Sign in").click()  # not behind the dialog
    sign_in(page, reviewer)
    is_all_there()
    expect(page.get_by_label("Tool", exact=True)).to_have_value("book_trip")
    page.get_by_label("Tool", exact=True).select_option("")
    expect(row(page, ticked).get_by_role("checkbox")).to_be_checked()

    click(page, "Cancel")
    click(page, "Edit")
    expect(page.get_by_label("seats")).to_have_value("2")
    expect(page.locator('[data-key="stops.0.0"]')).to_be_hidden()


def test_several_are_read_then_decided_together_but_never_a_high_risk_one(team, visit, asker, reviewer):
    subject = unique()
    _, risky = held(asker, "refund_order order_id=o-2 amount=1001 reason=late")
    asker.ask("\n".join(mail(subject, body * 60) for body in ("one", "two", "three")))
    first, *others = (request["id"] for request in asker.requests(tool="send_email"))
    page = visit(reviewer, f"/inbox?requester={asker.name}")
    expect(row(page, risky).get_by_role("checkbox")).to_have_count(0)
    tick(page, first, *others)
    click(page, "Review selected")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_text("The same as above.")).to_have_count(2)
    page.keyboard.press("End")
    page.wait_for_function("() => document.querySelector('#several .stack').scrollTop > 0")

    person(team, "reviewer").decide(first, REJECT)
    click(page, "Approve all")
    expect(dialog.get_by_role("alert")).to_contain_text(f"({first[:8]}): This request no longer waits")
    assert len(asker.requests(status="pending")) == 3

    page.keyboard.press("Escape")
    expect(page.locator("#selection")).to_contain_text("2 selected")
    click(page, "Review selected")
    click(page, "Approve all")
    for id in others:
        asker.reaches(id, "done")
    assert len(team.mails(subject)) == 2


def test_reason_goes_out_only_with_the_batch_that_it_was_typed_for(visit, asker, reviewer):
    (_, one), (thread, other) = (held(asker, mail(unique())) for _ in range(2))
    page = visit(reviewer, f"/inbox?requester={asker.name}")
    tick(page, one)
    click(page, "Review selected")
    click(page, "Reject all")
    page.keyboard.type("Ada's account is frozen")
    expect(button(page, "Approve all")).to_be_disabled()
    click(page, "Close")
    click(page, "Review selected")
    expect(page.get_by_role("dialog").get_by_label("Reason")).to_have_value("Ada's account is frozen")
    click(page, "Close")

    click(page, "Clear")
    tick(page, other)
    click(page, "Review selected")
    click(page, "Reject all")
    click(page, "Send rejections")
    asker.reaches(other, "rejected")
    assert "frozen" not in str(asker.messages(thread)) + asker.answer(thread)
