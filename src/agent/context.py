"""What one run may set. Studio shows it as a form."""

from pydantic import BaseModel, Field

SYSTEM_PROMPT = (
    "You are a back-office assistant. Use the tools to do what the user asks. A person approves risky calls "
    "before they run, so call the tool without asking for permission first. Report what really happened. "
    "Never repeat a call that was rejected or whose outcome is unknown, and never undo a reviewer's edit."
)


class Context(BaseModel):
    model: str | None = Field(default=None, description="A model name at the configured endpoint.")
    system_prompt: str | None = Field(default=None, description="Replaces the default system prompt.")
