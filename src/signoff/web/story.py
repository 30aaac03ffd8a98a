"""How a request's call and facts came to be what they are, read from its events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from signoff.core.request import Args, same
from signoff.ledger.audit import AuditEvent

Difference = tuple[list[str], Any, Any]  # the path to a value, and the value before and after


@dataclass(frozen=True)
class Revision:
    editor: str | None  # None if it changed by itself
    at: str
    args: list[Difference]
    facts: list[Difference]
    dropped: list[str]  # whose approvals stopped counting


def revisions(events: Sequence[AuditEvent]) -> list[Revision]:
    """Each against the one before it, so that an edit which undoes another shows too."""
    found = []
    args: Args = {}
    facts: Args = {}
    for event in events:
        data, edited = event["data"], event["event"] == "decided" and event["data"]["type"] == "edit"
        if not (edited or event["event"] in ("opened", "changed")):
            continue
        now: tuple[Args, Args] = (data.get("args", args), data.get("facts", facts))
        if event["event"] != "opened":
            moved = [list(differences(*pair)) for pair in zip((args, facts), now, strict=True)]
            editor = event["actor"] if edited else None
            found.append(Revision(editor, event["at"], moved[0], moved[1], data.get("dropped", [])))
        args, facts = now
    return found


def differences(old: Any, new: Any, path: Sequence[str] = ()) -> Iterator[Difference]:
    if same(old, new):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            if (key in old) != (key in new):
                yield [*path, key], old.get(key), new.get(key)
            else:
                yield from differences(old[key], new[key], [*path, key])
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True), start=1):
            yield from differences(pair[0], pair[1], [*path, str(number)])
    else:
        yield list(path), old, new
