"""Proposes `allow` rules from people's own decisions. It learns on the earlier half, and tests on the later.

A suggestion narrows one rule that asks: it has that rule's condition and terms, and stands right above it.
So it can take only calls which that rule would have taken. It may cover refusals that look like slips, as
long as they stay within the tolerance, and it lists each.

The evidence is what people decided themselves. A rejection, an edit or an answer is a refusal. A call that
ran under a grant or an `allow` rule, expired or was only observed shows nothing.

The test is binomial, and its chance of passing by luck is shared among all that was tried. The rules are
first tested together. If they pass, each needs only a few later decisions of its own. Otherwise each must
pass alone. With no refusal, a single rule needs 59 later decisions. With 2% of slips the rules need several
hundred, and an unlucky week can still give none.
"""

import glob
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import accumulate, count
from typing import NamedTuple, Self

from signoff.core import units
from signoff.core.escaping import visible
from signoff.core.request import DEFAULT_RULE, Args
from signoff.errors import SetupError
from signoff.policy import drafting, learning
from signoff.policy.conditions import condition
from signoff.policy.history import Overruled, Past, rerun
from signoff.policy.limits import Between, Except, Limit, quoted
from signoff.policy.lint import find_warnings
from signoff.policy.rules import Policy, Rule

LATEST = 20_000  # requests that are read
TOLERANCE = 0.05  # the rules must show that people would refuse less than this share of their calls
CHANCE = 0.05  # that any test of one run is passed by luck
_FEW = 20  # later decisions that each rule needs of its own; also how many count as its latest
_HEADROOM = Fraction(3, 2)  # a budget, over the busiest day


@dataclass
class Candidate:
    tool: str
    above: int | None  # the number of the rule that it narrows, or None for the default
    agent: str = ""  # whose calls it was learned from
    name: str = ""
    toml: str = ""
    free: list[str] = field(default_factory=list)  # the arguments that it does not look at
    takes_all: bool = (
        False  # it has no condition of its own, so for its tool it replaces the rule that it narrows
    )
    learned_from: int = 0
    tested_on: int = 0  # decisions of the later half
    alone: bool = False  # they show the tolerance for this rule by itself, and not only for all together
    saved: int = 0  # reviews of the later half, within its budgets
    past_budget: int = 0
    let_through: list[Overruled] = field(default_factory=list)  # even if a budget was spent just then
    withheld: str | None = None  # why


@dataclass(frozen=True)
class Skipped:
    tool: str
    rule: str
    why: str
    agent: str


@dataclass
class Advice:
    decisions: int = 0
    later_from: datetime | None = None
    later_reviews: int = 0
    suggestions: list[Candidate] = field(default_factory=list)
    withheld: list[Candidate] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    erased: int = 0  # calls that could not be read
    observed: int = 0  # calls that ran unasked only because their rule was not enforced


class _Evidence(NamedTuple):
    """The calls of a tool in one turn are decided together. They count as one, which may be part refused."""

    turns: list[Fraction]

    @classmethod
    def of(cls, calls: Iterable[Past]) -> Self:
        turns = defaultdict(list)
        for past in calls:
            origin, tool = past.request.origin, past.request.call.name
            turns[(tool, origin.conversation, origin.turn) if origin.turn else past].append(
                bool(past.refusal)
            )
        return cls([Fraction(sum(turn), len(turn)) for turn in turns.values()])

    @property
    def refused(self) -> int:
        return math.ceil(sum(self.turns))

    def shows(self, tolerance: float, chance: float) -> bool:
        return _at_most(self.refused, len(self.turns), tolerance) <= chance


@dataclass
class _Group:
    """The decided calls of one agent's tool that one rule asks about, and what was learned from them."""

    agent: str
    tool: str
    above: int | None
    calls: list[Past]
    conditions: list[list[Limit]]
    only_its_agent: list[str]  # the term that says so, unless no agent has a name


