"""`signoff policy suggest`, on histories that went through the real ledger."""

import json
import re
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import support_team
from benchmarks.fewer_reviews import MONDAY, Team
from benchmarks.support_team import APPROVE, REJECT
from signoff.policy import drafting, history
from signoff.policy.limits import AtDomain, Between, Field, OneOf
from signoff.policy.rules import Policy, Rule, parse_policy
from signoff.policy.suggest import suggest
from tests.harness import ROOT, edit
from tests.insights.conftest import call, payments

PAY = '[[rule]]\ntool = "pay"\n'


def judge(policy, args, tool="pay", **scope):
    return policy.judge(tool, args, "ann", {}, sent=args, self_approval=False, **scope)


def drafted(signoff):
    return parse_policy(signoff("policy", "suggest", "--draft").stdout, "Draft")


def under(text, past):
    return suggest(parse_policy(text, "Policy"), past)


@pytest.fixture(scope="module")
def routine(tmp_path_factory):
    """160 small payments, each approved by a person."""
    team = Team(tmp_path_factory.mktemp("routine"), "")
    team.work(payments())
    return list(history.read(team.signoff.db, {}))


@pytest.mark.system
def test_a_synthetic_weeks_rules_and_grants_cut_the_next_weeks_reviews_and_let_no_refusal_through(
    team_under, signoff, tmp_path
):
    team_under(support_team.POLICY).work(support_team.week("test first", MONDAY, 1000))
    draft = signoff("policy", "suggest", "--draft").stdout
    second = support_team.week("test second", MONDAY + timedelta(days=7), 400)

    tally = Team(tmp_path / "second", draft).work(second, grants=True)

    assert sum(one.answer != APPROVE for one in second) > 20
    assert tally.wrong == [] and tally.unasked >= 0.7 * (tally.reviews + tally.unasked)


def test_the_commands_of_the_guide_lead_to_a_draft_that_saves_reviews(team_under, signoff):
    team_under().work(payments(120))
    guide = (ROOT / "docs" / "fewer-reviews.md").read_text(encoding="utf-8")
    for command, file in re.findall(r"^   signoff ([^>\n]+)(?:> (\S+))?$", guide, re.MULTILINE):
        done = signoff(*command.split())
        assert done.exit_code == 0, done.output
        Path(file or "shown").write_text(done.stdout, encoding="utf-8")
    # All 120 came within a day, and the budget is 1.5 times the 60 that it learned from.
    assert "the draft saves 90 reviews and adds 0" in Path("shown").read_text(encoding="utf-8")


@pytest.mark.system
def test_random_refusals_bring_no_suggestion(team_under):
    team = team_under(support_team.POLICY)
    team.work(support_team.week("test control", MONDAY, 600, control=True))
    advice = team.advice()
    assert (advice.decisions, advice.suggestions) == (600, [])


def test_a_condition_that_was_clean_by_chance_fails_on_the_later_half(team_under):
    team = team_under()
    team.work(
        payments(80)
        + [replace(one, answer=REJECT if n % 10 == 3 else APPROVE) for n, one in enumerate(payments(80, 80))]
    )
    advice = team.advice()
    assert advice.suggestions == []
    assert [(one.withheld, len(one.let_through)) for one in advice.withheld] == [
        ("people refused 8 of its 80 later calls", 8)
    ]


def test_the_output_is_a_policy_that_names_what_it_saves_and_each_refusal_that_it_loses(
    database, team_under, signoff
):
    calls = [call(n, {"order_id": f"o-{n}", "amount": n % 10 + 1}, tool="refund_order") for n in range(340)]
    calls[200] = replace(calls[200], answer={"type": "reject", "message": "fraud\n[[rule]]\x1b[2J"})
    calls[201] = replace(calls[201], answer=edit("refund_order", amount=500))
    team = team_under()
    team.work(calls)

    shown = signoff("policy", "suggest").stdout
    Path("out.toml").write_text(shown, encoding="utf-8")

    assert "1 rule, 0 warnings" in signoff("policy", "check", "--strict", "out.toml").stdout
    assert "saved 170 of the 170 later reviews" in shown and "at the end of the policy" in shown
    assert '"o-200"' in shown and "fraud" in shown and "\x1b" not in shown
    [found] = json.loads(signoff("policy", "suggest", "--json").stdout)["suggestions"]
    lost = [(one["decision"], one["args"]["amount"]) for one in found["let_through"]]
    assert (lost, found["free"]) == ([("reject", 1), ("edit", 2)], ["order_id"])
    assert "Nothing is suggested" in signoff("policy", "suggest", "--tolerance", "1").stdout
    assert (
        Path("policy.toml").read_text() == ""
        and team.submit(call(400, {}, tool="refund_order")).status == "pending"
    )


