"""`signoff report`, its route and its page, on a history whose figures can be counted by hand."""

import csv
import io
import json
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from benchmarks.fewer_reviews import REVIEWERS
from benchmarks.support_team import APPROVE, REJECT
from signoff.core.execution import Outcome
from signoff.core.request import Person
from signoff.ledger.ledger import Answer
from signoff.web.app import add_routes
from tests.cli.conftest import refused
from tests.harness import edit
from tests.inprocess import claim
from tests.insights.conftest import call, payments
from tests.test_stored import TEAM, restore

POLICY = """
[[rule]]
tool = "pay"
when = "args.amount > 900"
effect = "deny"

[[rule]]
tool = "pay"
when = "args.amount <= 5"
effect = "allow"
budget = { max = 2, per = "1d" }

[[rule]]
tool = "mail"
grant = { max_calls = 2 }

[[rule]]
tool = "look"
effect = "allow"

[[rule]]
tool = "wire"
approvals = 2
expires_after = "1h"
"""
RITA, SAM, _ = REVIEWERS
NEXT_DAY = 144  # the number of its first call


@pytest.fixture
def team(team_under):
    """Ten calls on 7 January 2030, and four on the 8th."""
    team = team_under(POLICY)
    ledger = team.signoff.ledger

    def make(number, tool, amount, *steps, end="finish"):
        request = team.submit(call(number, {"amount": amount}, tool=tool))
        for person, seconds, answer in steps:
            team.now = request.created_at + timedelta(seconds=seconds)
            [request] = ledger.decide(person, [Answer(request.id, answer)], "test")
        if request.status == "approved":
            request = ledger.start(request.id, claim(request, "worker"))
        if request.status == "running":
            ledger.finish(request.id, "worker", Outcome(end, "Over."))
        return request

    make(0, "pay", 1)
    make(1, "pay", 2)
    make(2, "pay", 3, (RITA, 10, APPROVE))  # past the budget
    make(3, "pay", 1000)
    make(4, "pay", 50, (RITA, 60, REJECT))
    make(5, "pay", 50, (SAM, 100, edit("pay", amount=40)), end="fail")
    make(6, "mail", 1, (RITA, 20, {**APPROVE, "grant": {}}))
    make(7, "mail", 1)
    make(8, "look", 1)
    make(9, "wire", 1, (RITA, 5, APPROVE))  # its second approval never comes
    make(NEXT_DAY, "wire", 1, (RITA, 30, APPROVE), (SAM, 1000, APPROVE))
    make(NEXT_DAY + 2, "pay", 60, (SAM, 400, {"type": "respond", "message": "Later."}))
    ledger.withdraw(make(NEXT_DAY + 3, "pay", 70).id, Person("ann"), "test")
    make(NEXT_DAY + 4, "pay", 80)
    ledger.sweep()
    return team


def figures(signoff, *options):
    return json.loads(signoff("report", "--json", *options).stdout)


def nonzero(counts):
    return {name: number for name, number in counts.items() if number}


def client(team, name, *roles):
    add_routes(app := FastAPI(), team.signoff)
    return TestClient(app, headers={"authorization": f"Bearer {team.signoff.accounts.add(name, roles)}"})


def test_each_call_counts_once_under_what_came_of_it(database, team, signoff):
    found = figures(signoff)
    total = found["total"]

    assert {row["tool"]: nonzero(row["outcomes"]) for row in found["tools"]} == {
        "pay": {"allowed": 2}
        | dict.fromkeys(("approved", "edited", "rejected", "answered", "cancelled", "denied", "pending"), 1),
        "mail": {"approved": 1, "granted": 1},
        "wire": {"approved": 1, "expired": 1},
        "look": {"allowed": 1},
    }
    assert (total["calls"], total["failed"], total["unknown"]) == (14, 1, 0)
    assert (total["saved_by_budgets"], total["saved_by_grants"], total["past_budget"]) == (2, 1, 1)
    assert total["waits"] == {"decided": 6, "median": 60, "p90": 1000}  # of 10, 20, 60, 100, 400 and 1000
    assert [row["decided"] for row in found["waits"]] == [2, 2, 1, 1, 0, 0, 0]
    assert {row["reviewer"]: nonzero(row["types"]) for row in found["reviewers"]} == {
        "rita": {"approve": 4, "reject": 1},  # the call under her grant cost her nothing
        "sam": {"approve": 1, "edit": 1, "respond": 1},
    }
    assert {row["rule"]: (row["approved"], row["refused"], row["expired"]) for row in found["rules"]} == {
        "pay when args.amount <= 5": (1, 0, 0),
        "the default": (0, 3, 0),
        "mail": (1, 0, 0),
        "wire": (1, 0, 1),
    }
    days = {row["day"]: sum(row["outcomes"].values()) for row in found["days"]}
    assert days == {"2030-01-07": 10, "2030-01-08": 4}
    ranges = [("--until", "2030-01-07"), ("--since", " 2030-01-08 "), ("--since", "2030-01-09")]
    assert [figures(signoff, *days)["total"]["calls"] for days in ranges] == [10, 4, 0]


