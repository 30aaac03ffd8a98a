"""What goes, what stays, and what an erased request can no longer do."""

import json
import subprocess
from datetime import UTC, datetime

import psycopg
import pytest
from langchain_core.tools import tool

from signoff.core import erasure
from signoff.core.execution import Outcome
from signoff.core.request import LOCAL, Call, Request
from signoff.errors import Conflict
from signoff.ledger import listing
from signoff.ledger.erasure import BATCH, Retention
from signoff.ledger.ledger import Answer
from tests.cli.conftest import refused
from tests.erasure.steps import NAME, ended, erase, holders, verified
from tests.harness import edit
from tests.inprocess import Chat, payments
from tests.scripted import call

BUDGET = """
[[rule]]
tool = "pay"
effect = "allow"
budget = { sum = "args.amount", max = 15, per = "1d", by = "args.to" }
"""


@pytest.mark.parametrize("name", [NAME, "欧阳翠花"])
def test_the_name_is_in_no_byte_and_who_decided_stays(database, signoff, name):
    chat, request_id, _ = ended(to=name)
    edited = ended(edit("pay", to=name), to="ann")[1]
    edited_away = ended(edit("pay", to="ann"), to=name)[1]
    reason = ended({"type": "reject", "message": f"Ask {name}."}, to="bo")[1]
    other, other_id, _ = ended(to="cy")
    head, before = verified(signoff)["head"], chat.ledger.find(request_id)

    planned = erase(signoff, "--matching", f"  {name.upper()} ", "--dry-run")
    assert holders(name) and verified(signoff)["head"] == head
    report = erase(signoff, "--matching", name)

    assert [one["id"] for one in report["erased"]] == [request_id, edited, edited_away, reason]
    assert planned["erased"] == report["erased"] and holders(name) == []
    after = chat.ledger.find(request_id)
    assert (after.status, after.call.name, after.review.votes) == ("done", "pay", before.review.votes)
    assert other.ledger.find(other_id).call.args["to"] == "cy"
    assert verified(signoff, "--head", head)["erased"] > 4
    again = erase(signoff, "--request", request_id[:8])
    assert (again["erased"], again["erased_before"]) == ([], 1)


def test_a_field_that_is_added_later_is_erased():
    class Later(Call):
        secret: str = ""

    class LaterRequest(Request):
        call: Later
        note: str = ""

    chat, request_id, _ = ended(to="ann")
    stored = chat.ledger.find(request_id).model_dump()
    request = LaterRequest(**{**stored, "note": NAME, "call": {**stored["call"], "secret": NAME}})
    assert NAME not in json.dumps(request.model_dump(mode="json", include=erasure.KEPT))
    assert NAME not in erasure.of_request(request, datetime.now(UTC)).model_dump_json()


def test_a_name_past_the_shown_result_or_in_a_failed_condition_is_found(signoff, policy):
    policy('[[rule]]\ntool = "pay"\nwhen = "int(args.to) > 1"\n[[rule]]\ntool = "read"\neffect = "allow"')

    @tool
    def read() -> str:
        """Read a long list."""
        return "x" * 30_000 + json.dumps(f"{NAME} 翠花")

    Chat([call("read"), call("pay", "call-2", to=NAME)], tools=[read, payments()[1]]).say()
    assert [one["tool"] for one in erase(signoff, "--matching", "翠花", "--dry-run")["erased"]] == ["read"]
    assert len(erase(signoff, "--matching", NAME)["erased"]) == 2 and holders() == []


@pytest.mark.parametrize("text", ["Oun", "reviewer", "string", "langchain", "local", "medium"])
def test_the_products_own_words_match_nothing(signoff, text):
    ended()
    assert erase(signoff, "--matching", text, "--dry-run")["erased"] == []


def test_an_open_request_is_left_and_still_runs(signoff):
    paid, pay = payments()
    chat = Chat([call("pay", to=NAME)], tools=[pay])
    chat.say()
    report = erase(signoff, "--thread", chat.config["configurable"]["thread_id"].upper(), code=1)
    assert report["erased"] == [] and any("it is pending" in one["why"] for one in report["left"])
    chat.resume({"type": "approve"})
    assert paid == [(NAME, 10)]


@pytest.mark.parametrize(("decision", "runs"), [("approve", 1), ("reject", 0)])
def test_no_replay_or_fork_runs_an_erased_call_or_brings_it_back(signoff, decision, runs):
    chat, request_id, paid = ended(decision)
    erase(signoff, "--request", request_id)
    points = [state.config for state in chat.graph.get_state_history(chat.config) if "tools" in state.next]
    assert points
    for config in (*points, *(chat.graph.update_state(point, None) for point in points)):
        result = chat.graph.invoke(None, config)
        assert "__interrupt__" not in result and "were erased" in result["messages"][-1].text
    with pytest.raises(Conflict):
        chat.ledger.decide(LOCAL, [Answer(request_id, {"type": "approve"})], "test")
    chat.ledger.finish(request_id, "late", Outcome("finish", f"Paid {NAME}."))
    assert (len(paid), holders()) == (runs, [])
    assert listing.trail(chat.signoff.db, request_id)[0][-1]["data"] == {"outcome": "done"}
    verified(signoff)


