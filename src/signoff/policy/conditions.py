"""The CEL of a rule's `when` and of its budgets: checked when the policy loads, and evaluated on a call."""

import math
import operator
import re
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from functools import cache, partial
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_strings
from google.protobuf.timestamp_pb2 import Timestamp
from google.protobuf.wrappers_pb2 import StringValue

from signoff.core import sql_words
from signoff.core.request import Args
from signoff.core.understanding import SHELL
from signoff.policy import syntax
from signoff.policy.functions import FUNCTIONS, LISTS

_MAP = cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
VARIABLES = {
    "args": (_MAP, "The call's arguments as the tool reads them, with defaults filled in."),
    "facts": (_MAP, "What the tool's preview returned, or what an agent with `facts = true` sent."),
    "hints": (
        _MAP,
        "What an MCP server says of its tool: `read_only`, `destructive`, `idempotent` and `open_world`. "
        "Where it says nothing, the worst is assumed.",
    ),
    "agent": (cel.Type.STRING, "The graph's id, or the account that calls over MCP or HTTP."),
    "requester": (cel.Type.STRING, "The name of whoever made the call."),
    "requester_roles": (
        cel.Type.List(cel.Type.STRING),
        "The requester's roles. Under a project's own login they are known only on `langgraph dev`. "
        "Where they are not known, a rule that reads them denies.",
    ),
    "now": (cel.Type.TIMESTAMP, "The present time, as a timestamp."),
}
_TYPES = {name: kind for name, (kind, _) in VARIABLES.items()}
_ARITHMETIC = {"_+_": operator.add, "_-_": operator.sub, "_*_": operator.mul, "_/_": operator.truediv}
_COMPLAINT = re.compile(r"ERROR: <input>:(-?\d+:-?\d+): (?:Syntax error: )?(.*?)(?: expecting .*)?$", re.M)
# The checker wants both sides to have one type. These work all the same.
_TOO_STRICT = re.compile(
    r"'(_==_|_!=_|_\?_:_)' applied|'@in' applied to '\(\w+, (list|map)"
    r"|_' applied to '\((u?int|double), (u?int|double)\)'"
)


def _mixed_arithmetic() -> list[cel.FunctionDecl]:
    """CEL has no `1.5 * 2`. In JSON, the caller and not the rule decides whether a number is whole."""
    whole, double = cel.Type.INT, cel.Type.DOUBLE
    mixed = [[whole, double], [double, whole]]
    functions: list[Any] = [(name, function, mixed) for name, function in _ARITHMETIC.items()]
    return [
        cel.FunctionDecl(
            name, [cel.Overload(f"{name}{n}", double, pair, impl=function) for n, pair in enumerate(pairs)]
        )
        for name, function, pairs in [*functions, ("_%_", math.fmod, [*mixed, [double, double]])]
    ]


def _declared() -> list[cel.FunctionDecl]:
    return [
        cel.FunctionDecl(name, [cel.Overload(name, function.result, function.parameters)])
        for name, function in FUNCTIONS.items()
    ]


def _implemented() -> list[cel.FunctionDecl]:
    """One with no `run` is only declared here, and `Expression.value` binds it."""
    declarations = []
    for name, function in FUNCTIONS.items():
        impl: Args = {"impl": _adapted(function.run)} if function.run else {}
        kinds = enumerate(function.signatures())
        overloads = [cel.Overload(f"{name}{n}", function.result, one, **impl) for n, one in kinds]
        declarations.append(cel.FunctionDecl(name, overloads))
    return declarations


