import json
from pathlib import Path
from uuid import uuid4

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from agent import build_graph
from tests.cli.conftest import TEAM_POLICY, refused
from tests.harness import APPROVE, edit


def rule(tool, **keys):
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in {"tool": tool, **keys}.items())
    return f"[[rule]]\n{''.join(lines)}"


def refunds(*conditions):
    return "".join(rule("refund_order", when=when) for when in conditions)


def draft(text):
    Path("draft.toml").write_text(text, encoding="utf-8")
    return "draft.toml"


def test_the_packaged_and_the_example_policy_have_no_warnings(signoff):
    assert signoff("policy", "check", "--strict").exit_code == 0
    assert signoff("policy", "check", "--strict", TEAM_POLICY).exit_code == 0


def test_the_example_policy_reads_the_same_when_saved_on_windows(signoff):
    Path("windows.toml").write_text(TEAM_POLICY.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert signoff("policy", "check", "windows.toml").stdout == signoff("policy", "check", TEAM_POLICY).stdout


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (rule("x") + rule("y", aprovals=2), "rule 2, aprovals: unknown key"),
        (rule("x", when="args.amount >"), "rule 1, when"),
        (rule("x", when="args.amount\xa0> 1"), r"'args.amount\xa0> 1' is not valid CEL"),
        (rule("x", approvals="2"), "without quotes"),
        ("default = ask", "not valid TOML"),
        ('# copied from a page\ndefault\xa0= "ask"', r"""in 'default\xa0= "ask"'"""),
    ],
)
def test_a_bad_policy_is_refused_with_the_file_and_the_cause(signoff, text, words):
    line = refused(signoff("policy", "check", draft(text)), "draft.toml", words)
    assert "<U+000A>" not in line


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "sets nothing"),
        (rule("send_mail"), "rule 1 (send_mail) matches no tool"),
        (rule("lookup_*", effect="allow") + rule("lookup_user"), "never be reached: rule 1"),
        (rule("delete_user") + rule("delete_conversation") + rule("delete_*"), "rule 1 or rule 2"),
        (refunds("args.amount > 100", "args.amount>=1000"), "never be reached"),
        (refunds("args.amount <= 5", "args.reason == 'x' && args.amount < 5"), "never be reached"),
        (refunds("args.reason.contains('x')", "args.reason.contains( 'x' )"), "never be reached"),
        (refunds("args.amount > 100", "(1e3 < args.amount) && size(args.reason) > 1"), "never be reached"),
        (refunds("args.amount > 9 || args.reason == 'x'", 'args.reason == "x" // again'), "never be reached"),
        (refunds("false"), "never true"),
        (refunds("args['amout'] > 1 // has(args.amout)"), "args.amout, which is no argument"),
        (refunds("args.amout > 1"), "args.amout, which is no argument of refund_order"),
        (rule("*", expires_after="1h", escalate_after="60m", escalate_to=["boss"]), "never escalates"),
        (rule("*", escalate_after="8d", escalate_to=["boss"]), "never escalates"),
    ],
)
def test_a_rule_that_cannot_work_gets_a_warning(signoff, text, words):
    result = signoff("policy", "check", draft(text), "--json")
    [warning] = json.loads(result.stdout)["warnings"]
    assert words in warning and result.exit_code == 0
    assert signoff("policy", "check", "draft.toml", "--strict").exit_code == 1


@pytest.mark.parametrize(
    "text",
    [
        refunds("args.amount > 1000", "args.amount > 100"),
        refunds("args.amount > 100", "args.amount >= 100"),
        refunds("args.amount > 100", "args.amount < 1000"),
        refunds("args.amount > 100", "args.amount > 200 && true || args.reason == 'x'"),
        refunds("args.reason == 'a b'", "args.reason == 'ab'", "args.reason == 'args.other'"),
        refunds("args.amount > 1 // args.other", "args.reason == '''it's args.other'''"),
        refunds("[{'a': 1}].all(args, args.a == 1)"),
        rule("lookup_user") + rule("lookup_*"),
        rule("*", when="has(args.amount) && args.amount > 1"),
    ],
)
def test_a_rule_that_can_be_reached_gets_none(signoff, text):
    assert json.loads(signoff("policy", "check", draft(text), "--json").stdout)["warnings"] == []


