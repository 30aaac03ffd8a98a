"""The calls of HTTP callers, which run their own tools: open one, claim it, keep the claim, and report."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from secrets import compare_digest
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StringConstraints, model_validator

from signoff.core import caller_tool, diffs, presence, secrets, views
from signoff.core.descriptions import Documented
from signoff.core.execution import Claim, Holder, Outcome, Outdated
from signoff.core.layout import Layout
from signoff.core.limits import check_limits
from signoff.core.opening import Submission
from signoff.core.reasons import Why
from signoff.core.request import OPEN, Args, Call, Notes, Origin, Person, Reading, Request, digest
from signoff.deployment import Signoff
from signoff.errors import Conflict, Forbidden, NotFound, StaleFacts, Unavailable
from signoff.ledger import callers
from signoff.ledger.world import NEVER
from signoff.web import forms

Ending = Literal["done", "failed", "unknown"]
_STEPS: dict[Ending, Literal["finish", "fail", "lose_track"]] = {
    "done": "finish",
    "failed": "fail",
    "unknown": "lose_track",
}
RESULT_CHARS = 20_000  # of a result, in the inbox and on the audit trail
_MAX_FORM = 20_000  # blank fields and choices that a schema may add to the edit form
# In events. To check a reading, all calls that have run since are loaded, so an older one is read again.
_MAX_AGE = 2000

Label = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]  # ASCII, so no name has a look-alike
Token = Annotated[str, Field(min_length=16, max_length=200, pattern=r"^[ -~]*$")]
User = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200, pattern=r"^[^\x00]*$")]
_Subject = Annotated[str, Field(min_length=1, max_length=5000)]


class Facts(Documented):
    model_config = ConfigDict(extra="forbid")

    facts: Args | None = None
    """What the caller has found out about the call, for the reviewer. Conditions read them only if the policy
    says `facts = true` for this agent. A value `{"$diff": {"old": …, "new": …}}` is shown as a diff of two
    texts, and `{"$changes": {"before": […], "after": […], "key": "id"}}` as the rows that change."""
    subject: _Subject | Annotated[list[_Subject], Field(min_length=1, max_length=100)] | None = None
    """What the facts are about, such as `order:7`. A call that relies on facts does not start while another
    runs on its subject. The default is the tool, if the call has facts."""
    volatile: Annotated[list[Label], Field(max_length=100)] | None = None
    """The names of facts that may change without a new approval."""


class Terms(Facts):
    lease: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """For how many seconds a claim holds without being renewed. The default is `SIGNOFF_LEASE`, and more than
    `SIGNOFF_TOOL_TIMEOUT` is cut to that."""
    as_of: Annotated[int, Field(ge=0)] | None = None
    """The `as_of` of any reply that came before the facts were read. Without it, a claim may be refused once
    so that the facts are read again."""


class Showing(BaseModel):
    """How a card shows a call's arguments, where the policy's `[tool.NAME]` does not say."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    diff: tuple[Label, Label] | None = None
    """Two arguments that are shown as one diff."""
    code: Annotated[list[Label], Field(max_length=100)] = []
    """Arguments that are shown as code."""

    @model_validator(mode="after")
    def _compares_two(self) -> Self:
        if self.diff and self.diff[0] == self.diff[1]:
            raise ValueError("diff takes two different arguments")
        return self

    def under(self, policy: Layout | None) -> Layout:
        layout = policy or Layout()
        code = tuple(sorted({*layout.code, *self.code}))
        return layout.model_copy(update={"diff": layout.diff or self.diff or (), "code": code})


class Described(Facts):
    """What a caller says of one call, alone or as a step of a plan."""

    name: Name
    """The tool's name, by which the policy knows it: up to 128 of `A-Za-z0-9_.-`."""
    args: Args
    """Its arguments."""
    args_schema: Args | None = Field(default=None, alias="schema")
    """A JSON Schema of the arguments, for the edit form. Without one, an edit keeps each name and type. It
    may be of draft 2020-12, 2019-09 or 7. A `$ref` must start with `#`, and a pattern can have no look-around
    or back-reference."""
    description: Annotated[str, Field(max_length=2000)] | None = None
    """What the call does, for the reviewer."""
    layout: Showing | None = None
    """Which arguments a card shows as `code`, and which two as a `diff`. No condition reads it."""
    idempotent: StrictBool = False
    """Whether it may run again if its claim lapses, up to five times in all."""


