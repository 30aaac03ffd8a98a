"""The chat with a model that is slow or fails, in a project with its own graphs and its own login."""

import re
from itertools import chain

import pytest
from playwright.sync_api import expect

from tests.browser.model import Slow, StandIn, call, words
from tests.browser.steps import button, click, say
from tests.browser.team import unique
from tests.harness import Server, until

pytestmark = pytest.mark.system

PROJECT = '''
import os, time
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.types import interrupt
from langgraph_sdk import Auth
from agent.offline import OfflineModel
from signoff import gated
from signoff.server.auth import protect

def _pay(to: str) -> str:
    with open("paid", "a") as file:
        print(to, file=file)
    while os.path.exists(f"hold-{to}"):
        time.sleep(0.05)
    return f"Paid {to}."

@gated
def pay(to: str) -> str:
    """Pay someone."""
    return _pay(to)

def pay_ungated(to: str) -> str:
    """Pay someone, then fail."""
    raise RuntimeError(_pay(to))

def seat() -> str:
    """Choose a seat."""
    return f"Seat: {interrupt('Window or aisle?')!r}"

model = ChatOpenAI(model="stand-in", base_url=os.environ["STAND_IN"], api_key="unused", max_retries=0)
billing = create_agent(model, [pay, pay_ungated])
travel = create_agent(OfflineModel(), [seat])

auth = Auth()

@auth.authenticate
async def authenticate(authorization: str | None):
    if not (authorization or "").startswith("Bearer key-"):
        raise Auth.exceptions.HTTPException(401)
    return {"identity": authorization.removeprefix("Bearer key-"), "permissions": ["reviewer"]}

@auth.on.threads
async def own(ctx, value):
    value.setdefault("metadata", {})["customer"] = ctx.user.identity
    return {"customer": ctx.user.identity}

auth = protect(auth)
'''
CONFIG = {
    "dependencies": ["."],
    "graphs": {"billing": "project:billing", "travel": "project:travel"},
    "auth": {"path": "project:auth"},
    "http": {"app": "signoff.server.app:app"},
}
POLICY = '[[rule]]\ntool = "pay"\neffect = "ask"\nself_approval = true'


@pytest.fixture(scope="module")
def stand_in():
    with StandIn() as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def team(tmp_path_factory, stand_in):
    (folder := tmp_path_factory.mktemp("project")).joinpath("project.py").write_text(PROJECT)
    with Server(folder, POLICY, config=CONFIG, STAND_IN=stand_in.url) as server:
        yield server


@pytest.fixture
def script(stand_in):
    stand_in.script.clear()
    return stand_in.script


@pytest.fixture
def page(team, visit):
    return visit(team.client(f"key-{unique('user')}"), "/chat")


def paid(team, to):
    return (team.folder / "paid").exists() and (team.folder / "paid").read_text().split().count(to)


def last_reply(page):
    return page.locator("#messages .ai .bubble").last


def test_reply_shows_as_it_is_written_also_after_a_reload_and_after_an_approval(page, script):
    first, second = Slow("Let me **look**", " Done."), Slow("It is paid")
    script += [first, call("pay", to=unique()), second]
    say(page, "Hello")
    expect(page.locator("#draft strong")).to_have_text("look")
    page.reload()
    expect(page.locator("#draft strong")).to_have_text("look")
    first.finish()
    expect(last_reply(page)).to_contain_text("Done.")
    expect(page.locator("#draft")).to_be_hidden()

    say(page, "Pay")
    click(page, "Approve")
    expect(page.locator("#draft")).to_contain_text("It is paid")
    second.finish()
    expect(last_reply(page)).to_contain_text("It is paid")


def test_stop_hangs_up_on_the_model_and_retry_goes_on(page, script):
    script += [slow := Slow("Once upon a time"), words("The end.")]
    say(page, "A story")
    expect(page.locator("#draft")).to_contain_text("Once upon a time")
    say(page, "And another")
    click(page, "Stop")
    expect(page.get_by_text("The agent was stopped")).to_be_visible()
    expect(page.get_by_label("Message", exact=True)).to_have_value("And another")
    expect(page.locator("#list li")).to_have_count(1)
    expect(page.locator("#list .badge")).to_have_count(0)
    until(slow.hung_up.is_set)
    click(page, "Retry")
    expect(last_reply(page)).to_have_text("The end.")
    expect(page.locator(".human")).to_have_count(1)


def test_stop_lets_a_running_call_end(team, page, script):
    (hold := team.folder / f"hold-{(to := unique())}").touch()
    script += [call("pay", to=to), Slow("It is paid")]
    say(page, "Pay")
    click(page, "Approve")
    expect(page.locator(".call .badge")).to_have_text("Running")
    with page.expect_response(lambda response: response.url.endswith("/stop") and response.status == 409):
        click(page, "Stop")
    hold.unlink()
    expect(page.get_by_text("The agent was stopped")).to_be_visible()
    expect(page.locator(".call .badge")).to_have_text("Done")
    assert paid(team, to) == 1


