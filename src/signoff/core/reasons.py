"""Reasons: why a request was held, ended or refused, as a code with parameters.

`Why.withdrawn(who="ann")` makes a `Reason`. That is a `str` in English, so the model, the API and the command
use it as any other text. Code that depends on a reason asks `find` for it, and the pages translate it by its
code (`web/wording.py`).

A member's name is stored, and released programs read its English, so neither may change.
"""

import re
from collections.abc import Iterable, Mapping
from enum import Enum, unique
from functools import cache, reduce
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, PlainValidator

_GAP = re.compile(r"{(\w+)}")


@unique
class Why(Enum):
    """The codes, each with its English. Of two that can read the same, the more specific comes first."""

    # Why a request ended as it did
    over_cap = "the policy denies it: under {rule}, {why}"
    policy_denies = "the policy denies it: {rule}"
    tool_refuses = "its tool now refuses it: {why}"
    rejected_before = "a person has already rejected this same call"
    unknown_before = "this same call may already have happened"
    new_message = "the user sent a new message first"
    new_message_midway = (
        "the user sent a new message while it was paused. What it did before the pause stays done"
    )
    thread_deleted = "its thread was deleted"
    thread_lost = "its thread was deleted, or the server's checkpointer lost it"
    thread_moved_on = "its thread no longer waits for it"
    tool_gone = "the tool {tool} no longer exists"
    paused_after_approval = (
        "it paused by itself after it was approved, and resuming would run its first part twice. "
        'Give it effect = "allow" in the policy, and gate the tools that it calls.'
    )
    unstable_arguments = (
        "its arguments were different each time that it reached the gate, so no approval could cover them. "
        "Middleware that adds a value must add the same one on a resume"
    )
    moved_while_paused = (
        "its facts or the policy changed while it was paused, and no rule allows it now. "
        "What it did before the pause stays done"
    )
    not_offered = "the tool {tool} is no longer offered over MCP"
    needs_a_graph = "it paused or handed over, which only a graph can follow"
    changed_between_attempts = "it has changed since the first attempt"
    withdrawn = "{who} withdrew the request"
    not_claimed = "its caller did not claim it in time"
    none_given = "Its caller gave no reason."
    worker_died = "Its worker died while it ran."
    timed_out = "It did not finish within {seconds} s (its timeout, or SIGNOFF_TOOL_TIMEOUT)."
    not_retried = "It may have run already. It is not tried again: {why}."
    may_have_run = "It may have run already."
    restored_running = "It had started when the backup was made from which Signoff was restored."
    settled_done = "{who} checked: it did happen."
    settled_not_done = "{who} checked: it did not happen."

    # Why a plan or a step ended as it did
    plan_ended = "Steps done: {done} of {total}."
    left_out = "{who} left it out of the plan"
    earlier_step = "step {number}, which it depends on, was not done"
    earlier_call = "{tool}, which comes before it in the same reply, was not done"
    plan_rejected = "{who} rejected the plan"
    plan_stopped = "{who} stopped the plan"
    plan_expired = "its plan expired before it was approved"
    not_in_a_plan = "{rule} does not let it be a step of a plan"
    beyond_a_step = (
        "it paused, handed over or changed the graph's state, which a step of a plan cannot do. "
        "Whatever else it did stays done"
    )

    # Why an approved call cannot start yet
    delayed = "It starts no sooner than {at}, and can be stopped until then."
    call_comes_first = "Request {id} comes first."
    step_undecided = "Step {number} of its plan waits for a decision."
    step_comes_first = "Step {number} of its plan comes first."
    plan_waits = "Its next step cannot start yet."

    # Why a person is asked, and what they are warned of
    twin_unsettled = "The same call may already have happened, as request {id}, which is not settled."
    restored = (
        "Signoff was restored from a backup, and this call may have run since. Check before you approve it."
    )
    frozen_because = "{who} has frozen {tool}: {reason}."
    frozen = "{who} has frozen {tool}."
    held_by_budget = "The policy would allow this, but {why}."
    past_budget = "it would go past the budget of {budget}"
    no_amount = "its share of the budget of {budget} is negative, or cannot be worked out"
    subject_unsettled = "Request {id} has the same subject and is not settled, so the facts may change."
    freeze_ended = "A freeze held this call, and has ended. It still needs a decision."
    subject_settled = "It was held for request {id}, which has ended since. It still needs a decision."
    restless_facts = (
        "No approval can hold while these facts differ at each reading: {names}. "
        "If they may move, name them in the tool's volatile=."
    )
    objection = "Its tool now refuses this call: {why}"
    preview_timed_out = "The preview did not answer within {seconds} s (SIGNOFF_PREVIEW_TIMEOUT)."
    facts_may_be_old = (
        "The facts shown may be out of date: the tool's preview has not answered yet. "
        "They are read again before the call runs."
    )
    waits_for_subject = "It has not started yet: it waits for request {id}, which has the same subject."
    waits_for_worker = "It has not started yet: no worker has taken it up. Calls running now: {count}."
    repeats_secret = "Part of {names} is masked, because it repeats a secret."
    ran_before = "The same call was started within the last day, as request {id}."
    requester_gone = "{who} asked for this, and no longer has an account."
    caller_silent = (
        "The program that made this call has not asked about it since {at} UTC. "
        "It runs only if that program comes back."
    )
    caller_left = "The caller stopped waiting. If this is approved, it runs all the same."
    seats_unfilled = (
        "This can never be approved with today's accounts: {rule} needs {seats}, one person each."
    )
    too_few_others = (
        "This can never be approved with today's accounts: {rule} needs {needed} with the role {roles}, "
        "other than the requester, and {able} can."
    )
    too_few_approvers = (
        "This can never be approved with today's accounts: {rule} needs {needed} with the role {roles}, "
        "and {able} can."
    )

    # What changed while a request waited
    tool_changed = "The tool {tool} has changed: its code or its arguments."
    argument_changed = "The argument {name} went from {old} to {new}."
    fact_changed = "The fact {name} went from {old} to {new}."
    facts_unreadable = "It did not run, because its facts could not be read again: {why}"
    rule_added = "The policy now puts this call under {rule} as well."
    rule_changed = "The policy has changed {rule}. This call must meet its old terms and its new ones."
    approver_lost_role = "The approval of {who} no longer counts: they lost the role."
    approver_is_delegate = "The approval of {who} no longer counts: they now act for the requester."
    approver_is_tied = "The approval of {who} no longer counts: a delegation ties them to {other}."
    grant_ended = "The grant that covered this call has ended: {why}."

    retracted = "{who} has retracted their approval."
    plan_changed = "The plan has changed, so no earlier approval counts."
    of_step = "Step {number}: {why}"

    # Why a grant ended
    grant_expired = "its time ran out"
    grant_rule_changed = "its rule changed"
    grant_used_up = "its calls are used up"
    granter_lost_role = "{who} can no longer approve"
    grant_revoked = "{who} revoked it"
    grant_erased = "its request was erased"
    grant_restored = "Signoff was restored from a backup"

    # Why an answer was refused
    no_such_request = "There is no such request, or it is not yours to see."
    no_such_grant = "There is no such grant, or it is not yours to see."
    auditor = "An auditor reads, and changes nothing."
    not_your_question = "This question is for {who}."
    own_request = "You made this request, so someone else must decide it."
    not_its_tool = "[agent.{agent}] does not list the tool {tool}"
    made_for = "This call was made for {who}, so someone else must decide it."
    acts_for_requester = "You act for {who}, who made this request, so you cannot decide it."
    needs_role = "Deciding this request needs the role {roles}."
    already_decided = "This request is no longer pending: it is {status} ({who}: {decision})."
    not_pending = "This request is no longer pending: it is {status}."
    stale_revision = "You answered revision {old}, but it is at revision {new} now. Look again."
    already_approved = "You have approved this revision already. It waits for someone else."
    tied_approver = "{who} has approved, and a delegation makes the two of you one approver."
    decision_not_allowed = "This request does not take {decision}. It takes: {others}."
    decide_alone = "This one must be decided on its own."
    one_of_several = "Nothing was decided. “{what}” ({id}): {why}"
    edit_denied = "The policy denies the edited call: {rule}."
    edit_not_allowed = "The edited call falls under {rule}, which takes no edits."
    tool_not_loaded = "The tool {tool} is not loaded here, so an edit cannot be checked."
    empty_answer = "The answer is empty."
    unfit_answer = "The answer does not fit the question: {why}."
    needs_message = '"respond" needs a "message".'
    grant_changed = "The grant would no longer cover what you read. Look again."
    not_unknown = "Only an unknown request can be settled; this one is {status}."
    not_yours_to_withdraw = "Only {who}, who made this request, or an admin can withdraw it."
    withdrawn_too_late = "This request can no longer be withdrawn: it is {status}."
    already_started = "This request can no longer be withdrawn: its call has started."
    invalid_arguments = "Invalid arguments. {causes}"
    too_many_messages = "{most} messages are waiting in this conversation already. Take one back, or wait."
    body_too_large = "The request's body is larger than 2 MB."
    too_large = "{what} is larger than 1 MB."
    number_too_large = "{what} holds a whole number of more than 64 bits, which cannot be kept exactly."
    holds_nul = "{what} holds a NUL character, which cannot be shown as it would run."

    nothing_to_approve = "Your approval would count on no step. The plan waits for someone else."
    nothing_to_retract = "You have no approval here that could be retracted."
    retracted_too_late = "An approval can be retracted only before its call starts. This request is {status}."
    nothing_to_stop = "This plan has no step left that could be stopped."
    nothing_left = "it leaves no step to run. Reject the plan instead"
    no_such_step = "no group or step that has yet to start is called {names}"
    unacknowledged = "must be true, because of the steps that are high-risk or irreversible ({count})"

    # Why a call or a step cannot be undone
    not_yours_to_undo = (
        "Only {who}, who asked for it, someone with its rule's roles, or an admin may undo it."
    )
    undone_before = "It has an undo already: request {id}, which is {status}."
    plan_not_ended = "The plan has not ended. Stop it, or wait for its end, before you undo it."
    not_done = "Only a call that is done can be undone, and this one is {status}."
    erased_for_good = "Its contents were erased, so its undo cannot be worked out."
    no_undo = "Its tool names no call that would undo it."
    undo_refused = "Its undo was refused: {why}"
    undo_cannot_run = "The tool {tool} cannot run as an undo: {why}."
    later_step_stays = "Step {number} came after it, and cannot be undone."
    nothing_to_undo_since = "No step of the plan is left to undo. {why}"
    nothing_to_undo = "No step of the plan can be undone."

    # Why a page or a route was refused
    other_person = "This page is for {shown}, but {who} has signed in since."
    bad_parameter = "The value of {name} in this address is not accepted."
    foreign_origin = "Pages from this origin are not served. Add it to SIGNOFF_ALLOWED_ORIGINS."
    local_only = "With SIGNOFF_AUTH=local only this machine is served. Set it to tokens for a team."
    database_unavailable = "The database is unavailable: {cause}"
    provider_refused = "The provider did not let you in: {cause}."
    provider_named_nobody = "The provider did not say who you are."
    provider_answer_refused = "The provider's answer was refused: {cause}"
    provider_unusable = "The provider at SIGNOFF_OIDC_ISSUER gave no usable answer."

    # What is wrong with one field
    unknown_argument = "unknown argument; the tool takes {names}"
    mask_sent_back = "holds a mask in place of a secret. Leave it as it was, or give the whole new value"
    past_rule_limit = "the rule allows at most {limit}"
    not_first_words = "must be the first words of a command in this call, with no * and no secret"
    not_an_amount = "must be a number of zero or more, without quotes"
    unknown_decider = "nobody has this name"
    not_a_moment = "must be a date or time, such as 2030-01-31 or 2030-01-31T09:00Z"
    not_a_day = "must be a date such as 2030-01-31"
    until_before_since = "must not be before since"
    refund_too_large = "Only {amount} of order {order} is left to refund."  # a sample tool's

    # The rule of a validator that a field broke. See `validator` below
    required = "This is needed."
    part_required = "{name} is needed."
    not_a_field = "The tool takes nothing by this name."
    wrong_type = "The tool takes another kind of value."
    not_a_number = "Enter a number."
    not_an_integer = "Enter a whole number."
    not_a_date = "Enter a date, such as 2030-01-31."
    not_a_datetime = "Enter a date and a time, such as 2030-01-31T09:00."
    not_a_choice = "Choose one of: {choices}."
    not_a_multiple = "Enter a multiple of {step}."
    below_minimum = "Enter {limit} or more."
    above_maximum = "Enter {limit} or less."
    not_greater = "Enter more than {limit}."
    not_less = "Enter less than {limit}."
    too_short = "This is too short."
    too_long = "This is too long."
    wrong_pattern = "This is not in the form that the tool takes."
    repeated_item = "An item is there twice."
    not_cents = "Enter at most two decimal places."
    not_one_line = "Keep this to one line of plain text."

    # Parts of other reasons
    shared_budget = "{budget} (shared as {name})"
    budget_for_each = "{budget} for each {by}"
    budget_of_calls = "{most} calls in {span}"
    budget_of_sum = "{most} of {total} in {span}"
    earlier_rule = "an earlier rule ({rule})"
    rule_with_reason = "{rule} (reason: {reason})"
    rule_failed = "{rule} failed to evaluate{cause}"  # the cause is in brackets, or empty once it is erased
    validator = "{message}"  # in the words of pydantic or JSON Schema, with the broken rule as `why`
    both = "{first} {second}"

    def __call__(self, **params: object) -> "Reason":
        return Reason(self, {name: str(value) for name, value in params.items()})


