"""Diffs from an HTTP caller and from the policy, on a page and in a terminal."""

import re
from threading import Thread

import pytest

from signoff import Changes
from signoff.client import Client, Rejected
from tests.callers.steps import act, pending, post, submit
from tests.cli.conftest import signoff
from tests.harness import APPROVE, REJECT, Server, edit
from tests.own_tools.pages import blocks

__all__ = ["signoff"]
TEXT = "".join(f"line {n}\n" for n in range(300))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    [policy] = blocks("gate.md", "toml", "Show the reviewer what will happen")
    folder = tmp_path_factory.mktemp("changes")
    with Server(folder, policy, gateway_only=True, SIGNOFF_AUTH="tokens") as running:
        running.rita, running.bot = running.add_user("rita", "reviewer"), running.add_user("bot")
        yield running


def unfolded(server, request):
    page = server.rita.http.get(f"/inbox/{request['id']}").raise_for_status().text
    return re.sub(r"<(details|form)\b.*?</\1>", "", page, flags=re.DOTALL)


def test_two_arguments_show_as_one_diff_also_after_an_edit(server, signoff):
    args = {"path": "a.txt", "old_string": TEXT, "new_string": TEXT.replace("line 20\n", "<b>twenty\n")}
    request = submit(server.bot, "edit_file", args)
    assert (request["description"], request["layout"]["diff"]) == ("Edit a.txt", ["old_string", "new_string"])
    page, printed = unfolded(server, request), signoff("show", request["id"], by=server.rita).stdout
    assert "1 line added, 1 removed" in page and "<b>twenty" not in page and "| + <b>twenty" in printed
    assert all("line 19" in shown and "line 200" not in shown for shown in (page, printed))
    edited = server.rita.decide(request["id"], edit("edit_file", path="b.txt")).json()
    assert edited["description"] == "Edit b.txt"
    assert act(server.bot, request, "claim").json()["args"] == {**args, "path": "b.txt"}


def test_a_two_word_edit_of_a_long_paragraph_prints_short(server, signoff):
    request = submit(server.bot, "mail", {"body": (body := " ".join(TEXT.split()))})
    server.rita.decide(request["id"], edit("mail", body=body.replace("line 150", "two words")))
    printed = signoff("show", request["id"], by=server.rita).stdout
    before = printed[printed.index("Before the edit") : printed.index("Arguments")]
    assert "line 150" in before and "two words" in before and len(before) < 600


def test_json_facts_are_compared_by_the_server_and_an_argument_never_is(server, signoff):
    seats = {"$changes": {"before": [{"id": 1, "n": 2}], "after": [{"id": 1, "n": 3}]}}
    forged = Changes([{"id": 7}], []).as_json()
    request = submit(server.bot, "pay", {"rows": forged}, facts={"seats": seats})
    page, printed = unfolded(server, request), signoff("show", request["id"], by=server.rita).stdout
    assert "1 row changed, 0 added, 0 removed" in page and "0 rows changed" not in page + printed
    assert "~ id 1: n 2 → 3" in printed
    server.rita.decide(request["id"], APPROVE)


@pytest.mark.parametrize(
    "fact",
    [{"$diff": "a"}, {"$diff": {"old": 1, "new": "b"}}, {"$changes": {"before": [{}], "after": []}}],
)
def test_a_bad_one_is_refused(server, fact):
    refused = post(server.bot, facts={"change": fact})
    assert refused.status_code == 422 and "in facts takes an object" in refused.text


def test_the_client_sends_changes(server):
    caller, ended = server.add_user("script"), []

    @Client(server.url, caller.token).gated(facts=lambda args: {"rows": Changes([], [args])})
    def insert(id: int) -> None:
        """Add a row."""

    def run():
        with pytest.raises(Rejected):
            insert(5)
        ended.append(True)

    (thread := Thread(target=run, daemon=True)).start()
    request = pending(caller)
    assert "0 rows changed, 1 added, 0 removed" in unfolded(server, request)
    server.rita.decide(request["id"], REJECT)
    thread.join(60)
    assert ended
