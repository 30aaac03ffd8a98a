"""Writes docs/reference from the code. Run it with `make reference`.

The words are the code's own docstrings, descriptions and help. It names what has none, and exits with 1.
"""

import inspect
import json
import re
import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import typer.main
from fastapi import FastAPI
from pydantic import SecretStr, TypeAdapter

from agent import tools, turns
from signoff import errors
from signoff.cli import main as cli
from signoff.core import caller_tool, decisions, descriptions, grants, limits, proposals, sql, units
from signoff.core import untrusted_schemas as schemas
from signoff.core.layout import Layout
from signoff.core.plan_views import PlanInterrupt
from signoff.core.shell import readers
from signoff.core.shell import syntax as shell
from signoff.core.sql_words import DIALECTS
from signoff.core.views import Interrupt
from signoff.deployment import Signoff
from signoff.gateway import app, calls, http_plans
from signoff.ledger import audit, chat_queue, search
from signoff.notify import webhooks
from signoff.policy import bounds, cases, conditions, files, functions, places, rules
from signoff.settings import Settings, variables
from signoff.slack import route as slack
from signoff.web import access, bulk, conversation, health
from signoff_client.hook import main as hook

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
MISSING = "NO DESCRIPTION"
Json = dict[str, Any]

# The objects that have a section of their own. Any other is spelled out where it first appears.
_SECTIONS = {"RequestView": "[request](#request)", "PlanView": "[plan](#plan)", "StepView": "[step](#step)"}
_TYPES = {"string": "text", "integer": "whole number", "array": "list", "date-time": "time", "path": "path"}
_TYPES |= {"date": "date", "time-span": "duration", "password": "secret text"}


def prose(text: str | None) -> str:
    """A docstring as Markdown: a paragraph or an item of a list is one line, and `*` and `<` stay text."""
    text = re.sub(r"(?<=\S)\n *(?!- )(?=\S)", " ", inspect.cleandoc(text or MISSING))
    return re.sub(r"(`[^`]*`)|[*<]", lambda found: found[1] or f"\\{found[0]}", text)


