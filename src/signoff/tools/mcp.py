"""The tools of the MCP servers in `SIGNOFF_MCP_CONFIG`. This module imports without the `mcp` extra."""

import logging
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from langchain_core.tools import BaseTool

from signoff.errors import SetupError, SignoffError
from signoff.settings import Settings
from signoff.tools.mcp_config import read_config

if TYPE_CHECKING:
    from signoff.tools.mcp_client import Connection

logger = logging.getLogger(__name__)

START_UP_SECONDS = 15.0  # unless SIGNOFF_MCP_TIMEOUT is set


def mcp_tools(settings: Settings) -> list[BaseTool]:
    """The tools of every server that answers. One that does not is logged and left out."""
    tools: list[BaseTool] = []
    for found in _discover(settings, keep=True).values():
        if isinstance(found, str):
            logger.warning("%s Its tools are left out until the next start.", found)
        else:
            tools += found
    return tools


def check_servers(settings: Settings) -> dict[str, str | None]:
    """What is wrong with each server, or None if it answers. Raises `SetupError` for a bad file."""
    discovered = _discover(settings, keep=False)
    return {name: found if isinstance(found, str) else None for name, found in discovered.items()}


def _discover(settings: Settings, *, keep: bool) -> dict[str, list[BaseTool] | str]:
    configs = read_config(settings.mcp_config) if settings.mcp_config else {}
    if not configs:
        return {}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is in beta")
            from signoff.tools import mcp_client
    except ImportError as error:
        raise SetupError(
            f"SIGNOFF_MCP_CONFIG needs the extra mcp: install signoff[mcp]. ({error})"
        ) from error
    wait = settings.mcp_timeout if "mcp_timeout" in settings.model_fields_set else START_UP_SECONDS

    def ask(connection: "Connection") -> list[BaseTool] | str:
        try:
            return connection.tools(wait)
        except SignoffError as error:
            return str(error)
        finally:
            if not keep:
                connection.close()

    connections = [mcp_client.Connection(name, config, settings) for name, config in configs.items()]
    with ThreadPoolExecutor(len(connections)) as pool:  # all at once, so that the waits do not add up
        return dict(zip(configs, pool.map(ask, connections), strict=True))
