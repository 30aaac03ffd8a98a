"""Finds conditions under which people approved every call.

It draws the tightest limits around the approved calls, so a rule reaches no further than people went. While
a refused call is still inside, it cuts off the part that best removes refusals. Then it starts again on the
approved calls that are left. What it finds may be chance: `suggest` tests it on calls that it has not seen.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from signoff.core.grouping import ID
from signoff.policy.history import Past
from signoff.policy.limits import AtDomain, Between, Field, Limit, OneOf

MIN_APPROVED = 30  # inside a condition
_MAX_CONDITIONS, _MAX_CUTS, _MAX_FIELDS = 3, 4, 60
_TRIED = 20  # refused calls at whose values a cut is tried
_RECURRING = 0.8  # the share of a field's later values that its earlier ones must foretell

Calls = Sequence[Past]


def arguments(calls: Calls) -> list[Field]:
    """Those that were never given too: a rule must not allow an option that nobody has approved."""
    declared = calls[-1].request.call.args_schema.get("properties")
    names = [*(declared if isinstance(declared, dict) else ()), *(name for c in calls for name in c.args)]
    return [Field("args", name) for name in dict.fromkeys(names)]


def conditions(approved: Calls, refused: Calls) -> Iterator[tuple[list[Limit], Calls]]:
    """Each condition, with the approved calls that it adds to those of the ones before."""
    if len(approved) < MIN_APPROVED:
        return
    facts = [Field("facts", name) for name in dict.fromkeys(name for c in approved for name in c.facts)]
    fields = [Field("requester"), *arguments(approved), *facts][:_MAX_FIELDS]
    kinds = [limit for field in fields if (limit := _kind_of_limit(field, approved))]
    for _ in range(_MAX_CONDITIONS):
        if (limits := _without_refusals(kinds, approved, refused)) is None:
            return
        limits = [plain for limit in limits if (plain := _plainer(limit, refused))]
        yield limits, (inside := _inside(limits, approved))
        taken = set(inside)
        approved = [call for call in approved if call not in taken]


def _kind_of_limit(field: Field, approved: Calls) -> Limit | None:
    """None for a field whose values do not recur, such as an id or free text."""
    values = [field.of(call) for call in approved]
    given = [value for value in values if value is not None]
    numbers = sum(Between.key(value) is not None for value in given)
    if field.holder == "args" and numbers > len(given) / 2 and not ID.search(field.name):
        return Between.fit(field, values)  # an amount is bounded even if it keeps growing
    earlier, later = given[: len(given) // 2], given[len(given) // 2 :]
    for kind in (OneOf, AtDomain, Between):
        if sum(map(kind.fit(field, earlier).admits, later)) >= _RECURRING * len(later):
            return kind.fit(field, values)
    # What is seldom given stays out altogether.
    return OneOf(field, True, ()) if len(given) <= (1 - _RECURRING) * len(values) else None


def _without_refusals(limits: list[Limit], approved: Calls, refused: Calls) -> list[Limit] | None:
    for _ in range(_MAX_CUTS + 1):
        limits = [limit.fit(limit.field, [limit.field.of(call) for call in approved]) for limit in limits]
        approved, wrong = _inside(limits, approved), _inside(limits, refused)
        if len(approved) < MIN_APPROVED or (wrong and not limits):
            return None
        if not wrong:
            return limits
        approved = _inside([_best_cut(limits, approved, wrong)], approved)
    return None


def _best_cut(limits: list[Limit], approved: Calls, wrong: Calls) -> Limit:
    """By FOIL's gain: the approved calls that stay, times how much purer they become."""
    gains, before = {}, len(approved) / (len(approved) + len(wrong))
    for limit in limits:
        good, bad = ([limit.field.of(call) for call in calls] for calls in (approved, wrong))
        values = sorted(bad, key=lambda value: Between.key(value) or 0)
        tried = (*values[:: math.ceil(len(values) / _TRIED)], values[-1])
        for cut in dict.fromkeys(cut for value in tried for cut in limit.without(value)):
            kept, left = sum(map(cut.admits, good)), sum(map(cut.admits, bad))
            gains[cut] = kept * math.log(kept / (kept + left) / before) if kept else -math.inf
    return max(gains, key=gains.__getitem__)


def _plainer(limit: Limit, refused: Calls) -> Limit | None:
    """Numbers start at zero, and facts and the requester are left out, unless that lets a refusal nearer."""
    values = [limit.field.of(call) for call in refused]
    if isinstance(limit, Between) and 0 < limit.low <= limit.high:
        wider = replace(limit, low=0)
        limit = wider if sum(map(wider.admits, values)) == sum(map(limit.admits, values)) else limit
    return limit if limit.field.holder == "args" or not all(map(limit.admits, values)) else None


def _inside(limits: Sequence[Limit], calls: Calls) -> list[Past]:
    return [call for call in calls if all(limit.admits(limit.field.of(call)) for limit in limits)]
