"""The executor: read a call's facts, start it, run it, and finish it. Every way in uses these steps.

A tool runs in one place, `Executor.run`, and only for a request that the ledger has handed back as `running`
under this job's token. The claim is on disk before the effect, and the outcome is stored after it. If the
worker dies in between, its lease lapses and the request becomes `unknown`, or is retried if it is idempotent.

The steps are generators. They yield the seconds to sleep, or the `Run` of a tool, and a driver does that:
`drive` in a thread, `adrive` on an event loop, or the simulator's on its own clock.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar
from uuid import uuid4

from signoff import threads, traces
from signoff.core import execution, review
from signoff.core.change import Change
from signoff.core.execution import Claim, Holder, Outcome, Outdated
from signoff.core.opening import Submission
from signoff.core.reasons import Why
from signoff.core.request import Args, Call, Reading, Request, Status
from signoff.core.tools import Submitter, asked_by, in_a_preview
from signoff.errors import Invalid, NotFound, SignoffError, Unavailable
from signoff.ledger.remote import AnyLedger, Look
from signoff.ledger.world import World

logger = logging.getLogger(__name__)

T = TypeVar("T")
Steps = Generator["float | Run", Any, T]

SLOW_AFTER = 5  # leases, after which a call counts as long-running
_WAITS_LONG = (
    "Request %s waits for request %s of %s, which has the same subject. "
    "If their facts are about different things, say so with gated(subject=...)."
)


@dataclass(frozen=True)
class CurrentCall:
    request_id: str
    idempotency_key: str
    thread_id: str
    requester: str
    approvers: tuple[str, ...]
    facts: Args  # the preview that the approvers saw


_current: ContextVar[CurrentCall] = ContextVar("signoff_call")
_enclosing: ContextVar[tuple[Request, ...]] = ContextVar("signoff_enclosing", default=())


def enclosing() -> tuple[Request, ...]:
    """The requests inside whose calls this code runs, the outermost first."""
    return _enclosing.get()


def _holds_inherited() -> tuple[str, ...]:
    return tuple(request.id for request in enclosing() if request.execution.subjects)


def current_call() -> CurrentCall:
    """Inside a gated tool: the request that it is carrying out."""
    try:
        return _current.get()
    except LookupError:
        raise SignoffError("current_call() works only inside a gated tool while it runs.") from None


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def as_current(call: CurrentCall) -> Iterator[None]:
    with _setting(_current, call):
        yield


@dataclass
class Job:
    """One worker's attempt at one request."""

    request_id: str
    token: str = field(default_factory=lambda: uuid4().hex)
    patience: float = math.inf  # seconds that its caller can wait for the call's subject
    version: int = (
        0  # of the ledger at the last `Executor.look`, so no newer than the facts that are read next
    )
    rival: Holder | None = None  # the call on its subject that was last in its way
    waited: float = 0
    abandoned: bool = False  # its caller has gone, so a call that has no request yet must get none

    def holds(self, request: Request) -> bool:
        return request.status == "running" and execution.holds_claim(request, self.token)


class Describer(Protocol):
    """A tool of the deployment's, as far as a new call needs it. Both methods raise `Invalid`."""

    @property
    def has_preview(self) -> bool: ...

    def outline(self, sent: Args) -> Reading:
        """The call without its facts."""

    def read(self, sent: Args) -> Reading: ...


class Ran(NamedTuple):
    output: Any = None
    error: BaseException | None = None


@dataclass(frozen=True)
class Run:
    """Asks the driver to call `work`, with `heartbeat` going on beside it, and to send back how it `Ran`."""

    request: Request
    work: Callable[[], Any]
    heartbeat: Steps[None] | None  # a plan has no lease: each of its steps does

    @contextmanager
    def context(self) -> Iterator[None]:
        """Tells the tool's code, and the gated calls that it makes, which call they are inside."""
        request = self.request
        approvers, thread = tuple(review.approvers(request)), request.origin.conversation
        call = CurrentCall(request.id, request.id, thread, request.requester, approvers, request.call.facts)
        with as_current(call), _setting(_enclosing, (*enclosing(), request)), traces.running(request):
            yield


