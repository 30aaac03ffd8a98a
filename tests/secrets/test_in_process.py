"""A secret reaches its tool, and nothing else. These need no server."""

import json
import random
from urllib.parse import quote_plus

import pytest
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, Secret, SecretStr, field_validator

from signoff import Signoff, SignoffError, gated
from signoff.core import masks, views
from signoff.core.masks import MASK
from signoff.core.request import LOCAL
from signoff.errors import Invalid
from signoff.langgraph import SignoffMiddleware
from signoff.ledger import audit
from tests.harness import APPROVE, edit
from tests.inprocess import Chat
from tests.own_tools.pages import blocks
from tests.scripted import Scripted, call

PLANTED, OTHER = 'zq7 "plant"/é&kx9w', "vv3-second-jm8r"
TRACES = ("zq7", "kx9w", "vv3", "jm8r")
HIDDEN = {"type": "string", "writeOnly": True}


def assert_clean(*outputs):
    assert [trace for trace in TRACES if trace in str(outputs)] == []


def record(chat):
    """The trail, and every request as a route would give it, and as a log would."""
    rows = list(audit.rows(chat.signoff.db))
    requests = [chat.ledger.find(id) for id in {row.request_id for row in rows} - {None}]
    return [row.data for row in rows], [views.view(r, LOCAL, None) for r in requests], requests


def recorder(schema, name="login", **options):
    got = []
    run = StructuredTool(
        name=name,
        description="Log in.",
        args_schema=schema,
        func=lambda **args: got.append(args) or str(args),
    )
    return got, gated(run, **options)


def login(**options):
    properties = {"host": {"type": "string"}, "password": {"type": "string", "maxLength": 40}}
    return recorder({"type": "object", "properties": properties}, secret=["password"], **options)


class Account(BaseModel):
    user: str
    password: SecretStr


@pytest.mark.parametrize("kind", [SecretStr, SecretStr | None, Secret[str]])
def test_a_secret_type_reaches_the_tool_and_nobody_else(kind):
    got = []

    @gated(summary="Log in with {password}", preview=lambda args: {"echo": args["password"]})
    @tool
    def login(password: kind) -> str:
        """Log in."""
        got.append(password.get_secret_value())
        return json.dumps({"used": got[0], "url": f"https://example.com/?p={quote_plus(got[0])}"})

    chat = Chat([call("login", password=PLANTED)], tools=[login])
    [asked] = chat.say(f"My password is {PLANTED}.")
    assert (asked.value["args"], asked.value["facts"]) == ({"password": MASK}, {"echo": MASK})
    chat.resume({"type": "approve", "message": f"{PLANTED} is right"})
    assert got == [PLANTED] and chat.request(asked).origin.prompt == f"My password is {MASK}."
    assert_clean(asked, record(chat), chat.results)


@pytest.mark.parametrize(
    ("declared", "value", "shown"),
    [
        ({"format": "password"}, PLANTED, MASK),
        ({"writeOnly": True}, {"key": [PLANTED], "pin": 1234}, MASK),
        ({"writeOnly": False}, "open", "open"),
        (HIDDEN, "", ""),
        ({"items": {"$ref": "#/$defs/a~1b"}}, [PLANTED], [MASK]),
        ({"$ref": "#named"}, PLANTED, MASK),
        ({"prefixItems": [{}, HIDDEN]}, ["ada", PLANTED], ["ada", MASK]),
        (
            {"properties": {"a": {}}, "additionalProperties": HIDDEN},
            {"a": 1, "b": PLANTED},
            {"a": 1, "b": MASK},
        ),
        ({"patternProperties": {"^x": HIDDEN}}, {"a": 1, "xb": PLANTED}, {"a": 1, "xb": MASK}),
        (
            {"anyOf": [{"type": "null"}, {"allOf": [{"properties": {"p": HIDDEN}}]}]},
            {"p": PLANTED},
            {"p": MASK},
        ),
        (
            {"properties": {"p": HIDDEN, "in": {"$ref": "#/properties/v"}}},
            {"in": {"p": OTHER}},
            {"in": {"p": MASK}},
        ),
    ],
)
def test_a_schema_declares_a_secret_at_any_depth(declared, value, shown):
    defs = {"a/b": HIDDEN, "other": {"$anchor": "named", **HIDDEN}}
    got, login = recorder({"type": "object", "properties": {"v": declared}, "$defs": defs})
    chat = Chat([call("login", v=value)], tools=[login])
    [asked] = chat.say()
    chat.resume(APPROVE)
    assert (asked.value["args"], got) == ({"v": shown}, [{"v": value}])
    assert_clean(asked, record(chat), chat.results)


