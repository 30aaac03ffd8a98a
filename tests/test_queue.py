"""The inbox's views and totals agree with a reading of every request."""

import random
import sqlite3
from contextlib import closing

from signoff import Signoff
from signoff.core import review
from signoff.core.request import Call, Origin, Person, Request, Review, Verdict, Vote, digest, system_clock
from signoff.ledger import listing, store
from signoff.ledger.search import ANY, Search
from tests.harness import ROOT

PEOPLE = [Person("ann"), Person("rita", ("reviewer",)), Person("fay", ("finance",)), Person("al", ("admin",))]


def some_request(chance, number):
    now = system_clock()
    roles = chance.sample([("reviewer",), ("finance",)], chance.choice([1, 2]))
    verdicts = [
        Verdict(rule=role[0], effect="ask", roles=role, approvals=2, self_approval=chance.random() < 0.5)
        for role in roles
    ]
    voters = chance.sample(PEOPLE[1:3], chance.choice([0, 1]))
    question = {"type": "string"} if chance.random() < 0.1 else None
    return Request(
        id=digest(number),
        status=chance.choice(["pending"] * 4 + ["unknown", "done", "rejected"]),
        requester=chance.choice(PEOPLE).name,
        created_at=now,
        call=Call(name="pay", sent={}, args={}, policy_args={}, description="", answer_schema=question),
        review=Review(
            verdicts=verdicts,
            original_args={},
            escalated_at=chance.choice([None, now]),
            votes=[
                Vote(voter=voter, type="approve", at=now, revision=1, via="route")
                for voter in voters
                if not question and voter.holds(*roles[0])
            ],
        ),
        origin=Origin(),
    )


def belongs(request, person, view):
    pending = request.status == "pending"
    waits = pending or request.status == "unknown"
    voted = pending and person.name in review.approvers(request)
    return {
        "waiting": waits,
        "mine": waits and review.may_decide(request, person) and not voted,
        "escalated": pending and request.review.escalated_at is not None,
        "history": not pending,
    }.get(view, request.status == view)


def test_every_view_counts_and_pages_exactly_its_requests(database):
    signoff, chance = Signoff(), random.Random(4)
    made = [some_request(chance, number) for number in range(120)]
    with signoff.db.write() as connection:
        for request in made:
            store.save(
                connection, store.Change(None, request, store.Change.opening(request).events), system_clock()
            )
        for request in chance.sample(made, 60):  # these move on, to any other group
            new = some_request(chance, 0).but(id=request.id, requester=request.requester)
            store.save(connection, store.Change(request, new), system_clock())
            made[made.index(request)] = new

    for person in PEOPLE:
        for view in ("waiting", "mine", "escalated", "unknown", "history", "done"):
            for requester, search in ((None, ANY), ("ann", ANY), (None, Search(since=1))):
                seen = (
                    r
                    for r in reversed(made)
                    if review.may_see(r, person) and requester in (None, r.requester)
                )
                wanted = [request for request in seen if belongs(request, person, view)]
                wanted.sort(key=lambda request: view == "waiting" and request.status != "unknown")
                found, cursor = [], 0
                while cursor is not None:
                    page = listing.read_queue(
                        signoff.db,
                        person,
                        view,
                        requester=requester,
                        search=search,
                        cursor=int(cursor),
                        since=0,
                    )
                    found, cursor = found + page.items, page.next_cursor
                    assert page.totals[view] == page.new == len(wanted)
                assert found == wanted


def test_requests_of_the_first_format_are_in_the_queue(tmp_path):
    (tmp_path / ".signoff").mkdir()
    with closing(sqlite3.connect(tmp_path / ".signoff/signoff.db")) as connection:
        connection.executescript((ROOT / "tests/stored/0001-team/sqlite/signoff.sql").read_text("utf-8"))
    signoff = Signoff()
    pending = listing.list_requests(signoff.db, PEOPLE[-1], statuses=["pending"]).items
    assert (
        {r.id for r in listing.read_queue(signoff.db, PEOPLE[-1], "pending").items}
        == {r.id for r in pending}
        != set()
    )
    for person in signoff.accounts.everyone():
        mine = {r.id for r in listing.read_queue(signoff.db, person, "mine").items if r.status == "pending"}
        assert mine == {r.id for r in pending if belongs(r, person, "mine")}