def details(module: ModuleType) -> str:
    """Its docstring after the first paragraph, which is for those who read the source."""
    return prose((module.__doc__ or "").partition("\n\n")[2])


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A column with nothing in it is left out."""
    rows = list(rows)
    used = [n for n in range(len(headers)) if any(row[n] for row in rows)]
    cells = ([" ".join(row[n].split()).replace("|", r"\|") for n in used] for row in (headers, *rows))
    first, *rest = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([first, "|---" * len(used) + "|", *rest]) if rows else ""


def ticked(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def link(heading: str) -> str:
    return f"[`{heading}`](#{re.sub(r'[^a-z0-9_ -]', '', heading.lower()).replace(' ', '-')})"


def size(count: int) -> str:
    return f"{count // 2**20} MB" if count >= 2**20 else f"{count // 2**10} kB"


def shown(default: Any) -> str:
    """A default as one would write it. An empty one is not shown."""
    if default is None or default in ("", [], {}, ()):
        return ""
    default = int(default) if isinstance(default, float) and default.is_integer() else default
    return f"`{default if isinstance(default, str | Path) else json.dumps(default)}`"


class Shapes:
    """Draws the objects of a JSON Schema as tables."""

    def __init__(self, definitions: Json, known: dict[str, str] | None = None, *, null: bool = True) -> None:
        self.definitions, self.known, self.null = definitions, dict(known or {}), null

    def kind(self, schema: Json) -> str:
        if ref := _name(schema):
            return self.known.get(ref, "object")
        if options := schema.get("anyOf"):
            kinds = dict.fromkeys(map(self.kind, options))
            return " or ".join(kind for kind in kinds if kind and (self.null or kind != "null"))
        if values := schema.get("enum") or ("const" in schema and [schema["const"]]):
            codes = set(values) == set(get_args(errors.Code))
            return "[error code](#errors)" if codes else ticked(value for value in values if value != "")
        if schema.get("type") == "array" and (items := self.kind(schema.get("items", {}))) != "any":
            return f"list of {re.sub('^object', 'objects', items)}"
        kind = _TYPES.get(schema.get("format", "")) or _TYPES.get(name := schema.get("type", "any"), name)
        return kind + _bounds(schema)

    def rows(self, schema: Json, where: str, *, given: bool, prefix: str = "") -> Iterator[list[str]]:
        """The fields of an inner object follow their own, as `outer.inner`. Callers send what is `given`."""
        required = schema.get("required", ()) if given else ()
        for name, field in sorted(schema["properties"].items(), key=lambda one: one[0] not in required):
            kind, default = self.kind(field).removesuffix(f" in {where}"), field.get("default")
            default = units.span(default) if default and "duration" in kind else default
            usual = "required" if name in required else shown(default)
            yield [f"`{prefix}{name}`", kind, usual if given else "", prose(field.get("description"))]
            for part in (field, *field.get("anyOf", ())):
                each = part.get("items", part)
                for ref in map(_name, (each, *each.get("anyOf", ()))):
                    if ref and ref not in self.known:
                        path = f"{prefix}{name}{'[]' * ('items' in part)}"
                        self.known[ref] = f"object, as `{path}` in {where}"
                        yield from self.rows(self.definitions[ref], where, given=given, prefix=f"{path}.")

    def table(self, schema: Json, where: str = "", *, given: bool = False, head: str = "Field") -> str:
        return table([head, "Type", "Default", "Meaning"], self.rows(schema, where, given=given))

    def whole(self, label: str, schema: Json, where: str, *, given: bool) -> str:
        """A route's body or reply."""
        ref = _name(schema.get("anyOf", [schema])[0])
        if ref in self.known:
            return f"{label}: {'a ' * (ref in _SECTIONS)}{self.known[ref]}."
        if ref:
            self.known[ref], schema = f"as in {where}", self.definitions[ref]
        if "properties" not in schema:
            return f"{label}: such as `{json.dumps(schema['examples'][0])}`." if "examples" in schema else ""
        if (request := self.definitions["RequestView"]["properties"]).keys() <= schema["properties"].keys():
            label, schema = f"{label}: a [request](#request), with", _without(schema, request)
        return f"{label}:\n\n{self.table(schema, where, given=given)}"


def _name(schema: Json) -> str:
    return str(schema.get("$ref", "")).rpartition("/")[2]


def _without(schema: Json, names: Iterable[str]) -> Json:
    return schema | {"properties": {k: v for k, v in schema["properties"].items() if k not in names}}


def _bounds(schema: Json) -> str:
    if most := schema.get("maxLength"):
        least = schema.get("minLength", 0)
        return f" ({least if least > 1 else 'up'} to {most:,} characters)"
    least, most = schema.get("minimum"), schema.get("maximum")
    return f" ({least or 0:,.0f} to {most:,.0f})" if most and most < 10**9 else ""


def schema_of(cls: type) -> Json:
    schema = TypeAdapter(cls).json_schema()
    descriptions.describe(schema, cls)
    return schema


def keys(cls: type, known: dict[str, str] | None = None, *, internal: Sequence[str] = ()) -> str:
    """Of something that people write, where a key is left out and never null."""
    schema = _without(schema_of(cls), internal)
    return Shapes(schema.get("$defs", {}), known, null=False).table(schema, given=True, head="Key")


@contextmanager
def deployment() -> Iterator[Signoff]:
    """With an empty ledger, and with a webhook receiver so that it has every metric. Nothing is sent."""
    hooks = {"webhook_urls": SecretStr("https://example.com"), "webhook_secret": SecretStr("A" * 32)}
    with TemporaryDirectory() as folder:
        signoff = Signoff(Settings.model_construct(data_dir=Path(folder), **hooks))  # reads no environment
        with closing(signoff.db):
            yield signoff


