"""`policy test` with the keys that say when, by whom and after what spending a call is made."""

import shutil
from pathlib import Path

import pytest

from tests.harness import ROOT

EXAMPLES = ROOT / "examples/policies"
TEST = ("policy", "test", "cases.toml", "--policy", "policy.toml")


@pytest.fixture
def support():
    shutil.copy(EXAMPLES / "support.toml", "policy.toml")
    return Path(shutil.copy(EXAMPLES / "support.cases.toml", "cases.toml"))


def test_the_support_policy_passes_its_cases_with_no_warning(signoff, support):
    assert "6 cases passed" in signoff(*TEST).output
    assert signoff("policy", "check", "--strict", "policy.toml").exit_code == 0


def test_the_coding_policy_passes_its_cases_with_no_warning(signoff):
    policy, cases = str(EXAMPLES / "coding.toml"), str(EXAMPLES / "coding.cases.toml")
    assert "28 cases passed" in signoff("policy", "test", cases, "--policy", policy).output
    assert signoff("policy", "check", "--strict", policy).exit_code == 0


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("T10:00", "T20:00", "case 1 (A small refund runs unasked by day): effect is ask, not allow"),
        ("customer = 499", "customer = 0", "rule is Refunds, not Large refunds"),
        ("customer = 1950", "customer = 1900", "effect is ask, not deny"),
        ("customer = 1950", "custom = 1950", "the policy has no [budget.custom]"),
        ("finance = 1, support", "finance = 2, support", "approvals is"),
        ("T10:00:00+01:00", "T10:00:00", "case 1, now"),
    ],
)
def test_each_key_of_a_case_counts(old, new, said, signoff, support):
    support.write_text(support.read_text().replace(old, new))
    result = signoff(*TEST)
    assert (result.exit_code, said in " ".join(result.output.split())) == (1, True)


def test_a_case_names_its_agent_and_what_an_observed_rule_would_do(signoff):
    rule = '[[rule]]\ntool = "pay"\nagent = "bill*"\neffect = "deny"\nmode = "observe"\n'
    Path("policy.toml").write_text(f'[tool.pay]\n{rule}[[rule]]\ntool = "pay"')
    case = '[[case]]\ntool = "pay"\nagent = "{}"\neffect = "{}"\n'
    Path("cases.toml").write_text(
        case.format("billing", "allow") + 'would_have = "deny"\n' + case.format("shop", "ask")
    )
    assert "2 cases passed" in signoff(*TEST).output
    assert "is only observed" in " ".join(signoff("policy", "check", "policy.toml").output.split())


def test_a_case_that_lacks_a_fact_is_told_so_and_a_long_condition_stays_one_line(signoff):
    when = "'''args.amount < 5\n  && facts.left > 0'''"
    Path("policy.toml").write_text(f'[tool.pay]\n[[rule]]\ntool = "pay"\neffect = "allow"\nwhen = {when}')
    Path("cases.toml").write_text('[[case]]\ntool = "pay"\nargs = { amount = 1 }\neffect = "allow"')
    rule = "rule 1 (pay when args.amount < 5 && facts.left > 0)"
    assert f"allow  {rule}\n" in signoff("policy", "check", "policy.toml").output
    said = signoff(*TEST).output
    assert f"effect is deny, not allow, because {rule} failed" in said and "give the args and facts" in said
