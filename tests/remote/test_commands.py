"""The route that a project's library uses, sent what that library would never send."""

import copy
from itertools import cycle
from uuid import uuid4

import pytest

from agent.tools.questions import ask_human
from signoff.gateway import graphs
from signoff.ledger.remote import PATH
from tests.harness import APPROVE, edit
from tests.inprocess import Chat
from tests.remote.central import Central
from tests.remote.test_faults import JOBS
from tests.remote.test_gate import wallet
from tests.scripted import call

ODD = [None, "", "a\0\ud800", 10**30, -1e308, float("nan"), [{"a": 1}], {"type": {"a": [1]}}, "*"]
POLICY = '[agent.bot]\nfacts = true\ntools = ["*"]'


def places(value, path=()):
    inside = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in inside:
        yield (*path, key)
        yield from places(item, (*path, key))


def put(message, path, value):
    holder = changed = copy.deepcopy(message)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return changed


@pytest.fixture
def central(tmp_path, monkeypatch):
    return Central(tmp_path, monkeypatch, POLICY)


def command(central, who, name, **args):
    return central.post(who, PATH, {"command": name, "args": args})


def use_the_queue(chat):
    wakeups = chat.signoff.wakeups
    wakeups.adopt("t", "ann", "graph")
    [wakeup] = wakeups.due(4)
    wakeups.postpone(wakeups.lease(wakeup), 1)
    wakeups.finish(wakeup, gone=False)
    wakeups.deleted("t", "ann")
    wakeups.was_deleted("t", 0)


def test_an_odd_value_anywhere_is_no_server_error_and_breaks_no_page(central):
    for asked, _ in JOBS.values():
        chat = Chat([asked], tools=[wallet()[1]])
        central.decide(*chat.say()).raise_for_status()
        chat.resume("go")
    (chat := Chat([call("ask_human", question="How many?")], tools=[ask_human])).say()
    chat.resume("3")
    use_the_queue(chat)
    samples, odd = {message["command"]: message for message in reversed(central.sent)}, cycle(ODD)
    samples["open"] = [message for message in central.sent if message["command"] == "open"][1]
    assert samples["open"]["args"]["new"]["may_wait"] and {"start", "answer", "check"} < samples.keys()
    for name, sample in samples.items():
        for path in places(sample["args"], ("args",)):
            if new := sample["args"].get("new"):
                new["key"] = new["origin"]["conversation"] = uuid4().hex
            reply = central.post("bot", PATH, put(sample, path, next(odd)))
            assert reply.status_code < 500, (name, path)
            if new and isinstance(made := reply.json().get("result"), dict):
                assert central.send("root", "GET", f"/inbox/{made['id']}").is_success
    for text in "prompt", "turn":
        assert (
            central.post(
                "bot", PATH, put(samples["open"], ("args", "new", "origin", text), "\ud800")
            ).status_code
            == 422
        )
    for page in "/inbox", "/inbox?view=history", "/api/approvals", "/api/audit", "/api/insights":
        assert central.send("root", "GET", page).is_success


@pytest.mark.parametrize("name", ["mro", "threads.lag", "threads.open", "threads._update", "__init__", ""])
def test_there_are_no_other_commands(central, name):
    reply = command(central, "bot", name)
    assert reply.status_code == 422 and "Upgrade the server" in reply.text


def test_no_command_reaches_another_accounts_request_or_thread(central):
    chat = Chat([JOBS["plan"][0]], [call("spend", "2", amount=1)], tools=[wallet()[1]])
    central.decide(*chat.say()).raise_for_status()
    [held] = chat.resume("go")
    chat.resume("go")
    use_the_queue(chat)
    id, thread = held.value["request_id"], chat.config["configurable"]["thread_id"]
    more = {
        "cancel": {"reason": "No.", "statuses": ["pending"], "seen": None},
        "answer": {"value": "1", "revision": None},
        "renew": {"token": "x"},
        "note": {"notes": {}},
        "wake_at": {"address": "x"},
        "in_slot": {"slot": ""},
        "of_conversation": {"statuses": ["pending", "done"]},
    }
    messages = [m for m in central.sent if not m["command"].startswith(("open", "threads.", "denies"))]
    for name in [*more, "withdraw", "tick", "obstacle", "last_turn", "run_config_of"]:
        messages.append({"command": name, "args": {"id": id, "thread": thread, **more.get(name, {})}})
    unasked = {"open", "open_plan", "denies_outright", "needs_no_facts", "preview_failed", "follow"}
    assert {message["command"] for message in messages} == graphs._ON_REQUESTS.keys() - unasked

    def stored():
        return central.get("/api/audit"), central.request(held), chat.signoff.wakeups.find(["t"])

    before = stored()
    for message in messages:
        reply = central.post("other", PATH, message)
        result = reply.json().get("result")
        assert reply.status_code == 404 or (reply.is_success and not (result and result[0])), message
    for message in (m for m in central.sent if m["command"].startswith("threads.find")):
        assert central.post("other", PATH, message).json()["result"] == {}
    for name in "recover", "nudge", "deleted", "due":
        reply = command(central, "other", f"threads.{name}", thread_id="t", owner="x", limit=9)
        assert not reply.raise_for_status().json()["result"]
    assert stored() == before


def test_a_project_cannot_hold_every_subject(central):
    [held] = Chat([JOBS["call"][0]], tools=[wallet()[1]]).say()
    assert (
        central.post(
            "bot", PATH, put(central.sent[-1], ("args", "bid", "read", "subjects"), ["*"])
        ).status_code
        == 422
    )
    noted = command(central, "bot", "note", id=held.value["request_id"], notes={"subjects": ["*"]})
    assert "*" not in noted.json()["result"]["origin"]["details"]["subjects"]


def test_a_resume_approves_nothing_even_if_the_projects_account_could(tmp_path, monkeypatch):
    central = Central(tmp_path, monkeypatch, '[[rule]]\ntool = "*"\nself_approval = true')
    central.signoff.accounts.set_roles("bot", ["reviewer"])
    [held] = Chat([call("spend", amount=5)], tools=[wallet()[1]]).say()
    reply = command(central, "bot", "answer", id=held.value["request_id"], value=APPROVE, revision=1)
    assert reply.status_code == 403 and central.request(held)["status"] == "pending"


def test_the_policy_judges_the_arguments_that_people_are_shown(central):
    Chat([call("spend", amount=50)], tools=[wallet()[1]]).say()
    opening = put(next(one for one in central.sent if one["command"] == "open"), ["args", "new", "key"], "k")
    reply = central.post("bot", PATH, put(opening, ["args", "call", "policy_args", "amount"], 5))
    assert reply.status_code == 422 and "not those that people are shown" in reply.text


def test_an_edit_that_comes_while_the_facts_are_read_is_what_runs(central):
    spent, spend = wallet()
    chat = Chat([call("spend", amount=50)], tools=[spend])
    [held] = chat.say()
    central.decide(held).raise_for_status()

    def edit_before_the_start(name, deliver):
        if name == "start" and central.request(held)["revision"] == 1:
            central.send("rita", "DELETE", f"/api/approvals/{held.value['request_id']}/decision")
            central.decide(held, edit("spend", amount=5)).raise_for_status()
        return deliver()

    central.line = edit_before_the_start
    assert chat.resume("go") == [] and spent == [5]