def suggest(policy: Policy, history: Iterable[Past], tolerance: float = TOLERANCE) -> Advice:
    calls = [past for past in history if not past.request.is_question]
    decided = [past for past in calls if past.approved or past.refusal]
    observed = sum(bool(past.request.would_have) for past in set(calls) - set(decided))
    if not decided:
        return Advice(observed=observed)
    middle = decided[len(decided) // 2]
    later = set(calls[calls.index(middle) :])
    reviews = sum(past.reached_a_person for past in later)
    advice = Advice(len(decided), middle.request.created_at, reviews, observed=observed)
    lasting = {
        past.request.call.name.lower()
        for past in calls
        if any(verdict.irreversible for verdict in past.request.review.verdicts)
    }
    named = policy.agents or any(past.request.agent for past in calls)
    groups = []
    for (agent, tool, above), asked in _by_asking_rule(policy, calls).items():
        earlier = [past for past in asked if past not in later]
        why = _out_of_bounds(policy, tool, above, tool in lasting)
        if found := [] if why else [*learning.conditions(earlier, tolerance)]:
            groups.append(
                _Group(agent, tool, above, asked, found, [f"agent == {quoted(agent)}"] if named else [])
            )
        else:
            label = policy.label(above - 1) if above else DEFAULT_RULE
            advice.skipped.append(Skipped(tool, label, why or _no_pattern(earlier, tolerance), agent))

    # One test for all the conditions together, and one for each. Which are tested depends on no later call.
    tried = sum(len(group.conditions) for group in groups)
    for_all, for_each = (0.8 * CHANCE, 0.2 * CHANCE / tried) if tried > 1 else (CHANCE, CHANCE)
    covered = {past for g in groups for limits in g.conditions for past in learning.inside(limits, g.calls)}
    together = _Evidence.of(covered & later).shows(tolerance, for_all)
    for group in groups:
        _weigh(group, policy, advice, later, _Bar(tolerance, for_each, together))
    _score(advice.suggestions, policy, calls, later)
    return advice


def _by_asking_rule(policy: Policy, calls: Sequence[Past]) -> dict[tuple[str, str, int | None], list[Past]]:
    """The decided calls, by agent too: what people approve of one agent says nothing about another.

    A rule that is only observed counts as the rule that it would be.
    """
    numbers = {rule.key: number for number, rule in reversed(list(enumerate(policy.rules, start=1)))}
    groups: dict[tuple[str, str, int | None], list[Past]] = {}
    for past, verdict in rerun(policy, calls):
        above = numbers.get(verdict.key)
        if (policy.rules[above - 1].effect if above else verdict.would_have or verdict.effect) == "ask":
            group = groups.setdefault((past.request.agent, past.request.call.name.lower(), above), [])
            group += [past] if past.approved or past.refusal else []
    return groups


def _narrowed(policy: Policy, above: int | None) -> Rule:
    return policy.rules[above - 1] if above else Rule(tool="*")


def _out_of_bounds(policy: Policy, tool: str, above: int | None, was_irreversible: bool) -> str | None:
    rule = _narrowed(policy, above)
    reasons = {
        "the tool is irreversible": was_irreversible
        or any(other.irreversible and other.covers(tool) for other in policy.rules),
        "the rule needs more than one person": rule.approvals > 1,
        "the rule has seats to fill": bool(rule.seats),
        "the rule asks because of what was spent": bool(rule.when and condition(rule.when).budgets),
        "the rule asks for a confirm step": rule.confirm,
        "the rule calls it a high risk": rule.risk == "high",
        "a rule above it would escape its budget, which denies": bool(rule.own_budgets),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _no_pattern(earlier: Sequence[Past], tolerance: float) -> str:
    approved, refused = sum(p.approved for p in earlier), sum(bool(p.refusal) for p in earlier)
    return (
        f"of the earlier calls people approved {approved} and refused {refused}, and no condition that "
        f"a rule can state covers {learning.MIN_APPROVED} approvals and at most {tolerance * 100:g}% refused"
    )


class _Bar(NamedTuple):
    tolerance: float
    chance: float  # for the test of one rule by itself
    together: bool  # all the conditions have passed as one

    def objection(self, found: _Evidence) -> str | None:
        """A rule may lean on the others' evidence only if its own says nothing else."""
        turns, latest = len(found.turns), _Evidence(found.turns[-_FEW:])
        leans = self.together and turns >= _FEW and sum(found.turns) <= self.tolerance * turns
        if not (leans or found.shows(self.tolerance, self.chance)):
            needed = _FEW if self.together else math.ceil(math.log(self.chance) / math.log1p(-self.tolerance))
            if found.refused:
                return f"people refused {found.refused} of its {turns} later calls"
            return f"it has {turns} later decisions, and needs {needed}"
        # Refusals can gather in time too, when people change their minds.
        if latest.refused >= 3 and _at_most(latest.refused - 1, len(latest.turns), self.tolerance) > 0.99:
            return f"people refused {latest.refused} of its last {len(latest.turns)} calls"
        return None


def _weigh(group: _Group, policy: Policy, advice: Advice, later: set[Past], bar: _Bar) -> None:
    """Adds each condition to the advice, as a suggestion or as withheld. Budgets are no evidence."""
    calls = group.calls
    for tested in group.conditions:
        found = _Evidence.of(past for past in learning.inside(tested, calls) if past in later)
        one = Candidate(group.tool, group.above, group.agent, tested_on=len(found.turns))
        one.withheld, one.alone = bar.objection(found), found.shows(bar.tolerance, bar.chance)
        limits = None if one.withheld else learning.final(tested, calls, bar.tolerance)
        within = learning.inside(tested if limits is None else limits, calls)
        if limits is not None and (learned := [p for p in within if p.approved and p not in later]):
            one.name, one.learned_from = _free_name(one.tool, policy, advice), len(learned)
            one.withheld = _write(one, policy, limits, learned, group.only_its_agent)
        else:
            one.withheld = one.withheld or "refusals gather in it, and too little of it is left without them"
        one.let_through = [call for past in within if (call := past.overruled(one.name))]
        if one.withheld or limits is None:
            advice.withheld.append(one)
        else:
            advice.suggestions.append(one)
            calls = learning.outside(limits, calls)


def _free_name(tool: str, policy: Policy, advice: Advice) -> str:
    taken = {rule.name.casefold() for rule in policy.rules if rule.name}
    taken |= {one.name.casefold() for one in advice.suggestions}
    name = f"Routine {visible(tool)[:60]}"
    names = (f"{name} ({number})" if number > 1 else name for number in count(1))
    return next(one for one in names if one.casefold() not in taken)


def _write(
    one: Candidate, policy: Policy, limits: Sequence[Limit], learned: Sequence[Past], first: Sequence[str]
) -> str | None:
    """Fills in the rule, or says why it cannot stand in a policy."""
    arguments = learning.arguments(learned)
    bound = {limit.field for limit in limits if not isinstance(limit, Except)}
    one.free, one.takes_all = [field.name for field in arguments if field not in bound], not limits
    terms, budgets = [*first, *(limit.cel for limit in limits)], _budgets(limits, learned)
    try:
        narrowed = _narrowed(policy, one.above)
        one.toml = drafting.allowing(one.name, glob.escape(one.tool), narrowed, terms, budgets)
    except SetupError:
        return "it is too long, or the tool's name is none that a rule can hold"
    # A condition that is sound for asking, such as a command's first letters, may not be for allowing.
    declared = learned[-1].request.call.args_schema.get("properties")
    schemas: Args = {field.name: {} for field in arguments}
    schemas |= declared if isinstance(declared, dict) else {}
    alone = Policy.model_construct(rules=(drafting.parsed(one.toml),), budgets=policy.budgets)
    warnings = find_warnings(alone, {one.tool: schemas})
    return f"policy check would warn: {warnings[0].removesuffix('.')}" if warnings else None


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


def _score(suggestions: Sequence[Candidate], policy: Policy, calls: Sequence[Past], later: set[Past]) -> None:
    """Over the calls of every tool, since a shared budget counts them all."""
    named = {one.name: one for one in suggestions}
    draft = drafting.with_rules(policy, [(one.above, one.toml) for one in suggestions])
    for past, verdict in rerun(draft, calls if suggestions else ()):
        if (one := named.get(verdict.rule)) and past in later and past.reached_a_person:
            allowed = verdict.effect == "allow" and not verdict.would_have
            one.saved += allowed
            one.past_budget += not allowed


def _at_most(refused: int, calls: int, rate: float) -> float:
    """The chance of so few refusals, if each call were refused at this rate: an exact binomial test."""

    def exactly(k: int) -> float:
        ways = math.lgamma(calls + 1) - math.lgamma(k + 1) - math.lgamma(calls - k + 1)
        return math.exp(ways + k * math.log(rate) + (calls - k) * math.log1p(-rate))

    return sum(map(exactly, range(refused + 1)))
