"""The ledger's rules on each database: quorums, revisions, races and who sees what."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from signoff.core.execution import Outcome
from signoff.core.request import Person
from signoff.core.views import view
from signoff.errors import Conflict, Forbidden, Invalid, NotFound
from signoff.ledger import audit, listing
from signoff.ledger.ledger import Answer
from tests.harness import APPROVE, REJECT, edit
from tests.inprocess import Chat, claim, enrol, payments
from tests.scripted import call

TEAM = """
[[rule]]
tool = "pay"
when = "args.amount > 1000"
approvals = 2
roles = ["finance"]

[[rule]]
tool = "pay"
when = "args.to == 'late'"
roles = ["finance"]
escalate_after = "1h"
escalate_to = ["manager"]

[[rule]]
tool = "pay"
when = "args.to == 'soon'"
expires_after = "1h"

[[rule]]
tool = "pay"
when = "args.to == 'twice'"
approvals = 2
confirm = true
"""
FAY, FINN = Person("fay", ("finance",)), Person("finn", ("finance",))
RITA, ROB = Person("rita", ("reviewer",)), Person("rob", ("reviewer",))
MAX, ADMIN, STRANGER = Person("max", ("manager",)), Person("root", ("admin",)), Person("sam")


class Case:
    def __init__(self, to="ann", amount=10):
        self.paid, self._pay = payments()
        self.chat = Chat([call("pay", to=to, amount=amount)], tools=[self._pay])
        self.ledger, self.id = self.chat.ledger, self.chat.say()[0].value["request_id"]

    def decide(self, person, decision):
        enrol(self.chat.signoff, person)
        return self.ledger.decide(person, [Answer(self.id, decision)], "test")[0].status

    def effects(self):
        self.chat.run(None)
        return self.paid


@pytest.fixture(autouse=True)
def team(database, policy, monkeypatch):
    policy(TEAM)
    monkeypatch.setenv("SIGNOFF_AUTH", "tokens")


def test_a_quorum_counts_distinct_people():
    case = Case(amount=2000)
    assert case.decide(FAY, APPROVE) == "pending"
    for again in (APPROVE, edit("pay", amount="2000")):
        with pytest.raises(Conflict):
            case.decide(FAY, again)
    assert case.effects() == []
    assert case.decide(FINN, "yes") == "approved"
    assert case.effects() == [("ann", 2000)]


def test_one_rejection_ends_a_quorum():
    case = Case(amount=2000)
    case.decide(FAY, APPROVE)
    assert (case.decide(FINN, REJECT), case.effects()) == ("rejected", [])


def test_an_edit_drops_earlier_approvals_and_keeps_the_stored_rule():
    case = Case(amount=2000)
    case.decide(FAY, APPROVE)
    assert case.decide(FINN, edit("pay", amount=5)) == "pending"
    with pytest.raises(Conflict):
        case.decide(FAY, {**APPROVE, "revision": 1})
    assert case.decide(RITA, APPROVE) == "pending"
    assert case.effects() == []
    assert case.decide(FAY, {**APPROVE, "revision": 2}) == "approved"
    assert case.effects() == [("ann", 5)]


def test_an_edit_into_a_stronger_rule_needs_that_rules_people():
    case = Case(amount=5)
    assert case.decide(RITA, edit("pay", amount=2000)) == "pending"
    assert [case.decide(person, APPROVE) for person in (ROB, FAY, FINN)] == ["pending", "pending", "approved"]


def test_confirm_with_a_quorum_shows_everyone_the_final_call():
    case = Case(to="twice")
    assert [case.decide(person, APPROVE) for person in (RITA, ROB, RITA, ROB)] == ["pending"] * 3 + [
        "approved"
    ]


def test_the_wrong_person_is_refused_and_that_is_on_the_record():
    case = Case(amount=2000)
    for person, refusal in [(RITA, NotFound), (ADMIN, Forbidden), (Person("local", ("finance",)), Forbidden)]:
        with pytest.raises(refusal):
            case.decide(person, APPROVE)
    events = listing.list_events(case.ledger.db, ADMIN, request_id=case.id).items
    assert [(e["event"], e["actor"]) for e in events[1:]] == [
        ("refused", n) for n in ("rita", "root", "local")
    ]


def test_escalation_lets_more_roles_decide_and_see_from_then_on():
    case = Case(to="late")
    case.chat.advance(hours=1)
    assert listing.list_requests(case.ledger.db, MAX).items == []
    assert (case.ledger.sweep(), case.ledger.sweep()) == (1, 0)
    assert [request.id for request in listing.list_requests(case.ledger.db, MAX).items] == [case.id]
    assert case.decide(MAX, APPROVE) == "approved"


def test_a_decision_after_the_deadline_gets_409_before_any_sweep():
    case = Case(to="soon")
    case.chat.advance(hours=1)
    with pytest.raises(Conflict, match="expired"):
        case.decide(RITA, APPROVE)
    case.ledger.sweep()
    assert (case.ledger.get(case.id, RITA).status, case.effects()) == ("expired", [])


def test_of_many_racing_reviewers_one_wins_and_of_many_racing_workers_one_runs():
    case = Case()

    def attempt(number):
        try:
            return case.decide(Person(f"r{number}", ("reviewer",)), edit("pay", amount=100 + number))
        except Conflict:
            return None

    with ThreadPoolExecutor(8) as pool:
        [winner] = [number for number, status in enumerate(pool.map(attempt, range(8))) if status]
        list(pool.map(lambda _: case.effects(), range(8)))
    assert case.paid == [("ann", 100 + winner)]


def lapsed():
    """An approved call whose worker, `dead`, claimed it and fell silent."""
    case = Case()
    case.decide(RITA, APPROVE)
    case.ledger.start(case.id, claim(case.ledger.find(case.id), "dead"))
    case.chat.advance(seconds=12)
    case.ledger.sweep()
    return case


def test_a_lapsed_claim_is_unknown_and_does_not_run_again():
    case = lapsed()
    assert (case.effects(), case.ledger.get(case.id, RITA).status) == ([], "unknown")


def test_a_late_result_replaces_unknown_but_not_what_a_person_settled():
    open_, settled = lapsed(), lapsed()
    settled.ledger.settle(settled.id, RITA, happened=False)
    assert open_.ledger.finish(open_.id, "dead", Outcome("finish")).status == "done"
    assert settled.ledger.finish(settled.id, "dead", Outcome("finish", "Paid.")).status == "failed"
    late = listing.list_events(settled.ledger.db, RITA, request_id=settled.id).items[-1]
    assert (late["event"], late["data"]) == ("reported", {"outcome": "done", "result": "Paid."})


def test_a_request_that_the_accounts_can_never_satisfy_says_so():
    case = Case(amount=2000)

    def warning():
        return view(case.ledger.get(case.id, ADMIN), ADMIN, case.chat.signoff.people.everyone())["warning"]

    case.chat.signoff.accounts.add("fay", ["finance"])
    assert "needs 2 with the role finance" in warning()
    case.chat.signoff.accounts.add("Finn ", ["Finance"])
    assert warning() is None


def test_each_person_lists_what_they_made_or_may_decide():
    small, large = Case(), Case(amount=2000)
    sees = {RITA: [small.id], FAY: [large.id], STRANGER: [], Person("local"): [large.id, small.id]}
    for person, ids in {**sees, ADMIN: [large.id, small.id]}.items():
        db = small.ledger.db
        assert [request.id for request in listing.list_requests(db, person).items] == ids
        assert {event["request_id"] for event in listing.list_events(db, person).items} == set(ids)
        for filters in (
            {"id_prefix": large.id[:12]},
            {"thread_id": large.chat.config["configurable"]["thread_id"]},
        ):
            assert len(listing.list_requests(db, person, **filters).items) == (large.id in ids)


def test_the_trail_holds_what_was_shown_what_ran_and_who_said_why():
    case = Case()
    with pytest.raises(Invalid):
        case.decide(RITA, "ok")
    case.decide(RITA, {**edit("pay", amount=7), "message": "少一点\0"})
    case.effects()
    events = {event["event"]: event for event in listing.list_events(case.ledger.db, RITA).items}
    assert list(events) == ["opened", "refused", "decided", "approved", "running", "done"]
    assert (events["opened"]["data"]["args"]["amount"], events["opened"]["data"]["rule"]) == (
        10,
        "the default",
    )
    assert (events["decided"]["actor"], events["decided"]["data"]["message"]) == ("rita", "少一点\0")
    assert events["running"]["data"]["args"]["amount"] == 7
    assert events["done"]["data"]["result"] == "Paid 7 to ann."
    assert audit.verify(case.ledger.db) == audit.Verification(7, events["done"]["hash"])


def test_an_allowed_call_is_on_the_trail_but_not_in_the_queue(policy):
    policy('default = "allow"')
    chat = Chat()
    chat.say("lookup_user user_id=u-1")
    assert listing.list_requests(chat.ledger.db, ADMIN).items == []
    assert [e["event"] for e in listing.list_events(chat.ledger.db, ADMIN).items] == [
        "opened",
        "running",
        "done",
    ]
