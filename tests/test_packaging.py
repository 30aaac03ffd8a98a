"""Signoff as users get it: built, and installed outside the checkout."""

import json
import sys
from zipfile import ZipFile

import pytest
from uv import find_uv_bin

from tests.harness import Server
from tests.harness.packages import run, snapshot

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return snapshot(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(
        find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, repository
    )  # by way of the sdist
    [built] = folder.glob("*.whl")
    return built


def test_the_wheel_holds_every_file_of_the_package(repository, wheel):
    with ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if name.startswith(("agent/", "signoff/"))}
    source = repository / "src"
    assert held == {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for part in ("policy/samples.toml", "migrations/versions/", "/templates/", "/static/", "py.typed"):
        assert any(part in name for name in held), part


def test_the_wheel_holds_the_client_and_asks_no_index_for_it(repository, wheel):
    with ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if name.startswith("signoff_client/")}
        [metadata] = (archive.read(name).decode() for name in archive.namelist() if name.endswith("METADATA"))
    source = repository / "clients/python/src"
    assert held == {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    assert "Requires-Dist: signoff" not in metadata


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_sends_the_mail_that_was_approved(origin, repository, wheel, tmp_path):
    scripts = tmp_path / "venv" / "bin"
    target = wheel if origin == "wheel" else f"signoff @ git+{repository.as_uri()}"
    run(find_uv_bin(), "venv", "--python", sys.executable, scripts.parent)
    run(find_uv_bin(), "pip", "install", "--python", scripts / "python", target)
    if origin == "wheel":  # the client can be installed beside it
        run(find_uv_bin(), "pip", "install", "--python", scripts / "python", repository / "clients/python")
    assert str(scripts.parent) in run(scripts / "python", "-I", "-c", "import agent; print(agent.__file__)")
    server = Server(tmp_path / "elsewhere", packaged=True, scripts=scripts)

    def signoff(*arguments):
        return run(scripts / "signoff", *arguments, cwd=server.folder, env=server.env)

    assert signoff("--version").split() == wheel.name.split("-")[:2]
    signoff("init")
    with server:
        client = server.client()
        thread, _ = client.ask("send_email to=ada@example.com subject=Installed body=你好")
        [request] = json.loads(signoff("list", "--json"))["items"]
        assert server.mails() == []
        signoff("approve", request["id"][:8])
        assert "outbox" in client.answer(thread)
        assert [mail.get_content().strip() for mail in server.mails("Installed")] == ["你好"]
        assert [client.http.get(page).status_code for page in ("/inbox", "/chat")] == [200, 200]
    assert "intact" in signoff("audit", "verify")