def routes_page() -> Iterator[str]:
    with deployment() as signoff:
        app.install(served := FastAPI(), signoff, None)
    document = served.openapi()
    shapes = Shapes(defined := document["components"]["schemas"], _SECTIONS)
    shapes.known["AuditEvent"] = "[audit event](events.md#audit-events)"
    shapes.known["ShownRequest"] = "[interrupt](#interrupt)"
    request, interrupt = defined["RequestView"], schema_of(PlanInterrupt)
    objects = [shapes.table(defined[name], words) for name, words in _SECTIONS.items()]
    operations = {
        f"{method.upper()} {path}": operation
        for path, methods in sorted(document["paths"].items())
        for method, operation in methods.items()
        if path.startswith("/api/")
    }
    operations[f"POST {access.SLACK}"] = {"description": slack.clicked.__doc__}

    yield """# Routes and their fields

Signoff's routes are served beside the LangGraph API, and are also described at `/docs` and `/openapi.json`.
Bodies and replies are JSON. Under `SIGNOFF_AUTH=tokens`, send `Authorization: Bearer TOKEN`. An `{id}` in a
path is a whole id. A route answers 200 when it succeeds, and its section names its own refusals.

After the routes come the fields of a [request](#request), a [plan](#plan), a [step](#step) and the
[interrupt](#interrupt), then the [decisions](#decisions), [errors](#errors) and [limits](#limits).
MCP clients use `/gateway/mcp`, as [Connect other agents](../other-agents.md) explains.

## Routes"""
    about = {name: prose(operation.get("description")) for name, operation in operations.items()}
    yield table(["Route", "What it does"], ([link(name), about[name].split("\n")[0]] for name in about))
    first_with: dict[str, str] = {}
    for name, operation in operations.items():
        yield f"### `{name}`\n\n{about[name]}"
        query = [one for one in operation.get("parameters", ()) if one["in"] == "query"]
        fields = {one["name"]: one["schema"] | {"description": one.get("description")} for one in query}
        drawn = Shapes({}, null=False).table({"properties": fields}, given=True, head="Query parameter")
        first = first_with.setdefault(drawn, name)
        yield f"Query parameters: as in {link(first)}." if len(query) > 1 and first != name else drawn
        reply = operation.get("responses", {}).get("200", {})
        for label, part in (("Body", operation.get("requestBody", {})), ("Reply", reply)):
            if content := part.get("content", {}).get("application/json"):
                yield shapes.whole(label, content["schema"], link(name), given=label == "Body")

    for heading, name, fields_table in zip(("Request", "Plan", "Step"), _SECTIONS, objects, strict=True):
        yield f"## {heading}\n\n{prose(defined[name].get('description'))}\n\n{fields_table}"
    own = _without(interrupt, request["properties"].keys() - {"plan_id"})
    shared = ticked(name for name in interrupt["properties"] if name not in own["properties"])
    yield f"## Interrupt\n\n{prose(Interrupt.__doc__)}"
    yield f"These fields are as in a [request](#request): {shared}. It also has:\n\n{shapes.table(own)}"
    yield f"## Decisions\n\n{prose(decisions.fold.__doc__)}"
    yield f"### A decision on a plan\n\n{prose(decisions._for_a_plan.__doc__)}"
    yield f"### A grant\n\n{prose(grants._Wish.__doc__)}\n\n{keys(grants._Wish)}"
    yield f"## Errors\n\n{prose(defined['Refusal'].get('description'))}"
    yield shapes.table(defined["Refusal"])
    kinds = {one.code: one for one in vars(errors).values() if "code" in getattr(one, "__dict__", ())}
    rows = [[str(one.status), f"`{code}`", prose(one.__doc__)] for code, one in kinds.items()]
    rows += [["", f"`{code}`", MISSING] for code in get_args(errors.Code) if code not in kinds]
    yield table(["Status", "Code", "Meaning"], sorted(rows))
    yield "## Limits\n\nThese are fixed. The limits that you can change are [settings](settings.md#limits)."
    value = f"{size(limits.MAX_BYTES)} and {limits.MAX_DEPTH} levels of nesting"
    yield table(
        ["What", "Limit", "Past it"],
        [
            ("A request's body", size(access.MAX_BODY), "413"),
            ("A call's arguments, a decision, or a result that a caller reports", value, "422"),
            ("A caller's `args`, and its `facts`", f"{caller_tool.MAX_VALUES:,} values each", "422"),
            (
                "A caller's `schema`",
                f"{size(schemas.MAX_BYTES)}, and {schemas.MAX_SECONDS:g} s to check",
                "422",
            ),
            ("Blank fields and choices that a `schema` adds to the edit form", f"{calls._MAX_FORM:,}", "422"),
            ("A plan", f"{proposals.MAX_STEPS:,} steps, and {size(limits.MAX_BYTES)} in all", "422"),
            (
                "Checking the steps of a caller's plan",
                f"{http_plans._MAX_SECONDS} s of processor time",
                "413",
            ),
            ("The words of a search", f"{search.MAX_LENGTH} characters", "422"),
            ("Requests in one bulk decision", f"{bulk.MAX_REQUESTS}", "422"),
            ("A result, in the inbox and on the trail", f"{calls.RESULT_CHARS:,} characters", "It is cut"),
            ("A chat route's wait for a run", f"{conversation.MAX_WAIT} s", "It replies with `running`"),
            ("Your messages that wait in one chat", f"{chat_queue.MAX_WAITING}", "The next is refused"),
            ("The packaged agent's calls in one model turn", f"{turns.MAX_CALLS}", "They are refused"),
            ("Its model turns for one user message", f"{turns.MAX_TURNS}", "The run ends"),
        ],
    )


