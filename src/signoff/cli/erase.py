"""`signoff erase`: remove the contents of ended requests, and say what is left, and why."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from uuid import UUID

import typer

from signoff.cli.project import Project
from signoff.cli.terminal import AsJson, count, print_json, say, table
from signoff.errors import NotFound, SignoffError

if TYPE_CHECKING:
    from signoff.core.request import Request
    from signoff.ledger.database import Database
    from signoff.ledger.erasure import Found, Needle


@dataclass
class Report:
    dry_run: bool
    erased: list[dict[str, Any]] = field(default_factory=list)
    erased_before: int = 0
    erased_messages: int = 0  # that waited in the chat's queue
    deleted_threads: list[str] = field(default_factory=list)
    left: list[dict[str, str]] = field(default_factory=list)
    complete: bool = True  # all that was asked for is done

    def leave(self, what: str, why: str, *, asked_for: bool = False) -> None:
        self.left.append({"what": what, "why": why})
        self.complete = self.complete and not asked_for


def erase(
    request: Annotated[
        str | None, typer.Option(metavar="ID", help="One request. A plan takes its steps with it.")
    ] = None,
    thread: Annotated[str | None, typer.Option(metavar="ID", help="A conversation's requests.")] = None,
    matching: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Every request whose contents hold this text.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what it would do.")] = False,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Have the running server delete their conversations too.")
    ] = False,
    vacuum: Annotated[bool, typer.Option(help="Rewrite SQLite's files. Writers wait meanwhile.")] = True,
    as_json: AsJson = False,
) -> None:
    """Remove the arguments, facts, prompts, reasons and results of ended requests, for good.

    The server may be running. It exits with 1 if something that was asked for is left, such as a request that
    is open or unknown. --matching takes its text as one phrase, in which accents count but letter case,
    full-width forms and spacing do not. It does not look in checkpoints.
    """
    from signoff.ledger import chat_queue, erasure

    if [request, thread, matching].count(None) != 2:
        raise typer.BadParameter("give exactly one", param_hint="--request, --thread or --matching")
    text = None if matching is None else erasure.Needle.parse(matching)
    project, report, threads, named = Project(), Report(dry_run), [], 0
    db = project.database()
    if text:
        reason, (found, named) = "matching", erasure.find_by_text(db, text, _output)
        report.erased_messages = chat_queue.erase(db, lambda one: text.is_in(one.text), dry_run=dry_run)
    elif thread is not None:
        thread = thread.strip()
        found = erasure.find_by_thread(db, thread) or erasure.find_by_thread(
            db, thread := _uuid(thread) or thread
        )
        reason, threads = "thread", [] if found else [thread]
        report.erased_messages = chat_queue.erase(db, lambda one: one.thread_id == thread, dry_run=dry_run)
        if not (found or checkpoints or report.erased_messages):
            raise NotFound("No request has this thread. --checkpoints deletes a conversation that has none.")
    else:
        reason, found = "request", erasure.find_by_id(db, request or "")
    threads += dict.fromkeys(one.thread_id for one in found if one.thread_id)

    # An erased request no longer holds the text. One whose conversation stays is marked for the next run.
    gone = _conversations(db, threads, checkpoints, report)
    for there in dict.fromkeys(filter(None, (one.elsewhere for one in found))):
        report.leave(f"conversation {there}", "it is in that project. Delete it there", asked_for=checkpoints)
    stay = (one.id for one in found if one.served and one.thread_id not in gone)
    _requests(db, found, reason, report, {id: text.mark(id) for id in stay} if text else {})
    _scrub_files(db, report, vacuum)
    _leftovers(project, report)
    for what, why in _out_of_reach(project, db, text, named, threads):
        report.leave(what, why)
    if as_json:
        print_json(asdict(report))
    else:
        _show(report)
    if not (report.complete or dry_run):
        raise SignoffError("Not all of it could be erased. The report says what is left, and why.")


def _uuid(text: str) -> str | None:
    with suppress(ValueError):
        return str(UUID(text))
    return None


def _output(request: "Request") -> Any:
    """The whole result, of which `Request.result` has only the start."""
    if not (output := request.execution.output):
        return None
    if request.origin.via == "http" and output[0] != "json":  # a remote graph's, which is never loaded here
        with suppress(ValueError):
            return base64.b64decode(output[1]).decode(errors="ignore")
        return output[1]
    if request.origin.via != "graph":
        stored = json.loads(output[1])
        return (
            stored if request.origin.via == "http" else [stored["content"], stored.get("structuredContent")]
        )
    from signoff.langgraph import results

    return results.contents(output)


def _requests(
    db: "Database", found: "list[Found]", reason: str, report: Report, sought: dict[str, str]
) -> None:
    from signoff.core.erasure import NOT_ENDED
    from signoff.core.request import system_clock
    from signoff.ledger import erasure

    ended = [one for one in found if not one.erased and one.status not in NOT_ENDED]
    if not report.dry_run:
        erasure.erase(db, [one.id for one in ended], "operator", reason, system_clock, sought)
    report.erased = [{"id": one.id, "tool": one.tool, "status": one.status} for one in ended]
    report.erased_before = sum(one.erased for one in found)
    for one in found:
        if one.status in NOT_ENDED:
            advice = {"unknown": "Settle it", "running": "Let it end"}.get(one.status, "Decide or cancel it")
            report.leave(f"request {one.id}", f"it is {one.status}. {advice} first", asked_for=True)


def _conversations(db: "Database", threads: list[str], wanted: bool, report: Report) -> set[str]:
    """Returns those that the server no longer has."""
    from signoff.core.request import OPEN
    from signoff.ledger import discards, erasure

    outcomes = {}
    for one in threads:
        if _uuid(one) != one:
            outcomes[one] = "it is no server's thread. Call your checkpointer's delete_thread"
        elif not wanted:
            outcomes[one] = "its messages are in checkpoints. To delete it, run this again with --checkpoints"
        elif any(request.status in OPEN for request in erasure.find_by_thread(db, one)):
            outcomes[one] = "a request in it is still open"
    rest = [one for one in threads if one not in outcomes]
    outcomes |= dict.fromkeys(rest, discards.DELETED) if report.dry_run else discards.ask(db, rest)
    for one, outcome in outcomes.items():
        if outcome == discards.DELETED:
            report.deleted_threads.append(one)
        elif outcome == discards.ABSENT:
            report.leave(
                f"conversation {one}", "the server does not have it, though another checkpointer may"
            )
        else:
            report.leave(f"conversation {one}", outcome, asked_for=wanted)
    if report.deleted_threads:
        report.leave(
            ".langgraph_api", "if the server is `langgraph dev`, its copy goes at its next save, within 10 s"
        )
    return {one for one, outcome in outcomes.items() if outcome in (discards.DELETED, discards.ABSENT)}


def _scrub_files(db: "Database", report: Report, vacuum: bool) -> None:
    from signoff.ledger import scrubbing

    if db.is_postgres:
        why = "old row versions stay until VACUUM FULL, and the WAL until it is recycled. A new dump has none"
        report.leave("PostgreSQL's files", why)
    elif not vacuum:
        report.leave("SQLite's files", "without a rewrite, fragments may stay inside their pages")
    for file in () if report.dry_run else scrubbing.files(db):
        if problem := scrubbing.scrub(file, vacuum=vacuum):
            report.leave(f"old bytes in {file.name}", f"{problem}. Run this again", asked_for=True)


def _leftovers(project: Project, report: Report) -> None:
    """Whole copies of the ledger, which a backup or a restore has left behind."""
    from signoff.ledger import scratch

    data = project.settings.data_dir
    left = {} if report.dry_run else scratch.sweep(data)
    for folder, why in left.items():
        report.leave(str(folder), why, asked_for=True)
    # An earlier release noted nowhere what it had begun, so only the likely places can be looked at.
    places = (
        *Path.cwd().glob(".signoff-backup-*"),
        *data.glob("restoring-*"),
        *data.glob("before-restore-*"),
    )
    for folder in sorted({place.resolve() for place in places} - left.keys()):
        report.leave(str(folder), "it is a copy of the ledger from a backup or a restore. Delete it")


def _out_of_reach(
    project: Project, db: "Database", text: "Needle | None", named: int, threads: list[str]
) -> Iterator[tuple[str, str]]:
    from signoff.ledger import erasure

    if text:
        if named:
            yield count(named, "request"), "the text is in a person's name, a tool, a thread's id or a rule"
        for name, rows in erasure.find_elsewhere(db, text).items():
            whose = "a sample tool's own data" if name.startswith("sample_") else "no request's contents"
            yield f"{count(rows, 'row')} of {name}", f"the text is there as {whose}"
        if unsearched := sorted(erasure.conversations_of_erased(db) - {*threads}):
            ids = ", ".join(unsearched[:10]) + ", …" * (len(unsearched) > 10)
            why = "their requests were erased earlier, so cannot be searched. Delete one with --thread"
            yield count(len(unsearched), "conversation"), f"{why} ID --checkpoints: {ids}"
        yield "other conversations", "only requests are searched, and not the messages in checkpoints"
    if (outbox := project.settings.data_dir / "outbox").is_dir():
        yield str(outbox), "mails that the sample tool wrote are not erased"
    yield "what the tools did", "their tables and the systems that they called are their own"
    yield "copies", "backups, exports, logs, sent notices and the model's provider are out of reach"


def _show(report: Report) -> None:
    erased, deleted = ("Would erase", "Would delete") if report.dry_run else ("Erased", "Deleted")
    before = f" {count(report.erased_before, 'request')} had been erased before." * bool(report.erased_before)
    say(f"{erased} {count(len(report.erased), 'request')}.{before}", "bold")
    if report.erased:
        table(("Id", "Tool", "Status"), (one.values() for one in report.erased))
    if report.erased_messages:
        say(f"{erased} {count(report.erased_messages, 'message')} that waited in the chat.")
    for thread_id in report.deleted_threads:
        say(f"{deleted} the conversation {thread_id}.")
    say("Left:", "bold")
    for one in report.left:
        say(f"  {one['what']}: {one['why']}")
