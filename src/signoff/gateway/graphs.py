"""The calls API for a LangGraph project that has no ledger of its own. `ledger/remote.py` is its client.

Such a project is an HTTP caller, and its calls are checked and started as any other's. But its gate needs
whole requests, and its waker a queue, so it has a route of its own. Every command reaches only what belongs
to the account that sends it, and none can approve anything.
"""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import cache
from typing import Any, Literal, cast

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic import BaseModel, TypeAdapter, ValidationError, create_model

from signoff.core import caller_tool, proposals, reasons, secrets
from signoff.core.execution import Claim, Holder, Outcome, Outdated
from signoff.core.opening import MustAsk, Submission, Waiting
from signoff.core.proposals import Draft, Proposal
from signoff.core.request import (
    Args,
    Call,
    Notes,
    Origin,
    Person,
    Reading,
    Request,
    Status,
    default_description,
    digest,
    same,
)
from signoff.core.tools import Submitter
from signoff.deployment import Signoff
from signoff.errors import Conflict, Forbidden, Invalid, NotFound, SignoffError
from signoff.gateway import calls
from signoff.gateway.admission import admit, check_may_call
from signoff.langgraph.one_task import OneCallEachTask
from signoff.ledger import remote
from signoff.ledger.ledger import Answer
from signoff.ledger.remote import Bid, Look, Opening, Read
from signoff.ledger.wakeups import Wakeups
from signoff.threads import in_thread
from signoff.web.routing import Calling, Deployment, new_router, refusal

router = new_router(include_in_schema=False)

_TOOL = f"{caller_tool.ID_PREFIX}graph:"  # before the id that the project gives its tool
OUTPUT = "graph:"  # before the kind of a stored result. Only the project may load one, since that runs code
_NAME, _LABEL, _TOKEN = map(TypeAdapter[str], (calls.Name, calls.Label, calls.Token))
_NOTES = ("task", "interrupt_id", "revision", "answers", "bare")  # a gate's. The server reads some others


