"""What a plan's card shows of its steps: a row for each group, what they add up to, and what stands out."""

import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from signoff.core import diffs, grouping, plans, review, views
from signoff.core.request import OPEN, RISKS, Args, Person, Request, Status, Verdict, digest
from signoff.web import text

_BRIEF = 60  # characters of a value that show in a row
# A row takes the first of these that one of its steps has.
_URGENCY: tuple[Status, ...] = (
    *("unknown", "failed", "denied", "running", "pending", "approved"),
    *("rejected", "answered", "expired", "cancelled", "done"),
)

Key = TypeVar("Key", bound=Hashable)


class Row(NamedTuple):
    """The steps of one group, or a step that has none."""

    key: int
    steps: list[Request]

    @property
    def status(self) -> Status:
        return min((step.status for step in self.steps), key=_URGENCY.index)

    @property
    def skip(self) -> str | None:
        """The step to leave out, which takes the rest of the row along. Masked labels could be alike."""
        return next((step.id for step in self.steps if step.is_yet_to_start), None)


class ToolUse(NamedTuple):
    name: str
    same: Args  # the arguments that all of its steps share
    labels: list[str]  # those that, in every step, are the name of its group


class Rule(NamedTuple):
    verdict: Verdict
    roles: tuple[str, ...]
    tools: list[str]
    steps: int
    missing: int  # the most approvals that one of those steps lacks
    names: list[str]  # who have approved under it


def row_of(step: Request) -> int:
    place = plans.place_of(step)
    return place.index if place.group is None else place.group


def _split(steps: Iterable[Request], key: Callable[[Request], Key]) -> dict[Key, list[Request]]:
    found: dict[Key, list[Request]] = {}
    for step in steps:
        found.setdefault(key(step), []).append(step)
    return found


def _brief(value: Any) -> str:
    """Hidden characters are never cut away."""
    words = value if isinstance(value, str) and value.strip() else json.dumps(value, ensure_ascii=False)
    return words if len(words) <= _BRIEF or text.conceals(words) else f"{words[: _BRIEF - 1]}…"


def _use(name: str, steps: Sequence[Request]) -> ToolUse:
    first, *others = steps
    shared = first.call.args if others else {}
    same = {k: v for k, v in shared.items() if len({digest(s.call.args.get(k, ...)) for s in steps}) == 1}
    labels = [
        key
        for key in shared
        if key not in same and all(str(s.call.args.get(key, ...)) == plans.place_of(s).label for s in steps)
    ]
    return ToolUse(name, same, labels)


