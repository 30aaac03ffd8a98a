"""Notices, from the queue to a real webhook."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import text

from signoff.ledger import outbox
from tests.harness import REJECT
from tests.inprocess import Chat, payments
from tests.scripted import call

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise imports it


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        notice = json.loads(self.rfile.read(int(self.headers["content-length"])))
        down = self.path in self.server.down
        if not down:
            self.server.taken.append((self.path, notice))
        self.send_response(500 if down else 200)
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def hook():
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.down, server.taken, server.url = set(), [], f"json://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def waiting():
    chat = Chat([call("pay", to="ann")], tools=[payments()[1]])
    chat.say()
    return chat


def send_due(chat):
    signoff = chat.signoff
    outbox.subscribe(signoff.db, signoff.notices.targets)
    for target in signoff.notices.targets:
        while outbox.deliver(signoff.db, target, signoff.clock):
            pass


def send_all(chat):
    chat.advance(minutes=6)  # past any back-off
    send_due(chat)


@pytest.mark.parametrize("between", [",", ", ", " , ", ";", " ", "\n"])
def test_each_url_is_delivered_and_retried_on_its_own(hook, monkeypatch, between):
    monkeypatch.setenv("SIGNOFF_NOTIFY_URLS", f"{hook.url}/bad{between}{hook.url}/good?:teams=a,b")
    hook.down.add("/bad")
    chat = waiting()
    chat.signoff.notices.check()
    send_all(chat)
    send_all(chat)
    assert [(path, notice["teams"]) for path, notice in hook.taken] == [("/good", "a,b")]
    hook.down.clear()
    send_all(chat)
    assert Counter(path for path, _ in hook.taken) == {"/good": 1, "/bad": 1}


@pytest.mark.parametrize("older_format", [False, True])
def test_a_notice_for_a_request_that_has_moved_on_is_dropped(database, hook, monkeypatch, older_format):
    monkeypatch.setenv("SIGNOFF_NOTIFY_URLS", hook.url)
    decided, undecided = waiting(), waiting()
    decided.resume(REJECT)
    if older_format:
        with decided.signoff.db.write() as connection:
            for column in ("request_id", "status"):
                connection.execute(text(f"ALTER TABLE signoff_notices DROP COLUMN {column}"))
            with Operations.context(MigrationContext.configure(connection)):
                import_module("signoff.ledger.migrations.versions.0003_notices_know_their_request").upgrade()
    send_all(decided)
    [request] = undecided.ledger.of_conversation(undecided.config["configurable"]["thread_id"])
    assert [notice["message"].rpartition("/")[2] for _, notice in hook.taken] == [request.id]


def test_a_notice_that_was_refused_lets_the_next_one_go_first(hook, monkeypatch):
    monkeypatch.setenv("SIGNOFF_NOTIFY_URLS", hook.url)
    monkeypatch.setenv("SIGNOFF_NOTIFY_GATHER", "0")
    first, second = waiting(), waiting()
    hook.down.add("/")
    send_all(first)
    hook.down.clear()
    send_all(first)
    threads = [chat.config["configurable"]["thread_id"] for chat in (second, first)]
    ids = [first.ledger.of_conversation(thread)[0].id for thread in threads]
    assert [notice["message"].rpartition("/")[2] for _, notice in hook.taken] == ids
