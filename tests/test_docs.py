"""The manual as a whole, and the commands that its pages on operating show."""

import re

import pytest

from signoff.settings import Settings
from tests.harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_readme_leads_to_the_page_and_its_links_lead_somewhere(page):
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


@pytest.mark.parametrize("file", ["docs/settings.md", ".env.example"])
def test_every_setting_is_named(file):
    ours = {f"SIGNOFF_{name.upper()}" for name, f in Settings.model_fields.items() if not f.validation_alias}
    rare = {"SIGNOFF_SLACK_API_URL"} if file == ".env.example" else set()
    assert ours - rare == set(re.findall(r"SIGNOFF_\w+", (ROOT / file).read_text()))
