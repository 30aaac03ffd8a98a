"""A team's deployment: PostgreSQL, nginx ending TLS, and notices by SMTP."""

import re
from email import message_from_bytes, policy
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from playwright.sync_api import expect

from tests.browser.steps import card, click, row, shows, sign_in, tab
from tests.browser.team import held, mail, person, team_server, unique
from tests.harness import free_port, until
from tests.harness.proxy import tls_proxy
from tests.own_tools.pages import blocks

pytestmark = pytest.mark.system

[LOCATION] = blocks("production.md", "nginx")
FORWARDING = re.fullmatch(r"location / {\s+proxy_pass \S+;(.*)}\n", LOCATION, re.DOTALL)[1]


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"

    def link_to(self, request_id):
        texts = (notice.get_body(("plain",)).get_content() for notice in list(self))
        return next((link for text in texts for link in re.findall(rf"https://\S+{request_id}", text)), None)


@pytest.fixture(scope="module")
def deployed(tmp_path_factory, postgres):
    folder, port, mailbox = tmp_path_factory.mktemp("deployed"), free_port(), Mailbox()
    smtp = Controller(mailbox, hostname="127.0.0.1", port=free_port())
    settings = {
        "SIGNOFF_DATABASE_URL": postgres.new_database(),
        "SIGNOFF_PUBLIC_URL": f"https://localhost:{port}",
        "SIGNOFF_NOTIFY_URLS": f"mailto://127.0.0.1:{smtp.port}?from=signoff@example.com&to=team@example.com",
    }
    smtp.start()
    try:
        with team_server(folder, **settings) as server, tls_proxy(folder, server.url, port) as url:
            yield SimpleNamespace(server=server, url=url, mailbox=mailbox)
    finally:
        smtp.stop()


@pytest.fixture
def team(deployed):
    return deployed.server


def test_link_in_a_mailed_notice_leads_through_sign_in_to_its_request(deployed, team, visit, asker, reviewer):
    _, id = held(asker, mail(subject := unique()))
    page = visit(None, until(lambda: deployed.mailbox.link_to(id)), ignore_https_errors=True)
    sign_in(page, reviewer)
    click(page, "Approve")
    shows(page, id, "done")
    assert page.url == f"{deployed.url}/inbox/{id}"
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
    assert len(team.mails(subject)) == 1


def test_two_people_approve_through_a_proxy_that_forwards_the_host(team, visit, asker, reviewer, tmp_path):
    thread, id = held(asker, "refund_order order_id=o-2 amount=1200 reason=damaged")
    with tls_proxy(tmp_path, team.url, headers=FORWARDING) as url:
        first, second = (visit(None, f"{url}/inbox/?status=mine", ignore_https_errors=True) for _ in range(2))
        sign_in(first, reviewer)
        sign_in(second, person(team, "reviewer"))
        expect(tab(first, "For me")).to_contain_text("1")
        click(first, "Approve")
        expect(card(first, id)).to_contain_text("Waiting for someone else")
        expect(tab(first, "For me")).to_contain_text("0")
        expect(row(second, id)).to_contain_text("1 of 2 approvals")
        click(second, "Approve")
        shows(first, id, "done")
        tab(first, "History").click()
        expect(row(first, id)).to_contain_text("Done")
        assert first.url.startswith(url)
    assert "Refunded 1200.00" in asker.answer(thread)
    assert team.query("SELECT count(*) FROM sample_refunds") == [(1,)]
