"""Proposes `allow` rules from people's own decisions. It learns on the earlier half, and tests on the later.

A suggestion narrows one rule that asks: it has that rule's condition and terms, and stands right above it.
So it can take only calls which that rule would have taken.
"""

import glob
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import accumulate

from signoff.core import units
from signoff.core.request import DEFAULT_RULE, Args
from signoff.errors import SetupError
from signoff.policy import drafting, learning
from signoff.policy.history import Overruled, Past, rerun
from signoff.policy.limits import Between, Limit
from signoff.policy.rules import Policy, Rule

LATEST = 20_000  # requests that are read
TOLERANCE = 0.05  # a rule must show that people would refuse less than this share of its calls
CHANCE = 0.05  # that any rule of one run passes without being that good
_HEADROOM = Fraction(3, 2)  # a budget, over the busiest day


@dataclass
class Candidate:
    tool: str
    above: int | None  # the number of the rule that it narrows, or None for the default
    toml: str
    free: list[str]  # the arguments that it does not look at
    takes_all: bool  # it has no condition of its own, so for its tool it replaces the rule that it narrows
    learned_from: int
    tested_on: int = 0  # decisions of the later half
    saved: int = 0  # reviews of the later half, within its budgets
    past_budget: int = 0
    let_through: list[Overruled] = field(default_factory=list)  # even if a budget was spent just then
    withheld: str | None = None  # why


@dataclass(frozen=True)
class Skipped:
    tool: str
    rule: str
    why: str


@dataclass
class Advice:
    decisions: int = 0
    later_from: datetime | None = None
    later_reviews: int = 0
    suggestions: list[Candidate] = field(default_factory=list)
    withheld: list[Candidate] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    erased: int = 0  # calls that could not be read