class Reason(str):
    """English text that knows its code and its parameters. A parameter is text, or another reason."""

    code: Why
    params: Mapping[str, str]

    def __new__(cls, code: Why, params: Mapping[str, str]) -> Self:
        reason = super().__new__(cls, code.value.format_map(params))
        reason.code, reason.params = code, params
        return reason

    def __str__(self) -> str:
        """So that `str(error)` is still the reason with which the error was raised."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Reason, (self.code, self.params)


def join(texts: Iterable[str]) -> str:
    """One after the other, each with its code. Empty ones are left out."""
    first, *rest = [text for text in texts if text] or [""]
    return reduce(lambda first, second: Why.both(first=first, second=second), rest, first)


def split(text: str | None) -> list[str]:
    """The texts that this one was joined from."""
    if not text:
        return []
    if isinstance(text := recognise(text), Reason) and text.code is Why.both:
        return [*split(text.params["first"]), *split(text.params["second"])]
    return [text]


def find(text: str | None, code: Why) -> Reason | None:
    """The reason with this code, if the text is one or was joined from one."""
    if text and not isinstance(text, Reason):
        text = _read(text, code.value, code) or recognise(text)  # the first has no limit on the length
    if not isinstance(text, Reason):
        return None
    if text.code is Why.both:
        return find(text.params["first"], code) or find(text.params["second"], code)
    return text if text.code is code else None


def to_json(text: str) -> Any:
    if not isinstance(text, Reason):
        return text
    return {"code": text.code.name, "params": {name: to_json(value) for name, value in text.params.items()}}


def from_json(stored: Any) -> str:
    if isinstance(stored, str):
        return stored
    return Reason(Why[stored["code"]], {name: from_json(value) for name, value in stored["params"].items()})


# The type of a model's field that may hold a reason. In JSON, a reason is its code and its parameters.
Text = Annotated[str, PlainValidator(from_json), PlainSerializer(to_json, when_used="json")]


_PYDANTIC = {
    "missing": Why.required,
    "extra_forbidden": Why.not_a_field,
    "greater_than_equal": Why.below_minimum,
    "less_than_equal": Why.above_maximum,
    "greater_than": Why.not_greater,
    "less_than": Why.not_less,
    "multiple_of": Why.not_a_multiple,
    "string_pattern_mismatch": Why.wrong_pattern,
    **dict.fromkeys(("literal_error", "enum"), Why.not_a_choice),
    **dict.fromkeys(("too_short", "string_too_short", "bytes_too_short"), Why.too_short),
    **dict.fromkeys(("too_long", "string_too_long", "bytes_too_long"), Why.too_long),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), Why.not_an_integer),
    **dict.fromkeys(("float_type", "float_parsing", "decimal_parsing", "finite_number"), Why.not_a_number),
    **dict.fromkeys(("date_type", "date_parsing", "date_from_datetime_parsing"), Why.not_a_date),
    **dict.fromkeys(("datetime_type", "datetime_parsing", "datetime_from_date_parsing"), Why.not_a_datetime),
}


def of_pydantic(error: Mapping[str, Any]) -> str:
    """One of `ValidationError.errors()`."""
    kind, context = error["type"], error.get("ctx", {})
    if kind == "value_error" and "error" in context:  # a validator's own words
        return str(context["error"])
    code = _PYDANTIC.get(kind) or (Why.wrong_type if kind.endswith(("_type", "_parsing")) else None)
    return of_validator(error["msg"], code, str(next(iter(context.values()), "")).removesuffix(".0"))


def of_validator(message: str, code: Why | None, value: object) -> str:
    """A validator's message, with the rule that was broken. `value` is the code's one parameter, if any."""
    if code is None:
        return message
    return Why.validator(message=message, why=code(**dict.fromkeys(_GAP.findall(code.value), value)))


# All below reads text that has no code: what was stored up to format 0014, and a tool's own words.

_MAX_LENGTH = 1000  # of a text that is matched, since a pattern with many gaps is slow on a long one
_GAPS = {"most": r"[\d.]+", "span": r"[\d.]+[smhd]", "budget": r"[\d.]+ (?:calls|of .+) in [\d.]+[smhd].*?"}
_WORDINGS = {
    **{code.value: code for code in Why if code not in (Why.validator, Why.both)},
    # JSON Schema, on the answer to a question
    "{value} is less than the minimum of {limit}": Why.below_minimum,
    "{value} is greater than the maximum of {limit}": Why.above_maximum,
    "{value} is not one of [{choices}]": Why.not_a_choice,
    "{value} is not of type 'number'": Why.not_a_number,
    "{value} is not of type {kind}": Why.wrong_type,
    # The sample tools
    "must not be empty": Why.required,
    "must be a whole number of cents": Why.not_cents,
    "must not hold a line break or a control character": Why.not_one_line,
}


@cache
def _pattern(english: str) -> re.Pattern[str]:
    parts = _GAP.split(english)  # words and the names of gaps, in turn
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = (f"(?P<{name}>{_GAPS.get(name, '.*?')})" for name in parts[1::2])
    return re.compile("".join(parts), re.DOTALL)


def _read(text: str, english: str, code: Why) -> Reason | None:
    if not (found := _pattern(english).fullmatch(text)):
        return None
    return Reason(
        code, {k: recognise(v) if k in ("why", "budget") else v for k, v in found.groupdict().items()}
    )


def recognise(text: str) -> str:
    """The reason that has this English, or else the text as it is."""
    if isinstance(text, Reason) or len(text) > _MAX_LENGTH:
        return text
    if text.startswith(start := f"{Why.restored.value} "):  # a restore put this before an earlier reason
        return join([Why.restored(), recognise(text.removeprefix(start))])
    return next(filter(None, (_read(text, english, code) for english, code in _WORDINGS.items())), text)
