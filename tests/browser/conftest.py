import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.team import person, team_server

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def team(tmp_path_factory):
    with team_server(tmp_path_factory.mktemp("team")) as running:
        yield running


# Not for the whole run: Playwright's event loop would be in the way of the async tests.
@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        yield chromium
        chromium.close()


@pytest.fixture
def asker(team):
    return person(team)


@pytest.fixture
def reviewer(team):
    return person(team, "reviewer")


@pytest.fixture
def visit(team, browser):
    """Open a path as a person. A script error or a breach of the CSP fails the test."""
    contexts, faults = [], []

    def open_page(who, path, **options):
        options = {"viewport": {"width": 1280, "height": 900}, "locale": "en-US", **options}
        contexts.append(context := browser.new_context(base_url=team.url, **options))
        context.set_default_timeout(60_000)
        if who:
            context.request.post("/signin", form={"token": who.token}, max_redirects=0)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.goto(path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
