"""The examples of docs/policy.md, docs/plans.md and docs/review.md, as they stand."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.cli.conftest import TOOLS
from tests.harness import APPROVE, ROOT, Server
from tests.inprocess import Chat
from tests.own_tools.pages import blocks

GUIDE = (ROOT / "docs/policy.md").read_text(encoding="utf-8")
RECIPES = re.findall(r"^### (.*)", GUIDE.partition("\n## Recipes\n")[2].partition("\n## ")[0], re.MULTILINE)
REFUND = "refund_order order_id=o-2 amount={} reason=x"


def commands(page, heading):
    return "".join(blocks(page, "sh", heading)).splitlines()


@pytest.fixture
def run(signoff):
    """Runs a line that must succeed, and returns what it printed. `id` takes the place of ID."""

    def run(line, id=None, **options):
        words = [id if word == "ID" else word for word in shlex.split(line.partition(">")[0])[1:]]
        done = signoff(*words, **options)
        assert done.exit_code == 0, done.output
        return " ".join(done.output.split())

    return run


def test_the_first_policy_is_checked_explained_and_tested(run):
    Path(".env").write_text("SIGNOFF_POLICY=policy.toml")
    Path("policy.toml").write_text(*blocks("policy.md", "toml", "Write it"))
    Path("cases.toml").write_text(*blocks("policy.md", "toml", "Test it"))
    checked, explained = map(run, commands("policy.md", "Check it"))
    assert "3 rules, 0 warnings" in checked and "2 approvals from the role finance" in explained
    assert run(*commands("policy.md", "Test it")) == "2 cases passed."


@pytest.mark.parametrize("heading", RECIPES)
def test_a_recipe_passes_its_cases_with_no_warning(run, heading):
    policy, cases = blocks("policy.md", "toml", heading)
    Path("policy.toml").write_text(policy)
    Path("cases.toml").write_text(cases)
    run("signoff policy check --strict policy.toml")
    passed = run("signoff policy test cases.toml --policy policy.toml")
    assert passed == f"{cases.count('[[case]]')} cases passed."


def test_the_limit_runs_two_small_refunds_of_an_order_and_asks_about_the_third(policy):
    policy(blocks("policy.md", "toml", "A limit on what runs unasked")[0])
    assert [len(Chat().say("refund_order order_id=o-1 amount=1 reason=x")) for _ in range(3)] == [0, 0, 1]


def test_in_observe_mode_a_call_that_needs_two_people_runs(policy):
    policy("".join(blocks("policy.md", "toml", "Observe mode") + blocks("policy.md", "toml", "Write it")))
    assert (chat := Chat()).say(REFUND.format(1200)) == []
    assert chat.results[0].startswith("Refunded 1200.00")


def test_the_plan_as_a_model_writes_it_takes_one_approval(database):
    [plan] = map(json.loads, blocks("plans.md", "json", "Let your agent propose plans"))
    chat = Chat()
    assert len(chat.say(f"propose_plan title=Late steps={shlex.quote(json.dumps(plan['steps']))}")) == 1
    assert chat.resume(APPROVE) == []
    assert "3 done" in chat.results[0]


def test_the_delayed_mail_goes_after_a_minute(policy):
    policy("".join(blocks("plans.md", "toml")))
    chat = Chat()
    [waiting] = chat.say("send_email to=ada@example.com subject=Hi body=Hello")
    assert chat.request(waiting).status == "approved"
    chat.advance(seconds=61)
    assert (chat.run(None), chat.request(waiting).status) == ([], "done")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guides")
    (folder / "bank.py").write_text(TOOLS)
    with Server(folder, *blocks("review.md", "toml"), SIGNOFF_TOOLS="bank.py") as server:
        yield server


@pytest.fixture
def me(server):
    client = server.client()
    yield client
    for request in client.requests(status="pending"):
        client.decide(request["id"], {"type": "reject"})


@pytest.fixture
def served(run, server):
    return lambda line, id=None, **options: run(line, id, SIGNOFF_URL=server.url, **options)


def held(client, prompt):
    return client.ask(prompt)[1][0]["value"]["request_id"]


def test_the_policy_is_reloaded(served):
    assert "is in force: 1 rule" in served(*commands("policy.md", "Put it in force"))


@pytest.mark.parametrize("by_route", [False, True])
def test_the_plan_runs_without_one_customer(me, served, by_route):
    heading = "Approve a whole job at once"
    id = held(me, *blocks("plans.md", "text", heading))
    if by_route:
        decision = json.loads(*blocks("plans.md", "json", heading))
        me.http.post(f"/api/plans/{id}/decision", json=decision).raise_for_status()
    else:
        shown, _ = (served(line, id) for line in commands("plans.md", heading))
        assert "xiaoming@example.com" in shown
    me.reaches(id, "done")
    steps = me.http.get(f"/api/plans/{id}").json()["steps"]
    assert [step["status"] for step in steps] == [*["done"] * 3, *["cancelled"] * 3, *["done"] * 3]


def test_a_request_is_listed_shown_approved_rejected_and_edited(me, served):
    listing, show, approve, reject, edit = commands("review.md", "On the command line")
    id = held(me, REFUND.format(11))
    assert id[:8] in served(listing) and "11.00" in served(show, id[:8])
    served(approve, id[:8])
    me.reaches(id, "done")
    served(reject, id := held(me, REFUND.format(12)))
    me.reaches(id, "rejected")
    served(edit, id := held(me, REFUND.format(13)))
    assert me.reaches(id, "done")["result"].startswith("Refunded 20.00")


def test_two_requests_are_approved_in_bulk(me, served):
    ids = [held(me, REFUND.format(amount)) for amount in (21, 22)]
    show, approve = commands("review.md", "Decide many at once")
    assert "2 calls of refund_order" in served(show)
    served(approve, stdin="2\n")
    for id in ids:
        me.reaches(id, "done")


def test_the_grant_covers_other_mails_to_the_same_address_only(me, served):
    mail = "send_email to={}@example.com subject={} body=Hello"
    served(*commands("review.md", "Grants"), held(me, mail.format("granted", "First")))
    assert [len(me.ask(mail.format(to, "Second"))[1]) for to in ("granted", "other")] == [0, 1]


def test_unknown_calls_are_settled(me, served):
    lines = commands("review.md", "Settle an unknown call")
    for line, status in zip(lines, ("done", "failed"), strict=True):
        me.decide(id := held(me, f"wire_money account={status}"), APPROVE).raise_for_status()
        me.reaches(id, "unknown")
        served(line, id)
        me.reaches(id, status)


def test_an_approved_call_waits_until_the_freeze_ends(me, served):
    freeze, unfreeze = commands("review.md", "Freezes")
    id = held(me, REFUND.format(31))
    try:
        assert "matches refund_order" in served(freeze)
        me.decide(id, APPROVE).raise_for_status()
    finally:
        said = served(unfreeze)
    assert f"Released 1 approved call: {id[:8]}" in said
    me.reaches(id, "done")


def test_the_report_counts_a_call(me, server):
    held(me, "publish_post title=Reported content=Text")
    assert "publish_post" in server.shell(*blocks("review.md", "sh", "Insights"))
    assert "publish_post" in (server.folder / "report.csv").read_text(encoding="utf-8-sig")
