"""A tool's JSON Schema is read as the spec says."""

import pytest
from langchain_core.tools import StructuredTool

from tests.inprocess import Chat
from tests.scripted import call

LETTERS = {"patternProperties": {r"^\p{L}+$": {"type": "integer"}}, "additionalProperties": False}
TREE = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "properties": {"name": {"pattern": r"^\p{L}+$"}, "child": {"$ref": "#"}},
}


def text(pattern):
    return {"properties": {"name": {"type": "string", "pattern": pattern}}}


@pytest.fixture
def result(policy):
    policy('default = "allow"')

    def run(schema, args):
        save = StructuredTool(name="save", args_schema={"type": "object", **schema}, func=lambda **_: "ran")
        chat = Chat([{**call("save"), "args": args}], tools=[save])
        chat.say()
        return chat.results[0]

    return run


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (text(r"^\p{L}+$"), {"name": "Zoë退款"}, {"name": "a1"}),
        (text(r"^(?<year>\d{4})$"), {"name": "2026"}, {"name": "٢٠٢٦"}),
        (text(r"^[a-z]+$"), {"name": "ab"}, {"name": "ab\n"}),
        (text(r"^\u{1F600}.$"), {"name": "😀😀"}, {"name": "😀"}),
        (text(r"^(?P<python>a)\-b\Z"), {"name": "a-b"}, {"name": "ab"}),
        (LETTERS, {"é": 1}, {"é": "one"}),
        (LETTERS, {"é": 1}, {"é1": 1}),
        ({"propertyNames": {"pattern": r"^\p{Lu}"}}, {"É": 1}, {"é": 1}),
        (TREE, {"child": {"name": "é"}}, {"child": {"name": "1"}}),
        ({**text("a"), "additionalProperties": {}}, {"other": [1]}, {"name": 1}),
        ({**text("a"), "additionalProperties": {"type": "array"}}, {"other": [1]}, {"other": 1}),
    ],
)
def test_a_schema_takes_the_good_call_and_refuses_the_bad(result, schema, good, bad):
    assert result(schema, good) == "ran"
    assert "Invalid arguments" in result(schema, bad)


def test_a_pattern_that_no_dialect_reads_is_named(result):
    assert "a pattern that cannot be read: '(a'" in result(text("(a"), {"name": "a"})
