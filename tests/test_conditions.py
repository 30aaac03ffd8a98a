"""What a `when` means, on calls that pass the gate."""

import json
from decimal import Decimal

import pytest
from langchain_core.tools import tool
from pydantic import BaseModel

from tests.inprocess import Chat
from tests.scripted import call


class Line(BaseModel):
    note: str | None = None


@tool
def order(
    to: str = "Ann@Example.com",
    amount: Decimal = Decimal("12.50"),
    count: int = 1200,
    cc: str | None = None,
    tags: tuple[str, ...] = (),
    lines: tuple[Line, ...] = (),
) -> str:
    """Order."""
    return "ran"


@pytest.fixture
def outcome(policy):
    """`ran` if the condition holds. Otherwise the denial, which says if it failed to evaluate."""

    def run(when, **args):
        policy(f'default = "deny"\n[[rule]]\ntool = "order"\neffect = "allow"\nwhen = {json.dumps(when)}')
        chat = Chat([call("order", **args)], tools=[order])
        chat.say()
        return chat.results[0]

    return run


@pytest.mark.parametrize(
    ("when", "args"),
    [
        ("!has(args.cc) && args.cc == null && !('cc' in args) && args['cc'] == null", {}),
        ("has(args.cc) && 'cc' in args", {"cc": ""}),
        ("has(args.cc) && args.cc == null", {"cc": None}),
        ("!has(args.tags) && !('a' in args.tags) && size(args.tags) == 0", {}),
        ("has(args.count) && args.count > 1000", {}),  # the tool gets that default, so a guard lets it by
        ("!has(args.lines[0].note) && has(args.lines[1].note)", {"lines": [{}, {"note": "a"}]}),
        ("args.lines.exists_one(line, has(line.note))", {"lines": [{}, {"note": "a"}]}),
        ("args.lines.all(line, has(line.note))", {}),
        ("args.to.lowerAscii().split('@')[1] == 'example.com'", {}),
        ("args.amount * 2 == 25 && 1 + args.amount - 1 > 12 && args.amount / 5 == 2.5", {}),
        ("args.amount % 5 == 2.5 && args.count * 0.5 == 600 && args.count / 7 == 171", {}),
        ("size(args.to) == 2 && size('退款') == 2", {"to": "退款"}),
        (r"!args.to.matches('\\w+') && args.to.matches('^\\p{Han}+$')", {"to": "退款"}),
        ("args.count > 1000.0 && args.amount > 12 && args.count == 1200.0 && args.count in [1200.0]", {}),
        ("double(args.count) > 1000 && size(args.to) < 99.5 && double(args.count) in [1200]", {}),
        ("requester != null && type(args.count) == int && (args.count > 1 ? 1 : 0.5) == 1", {}),
        ("args.count > 1000 && args.count != 18446744073709551614u", {"count": 2**64 - 1}),
        ("args.missing > 1 || true", {}),
        ("args.to.endsWith('@evil.test') && size(args.to) == 24", {"to": "a@example.com\0@evil.test"}),
    ],
)
def test_a_condition_holds_and_its_opposite_does_not(outcome, when, args):
    assert outcome(when, **args) == "ran"
    assert "denies it: the default" in outcome(f"!({when})", **args)


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("args.tags.all(tag, tag == 'a')", "Iteration budget exceeded"),
        ("args.amount / 0 > 1", "division by zero"),
        ("args.other == 1", 'Key not found in map : "other"'),
    ],
)
def test_a_condition_that_fails_denies_with_the_cause(outcome, when, cause):
    denial = outcome(when, tags=["a"] * 10_001)
    assert "failed to evaluate" in denial and cause in denial