class Commands:
    """Each public method is a command. Requests are returned as the project's gate knows them."""

    def __init__(self, signoff: Signoff, me: Person) -> None:
        self._signoff, self._ledger, self._me = signoff, signoff.ledger, me
        self._prefix = calls.conversations_of(me)
        self._submitter = Submitter(me.name, "", me.name)

    # Whose it is

    def _id_for(self, key: str) -> str:
        return digest("http graph", self._me.name, key)

    def _is_own(self, request: Request | None) -> bool:
        by_graph = request and request.origin.via == "http" and (request.origin.graph or request.erased)
        return bool(request and by_graph and request.requester == self._me.name)

    def _own(self, id: str) -> Request:
        if not ((request := self._ledger.find(id)) and self._is_own(request)):
            raise NotFound(reasons.Why.no_such_request())
        return request

    def _theirs(self, request: Request) -> Request:
        call, origin, execution = request.call, request.origin, request.execution
        call = call.but(
            facts=call.facts_shown,
            said={},
            description=origin.words.get("description", call.description),
            tool_id=call.tool_id.removeprefix(_TOOL),
        )
        output = execution.output and (execution.output[0].removeprefix(OUTPUT), execution.output[1])
        return request.but(
            call=call,
            requester=origin.user or request.requester,
            origin=origin.but(conversation=origin.conversation.removeprefix(self._prefix)),
            execution=execution.but(output=output),
        )

    def _if_own(self, request: Request | None) -> Request | None:
        return self._theirs(request) if request and self._is_own(request) else None

    # What the project says of a call is checked as any caller's words are

    def _ours(self, call: Call, before: Call | None = None) -> Call:
        from signoff.core.untrusted_schemas import check_schema  # slow to import

        for value in (call.sent, call.args, call.facts, call.hints, call.description):
            caller_tool.check_drawable(value)
        for schema in filter(None, (call.args_schema, call.answer_schema)):
            check_schema(schema)
        if not _alike(call.args, call.policy_args):
            raise Invalid("The arguments for the policy are not those that people are shown.")
        args = call.args
        if before:  # an edit's 12 may come back from the tool as 12.0, or as "12"
            shown = secrets.reveal(before).args
            args = {k: shown[k] if k in shown and _alike(shown[k], v) else v for k, v in args.items()}
        schema = call.args_schema
        if "properties" in schema and "patternProperties" not in schema:  # as the project reads it
            schema = {"additionalProperties": False, **schema}
        trusted = self._signoff.policy.trusts_facts(self._me.name)
        ours = Call(
            **call.model_dump(include={"sent", "policy_args", "answer_schema", "idempotent"}),
            **caller_tool.told(call.facts, trusted=trusted),
            name=_NAME.validate_python(call.name),
            args=args,
            args_schema=schema,
            description=call.description if trusted or call.answer_schema else default_description(call.name),
            hints=call.hints if trusted else {},
            tool_id=_TOOL + call.tool_id,
            unchecked=call.unchecked,
        )
        return calls.for_a_card(self._signoff, self._me, caller_tool.sealed(ours, before))

    def _words(self, theirs: Call, ours: Call) -> Args:
        return {"description": theirs.summary} if theirs.summary not in (None, ours.description) else {}

    def _reading(self, stored: Call, read: Read) -> Reading:
        """Raises `Outdated` if the call has been edited since it was read."""
        if read.of != remote.mark_of(stored):
            raise Outdated
        try:
            return self._read_as(stored, read.call and self._ours(read.call, stored), read)
        except Invalid as error:
            return self._read_as(stored, None, read.but(objection=str(error)))

    def _read_as(self, stored: Call, today: Call | None, read: Read) -> Reading:
        # The project's default subject is its tool's name, which another agent's tool may have too.
        named = tuple(subject for subject in read.subjects or () if subject != digest(stored.name))
        plain = read.model_dump(exclude={"of", "call", "subjects"})
        reading = calls.placed(self._signoff, self._me, Reading(stored, today, subjects=named, **plain))
        return replace(reading, subjects=()) if read.subjects is None else reading

    def _submission(self, new: Opening, call: Call, words: Args) -> tuple[Submission, OneCallEachTask]:
        theirs = new.origin
        for name in filter(None, (new.user, theirs.conversation, theirs.turn, theirs.wake, theirs.graph)):
            _LABEL.validate_python(name)
        caller_tool.check_drawable([theirs.place, theirs.call_id, theirs.slot, new.cancelled])
        origin = Origin(
            **theirs.model_dump(include={"turn", "place", "call_id", "slot", "leads", "prompt", "wake"}),
            via="http",
            conversation=self._prefix + theirs.conversation,
            graph=theirs.graph or "graph",
            after=theirs.after and self._own(theirs.after).id,
            run=new.run,
            details=_notes(theirs.details),
            words=words,
            user=new.user,
        )

        def prepare_to_wait(origin: Origin) -> Waiting:
            if not new.may_wait:
                raise MustAsk
            return Waiting(origin, new.run_config)

        one_each = OneCallEachTask(self._ledger, origin)
        submission = replace(
            calls.submission(self._signoff, self._id_for(new.key), self._me, call, origin),
            cancelled=new.cancelled and reasons.recognise(new.cancelled),
            prepare_to_wait=prepare_to_wait,
            reason_not_to_ask=one_each.reason_not_to_ask,
        )
        return submission, one_each

    # Reading

    def look(self, id: str) -> Look:
        if not self._is_own((world := self._ledger.look(self._id_for(id))).request):
            world = self._ledger.look(id)
        request = self._if_own(world.request)
        return Look(request, world.version, world.run_config if request else None)

    def find(self, id: str) -> Request | None:
        return self._if_own(self._ledger.find(id) or self._ledger.find(self._id_for(id)))

    def in_slot(self, thread: str, slot: str) -> Request | None:
        return self._if_own(self._ledger.in_slot(self._prefix + thread, slot))

    def steps(self, id: str) -> list[Request]:
        return list(map(self._theirs, self._ledger.steps(self._own(id).id)))

    def next_step(self, id: str) -> Request | None:
        step = self._ledger.next_step(id)  # without its plan, which may be large
        return self._if_own(step)

    def obstacle(self, id: str) -> str | None:
        return self._ledger.obstacle(self._own(id))

    def of_conversation(self, thread: str, statuses: list[Status]) -> list[Request]:
        return [
            *filter(None, map(self._if_own, self._ledger.of_conversation(self._prefix + thread, statuses)))
        ]

    def last_turn(self, thread: str) -> str | None:
        return self._ledger.last_turn(self._prefix + thread)

    def run_config_of(self, thread: str) -> str | None:
        return self._ledger.run_config_of(self._prefix + thread)

    def denies_outright(self, call: Call) -> bool:
        calls.check_names(self._signoff, self._me, [call.name])
        return self._ledger.denies_outright(self._ours(call), self._submitter)

    def needs_no_facts(self, call: Call) -> bool:
        return self._ledger.needs_no_facts(self._ours(call), self._submitter)

    def follow(self, holder: Holder) -> Holder | None:
        """It may be another agent's call, of which this one learns only whether it has ended."""
        return _anonymous(self._ledger.follow(holder, tick=False))

    # Open, start and finish

    def open(self, new: Opening, call: Call, bid: Bid | None) -> Request:
        calls.check_names(self._signoff, self._me, [call.name])
        ours = self._ours(call)
        submission, one_each = self._submission(new, ours, self._words(call, ours))
        claim = _claim(bid, self._read_as(ours, ours, bid.read)) if bid else None
        if (
            bid and claim and claim.reading.previewed
        ):  # for an approval together with other calls on its subjects
            origin, reading = submission.origin, claim.reading
            notes = origin.details | Notes(subjects=[*reading.subjects], opened_as_of=bid.read.as_of)
            submission = replace(submission, origin=origin.but(details=notes))
        request = self._ledger.open(submission, None if self._signoff.executor.stopping else claim)
        one_each.cancel_earlier_passes()
        return self._theirs(request)

    def open_plan(
        self, new: Opening, proposal: Proposal, steps: list[tuple[Call | None, str | None]]
    ) -> Request:
        calls.check_names(self._signoff, self._me, (call.name for call, _ in steps if call))
        if len(steps) != len(proposal.steps):
            raise Invalid("Each step of the plan needs its call.")

        def draft(step: proposals.ProposedStep, call: Call | None, problem: str | None) -> Draft:
            try:
                if call is None:
                    raise Invalid(problem or "it has no call")
                return Draft(step.tool, step.group, ours := self._ours(call), words=self._words(call, ours))
            except Invalid as error:
                return Draft(step.tool, step.group, problem=str(error))

        drafts = [draft(step, *read) for step, read in zip(proposal.steps, steps, strict=True)]
        submission, one_each = self._submission(new, proposals.call_of(proposal, drafts), {})
        plan = self._ledger.open_plan(submission, proposal, drafts)
        one_each.cancel_earlier_passes()
        return self._theirs(plan)

    def preview_failed(self, tool: calls.Name, cause: calls.Name) -> None:
        self._ledger.preview_failed(tool, self._me.name, cause)

    def check(self, reads: dict[str, Read]) -> None:
        readings = {}
        for id, read in reads.items():
            with suppress(Outdated):
                readings[id] = self._reading(self._own(id).call, read)
        if readings:
            self._ledger.check(readings)

    def refresh(self, id: str, read: Read | None) -> Request:
        request, reading = self._own(id), None
        with suppress(Outdated):
            reading = self._reading(request.call, read) if read else None
        return self._theirs(self._ledger.refresh(request, reading))

    def start(self, id: str, bid: Bid) -> Request:
        reading = self._reading(self._own(id).call, bid.read)
        return self._theirs(calls.start(self._signoff, id, _claim(bid, reading)))

    def renew(self, id: str, token: str) -> Request:
        with suppress(Conflict):
            calls.renew(self._signoff, self._me, self._own(id).id, token)
        return self._theirs(self._own(id))

    def finish(self, id: str, token: str, outcome: Outcome) -> Request:
        request = self._own(id)
        if calls.holds(request, token) and request.status in ("done", "failed"):
            return self._theirs(request)  # the first reply was lost
        may_run_again = not request.review.votes if outcome.paused else request.call.idempotent
        if outcome.step == "release" and not may_run_again:
            raise Forbidden("This call cannot be given back, since that would let one approval run twice.")
        result = outcome.result and reasons.recognise(outcome.result[: calls.RESULT_CHARS].replace("\0", ""))
        output = outcome.output and (OUTPUT + outcome.output[0], outcome.output[1])
        return self._theirs(self._ledger.finish(id, token, replace(outcome, result=result, output=output)))

    # Answer, cancel, tick and note

    def answer(self, id: str, value: Any, revision: int | None) -> Request:
        if not self._own(id).is_question:
            raise Forbidden("A resume only wakes the run. People decide on the Signoff server.")
        return self._theirs(self._ledger.decide(self._me, [Answer(id, value, revision)], "resume")[0])

    def withdraw(self, id: str) -> Request:
        return self._theirs(self._ledger.withdraw(self._own(id).id, self._me, "resume"))

    def cancel(
        self,
        id: str,
        reason: str,
        statuses: list[Literal["pending", "approved"]],
        seen: tuple[str, int, int] | None,
    ) -> Request:
        caller_tool.check_drawable(reason := reason[:1000], "The reason")
        if seen in (None, remote.stamp(request := self._own(id))):
            request = self._ledger.cancel(id, reasons.recognise(reason), statuses, seen=seen and request)
        return self._theirs(request)

    def tick(self, id: str) -> Request:
        return self._theirs(self._ledger.tick(self._own(id).id))

    def note(self, id: str, notes: Notes) -> Request:
        return self._theirs(self._ledger.note(self._own(id).id, _notes(notes)))

    def wake_at(self, id: str, address: calls.Label) -> Request:
        return self._theirs(self._ledger.wake_at(self._own(id).id, address))


