"""Several agents on one real server: two graphs, MCP clients and HTTP callers."""

import json
from contextlib import contextmanager
from types import SimpleNamespace
from uuid import uuid4

import pytest
from mcp import MCPError

from signoff.web import health
from tests.callers.steps import act, propose, step, submit
from tests.harness import APPROVE, ROOT, until
from tests.harness.receiver import SECRET, Receiver
from tests.mcp_gateway.steps import Gateway, call, connected, post, start_task, words
from tests.test_metrics import scrape

POLICY = """
[agent.Shop]
tools = ["Pay", "tip"]

[agent.narrow]
tools = ["tip", "try_w*"]

[agent.idle]
tools = []

[budget.everyone]
sum = "args.amount"
max = 10
per = "1d"

[[rule]]
tool = "tip"
effect = "allow"

[[rule]]
tool = "try_*"
effect = "allow"

[[rule]]
tool = "look*"
effect = "allow"

[[rule]]
tool = "buy"
mode = "observe"

[[rule]]
tool = "shared"
effect = "allow"
budget = "everyone"

[[rule]]
tool = "apart"
effect = "allow"
budget = { max = 1, per = "1d", by = "agent" }

[[rule]]
tool = "execute"
agent = "coder"
when = "shell(args.command).read_only"
effect = "allow"

[[rule]]
tool = "*"
grant = { max_calls = 5 }
"""
GRANT = {**APPROVE, "grant": {"calls": 5}}


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.system)])
def office(request, tmp_path_factory):
    config = json.loads((ROOT / "langgraph.json").read_text())
    config["graphs"] = dict.fromkeys(("agent", "Shop"), str(ROOT / config["graphs"]["agent"]))
    with Receiver() as receiver:
        settings = {"SIGNOFF_WEBHOOK_URLS": receiver.url, "SIGNOFF_WEBHOOK_SECRET": SECRET}
        if request.param == "postgres":
            settings["SIGNOFF_DATABASE_URL"] = request.getfixturevalue("postgres").new_database()
        with Gateway(tmp_path_factory.mktemp("agents"), POLICY, None, config=config, **settings) as server:
            server.rita, server.hooks = server.add_user("rita", "reviewer", "admin"), receiver.events
            server.narrow = server.add_user("narrow")
            yield server


@pytest.fixture
def label():
    return uuid4().hex[:12]


@pytest.fixture
def bots(office, label):
    names = [f"billing-{label}", f"support-{label}"]
    one, other = map(office.add_user, names)
    return SimpleNamespace(one=one, other=other, names=names)


def in_graph(office, person, graph, prompt):
    """The request of the one call that the prompt makes, or None if nobody is asked, and the last words."""
    client = office.client(person.token, graph)
    thread, held = client.ask(prompt)
    return (client.request(held[0]["value"]["request_id"]), None) if held else (None, client.answer(thread))


def run(office, bot, request, outcome="done"):
    office.rita.decide(request["id"], APPROVE).raise_for_status()
    claim = act(bot, request, "claim").raise_for_status().json()["claim"]
    act(bot, request, "result", claim=claim, status=outcome).raise_for_status()


@contextmanager
def reloaded(office, more):
    def reload(text):
        (office.folder / "policy.toml").write_text(text)
        office.rita.http.post("/api/policy/reload", json={}).raise_for_status()

    try:
        reload(POLICY + more)
        yield
    finally:
        reload(POLICY)


# `tools`


async def test_an_mcp_client_lists_and_calls_only_its_own_tools(office, label):
    async with connected(office.narrow) as client:
        listed = {tool.name for tool in (await client.list_tools()).tools}
        assert listed == {"tip", "try_who", "try_wire", "propose_plan", "signoff_result"}
        for name in ("pay", "no_such_tool"):
            with pytest.raises(MCPError, match=rf"\[agent.narrow\] does not list the tool {name}"):
                await client.call_tool(name, {"label": label})
        assert not (await client.call_tool("tip", {"label": label, "amount": 2})).is_error
    async with connected(office.add_user("idle")) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["signoff_result"]
    assert office.effects(label) == ["2"]
    assert (
        office.narrow.http.post("/api/calls", json={"key": label, "name": "refund", "args": {}}).status_code
        == 403
    )