def _commands(group: Any, path: str) -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        below = hasattr(command, "commands")
        yield from _commands(command, f"{path} {name}") if below else [(f"{path} {name}", command)]


def _parameters(command: Any) -> Iterator[tuple[str, str, str]]:
    hints = get_type_hints(inspect.unwrap(command.callback))
    for one in (one for one in command.params if not one.hidden):
        kinds = [hints[one.name], *get_args(hints[one.name])]
        choices = next(("|".join(get_args(kind)) for kind in kinds if get_origin(kind) is Literal), "")
        value = one.metavar or choices
        if not one.opts[0].startswith("-"):
            name = re.sub(r"[][]", "", value or one.name.upper())
        elif bool in kinds:
            name = ", ".join([*one.opts, *one.secondary_opts])
        else:
            value = value or ("N" if {int, float} & {*kinds} else "FILE" if Path in kinds else "TEXT")
            name = f"{', '.join(one.opts)} {value}"
        default = one.opts[0] if one.default is True else one.default or None
        yield name, "required" if one.required else shown(default), prose(one.help)


def commands_page() -> Iterator[str]:
    root = typer.main.get_command(cli.app)
    commands = dict(_commands(root, "signoff"))
    yield f"# Commands\n\n{prose(root.epilog)}"
    yield table(["Option", "Meaning"], ([f"`{name}`", words] for name, _, words in _parameters(root)))
    panels: dict[str, list[list[str]]] = {}
    for name, command in commands.items():
        panel = root.commands[name.split()[1]].rich_help_panel
        panels.setdefault(panel, []).append([link(name), prose(command.help).split("\n")[0]])
    yield from (table([panel, "What it does"], rows) for panel, rows in panels.items())
    yield f"{link('signoff-hook')} is a separate command, which coding agents run.\n\n## Exit codes"
    yield table(["Code", "Meaning"], ([str(code), prose(words)] for code, words in cli.EXIT_CODES.items()))
    for name, command in commands.items():
        yield f"## `{name}`\n\n{prose(command.help)}"
        rows = ([f"`{name}`", *rest] for name, *rest in _parameters(command))
        yield table(["Argument or option", "Default", "Meaning"], rows)
    yield f"## `{(parser := hook.parser()).prog}`\n\n{prose(parser.description)}"
    yield table(["Argument or option", "Meaning"], _hook_options(parser))


