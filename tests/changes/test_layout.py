"""`[tool.NAME]`: the policy describes a tool that the user does not own."""

import pytest
from langchain_core.tools import tool

from signoff import gated
from signoff.core.masks import MASK
from signoff.core.request import digest
from signoff.errors import SetupError
from signoff.policy.lint import find_warnings
from signoff.policy.rules import parse_policy
from tests.harness import APPROVE, edit
from tests.inprocess import Chat
from tests.own_tools.pages import blocks
from tests.scripted import call

[GUIDE] = blocks("gate.md", "toml", "Show the reviewer what will happen")


def editing(options=None, **args):
    ran = []

    @tool
    def edit_file(old_string: str, new_string: str, path: str = "a.txt") -> str:
        """Edit a file."""
        ran.append(new_string)
        return "Edited."

    return Chat([call("edit_file", **args)], tools=[gated(edit_file, **options or {})]), ran


def test_the_guides_table_gives_a_summary_a_subject_and_counts(policy):
    policy(GUIDE)
    chat, ran = editing(old_string="a\n", new_string="a\nb\n")
    assert chat.say() == [] and ran == ["a\nb\n"]
    chat, ran = editing(old_string="a\n", new_string="b\n")
    [asked] = chat.say()
    assert asked.value["description"] == "Edit a.txt" and ran == []
    chat.resume(edit("edit_file", path="b.txt"))
    request = chat.request(asked)
    assert (request.call.description, request.execution.subjects) == ("Edit b.txt", (digest("file:b.txt"),))


def test_the_guides_preview_counts_its_rows():
    exec(*blocks("gate.md", "python", "Show the reviewer what will happen"), scope := {})
    [asked] = Chat([call("change_plans", below=40, plan="team")], tools=[scope["change_plans"]]).say()
    assert asked.value["facts"]["customers"]["changed"] == 40


def test_a_summary_masks_a_secret_and_a_tools_own_subject_stays(policy):
    policy('[tool.Edit_File]\nsummary = "Write {new_string}"\nsubject = "file:{path}"')
    options = {"secret": ["new_string"], "subject": lambda args: "disk"}
    chat, _ = editing(options, old_string="", new_string="zq7-kx9w")
    [asked] = chat.say()
    chat.resume(APPROVE)
    assert asked.value["description"] == f"Write {MASK}"
    assert {*chat.request(asked).execution.subjects} == {digest("disk"), digest("file:a.txt")}


def test_a_table_that_is_added_later_costs_no_approval(policy):
    chat, ran = editing(old_string="a", new_string="b")
    [asked] = chat.say()
    chat.decide(asked, APPROVE)
    policy(GUIDE)
    chat.reload()
    assert chat.run(None) == [] and ran == ["b"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('tool = "x"', "A rule starts with [[rule]]"),
        ("[[tool]]", "must be a table such as [tool.edit_file]"),
        ("[tool.a]\n[tool.A]", "has a tool twice"),
        ('[tool."a*"]', "whole name"),
        ('[tool.a]\nsumary = "x"', "tool.a, sumary: unknown key"),
        ('[tool.a]\nsummary = "{path"', "tool.a, summary: expected '}'"),
        ('[tool.a]\nsubject = "{path.__class__}"', "names of arguments"),
        ('[tool.a]\nsummary = "{}"', "names of arguments"),
        ('[tool.a]\ndiff = ["a"]', "two different arguments"),
        ('[tool.a]\ncode = "a"', "must be a list"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(text, said):
    with pytest.raises(SetupError) as refused:
        parse_policy(text, "Policy")
    assert said in str(refused.value)


def test_check_knows_the_tool_and_names_an_argument_that_it_lacks():
    assert find_warnings(parse_policy(GUIDE, ""), {}) == []
    [warning] = find_warnings(parse_policy(GUIDE, ""), {"execute": {"cmd": {}}})
    assert warning == "[tool.execute] names command, which is no argument of execute."
