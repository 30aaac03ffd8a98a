"""Takes the packages from the checkout, or from beside this file when the wheel is built from an sdist."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        for package, folder in (("signoff", "src"), ("signoff_client", "clients/python/src")):
            source = here if (here / package).is_dir() else here.parent / folder
            for file in (source / package).rglob("*"):
                # The sample tools' rules would let a project's own `lookup_user` run unasked.
                if file.is_file() and "__pycache__" not in file.parts and file.name != "samples.toml":
                    build_data["force_include"][str(file)] = file.relative_to(source).as_posix()
