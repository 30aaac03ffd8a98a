"""For the tests that build and install a distribution."""

import shutil
import subprocess
import sys

from uv import find_uv_bin

from tests.harness.basics import ROOT


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def environment(folder, *packages):
    """One with none of Signoff in it. Returns its Python."""
    run(find_uv_bin(), "venv", "--python", sys.executable, folder / "venv")
    run(find_uv_bin(), "pip", "install", "--python", python := folder / "venv/bin/python", *packages)
    return python


def snapshot(folder):
    """A git repository of the working tree, so that changes not yet committed are tested too."""
    for name in ("src", "library", "clients/python"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for step in (("init",), ("add", "."), ("commit", "-m", "Snapshot")):
        run(*git, *step, cwd=folder)
    return folder
