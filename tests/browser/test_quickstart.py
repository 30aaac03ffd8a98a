"""The quickstart's messages and clicks, on a server with every default."""

import pytest
from playwright.sync_api import expect

from tests.browser.steps import button, click, say, settled
from tests.own_tools.pages import blocks

pytestmark = pytest.mark.system


def press(page, name):
    button(page, name).scroll_into_view_if_needed()
    settled(page)
    click(page, name)


def test_the_quickstart_approves_a_call_rejects_one_and_approves_a_plan(server, browser):
    mail, refund, plan = (message.strip() for message in blocks("quickstart.md", "text"))
    with browser.new_context(base_url=server.url, locale="en-US") as context:
        context.set_default_timeout(60_000)
        (chat := context.new_page()).goto("/chat")
        answer = chat.locator("#messages .ai .bubble").last

        say(chat, mail)
        expect(button(chat, "Approve")).to_be_visible()
        assert server.mails() == []
        press(chat, "Approve")
        expect(answer).to_contain_text("It is in the outbox")

        say(chat, refund)
        expect(chat.locator(".card[data-status=pending]")).to_contain_text("Refund 1200.00")
        (inbox := context.new_page()).goto("/inbox")
        inbox.locator(".row").get_by_text("Refund 1200.00").click()
        expect(inbox.locator(".card")).to_contain_text("Already refunded")
        press(inbox, "Reject")
        inbox.get_by_label("Reason (optional; the agent is told)").fill("Ask for a photo first")
        press(inbox, "Send rejection")
        chat.bring_to_front()
        expect(answer).to_contain_text("was not run. Reason: Ask for a photo first")

        say(chat, plan)
        chat.get_by_role("checkbox", name="Include: chloe", exact=True).uncheck()
        press(chat, "Approve the plan")
        expect(answer).to_contain_text("6 done, 3 cancelled")
    assert sorted(sent["To"].partition("@")[0] for sent in server.mails()) == ["ada", "alice", "xiaoming"]
