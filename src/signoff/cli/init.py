"""`signoff init`: a policy, an `.env` and a tool file that work together."""

import os
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from signoff.cli.project import Project
from signoff.cli.terminal import say
from signoff.errors import SetupError

STARTER = Path(__file__).with_name("starter")
IN_ORDER = (
    b"in_order = true  # the calls of one model reply start in the order written, and stop at a failure\n\n"
)


def init(folder: Annotated[Path, typer.Argument(help="Made if it does not exist.")] = Path()) -> None:
    """Write a policy, and for the packaged agent an .env and a sample tool. Nothing is overwritten."""
    from signoff.policy.rules import SAMPLES

    own_graphs, server = not SAMPLES.exists(), None
    if folder.is_dir():
        with chdir(folder):
            project = Project()
            own_graphs = own_graphs or bool(project.config)
            with suppress(SetupError):  # a faulty .env is for `doctor` to report
                server = project.settings.server
    if server:
        raise SetupError("SIGNOFF_SERVER is set, so that server's policy decides. Run `signoff doctor`.")
    if own_graphs:
        files = {"policy.toml": IN_ORDER + (STARTER / "policy.toml").read_bytes()}
    else:
        files = {
            "policy.toml": IN_ORDER + SAMPLES.read_bytes() + (STARTER / "rules.toml").read_bytes(),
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
    if own_graphs:
        say("Next, add SIGNOFF_POLICY=policy.toml to .env and .signoff/ to .gitignore. Run `signoff doctor`.")
        return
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
