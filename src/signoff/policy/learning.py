"""Finds conditions under which people approve, but for a slip here and there.

It draws the tightest limits around the approved calls, so a rule reaches no further than people went. A slip
falls anywhere, while refusals that have a reason gather: it cuts off each region where they do. Then it
starts again on the calls that are left. What it finds may be chance, so `suggest` tests it on later calls.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import combinations
from typing import NamedTuple

from signoff.core.grouping import ID
from signoff.policy.history import Past
from signoff.policy.limits import (
    AtDomain,
    AtHost,
    Between,
    Command,
    Except,
    Field,
    Inside,
    Limit,
    OneOf,
    Query,
)

MIN_APPROVED = 30  # inside a condition
_MAX_CONDITIONS, _MAX_CUTS, _MAX_FIELDS = 3, 12, 60
_TRIED = 20  # refused calls at whose values a cut is tried
_PAIRED = 150  # cuts whose overlaps are searched too
_RECURRING = 0.8  # the share of a field's later values that its earlier ones must foretell
_DENSE = 0.25  # a part with this share of refusals costs so little to cut off that it needs no proof
_ODDS = 20  # against chance, for any other region, after allowing for how many were searched

Calls = Sequence[Past]  # each was approved or refused


def arguments(calls: Calls) -> list[Field]:
    """Those that were never given too: a rule must not allow an option that nobody has approved."""
    declared = calls[-1].request.call.args_schema.get("properties")
    names = [*(declared if isinstance(declared, dict) else ()), *(name for c in calls for name in c.args)]
    return [Field("args", name) for name in dict.fromkeys(names)]


def inside(limits: Sequence[Limit], calls: Calls) -> list[Past]:
    return [call for call in calls if all(limit.admits(limit.field.of(call)) for limit in limits)]


def outside(limits: Sequence[Limit], calls: Calls) -> list[Past]:
    taken = set(inside(limits, calls))
    return [call for call in calls if call not in taken]


def conditions(calls: Calls, tolerance: float) -> Iterator[list[Limit]]:
    """Each is for the calls that the ones before it leave."""
    kinds = _first_limits(calls)
    for _ in range(_MAX_CONDITIONS):
        widest = [kind.fit(kind.field, _approved_values(kind.field, calls)) for kind in kinds]
        if (limits := _cut_down(widest, calls, tolerance)) is None:
            return
        yield limits
        calls = outside(limits, calls)


def final(limits: list[Limit], calls: Calls, tolerance: float) -> list[Limit] | None:
    """A condition that has passed its test, kept out of where refusals gather among all the calls."""
    if (found := _cut_down(limits, calls, tolerance)) is None:
        return None
    within, refused = inside(found, calls), [call for call in calls if call.refusal]
    plain = (one for limit in found if (one := _plainer(limit, refused)))
    return [
        one.firm(_approved_values(one.field, within)) if isinstance(one, Between) else one for one in plain
    ]


def _approved_values(field: Field, calls: Calls) -> list[object]:
    return [field.of(call) for call in calls if not call.refusal]


def _first_limits(calls: Calls) -> list[Limit]:
    approved = [call for call in calls if not call.refusal]
    if len(approved) < MIN_APPROVED:
        return []
    facts = [Field("facts", name) for name in dict.fromkeys(name for c in approved for name in c.facts)]
    limits: list[Limit] = []
    for field in [Field("requester"), *arguments(calls), *facts][:_MAX_FIELDS]:
        limit = _kind_of_limit(field, _approved_values(field, approved))
        limits += [limit] if limit else []
        limits += [] if type(limit) in (OneOf, Between) else [Except(field)]
    return limits


def _kind_of_limit(field: Field, values: Sequence[object]) -> Limit | None:
    """None for a field whose values do not recur, such as an id or free text."""
    given = [value for value in values if value is not None]
    numbers = sum(Between.key(value) is not None for value in given)
    if field.holder == "args" and numbers > len(given) / 2 and not ID.search(field.name):
        return Between.fit(field, values)  # an amount is bounded even if it keeps growing
    earlier, later = given[: len(given) // 2], given[len(given) // 2 :]

    def recurs(kind: type[OneOf | Between]) -> bool:
        return sum(map(kind.fit(field, earlier).admits, later)) >= _RECURRING * len(later)

    if recurs(OneOf):
        return OneOf.fit(field, values)
    for meaning in (Command, Query, AtHost, Inside):  # each can reach anywhere, so it is never left free
        if sum(isinstance(one, str) and meaning.suits(field, one) for one in given) > len(given) / 2:
            return meaning.fit(field, values)
    for kind in (AtDomain, Between):
        if recurs(kind):
            return kind.fit(field, values)
    # What is seldom given stays out altogether.
    return OneOf(field, True, ()) if len(given) <= (1 - _RECURRING) * len(values) else None


def _cut_down(limits: list[Limit], calls: Calls, tolerance: float) -> list[Limit] | None:
    """None if too few approvals are left, or too many refusals."""
    within = inside(limits, calls)
    for _ in range(_MAX_CUTS + 1):
        limits = [limit.around(_approved_values(limit.field, within)) for limit in limits]
        within = inside(limits, within)
        wrong = sum(bool(call.refusal) for call in within)
        if len(within) - wrong < MIN_APPROVED:
            return None
        if (cut := _worst_region(limits, within)) is None:
            return limits if wrong <= tolerance * len(within) else None
        limits[cut.position] = cut.limit
        within = inside([cut.limit], within)
    return None


class _Cut(NamedTuple):
    position: int  # of the limit that it replaces
    limit: Limit
    lost: int  # the calls that it keeps out, one bit for each


def _worst_region(limits: list[Limit], calls: Calls) -> _Cut | None:
    """The cheapest cut that takes off the region where refusals gather most, if they gather anywhere.

    A region is what one cut keeps out, or two both do: a band of amounts, or large amounts of one kind.
    """
    refused = _bits([bool(call.refusal) for call in calls])

    def gathering(region: int) -> float:
        return _gathering((region & refused).bit_count(), region.bit_count(), refused.bit_count(), len(calls))

    def dense(region: int) -> bool:
        return (region & refused).bit_count() >= _DENSE * region.bit_count()

    cuts = [*_cuts(limits, calls)]
    pairs = [*combinations(nlargest(_PAIRED, cuts, key=lambda cut: gathering(cut.lost)), 2)]
    found: list[tuple[float, _Cut]] = []
    for cut in cuts:
        if (score := gathering(cut.lost)) >= math.log(_ODDS * len(cuts)) or dense(cut.lost):
            found.append((score, cut))
    for pair in pairs:
        if (score := gathering(pair[0].lost & pair[1].lost)) >= math.log(_ODDS * len(pairs)):
            found.append((score, min(pair, key=lambda cut: (cut.lost & ~refused).bit_count())))
    return max(found, key=lambda one: (one[0], -one[1].lost.bit_count()))[1] if found else None


def _cuts(limits: list[Limit], calls: Calls) -> Iterator[_Cut]:
    for position, limit in enumerate(limits):
        values = [limit.field.of(call) for call in calls]
        bad = [value for value, call in zip(values, calls, strict=True) if call.refusal]
        if isinstance(limit, Except):  # else it would explain each slip by its id
            bad = Except.recurring(bad)
        bad.sort(key=lambda value: Between.key(value) or 0)
        tried = [*bad[:: len(bad) // _TRIED + 1], *bad[-1:]]
        for cut in dict.fromkeys(cut for value in tried for cut in limit.without(value)):
            yield _Cut(position, cut, _bits([not cut.admits(value) for value in values]))


def _bits(flags: Sequence[bool]) -> int:
    return int("".join("01"[flag] for flag in flags), 2)


def _gathering(refused: int, calls: int, all_refused: int, all_calls: int) -> float:
    """The log of how much likelier the refusals are if a region has a higher rate of its own."""

    def likelihood(some: int, of: int) -> float:
        return sum(n * math.log(n / of) for n in (some, of - some) if n)

    if refused * all_calls <= all_refused * calls:
        return 0
    rest = likelihood(all_refused - refused, all_calls - calls)
    return likelihood(refused, calls) + rest - likelihood(all_refused, all_calls)


def _plainer(limit: Limit, refused: Calls) -> Limit | None:
    """Numbers start at zero, and all but arguments are left out, unless that lets a refusal nearer."""
    values = [limit.field.of(call) for call in refused]
    if isinstance(limit, Between) and 0 < limit.low <= limit.high:
        wider = replace(limit, low=0)
        limit = wider if sum(map(wider.admits, values)) == sum(map(limit.admits, values)) else limit
    needed = limit.field.holder == "args" and not isinstance(limit, Except)
    return limit if needed or not all(map(limit.admits, values)) else None
