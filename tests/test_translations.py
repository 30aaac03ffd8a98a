"""Every phrase of the pages has its Chinese."""

import re

from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po

from signoff.core.reasons import Why
from signoff.web import wording
from tests.harness import ROOT

WEB = ROOT / "src/signoff/web"


def chinese():
    for path in (WEB / "locale/zh_Hans/LC_MESSAGES").glob("*.po"):
        with path.open("rb") as file:
            yield from (message for message in read_po(file) if message.id)


def first(text):
    return text if isinstance(text, str) else text[0]


def test_every_phrase_has_its_chinese():
    methods = [("**.py", "python"), ("**.html", "jinja2.ext:babel_extract")]
    found = extract_from_dir(WEB, methods, {"**.html": {"silent": "false"}})
    found = [*found, *extract_from_dir(WEB.with_name("core"), [("grants.py", "python")])]
    phrases = {first(phrase) for _, _, phrase, _, _ in found}
    phrases |= {wording.REWORDED.get(code, code.value) for code in Why if code is not Why.budget_of_calls}
    phrases -= {"{why}", "{first} {second}"}  # they have no words of their own
    assert "Approve" in phrases
    assert phrases - {first(message.id) for message in chinese() if first(message.string)} == set()


def test_chinese_has_the_placeholders_of_its_english():
    for message in chinese():
        english = message.id[-1] if message.pluralizable else message.id
        assert set(re.findall(r"{\w+}", english)) == set(re.findall(r"{\w+}", first(message.string))), english
