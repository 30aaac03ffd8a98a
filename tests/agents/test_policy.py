"""[agent.NAME] in the policy file, in the commands that try a policy, and in a ledger in this process."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from signoff.core.execution import Outcome
from signoff.core.opening import Submission
from signoff.core.request import Call, Origin
from signoff.deployment import Signoff
from signoff.errors import SetupError
from signoff.policy.lint import find_warnings, strangers
from signoff.policy.replay import replay
from signoff.policy.rules import parse_policy
from signoff.web import health
from tests.callers.steps import submit
from tests.cli.conftest import signoff  # noqa: F401
from tests.harness import APPROVE
from tests.inprocess import claim
from tests.mcp_gateway.steps import start_task
from tests.own_tools.pages import blocks
from tests.plans.undoable import Office
from tests.test_notices import hook  # noqa: F401

TABLE = '[agent.billing]\ntools = ["refund", "lookup_*"]\n'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[agent.a]\ntools = "refund"', "agent.a, tools: must be a list"),
        ('[agent.a]\ntools = ["refund, pay"]', "agent.a, tools: must be one name"),
        ('[agent.a]\ntool = ["refund"]', "agent.a, tool: unknown key"),
        ('[agent.a]\nfacts = "true"', "agent.a, facts: must be true or false"),
        ("[agent.a]\n[agent.A]", "has a name twice"),
        ('[agent."bill*"]', "whole name, with no"),
        ('[agent]\ntools = ["refund"]', "such as \\[agent.billing\\]"),
        ('[[agent]]\nname = "a"', "such as \\[agent.billing\\]"),
        ('[agent.ann.lee]\ntools = ["refund"]', "in quotes"),
    ],
)
def test_a_table_that_is_wrong_names_its_cause(text, said):
    with pytest.raises(SetupError, match=said):
        parse_policy(text, "Policy")


@pytest.mark.parametrize("top", ['default = "allow"', 'mode = "observe"'])
def test_names_have_no_letter_case_and_no_mode_lifts_the_list(top):
    policy = parse_policy(f'{top}\n[agent." Billing"]\ntools = [" Refund ", "LOOKUP_*"]\n[agent.shop]', "")

    def effect(agent, tool):
        return policy.judge(tool, {}, "ann", {}, sent={}, self_approval=False, agent=agent).effect

    assert [effect("BILLING", tool) for tool in ("REFUND", "lookup_x", "refunds")] == [
        "allow",
        "allow",
        "deny",
    ]
    assert {effect(agent, "wipe") for agent in ("shop", "billing-2", "")} == {"allow"}


@pytest.mark.parametrize(
    ("rule", "warning"),
    [
        ('tool = "lookup_order"', None),
        ('tool = "*_order"\nagent = "billing"', None),
        ('tool = "refund"\nagent = "billing"\nwhen = "args.cents > 5"', None),
        ('tool = "refund"\nwhen = "args.cents > 5"', "is no argument of refund"),
        ('tool = "pay"\nagent = "billing"', "[agent.billing] lists no such tool"),
        ('tool = "refund"\nagent = "billing."', "which is not billing"),
        ('tool = "refund"\nagent = "\uff42illing"', "which is not billing"),
        ('tool = "send_*"', "matches no tool"),
        ('tool = "lookup_order"\nagent = "shop"', "matches no tool"),
    ],
)
def test_the_check_knows_which_tools_an_agent_has(rule, warning):
    found = find_warnings(parse_policy(f"{TABLE}[[rule]]\n{rule}", ""), {"refund": {"amount": {}}, "pay": {}})
    assert len(found) == bool(warning) and all(warning in one for one in found)


def test_an_observed_rule_hides_no_rule_of_another_agent():
    rules = '[[rule]]\ntool = "pay"\nagent = "a"\nmode = "observe"\n[[rule]]\ntool = "pay"\nagent = "b"'
    assert find_warnings(parse_policy(rules, ""), {"pay": {}}) == []


def test_the_doctor_warns_of_a_table_for_nobody(office, signoff):  # noqa: F811
    Path("policy.toml").write_text("[agent.Ann]\n[agent.agent]\n[agent.biling]")
    said = " ".join(signoff("doctor").output.split())
    assert "[agent.biling] names no account" in said and said.count("names no account") == 1


def test_a_misspelt_agent_is_found():
    policy = parse_policy(f'{TABLE}[agent.biling]\n[[rule]]\ntool = "*"\nagent = "shpo*"', "")
    assert [one.split(" names")[0] for one in strangers(policy, ["Billing", "shop"])] == [
        "[agent.biling]",
        "rule 1 (* by shpo*)",
    ]


def test_the_manuals_policy_passes_the_check_and_its_cases(signoff):  # noqa: F811
    policy, cases = blocks("other-agents.md", "toml", "Limit an agent")
    Path("policy.toml").write_text(policy)
    Path("cases.toml").write_text(cases)
    test = ("policy", "test", "cases.toml", "--policy", "policy.toml")
    assert signoff("policy", "check", "--strict", "policy.toml").exit_code == 0
    assert "2 cases passed" in signoff(*test).output
    explained = signoff("policy", "explain", "send_email", "--agent", "Billing", "--policy", "policy.toml")
    assert "does not list the tool send_email" in explained.output

    Path("policy.toml").write_text(policy.replace("facts = true", ""))
    assert "case 1 (refund): effect is deny, not allow" in signoff(*test).output


@pytest.fixture
def office(policy, monkeypatch):
    monkeypatch.setenv("SIGNOFF_AUTH", "tokens")
    policy("")
    with Office() as made:
        yield made


def test_a_replay_knows_each_agent_and_whose_facts_the_draft_trusts(office):
    for who in (office.ann, office.bo, office.fay):
        submit(SimpleNamespace(http=who), "payout", facts={"safe": True})
    draft = '[agent.ann]\nfacts = true\n[agent.bo]\ntools = []\n[[rule]]\ntool = "payout"\n'
    draft += 'when = "has(facts.safe)"\neffect = "allow"'
    found = replay(parse_policy(draft, ""), office.signoff.db, {})
    assert {(one.agent, one.now) for one in found.changes} == {("ann", "allow"), ("bo", "deny")}


@pytest.mark.parametrize(("tools", "status"), [('"refund"', "denied"), ('"refund", "charge"', "pending")])
def test_an_undo_needs_its_tool_in_the_list_of_the_agent_that_made_the_call(office, tools, status):
    office.ann.base_url = "http://127.0.0.1"
    id = start_task(SimpleNamespace(http=office.ann), "refund", customer="c-1", amount=5)
    office.decide(id, APPROVE)
    assert office.ends(id) == "done"
    office.signoff.publish_policy(parse_policy(f"[agent.ann]\ntools = [{tools}]", ""), "root")
    assert office.asks(id, office.root)["status"] == status


@pytest.mark.parametrize(("code", "status"), [("same", "pending"), ("its own", "approved")])
def test_two_graphs_repeat_each_others_call_only_if_they_share_the_tool(policy, code, status):
    policy('default = "allow"')
    ledger = Signoff().ledger

    def opened(graph, tool_id):
        call = Call(name="refund", sent={}, args={}, policy_args={}, description="", tool_id=tool_id)
        return ledger.open(Submission(graph, "ann", call, Origin(conversation=graph, graph=graph)))

    first = opened("shop", "same")
    ledger.start(first.id, claim(first, "token"))
    ledger.finish(first.id, "token", Outcome("lose_track", "Gone."))
    assert opened("bank", code).status == status


def test_a_notice_names_the_agent_and_not_its_end_user(policy, monkeypatch, hook):  # noqa: F811
    monkeypatch.setenv("SIGNOFF_NOTIFY_URLS", hook.url)
    monkeypatch.setenv("SIGNOFF_AUTH", "tokens")
    policy("")
    with Office() as office, office.signoff.db.read() as connection:
        submit(SimpleNamespace(http=office.ann), "payout", **{"for": "Ada"})
        [body] = connection.exec_driver_sql("SELECT body FROM signoff_notices").scalars()
    assert "\nAgent: ann\n" in body and "Ada" not in body


def test_agents_past_the_limit_share_a_label_unless_the_policy_names_them(office, monkeypatch):
    monkeypatch.setattr(health, "MAX_AGENTS", 1)
    office.signoff.publish_policy(parse_policy("[agent.rita]", ""), "root")
    for who in (office.ann, office.bo, office.fay, office.rita):
        submit(SimpleNamespace(http=who), "payout")
    lines = office.root.get("/api/metrics").text.splitlines()
    assert [line.split('"')[1] + line[-4:] for line in lines if 'status="pending"' in line] == [
        "ann 1.0",
        "(other) 2.0",
        "rita 1.0",
    ]
