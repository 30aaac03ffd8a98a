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
from signoff.policy.limits import AtDomain, AtHost, Between, Command, Except, Field, Inside, OneOf, Query
from signoff.policy.lint import find_warnings
from signoff.policy.rules import Policy, Rule, parse_policy
from signoff.policy.suggest import suggest
from tests.harness import edit
from tests.insights.conftest import call, payments
from tests.own_tools.pages import blocks

PAY = '[[rule]]\ntool = "pay"\n'


def judge(policy, args, tool="pay", **scope):
    return policy.judge(tool, args, "ann", {}, sent=args, self_approval=False, **scope)


def drafted(signoff):
    return parse_policy(signoff("policy", "suggest", "--draft").stdout, "Draft")


def under(text, past):
    return suggest(parse_policy(text, "Policy"), past)


def effects(advice, calls, **scope):
    draft = drafting.with_rules(Policy(), [(one.above, one.toml) for one in advice.suggestions])
    return [judge(draft, args, **scope).effect for args in calls]


def changed(past, tool="pay", *, n, args=None, refused=False, agent=""):
    """Call `n` of a long history, made from an approved one, since the ledger would take seconds."""
    request, args = past.request, args or past.args
    votes = tuple(vote.but(type="reject") if refused else vote for vote in request.review.votes)
    request = request.but(
        id=f"r-{n}",
        created_at=MONDAY + timedelta(minutes=10 * n),
        call=request.call.but(name=tool, sent=args, args=args, policy_args=args),
        review=request.review.but(votes=votes),
        origin=request.origin.but(turn=f"t-{n}", graph=agent),
    )
    return replace(past, request=request, args=args)


@pytest.fixture(scope="module")
def routine(tmp_path_factory):
    """160 small payments, each approved by a person."""
    team = Team(tmp_path_factory.mktemp("routine"), "")
    team.work(payments())
    return list(history.read(team.signoff.db, {}))


@pytest.mark.system
def test_a_synthetic_week_with_slips_cuts_the_next_weeks_reviews_and_lets_no_refusal_through(
    team_under, signoff, tmp_path
):
    first = support_team.with_slips(support_team.week("test first", MONDAY, 1000), "test slips", 0.02)
    team_under(support_team.POLICY).work(first)
    draft = signoff("policy", "suggest", "--draft").stdout
    second = support_team.week("test second", MONDAY + timedelta(days=7), 400)

    tally = Team(tmp_path / "second", draft).work(second)

    assert sum(one.answer != APPROVE for one in second) > 20
    assert tally.wrong == [] and tally.unasked >= 0.7 * (tally.reviews + tally.unasked)


def test_the_commands_of_the_guide_lead_to_a_draft_that_saves_reviews(team_under, signoff):
    team_under().work(payments(120))
    guide = "".join(blocks("policy.md", "sh", "Ask less over time"))
    for command, file in re.findall(r"^signoff ([^>\n]+)(?:> (\S+))?$", guide, re.MULTILINE):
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


def test_one_condition_needs_59_later_decisions(routine):
    assert [len(under("", routine[:n]).suggestions) for n in (10, 116, 118)] == [0, 0, 1]


def test_rules_share_their_evidence_but_none_hides_its_refusals_behind_another(routine):
    def withheld(refused_tips):
        calls = [
            changed(one, "tip", n=n, refused=n in refused_tips) if n % 4 == 0 else changed(one, n=n)
            for n, one in enumerate(routine * 3)
        ]
        advice = under("", calls)
        assert [one.alone for one in advice.suggestions if one.tool == "tip"] in ([], [False])
        return [(one.tool, one.withheld) for one in advice.withheld]

    assert withheld([300]) == []
    assert withheld([244, 288, 332, 376]) == [("tip", "people refused 4 of its 60 later calls")]


def test_slips_in_the_earlier_half_are_listed_and_a_region_of_refusals_is_left_out(routine):
    slips = (11, 153, 305, 442)
    calls = [
        changed(one, n=n, args={"amount": n * 37 % 100}, refused=(n * 37 % 100 >= 90) != (n in (*slips, 70)))
        for n, one in enumerate(routine * 4)
    ]
    assert calls[70].approved and calls[70].args == {"amount": 90}

    advice = under("", calls)

    assert [call.id for call in advice.suggestions[0].let_through] == [f"r-{n}" for n in slips]
    assert effects(advice, [{"amount": n} for n in (0, 50, 89, 90, 95)]) == ["allow"] * 3 + ["ask"] * 2


