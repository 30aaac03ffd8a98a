"""`signoff user`: accounts, in the database directly."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from signoff.cli.project import Project
from signoff.cli.terminal import AsJson, print_json, say, table
from signoff.errors import Invalid, SetupError

if TYPE_CHECKING:
    from signoff.core.request import Person
    from signoff.identity.accounts import Accounts

app = typer.Typer(help="Manage accounts, in the database directly.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The account's name.")]
Lender = Annotated[str, typer.Argument(metavar="FROM", help="The account that lends its roles.")]
Delegate = Annotated[str, typer.Argument(metavar="TO", help="The account that holds them meanwhile.")]

_TIME = "%Y-%m-%d %H:%M UTC"
_YEAR_9999 = datetime(9999, 1, 1, tzinfo=UTC).timestamp()

_SET_ASIDE = "auditor sets the other roles aside"


def _accounts(*, create: bool = False) -> "Accounts":
    from signoff.identity.accounts import Accounts

    return Accounts(Project().database(create=create, accounts=True))


@app.command()
def add(
    name: Name,
    role: Annotated[list[str] | None, typer.Option(help="A role, such as reviewer. Repeatable.")] = None,
) -> None:
    """Create an account. Its token is printed once, as the last line."""
    project = Project()
    if project.login == "project":
        raise SetupError("This project has a login of its own, so an account here would open nothing.")
    accounts = _accounts(create=True)
    token = accounts.add(name, role or ())
    if (person := accounts.get(name)).audits and len(person.roles) > 1:
        say(f"{person.name} can only read: {_SET_ASIDE}.", "yellow", stderr=True)
    if project.login == "local":
        say("Accounts take effect under SIGNOFF_AUTH=tokens.", stderr=True)
    say(f"Added {name} to {project.location}. The token is shown only this once:", stderr=True)
    print(token)


@app.command("list")
def list_users(as_json: AsJson = False) -> None:
    """List the accounts and their roles."""
    people = _accounts(create=True).everyone()
    if as_json:
        print_json([{"name": person.name, "roles": person.own_roles} for person in people])
    elif people:
        table(("Name", "Roles"), ((person.name, _roles_of(person)) for person in people))
    else:
        say("No accounts yet. Add one: signoff user add NAME --role reviewer")


@app.command()
def remove(name: Name) -> None:
    """Remove an account. Its token and sign-ins stop working at once."""
    _accounts().remove(name)
    say(f"Removed {name}.")


@app.command()
def rotate(name: Name) -> None:
    """Replace an account's token. The new one is the last line."""
    token = _accounts().rotate(name)
    say(f"The old token of {name} no longer works. The new one:", stderr=True)
    print(token)


@app.command()
def roles(
    name: Name,
    new: Annotated[
        list[str] | None, typer.Argument(metavar="[ROLE]...", help="The new roles.", show_default=False)
    ] = None,
    role: Annotated[list[str] | None, typer.Option(help="The same as a ROLE. Repeatable.")] = None,
    none: Annotated[bool, typer.Option("--none", help="Take every role away.")] = False,
) -> None:
    """Replace an account's roles, from the next request on. With no ROLE, show them."""
    given, accounts = [*(new or ()), *(role or ())], _accounts()
    if given and none:
        raise Invalid("Give roles or --none, not both.")
    if given or none:
        accounts.set_roles(name, given)
    person = accounts.get(name)
    say(f"{person.name}: {_roles_of(person) or 'no role'}")


@app.command()
def delegate(
    lender: Lender,
    to: Delegate,
    until: Annotated[str, typer.Option(metavar="DATE", help="The last day, or a time. UTC unless it says.")],
) -> None:
    """Lend FROM's roles to TO. The two then count as one approver."""
    from signoff.ledger.search import Search

    if (end := Search.parse(until=until).until) is None or end >= _YEAR_9999:
        raise Invalid("--until takes a date before the year 9999, such as 2030-01-31.")
    lent = _accounts().delegate(lender, to, ends := datetime.fromtimestamp(end, UTC))
    say(f"{to} holds {', '.join(lent)} for {lender} until {ends:{_TIME}}.")


@app.command()
def delegations(as_json: AsJson = False) -> None:
    """List the delegations in force."""
    found = _accounts().delegations()
    if as_json:
        print_json([{**one.parties, "roles": one.roles, "until": one.until.isoformat()} for one in found])
    elif found:
        rows = ((one.lender, one.delegate, ", ".join(one.roles), f"{one.until:{_TIME}}") for one in found)
        table(("From", "To", "Roles", "Until"), rows)
    else:
        say("No delegation is in force.")


@app.command()
def undelegate(lender: Lender, to: Delegate) -> None:
    """End a delegation now."""
    _accounts().end_delegation(lender, to)
    say(f"{to} no longer holds the roles of {lender}.")


def _roles_of(person: "Person") -> str:
    held = ", ".join((*person.own_roles, *(f"{role} (lent)" for role in person.lent)))
    if person.audits and len(person.roles) > 1:
        held += f" ({_SET_ASIDE})"
    return f"{held} (sign-on has run out)".strip() if person.lapsed else held