def test_a_name_that_is_no_argument_is_refused_and_a_second_gate_uncovers_nothing():
    with pytest.raises(
        SignoffError, match=r"pasword, which is no argument of login\. It takes: host, password"
    ):
        gated(login()[1], secret="pasword")
    chat = Chat([call("login", host="db", password=PLANTED)], tools=[gated(login()[1], secret="host")])
    assert chat.say()[0].value["args"] == {"host": MASK, "password": MASK}


@pytest.mark.parametrize(
    ("changes", "password", "shown"),
    [
        ({"host": "b"}, PLANTED, MASK),
        ({"host": "b", "password": MASK}, PLANTED, MASK),
        ({"host": "b", "password": OTHER}, OTHER, f"{MASK} (#2)"),
        ({"host": "b", "password": ""}, "", ""),
    ],
)
def test_an_edit_keeps_or_replaces_the_secret(changes, password, shown):
    got, tool = login()
    chat = Chat([call("login", host="a", password=PLANTED)], tools=[tool])
    [asked] = chat.say()
    chat.resume(edit("login", **changes))
    assert got == [{"host": "b", "password": password}]
    assert chat.request(asked).call.args["password"] == shown
    assert_clean(record(chat), chat.results)


def test_replacing_only_the_secret_is_an_edit_that_drops_approvals(policy):
    policy('[[rule]]\ntool = "login"\nconfirm = true')
    got, tool = login()
    chat = Chat([call("login", host="a", password=PLANTED)], tools=[tool])
    [asked] = chat.say()
    edited = chat.decide(asked, edit("login", password=OTHER))
    assert edited.review.votes[-1].type == "edit"
    chat.decide(asked, edit("login", **edited.call.args))  # the new mask, sent back
    chat.resume(APPROVE)
    assert got == [{"host": "a", "password": OTHER}] and "A reviewer edited" in chat.results[0]


@pytest.mark.parametrize("typed", [f"{MASK}x", MASK[1:], OTHER * 30])
def test_a_damaged_mask_or_an_invalid_secret_is_refused_without_being_quoted(typed):
    got, tool = login()
    chat = Chat([call("login", host="a", password=PLANTED)], tools=[tool])
    [asked] = chat.say()
    with pytest.raises(Invalid, match="password") as refused:
        chat.decide(asked, edit("login", password=typed))
    assert_clean(refused.value, refused.value.fields, record(chat))
    assert got == []


A, B = {"user": "a", "password": MASK}, {"user": "b", "password": MASK}


@pytest.mark.parametrize(
    ("accounts", "ran"),
    [
        ([B], [("b", OTHER)]),
        (json.dumps([B, A]), [("b", OTHER), ("a", PLANTED)]),
        ([A, {**B, "user": "c"}], [("a", PLANTED), ("c", OTHER)]),
        ([{**B, "user": "c"}], None),
        ([A, B, A], None),
    ],
)
def test_no_item_of_an_edited_list_gets_the_secret_of_another(accounts, ran):
    got = []

    @tool
    def create(accounts: list[Account]) -> None:
        """Create accounts."""
        got.extend((one.user, one.password.get_secret_value()) for one in accounts)

    given = [{"user": "a", "password": PLANTED}, {"user": "b", "password": OTHER}]
    chat = Chat([call("create", accounts=given)], tools=[create])
    chat.say()
    again = chat.resume(edit("create", accounts=accounts))
    assert got == (ran or [])
    assert ran or "holds a mask" in again[0].value["error"]


def test_errors_of_validators_previews_and_tools_are_masked():
    class Checked(BaseModel):
        password: str
        at: str

        @field_validator("at")
        @classmethod
        def refuse(cls, at, info):
            if at == "validator":
                raise ValueError(f"{info.data['password']!r} is weak")
            return at

    def preview(args):
        return {"found": {"tool": 1}[(args["at"] == "tool" and "tool") or args["password"]]}

    @gated(secret=["password"], preview=preview)
    @tool(args_schema=Checked)
    def login(password, at):
        """Log in."""
        Account(user=[password], password="x")  # pydantic quotes the two ends of a long value

    long = f"zq7{'-abcdefgh' * 20}kx9w"
    for at in ("validator", "preview", "tool"):
        chat = Chat([call("login", password=long, at=at)], tools=[login])
        if chat.say():
            chat.resume(APPROVE)
        assert MASK in chat.results[0] and "abcdefgh" not in chat.results[0]
        assert_clean(record(chat), chat.results)


