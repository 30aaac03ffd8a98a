"""The gate: a graph's way in. It finds or opens a call's request, pauses while that waits, and has it run.

LangGraph runs a task again from its start on every resume, so a call comes through here several times. Each
time it finds its request in the ledger, and goes on from where that stands.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import set_config_context
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.prebuilt import ToolRuntime

from signoff import entry, traces
from signoff.core import secrets
from signoff.core.execution import Claim, Outcome
from signoff.core.limits import check_limits
from signoff.core.opening import Submission, Waiting
from signoff.core.reasons import Why
from signoff.core.request import OPEN, Args, Call, Origin, Reading, Request, digest, same
from signoff.core.tools import Submitter, in_a_preview, reread
from signoff.deployment import Signoff
from signoff.errors import Invalid, SignoffError, Unavailable
from signoff.executor import Job, Ran, Steps, adrive, drive, enclosing
from signoff.langgraph import first_run, in_order, one_by_one, private, results, waiting, wiring
from signoff.langgraph.abandoned import SUPERSEDED, cancel_inside, supersede
from signoff.langgraph.arguments import plain
from signoff.langgraph.one_task import ONE_TASK_EACH, OneCallEachTask
from signoff.langgraph.position import Position, locate
from signoff.langgraph.spec import ToolSpec
from signoff.ledger.remote import Away, Look
from signoff.ledger.world import World

logger = logging.getLogger(__name__)

RUNTIME = "signoff_runtime"  # an argument through which a gated tool asks ToolNode for the graph's state


class Postponed(Unavailable, GraphBubbleUp):
    """Ends the run, to go on later. An error handler would make a tool message of it, and lose the call."""


class Gate:
    ends_its_task = True  # the call's result is what its graph task was started for

    def __init__(
        self, signoff: Signoff, spec: ToolSpec, input: Any, config: RunnableConfig, state: Any
    ) -> None:
        self._signoff, self._ledger, self._spec, self._config = (
            signoff,
            signoff.requests,
            spec.within(signoff),
            config,
        )
        is_call = isinstance(input, dict) and input.get("type") == "tool_call" and "args" in input
        self._tool_call: Args | None = input if is_call else None
        given = input["args"] if is_call else input
        if not isinstance(given, dict):
            given = dict(zip(spec.signature.schema.get("properties", ()), [given], strict=False))
        self._injected = {key: value for key, value in given.items() if key in spec.signature.injected}
        self._args = {k: v for k, v in given.items() if k not in self._injected and k != RUNTIME}
        self._runtime = next((value for value in given.values() if isinstance(value, ToolRuntime)), None)
        self._state = self._runtime.state if self._runtime else state
        self._task = str(config.get("configurable", {}).get("checkpoint_ns", ""))
        self.job = Job("")
        self._heard: list[str] = []  # digests of the answers that this pass of the task has taken
        self._passes = in_order.Passes.of(config)
        self._look: World | Look  # the ledger, as this pass of the task found it
        self.given_up: Future[Any] = Future()  # gets the call's result if it outlasts its time limit

    def through(self, run: Callable[[Any, RunnableConfig], Any]) -> Any:
        def work(input: Any) -> Any:
            with entry.inside(self._signoff):
                return run(input, self._config)

        with self._attending():
            return drive(self._steps(work))

    async def athrough(self, run: Callable[[Any, RunnableConfig], Awaitable[Any]]) -> Any:
        async def work(input: Any) -> Any:
            with entry.inside(self._signoff), private.blocking_allowed():
                return await run(input, self._config)

        with self._attending():
            return await adrive(self._steps(work))

    @contextmanager
    def _attending(self) -> Iterator[None]:
        try:
            with self._signoff.executor.busy(self.job), traces.under(first_run.trace_of(self._config)):
                yield
        except Unavailable as error:
            raise Postponed(str(error)) from None

    def _steps(self, work: Callable[[Any], Any]) -> Steps[Any]:
        name, call_id = self._spec.name, (self._tool_call or {}).get("id")
        try:
            check_limits(self._args)
            position = locate(name, self._identifying_args(), call_id, self._state, self._config)
            if in_a_preview():  # each reading must look afresh, where a replay would get a stored result
                position = replace(position, request_id=uuid4().hex)
            elif step := next((outer for outer in enclosing() if outer.step), None):
                # All steps of a plan share one task, and none may get the stored result of another's call.
                position = replace(position, request_id=digest(step.id, position.request_id))
        except Invalid as error:
            return self._refusal(error)
        with self._passes.passing(position.slot, self.given_up.done):
            return (yield from self._pass(position, work))

    def _refusal(self, error: Invalid) -> Any:
        name = self._spec.name
        return results.reply(name, (self._tool_call or {}).get("id"), f"{name} was not run. {error}")

    def _pass(self, position: Position, work: Callable[[Any], Any]) -> Steps[Any]:
        try:
            request, new = yield from self._find_or_open(position)
        except Invalid as error:
            return self._refusal(error)
        except Away:
            wiring.strand(self._signoff, position, self._config)
            raise
        while request.status in OPEN:
            if self.job.holds(request):
                return (yield from self._run(request, work))
            if request.status == "pending":
                request = self._wait(request, position, new)
                continue
            for earlier_id in filter(None, (request.origin.after, *request.review.follows)):
                earlier = self._ledger.find(earlier_id)
                if earlier and earlier.origin.slot in [slot for _, slot in position.earlier]:
                    yield from self._wait_for_call(
                        earlier.origin.slot, partial(self._ledger.find, earlier_id)
                    )
            request, obstacle = yield from self._start(request, work)
            if obstacle:
                self._wait_approved(request, position, f"It is approved, and waits. {obstacle}")
        return results.replay(request, self._task)

    def _start(self, request: Request, work: Callable[[Any], Any]) -> Steps[tuple[Request, str | None]]:
        return self._signoff.executor.start(self.job, request, self._reread)

    def _wait_for_call(self, slot: str, find: Callable[[], Request | None]) -> Steps[None]:
        return self._passes.wait_for(slot, find, self.job, self._signoff.settings.lease)

    # Open

    def _in_order(self, position: Position) -> Steps[tuple[str | None, str | None]]:
        """The request that must be done before this call starts, and why this one is cancelled, if it is."""
        if not (self._signoff.in_order and (before := in_order.call_before(position, self._runtime))):
            return None, None
        tool, slot = before
        find = partial(self._ledger.in_slot, position.thread_id or "", slot)
        yield from self._wait_for_call(slot, find)  # first, since this call's preview may need its effect
        if (earlier := find()) and earlier.status in (*OPEN, "done"):
            return earlier.id, None
        return None, Why.earlier_call(tool=tool)

    def _identifying_args(self) -> Args:
        """Code may pass a `SecretStr`, and all of those would look alike."""
        try:
            masked, real = plain(self._args, masks=True), plain(self._args)
        except ValueError:
            return self._args  # refused when its request opens
        if same(masked, real):
            return self._args
        if not same(self._spec.masked(masked), self._spec.masked(real)):
            raise Invalid(
                "A secret was passed for an argument that is not declared as one. Name it in secret=."
            )
        return dict(real)

    def _find_or_open(self, position: Position) -> Steps[tuple[Request, bool]]:
        """Also says whether the request is new."""
        signoff, self.job.request_id = self._signoff, position.request_id
        wiring.wait_for_server(signoff, position)
        self._look = signoff.executor.snapshot(self.job)
        found = self._look.request
        request = found or (yield from self._open(position))
        if position.superseded:
            request = supersede(self._ledger, request)
        if found and request.status in OPEN:
            request = wiring.take_on(signoff, request, position)
            # A person was asked, since format 0001.
            if request.plan or (request.call.tool_id and request.call.args_schema):
                self._restore(self._look.run_config)
        if request.status in OPEN:
            self._remember(request)
        return request, found is None

    def _remember(self, request: Request) -> None:
        self._signoff.tools.remember(request.id, self._spec)

    def _open(self, position: Position) -> Steps[Request]:
        """Raises `Invalid` for a call that goes back to the model."""
        signoff, ledger, spec, config = self._signoff, self._ledger, self._spec, self._config
        requester, thread_id, args = (
            wiring.requester(signoff, position),
            position.thread_id or "",
            _as_json(self._args),
        )
        # A sub-agent gets a new message each time, but its calls still follow the one of the user's.
        outer = (one.origin for one in enclosing() if one.origin.conversation == thread_id)
        turn = next((origin.turn for origin in outer), position.turn)
        after, cancelled = yield from self._in_order(position)
        origin = Origin(
            conversation=thread_id,
            # A summary may have replaced the user's message. That starts no turn, so the last one goes on.
            turn=turn or ledger.last_turn(thread_id) or "summary",
            place=position.task,
            call_id=position.call_id,
            graph=position.graph_id or "",
            slot=position.slot,
            after=after,
            leads=signoff.in_order and not position.is_last,
            run=wiring.run_of(signoff, config),
            wake=position.graph_id if signoff.server and position.can_pause else None,
        )

        def prepare_to_wait(origin: Origin) -> Waiting:
            _check_it_can_wait(signoff, spec.name, position)
            shown = waiting.first_shown(position.task)
            origin = origin.but(prompt=position.prompt.encode(errors="replace").decode(), details=shown)
            return Waiting(origin, first_run.keep(config, served=origin.wake is not None))

        one_each = OneCallEachTask(ledger, origin)

        def submit(call: Call) -> Submission:
            return Submission(
                position.request_id,
                requester,
                call,
                origin,
                cancelled=SUPERSEDED if position.superseded else cancelled,
                prepare_to_wait=prepare_to_wait,
                reason_not_to_ask=one_each.reason_not_to_ask,
            )

        request = yield from self._submit(args, Submitter(requester, thread_id, origin.graph), submit)
        one_each.cancel_earlier_passes()
        return request

    def _submit(
        self, args: Args, submitter: Submitter, submit: Callable[[Call], Submission]
    ) -> Steps[Request]:
        executor = self._signoff.executor
        return executor.open(self.job, partial(executor.read_new, self._spec, args, submitter), submit)

    def _restore(self, kept: str | None) -> None:
        self._config = config = first_run.restore(kept, self._config)
        runtime = config["configurable"].get(private.RUNTIME)
        for key, value in self._injected.items():
            if runtime and isinstance(value, ToolRuntime):
                as_at_first = {"context": runtime.context, "server_info": runtime.server_info}
                self._injected[key] = replace(value, config=config, **as_at_first)

    # Wait

    def _wait(self, request: Request, position: Position, new: bool) -> Request:
        """Raises LangGraph's interrupt for as long as the request is pending."""
        request, claim = (request, None) if new else self._refresh(request)
        if request.status != "pending":
            return request
        # Elsewhere people decide in that server's inbox, and only a question is answered here.
        served = position.graph_id and self._signoff.server
        if not request.is_question if self._signoff.remote else served:
            if one_by_one.wanted(self._signoff, self._config):
                one_by_one.take_place(self._ledger, request, self._config)
            waiting.for_a_wake_up(self._signoff, request, None, self._heard)
        if refusal := wiring.problem(self._signoff, position):  # the set-up has changed since it opened
            return self._ledger.cancel(request.id, refusal)
        # The facts have just been read, so an approval can start the call in its own transaction.
        usable = claim and claim.reading.call and not self._signoff.executor.stopping
        return waiting.in_process(
            self._signoff, request, position.task, claim if usable else None, self._heard, new=new
        )

    def _wait_approved(self, request: Request, position: Position, why: str) -> NoReturn:
        signoff, heard = self._signoff, self._heard
        served = signoff.remote or (position.graph_id and signoff.server)
        earlier = request.origin.after and self._ledger.find(request.origin.after)
        if earlier and earlier.status in OPEN and not request.review.listed:
            raise GraphInterrupt  # unseen: nobody is asked about this call, and the earlier one is showing
        with nullcontext() if served else waiting.counting_answers(signoff, request, position.task, heard):
            waiting.for_a_wake_up(signoff, request, why, heard)

    def _refresh(self, request: Request) -> tuple[Request, Claim | None]:
        claim = self._signoff.executor.claim(self.job, partial(self._reread, request))
        return self._ledger.refresh(request, claim.reading, self._look), claim

    def _reread(self, request: Request) -> Reading:
        with set_config_context(self._config) as context:  # a preview may read the run's config
            return context.run(reread, self._spec, request)

    # Run

    def _input(self, request: Request) -> Any:
        """The caller's own values wherever the approved ones equal them, since they may be more than JSON."""
        as_json = _as_json(self._args)
        sent = secrets.reveal(request.call).sent.items()
        args = {k: self._args[k] if k in as_json and same(as_json[k], v) else v for k, v in sent}
        args |= self._injected
        return {**self._tool_call, "args": args} if self._tool_call else args

    def _run(self, request: Request, work: Callable[[Any], Any]) -> Steps[Any]:
        signoff, ran, outcome = self._signoff, Ran(), None

        def outcome_of(result: Ran) -> Outcome:
            nonlocal ran, outcome
            if result.error:
                ran, outcome = result, self._outcome_of_error(request, result.error)
            else:
                clean = results.without_secrets(result.output, request.call)
                ran = Ran(results.within(clean, signoff.settings.max_result))
                outcome = self._outcome_of_return(ran.output)
            return outcome

        ended = yield from signoff.executor.run(
            request,
            lambda: work(self._input(request)),
            outcome_of,
            limit=self._spec.options.timeout or signoff.settings.tool_timeout,
            given_up=lambda late: self.given_up.set_result(results.in_words(late)),
        )
        if ran.error is None:
            return results.with_edit_note(ran.output, request)
        if (outcome and outcome.step == "release") or isinstance(ran.error, ParentCommand):
            raise ran.error
        return results.replay(ended, self._task)

    def _outcome_of_return(self, output: Any) -> Outcome:
        return results.of_return(output)

    def _outcome_of_error(self, request: Request, error: BaseException) -> Outcome:
        name, outcome = request.call.name, results.of_error(request, error, self._task)
        if outcome.step == "fail":
            logger.warning("%s failed with %s (request %s).", name, type(error).__name__, request.id)
            if isinstance(error, GraphInterrupt):
                cancel_inside(self._ledger, request, f"{name}, which made this call, cannot wait for it")
        return outcome


def _check_it_can_wait(signoff: Signoff, name: str, position: Position) -> None:
    if problem := wiring.problem(signoff, position):
        raise Invalid(f"It was refused: {problem}.")
    if not position.can_pause and position.graph_id:
        raise Invalid("It needs approval, and a run with no thread cannot wait for that. Run it on a thread.")
    if not position.can_pause:
        raise SignoffError(
            f"{name} needs approval: call it in a graph with a checkpointer and a thread_id. "
            "In a test, signoff.testing can run its body."
        )
    if position.shares_task:
        raise Invalid(f"It was refused: {ONE_TASK_EACH}.")


def _as_json(args: Args) -> Args:
    try:
        return dict(plain(args))
    except ValueError as error:
        raise Invalid(
            f"An argument cannot be written as JSON, so it cannot be put on record: {error}"
        ) from None
