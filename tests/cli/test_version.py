import json
import tomllib

from tests.harness import ROOT


def test_the_command_prints_the_version_that_every_package_states(signoff):
    projects = [
        ROOT / "pyproject.toml",
        ROOT / "library/pyproject.toml",
        *ROOT.glob("clients/*/pyproject.toml"),
    ]
    stated = {tomllib.loads(path.read_text())["project"]["version"] for path in projects}
    stated |= {json.loads(path.read_text())["version"] for path in ROOT.glob("clients/*/package.json")}
    [version] = stated
    result = signoff("--version")
    assert (result.exit_code, result.stdout) == (0, f"signoff {version}\n")