class Executor:
    def __init__(self, ledger: AnyLedger) -> None:
        self.ledger = ledger
        self._busy: set[str] = set()  # tokens
        self._changed = threading.Condition()
        self._kept: set[asyncio.Future[Any]] = set()
        self.timer: Callable[[], float] = time.monotonic
        self.stopping = False  # once set, this process starts nothing more

    @property
    def _lease(self) -> float:
        return self.ledger.lease.total_seconds()

    def look(self, job: Job) -> Request | None:
        return self.snapshot(job).request

    def snapshot(self, job: Job) -> World | Look:
        """Notes the ledger's version in the job, which must happen before each reading of the facts."""
        world = self.ledger.look(job.request_id)
        job.version = world.version
        return world

    def claim(self, job: Job, read: Callable[[], Reading]) -> Claim:
        """Read the facts for one try at a start."""
        reading = replace(read(), as_of=job.version)
        if in_a_preview():  # a gated lookup that a preview makes changes nothing
            reading = replace(reading, subjects=())
        return Claim(job.token, reading, _holds_inherited(), self._can_wait(job))

    def _can_wait(self, job: Job) -> bool:
        """A wait that might never end lasts one lease.

        Two outer calls can each hold what the other's inner call needs, and a rival that is to be retried may
        have nobody to resume its thread.
        """
        if job.rival is None:
            return True
        endless = _holds_inherited() or job.rival.status == "approved"
        return job.waited < min(job.patience, self._lease if endless else math.inf)

    def read_new(self, tool: Describer, args: Args, submitter: Submitter, *, record: bool = True) -> Reading:
        """A preview is the tool's own code, so it does not run for a call that is denied whatever it says."""
        ledger = self.ledger
        with asked_by(submitter.requester, submitter.conversation):
            if not tool.has_preview:
                return tool.read(args)
            call = (outline := tool.outline(args)).of
            if ledger.denies_outright(call, submitter):
                return outline
            try:
                return tool.read(args)
            except Invalid as error:
                cause = error.__cause__ or error
                if record:
                    ledger.preview_failed(call.name, submitter.requester, type(cause).__name__)
                if isinstance(cause, Invalid | ValueError) or not ledger.needs_no_facts(call, submitter):
                    raise
                return outline  # a crash blocks no call that is only observed

    def open(
        self, job: Job, read: Callable[[], Reading], submit: Callable[[Call], Submission]
    ) -> Steps[Request]:
        """Open a new call's request. One that needs nobody comes back started."""
        while True:
            claim = self.claim(job, read)
            try:
                return self.ledger.open(submit(claim.reading.of), None if self.stopping else claim)
            except Outdated as outdated:
                if opened_elsewhere := (yield from self._wait_for(job, outdated.rival, None)):
                    return opened_elsewhere
            if job.abandoned:
                raise Unavailable("Its caller left while the call waited for its subject.")

    def start(
        self, job: Job, request: Request, read: Callable[[Request], Reading], *, follow: bool = True
    ) -> Steps[tuple[Request, str | None]]:
        """Start an approved call. With `follow`, wait for the outcome if another worker has started it.

        A request that comes back still approved comes with the reason why it cannot start for now.
        """
        while request.status == "approved" or (
            follow and request.status == "running" and not job.holds(request)
        ):
            self._check_not_stopping()
            if request.status == "running":
                yield from self._sleep(job)
                request = self.ledger.tick_if_due(self.look(job) or request)
                continue
            if request.call.unchecked and all(rule.observed for rule in request.review.verdicts):
                claim = self.claim(job, partial(read, request))  # its preview's crash blocks nothing
            else:
                claim = yield from self._claim_despite_crashes(job, partial(read, request))
            try:
                request = self.ledger.start(request.id, claim)
            except Outdated as outdated:
                request = (yield from self._wait_for(job, outdated.rival, "approved")) or request
                continue
            if request.status == "approved" and (obstacle := self.ledger.obstacle(request)):
                return request, obstacle
            if request.status == "approved" and job.rival and not claim.can_wait:
                return request, Why.subject_unsettled(id=job.rival.id[:8])
        return request, None

    def _claim_despite_crashes(self, job: Job, read: Callable[[], Reading]) -> Steps[Claim]:
        """A preview may crash for a moment only, and giving up on it costs a new approval."""
        until, deadline = job.waited + self._lease / 2, self.timer() + self._lease / 2
        while (claim := self.claim(job, read)).reading.crashed and job.waited < until:
            if self.timer() > deadline:  # the readings themselves took the time, as one that hangs does
                break
            yield from self._sleep(job)
            self._check_not_stopping()
        return claim

    def _wait_for(self, job: Job, rival: Holder | None, status: Status | None) -> Steps[Request | None]:
        """Wait while `rival` runs, and the job's own request keeps its `status`. Returns that request."""
        while True:
            before = job.waited
            yield from self._sleep(job)
            # After an outage, a live worker needs time to renew its lease.
            job.rival = rival = rival and self.ledger.follow(rival, tick=job.waited > self._lease / 2)
            if rival and before < self._lease <= job.waited:
                logger.warning(_WAITS_LONG, job.request_id, rival.id, rival.tool)
            own = self.look(job)
            running = rival and rival.status == "running" and (own.status if own else None) == status
            if not running or not self._can_wait(job) or self.stopping or job.abandoned:
                return own

    def _sleep(self, job: Job) -> Steps[None]:
        seconds = min(0.01 + job.waited / 10, 0.5)
        yield seconds
        job.waited += seconds

    def run(
        self,
        request: Request,
        work: Callable[[], Any],
        outcome_of: Callable[[Ran], Outcome],
        limit: float,
        given_up: Callable[[Request], object],
    ) -> Steps[Request]:
        """Run a started call and store its outcome. After `limit` seconds it is unknown, and `given_up`."""
        ran = yield Run(request, work, self._heartbeat(request, limit, given_up))
        return (yield from self._finish(request, outcome_of(ran)))

    def _heartbeat(
        self, request: Request, limit: float, given_up: Callable[[Request], object]
    ) -> Steps[None]:
        began, token = self.timer(), request.execution.claim or ""
        while (left := began + limit - self.timer()) > 0:
            yield min(self._lease / 4, left)
            if (taken := self.timer() - began) < limit:
                with suppress(Unavailable, NotFound):
                    self.renew(request.id, token, taken, limit)
        given_up((yield from self._finish(request, _overdue(limit))))
        self._free(token)

    def renew(self, request_id: str, token: str, taken: float, limit: float) -> Request:
        """Extend the lease of a call that has run for `taken` seconds, or give it up at its limit."""
        if taken < limit:
            return self.ledger.renew(
                request_id, token, slow=taken > SLOW_AFTER * self._lease, left=limit - taken
            )
        return self.ledger.finish(request_id, token, _overdue(limit))

    def _finish(self, request: Request, outcome: Outcome) -> Steps[Request]:
        token = request.execution.claim or ""
        while True:
            try:
                return self.ledger.finish(request.id, token, outcome)
            except NotFound:  # a restore of the ledger has lost the request, but the call has had its effect
                logger.error(
                    "The ledger has lost request %s of %s while it ran.", request.id, request.call.name
                )
                execution.finish(change := Change.of(request), token, outcome, self.ledger.clock())
                return change.new
            except Unavailable:  # only this worker knows the outcome, so it waits for the database
                yield 0.5

    # Stopping in good order

    def _check_not_stopping(self) -> None:
        if self.stopping:
            raise Unavailable("The server is stopping. The call goes on when it is back.")

    @contextmanager
    def busy(self, job: Job) -> Iterator[None]:
        """From before a start until the outcome is stored."""
        with self._changed:
            self._busy.add(job.token)
        try:
            yield
        finally:
            self._free(job.token)

    def _free(self, token: str) -> None:
        with self._changed:
            self._busy.discard(token)
            self._changed.notify_all()

    def stop(self, grace: float) -> int:
        """Give running calls this many seconds to finish. Returns how many did not."""
        self.stopping = True
        with self._changed:
            self._changed.wait_for(lambda: not self._busy, grace)
            return len(self._busy)

    def keep(self, work: "asyncio.Future[Any]") -> None:
        """An event loop forgets a task that nobody awaits, as a call's is once its run has been cancelled."""

        def forget(done: "asyncio.Future[Any]") -> None:
            self._kept.discard(done)
            if not done.cancelled():
                done.exception()  # or the loop would log it as never retrieved

        self._kept.add(work)
        work.add_done_callback(forget)