def test_a_budget_is_not_refilled_and_its_pot_loses_the_name(database, signoff, policy):
    policy(BUDGET)
    paid, pay = payments()
    assert Chat([call("pay", to=NAME)], tools=[pay]).say() == []
    erase(signoff, "--matching", NAME)
    assert holders() == []
    assert len(Chat([call("pay", to=NAME)], tools=[pay]).say()) == 1
    assert Chat([call("pay", to=NAME, amount=5)], tools=[pay]).say() == []
    assert paid == [(NAME, 10), (NAME, 5)]


def test_a_grant_ends_with_its_request(database, signoff, policy):
    policy('[[rule]]\ntool = "pay"\ngrant = { max_calls = 5 }')
    chat, request_id, paid = ended({"type": "approve", "grant": {"same": ["to"]}})
    tools = chat._parts["tools"]
    assert Chat([call("pay", to=NAME)], tools=tools).say() == []
    assert len(erase(signoff, "--matching", NAME)["erased"]) == 2 and holders() == []
    assert [len(Chat([call("pay", to=to)], tools=tools).say()) for to in (NAME, "eve")] == [1, 1]
    assert len(paid) == 2
    with chat.signoff.db.read() as connection:
        [grant] = chat.signoff.grants.ended(connection, 5)
    assert (grant.request_id, grant.ended) == (request_id, "its request was erased")
    assert "bounds that were erased" in grant.sentence


def test_replay_suggest_and_the_report_cope(signoff, tmp_path):
    ended("reject"), ended(to="ann")
    report = signoff("report", "--json").stdout
    erase(signoff, "--matching", NAME)
    (tmp_path / "draft.toml").write_text(
        '[[rule]]\ntool = "pay"\nwhen = "args.amount < 99"\neffect = "allow"'
    )
    replayed = signoff("policy", "replay", "draft.toml").stdout
    assert "Over 1 recorded call" in replayed and "leaves out 1 erased call" in replayed
    assert "leaves out 1 erased call" in signoff("policy", "suggest").stdout
    assert signoff("report", "--json").stdout == report and json.loads(report)["total"]["calls"] == 2


def test_retention_counts_from_the_end_and_works_in_batches(database, signoff):
    paid, pay = payments()
    ids = [ended(amount=n)[1] for n in range(BATCH + 2)]
    chat = Chat([call("pay", to="ann")], tools=[pay])
    [waiting] = chat.say()
    retention = Retention(chat.signoff.db, 86400, chat.signoff.clock)

    def erased():
        return sum(bool(chat.ledger.find(one).erased) for one in ids)

    chat.advance(hours=23)
    assert (retention.step(), erased()) == (False, 0)
    chat.advance(hours=2)
    assert (retention.step(), erased()) == (True, BATCH)
    chat.resume({"type": "approve"})
    assert (retention.step(), retention.step(), erased()) == (True, False, len(ids))
    assert paid and not chat.request(waiting).erased
    assert holders() == [] and verified(signoff)["erased"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--matching", " "], "at least 2"),
        (["--request", ""], "8 characters"),
        (["--request", "0" * 8], "No request"),
        (["--thread", "nothing"], "No request"),
        (["--thread", ""], "No request"),
    ],
)
def test_bad_input_erases_nothing(signoff, options, said):
    ended()
    refused(signoff("erase", *options), said)
    assert signoff("erase").exit_code == signoff("erase", "--thread", "a", "--matching", NAME).exit_code == 2
    assert holders()


def test_a_bad_retention_is_named(signoff):
    refused(signoff("erase", "--matching", NAME, SIGNOFF_RETENTION="90"), "SIGNOFF_RETENTION", '"7d"')


@pytest.mark.system
def test_postgres_keeps_old_bytes_until_vacuum_full_and_in_its_wal(postgres, signoff, monkeypatch):
    monkeypatch.setenv("SIGNOFF_DATABASE_URL", url := postgres.new_database())
    ended()
    assert "PostgreSQL's files" in [one["what"] for one in erase(signoff, "--matching", NAME)["left"]]
    with psycopg.connect(url, autocommit=True) as connection:
        [oid] = connection.execute(
            "SELECT oid FROM pg_database WHERE datname = current_database()"
        ).fetchone()

        def on_disk(folder):
            connection.execute("CHECKPOINT")
            return subprocess.run(["grep", "-rqF", NAME, postgres.folder / "data" / folder]).returncode == 0

        assert on_disk(f"base/{oid}")
        connection.execute("VACUUM FULL")
        assert not on_disk(f"base/{oid}") and on_disk("pg_wal")
