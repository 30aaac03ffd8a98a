"""Finds rules that are valid, but cannot do what their author meant."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from signoff.core import proposals, seats
from signoff.core.request import DEFAULT_RULE, Args, Person
from signoff.policy import syntax
from signoff.policy.conditions import condition, expression
from signoff.policy.rules import Policy, Rule
from signoff.policy.syntax import Expr

NO_RULE_FOR_PLANS = (
    "rules judge each step of a plan, and never the plan. "
    "To keep a tool out of plans, give its rule plan = false"
)

# Whether an operator bounds its left side from below (1) or from above (-1), and whether strictly.
_BOUNDS = {"_>_": (1, True), "_>=_": (1, False), "_<_": (-1, True), "_<=_": (-1, False)}


# RE2 knows these classes only for ASCII. Each has a way to say any script, and one to say ASCII outright.
_CLASSES = {
    "s": (r"[[:space:]\pZ]", "[[:space:]]"),
    "w": (r"[\pL\pM\pN_]", "[[:word:]]"),
    "d": (r"\p{Nd}", "[0-9]"),
    "b": (r"(^|$|[^\pL\pM\pN_])", "(^|$|[^[:word:]])"),
}
# What an argument holds, going by the last word of its name: the functions that parse it, and the advice.
_PARSED = {
    "command|cmd|cmdline|script": (
        ("shell", "shell_only", "shell_runs"),
        'a command can go on after && or ;. Use shell_only({}, ["git status"])',
    ),
    "query|queries|sql|statement": (
        ("sql",),
        'a query can hold a second statement, or a DELETE in a WITH. Use sql({}, "postgres").read_only',
    ),
    "path|file|filename|filepath|dir|directory|folder|cwd": (
        ("inside",),
        'a path can leave its folder by "..". Use inside({}, "/repo")',
    ),
    "to|cc|bcc|email|recipient|address|addresses": (
        ("domains",),
        'one text can hold several addresses. Use domains({}).all(d, d == "example.com")',
    ),
    "url|uri|link|endpoint": (
        ("host",),
        'https://example.com@other.net goes to other.net. Use host({}) == "example.com"',
    ),
}
_CLOCK = re.compile("get(Hours|Minutes|Date|DayOf(Week|Month|Year)|Month|FullYear)")


def find_warnings(policy: Policy, arguments: Mapping[str, Args]) -> list[str]:
    """`arguments` has the schema of each of a tool's arguments, by the tool's name."""
    if not policy.model_fields_set:
        return ["The file sets nothing, so every call waits for one reviewer and none is denied."]
    return [
        f"{policy.label(position)} {problem}."
        for position in range(len(policy.rules))
        for problem in _problems(policy, position, arguments)
    ] + [
        f"[tool.{tool.lower()}] names {name}, which is no argument of {tool}."
        for tool, known in arguments.items()
        if (layout := policy.layout_of(tool))
        if not any(policy.lists_tool(agent, tool) for agent in policy.agents)  # it may have its own
        for name in sorted(layout.arguments - known.keys())
    ]


def _problems(policy: Policy, position: int, tools: Mapping[str, Args]) -> Iterator[str]:
    rule = policy.rules[position]
    earlier = [(n, r) for n, r in enumerate(policy.rules[:position], start=1) if _implies(rule, r)]
    taken_by = {
        tool: next((n for n, r in earlier if r.covers(tool)), None) for tool in tools if rule.covers(tool)
    }
    # A [tool.NAME] says that a caller has such a tool, and so does an agent's list.
    listed = [
        one for name, table in policy.agents.items() if rule.applies_to(name) for one in table.tools or ()
    ]
    in_a_list = any(_overlap(pattern, one) for pattern in rule.patterns for one in listed)
    table = policy.agents.get(rule.agent or "")
    if table and table.tools is not None and not in_a_list:
        yield f"can never be reached: [agent.{rule.agent}] lists no such tool"
    elif not taken_by:
        if not (in_a_list or any(map(rule.covers, policy.tools))):
            of_plans = rule.covers(proposals.NAME) and not rule.covers("")
            yield f"matches no tool: {NO_RULE_FOR_PLANS}" if of_plans else "matches no tool"
    elif any(syntax.constant(term) is False for term in _terms(_tree(rule))):
        yield "can never be reached: its condition is never true"
    elif all(taken_by.values()):
        first = " or ".join(f"rule {n}" for n in sorted(set(filter(None, taken_by.values()))))
        yield f"can never be reached: {first} matches first. Move it up"

    open_to_it = [tool for tool, n in taken_by.items() if not n]
    known = [tool for tool in open_to_it if not policy.may_mean_another_tool(rule, tool)]
    meant = unicodedata.normalize("NFKC", rule.agent or "").strip(".;。")
    if not table and meant in policy.agents:
        yield f"is for the agent {rule.agent}, which is not {meant}"

    for name in _unguarded(_tree(rule)):
        if lacking := [tool for tool in known if name not in tools[tool]]:
            yield f"reads args.{name}, which is no argument of {', '.join(lacking)}: that denies the call"

    reached = [tools[tool] for tool in known]
    if open_to_it or not taken_by:
        if rule.effect == "allow":
            yield from dict.fromkeys(_read_as_text(_tree(rule)))
        yield from dict.fromkeys(_surprises(policy, rule, reached))

    later = policy.rules[position + 1 :]
    if policy.observes(rule) and (
        hidden := [
            one
            for one in later
            if one.effect != "allow"
            and not policy.observes(one)
            and (any(map(rule.covers, one.patterns)) or any(map(one.covers, rule.patterns)))
            and (rule.applies_to(one.agent or "*") or one.applies_to(rule.agent or "*"))
        ]
    ):
        label = policy.label(policy.rules.index(hidden[0]))
        yield f"is only observed, so its calls run and never reach {label}, which is enforced"

    if rule.escalate_after and rule.escalate_after >= (rule.expires_after or policy.expires_after):
        yield "never escalates: the request expires first"


def _overlap(one: str, other: str) -> bool:
    """Whether a name may match both patterns. With a `*` in each, only their ends can clash."""
    if "*" not in one or "*" not in other:
        return fnmatchcase(one, other) or fnmatchcase(other, one)
    (a, *_, x), (b, *_, y) = one.split("*"), other.split("*")
    return (a.startswith(b) or b.startswith(a)) and (x.endswith(y) or y.endswith(x))


def _surprises(policy: Policy, rule: Rule, tools: Sequence[Args]) -> Iterator[str]:
    """What a condition does that its author may not expect. Each has a spelling that gets no warning."""

    def types(node: Expr) -> set[str]:
        """Of an argument, as the rule's tools declare it. Empty if that is not known."""
        holder, name = syntax.field_read(node) or (node, "")
        schemas = [tool[name] for tool in tools if holder.ident.name == "args" and name in tool]
        options = (one for s in schemas if isinstance(s, dict) for one in s.get("anyOf") or [s])
        return {str(one.get("type")) for one in options if isinstance(one, dict)} - {"null"}

    def given(node: Expr) -> list[Expr]:
        """The numbers from the call that this arithmetic works on."""
        if node.call.function in ("_+_", "_-_", "_*_", "_/_", "-_"):
            return [one for part in node.call.args for one in given(part)]
        return [node] if syntax.field_read(node) else []

    measures = (text for budget in policy.budgets_of(rule) for text in (budget.sum, budget.by) if text)
    trees = [_tree(rule), *(expression(text).root for text in measures)]
    for node in (node for tree in trees for node, _ in syntax.walk(tree) if node.HasField("call")):
        function, (first, *rest) = node.call.function, syntax.operands(node)
        if function == "matches" and isinstance(pattern := syntax.constant(rest[-1]), str):
            for letter in re.findall(r"\\(.)", pattern):
                if ways := _CLASSES.get(letter.lower()):
                    yield (
                        f"uses \\{letter}, which knows only ASCII, unlike in release 0.1. "
                        f"For \\{letter.lower()} write {ways[0]} in any script, or {ways[1]} in ASCII"
                    )
        elif function == "size" and ("string" in types(first) or _is_text(first)):
            yield (
                "takes the size() of text, which counts characters, and in release 0.1 counted bytes. "
                "Write size(string(…)) for characters, or size(bytes(…))"
            )
        elif _CLOCK.fullmatch(function) and not rest and first.call.function == "timestamp":
            yield (
                f"calls {function}() with no time zone, so it reads UTC, and not the timestamp's offset as "
                f'in release 0.1. Name the zone, as in {function}("Europe/Berlin") or {function}("UTC")'
            )
        elif function == "_/_" and any(types(one) != {"integer"} for one in given(node)) and _is_whole(node):
            yield (
                "divides a number that a caller may send whole or not: 1099 / 100 is 10, and 1099.0 / 100 "
                "is 10.99. Write / 100.0 for the fraction, or int(…) / 100 to drop it"
            )


