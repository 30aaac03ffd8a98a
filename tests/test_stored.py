"""What an earlier release stored still opens.

`stored/0001` has SQL dumps of a data folder after `examples/pause_and_resume.py ask stored 'refund_order
order_id=o-1 amount=20 reason=迟到'`. `stored/0001-team` has dumps of a server under `tokens` that was killed
with a request in each status. `stored/0014-team` has those of a killed server with HTTP and MCP callers,
bounds, secrets and undelivered messages; its `contents.json` is what that server's routes last said.
Requests in all of them expire after ten years, the longest that a policy allows.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from types import SimpleNamespace

import psycopg
import pytest
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from signoff.ledger.database import FORMAT, open_database
from signoff.settings import load_settings
from tests.harness import APPROVE, BIN, ROOT, Server, clean_env, edit, until
from tests.harness.receiver import SECRET, Receiver
from tests.mcp_gateway.steps import post, start_task

STORED = ROOT / "tests" / "stored"


def run(*command):
    return subprocess.run(command, env=clean_env(), capture_output=True, text=True, timeout=120, check=True)


def restore(dumps, data, adapt=str):
    data.mkdir()
    for dump in dumps.glob("*.sql"):
        with closing(sqlite3.connect(data / f"{dump.stem}.db")) as connection:
            connection.executescript(adapt(dump.read_text(encoding="utf-8")))


def load(request, dumps, folder, adapt=str):
    """Put the dumps in the database that they are named after, and return the settings that lead to it."""
    if dumps.name == "sqlite":
        restore(dumps, folder / ".signoff", adapt)
        return {}
    url = request.getfixturevalue("postgres").new_database()
    with psycopg.connect(url) as connection:
        connection.execute(adapt((dumps / "dump.sql").read_text(encoding="utf-8")).encode())
    return {"SIGNOFF_DATABASE_URL": url}


def released_config(stored):
    config = json.loads((stored / "langgraph.json").read_text())
    return config | {"graphs": {name: str(ROOT / path) for name, path in config["graphs"].items()}}


@pytest.mark.parametrize("dumps", sorted(STORED.glob("[0-9]" * 4)), ids=lambda path: path.name)
def test_a_paused_thread_keeps_its_request_and_runs_once(dumps, tmp_path):
    restore(dumps, data := tmp_path / ".signoff")

    approved = run(sys.executable, ROOT / "examples" / "pause_and_resume.py", "approve", "stored")

    assert approved.stdout.startswith("Refunded 20.00")
    with closing(sqlite3.connect(data / "signoff.db")) as connection:
        assert connection.execute("SELECT status FROM signoff_requests").fetchall() == [("done",)]
        assert connection.execute("SELECT reason FROM sample_refunds").fetchall() == [("迟到",)]
    run(BIN / "signoff", "audit", "verify")


DATABASES = ["sqlite", pytest.param("postgres", marks=pytest.mark.system)]
TEAM = STORED / "0001-team"
ENDED = ("done", "failed", "rejected", "answered", "expired", "denied", "cancelled", "unknown")


@pytest.fixture(scope="module", params=DATABASES)
def team(request, tmp_path_factory):
    """Today's code on the old data, under the `langgraph.json` of that release."""
    folder, dumps = tmp_path_factory.mktemp("stored"), TEAM / request.param
    settings, config = load(request, dumps, folder), released_config(TEAM)
    contents, policy = json.loads((dumps / "contents.json").read_text()), (TEAM / "policy.toml").read_text()
    with Server(folder, policy, config=config, SIGNOFF_AUTH="tokens", **settings) as server:
        people = {name: server.client(token) for name, token in contents["tokens"].items()}
        yield SimpleNamespace(server=server, head=contents["head"], cases=contents["requests"], **people)


def test_each_ended_request_opens_with_its_decisions_and_its_trail(team):
    found = {name: team.root.request(team.cases[name]["request"]) for name in ENDED}
    assert [request["status"] for request in found.values()] == list(ENDED)
    done = found["done"]
    assert (done["args"]["body"], done["original_args"]["body"], done["approvers"]) == (
        "已修改",
        "Hello",
        ["rita"],
    )
    assert found["rejected"]["decisions"][0]["message"] == "No"
    assert [event["event"] for event in team.rita.events(done["id"])][-2:] == ["running", "done"]
    assert "Sent" in team.root.http.get(f"/inbox/{done['id']}").text
    settled = team.rita.http.post(f"/api/approvals/{found['unknown']['id']}/settle", json={"outcome": "done"})
    assert settled.json()["status"] == "done"


