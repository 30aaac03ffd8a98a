"""What the current folder is set up with: its `langgraph.json`, settings, database and tools."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from dotenv import dotenv_values

from signoff.cli.terminal import without_secrets
from signoff.errors import SetupError
from signoff.settings import Settings, load_settings

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

    from signoff.langgraph.discovery import Found
    from signoff.ledger.database import Database
    from signoff.policy.rules import Policy
    from signoff.tools.mcp import WhenDown

Level = Literal["ok", "warning", "problem", "skipped"]
Results = Iterator[tuple[Level, str]]

CONFIG = Path("langgraph.json")
_PACKAGED_GRAPH = ("agent/server/entry.py:graph", "agent.server.entry:graph")
_OWN_AUTH = ("signoff.server.auth:auth", "agent.server.auth:auth")


class PackagedAgent(Protocol):
    """The ready-made agent of the distribution `signoff`, which offers itself as an entry point."""

    CONFIG: Path

    def tools(self, settings: Settings, when_down: "WhenDown | None") -> list["BaseTool"]: ...
    def model_in_use(self, settings: Settings) -> str: ...
    def checks(self, settings: Settings, tools: list["BaseTool"]) -> Mapping[str, Callable[[], Results]]: ...


class Project:
    """A folder whose `langgraph.json` names graphs of its own. Any other folder gets the packaged agent."""

    when_down: "WhenDown | None" = None  # told of each MCP server that does not answer as the tools load

    @cached_property
    def config(self) -> dict[str, Any]:
        """Empty if there is none, or if it names only the packaged agent."""
        try:
            config = json.loads(CONFIG.read_text(encoding="utf-8-sig"))
            sources = [one if isinstance(one, str) else one["path"] for one in config["graphs"].values()]
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            raise SetupError(f"{CONFIG} cannot be read: {error}.") from None
        except (KeyError, TypeError, AttributeError):
            raise SetupError(f'{CONFIG} must have "graphs": {{"NAME": "./file.py:graph"}}.') from None
        return {} if all(source.endswith(_PACKAGED_GRAPH) for source in sources) else dict(config)

    @cached_property
    def agent(self) -> PackagedAgent | None:
        """None in a project with graphs of its own, and where only the library is installed."""
        if self.config:
            return None
        for entry_point in entry_points(group="signoff.agent"):
            found: PackagedAgent = entry_point.load()
            return found
        return None

    @cached_property
    def settings(self) -> Settings:
        """Also exports the project's variables, since tools read their own keys there. The shell wins."""
        env = self.config.get("env") or ".env"
        file = env if isinstance(env, str) else ".env"
        settings = load_settings(file)  # first, since it names a file that cannot be read
        variables = dotenv_values(file, encoding="utf-8-sig") | ({} if isinstance(env, str) else env)
        os.environ.update(
            {key: str(value) for key, value in variables.items() if value and not os.environ.get(key)}
        )
        return settings if isinstance(env, str) else load_settings(file)

    @property
    def login(self) -> Literal["local", "tokens", "project"]:
        path = (self.config.get("auth") or {}).get("path")
        return "project" if path and path not in _OWN_AUTH else self.settings.auth

    def load(self, source: str) -> Any:
        from signoff.langgraph import discovery

        self._import_as_the_server_does()
        try:
            return discovery.load(source)
        except (Exception, SystemExit) as error:
            raise SetupError(f"{source} cannot be loaded: {type(error).__name__}: {error}") from error

    def _import_as_the_server_does(self) -> None:
        _ = self.settings
        folders = (str(Path(folder).absolute()) for folder in (".", *self.config.get("dependencies", ())))
        sys.path.extend(folder for folder in folders if folder not in sys.path and os.path.isdir(folder))

    @cached_property
    def found(self) -> list["Found"]:
        """Every tool that the graphs can call."""
        from signoff.langgraph import discovery

        if self.agent:
            return [discovery.Found(tool, True) for tool in self.agent.tools(self.settings, self.when_down)]
        if not self.config:  # only a gateway can run here
            from signoff.tools.mcp import mcp_tools
            from signoff.tools.modules import import_tools, refuse_clashes

            tools = [*import_tools(self.settings.tools), *mcp_tools(self.settings, self.when_down)]
            refuse_clashes(tools)
            return [discovery.Found(tool, True) for tool in tools]
        self._import_as_the_server_does()
        graphs = self.config["graphs"]
        found = (one for name in graphs for one in discovery.tools_of(graphs, name, build=True))
        return list({(id(one.tool), one.passes_the_gate): one for one in found}.values())

    @property
    def tools(self) -> list["BaseTool"]:
        """Those that pass the policy."""
        return [one.tool for one in self.found if one.passes_the_gate]

    def warnings_about(self, policy: "Policy", file: Path | None = None) -> list[str]:
        from signoff.langgraph.trial import argument_names
        from signoff.policy.lint import find_warnings

        if self.config and not (file or self.settings.policy):
            return ["SIGNOFF_POLICY names no file, so no rule is yours. `signoff init` writes one."]
        return find_warnings(policy, argument_names(self.tools))

    @property
    def location(self) -> str:
        url = self.settings.database_url
        return without_secrets(url.get_secret_value()) if url else str(self.settings.data_dir / "signoff.db")

    def check_has_ledger(self) -> None:
        if self.settings.server:
            raise SetupError(
                f"SIGNOFF_SERVER is set, so the ledger is on {without_secrets(self.settings.server)}. "
                "Run this in that server's folder."
            )

    def database(self, *, create: bool = False, accounts: bool = False) -> "Database":
        """A project with no ledger still keeps its own `accounts`, if Signoff's login guards it."""
        from signoff.ledger.database import open_database

        if not (accounts and self.login == "tokens"):
            self.check_has_ledger()
        # In the wrong folder, a new and empty ledger would pass every check.
        if not (create or self.settings.database_url or os.path.exists(self.location)):
            raise SetupError(
                f"There is no ledger at {self.location}. Run this in the server's folder, "
                "or set SIGNOFF_DATA_DIR or SIGNOFF_DATABASE_URL."
            )
        return open_database(self.settings)
