"""Finds rules that are valid, but cannot do what their author meant."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from signoff.core.request import Person
from signoff.policy.rules import Policy, Rule

_BOUND = re.compile(r"([\w.]+)([<>])(=?)(-?\d+(?:\.\d+)?)")
_STRING = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""")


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
    earlier = [(n, r) for n, r in enumerate(policy.rules[:position], start=1) if _implies(rule.when, r.when)]
    taken_by = {
        tool: next((n for n, r in earlier if r.covers(tool)), None) for tool in tools if rule.covers(tool)
    }
    if not taken_by:
        yield "matches no tool"
    elif rule.when == "false":
        yield "can never be reached: its condition is never true"
    elif all(taken_by.values()):
        first = " or ".join(f"rule {n}" for n in sorted(set(filter(None, taken_by.values()))))
        yield f"can never be reached: {first} matches first. Move it up"

    code = _STRING.sub("''", rule.when or "")
    # A rule that tests for an argument knows that it may be absent.
    if not re.search(r"\bhas\s*\(|\bin\s+args\b(?!\s*[.\[])", code):
        for name in sorted(set(re.findall(r"(?<![\w.])args\.(\w+)\b(?!\s*\()", code))):
            if lacking := [tool for tool, n in taken_by.items() if not n and name not in tools[tool]]:
                yield f"reads args.{name}, which is no argument of {', '.join(lacking)}: that denies the call"

    if rule.escalate_after and rule.escalate_after >= (rule.expires_after or policy.expires_after):
        yield "never escalates: the request expires first"


def _implies(later: str | None, earlier: str | None) -> bool:
    """Whether every call that meets `later` meets `earlier`. False where that is not evident."""
    if earlier in (None, "true"):
        return True
    return all(any(_narrower(have, need) for have in _terms(later)) for need in _terms(earlier))


def _terms(when: str | None) -> list[str]:
    """The parts of a plain `a && b`, without spaces outside strings. Anything else is one part."""
    pieces = _STRING.split(when or "true")
    plain = not re.search(r"[|?(]|//", "".join(pieces[::2]))
    pieces[::2] = [re.sub(r"\s+", "", code).replace("&&", "\0" if plain else "&&") for code in pieces[::2]]
    return "".join(pieces).split("\0")


def _narrower(have: str, need: str) -> bool:
    a, b = _BOUND.fullmatch(have), _BOUND.fullmatch(need)
    if not (a and b and a.group(1, 2) == b.group(1, 2)):
        return have == need
    sign = 1 if a[2] == ">" else -1
    return (sign * float(a[4]), not a[3]) >= (sign * float(b[4]), not b[3])


def understaffed(policy: Policy, people: Sequence[Person]) -> list[str]:
    """The rules whose requests these people can never approve."""
    rules = {policy.label(position): rule for position, rule in enumerate(policy.rules)}
    problems = []
    for label, rule in {**rules, "the default": Rule(tool="*", effect=policy.default)}.items():
        roles = (*rule.roles, *rule.escalate_to)
        # The operator is every request's requester.
        able = sum(p.holds(*roles) and not (p.operator and rule.self_approval is False) for p in people)
        if rule.effect == "ask" and able < rule.approvals:
            problems.append(
                f"{label} needs {rule.approvals} with the role {' or '.join(roles)}, and {able} can"
            )
    return problems
