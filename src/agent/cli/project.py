"""What the current folder is set up with: its `.env`, database, tools and model."""

import os
from typing import TYPE_CHECKING

from dotenv import dotenv_values

from agent.cli.terminal import without_secrets
from agent.errors import SetupError
from agent.settings import Settings, load_settings

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

    from agent.db import Database


def load_environment() -> Settings:
    """Export `.env`, since tools read their own keys from it. As in the settings, the shell wins."""
    settings = load_settings()
    for key, value in dotenv_values(".env", encoding="utf-8-sig").items():
        if value and not os.environ.get(key):
            os.environ[key] = value
    return settings


def location(settings: Settings) -> str:
    url = settings.database_url
    return without_secrets(url.get_secret_value()) if url else str(settings.data_dir / "signoff.db")


def database(settings: Settings, *, create: bool = False) -> "Database":
    from sqlalchemy.exc import DBAPIError

    from agent.db import open_database

    # In the wrong folder, a new and empty ledger would pass every check.
    if not (create or settings.database_url or os.path.exists(location(settings))):
        raise SetupError(
            f"There is no ledger at {location(settings)}. Run this in the server's folder, "
            "or set SIGNOFF_DATA_DIR or SIGNOFF_DATABASE_URL."
        )
    try:
        return open_database(settings)
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        raise SetupError(f"The database {location(settings)} cannot be used: {cause}") from None


def tools(settings: Settings) -> list["BaseTool"]:
    from agent.tools import configured_tools

    return configured_tools(settings)


def model_in_use(settings: Settings) -> str:
    from agent.models import endpoint

    if where := endpoint(settings):
        return f"{where.model} at {without_secrets(where.url)}"
    return "the offline model, a rule-based stand-in (set OPENAI_API_KEY or OPENAI_BASE_URL for a real one)"
