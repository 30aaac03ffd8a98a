"""What a person does on a page."""

from playwright.sync_api import expect


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def click(place, name):
    """The pointer comes from elsewhere, as a hand's does."""
    target = button(place, name)
    target.wait_for()
    target.page.mouse.move(0, 0)
    target.click()


def card(page, request_id):
    return page.locator(f'.card[data-id="{request_id}"]')


def row(page, request_id):
    return page.locator(f'.row[data-id="{request_id}"]')


def shows(page, request_id, status):
    expect(card(page, request_id)).to_have_attribute("data-status", status)


def say(page, text):
    expect(button(page, "Send")).to_be_enabled()
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")