class NewCall(Described, Terms):
    key: Label
    """The same key gives the same request, so the message is safe to send again."""
    conversation: Label | None = None
    """Groups calls, for a grant that is limited to one conversation."""
    user: User | None = Field(default=None, alias="for")
    """The end user that the agent acts for. That person cannot approve the call, unless its rule has
    `self_approval`."""
    claim: StrictBool | Token = False
    """Claim the call at once if it may start. Send a random token in place of `true`, and the message is safe
    to send again when its reply is lost."""


class NewClaim(Terms):
    claim: Token | None = None
    """A random token. If you choose it yourself, you can ask again when the reply is lost."""
    revision: int | None = None
    """The revision of the request for whose arguments the facts were read."""


def id_of(me: Person, new: NewCall) -> str:
    return digest("http", me.name, new.key)


def open_call(signoff: Signoff, me: Person, new: NewCall, token: str | None = None) -> Request:
    """Or return the request that this caller opened under the same key. With a `token`, try to claim it."""
    words, request_id = words_of(new), id_of(me, new)
    if found := signoff.ledger.find(request_id):
        request = found
    else:
        check_names(signoff, me, [new.name])
        call = describe(signoff, me, new)
        origin = origin_of(signoff, request_id, me, call, new.conversation, new.user)
        # Facts that cannot start the call now, for want of a date, must not start it at its claim either.
        notes = notes_of(signoff, new, call, (new.as_of or 0) if token else new.as_of)
        opening = submission(signoff, request_id, me, call, origin.but(words=words, details=notes))
        reading = _reading(signoff, me, call, notes, new.as_of or 0, _checks_facts(call, notes))
        request = _open(
            signoff, opening, Claim(token, reading, lease=_lease(signoff, new)) if token else None
        )
    if not request.began_as(new.name, new.args):
        raise Conflict(
            f"This key belongs to request {request_id}, which has another name or other arguments."
        )
    # The facts and the subject are for the arguments as they were sent, which a reviewer may have edited.
    needs_reading = request.call.facts or "subjects" in request.origin.details
    if found and token and (holds(found, token) or not needs_reading):
        with suppress(Conflict):
            return claim(signoff, me, request_id, NewClaim(lease=new.lease), token)
        request = signoff.ledger.find(request_id) or request
    note_presence(signoff, me, request)
    return request


def _open(signoff: Signoff, new: Submission, claim: Claim | None) -> Request:
    if claim and not signoff.executor.stopping:
        with suppress(Outdated):  # its caller reads the facts again, and then claims it
            return signoff.ledger.open(new, claim)
    return signoff.ledger.open(new)


def words_of(new: Described) -> Args:
    """The caller's own words for the reviewer. Raises `Invalid` if a card could not draw the call."""
    for value, what in ((new.args, "The call"), (new.facts, "facts"), (new.description, "description")):
        caller_tool.check_drawable(value, what)
    return {"description": new.description} if new.description else {}


def check_names(signoff: Signoff, me: Person, names: Iterable[str]) -> None:
    """A rule that was written for one of the deployment's tools must not cover a stranger's by accident."""
    policy, problems = signoff.policy, []
    for name in dict.fromkeys(names):
        if not policy.may_call(me.name, name):
            problems.append(f"{Why.not_its_tool(agent=me.name, tool=name)}.")
        elif not policy.lists_tool(me.name, name) and signoff.tools.owns(name):
            problems.append(
                f"{name} is one of this deployment's own tools. Give yours another name, or list it in "
                f"the policy under [agent.{me.name}]."
            )
    if problems:
        raise Forbidden(" ".join(problems))


def describe(signoff: Signoff, me: Person, new: Described) -> Call:
    facts = _told(signoff, me, new.facts or {})
    call = caller_tool.describe(new.name, new.args, new.args_schema, new.idempotent, **facts)
    call = for_a_card(signoff, me, call)
    return call.laid_out(new.layout.under(call.layout)) if new.layout else call


def for_a_card(signoff: Signoff, me: Person, call: Call) -> Call:
    forms.check_size(call, _MAX_FORM)
    return call.laid_out(signoff.policy.card_layout(call.name, me.name))


def conversations_of(me: Person) -> str:
    """How they start. No thread's id has a slash, and no other caller's conversation starts like this."""
    return f"http/{quote(me.name, safe='')}/"


def origin_of(
    signoff: Signoff, request_id: str, me: Person, call: Call, label: str | None, user: str | None
) -> Origin:
    """`label` is the caller's name for its conversation."""
    if label and secrets.hide(call, label) != label:
        label = callers.salted(signoff.db, label)
    conversation = conversations_of(me) + (label or request_id)
    return Origin(via="http", conversation=conversation, turn=request_id, user=user or None)


