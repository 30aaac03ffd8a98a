"""The `signoff` command. Commands import what is slow only when they run, so `--help` is quick."""

import io
import re
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from signoff import __version__
from signoff.cli import (
    audit,
    backups,
    bounds,
    bulk,
    chat,
    doctor,
    erase,
    init,
    policy,
    report,
    requests,
    review,
    serve,
    slack,
    users,
)
from signoff.cli.terminal import warn
from signoff.errors import SignoffError, Unavailable

REFUSED, UNAVAILABLE = 1, 3
EXIT_CODES = {
    0: "Done. That includes an approval that still needs a second person: see `status` in `--json`.",
    REFUSED: "Refused, a bad setting or file, or a check that found a problem. Standard error has the cause.",
    2: "The command line is wrong.",
    UNAVAILABLE: "The server or the database did not answer.",
}


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # an export is the same file under every locale
        try:
            return super().invoke(ctx)
        except SignoffError as error:
            for line in re.split(r"\n(?=- )", str(error)):  # a refused plan lists its steps
                warn(line)
            raise typer.Exit(UNAVAILABLE if isinstance(error, Unavailable) else REFUSED) from None


app = typer.Typer(
    cls=_Commands,
    help="An agent whose risky tools run only after a person signs off.",
    epilog="Settings come from the environment and from `.env`. Commands that talk to `SIGNOFF_URL` send "
    "`SIGNOFF_TOKEN`, and with `--json` they print what the route returned. The others work on the current "
    "folder and its database, and find a project's own tools through its `langgraph.json`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"signoff {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


_REVIEW, _RUN, _TEAM = "Review (talks to SIGNOFF_URL)", "Run", "Administer (no server needed)"
app.command("list", rich_help_panel=_REVIEW)(requests.list_requests)
for command in (
    requests.show,
    requests.approve,
    requests.reject,
    requests.edit,
    requests.respond,
    requests.settle,
    requests.cancel,
    requests.retract,
    requests.undo,
    bulk.bulk,
    audit.trail,
    bounds.grants,
    bounds.budgets,
    bounds.freeze,
    bounds.unfreeze,
    review.review,
    chat.chat,
):
    app.command(rich_help_panel=_REVIEW)(command)
app.command("stop", help="The same as cancel.", rich_help_panel=_REVIEW)(requests.cancel)
app.command(rich_help_panel=_RUN)(init.init)
app.command(rich_help_panel=_RUN)(serve.serve)
app.command(rich_help_panel=_RUN)(serve.mcp)
app.command(rich_help_panel=_RUN)(doctor.doctor)
app.command(rich_help_panel=_TEAM)(report.report)
app.command(rich_help_panel=_TEAM)(backups.backup)
app.command(rich_help_panel=_TEAM)(backups.restore)
app.command(rich_help_panel=_TEAM)(erase.erase)
app.add_typer(users.app, name="user", rich_help_panel=_TEAM)
app.add_typer(slack.app, name="slack", rich_help_panel=_TEAM)
app.add_typer(policy.app, name="policy", rich_help_panel=_TEAM)
app.add_typer(audit.app, name="audit", rich_help_panel=_TEAM)
