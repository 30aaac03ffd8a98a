"""`signoff slack`: which Slack user decides for which account. And what `doctor` says of Slack."""

from typing import TYPE_CHECKING, Annotated

import typer

from signoff.cli.project import Level, Project, Results
from signoff.cli.terminal import AsJson, count, print_json, say, table

if TYPE_CHECKING:
    from signoff.ledger.database import Database

app = typer.Typer(help="Link Slack users to accounts, in the database directly.", no_args_is_help=True)

Workspace = Annotated[str, typer.Argument(help="The id of their workspace, such as T0123456789.")]
Member = Annotated[str, typer.Argument(help="Their member id, such as U0123456789.")]


@app.command()
def link(
    account: Annotated[str, typer.Argument(help="The name of their Signoff account.")],
    workspace: Workspace,
    member: Member,
) -> None:
    """Let a Slack user's clicks count as the account's decisions."""
    from signoff.slack import links

    links.link(Project().database(), account, workspace, member)
    say(f"Linked {member} to {account}.")


@app.command()
def unlink(workspace: Workspace, member: Member) -> None:
    """End a link, from the next click."""
    from signoff.slack import links

    links.unlink(Project().database(), workspace, member)
    say(f"Unlinked {member}.")


@app.command("list")
def list_links(as_json: AsJson = False) -> None:
    """List the links."""
    from signoff.slack import links

    found = links.every_link(Project().database())
    if as_json:
        print_json(found)
    elif found:
        table(("Account", "Workspace", "Member"), (tuple(one.values()) for one in found))
    else:
        say("No links yet. Add one: signoff slack link ACCOUNT WORKSPACE MEMBER")


def examine(project: Project, db: "Database | None") -> Results:
    """The problems that the servers have recorded. Slack is not called."""
    from signoff.core.request import system_clock
    from signoff.ledger.outbox import backlog
    from signoff.slack import api, links, setup

    def level(problem: str) -> Level:
        return "warning" if problem == api.RATE_LIMITED else "problem"

    if not setup.check_slack(project.settings, project.login):
        yield "ok", "none (SIGNOFF_SLACK_BOT_TOKEN)"
        return
    if db is None:
        yield "skipped", "needs the database"
        return
    for channel in setup.channels_of(project.settings):
        one = backlog(db, setup.channel_key(channel), system_clock())
        behind = f"{channel} is {count(one.events, 'event')} behind"
        if one.problem:
            yield level(one.problem), f"{behind}, after {count(one.failures, 'failure')}: {one.problem}"
        else:
            yield "ok", f"{behind}; nothing was sent"
    if problem := backlog(db, setup.REPLIES_KEY, system_clock()).problem:
        yield level(problem), f"replies to clicks are waiting: {problem}"
    if project.login == "project":
        yield "warning", "The project has a login of its own, so messages only link to the inbox."
    elif not links.every_link(db):
        yield "warning", "No click counts yet. Run: signoff slack link ACCOUNT WORKSPACE MEMBER"
