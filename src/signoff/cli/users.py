"""`signoff user`: accounts, in the database directly."""

from typing import TYPE_CHECKING, Annotated

import typer

from signoff.cli.project import Project
from signoff.cli.terminal import AsJson, print_json, say, table
from signoff.errors import SetupError

if TYPE_CHECKING:
    from signoff.identity.accounts import Accounts

app = typer.Typer(help="Manage accounts, in the database directly.", no_args_is_help=True)


def _accounts(*, create: bool = False) -> "Accounts":
    from signoff.identity.accounts import Accounts

    return Accounts(Project().database(create=create))


@app.command()
def add(
    name: str,
    role: Annotated[list[str] | None, typer.Option(help="A role, such as reviewer. Repeatable.")] = None,
) -> None:
    """Create an account. Its token is printed once, as the last line."""
    project = Project()
    if project.login == "project":
        raise SetupError("This project has a login of its own, so an account here would open nothing.")
    token = _accounts(create=True).add(name, role or ())
    if project.login == "local":
        say("Accounts take effect under SIGNOFF_AUTH=tokens.", stderr=True)
    say(f"Added {name} to {project.location}. The token is shown only this once:", stderr=True)
    print(token)


@app.command("list")
def list_users(as_json: AsJson = False) -> None:
    """List the accounts and their roles."""
    people = _accounts(create=True).everyone()
    if as_json:
        print_json([{"name": person.name, "roles": person.roles} for person in people])
    elif people:
        table(("Name", "Roles"), ((person.name, ", ".join(person.roles)) for person in people))
    else:
        say("No accounts yet. Add one: signoff user add NAME --role reviewer")


@app.command()
def remove(name: str) -> None:
    """Remove an account. Its token and sign-ins stop working at once."""
    _accounts().remove(name)
    say(f"Removed {name}.")


@app.command()
def rotate(name: str) -> None:
    """Replace an account's token. The new one is the last line."""
    token = _accounts().rotate(name)
    say(f"The old token of {name} no longer works. The new one:", stderr=True)
    print(token)