@dataclass(frozen=True)
class Overview:
    """Each part is worked out when a template asks for it."""

    plan: Request
    steps: Sequence[Request]
    me: Person

    @cached_property
    def rows(self) -> list[Row]:
        return [Row(*item) for item in _split(self.steps, row_of).items()]

    @cached_property
    def tools(self) -> dict[str, ToolUse]:
        return {name: _use(name, own) for name, own in _split(self.steps, lambda s: s.call.name).items()}

    def arguments(self, step: Request, whole: bool = False) -> dict[str, str]:
        """In brief. Unless `whole`, without those that are the same in all steps of the tool."""
        use = self.tools[step.call.name]
        said = (*use.labels, *(() if whole else use.same))
        return {key: _brief(value) for key, value in step.call.args.items() if key not in said}

    @property
    def labels(self) -> list[str]:
        """The arguments that rows leave out, since a row's name gives them."""
        return list(dict.fromkeys(key for use in self.tools.values() for key in use.labels))

    @staticmethod
    def short_change(fact: Args) -> bool:
        """Whether a diff is one short line that becomes another, which a row can show whole."""
        sides = (fact["old"], fact["new"]) if diffs.kind_of(fact) != "rows" and not fact["omitted"] else ("",)
        return all(0 < len(side) <= _BRIEF // 2 and "\n" not in side for side in sides)

    @cached_property
    def waiting(self) -> list[Request]:
        return [step for step in self.steps if step.is_yet_to_start]

    @cached_property
    def counted(self) -> list[Request]:
        """The steps that totals are about: those that an approval lets run, and later those that did."""
        if self.plan.status == "pending":
            return self.waiting
        wanted = (*OPEN, "done") if self.plan.status in OPEN else ("done",)
        return [step for step in self.steps if step.status in wanted]

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(step.call.name for step in self.counted)

    @cached_property
    def totals(self) -> list[grouping.Total]:
        return grouping.totals(self.counted)

    @cached_property
    def rules(self) -> list[Rule]:
        """Those that give people a say, the strictest first."""
        under: dict[str, list[tuple[Request, Verdict]]] = {}
        for step in self.waiting if self.plan.status == "pending" else self.steps:
            for verdict in filter(lambda one: one.involves_people, step.review.verdicts):
                under.setdefault(plans.same_rule(verdict), []).append((step, verdict))
        found = []
        for held in under.values():
            missing = max(review.missing_for(step, own) for step, own in held)
            names = {
                vote.by: None
                for step, own in held
                for vote in review.approving_votes(step)
                if review.qualifies(step, own, vote.voter)
            }
            roles = sorted({role for one in held for role in review.roles_wanted(*one)})
            tools = list(dict.fromkeys(step.call.name for step, _ in held))
            found.append(Rule(held[0][1], tuple(roles), tools, len(held), missing, [*names]))
        return sorted(found, key=lambda rule: _strictness(rule.verdict), reverse=True)

    @property
    def needed(self) -> dict[tuple[str, ...], int]:
        """The approvals that are missing, by roles. One approval counts under every rule that takes it."""
        found: dict[tuple[str, ...], int] = {}
        for rule in (rule for rule in self.rules if rule.missing and self.plan.status == "pending"):
            found[rule.roles] = max(rule.missing, found.get(rule.roles, 0))
        return found

    @cached_property
    def mine(self) -> int:
        """On how many steps this person's approval would count."""
        return sum(plans.awaits(step, self.me) for step in self.steps)

    @cached_property
    def to_acknowledge(self) -> int:
        return sum(plans.needs_acknowledging(step, self.me) for step in self.steps if step.is_grave)

    @property
    def risky(self) -> list[Request]:
        return [step for step in self.waiting if step.is_grave]

    @property
    def unchecked(self) -> list[Request]:
        return [step for step in self.waiting if step.call.unchecked]

    @property
    def warnings(self) -> list[tuple[Request, str]]:
        """The plan's own warning says why steps are held."""
        found = ((step, views.warning(step.with_review(held=None), None)) for step in self.waiting)
        return [(step, warning) for step, warning in found if warning]

    @property
    def changed(self) -> list[tuple[Request, list[text.Difference], list[text.Difference]]]:
        """Steps whose arguments were edited, or that ask again since their facts have moved."""
        found = []
        for step in (step for step in self.steps if step.review.revision > 1 and not step.erased):
            args = list(text.differences(step.review.original_args, step.call.args))
            moved = step.status == "pending" and step.review.changes
            facts = (
                list(text.differences(step.review.facts_first_shown, step.call.facts_shown)) if moved else []
            )
            found += [(step, args, facts)] if args or facts else []
        return found

    @property
    def not_done(self) -> list[list[Request]]:
        """The steps that have ended otherwise, by cause, and the gravest first."""
        ended = (step for step in self.steps if step.status not in (*OPEN, "done"))
        causes = _split(ended, _cause)
        return sorted(causes.values(), key=lambda alike: _URGENCY.index(alike[0].status))


def _cause(step: Request) -> Hashable:
    if step.status == "unknown":  # each is settled on its own card
        return step.id
    return step.status, step.result or tuple(vote.by for vote in step.review.votes[-1:])


def _strictness(rule: Verdict) -> tuple[int, ...]:
    return rule.effect == "ask", RISKS.index(rule.risk), rule.irreversible, rule.approvals, rule.confirm
