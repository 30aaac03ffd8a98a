"""The sample back office, on each database."""

import json

import pytest
from sqlalchemy import text

from tests.harness import APPROVE, edit
from tests.inprocess import Chat


def look_up(line):
    chat = Chat()
    assert chat.say(line) == []
    return json.loads(chat.results[0])


def paused_on(line):
    chat = Chat()
    [pending] = chat.say(line)
    return chat, pending


def test_lookups_run_unasked_and_keep_chinese(database):
    assert look_up("lookup_city_info city=杭州") == look_up("lookup_city_info city=' hangzhou'")
    assert look_up("lookup_user user_id=U-2")["nickname"] == "小明"
    assert look_up("lookup_order order_id=o-1")["total"] == "299.00"


def test_a_refund_is_exact_and_names_its_approvers(database):
    for amount in ("0.1", "0.2"):
        chat, pending = paused_on(f"refund_order order_id=o-1 amount={amount} reason=破损")
        assert {"risk_score", "suggestion"} <= pending.value["facts"].keys()
        chat.resume(APPROVE)
    order = look_up("lookup_order order_id=o-1")
    assert order["refunded"] == "0.30"
    assert order["refunds"][0] == {"amount": "0.10", "reason": "破损", "approvers": ["local"]}


def test_a_refund_is_high_risk_above_1000():
    risks = [
        paused_on(f"refund_order order_id=o-2 amount={a} reason=x")[1].value["risk"] for a in (1000, 1000.01)
    ]
    assert risks == ["medium", "high"]


def test_two_approved_refunds_never_pay_more_than_the_order(database):
    both = [paused_on("refund_order order_id=o-1 amount=200 reason=x") for _ in range(2)]
    for chat, _ in both:
        chat.resume(APPROVE)
    assert [chat.request(pending).status for chat, pending in both] == ["done", "cancelled"]
    assert "Only 99.00 of order o-1 is left" in both[1][0].results[0]
    assert look_up("lookup_order order_id=o-1")["refunded"] == "200.00"


@pytest.mark.parametrize(
    "amount", ["-5", "0", "NaN", "Infinity", "1e999", "0.001", "10.005", "299.01", "ten"]
)
def test_a_bad_amount_is_refused_before_anyone_is_asked_and_in_an_edit(amount):
    chat = Chat()
    assert chat.say(f"refund_order order_id=o-1 amount={amount} reason=x") == []
    assert "was not run" in chat.results[0]
    chat, _ = paused_on("refund_order order_id=o-1 amount=5 reason=x")
    assert chat.resume(edit("refund_order", amount=amount))[0].value["error"]
    assert look_up("lookup_order order_id=o-1")["refunded"] == "0.00"


def test_an_update_shows_old_and_new_and_asks_again_if_the_old_value_has_moved(database):
    late, stale = paused_on("update_user_info user_id=u-1 field=nickname new_value=Al")
    chat, pending = paused_on("update_user_info user_id=u-1 field=nickname new_value=爱丽丝")
    assert pending.value["facts"] == {"old_value": "Alice", "new_value": "爱丽丝"}
    chat.resume(APPROVE)
    [again] = late.resume(APPROVE)
    assert (late.request(stale).status, again.value["facts"]["old_value"]) == ("pending", "爱丽丝")
    assert look_up("lookup_user user_id=u-1")["nickname"] == "爱丽丝"


@pytest.mark.parametrize(
    "change", ["field=email new_value=nope", "field=id new_value=u-9", "field=nickname new_value=' '"]
)
def test_a_bad_update_bothers_nobody(change):
    assert Chat().say(f"update_user_info user_id=u-1 {change}") == []


def test_a_post_is_stored_as_the_reviewer_wrote_it(database):
    chat, _ = paused_on("publish_post title=News content=draft")
    chat.resume(edit("publish_post", content="定稿'); DROP TABLE sample_posts; --"))
    with chat.ledger.db.read() as connection:
        stored = connection.execute(text("SELECT title, content FROM sample_posts")).all()
    assert stored == [("News", "定稿'); DROP TABLE sample_posts; --")]


def test_deleting_a_user_shows_their_orders_and_asks_twice(database):
    chat, pending = paused_on("delete_user user_id=u-1")
    assert (pending.value["facts"]["cancels_orders"], pending.value["irreversible"]) == (["o-1", "o-2"], True)
    [confirm] = chat.resume({pending.id: APPROVE})
    assert look_up("lookup_order order_id=o-1")["status"] == "paid"
    chat.resume({confirm.id: APPROVE})
    assert look_up("lookup_order order_id=o-1")["status"] == "cancelled"
    chat.say("lookup_user user_id=u-1")
    assert "There is no user u-1" in chat.results[-1]


@pytest.mark.parametrize("line", ["hello there", "send_email to", 'send_email to="unclosed', "it's"])
def test_the_offline_model_answers_anything_else_with_things_to_try(line):
    chat = Chat()
    assert chat.say(line) == []
    assert "offline model" in chat.messages[-1].text and "refund_order order_id=" in chat.messages[-1].text


def test_the_offline_model_takes_one_call_a_line_and_line_breaks_in_quotes():
    showing = Chat().say(
        "publish_post title=A content='one\ntwo'\r\n\r\npublish_post title=B content=\"it's\""
    )
    assert sorted(pending.value["args"]["content"] for pending in showing) == ["it's", "one\ntwo"]