def test_one_wrong_approval_at_the_edge_does_not_widen_a_rule(routine):
    amounts = {5: 70, 9: 80, 33: 90}  # 70 was approved by a slip
    calls = [
        changed(one, n=n, args={"amount": amounts.get(n, n % 10)}, refused=n in (9, 33))
        for n, one in enumerate(routine)
    ]
    assert effects(under("", calls), [{"amount": 9}, {"amount": 70}]) == ["allow", "ask"]


@pytest.mark.parametrize(
    ("region", "caller"),
    [
        ({"amount": 5}, {}),
        ({"kind": "gift", "amount": 9}, {}),
        ({"customer": "c-13"}, {}),
        ({}, {"agent": "new"}),
    ],
    ids=["a band", "two fields", "an id", "an agent"],
)
def test_refusals_that_gather_only_later_and_within_the_tolerance_are_left_out_too(routine, region, caller):
    def args(n):
        kind = "gift" if n % 3 else "late"
        return {"amount": (1, 2, 8, 9, 3)[n % 5] - (kind == "gift"), "kind": kind, "customer": f"c-x{n}"}

    calls = [
        changed(one, n=n, args=args(n) | (region if bad else {}), refused=bad, **(caller if bad else {}))
        for n, one in enumerate(routine * 4)
        for bad in [n in (350, 401, 452, 503, 554, 605)]
    ]
    advice = under("", calls)

    assert [one.let_through for one in advice.suggestions] == [[]]
    assert effects(advice, [past.args for past in calls if past.refusal], **caller) == ["ask"] * 6
    assert effects(advice, [args(n) for n in range(15)]).count("allow") >= 8


def test_a_rule_is_withheld_when_its_latest_calls_were_refused(routine):
    calls = [changed(one, n=n, refused=n >= 635) for n, one in enumerate(routine * 4)]
    assert [one.withheld for one in under("", calls).withheld] == ["people refused 5 of its last 20 calls"]


@pytest.mark.parametrize(
    ("name", "approved", "function", "allowed", "asked"),
    [
        (
            "path",
            ["/app/src/m{n}.py", "/app/docs/{n}/index.md"],
            "inside(",
            ["/app/src/new/x.py", "/app/docs/a.md"],
            ["/app/.env", "/app/src/../.env", "/app/src2/x.py", "app/src/x.py"],
        ),
        (
            "link",
            ["https://docs.example/{n}", "https://api.example/?q={n}"],
            "host(",
            ["https://DOCS.example/new"],
            ["https://docs.example@evil.example/", "https://docs.example.org/"],
        ),
        (
            "to",
            ["p{n}@shop.example"],
            "domains(",
            ["New <new@SHOP.example>", ["a@shop.example", "b@shop.example"]],
            ["a@shop.example, b@else.example", "a@shop.example.org", "nobody"],
        ),
        (
            "command",
            ["ls dir{n}", "grep -n x{n} a.py | head", "npm test", "rm old{n}"],
            "shell(",
            ["ls -la && grep a b", "npm test"],
            ["ls && rm x", "ls > x", "npm test; rm x", "cat .env", "rm new", "ls $(rm x)"],
        ),
        (
            "query",
            ["SELECT * FROM orders WHERE id = {n}", "SELECT name FROM items LIMIT {n}"],
            "sql(",
            ["select count(*) from orders join items using (id)"],
            ["WITH x AS (DELETE FROM orders RETURNING id) SELECT * FROM x", "SELECT * FROM salaries"],
        ),
    ],
)
def test_it_bounds_an_argument_by_what_it_means(routine, name, approved, function, allowed, asked):
    values = [approved[n % len(approved)].format(n=n) for n in range(160)]
    advice = under("", [changed(one, n=n, args={name: values[n]}) for n, one in enumerate(routine)])

    [one] = advice.suggestions
    assert function in one.toml and find_warnings(parse_policy(one.toml, "Rule"), {"pay": {name: {}}}) == []
    expected = ["allow"] * len(allowed) + ["ask"] * len(asked)
    assert effects(advice, [{name: value} for value in allowed + asked]) == expected


def test_a_rule_that_policy_check_would_warn_of_is_withheld(routine):
    advice = under(PAY + 'when = "args.amount / 100 < 5"', routine)
    assert advice.suggestions == [] and "policy check would warn" in advice.withheld[0].withheld