def suggest(policy: Policy, history: Iterable[Past], tolerance: float = TOLERANCE) -> Advice:
    calls = [past for past in history if not past.request.is_question]
    decided = [past for past in calls if past.approved or past.refusal]
    if not decided:
        return Advice()
    middle = decided[len(decided) // 2]
    later = set(calls[calls.index(middle) :])
    advice = Advice(len(decided), middle.request.created_at, sum(past.reached_a_person for past in later))
    lasting = {
        past.request.call.name.lower()
        for past in calls
        if any(verdict.irreversible for verdict in past.request.review.verdicts)
    }
    groups, candidates = _by_asking_rule(policy, calls), []
    for (tool, above), group in groups.items():
        earlier = [past for past in group if past not in later]
        why = _out_of_bounds(policy, tool, above, tool in lasting)
        found = [] if why else list(_learn(policy, tool, above, earlier))
        candidates += found
        if not found:
            label = policy.label(above - 1) if above else DEFAULT_RULE
            advice.skipped.append(Skipped(tool, label, why or _no_pattern(earlier)))
    for one in candidates:
        draft = drafting.with_rules(policy, [(c.above, c.toml) for c in (*advice.suggestions, one)])
        _test(one, draft, groups[one.tool, one.above], later, tolerance, CHANCE / len(candidates))
        (advice.withheld if one.withheld else advice.suggestions).append(one)
    return advice


def _by_asking_rule(policy: Policy, calls: Sequence[Past]) -> dict[tuple[str, int | None], list[Past]]:
    numbers = {rule.key: number for number, rule in reversed(list(enumerate(policy.rules, start=1)))}
    groups = defaultdict(list)
    for past in calls:
        if (verdict := past.judged_by(policy)).effect == "ask":
            groups[past.request.call.name.lower(), numbers.get(verdict.key)].append(past)
    return groups


def _narrowed(policy: Policy, above: int | None) -> Rule:
    return policy.rules[above - 1] if above else Rule(tool="*")


def _out_of_bounds(policy: Policy, tool: str, above: int | None, was_irreversible: bool) -> str | None:
    rule = _narrowed(policy, above)
    reasons = {
        "the tool is irreversible": was_irreversible
        or any(other.irreversible and other.covers(tool) for other in policy.rules),
        "the rule needs more than one person": rule.approvals > 1,
        "the rule asks for a confirm step": rule.confirm,
        "the rule calls it a high risk": rule.risk == "high",
        "a rule above it would escape its budget, which denies": bool(rule.budget),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _no_pattern(earlier: Sequence[Past]) -> str:
    approved, refused = sum(p.approved for p in earlier), sum(bool(p.refusal) for p in earlier)
    return (
        f"of the earlier calls people approved {approved} and refused {refused}, and no condition that "
        f"a rule can state covers {learning.MIN_APPROVED} approvals and no refusal"
    )


def _learn(policy: Policy, tool: str, above: int | None, earlier: Sequence[Past]) -> Iterator[Candidate]:
    rule = _narrowed(policy, above)
    approved, refused = [p for p in earlier if p.approved], [p for p in earlier if p.refusal]
    for limits, covered in learning.conditions(approved, refused):
        terms = [limit.cel for limit in limits]
        try:
            toml = drafting.allowing(glob.escape(tool), rule, terms, _budgets(limits, covered))
        except SetupError:  # the condition is too long, or the tool's name is none that a rule can hold
            return
        bound = {limit.field for limit in limits}
        free = [argument.name for argument in learning.arguments(approved) if argument not in bound]
        yield Candidate(tool, above, toml, free, not limits, len(covered))


def _budgets(limits: Sequence[Limit], covered: Sequence[Past]) -> list[Args]:
    """One on the number of calls, and one on each argument that is an amount."""
    covered = sorted(covered, key=lambda past: past.request.created_at)
    times = [past.request.created_at for past in covered]

    def daily(amounts: Iterable[object]) -> Args:
        totals = [Fraction(), *accumulate(Fraction(units.amount(amount) or 0) for amount in amounts)]
        starts = (bisect_right(times, at - timedelta(days=1)) for at in times)
        most = math.ceil(_HEADROOM * max(totals[end + 1] - totals[start] for end, start in enumerate(starts)))
        step = 10 ** max(0, len(str(most)) - 2)
        return {"max": -(-most // step) * step, "per": "1d"}

    numbers = [n for n in limits if isinstance(n, Between) and n.field.holder == "args"]
    summed = [n.field for n in numbers if not n.blank and 0 <= n.low <= n.high]
    return [daily(1 for _ in covered), *({"sum": f.cel, **daily(map(f.of, covered))} for f in summed)]


def _test(
    one: Candidate, draft: Policy, calls: Sequence[Past], later: set[Past], tolerance: float, chance: float
) -> None:
    """Budgets limit what it saves. They are no evidence: a refusal counts against it even past a budget."""
    key, refused_in = drafting.parsed(one.toml).key, dict[object, bool]()
    for past, verdict in rerun(draft, calls):
        if verdict.key != key:
            continue
        if call := past.overruled(verdict.rule):
            one.let_through.append(call)
        if past in later and past.reached_a_person:
            one.saved += verdict.effect == "allow"
            one.past_budget += verdict.effect != "allow"
        if past in later and (past.approved or past.refusal):
            # The calls of one turn are decided together, so they are one piece of evidence.
            origin = past.request.origin
            turn = (origin.conversation, origin.turn) if origin.turn else past
            refused_in[turn] = refused_in.get(turn, False) or bool(past.refusal)
    one.tested_on, refused = len(refused_in), sum(refused_in.values())
    if _at_most(refused, one.tested_on, tolerance) <= chance:
        return
    needed = math.ceil(math.log(chance) / math.log1p(-tolerance))
    one.withheld = (
        f"people refused {refused} of its {one.tested_on} later calls"
        if refused
        else f"it has {one.tested_on} later decisions, and needs {needed}"
    )


def _at_most(refused: int, calls: int, rate: float) -> float:
    """The chance of so few refusals, if each call were refused at this rate: an exact binomial test."""

    def exactly(k: int) -> float:
        ways = math.lgamma(calls + 1) - math.lgamma(k + 1) - math.lgamma(calls - k + 1)
        return math.exp(ways + k * math.log(rate) + (calls - k) * math.log1p(-rate))

    return sum(map(exactly, range(refused + 1)))
