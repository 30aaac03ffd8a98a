"""A process owns its work: tools that hang or exit, a second server, a stop, a full disk, a restore."""

import resource
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from signoff import Signoff
from signoff.core.request import LOCAL
from signoff.ledger.ledger import Answer
from tests.crashes.rig import begin, mail, paused, request_of
from tests.harness import APPROVE, Server, edit, until
from tests.test_metrics import scrape

pytestmark = pytest.mark.system

TOOLS = Path(__file__).with_name("troubles.py")


def troubled(folder, policy=None, **settings):
    return Server(folder, policy, clocked=True, SIGNOFF_TOOLS=TOOLS, **settings)


def effects(server):
    file = server.folder / "effects"
    return file.read_text().splitlines() if file.exists() else []


def saved_at(server):
    """When the dev server last saved its thread rows, or 0."""
    try:
        return (server.folder / ".langgraph_api" / ".langgraph_ops.pckl").stat().st_mtime
    except FileNotFoundError:
        return 0


def approved(client, prompt):
    thread, [interrupt] = client.ask(prompt)
    client.decide(interrupt["value"]["request_id"], APPROVE).raise_for_status()
    return thread, interrupt["value"]["request_id"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    policy = '[[rule]]\ntool = "work"\nwhen = "args.name == \'allowed\'"\neffect = "allow"'
    with troubled(tmp_path_factory.mktemp("troubles"), policy, SIGNOFF_LEASE=1) as running:
        yield running


def test_as_many_hung_tools_as_the_server_has_jobs_become_unknown_and_free_it(server):
    client, names = server.client(), [f"hung-{n}" for n in range(server.jobs + 1)]
    threads = [begin(client, f"{'hang' if n else 'hang_async'} name={name}") for n, name in enumerate(names)]
    for thread in threads:
        client.decide(request_of(client, thread)["id"], APPROVE).raise_for_status()
    for thread in threads:
        assert "did not finish within 1 s" in client.answer(thread)
        assert request_of(client, thread)["status"] == "unknown"
    assert sorted(name for name in effects(server) if "hung" in name) == sorted(names)


def test_a_long_running_call_shows_in_the_list_the_metrics_and_health(server):
    client = server.client()
    thread = begin(client, "work name=allowed")
    assert until(lambda: client.http.get("/api/health").json().get("long_running")) == 1
    assert scrape(client)["signoff_long_running_calls"] == 1
    assert " running " in server.cli("list", "--thread", thread).stdout
    (server.folder / "allowed.go").touch()
    assert client.answer(thread) == "Worked."
    assert client.http.get("/api/health").json() == {"status": "ok"}


@pytest.mark.parametrize("name", ["parse", "parse_async"])
def test_a_tool_that_exits_has_failed_and_the_server_goes_on(server, name):
    thread, id = approved(client := server.client(), f"{name} name=x")
    assert (client.answer(thread), client.request(id)["status"]) == (
        f"{name} failed: SystemExit: 2",
        "failed",
    )


def test_an_async_tool_may_block_as_it_may_outside_the_dev_server(server):
    thread, _ = approved(client := server.client(), "block name=blocking")
    assert client.answer(thread) == "Blocked."


def test_a_number_that_the_server_would_round_is_refused_in_an_edit_by_either_way(server):
    client, large = server.client(), edit("keep", data={"n": 25000000000000000001})
    thread, [interrupt] = client.ask("keep data={}")
    assert (
        client.resume(thread, large),
        client.decide(interrupt["value"]["request_id"], large).status_code,
    ) == (422, 422)
    assert client.resume(thread, edit("keep", data={"n": 2**63 + 1})) == 200
    assert str({"n": 2**63 + 1}) in effects(server)


def test_a_run_with_no_thread_works_and_refuses_a_call_that_needs_approval(server):
    def said(prompt):
        return server.client().sdk.runs.wait(None, "agent", input={"messages": prompt})["messages"][-1][
            "content"
        ]

    assert "offline model" in said("Hello")
    assert "a run with no thread cannot wait" in said(mail("threadless"))


def test_the_first_answer_on_a_copied_thread_gets_409_and_the_copy_then_asks_for_itself(server):
    client = server.client()
    copy = client.sdk.threads.copy(client.ask(mail("copied"))[0])["thread_id"]
    assert client.resume(copy, APPROVE) == 409
    own = request_of(client, copy)["id"]
    until(lambda: paused(client).get(copy) == [own])
    assert (client.resume(copy, APPROVE), len(server.mails("copied"))) == (200, 1)


def test_a_run_can_be_rolled_back_and_deleted(database, tmp_path):
    with troubled(tmp_path, 'default = "allow"', **database) as server:
        client = server.client()
        thread = begin(client, "work name=first")
        until(lambda: effects(server))
        client.ask("Hello", thread, multitask_strategy="rollback")
        assert [message["type"] for message in client.messages(thread)] == ["human", "ai"]
        (tmp_path / "first.go").touch()
        until(lambda: server.query("SELECT status FROM signoff_requests") == [("done",)])

        client.ask("Again", thread)
        client.sdk.runs.delete(thread, client.sdk.runs.list(thread)[0]["run_id"])
        assert [message["content"] for message in client.messages(thread)[::2]] == ["Hello"]


def test_a_second_server_refuses_to_start_and_names_the_first(database, tmp_path):
    with Server(tmp_path / "first", **database) as first:
        thread, [interrupt] = (client := first.client()).ask(mail("mine"))
        for packaged in (False, True):
            second = Server(tmp_path / "second", packaged=packaged, SIGNOFF_DATA_DIR=first.data, **database)
            assert f"{first.url}, process {first.process.pid}" in second.refusal()
        assert (client.resume(thread, {interrupt["id"]: APPROVE}), len(first.mails())) == (200, 1)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_a_stop_lets_running_calls_finish_and_starts_no_other(tmp_path, stop):
    with troubled(tmp_path) as server:
        client = server.client()
        thread, id = approved(client, "work name=running")
        until(lambda: effects(server))
        _, [late] = client.ask(mail("late"))
        server.process.send_signal(stop)
        until(lambda: not server.listens())
        Signoff().ledger.decide(LOCAL, [Answer(late["value"]["request_id"], APPROVE)], "test")
        (tmp_path / "running.go").touch()
        server.process.wait(60)
        assert sorted(server.query("SELECT status FROM signoff_requests")) == [("approved",), ("done",)]
        assert server.mails() == []

        if stop == signal.SIGTERM:
            server.start()
            assert (client.answer(thread), client.request(id)["status"]) == ("Worked.", "done")
            client.reaches(late["value"]["request_id"], "done")
            assert (effects(server), len(server.mails())) == (["running"], 1)


def test_while_nothing_can_be_written_health_fails_and_afterwards_everything_recovers(tmp_path):
    with troubled(tmp_path) as server:
        client = server.client()
        thread, [interrupt] = client.ask(mail("full"))
        until(lambda: saved_at(server))
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, limits[1]))  # as on a full disk
        assert client.http.get("/api/health").status_code == 503
        assert client.decide(interrupt["value"]["request_id"], APPROVE).status_code == 503
        saved = saved_at(server)
        until(lambda: saved_at(server) < time.time() - 1, what="a save of the thread rows to fail")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)

        until(lambda: client.http.get("/api/health").status_code == 200)
        client.decide(interrupt["value"]["request_id"], APPROVE).raise_for_status()
        assert "Sent" in client.answer(thread) and len(server.mails()) == 1
        until(lambda: saved_at(server) > saved + 1, what="the thread rows to be saved again")