def _hook_options(parser: ArgumentParser) -> Iterator[tuple[str, str]]:
    for one in (one for one in parser._actions if one.dest != "help"):
        name = " ".join([*one.option_strings, one.metavar or "|".join(one.choices or ())]).strip()
        words = prose(one.help)
        yield f"`{name}`", f"{words[0].upper()}{words[1:]}."


def settings_page() -> Iterator[str]:
    yield f"# Settings\n\n{prose(Settings.__doc__)}"
    starts = {"provider": "The model", "deployment": "Storage, mail and the policy", "auth": "Who gets in"}
    starts |= {"notify_urls": "Notices, Slack and webhooks", "tools": "Tools and the gateway"}
    starts |= {
        "tool_timeout": "Limits",
        "wake_queue": "The LangGraph server",
        "server": "Talking to a server",
    }
    schemas = Settings.model_json_schema(by_alias=False)["properties"].values()
    words, kind = descriptions.of_fields(Settings), Shapes({}, null=False).kind
    groups: dict[str, list[list[str]]] = {}
    for (name, field), schema in zip(Settings.model_fields.items(), schemas, strict=True):
        rows = groups.setdefault(starts[name], []) if name in starts else [*groups.values()][-1]
        default = (
            "" if field.default_factory or isinstance(field.default, SecretStr) else shown(field.default)
        )
        rows.append([ticked(variables(name)), kind(schema), default, prose(words.get(name))])
    for heading, rows in groups.items():
        yield f"## {heading}\n\n{table(['Variable', 'Type', 'Default', 'Meaning'], rows)}"
    yield f"## Sample tools\n\n{details(tools)}"
    yield table(
        ["Tool", "What the model is told"],
        (
            [f"`{tool.name}({', '.join(tool.args)})`", prose(tool.description).split("\n")[0]]
            for tool in (*tools.SAMPLES, tools.ask_human)
        ),
    )
    yield "[The packaged policy](../../src/signoff/policy/samples.toml) says which of them wait for a person."