def _notes(given: Notes) -> Notes:
    caller_tool.check_drawable(given)
    return cast(Notes, {name: value for name, value in given.items() if name in _NOTES})


def _claim(bid: Bid, reading: Reading) -> Claim:
    return Claim(_TOKEN.validate_python(bid.token), reading, bid.inside, bid.can_wait)


def _anonymous(holder: Holder | None) -> Holder | None:
    return holder and holder._replace(tool="a tool")


def _alike(one: Any, other: Any) -> bool:
    """Equal, but for how numbers are written. A decimal is text for people, and a number for the policy."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_alike(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_alike, one, other))
    kinds = {type(one), type(other)}
    if len(kinds) == 2 and kinds <= {int, float, str}:
        with suppress(ArithmeticError, ValueError):
            return float(one) == float(other) if float in kinds else Decimal(one) == Decimal(other)
    return same(one, other)


def _commands(names_from: type, methods_of: type, prefix: str = "") -> dict[str, Callable[..., Any]]:
    return {prefix + name: getattr(methods_of, name) for name in vars(names_from) if not name.startswith("_")}


_ON_REQUESTS = _commands(Commands, Commands)
_ON_THREADS = _commands(remote.RemoteWakeups, Wakeups, "threads.")


class Message(BaseModel):
    command: str
    args: Args


@cache
def _arguments_of(method: Callable[..., Any]) -> type[BaseModel]:
    _, *parameters = inspect.signature(method).parameters.values()
    fields: Args = {p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters}
    return create_model(method.__name__, **fields)


def _carry_out(signoff: Signoff, me: Person, message: Message) -> tuple[str | None, Any]:
    """Returns what the command has raised for its caller to catch, if anything, and its result."""
    target: object = Commands(signoff, me)
    if method := _ON_THREADS.get(message.command):
        target = Wakeups(signoff.db, signoff.clock, calls.conversations_of(me))
    elif (method := _ON_REQUESTS.get(message.command)) is None:
        raise Invalid("The Signoff server is older than this project's library. Upgrade the server.")
    try:
        json.dumps(message.args, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        raise Invalid("The command holds text that is not Unicode, or a number that is not finite.") from None
    try:
        return None, method(target, **dict(_arguments_of(method).model_validate(message.args)))
    except MustAsk:
        return "must_ask", None
    except Outdated as outdated:
        return "outdated", _anonymous(outdated.rival)
    except OverflowError:
        raise Invalid(reasons.Why.number_too_large(what="The command")) from None
    except ValidationError as error:
        first = error.errors()[0]
        raise Invalid.about(
            ".".join(map(str, first["loc"])) or "a name", reasons.of_pydantic(first)
        ) from None


@router.post(remote.PATH)
async def command(signoff: Deployment, caller: Calling, message: Message, http: HttpRequest) -> Response:
    check_may_call(caller.person)
    try:
        if message.command in ("open", "open_plan"):  # a call that is already open goes on
            await admit(signoff, caller, "http")
        raised, result = await in_thread(_carry_out, signoff, caller.person, message)
    except SignoffError as error:
        # The header tells the refusal of one command from that of the project's token, or a proxy's.
        (reply := refusal(http, error)).headers["x-signoff-command"] = "refused"
        return reply
    terms = {
        "now": signoff.clock().timestamp(),
        "lease": signoff.settings.lease,
        "in_order": signoff.policy.in_order,
        "inbox": f"{signoff.settings.public_url.rstrip('/')}/inbox",
    }
    return Response(
        remote.as_json({"raised": raised, "result": result, **terms}), media_type="application/json"
    )