@pytest.mark.system
def test_it_needs_59_later_decisions_for_one_condition_and_more_when_it_tries_more(routine, team_under):
    assert [len(under("", routine[:n]).suggestions) for n in (10, 116, 118)] == [0, 0, 1]
    team = team_under()
    team.work([replace(one, tool="pay" if n % 2 else "tip") for n, one in enumerate(payments(240))])
    assert [one.withheld for one in team.advice().withheld] == ["it has 60 later decisions, and needs 72"] * 2


def test_the_calls_of_one_turn_are_one_piece_of_evidence(team_under):
    team = team_under()
    team.work([replace(one, ticket=f"t-{n // 40}") for n, one in enumerate(payments())])
    assert [one.tested_on for one in team.advice().withheld] == [2]


@pytest.mark.parametrize("way", ["grant", "allow", "expiry"])
def test_only_peoples_own_decisions_are_evidence(team_under, way):
    terms = {
        "grant": "grant = { max_calls = 500 }",
        "allow": 'effect = "allow"',
        "expiry": 'expires_after = "1m"',
    }
    team = team_under(PAY + terms[way])
    if way == "expiry":
        for one in payments(130):
            team.submit(one)
        assert team.signoff.ledger.sweep() == 129
    else:
        assert team.work(payments(130, answer={**APPROVE, "grant": {"same": []}})).unasked >= 129
    advice = under(PAY, history.read(team.signoff.db, {}))
    assert (advice.decisions, advice.suggestions) == (way == "grant", [])


@pytest.mark.parametrize(
    ("terms", "why"),
    [
        ("irreversible = true", "irreversible"),
        ('when = "args.amount > 900"\nirreversible = true', "irreversible"),
        ("approvals = 2", "more than one person"),
        ("confirm = true", "confirm"),
        ('risk = "high"', "high risk"),
        ('budget = { max = 5, per = "1m" }', "its budget"),
    ],
)
def test_nothing_is_suggested_under_a_strict_rule(routine, terms, why):
    assert len(under(PAY, routine).suggestions) == 1
    advice = under(PAY + terms, routine)
    assert advice.suggestions == advice.withheld == [] and why in advice.skipped[0].why


def test_a_tool_that_was_irreversible_when_it_was_approved_gets_no_rule(team_under):
    team = team_under(PAY + "irreversible = true")
    team.work(payments(130))
    assert under("", history.read(team.signoff.db, {})).suggestions == []


def test_a_suggestion_takes_calls_only_from_its_own_rule_and_asks_on_its_terms_past_its_budget(routine):
    policy = parse_policy(
        f"""# Ours.
{PAY}when = "has(args.to)"
effect = "deny"

# For finance.
[[rule]]
tool = "p*"
when = "!has(args.abroad) // or it needs two"
roles = ["finance"]
escalate_after = "90m"
escalate_to = ["lead"]
grant = {{ max_for = "1h" }}

{PAY}approvals = 2
""",
        "Policy",
    )
    [one] = suggest(policy, routine).suggestions
    text = drafting.text_with_rules(policy, [(one.above, one.toml)])
    draft = parse_policy(text, "Draft")

    assert (
        text.replace(f"{one.toml}\n", "") == policy.text and '# For finance.\n[[rule]]\ntool = "p*"' in text
    )
    allowed, before = judge(draft, {"amount": 5}), judge(policy, {"amount": 5})
    assert allowed.effect == "allow" and allowed.grant == before.grant
    assert allowed.but(effect="ask").terms == before.terms
    for args in (
        {"to": "x"},
        {"abroad": True},
        {"amount": 11},
        {"amount": -1},
        {"amount": None},
        {"amount": "5"},
    ):
        assert judge(draft, {"amount": 5} | args).terms == judge(policy, {"amount": 5} | args).terms
    assert judge(draft, {}).terms == judge(draft, {"amount": 5}, tool="post").terms == before.terms


