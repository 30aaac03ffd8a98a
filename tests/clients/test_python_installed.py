"""`signoff-client` as users get it: built, installed outside the checkout, and running its examples."""

import json
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.callers.steps import pending
from tests.harness import REJECT, ROOT, clean_env, edit, until
from tests.harness.packages import environment, run
from tests.models.standin import Reply, StandIn

pytestmark = pytest.mark.system

PROJECT = ROOT / "clients/python"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """By way of the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, PROJECT)
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def frameworks(wheel, tmp_path_factory):
    wanted = ("openai-agents>=0.28,<0.29", "pydantic-ai-slim[openai]>=2.82,<3")
    return environment(tmp_path_factory.mktemp("frameworks"), wheel, *wanted)


@pytest.fixture
def start(server, account, tmp_path, request):
    def start(python, example, *arguments, **settings):
        env = clean_env(SIGNOFF_URL=server.url, SIGNOFF_TOKEN=account.token, **settings)
        command = [python, "-I", shutil.copy(PROJECT / "examples" / example, tmp_path), *arguments]
        process = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True)
        request.addfinalizer(lambda: (process.kill(), process.__exit__(None, None, None)))
        return process

    return start


def test_the_wheel_brings_few_packages_and_its_script_pays_once(server, account, wheel, start, tmp_path):
    python = environment(tmp_path, wheel)
    installed = json.loads(run(find_uv_bin(), "pip", "list", "--format=json", "--python", python))
    assert len(installed) <= 15 and list(tmp_path.glob("venv/lib/*/site-packages/signoff_client/py.typed"))
    first = start(python, "script.py")
    server.rita.decide(pending(account)["id"], edit("pay_invoice", amount=800)).raise_for_status()
    assert first.communicate(timeout=120)[0] == "Calling the bank\nPaid 800 for 2031-7.\n"
    assert start(python, "script.py").communicate(timeout=120)[0] == "Paid 800 for 2031-7.\n"


@pytest.mark.parametrize("example", ["with_openai_agents.py", "with_pydantic_ai.py"])
def test_an_agent_hears_of_an_edit_and_a_rejection(server, account, frameworks, start, example):
    calls = [("look_up", {}), ("refund", {"amount": 900}), ("refund", {"amount": 20})]
    with StandIn("responses") as model:
        model.script += [Reply([(name, json.dumps({"order": "o-1", **args}))]) for name, args in calls]
        process = start(frameworks, example, "Refund me", **model.settings, OPENAI_AGENTS_DISABLE_TRACING=1)
        [request] = until(lambda: account.requests(status="pending"), 180)
        assert (request["args"], request["for"]) == ({"order": "o-1", "amount": 900}, "ada")
        server.rita.decide(request["id"], edit("refund", amount=800)).raise_for_status()
        rejection = {**REJECT, "message": "Refunded already"}
        server.rita.decide(pending(account)["id"], rejection).raise_for_status()
        assert process.communicate(timeout=120)[0] == "Refunding 800 to ada\nAll done.\n"
    for told in ("arrived late", "A reviewer changed the arguments", "Refunded 800", "Refunded already"):
        assert told in model.last
    assert not model.refused
