"""`signoff backup` and `signoff restore`."""

from pathlib import Path
from typing import Annotated

import typer

from signoff.cli.project import Project
from signoff.cli.terminal import AsJson, field, print_json, say
from signoff.errors import SetupError

_POSTGRES = "The ledger is in PostgreSQL, which has its own tools: "


def backup(
    file: Annotated[Path, typer.Argument(help="A new file, such as backup.zip.")], as_json: AsJson = False
) -> None:
    """Copy the SQLite ledger and checkpoints as of one moment. The server may be running."""
    from signoff.core.request import system_clock
    from signoff.ledger import backups

    (project := Project()).check_has_ledger()
    settings = project.settings
    if settings.database_url:
        raise SetupError(f'{_POSTGRES}pg_dump --format=custom --file=backup.dump "$SIGNOFF_DATABASE_URL"')
    manifest = backups.back_up(settings.data_dir, Path(backups.SERVER_STATE), file, system_clock())
    if as_json:
        print_json({"file": str(file), **manifest.model_dump(mode="json")})
        return
    say(f"Wrote {file}, with the trail up to event {manifest.events}. It holds secrets: keep it safe.")
    if backups.CHECKPOINTS not in manifest.files:
        say("The data folder has no checkpoints. If your graphs keep theirs elsewhere, back those up too.")


def restore(
    file: Annotated[Path | None, typer.Argument(help="What `signoff backup` wrote.")] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="The data is already back, as after pg_restore.")
    ] = False,
    freeze: Annotated[bool, typer.Option("--freeze", help="Start no call until `signoff unfreeze`.")] = False,
    as_json: AsJson = False,
) -> None:
    """Go back to a backup, with the server stopped. No call that was open runs until a person decides."""
    from signoff.cli import restoring

    if (file is None) != in_place:
        raise typer.BadParameter("Give either a backup file, or --in-place.")
    (project := Project()).check_has_ledger()
    if file and project.settings.database_url:
        raise SetupError(f"{_POSTGRES}use pg_restore, and then `signoff restore --in-place`.")
    report = (
        restoring.from_file(project.settings, file, freeze) if file else restoring.in_place(project, freeze)
    )
    if as_json:
        print_json(report)
        return
    say("Restored. Whatever happened after the backup is forgotten here, but has still happened.")
    field("Requests to decide again, each with a warning", str(report["asked_again"]))
    field("Calls that may have run, to check and settle", str(report["unknown"]))
    field("Grants ended", str(report["grants_ended"]))
    if report.get("kept"):
        field("The data from before is in", report["kept"])
    if report.get("calls_forgotten") is not None:
        field("Calls that started after the backup", str(report["calls_forgotten"]))
    else:
        say(
            "Accounts, tokens and Slack links are those of the backup. Repeat any change that you made to "
            "them since, and each later erasure.",
            "yellow",
        )
    say("Budgets have forgotten what was spent since, and freezes are those of the backup.", "yellow")
    if freeze:
        say("Every tool is frozen until `signoff unfreeze`.", "yellow")
