"""The lease, retry and back-off that notices, webhooks and Slack share."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from sqlalchemy import Engine, event

from signoff import Signoff
from signoff.ledger import outbox
from signoff.slack.setup import channel_key
from tests.harness import ROOT


class Follower(outbox.Destination):
    """Takes the trail's events. `before` is called ahead of each, and may fail or let time pass."""

    key, label, lease_seconds = "follower", "The follower", 10

    def __init__(self):
        self.now, self.taken, self.before = datetime.now(UTC), [], lambda: None
        self.signoff = Signoff(clock=lambda: self.now)
        outbox.subscribe(self.signoff.db, [self])

    def send(self, batch, lease):
        for one in batch:
            self.before()
            self.taken.append(one["data"]["name"])
            lease.advance(one)

    def happen(self, *names):
        for name in names:
            self.signoff.accounts.add(name, [])

    def deliver(self, after=0):
        self.now += timedelta(seconds=after)
        return outbox.deliver(self.signoff.db, self, self.signoff.clock)

    @property
    def backlog(self):
        return outbox.backlog(self.signoff.db, self.key, self.now)


@pytest.fixture
def follower(database):
    return Follower()


def test_with_nothing_to_send_nothing_is_written(follower):
    follower.happen("ann")
    assert follower.deliver()
    commits = []
    event.listen(Engine, "commit", count := lambda connection: commits.append(connection))
    try:
        assert not follower.deliver(after=60)
    finally:
        event.remove(Engine, "commit", count)
    assert (follower.taken, commits) == (["ann"], [])


def test_a_failure_is_tried_again_with_back_off_from_where_it_stopped(follower):
    tries = []

    def refuse_the_second():
        if follower.taken:
            tries.append(follower.now)
            raise outbox.Failure("it is down")

    follower.happen("ann", "bob")
    follower.before = refuse_the_second
    for _ in range(190):
        assert not follower.deliver(after=1)
    pauses = [(b - a).total_seconds() for a, b in pairwise(tries)]
    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60]
    assert (follower.backlog.events, follower.backlog.failures, follower.backlog.problem) == (
        1,
        9,
        "it is down",
    )

    follower.before = lambda: None
    assert follower.deliver(after=60)
    assert (follower.taken, follower.backlog) == (["ann", "bob"], outbox.Backlog())


def test_a_sender_that_keeps_going_keeps_its_lease(follower):
    follower.happen("ann", "bob", "cat", "dan")
    others = []
    follower.before = lambda: others.append(follower.deliver(after=6))
    assert follower.deliver()
    assert (follower.taken, others) == (["ann", "bob", "cat", "dan"], [False] * 4)


def test_a_sender_that_stalls_is_taken_over_and_then_stops(follower):
    def stall():
        follower.before = lambda: None
        assert follower.deliver(after=11)

    follower.happen("ann", "bob")
    follower.before = stall
    follower.deliver()
    assert follower.taken == ["ann", "bob", "ann"]
    assert not follower.deliver(after=60)


def test_a_slack_channel_of_format_0014_keeps_its_place(tmp_path):
    (tmp_path / ".signoff").mkdir()
    with closing(sqlite3.connect(tmp_path / ".signoff/signoff.db")) as stored, stored:
        stored.executescript((ROOT / "tests/stored/0014-team/sqlite/signoff.sql").read_text(encoding="utf-8"))
        stored.execute("INSERT INTO signoff_slack_channels VALUES ('C0ALL', 7, 0, 2, 'it is down')")
        [(head,)] = stored.execute("SELECT max(seq) FROM signoff_audit")
    found = outbox.backlog(Signoff().db, channel_key("C0ALL"), datetime.now(UTC))
    assert (found.events, found.failures, found.problem) == (head - 7, 2, "it is down")
