"""`shell`, `shell_only` and `shell_runs`, as a policy's conditions see them. Nothing here is run."""

import json
import re
import subprocess
import sys

import pytest

from signoff.errors import SetupError
from tests.harness import clean_env
from tests.test_places import NOT_TEXT, policy, value

READS = [
    "ls -la",
    "  git status --short\n",
    "cd src && git --no-pager log -n 5 --oneline | head -3; git -C lib diff HEAD~1 -- a.py",
    "git branch -a; git remote -v",
    "nl -ba a.py | sed -n '10,20p;/^def [a-z]/,+5p;$p'",
    "sed -E -e 's/a\\/b/c/g' -e '1,3{p;q}' src/*.py",
    'grep -rn "a$\\|b; rm x" . --include=*.py 2>/dev/null | sort -k2,2nr | uniq -c',
    "find . -name '*.py' -mtime -1 -exec grep -l x {} + -print",
    "find . -type f -print0 | xargs -0 -n 5 wc -l",
    "echo \"$HOME $(pwd) `whoami`\" 'it''s $(rm x)' \\; 退款 # ; rm x",
    "diff <(ls a) <(ls b) 2>&1 < a",
    "for f in *.py; do if [ -f a ]; then cat $f; else ! ls; fi; done",
    "while read -r line; do (echo $line); done < a",
    "cat <<'END' | wc -l\n$(rm x)\nEND",
    "timeout 5 env bash -lc '/bin/ls \\\n  -l'",
    "command -v rm",
    '[ ! -f a ] || [ -f "$f" ] && test -d "$(pwd)/b" && [ "$a" != b ]',
    "printf -- '---\\n'; git tag -l",
]
CHANGES = [
    *(f"git log {joint} rm x" for joint in ["&&", "||", ";", "|", "|&", "&", "\n", "# c\n"]),
    *(f"echo {hidden}" for hidden in ["$(rm x)", '"a $(rm x)"', "`rm x`", "<(rm x)", "<<< $(rm x)"]),
    *(f"echo a {redirect} f" for redirect in [">", ">>", ">|", "&>", "2>"]),
    *(f"find . {action}" for action in ['-del""ete', "-fprint f", "-exec rm {} +", "-exec ls \\; -delete"]),
    *(
        f"sed {rest} f"
        for rest in ["-i s/a/b/", "-ni p", "--in-p p", "-n 'w g'", "s/a/b/e", "-f s", "-n p *"]
    ),
    *(f"sed {rest} f" for rest in ["-e p -e 'w g'", "'w g' -e p", "'s/a/b/w g'", "'/[/]/w g/p'", "'p;e ls'"]),
    *(f"git {rest}" for rest in ["diff --output=f", "log --outp f", "grep -LOrm x", "-c a=b log", "diff $x"]),
    *(
        f"git {rest}"
        for rest in ["branch new", "branch -D a", "stash", "tag v1", "push", "diff {--output=f,}"]
    ),
    *(
        f"{setting} ls"
        for setting in ["PATH=.", "PATH=.;", "env LD_PRELOAD=a", "export PATH=.;", "sudo", "nohup"]
    ),
    *["sort -o f", "sort -uof", "uniq a b", "uniq a*", "rg --pre=rm x", "tree -o f", "date -s 1", "awk 1"],
    "python - <<'END'\nprint(1)\nEND",
    *["> f", "./ls", "ls | xargs sort", "ls | tee f", "python -V", "sh -c 'ls; rm x'", "cat <<E > f\nx\nE"],
]
UNCLEAR = [
    *[
        "",
        " \n",
        "# a",
        "ls 'a",
        "ls &&",
        "ls\0",
        "ls\r\n",
        "\ufeff\nls 'a",
        "ls\vrm",
        "f() { ls; }",
        "((x))",
    ],
    *[
        "cat <<E\n`rm x`\nE",
        "cat <<E\n  $(rm x)\nE",
        "cat <<E\n$\\\n(rm x)\nE",
        "cat <<E\n E\necho '\nE\nrm x\n'",
    ],
    *["echo ${x#$(rm x)}", "echo ${x:-`rm x`}", "echo $((x))", 'echo "$\\\n(rm x)"', "echo $'\\'; rm x #'"],
    *["find . -del\\\nete", "find . 2>/dev/null -delete", "find . -{delete,print}", "ls\n\\rm x"],
    *["echo `echo '`; rm x; `'`", "echo `echo \\`rm x\\``", "find . -name -exec -o -delete , -name \\;"],
    *["$cmd x", "{rm,x}", "r* x", "eval ls", ". ./a", "ls | sh", "bash a.sh", 'sh -c "$a"', "env -S 'rm x'"],
    *["ls | xargs -I@ sh -c 'echo @'", "ls | xargs env", "time { rm x; }", "sudo -s", "ssh a ls"],
    *["echo > $f", "echo >&f", "cat < /dev/tcp/a/1", "echo {PATH}>/dev/null", "for PATH in .; do ls; done"],
    *["printf -v PATH .", "printf %n PATH", "test -v 'a[$(rm x)]'", "read PATH", "[[ a ]]", "[ a > f ]"],
    *["[ -f $f ]", '[ -f "$@" ]', 'test -f "$a"*', 'test "$a" "$b"', '[ ! "$a" "$b" ]', '[ -v "$a" ]'],
    *["[ -f a && rm x ]", "printf -- %n PATH", "ls | xargs test -f"],
    *["ls " + "a" * 20_000, "( " * 70 + "ls" + " )" * 70, "env " * 20 + "ls", "ls" + " {}" * 1001],
    # The grammar reads these in another way than bash does.
    *[
        "ls | $|",
        "[ -f a ]#; rm x",
        "{ls;}",
        "cat ]\\<a",
        "ls -2>&2",
        "ls >\nrm",
        "cat <<E \r\nE",
        "cat <<E\nE&",
    ],
    *["cat <<E\n$\nE\t}$\nE", "ls `\\'  `"],
    *NOT_TEXT,
]


