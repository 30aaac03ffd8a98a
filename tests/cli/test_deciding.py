import json
import shlex
import subprocess
import sys

import pytest

from tests.cli.conftest import refused
from tests.harness import APPROVE, clean_env, edit

BIG_REFUND = "refund_order order_id=o-2 amount=1001 reason=damaged"


def mail(subject, body="Hello"):
    return f"send_email to=kim@example.org subject={shlex.quote(subject)} body={shlex.quote(body)}"


def test_a_listed_prefix_approves_once_and_a_second_approval_is_refused(team, signoff):
    request = team.ask(mail("once"))
    [_, row] = signoff("list", by=team.ada).stdout.splitlines()
    assert "send_email" in row and "rae" in row
    assert signoff("approve", row.split()[0].upper(), by=team.ada).exit_code == 0
    team.ada.reaches(request, "done")
    refused(signoff("approve", request, by=team.bo), "no longer pending")
    assert len(team.mails("once")) == 1
    assert "outbox" in signoff("show", request, by=team.ada).stdout


def test_the_list_quotes_what_a_caller_says_of_its_call(team, signoff):
    call = {"key": "k", "name": "tidy_up", "args": {}, "description": "Empty the cache"}
    id = team.rae.http.post("/api/calls", json=call).raise_for_status().json()["id"]
    listed = signoff("list", by=team.ada).stdout
    team.rae.http.post(f"/api/approvals/{id}/cancel").raise_for_status()
    assert "Caller says: “Empty the cache”" in listed


def test_a_rejection_sends_nothing_and_the_model_hears_why(team, signoff):
    result = signoff("reject", team.ask(mail("never")), "--reason", "语气不对", "--json", by=team.ada)
    assert "语气不对" in team.rae.answer(json.loads(result.stdout)["thread_id"])
    assert team.mails("never") == []


def test_a_bad_edit_is_refused_and_a_good_one_is_what_runs(team, signoff):
    request = team.ask(mail("draft"))
    refused(signoff("edit", request, "to=nobody", by=team.ada), "to:")
    refused(signoff("edit", request, "cc=a@example.org", by=team.ada), "unknown argument")
    refused(signoff("edit", request, "subject=two", "words", by=team.ada), "key=value")
    refused(signoff("edit", request, "subject=a", "subject=b", by=team.ada), "twice")
    assert signoff("edit", request, "subject=1+1=2 好", by=team.ada).exit_code == 0
    team.ada.reaches(request, "done")
    assert (len(team.mails("1+1=2 好")), len(team.mails("draft"))) == (1, 0)


def test_a_call_that_someone_edited_is_approved_only_by_its_revision(team, signoff):
    request = team.ask(BIG_REFUND)
    assert "needs 1 more approval" in signoff("edit", request, "amount=1002", by=team.ada).stdout
    refused(signoff("approve", request, by=team.bo), "ada has edited", "--revision 2")
    refused(signoff("edit", request, "reason=other", by=team.bo), "ada has edited")
    refused(signoff("approve", request, "--revision", 1, by=team.bo), "revision 2")
    shown = signoff("show", request, by=team.bo).stdout
    assert "Before the edit\n  amount: 1001.00" in shown and "amount: 1002.00" in shown
    assert signoff("approve", request, "--revision", 2, by=team.bo).exit_code == 0
    assert "Refunded 1002.00" in team.bo.reaches(request, "done")["result"]


def test_the_confirm_step_shows_the_final_call_and_the_command_that_confirms_it(team, signoff):
    request = team.ask("delete_user user_id=u-3")
    first = signoff("approve", request, by=team.cy).stdout
    assert "CONFIRM" in first and "user_id: u-3" in first and "cannot be undone" in first
    assert team.cy.request(request)["status"] == "pending"
    command = first.splitlines()[-1].removeprefix("To confirm: signoff ").split()
    assert signoff(*command, by=team.cy).exit_code == 0
    team.cy.reaches(request, "done")


def test_a_wrong_answer_leaves_the_question_open(team, signoff):
    request = team.ask("ask_human question=Seats? answer_type=number minimum=1 maximum=9")
    assert "a number, minimum 1, maximum 9" in signoff("show", request, by=team.rae).stdout
    refused(signoff("respond", request, "12", by=team.rae), "maximum")
    answered = json.loads(signoff("respond", request, "7", "--json", by=team.rae).stdout)
    assert team.rae.answer(answered["thread_id"]) == "7"


def test_an_unknown_outcome_is_listed_until_it_is_settled(team, signoff):
    request = team.ask("wire_money account=a-1")
    refused(signoff("settle", request, "done", by=team.ada), "pending")
    team.ada.decide(request, APPROVE)
    team.ada.reaches(request, "unknown")
    assert "unknown" in signoff("list", by=team.ada).stdout
    assert signoff("settle", request, "not_done", by=team.ada).exit_code == 0
    assert team.ada.request(request)["status"] == "failed"
    assert json.loads(signoff("list", "--json", by=team.ada).stdout)["items"] == []