def test_model_that_fails_after_the_effect_shows_that_it_ran_and_retry_does_not_repeat_it(team, page, script):
    script.append(call("pay", to=(to := unique())))
    say(page, "Pay")
    click(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("The agent failed before it had finished")
    expect(page.get_by_role("alert")).to_contain_text(
        re.compile(r"\wError\. The server's log has the details")
    )
    expect(page.locator(".call .badge")).to_have_text("Done")
    expect(page.get_by_text(f"Paid {to}.")).to_be_visible()
    expect(page.get_by_label("Message", exact=True)).to_have_value("")

    thread = page.url.rpartition("/")[2]
    at_rest = "SELECT 1 FROM signoff_threads WHERE id = :id AND wake_at IS NULL"
    until(lambda: team.query(at_rest, id=thread), what="the waker to give up its own retries")
    script.append(words("All paid."))
    click(page, "Retry")
    expect(last_reply(page)).to_have_text("All paid.")
    assert paid(team, to) == 1


def test_retry_is_refused_where_it_would_repeat_a_call_that_the_ledger_does_not_know(team, page, script):
    script.append(call("pay_ungated", to=(to := unique())))
    say(page, "Pay")
    expect(page.get_by_role("alert")).to_contain_text("Send another message")
    expect(button(page, "Retry")).to_have_count(0)
    assert page.request.post(f"{page.url}/retry", headers={"x-signoff-page": "1"}).status == 409
    assert paid(team, to) == 1


def test_message_written_while_the_agent_works_stays_in_sight_and_cancels_no_unseen_request(
    team, page, script
):
    slow = Slow("One moment")

    def slowly_then_a_call():
        yield from slow
        yield from call("pay", to=to)

    to = unique()
    script += [slowly_then_a_call(), words("Paid."), words("You are welcome.")]
    say(page, "Pay")
    expect(page.locator("#draft")).to_contain_text("One moment")
    say(page, "Thanks")
    expect(page.locator("#unsent")).to_contain_text("Thanks")
    page.reload()
    expect(page.locator("#unsent")).to_contain_text("Goes out when the agent has finished")
    slow.finish()
    click(page, "Approve")
    expect(last_reply(page)).to_have_text("You are welcome.")
    expect(page.locator(".human .bubble")).to_have_text(["You: Pay", "You: Thanks"])
    assert paid(team, to) == 1


def queue_behind(page, script, text, *then):
    """Write `text` while a reply is being written that ends with `then`. Returns what lets that reply end."""
    slow = Slow("One moment")
    script.insert(0, chain(slow, *then))
    say(page, "Hello")
    expect(page.locator("#draft")).to_contain_text("One moment")
    with page.expect_response(lambda response: "/messages?" in response.url and response.ok):
        say(page, text)
    return slow.finish


def test_queued_message_goes_out_when_its_tab_has_closed(team, visit, script):
    me = team.client(f"key-{unique('user')}")
    script.append(words("You are welcome."))
    finish = queue_behind(page := visit(me, "/chat"), script, "Thanks")
    thread = page.url.rpartition("/")[2]
    page.close()
    finish()
    until(lambda: me.messages(thread)[-1]["content"] == "You are welcome.")
    assert [m["content"] for m in me.messages(thread) if m["type"] == "human"] == ["Hello", "Thanks"]


def test_queued_message_leaves_a_failure_its_retry(page, script):
    queue_behind(page, script, "Thanks", [{"tool_calls": "not a list"}])()
    expect(page.get_by_role("alert")).to_contain_text("The agent failed")
    expect(button(page, "Send now")).to_be_visible()
    script += [words("Hello again."), words("You are welcome.")]
    click(page, "Retry")
    expect(page.locator("#messages .ai .bubble")).to_have_text(["Hello again.", "You are welcome."])


@pytest.mark.parametrize("written", [True, False], ids=["cancel that", "send now"])
def test_queued_message_holds_up_nothing_that_is_meant_for_the_request_on_screen(team, page, script, written):
    script.append(words("Not paid."))
    queue_behind(page, script, "And Bo too", call("pay", to=(to := unique())))()
    expect(button(page, "Approve")).to_be_visible()
    expect(button(page, "Send now")).to_be_visible()
    if written:
        say(page, "Cancel that")
    else:
        click(page, "Send now")
    expect(last_reply(page)).to_have_text("Not paid.")
    said = ["You: Hello", "You: And Bo too", "You: Cancel that"]
    expect(page.locator(".human .bubble")).to_have_text(said[: 2 + written])
    expect(page.locator(".call .badge")).to_have_text("Cancelled")
    assert not paid(team, to)


def test_products_chinese_bold_and_long_numbers_are_drawn_as_written(page, script):
    script.append(words("2*3*4 **注意：**这是\n\n99. a\n100. b\n\nand\n\n123456789. c"))
    say(page, "Hello")
    expect(last_reply(page).locator("p").first).to_have_text("2*3*4 注意：这是")
    room_left = """(list, marker) => {
        const [pen, style] = [new OffscreenCanvas(1, 1).getContext("2d"), getComputedStyle(list)];
        pen.font = `${style.fontSize} ${style.fontFamily}`;
        return parseFloat(style.paddingLeft) - pen.measureText(marker).width;
    }"""
    for number, marker in enumerate(("100. ", "123456789. ")):
        assert last_reply(page).locator("ol").nth(number).evaluate(room_left, marker) >= 0


def test_empty_reply_says_so(page, script):
    script.append(words(""))
    say(page, "Hello")
    expect(page.get_by_text("The agent's reply was empty.")).to_be_visible()


def test_second_graph_asks_by_itself_and_its_conversation_is_its_owners_alone(team, visit, page):
    page.get_by_label("Agent").select_option("travel")
    say(page, "seat")
    expect(page.get_by_text("Window or aisle?")).to_be_visible()
    expect(page.locator("#list .badge")).to_have_text("Waiting")
    other = visit(team.client(f"key-{unique('user')}"), page.url)
    expect(other.get_by_text("This conversation is not here")).to_be_visible()
    expect(other.get_by_text("No conversations yet.")).to_be_visible()

    page.get_by_label("Your answer").fill("[window")
    page.get_by_label("Send it as JSON").check()
    click(page, "Send answer")
    expect(page.get_by_text("That is not valid JSON.")).to_be_visible()
    page.get_by_label("Your answer").fill("window")
    page.get_by_label("Send it as JSON").uncheck()
    click(page, "Send answer")
    expect(last_reply(page)).to_have_text("Seat: 'window'")
