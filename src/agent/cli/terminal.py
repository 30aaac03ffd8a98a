"""All output passes here, so that text from users or the model is shown and never obeyed."""

import json
import re
from collections.abc import Iterable
from typing import Annotated, Any

import typer
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

# Unicode calls these printable, but they draw nothing: fillers, variation selectors and the blank Braille cell.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_NOT_PLAIN = re.compile("[^ -~]")


def visible(text: str) -> str:
    """One line, with control, invisible and direction-changing characters written as their code points."""

    def spell(match: re.Match[str]) -> str:
        char = match[0]
        return char if char.isprintable() and not _BLANK.match(char) else f"<U+{ord(char):04X}>"

    return _NOT_PLAIN.sub(spell, text)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    _console(stderr=stderr).print(Text(visible(text), style), soft_wrap=True)


def warn(text: str) -> None:
    say(text, "red", stderr=True)


def field(label: str, value: Any, style: str = "", *, indent: int = 0) -> None:
    """A labelled value, whole. Further lines stand behind a bar, so that none can pass for another field."""
    first, *rest = as_text(value).split("\n")
    margin = " " * indent
    text = Text.assemble((f"{margin}{visible(label)}: ", "dim"), (visible(first), style))
    for line in rest:
        text.append(f"\n{margin}  | ", "dim").append(visible(line), style)
    _console().print(text, soft_wrap=True)


def table(headers: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        grid.add_column(header, overflow="fold")
    for row in rows:
        cells: list[RenderableType] = [Text(visible(cell)) for cell in row]
        grid.add_row(*cells)
    console = _console()
    if not console.is_terminal:
        console.width = 1000  # a row stays one line for grep
    console.print(grid)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))  # ASCII only, so safe in any terminal


def ask(prompt: str) -> str | None:
    """One line of input, or None at its end."""
    try:
        return input(prompt).strip()
    except EOFError:
        print()
        return None


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
