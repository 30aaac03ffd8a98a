"""Start-up against each database, and the backup that the docs describe."""

import shutil
import subprocess
from contextlib import ExitStack

import pytest
from sqlalchemy import text

from signoff.ledger.database import VERSION_TABLE, open_database
from signoff.settings import load_settings
from tests.crashes.rig import Rig, paused, refund, request_of
from tests.harness import APPROVE, Server, clean_env, free_port, until, warm
from tests.own_tools.pages import blocks

# Imports first, then waits for the word, so that the processes really do start together.
START = """
import asyncio
import langgraph.checkpoint.postgres.aio
from agent.checkpoints import checkpointer
from agent.tools.backoffice import database

async def main():
    async with checkpointer() as saver:
        await saver.aget_tuple({"configurable": {"thread_id": "t"}})

print("ready", flush=True)
input()
asyncio.run(main())
database()
"""


def test_processes_that_start_together_migrate_and_seed_once(database):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with ExitStack() as stack:
        command, env = [warm("python"), "-c", START], clean_env(**database)
        processes = [stack.enter_context(subprocess.Popen(command, env=env, **pipes)) for _ in range(3)]
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 3
        for process in processes:
            print(file=process.stdin, flush=True)
        for process in processes:
            output, _ = process.communicate(timeout=120)
            assert process.returncode == 0, output

    with open_database(load_settings()).read() as connection:
        assert connection.scalar(text("SELECT count(*) FROM sample_users")) == 3


def test_a_database_from_a_newer_release_stops_the_server_and_is_left_alone(database, tmp_path):
    stored = open_database(load_settings())
    with stored.write() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))

    assert "format 9999, from a newer release" in Server(tmp_path, **database).refusal()

    with stored.read() as connection:
        assert connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")) == "9999"


def test_a_database_that_is_down_stops_the_server_without_showing_the_password(tmp_path):
    url = f"postgresql://signoff:hunter2@127.0.0.1:{free_port()}/signoff"

    log = Server(tmp_path, SIGNOFF_DATABASE_URL=url).refusal()

    assert "The database is unavailable" in log
    assert "hunter2" not in log


@pytest.mark.parametrize("kind", ["SQLite", pytest.param("PostgreSQL", marks=pytest.mark.system)])
def test_a_restored_backup_has_its_paused_threads_its_effects_and_its_audit_trail(kind, tmp_path, request):
    back_up, restore = blocks("upgrade.md", "sh", f"With {kind}")

    def machine(name):
        url = request.getfixturevalue("postgres").new_database() if kind == "PostgreSQL" else ""
        return Rig(tmp_path / name, SIGNOFF_DATABASE_URL=url)

    with machine("old") as old:
        client = old.client()
        paid, waiting = client.ask(refund("paid", "o-1"))[0], client.ask(refund("waiting"))[0]
        assert client.resume(paid, APPROVE) == 200
        trail = client.events(request_of(client, paid)["id"])
        old.shell(back_up)

    new = machine("new")
    shutil.copy(next(old.folder.glob("backup.*")), new.folder)
    new.shell(restore)
    with new:
        client = new.client()
        until(lambda: waiting in paused(client), what="the paused thread to show")
        assert client.events(request_of(client, paid)["id"]) == trail
        assert "may have run since" in request_of(client, waiting)["warning"]
        assert "server is using" in new.cli("restore", "--in-place").stderr
        client.decide(request_of(client, waiting)["id"], APPROVE).raise_for_status()

        assert client.answer(waiting).startswith("Refunded 1.00")
        assert sorted(new.query("SELECT reason FROM sample_refunds")) == [("paid",), ("waiting",)]
