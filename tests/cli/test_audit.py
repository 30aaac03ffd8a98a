import csv
import json
import tracemalloc
from pathlib import Path

import pytest

from signoff.ledger import audit
from signoff.ledger.database import open_database
from signoff.settings import load_settings
from tests.cli.conftest import refused


def record(*events):
    with open_database(load_settings()).write() as connection:
        audit.append(connection, None, *(audit.Event(*event) for event in events))


@pytest.fixture
def tamper(database, signoff):
    """Five events, and a way to change them as the database's owner could."""
    for name in "abcde":
        signoff("user", "add", name)
    db = open_database(load_settings())
    triggers = ["append_only ON signoff_audit"] if db.is_postgres else ["no_update", "no_delete"]

    def run(statement):
        with db.write() as connection:
            for trigger in triggers:
                connection.exec_driver_sql(f"DROP TRIGGER signoff_audit_{trigger}")
            connection.exec_driver_sql(statement)

    return run


def test_an_earlier_head_holds_as_the_trail_grows(tamper, signoff):
    head = signoff("audit", "verify").stdout.splitlines()[-1]
    signoff("user", "remove", "a")
    found = json.loads(signoff("audit", "verify", "--head", head, "--json").stdout)
    assert (found["events"], found["problem"]) == (6, None) and found["head"] != head
    refused(signoff("audit", "verify", "--head", ""), "64")


@pytest.mark.parametrize("column", ["actor", "data", "at", "event", "request_id", "hash"])
def test_verify_names_the_first_altered_event(tamper, signoff, column):
    tamper(f"UPDATE signoff_audit SET {column} = 'x' WHERE seq IN (3, 4)")
    refused(signoff("audit", "verify"), "Event 3 was altered")


def test_verify_names_a_missing_event(tamper, signoff):
    tamper("DELETE FROM signoff_audit WHERE seq = 2")
    refused(signoff("audit", "verify", "--json"), "Event 2 is missing")


def test_a_cut_tail_shows_against_an_earlier_head_even_once_it_has_regrown(tamper, signoff):
    head = signoff("audit", "verify").stdout.splitlines()[-1]
    tamper("DELETE FROM signoff_audit WHERE seq = 5")
    refused(signoff("audit", "verify", "--head", head), "cut off")
    signoff("user", "add", "f")
    refused(signoff("audit", "verify", "--head", head), "cut off")


def test_export_stops_at_a_damaged_event(tamper, signoff):
    tamper("UPDATE signoff_audit SET data = '{' WHERE seq = 3")
    refused(signoff("audit", "export"), "Event 3 is damaged")


@pytest.mark.parametrize("command", ["verify", "export"])
def test_the_wrong_folder_does_not_pass_for_an_empty_trail(signoff, command):
    refused(signoff("audit", command), "no ledger")


def test_both_formats_keep_the_data_and_no_cell_is_a_formula(database, signoff):
    data = {"subject": '=HYPERLINK("x");=1+1', "body": "杭州\n\x1b[2J\u202e\u2028\U000e0041"}
    actors = ["=cmd()", "+1", "-1", "@SUM(A1)", "\t=1", "007", "1e5", "true"]
    record(*(("opened", actor, data) for actor in actors), ("done", "ada", {}))

    lines = signoff("audit", "export").stdout
    assert "杭州" in lines and not set(lines) & set("\x1b\u202e\u2028")
    assert [(e["actor"], e["data"]) for e in map(json.loads, lines.splitlines())][:-1] == [
        (a, data) for a in actors
    ]

    signoff("audit", "export", "-o", "trail.csv")
    text = Path("trail.csv").read_text(encoding="utf-8-sig")
    assert text == signoff("audit", "export", "--format", "csv").stdout and ";=" not in text
    *rows, last = csv.DictReader(text.splitlines())
    assert all(row["actor"].startswith("'") and json.loads(row["data"]) == data for row in rows)
    assert (len(rows), last["actor"]) == (len(actors), "ada")


@pytest.mark.parametrize("name", ["trail.jsonl", "trail.csv"])
@pytest.mark.system
def test_export_does_not_hold_the_trail_in_memory(database, signoff, name):
    record(*[("opened", "ada", {"body": "x" * 5000})] * 3000)
    tracemalloc.start()
    try:
        signoff("audit", "export", "-o", name)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < Path(name).stat().st_size / 4
