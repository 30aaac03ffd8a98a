"""A tool's call as the policy and the reviewer get it: with its folder, its files and its diffs."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from signoff_client.errors import Json

_COMMAND, _CONTENT = {"code": ["command"]}, {"code": ["content"]}
_EDIT = {"diff": ["old_string", "new_string"]}
_LAYOUTS: dict[str, Json] = {
    "Bash": _COMMAND,
    "run_shell_command": _COMMAND,
    "apply_patch": _COMMAND,
    "Write": _CONTENT,
    "write_file": _CONTENT,
    "Edit": _EDIT,
    "replace": _EDIT,
    "NotebookEdit": {"code": ["new_source"]},
}
_WRITERS = ("Write", "write_file")
_WITH_A_PATH = (*_WRITERS, "Edit", "replace", "Read", "read_file")
_MAX_TEXT = 150_000  # characters on either side of a call's diffs, so that they fit the server's limit
_MAX_FILES = 200
_HEADER = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to): (.+)")
_MARKS = ("*** Begin Patch", "*** End Patch", "*** End of File")


class Tool(NamedTuple):
    name: str
    cwd: str
    given: Json  # the input as the model gave it

    @property
    def layout(self) -> Json | None:
        return _LAYOUTS.get(self.name)

    def args_of(self, tool_input: Json) -> Json:
        """The input, and what it leaves unsaid. As arguments, these are judged and bind an approval."""
        args = {**tool_input, self._cwd_name: self.cwd}
        # Gemini CLI would search the project for a relative path, and could find another file.
        if self.name in _WITH_A_PATH and isinstance(path := args.get("file_path"), str):
            args["file_path"] = os.path.join(self.cwd, os.path.expanduser(path))
        if self.name == "apply_patch":
            args["files"] = [
                path and os.path.join(self.cwd, path) for _, path, _ in _sections(args["command"])
            ]
        return args

    def input_of(self, args: Json) -> Json:
        added = (self._cwd_name, "files") if self.name == "apply_patch" else (self._cwd_name,)
        return {key: value for key, value in args.items() if key not in added}

    @property
    def _cwd_name(self) -> str:
        """An MCP server's tool may have a `cwd` of its own."""
        name = "cwd"
        while name in self.given:
            name = f"agent_{name}"
        return name

    def facts(self, args: Json) -> Json:
        """A diff for each file that is written or patched. An edit's is drawn from its own arguments."""
        if self.name in _WRITERS:
            changes = [(args["file_path"], self._text_of(args["file_path"]), args["content"])]
        elif self.name == "apply_patch":
            changes = list(self._patched(args["command"]))
        else:
            return {}
        sizes = (sum(len(change[side] or "") for change in changes) for side in (1, 2))
        if len(changes) > _MAX_FILES or max(sizes) > _MAX_TEXT:
            return {"note": "The change is too large to show as a diff."}
        facts: Json = {}
        for label, old, new in changes:
            while label in facts:  # a patch may come back to a file
                label += " (again)"
            unseen = "The file exists. Its text is not shown: it is large, binary or outside the project."
            facts[label] = unseen if old is None else {"$diff": {"old": old, "new": new}}
        return facts

    def _patched(self, patch: str) -> Iterator[tuple[str, str | None, str]]:
        previous = ""
        for action, name, lines in _sections(patch):
            path = os.path.join(self.cwd, name)
            old, new = (
                "".join(f"{line if line[:2] == '@@' else line[1:]}\n" for line in lines if line[:1] != other)
                for other in "+-"
            )
            if action == "Add File":
                yield path, self._text_of(path), new
            elif action == "Delete File":
                yield f"{path} (deleted)", self._text_of(path), ""
            elif action == "Move to":
                yield f"{previous} → {path}", old, new
            elif action and lines:
                yield path, old, new
            previous = path

    def _text_of(self, path: str) -> str | None:
        """Empty if there is no such file. None if it is not to be sent, since even a denied call is kept."""
        if not os.path.lexists(path):
            return ""
        # Claude Code's `cwd` follows each `cd`.
        project = os.path.realpath(os.environ.get("CLAUDE_PROJECT_DIR") or self.cwd)
        if not os.path.isfile(path) or os.path.commonpath([project, os.path.realpath(path)]) != project:
            return None
        try:
            with open(path, encoding="utf-8", newline="") as file:
                text = file.read(_MAX_TEXT + 1)
        except (OSError, UnicodeDecodeError):
            return None
        return None if "\0" in text or len(text) > _MAX_TEXT else text


def _sections(patch: str) -> list[tuple[str, str, list[str]]]:
    """Each header of a Codex patch, with its path and the lines below it.

    No file may be missed. So an indented header counts, as it can for Codex, and a mark that is not known
    here has the empty path, which is inside no folder.
    """
    sections: list[tuple[str, str, list[str]]] = []
    for line in patch.strip().split("\n"):
        if header := _HEADER.fullmatch(line.strip()):
            sections.append((header[1], header[2], []))
        elif line.startswith("***"):
            sections += [] if line.strip() in _MARKS else [("", "", [])]
        elif sections:
            sections[-1][2].append(line.removesuffix("\r"))
    return sections