def test_the_text_the_csv_the_route_and_the_page_have_the_same_figures(team, signoff):
    root, found = client(team, "root", "admin"), figures(signoff)
    assert root.get("/api/insights").json() == found == json.loads(signoff("report", "--format=json").stdout)
    assert "<dt>Calls</dt><dd>14</dd>" in root.get("/inbox/insights").text

    lines = [" ".join(line.split()) for line in signoff("report").stdout.splitlines()]
    assert lines[:2] == [
        "14 calls, from 2030-01-07 to 2030-01-08 (UTC).",
        "Budgets saved 2 reviews, and grants 1. Past a budget: 1. Expired: 1.",
    ]
    assert {"(all) 6 1m 16.7m", "rita 5 4 0 1 0", "sam 3 1 1 0 1", "pay the default 0 3 0"} <= set(lines)
    assert signoff("report", "--since", "2031-01-01").stdout == "No calls were made on these days.\n"

    _, *rows = csv.reader(io.StringIO(signoff("report", "--format", "csv").stdout))
    values = {tuple(filter(None, keys)): value for *keys, value, _ in rows}
    assert len(values) == len(rows)
    wanted = {
        ("total", "calls"): "14",
        ("tools", "pay", "allowed"): "2",
        ("days", "2030-01-08", "pending"): "1",
        ("waits", "60", "decided"): "2",
        ("reviewers", "rita", "approve"): "4",
        ("rules", "pay", "the default", "refused"): "3",
    }
    assert {key: values[key] for key in wanted} == wanted


def test_a_rule_is_always_approved_from_twenty_approvals_until_its_first_refusal(team_under, signoff):
    team, seen = team_under(), []
    for calls in (payments(19), payments(1, 19), payments(1, 20, answer=edit("pay", amount=7))):
        team.work(calls)
        seen += [row["always_approved"] for row in figures(signoff)["rules"]]
    assert seen == [False, True, False]


def test_a_name_stays_text_in_a_spreadsheet_a_terminal_and_the_page(team_under, signoff):
    team, names = team_under(), ["=1+1", "@x;=2", "007", "退款", "a\n\x1b[2J", "<script>"]
    team.work([call(n, {}, tool=name) for n, name in enumerate(names)])

    written = signoff("report", "--format", "csv").stdout_bytes
    rows = csv.DictReader(io.StringIO(written.decode("utf-8-sig")))

    assert written.startswith(b"\xef\xbb\xbftable,")
    assert {row["tool"] for row in rows if row["tool"]} == {
        *("'=1+1", "'@x;'=2", "'007", "退款", "a<U+000A><U+001B>[2J", "<script>")
    }
    assert "\x1b" not in signoff("report").stdout + signoff("report", "--json").stdout
    page = client(team, "root", "admin").get("/inbox/insights").text
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_only_an_admin_reads_the_insights(team):
    root, reviewer = client(team, "root", "admin"), client(team, "rae", "reviewer", "finance")
    for path in ("/api/insights", "/inbox/insights"):
        replies = [who.get(path) for who in (root, reviewer, TestClient(root.app))]
        assert [(reply.status_code, "rita" in reply.text) for reply in replies] == [
            (200, True),
            (403, False),
            (401, False),
        ]


def test_a_bad_day_is_named(team_under, signoff):
    root = client(team_under(), "root", "admin")
    for field, days, said in [
        ("since", {"since": "yesterday"}, "Enter the first date"),
        ("since", {"since": "2030-02-30"}, "Enter the first date"),
        ("until", {"until": "20300131"}, "Enter the last date"),
        ("until", {"since": "2030-02-01", "until": "2030-01-31"}, "The last date is before the first."),
    ]:
        reply, page = root.get("/api/insights", params=days), root.get("/inbox/insights", params=days)
        assert (reply.status_code, [*reply.json()["fields"]]) == (422, [field])
        assert page.status_code == 422 and said in page.text
        refused(signoff("report", *(f"--{key}={day}" for key, day in days.items())), f"{field}: must")


def test_requests_of_format_0001_are_counted_and_are_evidence(database, signoff):
    if database:
        with psycopg.connect(database["SIGNOFF_DATABASE_URL"]) as connection:
            connection.execute((TEAM / "postgres" / "dump.sql").read_bytes())
    else:
        restore(TEAM / "sqlite", Path(".signoff"))

    found = figures(signoff)
    total = found["total"]

    once = dict.fromkeys(("allowed", "edited", "rejected", "answered", "expired", "cancelled", "denied"), 1)
    assert nonzero(total["outcomes"]) == {**once, "approved": 5, "pending": 5}
    assert (total["failed"], total["unknown"], total["saved_by_budgets"]) == (1, 1, 0)
    assert total["waits"]["decided"] == found["waits"][0]["decided"] == 8
    assert [row["day"] for row in found["days"]] == ["2026-12-26"]
    assert {row["reviewer"]: nonzero(row["types"]) for row in found["reviewers"]} == {
        "rita": {"approve": 6, "edit": 2, "reject": 1},
        "ann": {"respond": 1},
        "fay": {"approve": 1},
    }
    assert {(r["tool"], r["rule"]): (r["approved"], r["refused"], r["expired"]) for r in found["rules"]} == {
        ("send_email", "the default"): (3, 2, 0),
        ("refund_order", "the default"): (1, 1, 0),
        ("delete_conversation", "the default"): (1, 0, 0),
        ("publish_post", "publish_post when args.title == 'Late'"): (0, 0, 1),
    }
    advice = json.loads(signoff("policy", "suggest", "--json", "--policy", TEAM / "policy.toml").stdout)
    assert (advice["decisions"], advice["suggestions"]) == (8, [])
