"""An approval holds only while all that it relied on holds: the tool, its facts, the policy and the roles."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from signoff.core import diffs, reasons, review
from signoff.core.reasons import Why
from signoff.core.request import Args, Call, Person, Reading, Request, Verdict, same
from signoff.core.transitions import call_off, move

_KEPT = 20  # sentences on what has changed; the audit trail has them all
# Past the revisions that the restore has forgotten, so that an answer to one of those is stale.
_REVISIONS_SKIPPED = 100
_NUMBERED = re.compile(r"(?:rule \d+|an earlier rule) \((.*)\)", re.DOTALL)


def refresh(
    request: Request,
    reading: Reading,
    verdict: Verdict,
    people: Mapping[str, Person],
    at: datetime,
    starting: bool,
) -> Request:
    """Ask again for whatever no longer holds. `people` has the approvers whose present roles are known."""
    if not request.is_yet_to_start:
        return request  # a first attempt may itself have moved the facts
    fresh, changes = request, []
    asked = request.is_question or any(held.effect == "ask" for held in request.review.verdicts)
    # A card shows a restless fact once more, and then stands still, so that it can be rejected or edited.
    ignored = () if starting or reading.restless != request.review.restless else reading.restless
    if reading.call and asked:
        if changes := differences(request.call, reading.call, {*reading.volatile, *ignored}):
            fresh = review.new_revision(fresh, reading.call)
        elif request.call.unchecked:
            fresh = fresh.but(call=reading.call)
        if reading.restless != request.review.restless:
            fresh = fresh.with_review(restless=reading.restless)
    elif reading.call and (
        request.call.unchecked or not same(reading.call.facts_shown, request.call.facts_shown)
    ):
        # Nobody was asked, and the rule judges today's facts.
        changes = _moved(Why.fact_changed, request.call.facts_shown, reading.call.facts_shown)
        fresh = fresh.but(call=reading.call.but(args_schema=request.call.args_schema))
    if reading.crashed and starting and asked and not (request.call.unchecked and verdict.needs_no_facts):
        fresh = review.new_revision(fresh, request.call)
        changes.append(Why.facts_unreadable(why=reading.objection))
    if request.review.held and verdict.effect == "allow":
        verdict = verdict.but(effect="ask")  # its terms are those on which a held call is asked about
    # What earlier steps will have spent is known when a plan opens, and then again only at the step's start.
    premature = request.step and verdict.reads_spending and not starting
    if (
        not (request.is_question or premature)
        and (stricter := review.add_rule(fresh, verdict, at)) is not fresh
    ):
        fresh = stricter if asked else stricter.but(call=reading.call or request.call)
        known = rule_words(verdict.rule) in (rule_words(held.rule) for held in request.review.verdicts)
        changes.append((Why.rule_changed if known else Why.rule_added)(rule=verdict.rule))
    fresh, lapsed = _with_present_roles(fresh, people)
    changes += lapsed
    # A preview may need its run's config, which a page lacks. So only at the start does a crash count.
    judged = reading.call or (reading.objection and (starting or not reading.crashed))
    if judged and reading.objection != fresh.review.objection:
        fresh = fresh.with_review(objection=reading.objection)
    if asked and not request.step and verdict.grant != fresh.review.grantable:
        fresh = fresh.with_review(grantable=verdict.grant)
    if changes:
        fresh = fresh.with_review(changes=(*fresh.review.changes, *changes)[-_KEPT:])
    return request if fresh is request else review.count_votes(fresh)


def rule_words(label: str) -> str:
    """A rule's label without its number, which changes when the policy is reordered."""
    return found[1] if (found := _NUMBERED.fullmatch(label)) else label


def with_present_labels(request: Request, today: Verdict, labels: Mapping[str, str]) -> Request:
    """Call a waiting request's rules what today's policy calls them. `labels` has those, by `rule_words`."""
    if not request.is_yet_to_start:
        return request
    if request.review.held and today.effect == "allow":
        today = today.but(effect="ask")

    def label(held: Verdict) -> str:
        if held.terms == today.terms and not (request.step and today.reads_spending):
            return today.rule
        words = rule_words(held.rule)
        replaced = held.effect == "ask" and words == rule_words(today.rule)
        return Why.earlier_rule(rule=words) if replaced or words not in labels else labels[words]

    verdicts = request.review.verdicts
    if (names := [*map(label, verdicts)]) == [held.rule for held in verdicts]:
        return request
    return request.with_review(verdicts=tuple(v.but(rule=n) for v, n in zip(verdicts, names, strict=True)))


