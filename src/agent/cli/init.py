"""`signoff init`: a policy, an `.env` and a tool file that work together."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from agent.cli.terminal import say
from agent.errors import SetupError

STARTER = Path(__file__).with_name("starter")


def init(folder: Annotated[Path, typer.Argument(help="Made if it does not exist.")] = Path()) -> None:
    """Write a policy, an .env and a sample tool file. Nothing is overwritten."""
    from agent.approvals.policy import PACKAGED

    files = {
        "policy.toml": PACKAGED.read_bytes() + (STARTER / "rules.toml").read_bytes(),
        "my_tools.py": (STARTER / "my_tools.py").read_bytes(),
        ".env": (STARTER / "env").read_bytes(),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        written = {name: _create(folder / name, content) for name, content in files.items()}
    except OSError as error:
        raise SetupError(f"Cannot write {error.filename or folder}: {error.strerror}.") from None
    for name, new in written.items():
        say(f"Wrote {folder / name}" if new else f"Kept {folder / name}, which exists")
    if not written[".env"]:
        say("To use the other two, .env needs SIGNOFF_POLICY=policy.toml and SIGNOFF_TOOLS=my_tools.py.")
    say(f"Next, in {folder.absolute()}: run `signoff serve`, open the chat, and send: add_note text=Hello")


def _create(path: Path, content: bytes) -> bool:
    mode = 0o600 if path.name == ".env" else 0o666  # it will hold keys
    try:
        with open(path, "xb", opener=partial(os.open, mode=mode)) as file:
            file.write(content)
    except FileExistsError:
        return False
    return True