def submission(signoff: Signoff, request_id: str, me: Person, call: Call, origin: Origin) -> Submission:
    return Submission(request_id, me.name, call, origin, max_open=signoff.settings.max_open_calls)


# Facts. The caller reads them, so it also says what they are about and how old they are.


def _told(signoff: Signoff, me: Person, facts: Args) -> dict[str, Args]:
    caller_tool.check_drawable(facts, "facts")
    return caller_tool.told(diffs.from_caller(facts), trusted=signoff.policy.trusts_facts(me.name))


def notes_of(signoff: Signoff, new: Facts, call: Call, as_of: int | None) -> Notes:
    notes = _about(new)
    if call.facts_shown or notes:
        notes["opened_as_of"] = version(signoff) if as_of is None else as_of
    return notes


def _about(given: Facts) -> Notes:
    notes = Notes(volatile=given.volatile) if given.volatile else Notes()
    if subject := given.subject:
        notes["subjects"] = [digest(name) for name in ([subject] if isinstance(subject, str) else subject)]
    return notes


def _checks_facts(call: Call, notes: Notes) -> bool:
    """A caller's own words that have no subject are checked only if it sends them again with its claim."""
    return bool(call.facts or (call.said and "subjects" in notes))


def version(signoff: Signoff) -> int:
    return callers.moved_since(signoff.db, None)[0]


def _reading(signoff: Signoff, me: Person, call: Call, notes: Notes, as_of: int, checked: bool) -> Reading:
    subjects, volatile = tuple(notes.get("subjects", ())), tuple(notes.get("volatile", ()))
    reading = Reading(call, call, previewed=checked, subjects=subjects, volatile=volatile, as_of=as_of)
    return placed(signoff, me, reading)


def placed(signoff: Signoff, me: Person, reading: Reading) -> Reading:
    """A caller's reading, with the subjects that the policy adds, and with its age checked."""
    subjects = _subjects(signoff, me, reading.call or reading.of, reading.subjects, reading.previewed)
    reading = replace(reading, subjects=subjects)
    if not reading.previewed:  # it waits for nobody, and still counts as a change to its subject
        return replace(reading, as_of=NEVER)
    # A version from the future is one from before a restore.
    is_recent = 0 <= version(signoff) - reading.as_of <= _MAX_AGE
    return reading if is_recent else replace(reading, as_of=NEVER, too_old=True)


def _subjects(
    signoff: Signoff, me: Person, call: Call, named: Iterable[str], checked: bool
) -> tuple[str, ...]:
    subjects = {*named}
    if by_policy := signoff.policy.subject_of(call.name, secrets.reveal(call).args):
        subjects.add(digest(by_policy))
    elif checked and not subjects:
        subjects.add(digest(me.name, call.name))  # another agent may have a tool of this name
    return tuple(sorted(subjects))


def subjects_of(signoff: Signoff, me: Person, request: Request) -> tuple[str, ...]:
    """As its caller last named them."""
    call, notes = request.call, request.origin.details
    return _subjects(signoff, me, call, notes.get("subjects", ()), _checks_facts(call, notes))


def note_presence(signoff: Signoff, me: Person, request: Request) -> None:
    """The caller has asked how its call stands. A card says so when it has stopped asking."""
    now = signoff.clock()
    if request.step and request.origin.via == "http" and now - request.created_at > presence.NOTED:
        request = signoff.ledger.find(request.step.plan) or request
    if me.name == request.requester and (seen := presence.last_seen(request)) and now - seen > presence.NOTED:
        signoff.ledger.note(request.id, Notes(seen_at=now.timestamp()))


def claim(signoff: Signoff, me: Person, request_id: str, terms: NewClaim, token: str) -> Request:
    """A caller that chooses its own token can ask again when the reply is lost."""
    request = own(signoff, me, request_id)
    if request.status == "running" and holds(request, token):
        return renew(signoff, me, request_id, token)
    if request.status == "approved":
        if request.plan:
            raise Conflict("This is a plan. Claim each of its steps in turn.")
        if obstacle := signoff.ledger.obstacle(request):
            raise Conflict(f"This call cannot start yet. {obstacle}")
        if terms.revision not in (None, request.review.revision):
            raise StaleFacts("The call has changed since its facts were read. Read both again.")
        reading = reading_of_claim(signoff, me, request, terms)
        try:
            request = start(signoff, request_id, Claim(token, reading, lease=_lease(signoff, terms)))
        except Outdated as outdated:
            raise _stale(signoff, request, terms, outdated.rival) from None
    if not (request.status == "running" and holds(request, token)):
        why = views.refusal_of(request) or (request.status == "pending" and request.review.changes[-1:])
        why = "".join(why or "")
        raise Conflict(f"This call cannot be claimed: it is {request.status}. {why}".strip())
    return request


