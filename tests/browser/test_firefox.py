"""The main flow in Debian's Firefox. Playwright drives only its own build, so this speaks WebDriver BiDi."""

import pytest

from tests.browser.team import held, mail, unique
from tests.harness.firefox import CONTROL, ENTER, firefox

pytestmark = pytest.mark.system


def test_sign_in_edit_approve_and_reject_in_firefox(team, asker, reviewer, tmp_path):
    subject = unique()
    (thread, unwanted), (_, wanted) = (held(asker, mail(subject, body)) for body in ("No", "Hello"))
    with firefox(tmp_path) as page:
        page.goto(f"{team.url}/inbox/{wanted}?requester={asker.name}")
        page.click("#token")
        page.type(reviewer.token + ENTER)

        page.find("[data-approve][aria-keyshortcuts]:not([aria-disabled])")
        page.type(f"a {ENTER}")
        page.find("#hint:not([hidden])")
        page.click("[data-open=edit]")
        page.click("[data-form=edit] [data-key=body]")
        page.type(" again")
        page.type(ENTER, holding=CONTROL)
        page.click("[data-send]:not([aria-disabled])")
        page.find(f'.card[data-id="{wanted}"][data-status=done]')

        page.type("j")
        page.find(f'.card[data-id="{unwanted}"]')
        page.type("r")
        page.type("Wrong customer")
        page.find("[data-form=reject] [aria-keyshortcuts]:not([aria-disabled])")
        page.type(ENTER, holding=CONTROL)
        page.find(".card[data-status=rejected]")
    assert [sent.get_content().strip() for sent in team.mails(subject)] == ["Hello again"]
    assert "Wrong customer" in asker.answer(thread)
