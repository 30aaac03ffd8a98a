"""The programs that only read, each with the arguments for which that is so.

An option that is not listed as safe makes a command not read-only, so one that a later version adds is
refused. So does a word that could turn into an option: in `sed -n p *`, a file may be named `-i`. A program
counts by its bare name, or in `/bin` or `/usr/bin`. No command is read-only with a variable set before it,
nor is setting a variable with a capital letter in its name.
"""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from signoff.core.shell.syntax import OWN_VARIABLE, Word

Test = Callable[[Sequence[Word]], bool]

_ALWAYS = (
    "basename cat cd cmp comm cut df diff dirname du echo egrep false fgrep grep head id jq ls md5sum nl od "
    "paste pwd readlink realpath rev seq sha256sum sleep stat tac tail tr true uname wc which whoami"
)


def _options(short: str, long: str = "") -> Test:
    """Every word that may be an option must be listed, even after `--`, which may be an option's value."""
    names = "|".join(long.split())
    listed = re.compile(f"-(?:{short})|--" + (f"|--(?:{names})(?:=.*)?" if long else ""), re.S)
    return lambda words: all(w.exact and listed.fullmatch(w.text) for w in words if w.may_be_option)


def _just(pattern: str) -> Test:
    """The arguments, each with a line break after it, must match as a whole."""
    return lambda words: (
        all(word.exact and "\n" not in word.text for word in words)
        and bool(re.fullmatch(pattern, "".join(f"{word.text}\n" for word in words)))
    )


# Versions of sed disagree about a slash between brackets, so there may be none.
_REGEX = r"(?:[^/\\\[\n]|\\[^\nc]|\[\^?[^/\\\[\]\n^]+\])*"
_LINE = rf"(?:[0-9]+|\$|/{_REGEX}/)"
_SED_SCRIPT = re.compile(
    rf"(?: *(?:{_LINE}(?:, *(?:{_LINE}|\+[0-9]+))? *)?!?"
    rf"(?:\{{|(?:[pdq=}}]|s/{_REGEX}/{_REGEX}/[gpI0-9]*) *(?:;|(?=\}})|\Z)))+"
)
_SED_OPTIONS = _options("[nErsz]+|e", "quiet silent regexp-extended")


def _sed(words: Sequence[Word]) -> bool:
    scripts = [word for word in words if not word.may_be_option][:1]
    scripts += [word for option, word in pairwise(words) if option.text == "-e"]
    return _SED_OPTIONS(words) and all(word.exact and _SED_SCRIPT.fullmatch(word.text) for word in scripts)


_GIT_READS = {"blame", "cat-file", "describe", "diff", "grep", "log", "ls-files", "ls-tree", "merge-base"}
_GIT_READS |= {"rev-list", "rev-parse", "shortlog", "show", "status"}
_GIT_OPTIONS = _options(
    "[A-NP-Za-z0-9]+|[LSG][^O]+",  # grep's -O runs a program
    "abbrev-ref after all author before branch cached check color count date decorate diff-filter "
    "exclude-standard first-parent follow format graph grep ignore-case line-number max-count merges "
    "name-only name-status no-color no-ext-diff no-merges no-patch numstat oneline others patch porcelain "
    "pretty reverse short shortstat show-toplevel since staged stat summary tags unified until "
    "untracked-files verify word-diff",
)
_GIT_LISTS = _just(
    r"branch\n(-[arv]+\n|--(all|list|show-current)\n)*|remote\n(-v\n)?|tag\n(-l\n|--list\n)?|stash\nlist\n"
)


def _git(words: Sequence[Word]) -> bool:
    at = 0
    while at < len(words) and words[at] in (Word("--no-pager"), Word("-C")):
        at += 2 if words[at].text == "-C" else 1
    if at >= len(words) or not all(word.exact for word in words[: at + 1]):
        return False
    return _GIT_OPTIONS(words[at + 1 :]) if words[at].text in _GIT_READS else _GIT_LISTS(words[at:])


def _printf(words: Sequence[Word]) -> bool:
    """Both -v and %n set a variable."""
    form = next((word for word in words[:2] if word != Word("--")), None)
    if not form or not form.exact or words[0].text.startswith("-v"):
        return False
    return not re.search(r"%[^a-zA-Z%]*[hjlLtz]*n", form.text)


_TEST_OPTIONS = _options("[abdefhLnorswxz]|eq|ne|[lg][te]")
_ONE_TEST = re.compile(r"(! )?-[defhLnrswxz] \S+( \])?|\S+ (!?=|==|-eq|-ne|-[lg][te]) \S+( \])?")


def _test(words: Sequence[Word]) -> bool:
    """-v evaluates a subscript, which can hold a command. So a variable must be in an operand's place."""
    shape = " ".join(word.text if word.exact else "x" for word in words)
    one_each = all(word.single or (word.exact and " " not in word.text) for word in words)
    return _TEST_OPTIONS(words) or (one_each and bool(_ONE_TEST.fullmatch(shape)))


_USUAL = "The usual options that neither write a file nor run a program"
# Their names, the arguments with which they only read in words, and the test of that.
PROGRAMS: list[tuple[str, str, Test]] = [
    (_ALWAYS, "Any arguments", lambda _: True),
    ("date", "`-u` and a format", _just(r"(-u\n)?(\+.*\n)?")),
    (
        "find",
        "The usual tests, `-prune`, `-print`, `-printf`, `-ls`, and `-exec` of a command that only reads",
        _options(
            "[0-9]+[a-zA-Z]?|[aoHLP]|and|or|not|i?(?:name|path|regex|wholename)|type|m(?:ax|in)depth|size|empty"
            "|[acm](?:time|min)|newer|user|group|perm|executable|readable|prune|print[0f]?|ls|quit|xdev"
        ),
    ),
    (
        "git",
        f"{', '.join(f'`{verb}`' for verb in sorted(_GIT_READS))}, with their usual options. "
        "`branch`, `remote`, `tag` and `stash list`, to list. Before those, only `-C` and `--no-pager`. "
        "Git may still refresh its index.",
        _git,
    ),
    ("printf", "No `-v` and no `%n`, which set a variable", _printf),
    ("read", "`-r`, and names in lower case", _just(rf"(-r\n)?({OWN_VARIABLE.pattern}\n)+")),
    (
        "rg",
        _USUAL,
        _options(
            "[A-Za-y0-9]+",
            "after-context before-context color context count files files-with-matches fixed-strings "
            "glob hidden ignore-case json line-number max-count no-heading no-ignore smart-case type "
            "word-regexp",
        ),
    ),
    ("sed", "`-n`, `-E`, `-r`, `-s`, `-z` and `-e`, and a script of `p`, `d`, `q`, `=` and `s/…/…/`", _sed),
    (
        "sort",
        _USUAL,
        _options("[bdfghinrsuVz]*(?:[bdfghinrsuVz]|k[0-9.,bdfghinrV]*|t.?)", "numeric-sort reverse unique"),
    ),
    ("test [", "The usual tests, but not `-v`, which evaluates a variable", _test),
    ("tree", _USUAL, _options("[adfFiILP]|L[0-9]+", "dirsfirst gitignore noreport")),
    (
        "uniq",
        "`-c`, `-d`, `-i`, `-u`, and at most one file, since a second is written",
        _just(r"(-[cdiu]+\n)*([^-].*\n)?"),
    ),
]
READERS = {name: test for names, _, test in PROGRAMS for name in names.split()}