def _adapted(run: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: _for_cel(run(*values))


# Two, since the checker takes no new overloads for an operator.
_CHECKER = cel.NewEnv(variables=_TYPES, extensions=[ext_strings.ExtStrings()], functions=_declared())
_RUNTIME = cel.NewEnv(extensions=[ext_strings.ExtStrings()], functions=_mixed_arithmetic() + _implemented())


class Expression:
    r"""A condition that fails on a call denies that call, so guard optional arguments.

    - `has(args.cc)` and `"cc" in args` are false if the call omits `cc` and its default is empty: `None`,
      `""`, `[]` or `{}`. Any other default counts as present, so `has(args.amount) && args.amount > 100`
      cannot be dodged by leaving `amount` out. A `null` that the caller sent is present. In a macro that
      tests `has(line.note)`, read `line.note` only behind that test.
    - `args.cc == null` is true if `cc` is `null`, or is omitted and defaults to `None` in a Python tool. An
      MCP tool's omitted argument is missing unless its schema has a default other than `null`, so use `has`
      there.
    - Whole numbers and doubles mix in comparisons and, beyond the CEL spec, in arithmetic. A `Decimal` is a
      double, and so is an integer past 64 bits. `7 / 2` is 3, so `args.amount / 100` differs for `1099` and
      `1099.0`. Write `/ 100.0`, or `int(args.amount) / 100`.
    - `size()` of text counts characters, not bytes.
    - `matches` takes RE2 syntax, and matches anywhere in the text. `\w`, `\d`, `\s` and `\b` know only ASCII,
      and `\p{L}` is any letter.
    - `all`, `exists`, `exists_one`, `map` and `filter` may take 10,000 steps in one condition, which is a
      fixed limit of the CEL library. Past it the call is denied.
    """

    def __init__(self, text: str, *, boolean: bool = False) -> None:
        """Raises `ValueError` for one that could never be evaluated."""
        try:
            parsed = _CHECKER.compile(text, disable_check=True).serialize()
        except RuntimeError as error:
            found = _COMPLAINT.search(str(error))
            cause = f"{found[2]} (at {found[1]})" if found else str(error).partition("\n")[0]
            raise ValueError(f"{text[:200]!r} is not valid CEL: {cause}") from None
        self.root = syntax.Tree(parsed).root
        _check(text, self.root, boolean)
        names = {node.ident.name for node, _ in syntax.walk(self.root)}
        self.reads_facts, self.reads_time = "facts" in names, "now" in names
        # Those of Signoff's functions that it calls.
        self.functions = FUNCTIONS.keys() & {node.call.function for node, _ in syntax.walk(self.root)}
        asked = (node.call.args[0] for node, _ in syntax.walk(self.root) if node.call.function == "spent")
        self.budgets = sorted({str(syntax.constant(name)).strip().lower() for name in asked})  # that it reads
        self.languages = frozenset(_languages(self.root))
        # `args.cc == null` needs an omitted argument to be there, and `has(args.cc)` needs it to be gone.
        # So each test for presence reads a copy of `args` of its own, which lacks the name if it was omitted.
        tree = syntax.Tree(parsed)
        self._copies: dict[str, set[str]] = {}
        for node, loops in syntax.walk(tree.root):
            if tested := syntax.field_tested(node):
                variable = syntax.root(tested[0], loops).ident
                if variable.name == "args":
                    variable.name = f"@args{len(self._copies)}"
                if variable.name.startswith("@args"):
                    self._copies.setdefault(variable.name, set()).add(tested[1])
        self._program = _RUNTIME.deserialize(tree.serialize())

    def value(self, scope: Args, sent: Args) -> Any:
        """`scope["args"]` has the tool's defaults, and `sent` has not. Raises if it cannot be evaluated."""
        copies = {name: _without_omitted(scope["args"], sent, keys) for name, keys in self._copies.items()}
        variables = {name: value for name, value in scope.items() if name not in FUNCTIONS}
        bound = [
            cel.Function(name, kinds, False, _adapted(scope[name]), FUNCTIONS[name].result)
            for name in self.functions & scope.keys()
            for kinds in FUNCTIONS[name].signatures()
        ]
        result = self._program.eval(data=_for_cel(variables | copies), functions=bound)
        if result.type() == cel.Type.ERROR:
            raise ValueError(_cause(result))
        return result.value()

    def holds(self, scope: Args, sent: Args) -> bool:
        if not isinstance(result := self.value(scope, sent), bool):
            raise ValueError("it is neither true nor false")
        return result


expression = cache(Expression)
condition = cache(partial(Expression, boolean=True))


def _check(text: str, root: syntax.Expr, boolean: bool) -> None:
    calls = [node for node, _ in syntax.walk(root) if node.HasField("call")]
    try:
        result = _CHECKER.compile(text).return_type()
    except RuntimeError as error:
        unknown = re.findall(r"undeclared reference to '([^']+)'", str(error))
        if functions := sorted({node.call.function for node in calls}.intersection(unknown)):
            if ours := FUNCTIONS.get(name := functions[0]):
                raise ValueError(f"{name} has the wrong arguments; write {name}({ours.usage})") from None
            raise ValueError(
                f"unknown function {', '.join(functions)}, or the wrong arguments for it"
            ) from None
        if unknown:
            raise ValueError(f"unknown name {', '.join(unknown)}; use {', '.join(VARIABLES)}") from None
        for place, cause in _COMPLAINT.findall(str(error)):
            if not _TOO_STRICT.search(cause):
                raise ValueError(f"{text[:200]!r} mixes types: {cause} (at {place})") from None
    else:
        if boolean and result not in (cel.Type.BOOL, cel.Type.DYN):
            raise ValueError(f"{text[:200]!r} is neither true nor false")
    _check_functions(root)
    for node in calls:
        pattern = syntax.constant(syntax.operands(node)[-1]) if node.call.function == "matches" else None
        if isinstance(pattern, str):
            tried = _CHECKER.compile("''.matches(requester)").eval(data={"requester": pattern})
            if tried.type() == cel.Type.ERROR:
                raise ValueError(f"{_cause(tried)}. CEL takes RE2's syntax")


def _check_functions(root: syntax.Expr) -> None:
    for node, loops in syntax.walk(root):
        if node.call.function in ("_==_", "_!=_", "@in"):
            left, right = node.call.args
            _check_compared(left, _literal(right), loops, whole=True)
            _check_compared(right, _literal(left), loops, whole=node.call.function != "@in")
        if function := FUNCTIONS.get(node.call.function):
            function.require(node.call.function)
            if function.check:
                function.check(*map(_literal, node.call.args))
        holder, field = syntax.field_read(node) or syntax.field_tested(node) or (None, "")
        function = FUNCTIONS.get(holder.call.function) if holder else None
        if holder and function and function.fields and field not in function.fields:
            raise ValueError(f"{holder.call.function}() has no {field}; use {', '.join(function.fields)}")


def _check_compared(node: syntax.Expr, given: Any, loops: dict[str, syntax.Expr], *, whole: bool) -> None:
    """A rule that denies `"DELETE" in sql(…).kinds` would load, and never match."""
    if not (function := FUNCTIONS.get(name := syntax.root(node, loops).call.function)):
        return
    part = node.select.field or node.call.function
    if whole and part in LISTS and isinstance(given, str):
        raise ValueError(f"{part} is a list, so it never equals {given!r}; use in, all or exists")
    for text in given if isinstance(given, list) else [given]:
        if function.gives and isinstance(text, str) and not re.fullmatch(function.gives[0], text):
            raise ValueError(f"{name}() gives {function.gives[1]}, so never {text!r}")


def _languages(root: syntax.Expr) -> Iterator[tuple[str, str | None]]:
    """Each argument that is read as a command or a query, and its language if the rule spells that out."""
    for node, loops in syntax.walk(root):
        if (function := node.call.function) in ("shell", "shell_only", "shell_runs", "sql"):
            holder, name = syntax.field_read(node.call.args[0]) or (None, "")
            if holder and holder.ident.name == "args" and "args" not in loops:
                dialect = sql_words.dialect_named(syntax.constant(node.call.args[-1]))
                yield name, dialect if function == "sql" else SHELL


def _literal(node: syntax.Expr) -> Any:
    return [*map(_literal, node.list.elements)] if node.HasField("list") else syntax.constant(node)


def _cause(error: cel.Value) -> str:
    return str(error.value()).partition(": ")[2]  # after a code, such as NOT_FOUND


def _without_omitted(value: Any, sent: Any, names: Collection[str]) -> Any:
    """Only an empty default goes. Any other counts, or a caller could dodge a rule by leaving it out."""
    match value, sent:
        case dict(), dict():
            return {
                key: _without_omitted(item, sent.get(key, {}), names)
                for key, item in value.items()
                if key in sent or key not in names or item not in (None, "", [], {})
            }
        case list(), list() if len(value) == len(sent):
            return [_without_omitted(item, given, names) for item, given in zip(value, sent, strict=True)]
    return value


def _for_cel(value: Any) -> Any:
    match value:
        case dict():
            return {_for_cel_key(key): _for_cel(item) for key, item in value.items()}
        case list():
            return [_for_cel(item) for item in value]
        case str() if "\0" in value:  # the library would cut a plain string there
            return StringValue(value=value)
        case datetime():
            return Timestamp(seconds=math.floor(value.timestamp()), nanos=value.microsecond * 1000)
        case int() if not -(2**63) <= value < 2**64:
            return float(value)
    return value


def _for_cel_key(key: str) -> str:
    if "\0" in key:
        raise ValueError("the name of an argument holds a NUL character")
    return key