@pytest.mark.parametrize(("amount", "number"), [("999.50", 4), ("1000", 4), ("1000.01", 3), ("20000", 2)])
def test_explain_compares_amounts_as_numbers(signoff, amount, number):
    result = signoff(
        "policy", "explain", "refund_order", f"amount={amount}", "--policy", TEAM_POLICY, "--json"
    )
    assert json.loads(result.stdout)["rule"].startswith(f"rule {number} ")


def test_explain_says_what_the_rule_asks_for(signoff):
    call = ("refund_order", "order_id=o-2", "amount=1200", "reason=7")
    shown = signoff("policy", "explain", *call, SIGNOFF_POLICY=TEAM_POLICY).stdout
    for words in ("2 approvals from the role finance", "after 1h, to manager", '"reason": "7"'):
        assert words in shown


def test_explain_refuses_a_call_that_it_cannot_judge(signoff):
    refused(signoff("policy", "explain", "refund"), "no tool refund", "refund_order")
    refused(signoff("policy", "explain", "refund_order", "amount=lots"), "amount:")
    refused(signoff("policy", "explain", "refund_order", "amout=1"), "unknown argument")
    refused(signoff("policy", "explain", "refund_order", "order_id=o-1"), "Give amount")


def test_explain_and_replay_know_an_omitted_argument_from_a_given_one(signoff, monkeypatch):
    Path("mine.py").write_text(
        "from langchain_core.tools import tool\n@tool\n"
        "def invite(to: str, cc: str | None = None):\n    'Invite.'\n"
    )
    monkeypatch.setenv("SIGNOFF_TOOLS", "mine.py")
    file = draft(rule("invite", when="has(args.cc)", effect="allow"))
    graph = build_graph(checkpointer=InMemorySaver())
    for call, effect in [("invite to=ann", "ask"), ("invite to=ann cc=bo", "allow")]:
        explained = signoff("policy", "explain", *call.split(), "--policy", file, "--json")
        assert json.loads(explained.stdout)["effect"] == effect
        config = {"configurable": {"thread_id": effect}}
        graph.invoke({"messages": [("user", call)]}, config)
        graph.invoke(Command(resume=edit("invite", cc="cy")), config)
    found = json.loads(signoff("policy", "replay", file, "--json").stdout)
    assert (found["calls"], found["saved"]) == (2, 1)


def test_replay_counts_reviews_and_names_each_rejection_that_would_be_lost(database, signoff):
    graph = build_graph(checkpointer=InMemorySaver())

    def converse(prompt, *decisions):
        config = {"configurable": {"thread_id": uuid4().hex}}
        graph.invoke({"messages": [("user", prompt)]}, config)
        for decision in decisions:
            graph.invoke(Command(resume=decision), config)

    converse("lookup_user user_id=u-1")
    converse("ask_human question=Why?", "Because")
    converse("refund_order order_id=o-2 amount=10 reason=a", APPROVE)
    converse("refund_order order_id=o-2 amount=20 reason=b", {"type": "reject", "message": "fraud"})
    converse("refund_order order_id=o-2 amount=30 reason=c", edit("refund_order", amount="300"))
    converse("refund_order order_id=o-2 amount=400 reason=d", edit("refund_order", amount="4"))
    converse("refund_order order_id=o-2 amount=500 reason=e", {"type": "reject"})
    file = draft(
        rule("refund_order", when="args.amount < 100", effect="allow") + rule("ask_*", effect="allow")
    )

    found = json.loads(signoff("policy", "replay", file, "--json").stdout)
    assert (found["calls"], found["saved"], found["added"]) == (7, 3, 1)
    assert [(call["args"]["amount"], call["message"]) for call in found["rejected"]] == [("20.00", "fraud")]
    assert [call["args"]["amount"] for call in found["amended"]] == ["30.00"]
    shown = signoff("policy", "replay", file).stdout
    assert "saves 3 reviews and adds 1" in shown and found["rejected"][0]["id"] in shown
