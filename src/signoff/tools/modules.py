"""Imports the tools that `SIGNOFF_TOOLS` names."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from langchain_core.tools import BaseTool

from signoff.core.request import digest
from signoff.errors import SetupError
from signoff.langgraph.tool import GatedTool


def import_tools(setting: str) -> list[BaseTool]:
    """Every LangChain tool at the top level of each module, alone or in a list. `__all__` narrows them."""
    found: dict[int, BaseTool] = {}
    for source in filter(None, (part.strip() for part in setting.split(","))):
        try:
            module = _import(source)
        except (Exception, SystemExit) as error:
            raise SetupError(
                f"SIGNOFF_TOOLS: cannot import {source}: {type(error).__name__}: {error}"
            ) from error
        public = getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")])
        values = [getattr(module, name, None) for name in public]
        items = [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]
        tools = {id(item): item for item in items if isinstance(item, BaseTool)}
        if not tools:
            raise SetupError(
                f"SIGNOFF_TOOLS: {source} holds no LangChain tool. Decorate functions with @tool."
            )
        found |= tools
    wrapped = {id(tool.inner) for tool in found.values() if isinstance(tool, GatedTool)}
    return [tool for key, tool in found.items() if key not in wrapped]


def _import(source: str) -> ModuleType:
    is_file = source.lower().endswith(".py")
    path = Path(source).expanduser().resolve()
    # Last, so that a user's file finds its neighbours but never hides an installed package.
    if (folder := str(path.parent if is_file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    if not is_file:
        return importlib.import_module(source)
    # Under its own name if that is free, so that a neighbour which imports it does not run it again.
    known = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if known and known.origin == str(path):
        return importlib.import_module(path.stem)
    name = f"signoff_tools_{digest(str(path))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError("not a Python file")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
