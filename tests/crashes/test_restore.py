"""A restore forgets what ran after the backup. Nothing runs again until a person who is told so decides."""

import json
import sqlite3
import threading
import time
import zipfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from langchain_core.messages import AIMessage
from langchain_core.utils.uuid import uuid7
from langgraph.checkpoint.sqlite import SqliteSaver
from typer.testing import CliRunner

from signoff import Signoff
from signoff.cli.main import app
from signoff.core.reasons import Why
from signoff.errors import StaleRevision
from signoff.ledger import audit, backups
from signoff.ledger.database import Database
from tests.callers.steps import act, submit
from tests.crashes.rig import Rig, begin, mail, request_of
from tests.harness import APPROVE, REJECT, free_port, until
from tests.harness.receiver import SECRET, Receiver
from tests.inprocess import Chat, payments
from tests.mcp_gateway.steps import start_task
from tests.own_tools.pages import blocks
from tests.scripted import call
from tests.test_mail import Mailbox

POLICY = """
[[rule]]
tool = "send_email"
when = 'args.subject.startsWith("allowed")'
effect = "allow"

[[rule]]
tool = "look"
effect = "allow"
"""


@pytest.fixture
def mailbox():
    controller = Controller(box := Mailbox(), "127.0.0.1", free_port(), ready_timeout=60)
    controller.start()
    box.url = f"smtp://127.0.0.1:{controller.port}"
    box.subjects = lambda: sorted(message["Subject"] for _, message in box.mails)
    yield box
    controller.stop()


