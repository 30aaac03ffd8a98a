"""Finds rules that are valid, but cannot do what their author meant."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from signoff.core.request import DEFAULT_RULE, Person
from signoff.policy import syntax
from signoff.policy.conditions import condition
from signoff.policy.rules import Policy, Rule
from signoff.policy.syntax import Expr

# Whether an operator bounds its left side from below (1) or from above (-1), and whether strictly.
_BOUNDS = {"_>_": (1, True), "_>=_": (1, False), "_<_": (-1, True), "_<=_": (-1, False)}


def find_warnings(policy: Policy, arguments: Mapping[str, Collection[str]]) -> list[str]:
    """`arguments` has the names of each tool's arguments, by the tool's name."""
    if not policy.model_fields_set:
        return ["The file sets nothing, so every call waits for one reviewer and none is denied."]
    return [
        f"{policy.label(position)} {problem}."
        for position in range(len(policy.rules))
        for problem in _problems(policy, position, arguments)
    ]


def _problems(policy: Policy, position: int, tools: Mapping[str, Collection[str]]) -> Iterator[str]:
    rule = policy.rules[position]
    earlier = [(n, r) for n, r in enumerate(policy.rules[:position], start=1) if _implies(rule, r)]
    taken_by = {
        tool: next((n for n, r in earlier if r.covers(tool)), None) for tool in tools if rule.covers(tool)
    }
    if not taken_by:
        yield "matches no tool"
    elif any(syntax.constant(term) is False for term in _terms(_tree(rule))):
        yield "can never be reached: its condition is never true"
    elif all(taken_by.values()):
        first = " or ".join(f"rule {n}" for n in sorted(set(filter(None, taken_by.values()))))
        yield f"can never be reached: {first} matches first. Move it up"

    for name in _unguarded(_tree(rule)):
        if lacking := [tool for tool, n in taken_by.items() if not n and name not in tools[tool]]:
            yield f"reads args.{name}, which is no argument of {', '.join(lacking)}: that denies the call"

    if rule.escalate_after and rule.escalate_after >= (rule.expires_after or policy.expires_after):
        yield "never escalates: the request expires first"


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
    return all(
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


def understaffed(policy: Policy, people: Sequence[Person]) -> list[str]:
    """The rules whose requests these people can never approve."""
    rules = {policy.label(position): rule for position, rule in enumerate(policy.rules)}
    problems = []
    for label, rule in {**rules, DEFAULT_RULE: Rule(tool="*", effect=policy.default)}.items():
        roles = (*rule.roles, *rule.escalate_to)
        # The operator is every request's requester.
        known = (p.as_last_known() for p in people if not p.audits)
        able = sum(p.holds(*roles) and not (p.operator and rule.self_approval is False) for p in known)
        if rule.effect == "ask" and able < rule.approvals:
            problems.append(
                f"{label} needs {rule.approvals} with the role {' or '.join(roles)}, and {able} can"
            )
    return problems
