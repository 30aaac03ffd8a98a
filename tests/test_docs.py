"""The manual as a whole: every link and mention leads somewhere, and the README leads to every page."""

import os
import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from signoff.settings import Settings, variables
from tests.harness import ROOT

NOT_WRITTEN_HERE = {"node_modules", "__pycache__", "dist", "build", "stored"}


def project_files():
    for folder, folders, names in os.walk(ROOT):
        folders[:] = sorted(one for one in folders if one not in NOT_WRITTEN_HERE and not one.startswith("."))
        if "pyvenv.cfg" in names:
            folders.clear()
        yield from (Path(folder, name) for name in sorted(names))


PAGES = [file for file in project_files() if file.suffix == ".md"]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them. A heading that repeats gets a number."""
    seen = Counter()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def links(page):
    """The file and the anchor of each link or picture that stays in the project."""
    for part in (part for token in tokens(page) for part in token.children or ()):
        address = part.attrs.get("href") or part.attrs.get("src")
        if address and not (url := urlsplit(address)).scheme:
            yield (page.parent / unquote(url.path)).resolve() if url.path else page, unquote(url.fragment)


def is_dead(file, anchor):
    return not file.exists() or bool(anchor and file.suffix == ".md" and anchor not in anchors(file))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_link_is_dead(page):
    assert [f"{file}#{anchor}" for file, anchor in links(page) if is_dead(file, anchor)] == []


def test_a_dead_link_would_be_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# `GET /a_b`\n\n[1](#get-a_b) [2](#gone) ![3](b.png) `[4](c.md)`\n\n| x |\n|-|\n| [5](a.md#no) |"
    )
    assert [is_dead(*link) for link in links(page)] == [False, True, True, True]


def test_the_readme_leads_to_every_page():
    linked = {file for file, _ in links(ROOT / "README.md")}
    assert [page.name for page in PAGES if ROOT / "docs" in page.parents and page not in linked] == []


def test_each_page_that_the_code_mentions_exists():
    mentions = [
        (file, *found)
        for file in project_files()
        if file.suffix in {".py", ".toml", ".html", ".js", ".ts", ".json", ".po", ".md", ".example"}
        or file.name in {"Makefile", "env"}
        for found in re.findall(r"(?<![\w/])(docs/[\w/-]+\.md)#?([\w-]*)", file.read_text(encoding="utf-8"))
    ]
    assert mentions
    assert [
        f"{file}: {page}#{anchor}" for file, page, anchor in mentions if is_dead(ROOT / page, anchor)
    ] == []


def test_the_example_env_file_has_every_setting():
    ours = {name for setting in Settings.model_fields for name in variables(setting) if "SIGNOFF_" in name}
    shown = set(re.findall(r"SIGNOFF_\w+", (ROOT / ".env.example").read_text(encoding="utf-8")))
    assert shown == ours - {"SIGNOFF_SLACK_API_URL"}