def test_what_people_approve_of_one_agent_allows_no_other_agents_call(routine):
    calls = [changed(one, n=n, agent="billing" if n % 10 else "shop") for n, one in enumerate(routine * 2)]
    advice = under("", calls)
    assert [one.agent for one in advice.suggestions] == ["billing"]
    allowed = [effects(advice, [{"amount": 5}], agent=agent) for agent in ("billing", "shop", "new")]
    assert allowed == [["allow"], ["ask"], ["ask"]]


def test_a_rule_has_a_name_of_its_own_and_keeps_the_agent_the_delay_and_the_shared_budget(routine):
    policy = parse_policy(
        '[budget.all]\nmax = 100\nper = "7d"\n'
        f'{PAY}name = "ROUTINE pay"\nagent = "bill*"\ndelay = "90s"\nbudget = "all"\n',
        "Policy",
    )
    calls = [changed(one, n=n, agent="billing") for n, one in enumerate(routine)]
    [one] = suggest(policy, calls).suggestions
    draft = parse_policy(drafting.text_with_rules(policy, [(one.above, one.toml)]), "Draft")

    allowed, before = (judge(p, {"amount": 5}, agent="billing") for p in (draft, policy))
    assert (allowed.rule, allowed.effect, allowed.delay) == ("Routine pay (2)", "allow", 90)
    assert before.charges[0] in allowed.charges and (one.saved, one.past_budget) == (20, 60)
    assert judge(draft, {"amount": 5}, agent="support").effect == "ask"


def test_observed_calls_give_no_rule_but_a_replay_says_what_enforcing_would_take(team_under, signoff):
    team_under('mode = "observe"').work(payments(150))
    shown = signoff("policy", "suggest").stdout
    assert "leaves out 150 observed calls" in shown and "[[rule]]" not in shown

    rules = f'{PAY}when = "args.amount > 9"\neffect = "deny"\n{PAY}when = "args.amount < 7"\neffect = "allow"'
    Path("draft.toml").write_text(rules)
    found = json.loads(signoff("policy", "replay", "draft.toml", "--json").stdout)
    assert (found["added"], found["observed"]) == (
        45,
        {"allow": 90, "ask": 45, "deny": 15, "busiest_day": 42},
    )
    assert [(one["was"], one["now"], one["calls"]) for one in found["changes"]] == [
        ("observed ask", "allow", 90),
        ("observed ask", "ask", 45),
        ("observed ask", "deny", 15),
    ]
    Path("draft.toml").write_text(f'mode = "observe"\n{rules}')
    shown = signoff("policy", "replay", "draft.toml").stdout
    assert "adds 0" in shown and "Of 150 observed calls, it would run 90, deny 15 and ask about 45" in shown
    Path("draft.toml").write_text(
        f'mode = "observe"\n{PAY}effect = "allow"\nbudget = {{ max = 100, per = "365d" }}'
    )
    assert "it would run 100, deny 0 and ask about 50" in signoff("policy", "replay", "draft.toml").stdout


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
        ("approvals = { finance = 1 }", "seats"),
        ('when = \'spent("all") >= 0\'\n[budget.all]\nmax = 5\nper = "1d"', "what was spent"),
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
    others = ["a@shop.example.org", "a@shopXexample", "a@b.example,c@shop.example", "a@shop.example\nb"]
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
    st.sampled_from(
        ["/a/b/c", "/a/d", "a/b", "../a/b", "~/a/b", "//a/b", "/a/../..", "http://a.b/c", ["a@b.c"]]
    ),
    st.sampled_from(["ls a", "ls | wc", "rm a", "x=1", "select 1", "select * from a", "delete from a"]),
    st.text(max_size=5),
    st.integers(-9, 9),
    st.floats(allow_nan=False, allow_infinity=False),
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.sampled_from([Between, OneOf, AtDomain, AtHost, Inside, Command, Query, Except]),
    st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=4),
    st.lists(VALUES, min_size=1, max_size=4),
    st.lists(VALUES, max_size=4),
)
def test_a_limits_cel_admits_what_the_learner_admits_and_never_fails(kind, name, seen, others):
    def blank_as_none(value):
        return None if value in ("", [], {}) else value

    limit = kind.fit(Field("args", name), [*map(blank_as_none, seen)] * 3)
    if kind is Except:
        limit = next(limit.without(blank_as_none(seen[0])), limit)
    toml = drafting.allowing("Name", "pay", Rule(tool="*"), [limit.cel], [{"max": 1, "per": "1d"}])
    policy = drafting.with_rules(Policy(), [(None, toml)])
    for args in [{}, *({name: value} for value in seen + others)]:
        admitted = limit.admits(blank_as_none(args.get(name)))
        assert judge(policy, args).effect == ("allow" if admitted else "ask")