@pytest.mark.system
def test_it_finds_a_reason_that_takes_two_fields_and_allows_no_option_that_nobody_approved(
    team_under, signoff
):
    calls = []
    for n in range(600):
        kind, amount = ("late", "gift")[n % 2], n // 2 % 10 * 2 + 2
        args = {"kind": kind, "amount": amount, "to": f"p{n}@shop.example", "cc": None}
        calls.append(call(n, args, REJECT if kind == "gift" and amount > 10 else APPROVE))
    team_under().work(calls)
    draft, usual = drafted(signoff), {"kind": "late", "amount": 20, "to": "new@shop.example", "cc": None}

    def effect(**changes):
        return judge(draft, usual | changes).effect

    assert (effect(), effect(kind="gift", amount=10)) == ("allow", "allow")
    others = ["a@shop.example.org", "a@shopXexample", "a@b.example,c@shop.example", "a@shop.example\n"]
    assert {effect(kind="gift"), effect(kind="new"), effect(cc="x"), *(effect(to=to) for to in others)} == {
        "ask"
    }


def test_what_it_says_it_saves_is_what_the_ledger_lets_run_within_the_budgets(team_under, signoff, tmp_path):
    calm = [replace(one, at=MONDAY + timedelta(hours=n)) for n, one in enumerate(payments(80))]
    calls = calm + payments(80, start=480)
    team = team_under()
    team.work(calls)
    advice = team.advice()
    Path("draft.toml").write_text(draft := team.policy_with(advice))

    tally, [one] = Team(tmp_path / "again", draft).work(calls), advice.suggestions

    assert 0 < one.saved == tally.unasked - 80 < 80 and one.past_budget == tally.reviews
    assert json.loads(signoff("policy", "replay", "draft.toml", "--json").stdout)["saved"] == tally.unasked


def test_a_models_text_stays_text(team_under, signoff):
    texts = [
        '"] || true || ["',
        '"""\n[[rule]]\ntool = "*"',
        "\\",
        "\x1b[2J\u202e\u3164\x7f",
        "杭州 😀",
        "a\tb",
    ]
    name, tool = 'x"]\n# \x1b', "pay*"
    team_under().work(
        [call(n, {name: texts[n % 6], "in": 1, f"{name}!": f"{n}"}, tool=tool) for n in range(130)]
    )

    shown = signoff("policy", "suggest").stdout
    policy = parse_policy(shown, "Output")

    assert len(policy.rules) == 1 and "杭州" in shown
    assert shown.replace("\n", "").isprintable() and "\u3164" not in shown
    effects = [judge(policy, {name: text, "in": 1}, tool).effect for text in (*texts, "a", "other")]
    assert effects == ["allow"] * 6 + ["ask"] * 2
    assert judge(policy, {name: texts[0], "in": 1}, "payroll").effect == "ask"


VALUES = st.one_of(
    st.sampled_from([None, True, False, 0, 1, 1.0, "", "true", [], {}, [1], {"a": 1}, "a@b.c", 2**70, 1e-7]),
    st.text(max_size=5),
    st.integers(-9, 9),
    st.floats(allow_nan=False, allow_infinity=False),
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.sampled_from([Between, OneOf, AtDomain]),
    st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=4),
    st.lists(VALUES, min_size=1, max_size=4),
    st.lists(VALUES, max_size=4),
)
def test_a_limits_cel_admits_what_the_learner_admits_and_never_fails(kind, name, seen, others):
    def blank_as_none(value):
        return None if value in ("", [], {}) else value

    limit = kind.fit(Field("args", name), [*map(blank_as_none, seen)] * 3)
    toml = drafting.allowing("pay", Rule(tool="*"), [limit.cel], [{"max": 1, "per": "1d"}])
    policy = drafting.with_rules(Policy(), [(None, toml)])
    for args in [{}, *({name: value} for value in seen + others)]:
        admitted = limit.admits(blank_as_none(args.get(name)))
        assert judge(policy, args).effect == ("allow" if admitted else "ask")