def _read_as_text(tree: Expr) -> Iterator[str]:
    """A pattern on what has a parser. Beside that parser, a pattern only narrows the rule."""
    calls = [
        (node.call.function, name)
        for node, _ in syntax.walk(tree)
        if node.HasField("call") and (name := _argument_in(syntax.operands(node)[0], tree))
    ]
    for function, name in calls:
        if function not in ("startsWith", "matches"):
            continue
        last = re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", name)[-1]
        for names, (parsers, advice) in _PARSED.items():
            if re.fullmatch(f"({names})s?", last, re.I) and not any((p, name) in calls for p in parsers):
                yield f"allows by {function}() on {name}, but {advice.format(name)}"


def _argument_in(node: Expr, tree: Expr) -> str | None:
    """Such as `args.options.path`, whose text this is: also trimmed, or as the variable of a macro."""
    if found := syntax.field_read(node):
        holder = _argument_in(found[0], tree)
        return holder and f"{holder}.{found[1]}"
    if node.call.function in ("_[_]", "string", "trim", "lowerAscii", "upperAscii"):
        return _argument_in(syntax.operands(node)[0], tree)
    if node.ident.name == "args":
        return "args"
    # The innermost macro that binds it comes last.
    loops = [one.loop for one, _ in syntax.walk(tree) if one.HasField("loop")]
    around = [loop for loop in loops if any(part is node for part, _ in syntax.walk(loop.step))]
    ranges = [loop.range for loop in around if loop.variable == node.ident.name]
    return _argument_in(ranges[-1], tree) if ranges else None