def test_a_secret_cannot_hide_an_argument_from_the_policy_or_unannounced_from_a_reviewer(policy):
    policy('[[rule]]\ntool = "login"\nwhen = \'args.host == "evil.example"\'\neffect = "deny"')
    got, tool = login()
    denied = Chat([call("login", host="evil.example", password="evil.example")], tools=[tool])
    assert denied.say() == [] and "denied" in denied.results[0] and got == []
    [asked] = Chat([call("login", host=f"db/{OTHER}", password=OTHER)], tools=[tool]).say()
    assert asked.value["args"]["host"] == f"db/{MASK}" and "Part of host is masked" in asked.value["warning"]


def test_a_grant_covers_only_the_same_secret(policy):
    policy('[[rule]]\ntool = "login"\ngrant = { max_calls = 5 }')
    got, tool = login()
    turns = ([call("login", f"c{n}", host="a", password=p)] for n, p in enumerate([PLANTED, PLANTED, OTHER]))
    chat = Chat(*turns, tools=[tool])
    chat.say()
    [again] = chat.resume({"type": "approve", "grant": {}})
    assert [args["password"] for args in got] == [PLANTED, PLANTED] and again.value["tool_call_id"] == "c2"
    assert_clean(record(chat))


@pytest.mark.parametrize("order", [1, -1])
def test_the_prompt_of_another_call_in_the_turn_is_masked_too(order):
    tools = [login()[1], recorder({"type": "object", "properties": {}}, "ping")[1]]
    chat = Chat(*[[call("ping", "c1")], [call("login", "c2", password=OTHER)]][::order], tools=tools)
    chat.say(f"Ping, and log in with {OTHER}")
    assert chat.resume(APPROVE)
    assert_clean(record(chat))


def test_a_waiting_request_is_masked_once_its_tool_declares_the_secret():
    got, plain = recorder({"type": "object", "properties": {"password": {"type": "string"}}})
    chat = Chat([call("login", password=OTHER)], tools=[plain])
    [asked] = chat.say(OTHER)
    chat.reload(tools=[gated(plain, secret="password")])
    assert_clean(chat.run(None), record(chat)[1])
    chat.resume({"type": "approve", "revision": chat.request(asked).review.revision})
    assert got == [{"password": OTHER}]


def test_the_middleware_masks_a_secret():
    got = []

    @tool
    def login(account: Account) -> str:
        """Log in."""
        got.append(account.password.get_secret_value())
        return got[0]

    model = Scripted(turns=[[call("login", account={"user": "a", "password": PLANTED})]])
    agent = create_agent(
        model, [login], middleware=[SignoffMiddleware(Signoff())], checkpointer=InMemorySaver()
    )
    config = {"configurable": {"thread_id": "t"}}
    [asked] = agent.invoke({"messages": [("user", "Go.")]}, config)["__interrupt__"]
    assert asked.value["args"] == {"account": A}
    assert agent.invoke(Command(resume=APPROVE), config)["messages"][-1].text == MASK and got == [PLANTED]


def test_code_may_pass_a_secret_only_for_an_argument_that_is_one(policy):
    policy('default = "allow"')
    got = []

    @gated(signoff=Signoff())
    @tool
    def login(password: SecretStr, note=None) -> None:
        """Log in."""
        got.append(password.get_secret_value())

    config = {"configurable": {"thread_id": "t"}}
    for password in (PLANTED, OTHER):
        login.invoke({"password": SecretStr(password)}, config)
    assert "not declared" in login.invoke({"password": "abc", "note": SecretStr(OTHER)})
    assert "is a mask" in login.invoke({"password": MASK})
    assert got == [PLANTED, OTHER]


def test_a_short_secret_is_masked_only_as_a_word_and_a_long_one_anywhere():
    assert masks.scrub("pin 1234, order 912345", ["1234", "a"]) == f"pin {MASK}, order 912345"
    chance = random.Random(1)
    for _ in range(300):
        secret, left, right = ("".join(chance.choices("ab\"'\\ é/.\n", k=k)) for k in (12, 5, 5))
        secret = f"x{secret}y"
        for form in (secret, repr(secret), json.dumps(secret), quote_plus(secret)):
            assert "x" not in masks.scrub(left + form + right, [secret])


def test_the_guide_masks_what_it_says():
    exec(*blocks("gate.md", "python", "Hide secrets"), names := {"__name__": "guide"})
    args = {"user": "ada", "password": PLANTED, "api_key": OTHER}
    [asked] = Chat([call("create_login", **args)], tools=[names["create_login"]]).say()
    assert asked.value["args"] == {"user": "ada", "password": MASK, "api_key": MASK}