async def test_a_plan_with_a_step_that_is_not_listed_opens_nothing(office, label):
    steps = [{"tool": name, "args": {"label": label}} for name in ("tip", "pay")]
    result = await call(office.narrow, "propose_plan", title="Both", steps=steps)
    assert result.is_error and "step 2 (pay): the policy denies it: [agent.narrow]" in words(result)
    assert office.effects(label) == []


@pytest.mark.parametrize("prompt", ["buy label={}", "ask_human question={}"], ids=["observed", "a question"])
def test_a_graph_is_denied_what_its_table_does_not_list(office, bots, label, prompt):
    held, said = in_graph(office, bots.one, "Shop", prompt.format(label))
    assert held is None and f"[agent.shop] does not list the tool {prompt.split()[0]}" in said
    assert office.effects(label) == []


def test_a_reload_that_takes_a_tool_away_denies_its_waiting_and_approved_calls(office, bots, label):
    over_mcp = start_task(bots.one, "pay", label=label)
    waiting, approved, others = (submit(bot, "refund") for bot in (bots.one, bots.one, bots.other))
    office.rita.decide(approved["id"], APPROVE).raise_for_status()

    with reloaded(office, f'[agent.{bots.names[0]}]\ntools = ["tip"]'):
        assert act(bots.one, approved, "claim").status_code in (403, 409)
        for id in (over_mcp, waiting["id"], approved["id"]):
            assert "does not list the tool" in office.rita.reaches(id, "denied")["result"]
        assert office.rita.request(others["id"])["status"] == "pending"
    assert office.effects(label) == []


def test_a_call_that_has_run_still_gives_its_result_when_its_tool_is_taken_away(office, bots, label):
    office.rita.decide(id := start_task(bots.one, "pay", label=label), APPROVE).raise_for_status()
    office.rita.reaches(id, "done")
    with reloaded(office, f"[agent.{bots.names[0]}]\ntools = []"):
        first, second = (post(bots.one, "tools/call", name="pay", arguments={"label": label}) for _ in "12")
    assert "Paid 1." in first.text and "does not list" in second.text and office.effects(label) == ["1"]


# Two agents with a tool of one name


def test_a_grant_covers_no_call_of_the_same_person_through_another_agent(office, bots, label):
    first, _ = in_graph(office, bots.one, "Shop", prompt := f"pay label={label}")
    office.rita.decide(first["id"], GRANT).raise_for_status()
    office.rita.reaches(first["id"], "done")

    assert in_graph(office, bots.one, "Shop", prompt)[0] is None
    other, _ = in_graph(office, bots.one, "agent", prompt)
    assert (
        other["status"]
        == office.rita.request(start_task(bots.one, "pay", label=label))["status"]
        == "pending"
    )
    assert "The same call was started" in other["warning"]  # the two graphs share this very tool
    grants = office.rita.http.get("/api/grants").json()["items"]
    assert [one["agent"] for one in grants if one["request_id"] == first["id"]] == ["Shop"]


@pytest.mark.parametrize("user", ["Ada", None])
def test_a_grant_covers_only_calls_for_the_same_user(office, bots, user):
    first = submit(bots.one, "refund", **{"for": user})
    office.rita.decide(first["id"], GRANT).raise_for_status()

    later = {name: submit(bots.one, "refund", **{"for": name})["status"] for name in ("Ada", "Bo", None)}
    assert later == {"Ada": "pending", "Bo": "pending", None: "pending", user: "approved"}
    assert submit(bots.other, "refund", **{"for": user})["status"] == "pending"
    [grant] = bots.one.http.get("/api/grants").json()["items"]
    assert ('may call refund for the user "Ada"' in grant["covers"]) == bool(user)


def test_only_an_agents_own_call_counts_as_having_run_lately(office, bots, label):
    run(office, bots.one, first := submit(bots.one, "refund", args := {"order": label}))
    theirs = submit(bots.other, "refund", args)
    assert theirs["warning"] is None and office.rita.request(theirs["id"])["warning"] is None
    run(office, bots.other, theirs)
    assert first["id"][:8] in submit(bots.one, "refund", args)["warning"]