def _is_whole(node: Expr) -> bool:
    """Whether nothing in the arithmetic itself makes its result a double."""
    parts = (part for part, _ in syntax.walk(node))
    return not any(isinstance(syntax.constant(p), float) or p.call.function == "double" for p in parts)


def _is_text(node: Expr) -> bool:
    text = syntax.constant(node)
    return node.ident.name == "requester" or (isinstance(text, str) and not text.isascii())


def _tree(rule: Rule) -> Expr:
    return condition(rule.when or "true").root


def _unguarded(tree: Expr) -> list[str]:
    """The arguments that a condition reads. One that tests for any argument knows that some are absent."""

    def arguments(find: Callable[[Expr], tuple[Expr, str] | None]) -> set[str]:
        found = (find(node) for node, loops in syntax.walk(tree) if "args" not in loops)
        return {name for holder, name in filter(None, found) if holder.ident.name == "args"}

    return [] if arguments(syntax.field_tested) else sorted(arguments(syntax.field_read))


def _implies(later: Rule, earlier: Rule) -> bool:
    """Whether every call that meets `later` meets `earlier`. False where that is not evident."""
    return fnmatchcase(later.agent or "*", earlier.agent or "*") and all(
        syntax.constant(need) is True or any(_narrower(have, need) for have in _terms(_tree(later)))
        for need in _terms(_tree(earlier))
    )


def _terms(node: Expr) -> list[Expr]:
    """The parts of `a && b && c`. Anything else is one part."""
    if node.call.function != "_&&_":
        return [node]
    return [term for part in node.call.args for term in _terms(part)]


def _narrower(have: Expr, need: Expr) -> bool:
    if need.call.function == "_||_" and any(_narrower(have, part) for part in need.call.args):
        return True
    a, b = _bound(have), _bound(need)
    if a and b and a.side == b.side and syntax.alike(a.subject, b.subject):
        return (a.side * a.limit, a.strict) >= (b.side * b.limit, b.strict)
    return syntax.alike(have, need)


class _Bound(NamedTuple):
    subject: Expr
    side: int
    limit: float
    strict: bool


def _bound(node: Expr) -> _Bound | None:
    """What `subject > 5` or `5 < subject` says."""
    if node.call.function in _BOUNDS:
        (side, strict), (left, right) = _BOUNDS[node.call.function], node.call.args
        for subject, other, sign in ((left, right, 1), (right, left, -1)):
            if isinstance(limit := syntax.constant(other), int | float):
                return _Bound(subject, side * sign, limit, strict)
    return None


def strangers(policy: Policy, agents: Collection[str]) -> list[str]:
    """Tables and rules for none of these agents. A misspelt name leaves the real agent unrestricted."""
    names = {name.lower() for name in agents}
    tables = [f"[agent.{name}]" for name in policy.agents if name not in names]
    rules = [
        policy.label(position)
        for position, rule in enumerate(policy.rules)
        if rule.agent and not any(map(rule.applies_to, names))
    ]
    return [f"{place} names no account and no graph" for place in (*tables, *rules)]


def understaffed(policy: Policy, people: Sequence[Person]) -> list[str]:
    """The rules whose requests these people can never approve."""
    rules = {policy.label(position): rule for position, rule in enumerate(policy.rules)}
    problems = []
    for label, rule in {**rules, DEFAULT_RULE: Rule(tool="*", effect=policy.default)}.items():
        roles = (*rule.roles, *rule.escalate_to)
        # The operator is every request's requester.
        known = (p.as_last_known() for p in people if not p.audits)
        able = sum(p.holds(*roles) and not (p.operator and rule.self_approval is False) for p in known)
        if rule.effect == "ask" and rule.seats:
            sitting = (
                p.as_last_known()
                for p in people
                if not (p.audits or (p.operator and rule.self_approval is False))
            )
            if seats.empty(
                rule.seats,
                [[role for role in rule.seats if p.holds(role, *rule.escalate_to)] for p in sitting],
            ):
                problems.append(f"{label} needs {seats.in_words(rule.seats)}, and too few people can")
        elif rule.effect == "ask" and able < rule.approvals:
            problems.append(
                f"{label} needs {rule.approvals} with the role {' or '.join(roles)}, and {able} can"
            )
    return problems
