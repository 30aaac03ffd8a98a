"""PostgreSQL behind a real PgBouncer, and under a URL with several hosts."""

import asyncio

import psycopg
import pytest

from signoff import Signoff
from signoff.checkpoints import checkpointer
from signoff.errors import SetupError, Unavailable
from tests.harness import APPROVE, Server, free_port, until
from tests.harness.postgres import pgbouncer

pytestmark = pytest.mark.system


def advisory_locks(url):
    ours = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    with psycopg.connect(url) as connection:
        return connection.execute(f"SELECT * FROM pg_locks WHERE locktype = 'advisory' AND {ours}").fetchall()


def test_a_server_behind_pgbouncer_keeps_a_second_out_survives_a_kill_and_leaves_no_lock(postgres, tmp_path):
    direct = postgres.new_database()
    with pgbouncer(postgres) as pooled:
        with Server(tmp_path / "one", SIGNOFF_DATABASE_URL=pooled(direct)) as server:
            me = server.client()
            asked = [me.ask(f"send_email to=ada@example.com subject=s{n} body=b") for n in range(4)]
            second = Server(tmp_path / "two", SIGNOFF_DATABASE_URL=pooled(direct))
            assert "Another server is using this ledger" in second.refusal()
            server.restart()
            for _, [interrupt] in asked:
                me.decide(interrupt["value"]["request_id"], APPROVE).raise_for_status()
            assert all("Sent" in me.answer(thread) for thread, _ in asked)
            assert sorted(mail["Subject"] for mail in server.mails()) == ["s0", "s1", "s2", "s3"]
        until(lambda: not advisory_locks(direct))


async def open_checkpointer():
    async with checkpointer() as saver:
        return await saver.aget_tuple({"configurable": {"thread_id": "none"}})


async def test_checkpointers_that_start_together_behind_pgbouncer_leave_no_lock(postgres, monkeypatch):
    direct = postgres.new_database()
    with pgbouncer(postgres) as pooled:
        monkeypatch.setenv("SIGNOFF_DATABASE_URL", pooled(direct))
        async with asyncio.timeout(60):
            assert await asyncio.gather(*(open_checkpointer() for _ in range(3))) == [None] * 3
        assert advisory_locks(direct) == []


def test_statement_pooling_is_refused_with_the_cause(postgres, monkeypatch):
    with pgbouncer(postgres, "statement") as pooled:
        monkeypatch.setenv("SIGNOFF_DATABASE_URL", pooled(postgres.new_database()))
        with pytest.raises(Unavailable, match="statement pooling"):
            Signoff().db.open()


async def test_of_several_hosts_the_one_that_answers_is_used(postgres, monkeypatch):
    direct = postgres.new_database()
    monkeypatch.setenv("SIGNOFF_DATABASE_URL", direct.replace("@", f"@127.0.0.1:{free_port()},"))
    await open_checkpointer()
    with psycopg.connect(direct) as connection:
        counts = connection.execute("SELECT count(*) FROM signoff_requests, checkpoints").fetchall()
    assert counts == [(0,)]


@pytest.mark.parametrize("password", ["hunter2%zz", "a@hunter2", "hunter2/a"])
def test_a_password_that_is_not_encoded_is_refused_and_not_quoted(monkeypatch, password):
    hosts = f"127.0.0.1:{free_port()},127.0.0.1:{free_port()}"
    monkeypatch.setenv("SIGNOFF_DATABASE_URL", f"postgresql://me:{password}@{hosts}/db")
    with pytest.raises(SetupError, match="percent-encoded") as refusal:
        Signoff()
    assert "hunter2" not in str(refusal.value)
