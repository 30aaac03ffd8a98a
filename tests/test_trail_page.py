"""The audit trail's page: its search, its filters and its exports."""

import csv
import html
import re
from io import StringIO

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from signoff.core.request import Person
from signoff.gateway.app import install
from signoff.ledger import exports, trail
from signoff.web import trail as trail_page
from tests.harness import APPROVE, ROOT
from tests.inprocess import Chat, payments
from tests.scripted import call


@pytest.fixture
def site(monkeypatch):
    """Ann has approved a payment to Müller, and rejected another. The client is an admin's."""
    monkeypatch.setenv("SIGNOFF_AUTH", "tokens")
    chat = Chat([call("pay", to="Jörg Müller 安"), call("pay", to="<b>=1+1;=2")], tools=[payments()[1]])
    tokens = {
        role: chat.signoff.accounts.add(f"the-{role}", [role]) for role in ("admin", "auditor", "finance")
    }
    chat.signoff.accounts.add("ann", ["reviewer"])
    asked = sorted(chat.say(), key=lambda one: chat.request(one).call.args["to"], reverse=True)
    for one, decision in zip(asked, (APPROVE, {"type": "reject", "message": "Too late"}), strict=True):
        chat.decide(one, decision, Person("ann", ("reviewer",)))
    install(app := FastAPI(), chat.signoff, None)
    with TestClient(app, headers={"authorization": f"Bearer {tokens['admin']}"}) as client:
        client.tokens, client.ids = tokens, [one.value["request_id"] for one in asked]
        yield client


def names(page):
    return re.findall(r"</span><b>(.*?)</b>", page.text)


def older(page):
    link = re.search(r'rel="next" href="(.*?)"', page.text)
    return link and f"/inbox/trail{html.unescape(link[1])}"


def test_words_and_filters_find_their_events(database, site):
    for filters, found in [
        ({"q": " MULLER jorg "}, ["Approved", "Asked"]),
        ({"q": "安", "event": "opened"}, ["Asked"]),
        ({"q": "too late", "actor": " Ann"}, ["Rejected"]),
        ({"q": site.ids[1][:8]}, ["Rejected", "Rejected", "Asked"]),
        ({"actor": "ann", "since": "2001-01-01"}, ["Rejected", "Approved"]),
        ({"actor": "ann", "until": "2001-01-01"}, []),
        ({"event": "account_added", "q": "auditor"}, ["Account added"]),
        ({"q": site.ids[1][8:], "event": "decided"}, []),
        ({"q": "%"}, []),
    ]:
        assert names(site.get("/inbox/trail", params=filters)) == found, filters


def test_the_page_names_things_as_people_do_and_shows_text_as_text(site):
    page = site.get("/inbox/trail").text
    assert f'href="/inbox/{site.ids[0]}">Run pay<' in page and "<code>the-auditor</code>" in page
    assert "<b>=1" not in page and "&lt;b&gt;=1" in page
    assert 'href="/inbox/trail"' in site.get("/inbox").text
    assert "已添加账户" in names(site.get("/inbox/trail", headers={"accept-language": "zh"}))


def test_each_event_in_the_docs_has_a_name(site):
    events = (ROOT / "docs/reference/events.md").read_text().partition("Every event has")[0]
    rows = re.findall(r"(?m)^\| (`.*?) \|", events)
    offered = re.findall(r'<option value="(\w+)"', site.get("/inbox/trail").text)
    assert {"opened", "slack_linked"} <= set(re.findall(r"`(\w+)`", " ".join(rows))) == set(offered)


@pytest.mark.parametrize("limit", [(trail_page, "PAGE"), (trail, "READ_FOR_A_PAGE"), (trail, "_BATCH")])
def test_older_pages_keep_the_filter_and_miss_nothing(site, monkeypatch, limit):
    monkeypatch.setattr(*limit, 1)
    link, found = "/inbox/trail?q=muller", []
    while link:
        found += names(page := site.get(link))
        assert bool(names(page)) or not older(page) or "has read back to event" in page.text
        link = older(page)
    assert found == ["Approved", "Asked"]


def test_csv_holds_the_matches_and_jsonl_the_chain(database, site, tmp_path):
    table = site.get("/inbox/trail/export.csv?actor=ann&before=2")
    assert table.headers["content-disposition"] == 'attachment; filename="trail.csv"'
    first, second = csv.DictReader(StringIO(table.content.decode().removeprefix("\ufeff")))
    assert (
        table.content.startswith(b"\xef\xbb\xbfseq,")
        and "Müller" in first["data"]
        and ";=" not in second["data"]
    )
    (tmp_path / "trail.jsonl").write_bytes(
        site.get("/inbox/trail/export.jsonl?actor=ann&since=2001-01-01").content
    )
    checked = exports.verify(tmp_path / "trail.jsonl", None)
    assert (checked.problem, checked.first, checked.events) == (None, 1, len(names(site.get("/inbox/trail"))))


def test_a_bad_filter_is_named_and_exports_nothing(site):
    page = site.get("/inbox/trail?since=yesterday&q=kept")
    assert page.status_code == 422 and "Enter the first date" in page.text and 'value="kept"' in page.text
    for query in ("export.csv?since=yesterday", "export.csv?actor=%00", "export.xml"):
        assert site.get(f"/inbox/trail/{query}").status_code == 422
    empty = site.get("/inbox/trail/export.jsonl?until=2001-01-01", headers={"accept": "text/html"})
    assert empty.status_code == 422 and "no event in that time" in empty.text


@pytest.mark.parametrize(("role", "status"), [("auditor", 200), ("finance", 403)])
def test_only_admins_and_auditors_read_or_export_it(site, role, status):
    site.headers["authorization"] = f"Bearer {site.tokens[role]}"
    paths = ("/inbox/trail", "/inbox/trail/export.csv", "/inbox/trail/export.jsonl")
    assert [site.get(path).status_code for path in paths] == [status] * 3
    assert ('href="/inbox/trail"' in site.get("/inbox").text) == (status == 200)
