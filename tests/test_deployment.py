"""What can be checked of LangGraph's own server without Docker or a licence."""

import json
import re
import shutil
import subprocess

from tests.harness import BIN, ROOT, clean_env


def test_langgraph_dockerfile_takes_the_configuration_and_keeps_every_part_of_it(tmp_path):
    for name in ("langgraph.json", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("__pycache__"))
    command = [BIN / "langgraph", "dockerfile", "Dockerfile"]
    made = subprocess.run(command, cwd=tmp_path, env=clean_env(), capture_output=True, text=True, timeout=180)
    assert made.returncode == 0, made.stdout + made.stderr

    lines = re.findall(r"^ENV (\w+)='(.*)'$", (tmp_path / "Dockerfile").read_text(), re.MULTILINE)
    image = {name: json.loads(value) for name, value in lines}
    config = json.loads((ROOT / "langgraph.json").read_text())
    for key in ("auth", "http", "checkpointer"):
        assert image[f"LANGGRAPH_{key.upper()}"] == config[key]
    assert image["LANGSERVE_GRAPHS"]["agent"].endswith(config["graphs"]["agent"].removeprefix("."))
