"""The functions that Signoff adds to CEL. A parser is imported by the first call that needs it.

The functions that parse an argument run nothing, take any value without failing, and see a secret's real
value. What they do not fully understand counts as risky, which includes a value that is not text. A policy
does not load if it compares their result with text that they never give, as in `"DELETE" in sql(…).kinds`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from typing import Any

from cel_expr_python import cel

from signoff.core import shell, sql_words
from signoff.policy import places

_T = cel.Type
TEXT, TEXTS = _T.STRING, _T.List(_T.STRING)
RECORD = _T.Map(_T.STRING, _T.DYN)
# For what a caller sends. A function must answer whatever that is, since an error would deny the call.
ANY = _T.DYN
_JSON = (_T.NULL, _T.BOOL, _T.INT, _T.UINT, _T.DOUBLE, TEXT, _T.List(ANY), _T.Map(ANY, ANY))


@dataclass(frozen=True)
class Function:
    parameters: Sequence[cel.Type]
    result: cel.Type
    # None if the answer is not in the arguments: each evaluation's scope then holds it under the name.
    # Its errors are shown, so they must not quote an argument, which may be a secret.
    run: Callable[..., Any] | None
    fields: Sequence[str] = ()  # of a RECORD, so that a misspelled one is found when the policy loads
    # Called when the policy loads, with each argument's literal value or None. Raises `ValueError`.
    check: Callable[..., object] | None = None
    usage: str = ""  # for the error about a call with other arguments
    # A pattern for each text that it gives, and the same in words. A comparison with any other never holds.
    gives: tuple[str, str] | None = None
    about: str = ""  # for the reference, if there is no `run` whose docstring says it
    extra: tuple[str, str] | None = None  # the extra that it needs, and a module which that installs

    def require(self, name: str) -> None:
        if self.extra and not find_spec(self.extra[1]):
            extra = self.extra[0]
            raise ValueError(f"{name}() needs the extra {extra}: pip install 'signoff[{extra}]'")

    def signatures(self) -> list[list[cel.Type]]:
        """The checker knows ANY, but the runtime picks an overload by the exact kind of each value."""
        return [[*one] for one in product(*(_JSON if kind == ANY else [kind] for kind in self.parameters))]


def _names_a_budget(name: object) -> None:
    if not isinstance(name, str):
        raise ValueError('spent() takes the name of a budget in quotes, such as spent("customer")')


def _shell(text: object) -> dict[str, Any]:
    """Reads the text as non-interactive bash, and gives these fields:

    - `known`: whether all of the text was understood.
    - `commands`: each command as a list of words, with quotes resolved. `$HOME` and `*.py` stay as written.
    - `writes`: the targets of redirects, other than `/dev/null`. A relative one depends on any `cd` before
      it.
    - `read_only`: whether every command only reads, and there are no `writes`.

    It understands lists, pipes, groups, `if`, `for`, `while`, redirects, `$name`, `$(…)`, backticks, `<(…)`,
    and here-documents that run nothing. These are listed together with the command inside them: `bash -c`,
    `sh -c`, `dash -c`, `find -exec`, `command`, `env`, `nice`, `stdbuf`, `time`, `timeout` and `xargs`. So
    are `sudo`, `doas`, `exec` and `nohup`, which are never read-only.

    The text is not `known` if it has:

    - any other syntax, such as a function, `case`, `[[ … ]]`, arithmetic or `${name:-…}`
    - a program or a redirect's target that comes from a variable or a pattern, or words after such a target
    - `eval`, `source`, a shell that reads a file or its input, or another runner, such as `ssh`, `su` or
      `watch`
    - no command at all, or a carriage return outside quotes

    Then `commands` is `[[""]]` and `writes` is `[""]`, since `all` would be true of an empty list.
    """
    script = shell.read(text)
    if not script.known:
        return {"known": False, "read_only": False, "commands": [[""]], "writes": [""]}
    return {
        "known": True,
        "read_only": script.read_only,
        "commands": script.commands,
        "writes": script.writes,
    }


def _shell_only(text: object, prefixes: list[str]) -> bool:
    """Whether every command starts with one of these or only reads, and no redirect writes a file.

    It compares whole words, as they are written. `npm test` does not cover `./npm test`, `sudo npm test` or
    `CI=1 npm test`. List `CI=1 npm test` to allow that.
    """
    return shell.read(text).only(prefixes)


def _shell_runs(text: object, prefixes: list[str]) -> bool:
    """Whether any command may be one of these. It is true of text that is not `known`.

    `rm` finds `/bin/rm` and `xargs rm`, `git push` finds `git -C src push` and `git $verb`, and `rm -r` finds
    `rm src -fr`. It does not know that `-r` is `--recursive`, and cannot see into a script or `python -c`.
    """
    return shell.read(text).runs(prefixes)


def _check_prefixes(_: object, prefixes: object) -> None:
    for prefix in prefixes if isinstance(prefixes, list) else []:
        if prefix is not None and not shell.words_of(prefix):
            raise ValueError(
                f'{prefix!r} must be the first words of one command, such as "git status", with no *'
            )


def _sql(text: object, dialect: object) -> dict[str, object]:
    """Reads the text as SQL of that dialect. It needs the extra `sql`, and gives these fields:

    - `known`: whether every statement was understood.
    - `read_only`: whether every statement is a select that neither writes nor locks. False if not `known`.
    - `kinds`: what the statements do, also inside `WITH`. It has `"unknown"` if not `known`.
    - `tables`: the tables and views, in lower case and with any schema that was written, so `pay` and
      `public.pay` are two. A name that `WITH` defines is left out. It has `""` if not `known`.
    - `unbounded`: whether there is a `TRUNCATE`, or an update or a delete with no `WHERE` that names a
      column. So `WHERE 1 = 1` is caught, and `WHERE id > 0` is not. True if not `known`.

    The kinds are `select`, `insert`, `update`, `delete`, `merge`, `truncate`, `create`, `alter`, `drop`,
    `grant`, `revoke`, `begin`, `commit` and `rollback`, with `into` for `SELECT … INTO` and `lock` for `FOR
    UPDATE` and the like. An upsert is an `insert` and an `update`. An `EXPLAIN` at the start counts as its
    statement, since `EXPLAIN ANALYZE` runs it.

    The text is not `known` if it has:

    - any other statement, such as `CALL`, `DO`, `SET`, `SHOW`, `PRAGMA` or `CREATE FUNCTION`
    - a call of a function that is not among the harmless built-ins in `core/sql_words.py`, such as `nextval`
    - something that databases or their settings read in different ways: a nested comment, `/*! … */`, a hint,
      a `#` comment, dollar quotes, or a backslash before a quote
    - no statement at all, or text that makes the parser backtrack much
    """
    from signoff.core import sql

    found = vars(sql.read(text, dialect))
    return {name: [*value] if isinstance(value, tuple) else value for name, value in found.items()}


def _names_a_dialect(text: object, dialect: object) -> None:
    if dialect is None and sql_words.dialect_named(text):
        raise ValueError("sql() takes the query first, and then its dialect")
    if dialect is not None and not sql_words.dialect_named(dialect):
        raise ValueError(f"sql() does not know the dialect {dialect!r}; use {', '.join(sql_words.DIALECTS)}")


def _names_a_folder(_: object, folder: object) -> None:
    if folder is not None and (not places.inside(folder, folder) or str(folder).endswith("*")):
        raise ValueError(f'inside() takes one POSIX folder, such as "/repo", with no *, and not {folder!r}')


_NAME = r"[^A-Z/@*\s]*", 'whole names in lower case, such as "example.com"'
LISTS = {"domains", "commands", "writes", "kinds", "tables"}  # the functions and fields that give one

FUNCTIONS: dict[str, Function] = {
    "shell": Function(
        [ANY], RECORD, _shell, fields=("known", "read_only", "commands", "writes"), usage="args.command"
    ),
    "shell_only": Function(
        [ANY, TEXTS],
        _T.BOOL,
        _shell_only,
        check=_check_prefixes,
        usage='args.command, ["npm test"]',
    ),
    "shell_runs": Function(
        [ANY, TEXTS],
        _T.BOOL,
        _shell_runs,
        check=_check_prefixes,
        usage='args.command, ["rm"]',
    ),
    "spent": Function(
        [TEXT],
        _T.DOUBLE,
        None,
        check=_names_a_budget,
        usage='"customer"',
        about="What earlier calls have spent from this call's pot of the shared budget of that name. "
        "It is read in the transaction that starts the call, and works only in a rule's `when`.",
    ),
    "sql": Function(
        [ANY, ANY],
        RECORD,
        _sql,
        fields=("known", "read_only", "kinds", "tables", "unbounded"),
        check=_names_a_dialect,
        usage='args.query, "postgres"',
        gives=("[^A-Z]*", "kinds and tables in lower case"),
        extra=("sql", "sqlglot"),
    ),
    "inside": Function([ANY, ANY], _T.BOOL, places.inside, check=_names_a_folder, usage='args.path, "/repo"'),
    "domains": Function([ANY], TEXTS, places.domains, usage="args.to", gives=_NAME),
    "host": Function([ANY], TEXT, places.host, usage="args.url", gives=_NAME),
}