def test_an_unknown_call_holds_back_its_repeat_only_for_the_same_tool(office, bots, label):
    mine = submit(bots.one, "lookup", args := {"order": label})
    claim = act(bots.one, mine, "claim").json()["claim"]
    act(bots.one, mine, "result", claim=claim, status="unknown").raise_for_status()
    assert [submit(bot, "lookup", args)["status"] for bot in (bots.one, bots.other)] == [
        "pending",
        "approved",
    ]

    # Both of these reach the deployment's one tool.
    post(bots.one, "tools/call", name="try_wire", arguments={"label": label})
    assert office.rita.request(start_task(bots.other, "try_wire", label=label))["status"] == "pending"


def test_a_shared_budget_spans_agents_and_a_budget_by_agent_does_not(office, bots):
    def spend(bot, name):
        request = submit(bot, name, {"amount": 6})
        act(bot, request, "claim")
        return bot.request(request["id"])["status"]

    assert [spend(bot, "shared") for bot in (bots.one, bots.other)] == ["running", "denied"]
    assert [spend(bot, "apart") for bot in (bots.one, bots.other, bots.one)] == [
        "running",
        "running",
        "pending",
    ]


def test_a_freeze_holds_every_agents_tool_of_that_name(office, bots, label):
    office.rita.http.post("/api/freeze", json={"tool": (name := f"look{label}")}).raise_for_status()
    try:
        assert [submit(bot, name)["status"] for bot in (bots.one, bots.other)] == ["pending"] * 2
    finally:
        office.rita.http.delete("/api/freeze", params={"tool": name}).raise_for_status()


def test_one_agents_rule_does_not_say_how_anothers_argument_is_read(office, bots):
    def languages(bot):
        return submit(bot, "execute", {"command": "rm x"})["layout"].get("languages", {})

    assert languages(office.add_user("coder")) and not languages(bots.one)


def test_bulk_work_keeps_the_agents_apart(office, bots, label):
    for bot, amount in ((bots.one, 1), (bots.one, 2), (bots.other, 40)):
        submit(bot, name := f"refund{label}", {"amount": amount}, **{"for": f"user-{amount}"})

    batch = office.rita.http.get("/api/bulk", params={"tool": name}).json()
    assert [(group["agent"], len(group["members"])) for group in batch["groups"]] == [
        *zip(bots.names, (2, 1), strict=True)
    ]
    assert {total["agent"]: total["sum"] for total in batch["totals"]} == dict(
        zip(bots.names, ("3", "40"), strict=True)
    )
    assert office.rita.http.get("/api/bulk", params={"agent": bots.names[1]}).json()["count"] == 1
    page = office.rita.http.get("/inbox/bulk", params={"agent": bots.names[0]}).text
    assert f"Agent: {bots.names[0]}" in page and "user-2" in page and "user-40" not in page
    printed = office.cli("bulk", "--agent", bots.names[1], SIGNOFF_TOKEN=office.rita.token).stdout
    assert "1 request in 1 group" in printed and "not verified" in printed and "user-40" in printed


# Where the agent shows


def test_the_agent_is_a_filter_in_any_letter_case(office, bots, label):
    shop, _ = in_graph(office, bots.one, "Shop", f"pay label={label}")
    own, other = (submit(bot, "refund", {"order": label}) for bot in (bots.one, bots.other))

    for agent, found in {" sHop ": shop, bots.names[0].upper(): own, bots.names[1]: other}.items():
        assert [one["id"] for one in office.rita.requests(agent=agent, q=label)] == [found["id"]]
        page = office.rita.http.get("/inbox", params={"agent": agent, "q": label}).text
        assert [one for one in (shop, own, other) if one["id"] in page] == [found] and "1 request<" in page
    assert bots.other.requests(agent=bots.names[0]) == []
    assert office.rita.http.get("/api/approvals", params={"agent": "a\0"}).status_code == 422

    printed = office.cli("list", "--agent", "shop", SIGNOFF_TOKEN=office.rita.token).stdout
    assert shop["id"][:8] in printed and "Shop" in printed and own["id"][:8] not in printed