def test_old_requests_are_found_by_their_text_their_deciders_and_their_time(team):
    def found(**search):
        ids = {request["id"] for request in team.root.requests(**search)}
        return {name for name, case in team.cases.items() if case["request"] in ids}

    assert found(q="修改") == {"done"}
    assert found(q="REFUND 1200") == {"one_of_two"}
    assert {"done", "rejected"} <= found(decided_by="rita") and "expired" not in found(decided_by="rita")
    made = team.root.request(team.cases["done"]["request"])["created_at"]
    assert "done" in found(since=made) - found(until=made)


@pytest.mark.parametrize(
    ("name", "decisions", "status", "said"),
    [
        ("pending", [("rita", edit("send_email", body="New"))], "done", "Sent “pending”"),
        ("question", [("ann", 7)], "answered", "7"),
        ("one_of_two", [("finn", APPROVE)], "done", "Refunded 1200.00 of order o-2, approved by fay, finn."),
        ("edited", [("fay", APPROVE), ("finn", APPROVE)], "done", "Refunded 1100.00 of order o-4"),
        ("confirming", [("rita", APPROVE)], "done", "Deleted user u-2"),
        ("approved", [], "done", "Sent “approved@decided”"),
        ("running", [], "unknown", "The outcome of send_email is unknown"),
        ("running_idempotent", [], "done", "Refunded 20.00 of order o-1"),
    ],
)
def test_each_open_request_finishes_in_its_own_thread(team, name, decisions, status, said):
    case = team.cases[name]
    for who, decision in decisions:
        getattr(team, who).decide(case["request"], decision).raise_for_status()
    assert team.ann.answer(case["thread"]).startswith(said)
    [request] = team.ann.requests(thread_id=case["thread"])
    assert (request["id"], request["status"], request["changes"]) == (case["request"], status, [])


def test_nothing_ran_twice_and_the_trail_still_leads_through_its_old_head(team):
    for name in ("approved", "running", "running_idempotent"):
        team.ann.answer(team.cases[name]["thread"])
    assert (len(team.server.mails("approved@decided")), team.server.mails("running@claimed")) == (1, [])
    assert team.server.query("SELECT cents FROM sample_refunds WHERE order_id = 'o-1'") == [(2000,)]
    verified = team.server.cli("audit", "verify", "--head", team.head)
    assert verified.returncode == 0, verified.stderr


OFFICE = STORED / "0014-team"
EXACT = {"args", "original_args", "facts", "original_facts", "caller_says", "same", "at_most", "data"}
MAY_HAVE_RUN = "Signoff was restored from a backup, and this call may have run since."


def recorded(dumps):
    return json.loads((dumps / "contents.json").read_text(encoding="utf-8"))


def office_server(dumps, folder, **settings):
    """Not yet started. The effects are those that the tools had had when the data was stored."""
    for file in (OFFICE / "tools.py", dumps / "effects.txt"):
        shutil.copy(file, folder)
    settings |= {"SIGNOFF_AUTH": "tokens", "SIGNOFF_TOOLS": "tools.py", "SIGNOFF_SAMPLE_TOOLS": "false"}
    return Server(folder, (OFFICE / "policy.toml").read_text(), config=released_config(OFFICE), **settings)