def test_an_id_that_is_unclear_decides_nothing(team, signoff):
    _, interrupts = team.rae.ask("\n".join(mail(f"many {n}") for n in range(17)))
    starts = [interrupt["value"]["request_id"][0] for interrupt in interrupts]
    refused(signoff("approve", max(starts, key=starts.count), by=team.ada), "More than one")
    refused(signoff("approve", "", by=team.ada), "not a request's id")
    refused(signoff("approve", "../x", by=team.ada), "not a request's id")
    refused(signoff("approve", "0" * 20, by=team.ada), "No request")
    first = json.loads(signoff("list", "--limit", 10, "--json", by=team.ada).stdout)
    rest = json.loads(signoff("list", "--cursor", first["next_cursor"], "--json", by=team.ada).stdout)
    assert len({request["id"] for request in first["items"] + rest["items"]}) == 17


def test_the_wrong_person_is_refused(team, signoff):
    request = team.ask(mail("not yours"))
    refused(signoff("approve", request, by=team.rae), "someone else")
    refused(signoff("approve", request, by=team.cy), "not yours to see")
    assert "so_wrong" not in refused(signoff("list", by=team.ada, SIGNOFF_TOKEN="so_wrong"), "SIGNOFF_TOKEN")
    assert team.ada.request(request)["status"] == "pending"


def test_arguments_are_shown_whole_and_never_obeyed(team, signoff):
    tricks = "\x1b[2J\x9b31m\rover\u202e\u200b\u3164\U000e0041 [red]x[/red] [/] :smile:"
    body = f"{tricks}\nto: boss@example.org\n{'long' * 5000}END"
    request = team.ask(mail("[bold]\u202ehi", body))
    shown = signoff("show", request, by=team.ada).stdout
    reviewed = signoff("review", by=team.ada, stdin="q\n").stdout
    listed = signoff("list", by=team.ada).stdout
    as_json = signoff("show", request, "--json", by=team.ada).stdout
    for output in (shown, reviewed, listed, as_json):
        assert not set(output) & set("\x1b\x9b\r\u202e\u200b\u3164\U000e0041")
    for output in (shown, reviewed):
        assert (
            "<U+001B>[2J<U+009B>31m<U+000D>over<U+202E><U+200B><U+3164><U+E0041> [red]x[/red] [/] :smile:"
            in output
        )
        assert f"\n    | to: boss@example.org\n    | {'long' * 5000}END\n" in output
    assert "[bold]<U+202E>hi" in listed
    assert json.loads(as_json)["args"]["body"] == body


def test_review_walks_the_queue_oldest_first(team, signoff):
    ids = [team.ask(mail(f"walk {n}")) for n in range(5)]
    typed = [
        *("", "ok", "a"),
        *("r", "too blunt"),
        *(
            "e",
            'subject="open',
            "e",
            "to=nobody",
            "y",
            "e",
            "subject=no",
            "n",
            "e",
            'subject="walk new"',
            "y",
        ),
        *("s", "I will phone"),
        "n",
    ]
    result = signoff("review", by=team.ada, stdin="\n".join(typed) + "\n")
    assert "- subject: walk 2\n+ subject: walk new" in result.stdout
    assert "You decided 4 of 5" in result.stdout
    for request, status in zip(ids, ("done", "rejected", "done", "answered", "pending"), strict=True):
        team.ada.reaches(request, status)
    assert sorted(m["Subject"] for m in team.mails() if "walk" in m["Subject"]) == ["walk 0", "walk new"]


def test_in_review_a_repeated_key_or_the_end_of_input_confirms_nothing(team, signoff):
    request = team.ask("delete_user user_id=u-2")
    assert "CONFIRM" in signoff("review", by=team.cy, stdin="a\na\n").stdout
    assert team.cy.request(request)["status"] == "pending"
    signoff("review", by=team.cy, stdin="c\n")
    team.cy.reaches(request, "done")


def test_review_shows_a_call_again_if_it_changed_while_on_screen(team, signoff, monkeypatch):
    request = team.ask(BIG_REFUND)

    def reviewer():
        team.bo.decide(request, edit("refund_order", amount="1500")).raise_for_status()
        yield from ("a", "q")

    typed = reviewer()
    monkeypatch.setattr("builtins.input", lambda prompt: next(typed))
    result = signoff("review", by=team.ada)
    assert "Look again" in result.stderr and "amount: 1500.00" in result.stdout
    assert team.ada.request(request)["approvers"] == ["bo"]


@pytest.mark.parametrize("command", ["list", "show ab", "approve ab", "settle ab done", "review", "chat"])
def test_a_server_that_is_down_gets_one_helpful_line(signoff, command):
    refused(signoff(*command.split()), "signoff serve", "SIGNOFF_URL", code=3)


@pytest.mark.parametrize(
    "setting",
    [("SIGNOFF_URL", "hunter2"), ("SIGNOFF_URL", "http://me:hunter2@:x"), ("SIGNOFF_TOKEN", "hunter2 é")],
)
def test_a_malformed_address_or_token_is_named_and_not_quoted(signoff, setting):
    assert "hunter2" not in refused(signoff("list", **dict([setting])), setting[0])


def test_help_does_not_import_langgraph():
    command = [sys.executable, "-X", "importtime", "-c", "from signoff.cli.main import app; app(['--help'])"]
    result = subprocess.run(command, env=clean_env(), capture_output=True, text=True, check=True)
    assert "approve" in result.stdout and "signoff.cli.serve" in result.stderr
    assert not [name for name in ("langgraph", "langchain", "sqlalchemy") if name in result.stderr]