def test_no_mail_is_sent_again_until_a_person_who_was_told_approves(database, tmp_path, mailbox, request):
    kind = "PostgreSQL" if database else "SQLite"
    with Receiver() as hooks:
        settings = {"SIGNOFF_WEBHOOK_URLS": hooks.url, "SIGNOFF_WEBHOOK_SECRET": SECRET, **database}
        with Rig(tmp_path / "server", POLICY, SIGNOFF_SMTP_URL=mailbox.url, **settings) as server:
            me = server.client()
            parked = ["approved@woken", "running@claimed", "allowed@claimed"]
            threads = {subject: begin(me, mail(subject)) for subject in ("pending", *parked)}
            ids = {subject: request_of(me, threads[subject])["id"] for subject in ("pending", *parked[:2])}
            for subject in parked[:2]:
                me.decide(ids[subject], APPROVE).raise_for_status()
            until(lambda: all((server.parked / subject).exists() for subject in parked))
            ids["mcp"] = start_task(me, "send_email", to="ada@example.com", subject="mcp", body="Hello")
            allowed = submit(me, "look")
            assert allowed["status"] == "approved"
            back_up, restore = blocks("upgrade.md", "sh", f"With {kind}")
            server.shell(back_up)

            for subject in parked:
                server.release(subject)
            for subject in ("pending", "mcp"):
                me.decide(ids[subject], APPROVE).raise_for_status()
            once = sorted(["pending", "mcp", *parked])
            until(lambda: mailbox.subjects() == once)
            act(me, allowed, "claim").raise_for_status()
            refused = server.cli("restore", "--in-place" if database else "backup.zip")
            assert refused.returncode == 1 and "Stop it first" in refused.stderr

        if database:
            server.env["SIGNOFF_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
            assert "Run pg_restore first" in server.cli("restore", "--in-place").stderr
        server.shell(restore)
        with server:
            me = server.client()
            for subject in parked[1:]:
                assert "unknown" in me.answer(threads[subject])
            asked = {r["id"]: r for r in me.requests(status="pending") if Why.restored() in r["warning"]}
            assert asked.keys() >= {ids["pending"], ids["approved@woken"], ids["mcp"], allowed["id"]}
            assert act(me, allowed, "claim").status_code == 409
            assert me.decide(ids["pending"], {**APPROVE, "revision": 1}).status_code == 409
            assert Why.restored() in " ".join(server.cli("approve", ids["pending"]).stderr.split())
            assert me.http.get("/api/bulk").json()["count"] == 0
            page = me.http.get(f"/inbox/{ids['mcp']}", headers={"accept-language": "zh"})
            assert "已从备份恢复" in page.text and "请先核实" in page.text
            assert mailbox.subjects() == once

            me.decide(ids["approved@woken"], REJECT).raise_for_status()
            me.decide(ids["pending"], {**APPROVE, "revision": asked[ids["pending"]]["revision"]})
            assert "Sent" in me.answer(threads["pending"])
            assert me.ask(mail("allowed-new"))[1] == []
            assert mailbox.subjects() == sorted([*once, "pending", "allowed-new"])
            until(lambda: any(event["event"] == "restored" for event in hooks.events))
            assert server.cli("audit", "verify").returncode == 0
    told = {(event["id"], event["seq"], event["timestamp"]) for event in hooks.events}
    assert len(told) == len({id for id, _, _ in told})


def signoff(*arguments, code=0):
    done = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return " ".join(done.output.split())


def restore(chat, *options):
    chat.signoff.db.close()
    report = json.loads(signoff("restore", "backup.zip", "--json", *options))
    chat.reload()
    return report


def pays(*names):
    return [[call("pay", f"c{number}", to=name)] for number, name in enumerate(names)]


@pytest.mark.parametrize("rule", ['when = \'args.to == "b"\'\neffect = "allow"', "grant = { max_calls = 9 }"])
def test_a_later_call_of_the_turn_passes_by_no_rule_and_no_grant(policy, rule):
    policy(f'[[rule]]\ntool = "pay"\n{rule}')
    paid, pay = payments()
    chat = Chat(*pays("a", "b"), AIMessage("Done."), *pays("x", "b")[1:], tools=[pay])
    [first] = chat.say()
    signoff("backup", "backup.zip")
    restore(chat)

    with pytest.raises(StaleRevision):
        chat.decide(first, {**APPROVE, "revision": 2})  # as an edit that was forgotten would have made
    chat.decide(first, {**APPROVE, **({"grant": {"same": []}} if "grant" in rule else {})})
    [second] = chat.run(None)
    assert second.value["warning"] == Why.restored() and paid == [("a", 10)]
    chat.resume(REJECT)
    assert chat.say("A new turn.") == [] and paid == [("a", 10), ("b", 10)]


def test_a_thread_that_had_made_no_call_yet_and_a_run_that_was_queued_are_asked_about(policy):
    policy('default = "allow"')
    paid, pay = payments()
    thinking, queued, new = (Chat(*pays("a"), tools=[pay]) for _ in range(3))
    thinking.signoff.db.open()
    with closing(sqlite3.connect(".signoff/checkpoints.db", check_same_thread=False)) as checkpoints:
        thinking.saver = SqliteSaver(checkpoints)
        thinking.reload()
        thinking.graph.update_state(thinking.config, {"messages": [("user", "Pay.")]})
    thinking.saver = new.saver
    queued.config["configurable"]["run_id"] = str(uuid7())
    signoff("backup", "backup.zip")
    restore(thinking)
    time.sleep(0.002)  # a run's id counts milliseconds
    new.config["configurable"]["run_id"] = str(uuid7())

    assert [chat.say()[0].value["warning"] for chat in (thinking, queued)] == [Why.restored()] * 2
    assert paid == [] and new.say() == [] and paid == [("a", 10)]
    queued.advance(days=8)
    queued.ledger.sweep()
    queued.run(None)
    assert "may have run already" in queued.results[0]


def test_grants_and_sessions_end_revoked_tokens_stay_revoked_and_the_old_data_is_kept(policy):
    policy('[[rule]]\ntool = "pay"\ngrant = { max_calls = 9 }')
    paid, pay = payments()
    chat = Chat(*pays("a"), tools=[pay])
    tokens = {name: chat.signoff.accounts.add(name) for name in ("stays", "left", "leaked")}
    cookie = chat.signoff.accounts.sign_in(tokens["stays"])
    chat.say()
    chat.resume({**APPROVE, "grant": {}})
    signoff("backup", "backup.zip")
    chat.signoff.accounts.remove("left")
    tokens["new"] = chat.signoff.accounts.rotate("leaked")
    head = audit.verify(chat.signoff.db).head

    report = restore(chat, "--freeze")
    assert {name for name, token in tokens.items() if chat.signoff.accounts.by_token(token)} == {
        "stays",
        "new",
    }
    assert chat.signoff.accounts.by_session(cookie) is None and report["grants_ended"] == 1
    assert audit.verify(Database(Path(report["kept"], "signoff.db"))).head == head
    events = [row.event for row in audit.rows(chat.signoff.db)]
    assert events[-3:] == ["grant_ended", "restored", "frozen"]
    assert Chat(*pays("a"), tools=[pay]).say() and len(paid) == 1


def test_delegations_end_and_what_was_unlinked_or_erased_since_stays_so():
    chat = Chat(*pays("planted"), tools=[payments()[1]])
    for name in ("stays", "unlinked"):
        chat.signoff.accounts.add(name, ["reviewer"])
        signoff("slack", "link", name, "T0ACME", f"U{name}")
    signoff("user", "delegate", "stays", "unlinked", "--until", "2999-01-01")
    chat.say()
    chat.resume(APPROVE)
    signoff("backup", "backup.zip")
    signoff("slack", "unlink", "T0ACME", "Uunlinked")
    assert "Erased 1 request" in signoff("erase", "--matching", "planted")

    restore(chat)
    assert [link["name"] for link in json.loads(signoff("slack", "list", "--json"))] == ["stays"]
    assert chat.signoff.accounts.delegations() == []
    assert not any(b"planted" in file.read_bytes() for file in Path(".signoff").glob("signoff.db*"))
    assert audit.verify(chat.signoff.db).problem is None


def test_a_ledger_beyond_repair_is_kept_too_and_the_command_warns_of_tokens():
    (old := Signoff()).accounts.add("ada")
    signoff("backup", "backup.zip")
    old.db.close()
    Path(".signoff/signoff.db").write_bytes(b"rubbish" * 1000)
    assert "Repeat any change that you made to them" in signoff("restore", "backup.zip")
    assert [file.read_bytes()[:7] for file in Path(".signoff").glob("before-*/signoff.db")] == [b"rubbish"]
    assert [person.name for person in Signoff().accounts.everyone()] == ["ada"]


def repacked(change):
    with zipfile.ZipFile("backup.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(files["signoff-backup.json"])
    change(manifest, files)
    with zipfile.ZipFile("bad.zip", "w") as archive:
        for name, content in (files | {"signoff-backup.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    return Path("bad.zip").read_bytes()


def test_a_damaged_or_newer_backup_is_refused_and_nothing_changes():
    assert "no ledger" in signoff("backup", "backup.zip", code=1)
    (live := Signoff()).accounts.add("adalovelace")
    signoff("backup", "backup.zip")
    assert "exists already" in signoff("backup", "backup.zip", code=1)
    assert Path("backup.zip").stat().st_mode & 0o077 == 0
    good, head = Path("backup.zip").read_bytes(), audit.verify(live.db).head
    middle, db = len(good) // 2, "signoff.db"
    for content, said in [
        (b"", "damaged"),
        (good[:middle], "damaged"),
        (good[:middle] + bytes(20) + good[middle + 20 :], "damaged"),
        (repacked(lambda m, f: f.pop(db)), "damaged"),
        (repacked(lambda m, f: f.update({db: b""})), "damaged"),
        (repacked(lambda m, f: f.update({db: f[db].replace(b"operator", b"intruder")})), "was altered"),
        (repacked(lambda m, f: m["files"].append("../.env")), "lists the file"),
        (repacked(lambda m, f: m.update(format="9999")), "newer release"),
    ]:
        Path("bad.zip").write_bytes(content)
        assert said in signoff("restore", "bad.zip", code=1)
    assert "No such file" in signoff("restore", "absent.zip", code=1)
    signoff("restore", code=2)
    assert audit.verify(Signoff().db).head == head and not list(Path(".signoff").glob("*restor*"))


def test_a_backup_has_both_databases_as_of_one_moment_while_they_are_written(tmp_path):
    """A writer counts in the ledger and then in the checkpoints, so they are always at most 1 apart."""
    Signoff().db.open()
    files, stop = (
        [tmp_path / ".signoff" / name for name in ("signoff.db", "checkpoints.db")],
        threading.Event(),
    )

    def run(file, sql):
        with closing(sqlite3.connect(file, timeout=60)) as connection, connection:
            return connection.execute(sql).fetchone()

    def count():
        while not stop.wait(0.001):
            for file in files:
                run(file, "INSERT INTO counted VALUES (NULL)")

    for file in files:
        run(file, "PRAGMA journal_mode=WAL")
        run(file, "CREATE TABLE counted AS SELECT zeroblob(10000000)")  # so that a copy takes many counts
    (writer := threading.Thread(target=count)).start()
    try:
        until(lambda: run(files[1], "SELECT count(*) > 100 FROM counted")[0])
        for number in range(5):
            backups.back_up(files[0].parent, Path("none"), target := Path(f"{number}.zip"), datetime.now(UTC))
            backups.unpack(target, folder := Path(str(number)))
            ledger, checkpoints = (run(folder / f.name, "SELECT count(*) FROM counted")[0] for f in files)
            assert ledger - checkpoints in (0, 1)
    finally:
        stop.set()
        writer.join()