def short(given):
    return ascii(given)[:40]


def shell(text, field):
    return value(f"shell(args.text).{field}", text=text)


@pytest.mark.parametrize("text", READS, ids=short)
def test_what_only_reads_is_read_only(text):
    assert shell(text, "read_only")


@pytest.mark.parametrize("text", CHANGES, ids=short)
def test_what_may_change_something_is_known_and_not_read_only(text):
    assert (shell(text, "known"), shell(text, "read_only")) == (True, False)


@pytest.mark.parametrize("text", UNCLEAR, ids=short)
def test_what_is_not_understood_counts_as_risky_whichever_way_a_rule_asks(text):
    assert not any(shell(text, field) for field in ["known", "read_only", "commands.all(c, c[0] == 'ls')"])
    assert not shell(text, "writes.all(path, inside(path, '.'))")
    assert not value("shell_only(args.text, ['ls', 'echo', 'cat', 'find', 'rm'])", text=text)
    assert value("shell_runs(args.text, ['shred'])", text=text)


def test_commands_are_listed_from_every_part_with_their_quotes_resolved():
    text = (
        """A=1 sudo -u bo bash -c 'r\\m "a b" > log' | xargs -n1 cp $(cat "$f") *.py 2>>"e rr" >/dev/null"""
    )
    assert shell(text, "commands.map(c, c.join('·')).join('|')").split("|") == [
        'sudo·-u·bo·bash·-c·r\\m "a b" > log',
        'bash·-c·r\\m "a b" > log',
        "rm·a b",
        "cat·$f",
        'xargs·-n1·cp·$(cat "$f")·*.py',
        'cp·$(cat "$f")·*.py',
    ]
    assert shell(text, "writes.join('|')") == "e rr|log"


def test_shell_only_passes_the_listed_words_and_what_only_reads():
    passing = [
        "npm test",
        "'npm'  test -- -t $x 2>&1 | tail",
        "cd a && timeout 9 npm test",
        "CI=1 make",
        "ls",
    ]
    failing = ["npm testing", "npm", "npm test && rm x", "npm test > f", "npm test $(rm x)", "sudo npm test"]
    failing += ["NODE_OPTIONS=a npm test", "./npm test", "npm test*", "make", "CI=1 A=1 make"]
    only = "shell_only(args.text, ['npm test', 'CI=1 make'])"
    assert [text for text in passing + failing if value(only, text=text)] == passing
    assert not value("shell_only('rm x', args.given)", given=["", None, "rm *"])


def test_shell_runs_finds_a_command_however_it_is_spelled():
    found = [
        "/bin/rm x",
        "\\rm x",
        "RM x",
        "ls; sudo -n nice -n 5 rm x",
        "ls | xargs rm",
        "find -exec rm {} +",
    ]
    found += ["git -C a --no-pager push", "git $verb", "git pu{s,}h", "ls | xargs git", "a=$(rm x)"]
    found += ["chmod a -fR", "git reset a --har", 'sh -c "git push"']
    others = ["echo rm x", "rmdir a", "git add push *.py", "git pull", "chmod -f a", "git reset --soft"]
    runs = "shell_runs(args.text, ['rm', 'git push', 'chmod -R', 'git reset --hard'])"
    assert [text for text in found + others if value(runs, text=text)] == found


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("shell(args.a).readonly", "shell() has no readonly; use known, read_only"),
        ("shell(args.a)", "neither true nor false"),
        ("shell_only(args.a, 'ls')", "shell_only"),
        ("shell_only(args.a, ['git *'])", "'git *' must be the first words of one command"),
        ("shell_runs(args.a, ['rm', ' '])", "' ' must be the first words"),
    ],
)
def test_a_misused_function_stops_the_policy_from_loading(when, cause):
    with pytest.raises(SetupError, match=re.escape(cause)):
        policy(when)


def test_only_a_policy_that_reads_commands_imports_their_parser():
    program = """
import sys
from signoff.policy.conditions import condition
for when in sys.argv[1:]:
    assert condition(when).holds({"args": {}}, {})
    print("true" if "tree_sitter" in sys.modules else "false")
"""
    command = [sys.executable, "-c", program, "inside('a', '.')", "shell('ls').known"]
    printed = subprocess.run(command, env=clean_env(), capture_output=True, text=True, check=True).stdout
    assert [*map(json.loads, printed.split())] == [False, True]
