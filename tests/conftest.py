import gc
import os
from contextlib import ExitStack, suppress

import pytest
import trustme
from xdist.scheduler import LoadFileScheduling

from tests.harness import OFFLINE, SETTINGS, Server
from tests.harness.forks import fork_server
from tests.harness.postgres import Postgres
from tests.harness.template import template_database

# Workers take whole files. The long ones go first, and those that wait for no server go last,
# so that no core is idle at the end.
FIRST = ("simulator/", "crashes/", "test_resume", "models/", "insights/test_suggest", "test_benchmarks")
LAST = (
    "approvals/",
    "bounds/test_in_",
    "own_tools/test_tool_kinds",
    "own_tools/test_other_graphs",
    "test_gate",
)


def pytest_configure(config):
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(fork_server())
    stack.enter_context(template_database())
    _keep_files_in_memory()
    gc.disable()


def _keep_files_in_memory():
    """No test cuts the power, so none needs to wait for a disk at each commit."""
    with suppress(OSError):
        memory = os.statvfs("/dev/shm")
        if memory.f_bavail * memory.f_frsize > 8 << 30 and not memory.f_flag & os.ST_NOEXEC:
            os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")


class ByFile(LoadFileScheduling):
    def _split_scope(self, nodeid):
        """The providers' libraries take seconds to import, so one worker has all of their tests."""
        return "models" if nodeid.startswith("tests/models/") else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return ByFile(config, log)


def pytest_collection_modifyitems(config, items):
    def place(item):
        path = item.nodeid.removeprefix("tests/")
        return not path.startswith(FIRST), path.startswith(LAST)

    if hasattr(config, "workerinput"):
        items.sort(key=place)


def pytest_collection_finish():
    # The imported libraries are never garbage, and each collection would spend most of its time on them.
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, request):
    """Each test has its own folder, and none of the developer's settings."""
    for key in [key for key in os.environ if key.startswith(SETTINGS)]:
        monkeypatch.delenv(key)
    for key, value in OFFLINE.items():
        monkeypatch.setenv(key, value)
    monkeypatch.chdir(tmp_path)
    if not request.node.get_closest_marker("system"):  # those may need a package index
        monkeypatch.setenv("SSL_CERT_FILE", request.getfixturevalue("one_authority"))


@pytest.fixture(scope="session")
def one_authority(tmp_path_factory):
    """Each new HTTP client would spend 30 ms on reading the system's certificates."""
    trustme.CA().cert_pem.write_to_path(file := str(tmp_path_factory.mktemp("authority") / "ca.pem"))
    return file


@pytest.fixture
def policy(tmp_path, monkeypatch):
    """Call it with TOML text to set the policy for graphs and ledgers made afterwards."""

    def use(text):
        (tmp_path / "policy.toml").write_text(text, encoding="utf-8")
        monkeypatch.setenv("SIGNOFF_POLICY", str(tmp_path / "policy.toml"))

    return use


@pytest.fixture(scope="session")
def postgres():
    with Postgres(fsync=False) as instance:
        yield instance


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.system)])
def database(request, monkeypatch):
    """Runs the test on each database. Returns the settings for it, which are also in the environment."""
    if request.param == "sqlite":
        return {}
    url = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("SIGNOFF_DATABASE_URL", url)
    return {"SIGNOFF_DATABASE_URL": url}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One `langgraph dev` with every default, shared by the tests that do not kill it."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(params=["whole", "streamed"])
def run(request):
    """Runs a `Chat`'s graph, and returns the interrupts that it paused on."""

    def go(chat, value, **options):
        modes = ["updates", "messages"] if request.param == "streamed" else ["updates"]
        parts = chat.graph.stream(value, chat.config, stream_mode=modes, **options)
        return [i for mode, part in parts if mode == "updates" for i in part.get("__interrupt__", ())]

    go.streams = request.param == "streamed"
    return go
