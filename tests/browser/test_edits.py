"""Editing a call as fields, and reading what an edit or the passing of time has changed."""

import json
import shlex

import pytest
from playwright.sync_api import expect

from tests.browser.steps import button, card, click, shows
from tests.browser.team import held, mail, person, unique
from tests.harness import APPROVE, edit

pytestmark = pytest.mark.system


def field(page, key):
    return page.locator(f'[data-key="{key}"]')


def add(page, key):
    page.locator(f'[data-field="{key}"] > [data-add]').click()


def test_edit_shows_errors_by_their_fields_and_a_diff_before_it_runs(team, visit, asker, reviewer):
    _, id = held(asker, mail(subject := unique()))
    page = visit(reviewer, f"/inbox/{id}")
    click(page, "Edit")
    expect(button(page, "Approve")).to_be_disabled()
    address = page.get_by_label("to", exact=True)
    address.fill("nobody")
    click(page, "Review changes")
    expect(address).to_have_accessible_description("An email address must have an @-sign.")

    address.fill("bob@example.com")
    click(page, "Review changes")
    expect(page.locator("[data-diff] del")).to_have_text("ada")
    expect(page.locator("[data-diff] ins")).to_have_text("bob")
    address.fill("eve@example.com")
    expect(button(page, "Approve with these changes")).to_be_hidden()
    assert asker.request(id)["status"] == "pending"

    click(page, "Review changes")
    click(page, "Approve with these changes")
    shows(page, id, "done")
    assert [sent["To"] for sent in team.mails(subject)] == ["eve@example.com"]


def test_edit_form_follows_the_schema_and_keeps_each_type(visit, asker, reviewer):
    thread, id = held(asker, "book_trip seats=2 note=window")
    page = visit(reviewer, f"/inbox/{id}")
    expect(card(page, id).locator(".table dd")).to_have_text(["2", "economy", "No", "None", "window"])
    click(page, "Edit")
    page.get_by_label("seats").fill("0")
    click(page, "Review changes")
    expect(page.get_by_label("seats")).to_have_accessible_description("Enter 1 or more.")
    page.get_by_label("seats").fill(str(2**60 + 1))
    page.get_by_label("cabin").select_option("business")
    page.get_by_label("insured").select_option("Yes")
    page.get_by_label("note").fill("")
    add(page, "stops")
    add(page, "stops.0")
    page.keyboard.type("Oslo")
    click(page, "Review changes")
    click(page, "Approve with these changes")
    shows(page, id, "done")
    assert json.dumps([2**60 + 1, "business", True, ["Oslo"], None]) in asker.answer(thread)


def test_nested_values_are_read_and_edited_without_json(visit, asker, reviewer):
    parcels = shlex.quote(json.dumps([{"item": "lamp", "kilos": 2}, {"item": "desk", "kilos": 30}]))
    thread, id = held(asker, f"""ship parcels={parcels} labels='{{"floor": 3}}'""")
    page = visit(reviewer, f"/inbox/{id}")
    expect(card(page, id).locator("section").first).not_to_contain_text("{")
    click(page, "Edit")
    page.locator('[data-field="parcels"]').get_by_role("button", name="Remove").first.click()
    add(page, "parcels")
    page.keyboard.type("pen")
    field(page, "parcels.2.kilos").fill("-1")
    add(page, "labels")
    page.keyboard.type("door")
    field(page, "labels.1").fill("7")
    click(page, "Review changes")
    expect(field(page, "parcels.2.kilos")).to_have_accessible_description("Enter more than 0.")
    field(page, "parcels.2.kilos").fill(".5")
    click(page, "Review changes")
    expect(page.locator("[data-diff]")).to_contain_text("labels › door")
    click(page, "Approve with these changes")
    sent = [[{"item": "desk", "kilos": 30.0}, {"item": "pen", "kilos": 0.5}], {"floor": 3, "door": 7}]
    assert json.dumps(sent) in asker.answer(thread)


def test_edit_back_shows_its_diff_its_editor_and_whose_approval_it_dropped(team, visit, asker, reviewer):
    _, id = held(asker, "refund_order order_id=o-2 amount=1100 reason=late")
    reviewer.decide(id, edit("refund_order", amount="1050")).raise_for_status()
    (other := person(team, "reviewer")).decide(id, edit("refund_order", amount="1100")).raise_for_status()
    last = card(visit(reviewer, f"/inbox/{id}"), id).locator("[data-edit]").last
    expect(last).to_contain_text(f"Edited by {other.name}")
    expect(last.locator("del, ins")).to_have_text(["1050.00", "1100.00"])
    expect(last).to_contain_text(f"The approval of {reviewer.name} no longer counts.")


def test_edit_across_rules_counts_each_rule_and_keeps_its_editor_in_sight(team, visit, asker, reviewer):
    _, id = held(asker, "book_trip seats=2")
    reviewer.decide(id, edit("book_trip", seats=50)).raise_for_status()
    page = visit(reviewer, f"/inbox/{id}")
    expect(page.locator(".rule")).to_contain_text(["1 of 1 approval", "0 of 1 approval"])
    expect(page.locator("[data-waiting]")).to_contain_text("with the role finance must")
    expect(card(page, id)).not_to_contain_text("No rule covers")

    page = visit(person(team, "finance"), f"/inbox/{id}")
    click(page, "Edit")
    page.get_by_label("seats").fill("3")
    click(page, "Review changes")
    expect(page.locator("[data-diff]")).to_contain_text(f"{reviewer.name} will no longer count")
    click(page, "Approve with these changes")
    expect(page.locator("[data-waiting]")).to_contain_text("with the role reviewer must")


def test_card_shows_the_facts_that_moved_and_an_approval_of_the_old_ones_pays_nothing(visit, asker, reviewer):
    one, other = (held(asker, f"refund_order order_id=o-1 amount=20 reason={why}")[1] for why in "ab")
    page = visit(reviewer, f"/inbox/{other}")
    reviewer.decide(one, APPROVE)
    reviewer.reaches(one, "done")
    expect(button(page, "Show the latest")).to_be_visible()
    click(page, "Approve")
    expect(card(page, other).get_by_role("alert")).to_contain_text("Nothing was recorded")
    click(page, "Show the latest")
    moved = page.locator("[data-changes] .table > div", has_text="Already refunded")
    expect(moved.locator("del, ins")).to_have_text(["0.00", "20.00"])
    assert asker.request(other)["status"] == "pending"
