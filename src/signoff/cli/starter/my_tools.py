"""Your tools. Each LangChain tool here joins the agent, and policy.toml says which calls wait."""

from pathlib import Path

from langchain_core.tools import tool

NOTES = Path(__file__).with_name("notes.txt")


@tool
def read_notes() -> str:
    """Read the team's notes."""
    return NOTES.read_text(encoding="utf-8") if NOTES.exists() else "There are no notes yet."


@tool
def add_note(text: str) -> str:
    """Add a line to the team's notes."""
    with NOTES.open("a", encoding="utf-8") as notes:
        notes.write(f"{text}\n")
    return "The note was added."
