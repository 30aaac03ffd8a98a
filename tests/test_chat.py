"""The chat routes, against the real server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.browser.team import held, mail, person, team_server, unique
from tests.harness import APPROVE, Server, free_port, until

RESUME = "/api/chat/approval/resume"


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with team_server(tmp_path_factory.mktemp("team")) as running:
        yield running


@pytest.fixture
def me(server):
    return server.client()


def say(client, prompt, **more):
    return client.http.post("/api/chat/approval", json={"prompt": prompt, **more})


def resume(client, reply, approved):
    return client.http.post(RESUME, json={"thread_id": reply["thread_id"], "approved": approved})


def test_allowed_call_is_answered_at_once(me):
    reply = say(me, "lookup_city_info city=杭州").json()
    assert (reply["success"], reply["needs_approval"], reply["interrupts"]) == (True, False, [])
    assert "Hangzhou" in reply["content"]


def test_approval_sends_one_mail_and_a_repeat_gets_409(server, me):
    paused = say(me, mail(subject := unique())).json()
    assert paused["needs_approval"]
    assert paused["interrupts"][0]["args"]["subject"] == subject
    assert me.http.get(f"/api/chat/{paused['thread_id']}").json() == paused
    assert not server.mails(subject)
    done = resume(me, paused, True).json()
    assert (done["success"], done["needs_approval"]) == (True, False)
    assert subject in done["content"]
    assert resume(me, paused, True).status_code == 409
    assert len(server.mails(subject)) == 1


def test_approve_and_reject_at_once_have_one_winner(server, me):
    paused = say(me, mail(subject := unique())).json()
    with ThreadPoolExecutor() as pool:
        yes, no = pool.map(lambda approved: resume(me, paused, approved).status_code, (True, False))
    assert sorted((yes, no)) == [200, 409]
    assert len(server.mails(subject)) == (yes == 200)


@pytest.mark.parametrize(("approved", "mails"), [("true", 1), ("False", 0)])
def test_form_says_true_or_false(server, me, approved, mails):
    paused = say(me, mail(subject := unique())).json()
    me.http.post(RESUME, data={"thread_id": paused["thread_id"], "approved": approved}).raise_for_status()
    assert len(server.mails(subject)) == mails


def test_map_decides_each_call_and_leaves_the_rest_pending(server, me):
    subjects = [unique() for _ in range(3)]
    paused = say(me, "\n".join(map(mail, subjects))).json()
    first, second, third = (interrupt["tool_call_id"] for interrupt in paused["interrupts"])
    assert resume(me, paused, {first: True, "call_other": True}).status_code == 409
    rest = resume(me, paused, {first: True, second: False}).json()
    assert [interrupt["tool_call_id"] for interrupt in rest["interrupts"]] == [third]
    form = {"thread_id": paused["thread_id"], "approved": json.dumps({third: True})}
    assert not me.http.post(RESUME, data=form).json()["needs_approval"]
    assert [len(server.mails(subject)) for subject in subjects] == [1, 0, 1]


def test_unclear_answer_gets_422_and_leaves_the_request_open(me):
    paused = say(me, mail(unique())).json()
    thread, [interrupt] = paused["thread_id"], paused["interrupts"]
    for approved in ("true", "false", 1, None, {}, [], {interrupt["tool_call_id"]: "false"}):
        assert resume(me, paused, approved).status_code == 422, approved
    for approved in ("", "1", "on", "maybe", "{", "{}", '"true"', ["false", "true"]):
        assert me.http.post(RESUME, data={"thread_id": thread, "approved": approved}).status_code == 422
    for body in (b"", b"\xff", b"[]", f'{{"thread_id": "{thread}", "approved": false, "approved": true}}'):
        assert me.http.post(RESUME, content=body).status_code == 422, body
    assert me.request(interrupt["request_id"])["status"] == "pending"


def test_empty_prompt_gets_422(me):
    assert [say(me, prompt).status_code for prompt in ("", " \n", None, 7)] == [422] * 4


def test_follow_up_approval_shows_in_the_reply(me):
    again = resume(me, say(me, "delete_user user_id=u-2").json(), True).json()
    assert again["needs_approval"]
    assert (again["interrupts"][0]["confirming"], again["interrupts"][0]["revision"]) == (True, 2)
    assert "was rejected" in resume(me, again, False).json()["content"]


def test_new_message_cancels_what_is_pending_and_goes_on(me):
    paused = say(me, mail(unique())).json()
    reply = say(me, "lookup_city_info city=杭州", conversation_id=paused["thread_id"]).json()
    assert "Hangzhou" in reply["content"]
    assert me.request(paused["interrupts"][0]["request_id"])["status"] == "cancelled"


def test_conversation_name_is_each_persons_own(team):
    ann, bob = person(team), person(team)
    first, second, others = (say(who, "hi", conversation_id="support").json() for who in (ann, ann, bob))
    assert first["thread_id"] == second["thread_id"] != others["thread_id"]
    assert len(ann.messages(first["thread_id"])) == 4


@pytest.mark.parametrize("roles", [(), ("reviewer",), ("admin",)])
def test_nobody_reads_or_continues_anothers_conversation(team, roles):
    owner, other = person(team), person(team, *roles)
    paused = say(owner, mail(unique())).json()
    thread = paused["thread_id"]
    assert say(other, "hi", conversation_id=thread).status_code == 404
    assert resume(other, paused, True).status_code == 404
    for path in (f"/api/chat/{thread}", f"/chat/{thread}/transcript"):
        assert other.http.get(path).status_code == 404
    assert owner.http.get(f"/api/chat/{thread}").json() == paused


def test_reply_says_when_someone_else_must_decide(team):
    asker, reviewer = person(team), person(team, "reviewer")
    paused = say(asker, "publish_post title=News content=Soon").json()
    assert paused["waiting_for_others"]
    assert resume(asker, paused, True).status_code == 403
    reviewer.decide(paused["interrupts"][0]["request_id"], APPROVE)
    until(lambda: "Published" in asker.http.get(f"/api/chat/{paused['thread_id']}").json()["content"])


@pytest.mark.parametrize("by_admin", [False, True])
def test_requester_or_admin_withdraws_on_the_record_and_the_conversation_goes_on(team, by_admin):
    asker, reviewer, stranger = person(team), person(team, "reviewer"), person(team)
    thread, request = held(asker, mail(subject := unique()))
    cancel, who = f"/api/approvals/{request}/cancel", person(team, "admin") if by_admin else asker
    assert [other.http.post(cancel).status_code for other in (stranger, reviewer)] == [404, 403]
    assert who.http.post(cancel).json()["status"] == "cancelled"
    assert f"{who.name} withdrew" in asker.answer(thread)
    assert ("withdrawn", who.name) in [(event["event"], event["actor"]) for event in asker.events(request)]
    assert (who.http.post(cancel).status_code, reviewer.decide(request, APPROVE).status_code) == (409, 409)
    assert not team.mails(subject)


def test_withdrawal_that_races_an_approval_succeeds_only_if_nothing_is_sent(team):
    asker, reviewer = person(team), person(team, "reviewer")
    for _ in range(3):
        thread, request = held(asker, mail(subject := unique()))
        with ThreadPoolExecutor() as pool:
            pool.submit(reviewer.decide, request, APPROVE)
            withdrawn = asker.http.post(f"/api/approvals/{request}/cancel").status_code == 200
        asker.answer(thread)
        assert len(team.mails(subject)) == (not withdrawn)


def test_call_that_ran_cannot_be_withdrawn(me):
    thread, request = held(me, mail(unique()))
    me.decide(request, APPROVE)
    me.answer(thread)
    assert me.http.post(f"/api/approvals/{request}/cancel").json()["code"] == "not_pending"
    assert me.request(request)["status"] == "done"


def test_copied_conversation_gets_a_request_of_its_own_on_the_page(me):
    thread, original = held(me, mail(subject := unique()))
    copy = me.http.post(f"/threads/{thread}/copy").json()["thread_id"]
    page = until(lambda: "data-whom" in (html := me.http.get(f"/chat/{copy}/transcript").text) and html)
    assert subject in page and original not in page


def test_list_reaches_past_its_first_page_and_searches_all_of_it(team):
    me = person(team)
    for number in range(52):
        me.sdk.threads.create(metadata={"thread_name": f"Talk {number:02}"})
    first, both, found = (me.http.get(f"/chat/list/rows?{q}").text for q in ("", "pages=2", "q=talk+00"))
    assert [html.count("data-delete") for html in (first, both, found)] == [50, 52, 1]
    assert ["data-more" in html for html in (first, both, found)] == [True, False, False]


def test_model_failure_is_a_502_that_names_the_setting(tmp_path):
    with Server(tmp_path, OPENAI_BASE_URL=f"http://127.0.0.1:{free_port()}/v1") as server:
        response = say(server.client(), "hi", model="tiny")
        assert (response.status_code, response.json()["success"]) == (502, False)
        assert "tiny" in response.json()["detail"]
        assert "OPENAI_BASE_URL" in response.json()["detail"]
        assert "data-example" not in server.client().http.get("/chat").text
