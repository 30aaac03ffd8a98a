import pytest

from agent import build_graph
from signoff.errors import SetupError
from tests.harness import edit
from tests.inprocess import Chat, payments
from tests.scripted import call

TIERS = """
default = "deny"
[[rule]]
tool = "pay"
when = "args.amount > 1000.0"
effect = "deny"
[[rule]]
tool = "p*"
when = "args.amount > 100 && requester == 'local'"
effect = "ask"
risk = "high"
decisions = ["edit", "reject"]
[[rule]]
tool = "pay"
when = "args.amount > 0"
effect = "allow"
"""


def ask_to_pay(amount):
    paid, pay = payments()
    chat = Chat([call("pay", to="ann", amount=amount)], tools=[pay])
    return chat, chat.say(), paid


def test_the_first_matching_rule_wins_and_the_default_takes_the_rest(policy):
    policy(TIERS)
    for amount, named in [(1001, "rule 1"), (0, "the default")]:
        chat, showing, paid = ask_to_pay(amount)
        assert (showing, paid) == ([], []) and named in chat.results[0]
    assert ask_to_pay("100")[1:] == ([], [("ann", 100)])
    _, [pending], _ = ask_to_pay("1000")
    assert (pending.value["risk"], pending.value["allowed_decisions"]) == ("high", ["edit", "reject"])


def test_a_decision_that_the_rule_omits_and_an_edit_into_a_denied_call_are_refused(policy):
    policy(TIERS)
    chat, _, paid = ask_to_pay(500)
    assert "does not take approve" in chat.resume(True)[0].value["error"]
    assert "denies the edited call" in chat.resume(edit("pay", amount=2000))[0].value["error"]
    assert "does not take approve" in chat.resume(edit("pay", amount=500))[0].value["error"]
    assert paid == []


@pytest.mark.parametrize("when", ["args.missing > 1", "args.amount", "args.to > 1"])
def test_a_when_that_fails_to_evaluate_denies_and_names_the_rule(policy, when):
    policy(f'default = "allow"\n[[rule]]\ntool = "pay"\nwhen = "{when}"\neffect = "allow"')
    chat, showing, paid = ask_to_pay(5)
    assert (showing, paid) == ([], []) and "rule 1" in chat.results[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('defualt = "ask"', "defualt: unknown key"),
        ('[[rule]]\ntool = "a"\n[[rule]]\ntool = "b"\naprovals = 2', "rule 2, aprovals: unknown key"),
        ('[[rule]]\ntool = "a"\nwhen = "args.amount >"', "rule 1, when"),
        ('[[rule]]\ntool = "a"\nwhen = "amount > 1"', "unknown name amount"),
        ('[[rule]]\ntool = "a"\nwhen = "[1].all(x, x > 0) && x > 1"', "unknown name x"),
        ('[[rule]]\ntool = "a"\nwhen = "args.to.endswith(args.a)"', "unknown function endswith"),
        ('[[rule]]\ntool = "a"\nwhen = "args.to.endsWith(1)"', "no matching overload for 'endsWith'"),
        ('[[rule]]\ntool = "a"\nwhen = "size(args.to) > requester"', "mixes types"),
        ('[[rule]]\ntool = "a"\nwhen = "size(args.to)"', "neither true nor false"),
        ('[[rule]]\ntool = "a"\nwhen = "args.to.matches(\'(?!a)\')"', "RE2"),
        ('[[rule]]\ntool = "a"\napprovals = 0', "rule 1, approvals"),
        ('[[rule]]\ntool = "a"\nconfirm = "no"', "rule 1, confirm"),
        ('[[rule]]\ntool = "a"\nescalate_after = "1h"', "go together"),
        ('[[rule]]\ntool = "a"\neffect = "allow"\nconfirm = true', "confirm would be ignored"),
        ('[[rule]]\ntool = "a"\neffect = "allow"\napprovals = 2', "approvals would be ignored"),
        ('expires_after = "soon"', "expires_after"),
        ("default = ask", "not valid TOML"),
    ],
)
def test_a_bad_policy_stops_start_up_with_the_file_the_rule_and_the_cause(policy, text, cause):
    policy(text)
    with pytest.raises(SetupError, match=r"policy\.toml") as refusal:
        build_graph()
    assert cause in str(refusal.value)


@pytest.mark.parametrize(("tools", "runs"), [('["refund", " PA* "]', True), ('["refund", "payout"]', False)])
def test_a_rule_can_list_several_tools(policy, tools, runs):
    policy(f'[[rule]]\ntool = {tools}\neffect = "allow"')
    assert bool(ask_to_pay(5)[2]) == runs


@pytest.mark.parametrize("tools", ["[]", '["pay", 1]', '["pay, refund"]', '"pay, refund"', '[["pay"]]'])
def test_a_list_of_tools_holds_only_names(policy, tools):
    policy(f"[[rule]]\ntool = {tools}")
    with pytest.raises(SetupError, match="rule 1, tool: "):
        build_graph()


def test_a_policy_as_people_type_and_save_it_means_the_same(policy):
    policy('\ufeffdefault = "allow"\r\n[[rule]]\r\ntool = " Pay "\r\neffect = "ASK"\r\nrisk = "High "\r\n')
    _, [pending], _ = ask_to_pay(5)
    assert pending.value["risk"] == "high"


@pytest.mark.parametrize(
    ("name", "value"),
    [("AUTH", "token"), ("DATABASE_URL", "mysql://a:hunter2@b/c"), ("SMTP_URL", "smtp://a:hunter2/x@b:25")],
)
def test_a_bad_setting_stops_start_up_by_name_and_keeps_its_secret(monkeypatch, name, value):
    monkeypatch.setenv(f"SIGNOFF_{name}", value)
    with pytest.raises(SetupError, match=f"SIGNOFF_{name}") as refusal:
        build_graph()
    assert "hunter2" not in str(refusal.value)


def test_an_empty_setting_counts_as_unset(monkeypatch):
    for name in ("SIGNOFF_AUTH", "SIGNOFF_POLICY", "SIGNOFF_DATABASE_URL", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, " " if "KEY" in name else "")
    chat = Chat()
    chat.say("Hello")
    assert "offline model" in chat.messages[-1].text