def start(signoff: Signoff, request_id: str, claim: Claim) -> Request:
    if signoff.executor.stopping:
        raise Unavailable("The server is stopping.")
    return signoff.ledger.start(request_id, claim)


def reading_of_claim(signoff: Signoff, me: Person, request: Request, terms: NewClaim) -> Reading:
    """A claim without facts stands on those that the call was opened with, unless it has been edited."""
    call, notes = request.call, request.origin.details | _about(terms)
    as_of = notes.get("opened_as_of", 0)
    if terms.facts is None or request.execution.started:  # a first attempt may itself have moved them
        checked = _checks_facts(call, notes) and not request.execution.started
        if checked and any(vote.type == "edit" for vote in request.review.votes):
            raise StaleFacts("The call was edited. Claim it with `facts` for its present arguments.")
        return _reading(signoff, me, call, notes, as_of, checked)
    as_of = notes.get("refused_as_of", as_of) if terms.as_of is None else terms.as_of
    today = caller_tool.with_facts(call, **_told(signoff, me, terms.facts))
    return replace(_reading(signoff, me, today, notes, as_of, True), of=call)


def _stale(signoff: Signoff, request: Request, terms: NewClaim, rival: Holder | None) -> StaleFacts:
    if rival and rival.status in OPEN:
        return StaleFacts("Another call on this subject is running. Read the facts and claim again later.")
    if terms.facts is not None and terms.as_of is None:  # the next ones are read after this reply
        signoff.ledger.note(request.id, Notes(refused_as_of=version(signoff)))
    return StaleFacts("The facts may have changed since they were read. Claim again, with new `facts`.")


def _lease(signoff: Signoff, terms: Terms) -> float | None:
    return terms.lease and min(terms.lease, signoff.settings.tool_timeout)


def renew(signoff: Signoff, me: Person, request_id: str, token: str) -> Request:
    if (request := own(signoff, me, request_id)).status == "running" and holds(request, token):
        began = datetime.fromisoformat(callers.last_event_at(signoff.db, request_id, "running"))
        taken = (signoff.clock() - began).total_seconds()
        request = signoff.executor.renew(request_id, token, taken, signoff.settings.tool_timeout)
    if not (request.status == "running" and holds(request, token)):
        raise _not_held(request)
    return request


def report(signoff: Signoff, me: Person, request_id: str, token: str, status: Ending, result: Any) -> Request:
    """The same report again changes nothing. A late one still ends a request that became unknown."""
    request = own(signoff, me, request_id)
    outcome = _outcome(request.call, status, result)
    held, execution = holds(request, token), request.execution
    # An earlier claim is not kept once the call is settled or tried again. Its word goes on the trail.
    may_have_held = execution.started and (execution.claim is None or execution.attempts > 1)
    if request.status in ("running", "unknown") if held else may_have_held:
        request = signoff.ledger.finish(request_id, token, outcome)
    if not (holds(request, token) and request.status == status):
        raise _not_held(request)
    return request


def _outcome(call: Call, status: Ending, result: Any) -> Outcome:
    check_limits(result, "The result")
    result = secrets.hide(call, result, data=True)
    stored = json.dumps(result, ensure_ascii=False)
    text = result if isinstance(result, str) else "" if result is None else stored
    if len(text) > RESULT_CHARS:
        text = f"{text[:RESULT_CHARS]}…"
    if status == "done":
        return Outcome("finish", text or None, ("json", stored))
    return Outcome(_STEPS[status], text or Why.none_given())


def own(signoff: Signoff, me: Person, request_id: str) -> Request:
    try:
        request = signoff.ledger.get(request_id, me)
        if request.origin.via != "http":
            raise Forbidden("The deployment runs this call itself.")
        if request.requester != me.name:
            raise Forbidden(f"Only {request.requester}, who made this request, can run it.")
    except (Forbidden, NotFound) as error:
        signoff.ledger.refused(request_id, me, "http", error)
        raise
    if request.step:  # a plan waits to be claimed for as long as its steps run
        note_presence(signoff, me, request)
    return request


def holds(request: Request, token: str) -> bool:
    return compare_digest((request.execution.claim or "").encode(), token.encode())


def _not_held(request: Request) -> Conflict:
    return Conflict(f"This claim does not hold the call, which is {request.status}.")
