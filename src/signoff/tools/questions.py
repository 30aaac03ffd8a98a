"""The tool with which an agent asks its user a question."""

from typing import Any, Literal, Self

from langchain_core.tools import tool
from pydantic import BaseModel, Field, FiniteFloat, field_validator, model_validator

from signoff.langgraph.spec import Options
from signoff.langgraph.tool import GatedTool


class Question(BaseModel):
    question: str = Field(min_length=1)
    answer_type: Literal["text", "number", "boolean", "choice"] = "text"
    choices: list[str] | None = Field(default=None, description="For a choice")
    minimum: FiniteFloat | None = Field(default=None, description="For a number")
    maximum: FiniteFloat | None = Field(default=None, description="For a number")

    @field_validator("choices", mode="before")
    @classmethod
    def _split(cls, choices: Any) -> Any:
        return [choice.strip() for choice in choices.split(",")] if isinstance(choices, str) else choices

    @model_validator(mode="after")
    def _answerable(self) -> Self:
        if self.answer_type == "choice" and not (self.choices and all(map(str.strip, self.choices))):
            raise ValueError("a choice needs choices, none of them empty")
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise ValueError("minimum is above maximum")
        return self


def answer_schema(args: dict[str, Any]) -> dict[str, Any]:
    match args["answer_type"]:
        case "number":
            return {
                "type": "number",
                **{key: args[key] for key in ("minimum", "maximum") if args[key] is not None},
            }
        case "boolean":
            return {"type": "boolean"}
        case "choice":
            return {"type": "string", "enum": args["choices"]}
    return {"type": "string"}


@tool("ask_human", args_schema=Question)
def _ask(**question: Any) -> str:
    """Ask the user a question, and wait for the answer."""
    raise AssertionError("A question is answered through the ledger, and never runs.")


ask_human = GatedTool.around(_ask, Options(summary="{question}", answer_schema=answer_schema))