def effects(server, start):
    lines = (server.folder / "effects.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line.startswith(start)]


@contextmanager
def notice_receiver():
    """Yields its Apprise URL, and the texts that it has taken."""
    texts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts.append(json.loads(self.rfile.read(int(self.headers["content-length"])))["message"])
            self.send_response(200)
            self.end_headers()

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"json://127.0.0.1:{server.server_port}", texts
        server.shutdown()


def stored_name(url):
    """What format 0014 calls the receiver at this URL."""
    return sha256(json.dumps([url]).encode()).hexdigest()[:32]


def items(person, path, **params):
    """Every page of a listing."""
    page = person.http.get(path, params=params).raise_for_status().json()
    cursor = page.get("next_cursor")
    return page["items"] + (items(person, path, **params | {"cursor": cursor}) if cursor else [])


def like(found, then):
    """What was found, without the fields that a later release has added. Those in `EXACT` may gain none."""
    if isinstance(found, dict) and isinstance(then, dict):
        kept = {key: found[key] for key in then if key in found}
        return {key: value if key in EXACT else like(value, then[key]) for key, value in kept.items()}
    if isinstance(found, list) and isinstance(then, list) and len(found) == len(then):
        return list(map(like, found, then))
    return found


@pytest.fixture(scope="module", params=DATABASES)
def office(request, tmp_path_factory):
    """Today's code on format 0014. `opened` is what its routes said before any test changed anything."""
    folder, dumps = tmp_path_factory.mktemp("stored"), OFFICE / request.param
    then = recorded(dumps)
    with Receiver() as webhooks, notice_receiver() as (notice_url, notices):

        def readdress(sql):
            """A backlog belongs to a URL, and the ports of that day may be taken now."""
            sql = sql.replace(stored_name(then["webhook_url"]), stored_name(webhooks.url))
            return sql.replace(stored_name(then["notice_url"]), stored_name(notice_url))

        settings = load(request, dumps, folder, readdress) | {
            "SIGNOFF_WEBHOOK_URLS": webhooks.url,
            "SIGNOFF_WEBHOOK_SECRET": SECRET,
            "SIGNOFF_NOTIFY_URLS": notice_url,
            "SIGNOFF_NOTIFY_GATHER": 0,
        }
        with office_server(dumps, folder, **settings) as server:
            people = {name: server.client(token) for name, token in then["tokens"].items()}
            root, ids = people["root"], {name: case["id"] for name, case in then["requests"].items()}
            opened = {
                "requests": {name: root.request(id) for name, id in ids.items()},
                "budgets": items(root, "/api/budgets"),
                "grants": items(root, "/api/grants", ended=True),
                "freezes": items(root, "/api/freeze"),
                "long_thread": [m["content"] for m in people["ann"].messages(thread_of(then, "long"))],
            }
            stored = {"dumps": dumps, "then": then, "ids": ids, "opened": opened}
            yield SimpleNamespace(server=server, webhooks=webhooks, notices=notices, **stored, **people)


def thread_of(then, name):
    return then["requests"][name]["thread_id"]


def approve(person, request_id):
    return person.decide(request_id, APPROVE).raise_for_status().json()


def collect(person, request_id):
    reply = post(person, "tools/call", name="signoff_result", arguments={"request_id": request_id})
    return reply.raise_for_status().text


def test_every_request_reads_as_it_did(office):
    for name, then in office.then["requests"].items():
        if then["status"] == "running":  # its worker is gone, so it is about to become unknown
            then = {key: value for key, value in then.items() if key not in ("status", "result")}
        if name == "repeat":  # its warning lapses a day after the data was stored
            then = {key: value for key, value in then.items() if key != "warning"}
        assert like(office.opened["requests"][name], then) == then, name


@pytest.mark.parametrize("part", ["budgets", "grants", "freezes", "long_thread"])
def test_the_bounds_and_the_long_thread_read_as_they_did(office, part):
    assert like(office.opened[part], office.then[part]) == office.then[part]


def test_old_requests_and_grants_have_their_agents(office):
    requests = office.opened["requests"].values()
    agents = {request["agent"] for request in requests}
    report = office.root.http.get("/api/insights").json()
    assert len(agents) > 1 and "" not in agents and agents <= {one["agent"] for one in report["agents"]}
    listed = {request["id"] for request in office.root.requests(limit=1000)}
    for agent in agents:
        own = {request["id"] for request in requests if request["agent"] == agent} & listed
        found = office.root.requests(agent=agent, limit=1000)
        assert own <= {one["id"] for one in found} and {one["agent"] for one in found} <= {agent}
    for grant in office.opened["grants"]:
        assert grant["agent"] == office.root.request(grant["request_id"])["agent"]


def test_every_request_has_its_page_and_its_place_in_the_list(office):
    listed = {request["id"] for request in items(office.root, "/api/approvals")}
    assert {name for name, id in office.ids.items() if id not in listed} == {"allowed", "past_cap"}
    for id in office.ids.values():
        office.root.http.get(f"/inbox/{id}").raise_for_status()


def test_the_long_thread_resumes_and_its_call_runs_once(office):
    thread = thread_of(office.then, "long")
    assert office.ann.interrupts(thread)[0]["value"]["request_id"] == office.ids["long"]
    approve(office.rita, office.ids["long"])

    assert office.ann.answer(thread) == "Paid 20 for o-1."
    assert [m["content"] for m in office.ann.messages(thread)][:-2] == office.then["long_thread"]
    assert office.rita.decide(office.ids["long"], APPROVE).status_code == 409
    assert effects(office.server, "pay o-1") == ["pay o-1 15", "pay o-1 20"]


def test_a_stored_question_takes_its_answer(office):
    office.ann.decide(office.ids["question"], 4).raise_for_status()
    assert office.ann.answer(thread_of(office.then, "question")) == "4"


def test_mcp_calls_keep_their_results_and_their_facts(office):
    assert "Paid 30 for o-3." in collect(office.bot, office.ids["mcp_done"])
    approve(office.rita, office.ids["mcp_waiting"])
    assert office.bot.reaches(office.ids["mcp_waiting"], "done")["changes"] == []
    assert "Paid 20 for o-2." in collect(office.bot, office.ids["mcp_waiting"])
    assert effects(office.server, ("pay o-2", "pay o-3")) == ["pay o-3 30", "pay o-2 20"]


def test_http_calls_keep_their_keys_and_give_one_claim(office):
    def act(name, action, **body):
        return office.bot.http.post(f"/api/calls/{office.ids[name]}/{action}", json=body or None)

    again = office.bot.http.post("/api/calls", json={"key": "http_done", "name": "job", "args": {"n": 6}})
    assert (again.json()["id"], again.json()["output"]) == (office.ids["http_done"], {"receipt": "r-6"})
    approve(office.rita, office.ids["http_waiting"])
    for name, args in (("http_waiting", {"n": 4}), ("http_approved", {"n": 50})):
        assert act(name, "claim").json()["args"] == args
        assert act(name, "claim").status_code == 409
    assert act("http_running", "claim").status_code == 409
    late = act("http_running", "result", claim=office.then["claim"], status="done", result="Late.")
    assert late.json()["status"] == "done"


def test_the_budgets_are_still_partly_spent(office):
    past = office.bot.request(start_task(office.bot, "tip", to="ada", amount=21))
    assert (past["status"], "past the budget" in past["warning"]) == ("pending", True)
    post(office.bot, "tools/call", name="tip", arguments={"to": "ada", "amount": 20}).raise_for_status()
    assert effects(office.server, "tip") == ["tip ada 30", "tip ada 20"]
    capped = office.bot.http.post("/api/calls", json={"key": "new", "name": "lend", "args": {"n": 3}})
    assert capped.json()["status"] == "denied"


def test_the_grant_covers_the_calls_that_it_had_left(office):
    for text in ("three", "four"):
        post(office.bot, "tools/call", name="mail", arguments={"to": "bob", "text": text}).raise_for_status()
    for to in ("bob", "cy"):  # one grant is now used up, and the other was revoked
        assert office.bot.request(start_task(office.bot, "mail", to=to, text="five"))["status"] == "pending"
    assert effects(office.server, "mail bob") == [f"mail bob {n}" for n in ("one", "two", "three", "four")]


def test_the_freeze_holds_its_calls_until_it_ends(office):
    held = [office.ids[name] for name in ("frozen_graph", "frozen_mcp")]
    assert approve(office.rita, office.ids["frozen_allowed"])["status"] == "approved"
    [paused] = office.ann.interrupts(thread_of(office.then, "frozen_graph"))
    assert "rita has frozen ship" in paused["value"]["error"]
    assert [office.root.request(id)["status"] for id in held] == ["approved"] * 2
    assert effects(office.server, "ship") == []

    office.root.http.delete("/api/freeze").raise_for_status()

    assert office.ann.answer(thread_of(office.then, "frozen_graph")) == "Shipped crate."
    for name in ("frozen_mcp", "frozen_allowed"):
        office.bot.reaches(office.ids[name], "done")
    assert sorted(effects(office.server, "ship")) == ["ship barrel", "ship crate", "ship small"]


def test_a_delegate_and_their_lender_are_still_one_approver(office):
    assert json.loads(office.server.cli("user", "delegations", "--json").stdout) == office.then["delegations"]
    assert office.fay.decide(office.ids["delegated"], APPROVE).status_code == 409
    assert office.lou.decide(office.ids["delegated"], APPROVE).status_code == 404
    approve(office.finn, office.ids["delegated"])
    assert office.bot.reaches(office.ids["delegated"], "done")["approvers"] == ["dan", "finn"]
    assert effects(office.server, "pay o-6") == ["pay o-6 1600"]


def test_a_secret_reaches_only_its_tool_and_erased_words_stay_gone(office):
    approve(office.rita, office.ids["secret_waiting"])
    assert office.root.reaches(office.ids["secret_waiting"], "done")["result"] == "Logged in with **********."
    assert effects(office.server, "login db-1") == ["login db-1 hunter2-waiting"]

    shown = json.dumps([items(office.root, "/api/approvals"), items(office.root, "/api/audit")])
    for name in ("secret_waiting", "secret_done", "secret_repeated", "erased"):
        shown += office.root.http.get(f"/inbox/{office.ids[name]}").raise_for_status().text
    for hidden in ("hunter2", "Private-Words"):
        assert hidden not in shown and office.root.requests(q=hidden) == []


def test_the_trail_holds_the_exported_events_and_both_verify(office):
    export = office.dumps / "trail.jsonl"
    exported = [json.loads(line) for line in export.read_text(encoding="utf-8").splitlines()]
    events = [{key: value for key, value in line.items() if key != "proof"} for line in exported]
    assert like(items(office.root, "/api/audit")[: len(events)], events) == events
    for source in ([], [export]):
        verified = office.server.cli("audit", "verify", *source, "--head", office.then["head"])
        assert verified.returncode == 0, verified.stderr


def test_the_webhooks_go_on_from_the_one_that_was_refused(office):
    refused, last = office.then["refused_webhook"], items(office.root, "/api/audit")[-1]["seq"]
    until(lambda: any(event["seq"] == last for event in office.webhooks.events))

    delivered = list(dict.fromkeys(event["seq"] for event in office.webhooks.events))
    assert delivered[: last + 1 - refused["seq"]] == list(range(refused["seq"], last + 1))
    same = {key: value for key, value in refused.items() if key != "url"}  # which names the server's port
    assert like(office.webhooks.events[0], same) == same


def test_the_notices_that_waited_are_sent_unless_they_are_outdated(office):
    def told(name):
        return [text.partition(":")[0] for text in office.notices if office.ids[name] in text]

    headlines = {
        "past_budget": ["Approval needed"],
        "lapsed": ["Outcome unknown"],
        "expired": ["Expired"],
        "escalated": ["Approval needed", "Escalated"],
        "secret_repeated": ["Approval needed"],
    }
    until(lambda: all(len(told(name)) >= len(wanted) for name, wanted in headlines.items()))
    assert {name: sorted(told(name)) for name in headlines} == headlines
    assert told("rejected") == []


def test_the_call_that_was_running_is_unknown_and_does_not_run_again(office):
    assert office.ann.answer(thread_of(office.then, "running")).startswith(
        "The outcome of attempt is unknown"
    )
    assert office.root.request(office.ids["running"])["status"] == "unknown"
    assert effects(office.server, "attempt hangs") == ["attempt hangs"]


@pytest.mark.parametrize("dumps", DATABASES)
def test_a_backup_of_format_0014_restores_and_its_paused_call_is_asked_about_again(dumps, request, tmp_path):
    """On PostgreSQL the dump is the backup. SQLite's was made before the erasure, which is carried over."""
    then = recorded(dumps := OFFICE / dumps)
    server = office_server(dumps, tmp_path, **load(request, dumps, tmp_path))
    restored = server.cli("restore", dumps / "backup.zip" if "backup" in then else "--in-place")
    assert restored.returncode == 0, restored.stderr

    with server:
        ann, rita, root = (server.client(then["tokens"][name]) for name in ("ann", "rita", "root"))
        paused, erased = (root.request(then["requests"][name]["id"]) for name in ("long", "erased"))
        assert (paused["status"], MAY_HAVE_RUN in paused["warning"]) == ("pending", True)
        assert erased["erased_at"] and not erased["args"]
        assert then.get("backup", then)["head"] in [event["hash"] for event in items(root, "/api/audit")]
        approve(rita, paused["id"])
        assert ann.answer(paused["thread_id"]) == "Paid 20 for o-1."
        assert effects(server, "pay o-1") == ["pay o-1 15", "pay o-1 20"]


def test_a_new_ledger_has_the_newest_format_and_none_of_the_shops_tables(database):
    config = Config()
    config.set_main_option("script_location", "signoff.ledger:migrations")
    with open_database(load_settings()).read() as connection:
        assert {name.partition("_")[0] for name in inspect(connection).get_table_names()} == {"signoff"}
    assert ScriptDirectory.from_config(config).get_current_head() == FORMAT


@pytest.mark.parametrize(
    "names",
    [
        "agent: gated build_graph current_call OutcomeUnknown",
        "agent.checkpoints: checkpointer",
        "agent.offline: OfflineModel",
        "agent.errors: SignoffError SetupError Unauthenticated Forbidden NotFound Conflict Invalid",
        "agent.cli.main: app",
        "agent.server.auth: auth",
        "agent.settings: Settings load_settings",
        "agent.approvals.gate: GatedTool gated",
        "agent.approvals.execution: CurrentCall current_call",
    ],
)
def test_released_names_are_still_there(names):
    module, _, wanted = names.partition(": ")
    assert all(getattr(import_module(module), name) for name in wanted.split())
