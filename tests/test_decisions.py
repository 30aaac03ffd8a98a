"""Every spelling of an answer, through to its effect."""

import jsonschema
import pytest

from signoff.core.request import LOCAL
from signoff.errors import Conflict, Invalid
from signoff.ledger.ledger import Answer
from tests.harness import APPROVE, edit
from tests.inprocess import Chat, payments
from tests.scripted import call

SHOWN = {"action": "pay", "args": {"to": "ann", "amount": "100"}}
UNCHANGED, CHANGED, NOTHING = [("ann", 100)], [("ann", 7)], []

SPELLINGS = [
    *((yes, UNCHANGED, "approve") for yes in (True, "approve", " YES ", APPROVE, {"action": "Approve"})),
    *((no, NOTHING, "reject") for no in (False, "reject", "Deny", " no", {"type": "reject"})),
    ({"action": "approve", "arguments": {"amount": "100"}}, UNCHANGED, "approve"),
    ({"action": "approve", "arguments": {"amount": 7}}, CHANGED, "edit"),
    ({"action": "edit", "arguments": {"amount": "7"}}, CHANGED, "edit"),
    ({"action": "approve", "amount": 7}, CHANGED, "edit"),
    ({"action": "reject", "reason": "No"}, NOTHING, "reject"),
    ({"approved": True, "approver": "the boss"}, UNCHANGED, "approve"),
    ({"approved": True, "modifications": {"amount": 7}}, CHANGED, "edit"),
    ({"approved": True, "modified_args": {"amount": 7}}, CHANGED, "edit"),
    ({"approved": False, "reason": "No", "modifications": {"amount": 7}}, NOTHING, "reject"),
    ({"decisions": [APPROVE]}, UNCHANGED, "approve"),
    ({"decisions": [{**edit("pay", to="ann", amount="7"), "editedAction": {}}]}, CHANGED, "edit"),
    ([{"type": "accept", "args": SHOWN}], UNCHANGED, "approve"),
    ([{"type": "accept", "args": None}], UNCHANGED, "approve"),
    ([{"type": "edit", "args": {"action": "pay", "args": {"amount": "7"}}}], CHANGED, "edit"),
    ([{"type": "response", "args": "Later"}], NOTHING, "respond"),
    ([{"type": "ignore", "args": None}], NOTHING, "reject"),
]

UNCLEAR = [
    *("ok", "", "true", 1, 0, None, {}, [], [True], {"approved": "false"}, {"approved": 1}),
    {"type": "accept"},
    {"type": ["approve"]},
    {"type": "edit"},
    {"type": "respond"},
    {"type": "reject", "message": {"a": 1}},
    {"type": "approve", "amount": 7},
    {"type": "approve", "approved": False},
    {"type": "approve", "revision": "1"},
    {"type": "approve", "edited_action": {"name": "pay", "args": {"amount": 7}}},
    {"action": "approve", "colour": "red"},
    {"action": "edit"},
    {"approved": True, "modifications": {"amount": 1}, "modified_args": {"amount": 2}},
    {"decisions": []},
    {"decisions": [APPROVE, APPROVE]},
    [{"type": "accept", "args": {"action": "pay", "args": {"amount": 7}}}],
    edit("delete_user", user_id="u-1"),
    edit("pay", colour="red"),
    edit("pay", amount="many"),
    edit("pay", amount=float("nan")),
]


@pytest.fixture
def paused():
    paid, pay = payments()
    chat = Chat([call("pay", to="ann", amount=100)], tools=[pay])
    return chat, chat.say()[0], paid


@pytest.mark.parametrize(("answer", "effect", "means"), SPELLINGS, ids=str)
def test_each_spelling_means_one_of_the_four_decisions(paused, answer, effect, means):
    chat, pending, paid = paused
    assert chat.resume({pending.id: answer}) == []
    assert paid == effect
    assert [(vote.by, vote.type) for vote in chat.request(pending).review.votes] == [("local", means)]


def test_anything_unclear_is_refused_and_changes_nothing(paused):
    chat, pending, _ = paused
    before = chat.request(pending)
    for answer in UNCLEAR:
        with pytest.raises(Invalid):
            chat.ledger.decide(LOCAL, [Answer(before.id, answer)], "test")
    with pytest.raises(Conflict):
        chat.ledger.decide(LOCAL, [Answer(before.id, {**APPROVE, "revision": 2})], "test")
    assert chat.request(pending) == before


def test_the_response_schema_takes_the_four_decisions_and_no_other(paused):
    schema = paused[1].response_schema
    for answer in (APPROVE, edit("pay", amount=7), {"type": "respond", "message": "Later"}):
        jsonschema.validate(answer, schema)
    for answer in ({"type": "maybe"}, edit("other"), edit("pay", amount="many")):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(answer, schema)


@pytest.mark.parametrize(
    ("question", "wrong", "right", "result"),
    [
        ("", [7, " ", APPROVE], "no", "no"),
        ("answer_type=number minimum=0 maximum=9", ["ten", 10, -1, True, "NaN"], "0", "0"),
        ("answer_type=boolean", ["maybe", 1], " No ", "false"),
        (
            "answer_type=choice choices=红,Green",
            ["blue", 0],
            {"type": "respond", "message": "green"},
            "Green",
        ),
    ],
)
def test_a_wrong_answer_leaves_a_question_open_and_says_why(question, wrong, right, result):
    chat = Chat()
    [pending] = chat.say(f"ask_human question=Which? {question}")
    assert (pending.value["type"], pending.value["question"]) == ("question", "Which?")
    for answer in wrong:
        [pending] = chat.resume({pending.id: answer})
        assert pending.value["error"]
    assert chat.resume({pending.id: right}) == []
    assert (chat.results, chat.request(pending).status) == ([result], "answered")