def test_an_older_ledger_beside_newer_checkpoints_is_noticed_and_nothing_false_is_recorded(tmp_path):
    with troubled(tmp_path) as server:
        client, ledger = server.client(), server.data / "signoff.db"
        ran, still = (client.ask(mail(subject))[0] for subject in ("ran", "still"))
        with closing(sqlite3.connect(ledger)) as source, closing(sqlite3.connect(tmp_path / "old.db")) as old:
            source.backup(old)
        assert client.resume(ran, APPROVE) == 200
        later = client.ask(mail("later"))[0]
        since = time.time() + 1
        until(lambda: saved_at(server) > since)
        server.kill()
        for file in server.data.glob("signoff.db*"):
            file.unlink()
        shutil.copy(tmp_path / "old.db", ledger)

        examined = server.cli("doctor")
        assert examined.returncode == 1 and "older than the checkpoints" in examined.stdout
        server.start()
        assert "older than the checkpoints" in server.log.read_text()
        assert "may have run" in client.reaches(request_of(client, ran)["id"], "unknown")["result"]
        for thread in (still, later):
            client.decide(request_of(client, thread)["id"], APPROVE).raise_for_status()
            client.answer(thread)
        assert sorted(sent["Subject"] for sent in server.mails()) == ["later", "ran", "still"]


def test_a_request_for_a_tool_that_no_longer_exists_ends_with_that_cause(tmp_path):
    with troubled(tmp_path) as server:
        client = server.client()
        thread, [interrupt] = client.ask("work name=gone")
        del server.env["SIGNOFF_TOOLS"]
        server.restart()
        client.decide(id := interrupt["value"]["request_id"], APPROVE)
        assert client.reaches(id, "cancelled")["result"] == "the tool work no longer exists"
        assert client.answer(thread) and effects(server) == []
