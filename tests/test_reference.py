"""The pages in docs/reference say what the code says, and the code describes everything in them."""

import json
import os
import subprocess
import sys

import pytest
from pydantic import Field

from scripts import reference
from signoff.policy import rules
from tests.harness import ROOT, clean_env


@pytest.fixture(scope="module")
def pages():
    return reference.pages()


def test_the_pages_are_current(pages):
    stored = {page: page.read_text(encoding="utf-8") for page in reference.FOLDER.iterdir()}
    assert stored == pages, "Run `make reference`."


def test_everything_has_a_description(pages):
    assert [line for text in pages.values() for line in reference.undescribed(text)] == []


class Agent(rules.Agent):
    """With more keys."""

    told: int = Field(default=1, alias="said")
    """Holds a | and a *star*,
    on two lines."""
    quota: int = 0


def test_a_new_key_is_listed_with_its_words_or_named_for_having_none(monkeypatch):
    monkeypatch.setattr(rules, "Agent", Agent)
    page = "\n".join(reference.policy_page())
    assert r"| `said` | whole number | `1` | Holds a \| and a \*star\*, on two lines. |" in page
    assert [line.split(" |")[:2] for line in reference.undescribed(page)] == [["Agent:", " `quota`"]]


def test_the_pages_do_not_depend_on_the_terminal_the_environment_or_the_folder(pages, tmp_path):
    (tmp_path / ".env").write_text("SIGNOFF_LEASE=99\nSIGNOFF_POLICY=missing.toml\n")
    odd = {
        "COLUMNS": "30",
        "LC_ALL": "C",
        "SIGNOFF_AUTH": "tokens",
        "LANGGRAPH_API_URL": "http://example.com",
    }
    script = "import json, scripts.reference as r; print(json.dumps([*r.pages().values()]))"
    env = clean_env() | odd
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(ROOT)]))
    printed = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, check=True
    )
    assert json.loads(printed.stdout) == [*pages.values()]
    assert [file.name for file in tmp_path.iterdir()] == [".env"]