def with_present_hold(
    request: Request,
    freeze_on: Callable[[Request], str | None],
    unsettled: Callable[[Sequence[str]], Sequence[str]],
) -> Request:
    """A held call goes on waiting for a person when the cause is over, but its warning says that it is."""
    if request.status != "pending" or not request.review.held:
        return request

    def today(why: str) -> str:
        if any(reasons.find(why, code) for code in (Why.frozen_because, Why.frozen, Why.freeze_ended)):
            return freeze_on(request) or Why.freeze_ended()
        if twin := reasons.find(why, Why.twin_unsettled):
            return why if unsettled([twin.params["id"]]) else Why.subject_settled(id=twin.params["id"])
        if told := reasons.find(why, Why.subject_unsettled):
            left = ", ".join(unsettled(told.params["id"].split(", ")))
            return Why.subject_unsettled(id=left) if left else Why.subject_settled(id=told.params["id"])
        return why

    held = reasons.join(dict.fromkeys(map(today, reasons.split(request.review.held))))
    return request if held == request.review.held else request.with_review(held=held)


def end_if_refused(request: Request, verdict: Verdict, objection: str | None = None) -> Request:
    """End a request that today's policy denies, or that its tool refuses when it is about to run."""
    if request.status not in ("pending", "approved"):
        return request
    if verdict.effect == "deny":
        ended = call_off(request, "deny", Why.policy_denies(rule=verdict.explained))
        # A step is listed as its plan, unless it may have run and so needs a person to settle it.
        return ended if request.step else ended.with_review(listed=True)
    if request.step and not verdict.plan:
        return call_off(request, "deny", Why.not_in_a_plan(rule=verdict.rule))
    if objection and request.status == "approved":
        why = objection[:-1] if objection.endswith(".") else objection  # `removesuffix` would drop a code
        return call_off(request, "cancel", Why.tool_refuses(why=why))
    return request


def differences(shown: Call, now: Call, may_move: Collection[str] = ()) -> list[str]:
    changes: list[str] = []
    if shown.tool_id != now.tool_id if shown.tool_id else shown.args_schema != now.args_schema:
        changes.append(Why.tool_changed(tool=shown.name))
    changes += _moved(Why.argument_changed, shown.args, now.args)
    return changes + _moved(Why.fact_changed, shown.facts_shown, now.facts_shown, may_move)


def _moved(code: Why, old: Args, new: Args, may_move: Collection[str] = ()) -> list[str]:
    def brief(values: Args, key: str) -> str:
        if diffs.kind_of(values.get(key)):
            return f"({diffs.counts(values[key])})"
        text = json.dumps(values[key], ensure_ascii=False) if key in values else "nothing"
        return text if len(text) <= 80 else f"{text[:79]}…"

    keys = [key for key in {**old, **new} if not same(old.get(key, ...), new.get(key, ...))]
    return [code(name=key, old=brief(old, key), new=brief(new, key)) for key in keys if key not in may_move]


def _with_present_roles(request: Request, people: Mapping[str, Person]) -> tuple[Request, list[str]]:
    """Also returns whose approvals were dropped, and why."""
    counted, votes, lapsed = review.approving_votes(request), [], []
    standing: list[Person] = []
    for vote in request.review.votes:
        if vote in counted:
            before, voter = vote.voter, people.get(vote.by, vote.voter).as_last_known()
            # A tie outlasts its delegation, or ending one would make two approvers of the pair.
            voter = replace(voter, ties=tuple(sorted({*before.ties, *voter.ties})))
            if why := _why_dropped(request, before, voter, standing):
                lapsed.append(why)
            else:
                standing.append(voter)
            vote = vote.but(voter=voter, dropped=bool(why))
        votes.append(vote)
    if tuple(votes) == request.review.votes:
        return request, lapsed
    today = request.with_review(votes=tuple(votes))
    if not lapsed and review.approvals_missing(today) > review.approvals_missing(request):
        # They still have one of the rule's roles, but no longer that of their seat.
        pairs = zip(request.review.votes, votes, strict=True)
        lost = (old.by for old, new in pairs if set(old.voter.roles) - set(new.voter.roles))
        lapsed = [Why.approver_lost_role(who=name) for name in lost]
    return today, lapsed


def _why_dropped(request: Request, before: Person, now: Person, earlier: list[Person]) -> str | None:
    if review.counts_for(request, before) - review.counts_for(request, now):
        if request.requester in now.acts_for:
            return Why.approver_is_delegate(who=before.name)
        return Why.approver_lost_role(who=before.name)
    for other in earlier:
        if other.tied_to(now):
            return Why.approver_is_tied(who=before.name, other=other.name)
    return None


def after_a_restore(request: Request, at: datetime) -> Request:
    """An open request may have run since the backup. So no approval counts, nor a rule that allows it."""
    if request.is_question or request.plan:
        return request
    if request.execution.started:  # an idempotent one too: the restore may have taken its tool's keys back
        return move(request, "lose_track", Why.restored_running())
    held = request.review.held or ""
    request = review.add_rule(request, request.review.verdicts[0].but(effect="ask"), at).with_review(
        revision=request.review.revision + _REVISIONS_SKIPPED,
        confirming=False,
        held=held if reasons.find(held, Why.restored) else reasons.join([Why.restored(), held]),
    )
    return review.count_votes(request.with_execution(in_doubt=True))
