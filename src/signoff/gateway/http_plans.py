"""The plans of HTTP callers. Once one is open, its caller claims and reports each step as it would a call."""

import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

from pydantic import ConfigDict, Field, ValidationError

from signoff.core import proposals
from signoff.core.descriptions import Documented
from signoff.core.proposals import Draft, Proposal
from signoff.core.reasons import of_pydantic
from signoff.core.request import Args, Call, Notes, Person, Reading, Request, digest
from signoff.deployment import Signoff
from signoff.errors import Conflict, Invalid, StaleFacts, TooLarge
from signoff.gateway import calls

# What a step may have beside a graph's keys
_OF_A_CALL = ("schema", "description", "layout", "facts", "subject", "volatile", "idempotent")
_MAX_SECONDS = 20  # of processor time. Each step's schema may take a second, and there may be a thousand


class NewPlan(Documented):
    model_config = ConfigDict(extra="forbid")

    key: calls.Label
    """The same key gives the same plan, so the message is safe to send again."""
    title: str
    """What reviewers are shown as its name."""
    # They are checked later, so that a refusal names each bad step by its number.
    steps: list[Any] = Field(examples=[[{"tool": "refund", "args": {"amount": 52}, "group": "c-1"}]])
    """The calls, in order. Each has `tool` and `args`, and may have a `group`. It may also have `schema`,
    `description`, `layout`, `facts`, `subject`, `volatile` and `idempotent`, as in `POST /api/calls`."""
    conversation: calls.Label | None = None
    """Your name for the conversation that it belongs to."""
    user: calls.User | None = Field(default=None, alias="for")
    """The end user that the agent acts for, as in `POST /api/calls`."""


class StepFacts(calls.Facts):
    id: calls.Label
    """The step's id."""
    facts: Args
    """Its facts, as they are now."""
    revision: int
    """The revision of the step for whose arguments they were read."""
    as_of: int = Field(ge=1)
    """The `as_of` of the last reply that came before they were read."""


class PlanFacts(Documented):
    model_config = ConfigDict(extra="forbid")

    steps: list[StepFacts] = Field(min_length=1, max_length=proposals.MAX_STEPS)
    """Each has a step's `id`, with `facts`, `revision` and `as_of` as in its claim. It may also have
    `subject` and `volatile`. Send several messages if one would be too large."""


def id_of(me: Person, new: NewPlan) -> str:
    return digest("http plan", me.name, new.key)


def open_plan(signoff: Signoff, me: Person, new: NewPlan) -> Request:
    """Or return the plan that this caller opened under the same key."""
    plan_id = id_of(me, new)
    proposal = proposals.parse({"title": new.title, "steps": list(map(_bare, new.steps))})
    if (plan := signoff.ledger.find(plan_id)) is None:
        calls.check_names(signoff, me, (step.tool for step in proposal.steps))
        drafts = _read(signoff, me, proposal, new.steps)
        call = proposals.call_of(proposal, drafts)
        origin = calls.origin_of(signoff, plan_id, me, call, new.conversation, new.user)
        submission = calls.submission(signoff, plan_id, me, call, origin)
        plan = signoff.ledger.open_plan(submission, proposal, drafts)
    if not plan.began_as(proposals.NAME, proposal.model_dump()):
        raise Conflict(f"This key belongs to plan {plan_id}, which has another title or other steps.")
    calls.note_presence(signoff, me, plan)
    return plan


def _bare(step: Any) -> Any:
    return {k: v for k, v in step.items() if k not in _OF_A_CALL} if isinstance(step, dict) else step


def _read(signoff: Signoff, me: Person, proposal: Proposal, sent: list[Args]) -> list[Draft]:
    deadline, as_of = time.thread_time() + _MAX_SECONDS, calls.version(signoff)
    words, notes = dict[int, Args](), dict[int, Notes]()

    def describe(index: int, preview: bool) -> Call:
        if time.thread_time() > deadline:
            raise TooLarge(f"The plan's steps take more than {_MAX_SECONDS} s to check. Split it.")
        step, more = proposal.steps[index], {k: v for k, v in sent[index].items() if k in _OF_A_CALL}
        if step.tool == proposals.NAME:
            raise Invalid("a plan cannot be a step")
        try:
            described = calls.Described(name=step.tool, args=step.args, **more)
        except ValidationError as error:
            first = error.errors()[0]
            field = "tool" if first["loc"][0] == "name" else str(first["loc"][0])
            raise Invalid.about(field, of_pydantic(first)) from None
        words[index] = calls.words_of(described)
        call = calls.describe(signoff, me, described)
        notes[index] = calls.notes_of(signoff, described, call, as_of)
        return call

    drafts = proposals.read(proposal, describe)
    return [
        draft._replace(words=words.get(index), notes=notes.get(index)) for index, draft in enumerate(drafts)
    ]


def check(signoff: Signoff, me: Person, plan_id: str, sent: list[StepFacts]) -> None:
    """What `plans.turns` does for the deployment's own tools. It reads only the steps that were sent."""
    calls.own(signoff, me, sent[0].id)  # and so the others, which must be of the same plan
    version, readings, renamed = calls.version(signoff), dict[str, Reading](), dict[str, Notes]()
    for one in sent:
        step = signoff.ledger.find(one.id)
        if not (step and step.step and step.step.plan == plan_id):
            raise Invalid.about("steps", f"This plan has no step {one.id}.")
        if one.as_of > version:
            raise StaleFacts("as_of is newer than the ledger. Read the step and its facts again.")
        overtaken = one.revision != step.review.revision or one.as_of < (step.review.facts_as_of or 0)
        if overtaken or not step.is_yet_to_start:
            continue
        terms = calls.NewClaim(facts=one.facts, subject=one.subject, volatile=one.volatile, as_of=one.as_of)
        # Only a claim loads the calls that have run since, so here no reading is too old.
        reading = calls.reading_of_claim(signoff, me, step, terms)
        readings[step.id] = replace(reading, as_of=one.as_of, too_old=False)
        subjects = calls.notes_of(signoff, one, step.call, one.as_of).get("subjects")
        if subjects and subjects != step.origin.details.get("subjects"):  # as after an edit
            renamed[step.id] = Notes(subjects=subjects)
    if readings:
        signoff.ledger.check(readings)
    for step_id, notes in renamed.items():
        signoff.ledger.note(step_id, notes)


def sharing(signoff: Signoff, me: Person, steps: list[Request]) -> list[list[str]]:
    """A caller cannot work these out, since the policy may add subjects."""
    by_subject = defaultdict[str, list[str]](list)
    for step in steps:
        for subject in calls.subjects_of(signoff, me, step) if step.is_yet_to_start else ():
            by_subject[subject].append(step.id)
    return [ids for ids in by_subject.values() if len(ids) > 1]