def _overdue(limit: float) -> Outcome:
    late = Why.timed_out(seconds=f"{limit:g}")
    return Outcome("lose_track", late, overdue=True)


# The drivers


class _Done(NamedTuple):
    value: Any


def _next(steps: Steps[Any], reply: Ran | None) -> "float | Run | _Done":
    try:
        return steps.send(reply)
    except StopIteration as done:  # which a future cannot carry
        return _Done(done.value)


@contextmanager
def _running(run: Run) -> Iterator[None]:
    ended = threading.Event()

    def beat() -> None:
        for seconds in run.heartbeat or ():
            assert not isinstance(seconds, Run)
            if ended.wait(seconds):
                return

    if run.heartbeat:
        threads.start(beat)  # in another thread, so that a tool that blocks is not taken for dead
    try:
        with run.context():
            yield
    finally:
        ended.set()


def drive(steps: Steps[T]) -> T:
    reply = None
    while not isinstance(step := _next(steps, reply), _Done):
        if not isinstance(step, Run):
            time.sleep(step)
            continue
        try:
            with _running(step):
                reply = Ran(step.work())
        except (Exception, SystemExit) as error:
            reply = Ran(error=error)
    result: T = step.value
    return result


async def adrive(steps: Steps[T]) -> T:
    """The tool is awaited on the event loop. The steps use the ledger, so they run in threads."""
    reply = None
    while not isinstance(step := await threads.in_thread(_next, steps, reply), _Done):
        if not isinstance(step, Run):
            await asyncio.sleep(step)
            continue
        try:
            with _running(step):
                reply = Ran(await step.work())
        except (Exception, SystemExit) as error:
            reply = Ran(error=error)
    result: T = step.value
    return result
