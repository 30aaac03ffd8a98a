"""The `signoff` command. Commands import what is slow only when they run, so `--help` is quick."""

from typing import Any

import typer
from typer.core import TyperGroup

from agent.cli import users
from agent.cli.terminal import warn
from agent.errors import SignoffError, Unavailable

REFUSED, UNAVAILABLE = 1, 3  # a wrong command line is 2


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except SignoffError as error:
            warn(str(error))
            raise typer.Exit(UNAVAILABLE if isinstance(error, Unavailable) else REFUSED) from None


app = typer.Typer(
    cls=_Commands,
    help="An agent whose risky tools run only after a person signs off.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(users.app, name="user")