def test_the_agent_is_on_the_card_the_trail_and_each_webhook(office, bots, label):
    shop, _ = in_graph(office, bots.one, "Shop", f"pay label={label}")
    plan = propose(bots.other, step("refund"))
    assert office.rita.http.get(f"/api/plans/{plan['id']}").json()["agent"] == bots.names[1]
    assert f"{bots.names[0]} · Shop" in office.rita.http.get("/inbox", params={"q": label}).text

    for id, agent in {shop["id"]: "Shop", plan["id"]: bots.names[1]}.items():
        assert f"Agent: {agent}" in office.rita.http.get(f"/inbox/{id}").text
        assert office.rita.events(id)[0]["data"]["agent"] == agent
        office.rita.decide(id, {"type": "reject"}).raise_for_status()

        def told(id=id):
            return {one["event"]: one["agent"] for one in office.hooks if one["request_id"] == id}

        until(lambda: "rejected" in told())
        assert set(told().values()) == {agent}
    assert '""agent"": ""Shop""' in office.rita.http.get("/inbox/trail/export.csv", params={"q": label}).text


def test_the_end_user_shows_as_the_agents_word_and_can_be_found_and_erased(office, bots, label):
    request = submit(bots.one, "refund", **{"for": (user := f"<b>Ada {label}x")})
    card = office.rita.http.get(f"/inbox/{request['id']}").text
    assert f"For &lt;b&gt;Ada {label}x, the agent says (not verified)" in card
    assert user in office.cli("show", request["id"], SIGNOFF_TOKEN=office.rita.token).stdout
    assert office.rita.events(request["id"])[0]["data"]["for"] == user
    assert [one["id"] for one in office.rita.requests(q=f"ada {label}x")] == [request["id"]]

    office.rita.decide(request["id"], GRANT).raise_for_status()
    bots.one.http.post(f"/api/approvals/{request['id']}/cancel").raise_for_status()
    erased = office.cli("erase", "--matching", f"Ada {label}x")
    assert erased.returncode == 0, erased.stdout + erased.stderr

    left = [office.rita.request(request["id"]), office.rita.events(request["id"])]
    assert f"{label}x" not in json.dumps(left) + bots.one.http.get("/api/grants?ended=true").text
    assert left[0]["agent"] == left[1][0]["data"]["agent"] == bots.names[0]
    assert office.rita.requests(q=f"{label}x") == []


def test_insights_count_each_agents_calls(office, bots, label):
    name = f"refund{label}"
    run(office, bots.one, submit(bots.one, name))
    for _ in range(2):
        office.rita.decide(submit(bots.other, name)["id"], {"type": "reject"}).raise_for_status()

    report = office.rita.http.get("/api/insights").json()
    tools = {one["agent"]: one["tools"] for one in report["agents"]}
    assert [[(t["tool"], t["calls"]) for t in tools[agent]] for agent in bots.names] == [
        [(name, 1)],
        [(name, 2)],
    ]
    rules = [
        (one["agent"], one["approved"], one["refused"]) for one in report["rules"] if one["tool"] == name
    ]
    assert rules == [(bots.names[0], 1, 0), (bots.names[1], 0, 2)]
    assert sum(one["total"]["calls"] for one in report["agents"]) == report["total"]["calls"]
    assert f"?agent={bots.names[1]}" in office.rita.http.get("/inbox/insights").text

    only = office.rita.http.get("/api/insights", params={"agent": bots.names[1].upper()}).json()
    assert (only["total"]["calls"], only["total"]["outcomes"]["rejected"]) == (2, 2)
    rows = office.cli("report", "--agent", bots.names[1], "--format", "csv").stdout.splitlines()
    assert f"agents,,,{name},,,calls,2,{bots.names[1]}" in rows and "total,,,,,,calls,2," in rows


def test_metrics_have_a_bounded_number_of_labels_that_add_up(office, bots):
    for number in range(health.MAX_TOOLS + 3):
        request = submit(bots.one, f"tool{number}")
        office.rita.decide(request["id"], {"type": "reject"}).raise_for_status()

    figures = scrape(office.rita)
    rejected = {
        tuple(key.split()[1:]): value
        for key, value in figures.items()
        if key.startswith("signoff_agent_outcomes_total") and "rejected" in key.split()
    }
    own = {tool: value for (agent, _, tool), value in rejected.items() if agent == bots.names[0]}
    assert own == {f"tool{number}": 1 for number in range(health.MAX_TOOLS)} | {"(other)": 3}
    assert sum(rejected.values()) == figures["signoff_outcomes_total rejected"]