def policy_page() -> Iterator[str]:
    tables = {
        "Rule": (rules.Rule, ["seats"]),
        "Budget": (bounds.Budget, []),
        "Grant": (bounds.GrantRule, []),
        "Tool": (Layout, ["languages"]),
        "Agent": (rules.Agent, []),
    }
    known = {cls.__name__: f"[{name.lower()}](#{name.lower()})" for name, (cls, _) in tables.items()}
    yield """# The policy's keys and conditions

This page lists what a policy file may hold. [Write a policy](../policy.md) shows how to use it.
A *duration* is text such as `"90s"`, `"30m"`, `"4h"` or `"7d"`, up to `"3650d"`."""
    yield f"## Top-level keys\n\n{prose(rules.Policy.__doc__)}\n\n{keys(rules.Policy, known)}"
    for name, (cls, internal) in tables.items():
        yield f"## {name}\n\n{prose(cls.__doc__)}\n\n{keys(cls, known, internal=internal)}"
    yield """## Variables

A rule's `when`, and a budget's `sum` and `by`, are [CEL](https://cel.dev) with its string extension
(`lowerAscii`, `split`, `trim` and the rest). They can read:"""
    yield table(
        ["Variable", "Meaning"],
        ([f"`{name}`", prose(words)] for name, (_, words) in conditions.VARIABLES.items()),
    )
    yield f"## Optional arguments, numbers and text\n\n{prose(conditions.Expression.__doc__)}"
    yield f"## Functions\n\n{details(functions)}"
    for name, function in functions.FUNCTIONS.items():
        words = prose(function.about or function.run.__doc__)
        words += "".join(
            f"\n- `{field}`: {MISSING}" for field in function.fields if f"`{field}`" not in words
        )
        dialects = f"\n\nThe dialects are {ticked(DIALECTS)}." * (name == "sql")
        yield f"### `{name}`\n\n```\n{name}({function.usage})\n```\n\n{words}{dialects}"
    yield f"## Read-only programs\n\n{details(readers)}"
    yield table(
        ["Programs", "Only read with"],
        ([ticked(names.split()), prose(words)] for names, words, _ in readers.PROGRAMS),
    )
    yield "[`readers.py`](../../src/signoff/core/shell/readers.py) lists each option.\n\n## Limits"
    command = f"{shell.MAX_LENGTH:,} characters, {shell.MAX_DEPTH} levels of nesting, "
    command += f"and {shell.MAX_SIGNS:,} of the signs `{shell._SIGNS}`"
    yield table(
        ["What", "Limit", "Past it"],
        [
            ("The policy file", size(files.MAX_BYTES), "It does not load"),
            ("A shell command", command, "It is not `known`"),
            (
                "A query",
                f"{sql.MAX_LENGTH:,} characters, and {sql.MAX_DEPTH} levels of brackets and `CASE`",
                "It is not `known`",
            ),
            ("A path, a URL or a list of addresses", f"{places.MAX_LENGTH:,} characters", "It is unclear"),
        ],
    )
    yield f"## Test case\n\n{prose(cases.Case.__doc__)}\n\n{keys(cases.Case)}"


def _metrics() -> list[list[str]]:
    with deployment() as signoff:
        found = list(health.LedgerCollector(signoff).collect())
    return [
        [
            f"`{metric.name}{'_total' * (metric.type == 'counter')}`",
            metric.type,
            ticked(metric._labelnames),  # a family with no samples has them nowhere else
            prose(metric.documentation),
        ]
        for metric in found
    ]


def events_page() -> Iterator[str]:
    about, events = prose(audit.AuditEvent.__doc__).split("\n\n- ", 1)
    yield f"# Events and metrics\n\n## Audit events\n\n{about}"
    yield table(
        [
            "Event",
            "What happened, and what its `data` holds",
            "`data` in a webhook",
            "`data` after an erasure",
        ],
        (
            [
                names,
                words,
                *(ticked(kept.get(names.split("`")[1], ())) for kept in (webhooks._TOLD, audit._KEPT)),
            ]
            for names, words in (line.split(": ", 1) for line in events.split("\n- "))
        ),
    )
    yield f"Every event has these fields:\n\n{Shapes({}).table(schema_of(audit.AuditEvent))}"
    yield f"## Webhooks\n\n{prose(webhooks.Payload.__doc__)}"
    yield Shapes({}).table(schema_of(webhooks.Payload))
    yield f"## Metrics\n\n{prose(health.LedgerCollector.__doc__)}"
    yield table(["Metric", "Type", "Labels", "Meaning"], _metrics())


def pages() -> dict[Path, str]:
    note = "<!-- Generated from the code by `make reference`. Change the words there, not here. -->"
    return {
        FOLDER / f"{page.__name__.removesuffix('_page')}.md": "\n\n".join(filter(None, [note, *page()]))
        + "\n"
        for page in (routes_page, commands_page, settings_page, policy_page, events_page)
    }


def undescribed(text: str) -> Iterator[str]:
    heading = ""
    for line in text.splitlines():
        heading = line.lstrip("# ") if line.startswith("#") else heading
        if MISSING in line:
            yield f"{heading}: {line}"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    missing = []
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
        missing += [f"{path.name}: {line}" for line in undescribed(text)]
    sys.exit("\n".join(missing) or None)
