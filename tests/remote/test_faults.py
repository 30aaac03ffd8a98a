"""Lost replies, deaths and restores between a project and its server."""

import shutil
from itertools import count

import httpx
import pytest
from langchain_core.tools import tool

from signoff import current_call, gated
from signoff.ledger import restores
from tests.inprocess import Chat
from tests.remote.central import Central
from tests.remote.test_gate import wallet
from tests.scripted import call

ALLOW = '[[rule]]\ntool = "*"\neffect = "allow"'
STEPS = [{"tool": "spend", "args": {"amount": amount}} for amount in (10, 20)]
JOBS = {
    "call": (call("spend", amount=10), [10]),
    "plan": (call("propose_plan", title="Spend", steps=STEPS), [10, 20]),
}


class Killed(BaseException):
    pass


def die_at_the_finish(command, deliver):
    if command == "finish":
        raise Killed
    return deliver()


def to_the_end(central, chat):
    """As the waker and a reviewer would. Returns how many approvals that took."""
    approvals, value = 0, {"messages": [("user", "Go.")]}
    for _ in range(10):
        try:
            if not (held := chat.run(value, durability="sync")):
                return approvals
            approvals += central.decide(*held).is_success
        except Killed:
            central.advance(seconds=601)
            chat.reload()
        value = None
    raise AssertionError("The thread is stuck.")


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("policy", ["", ALLOW], ids=["ask", "allow"])
def test_every_command_can_lose_its_reply(tmp_path, monkeypatch, job, policy):
    central, (spent, spend), turn = Central(tmp_path, monkeypatch, policy), wallet(), count()

    def lose_the_first(command, deliver):
        reply = deliver()
        if next(turn) % 2 == 0:
            raise httpx.ReadError("The reply was lost.")
        return reply

    central.line = lose_the_first
    assert to_the_end(central, Chat([JOBS[job][0]], tools=[spend])) == (0 if policy else 1)
    assert spent == JOBS[job][1]
    events = [event["event"] for event in central.get("/api/audit")["items"]]
    assert events.count("running") == len(spent) and not {"reported", "refused"} & {*events}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("arrives", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("idempotent", [False, True])
def test_the_project_can_die_at_every_write(tmp_path, monkeypatch, job, arrives, idempotent):
    central, (asked, whole), cut_short = Central(tmp_path, monkeypatch), JOBS[job], []
    for nth in count():
        writes, keys, died = count(), [], []

        @tool
        def spend(amount: int, run: int = nth) -> str:
            """Spend money."""
            keys.append(current_call().idempotency_key)  # noqa: B023
            return "Spent."

        def die(command, deliver, nth=nth, writes=writes, died=died):
            if command in ("open", "open_plan", "check", "start", "finish") and next(writes) == nth:
                died.append(command)
                if arrives:
                    deliver()
                raise Killed
            return deliver()

        central.line, chat = die, Chat([asked], tools=[gated(spend, idempotent=idempotent)])
        assert to_the_end(central, chat) == 1
        if not died:
            break
        in_doubt = died == ["start" if arrives else "finish"]
        cut_short += died * in_doubt
        if idempotent:
            assert len(set(keys)) == len(whole)
        else:
            assert len(set(keys)) == len(keys) and (in_doubt or len(keys) == len(whole))
            assert ("unknown" in chat.results[0]) == in_doubt
    assert len(cut_short) == len(whole)


def back_up(central):
    """Returns what restores it."""
    central.signoff.db.close()
    copy = shutil.copytree(central.signoff.settings.data_dir, central.folder / "backup")

    def restore(policy=""):
        central.use(copy, policy)
        restores.put_in_doubt(central.signoff.ledger, "operator")

    return restore


def test_a_call_keeps_its_result_when_a_restore_takes_its_request_away(tmp_path, monkeypatch):
    restore, paid = back_up(central := Central(tmp_path, monkeypatch, ALLOW)), []

    @tool
    def pay() -> str:
        """Pay."""
        paid.append(restore(ALLOW))
        return "Paid."

    chat = Chat([call("pay")], tools=[pay])
    assert chat.say() == [] and chat.results == ["Paid."] and len(paid) == 1
    assert central.get("/api/approvals")["items"] == []


@pytest.mark.parametrize("job", JOBS)
def test_a_call_that_a_restored_server_has_forgotten_does_not_run_again_unasked(tmp_path, monkeypatch, job):
    restore, (spent, spend) = back_up(central := Central(tmp_path, monkeypatch, ALLOW)), wallet()

    central.line, chat = die_at_the_finish, Chat([JOBS[job][0]], tools=[spend])
    with pytest.raises(Killed):
        chat.say(durability="sync")
    central.line = lambda command, deliver: deliver()
    restore(ALLOW)
    [held] = chat.run(None)
    assert spent == [10] and "may have run since" in str(held.value)
    assert Chat([call("spend", amount=1)], tools=[spend]).say() == [] and spent == [10, 1]


@pytest.mark.parametrize("job", JOBS)
def test_facts_that_outgrow_a_message_end_the_call_and_not_the_thread(tmp_path, monkeypatch, job):
    central, notes = Central(tmp_path, monkeypatch), ["short"]
    spent, spend = wallet(preview=lambda args: {"note": notes[-1], "left": 1})
    chat = Chat([JOBS[job][0]], tools=[spend])
    [held] = chat.say()
    notes.append("é" * 400_000)  # 0.8 MB as it is stored, and three times that in a message
    assert len(chat.resume("go")) == 1
    central.decide(held).raise_for_status()
    assert chat.resume("go") == [] and spent == [] and "2 M" in chat.results[0]
