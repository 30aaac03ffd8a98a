"""The library as its users get it: installed, outside the checkout, beside a package named `agent`."""

import shutil
import sys
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect, sync_playwright
from uv import find_uv_bin

from tests.browser.conftest import QUIET
from tests.harness import APPROVE, Server
from tests.harness.packages import run, snapshot
from tests.library.project import copy, effects, held, refund

pytestmark = pytest.mark.system

THEIR_TEST = """
from agent.tools import opening_hours
from signoff import gated

def test_it(signoff):
    signoff.use_policy('default = "allow"')
    assert gated(opening_hours).invoke({}) == "Always."
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return snapshot(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, repository / "library")
    [built] = folder.glob("*.whl")
    return built


def test_the_wheel_holds_the_library_alone_and_needs_no_server_or_model(repository, wheel):
    with ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
        [metadata] = (archive.read(name).decode() for name in archive.namelist() if name.endswith("METADATA"))
    packages = (repository / "src/signoff", repository / "clients/python/src/signoff_client")
    files = {
        path.relative_to(one.parent).as_posix()
        for one in packages
        for path in one.rglob("*")
        if path.is_file()
    }
    assert held == files - {"signoff/policy/samples.toml"}
    assert "langgraph-api" not in metadata and "langchain-openai" not in metadata


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_call_pauses_the_wrong_person_gets_403_and_the_right_one_approves_in_the_inbox(
    origin, repository, wheel, tmp_path
):
    scripts, folder = tmp_path / "venv" / "bin", tmp_path / "project"
    config = copy(folder, "agent", dependencies=["."])
    library = wheel if origin == "wheel" else f"signoff-lib @ git+{repository.as_uri()}#subdirectory=library"
    run(find_uv_bin(), "venv", "--python", sys.executable, scripts.parent)
    run(
        find_uv_bin(),
        "pip",
        "install",
        "--python",
        scripts / "python",
        "--editable",
        folder,
        library,
        "pytest",
    )
    assert str(folder) in run(scripts / "python", "-I", "-c", "import agent; print(agent.__file__)")
    assert not list(scripts.parent.glob("lib/*/site-packages/langchain_openai"))
    assert run(scripts / "signoff", "--version").split() == ["signoff", wheel.name.split("-")[1]]

    with Server(folder, config=config, scripts=scripts) as server, sync_playwright() as playwright:
        ann = server.client("ann-key", "support")
        thread, id = held(ann, refund("o-1"))
        assert [who.decide(id, APPROVE).status_code for who in (ann, server.client("root-key"))] == [403, 403]
        assert effects(server, "o-1") == []

        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET.split()
        ).new_page()
        page.goto(f"{server.url}/inbox/{id}")
        page.get_by_label("Access token").fill("rita-key")
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("button", name="Approve", exact=True).click()
        expect(page.locator(f'.card[data-id="{id}"]')).to_have_attribute("data-status", "done")

        assert ann.answer(thread) == "Refunded 5."
        assert ann.resume(thread, APPROVE) == 409
        assert [ran["user"] for ran in effects(server, "o-1")] == ["Ann"]

    if origin == "wheel":
        trail = server.cli("audit", "verify").stdout
        (folder / "test_theirs.py").write_text(THEIR_TEST)
        assert "1 passed" in run(scripts / "pytest", "test_theirs.py", cwd=folder, env=server.env)
        assert "intact" in trail and server.cli("audit", "verify").stdout == trail
        assert "refund" in run(scripts / "signoff", "doctor", cwd=folder, env=server.env)
