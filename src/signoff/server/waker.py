"""The waker looks at each thread that is due, and carries out the plan that `reconcile` makes for it.

It is synchronous, never sleeps, and takes the time from the deployment's clock. One round is:

    waker = Waker(signoff, threads)  # one for each process, and a new one after a crash
    for wakeup in waker.due():
        waker.look(wakeup)

`threads` is anything with the protocol `Threads`. The looks of one round may run side by side. Either call
raises `Unavailable` while the database is away. Nothing is left to do once no row has a `wake_at`.

The ledger and the server cannot be read in one transaction. So the thread's version is read before both
views and again after them, and each write checks once more that what it relies on has not changed.

A look writes nothing until the thread is at rest: short waits are kept in memory, and a crash only brings
the next look forward. Where processes share the threads, the one that wakes a thread takes its lease first.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, get_args

from signoff.core.reasons import Why
from signoff.core.request import Request, Status
from signoff.deployment import Signoff
from signoff.errors import Unavailable
from signoff.langgraph import one_by_one
from signoff.ledger.outbox import back_off
from signoff.ledger.wakeups import LEASE_SECONDS, Wakeup
from signoff.server.reconcile import LedgerView, Plan, ThreadView, plan

logger = logging.getLogger(__name__)

BATCH = 4  # on a loaded machine a larger batch shares the CPU until all of it times out, and does so again
_WHILE_BUSY = 0.3  # seconds between looks at a thread that is running
_AFTER_WAKING = 2.0  # seconds for which a woken run is left alone, unless there is more for it to do
_IN_MEMORY = LEASE_SECONDS / 2  # how far the next look may be from the stored one, before that is moved


class Threads(Protocol):
    """What the waker needs of a LangGraph server. If a method raises, the waker backs off and tries again."""

    @property
    def shared(self) -> bool:
        """Whether the wakers of other processes see the same threads."""

    def view(self, wakeup: Wakeup) -> ThreadView: ...

    def wake(self, wakeup: Wakeup, thread: ThreadView, interrupt_ids: Sequence[str]) -> None:
        """Queue a run that re-enters these interrupts, or with none, goes on from the last checkpoint."""


class Waker:
    def __init__(self, signoff: Signoff, threads: Threads) -> None:
        self._signoff, self._threads = signoff, threads
        self._ledger, self._wakeups = signoff.requests, signoff.wakeups
        self._following: dict[str, tuple[float, Wakeup]] = {}  # by thread: when to look next, and its row
        self._woken: dict[str, tuple[float, list[Request]]] = {}  # by thread: until when, and what was open

    def due(self) -> list[Wakeup]:
        """At most `BATCH`, from both ends of the queue.

        The latest, so that a new decision does not wait for a long recovery. The oldest, so that busy
        threads, which are due again and again, starve no other.
        """
        self._notice_changes()
        self._woken = {
            thread_id: woken for thread_id, woken in self._woken.items() if thread_id in self._following
        }
        queue = [(wakeup.wake_at or 0, wakeup) for wakeup in self._wakeups.due(BATCH, [*self._following])]
        queue += [(at, wakeup) for at, wakeup in self._following.values() if at <= self._wakeups.now()]
        found = [wakeup for _, wakeup in sorted(queue, key=lambda entry: entry[0])]
        del found[BATCH // 2 : -BATCH // 2]
        return found

    def _notice_changes(self) -> None:
        stored = self._wakeups.find([*self._following]) if self._following else {}
        for thread_id, (_, ours) in list(self._following.items()):
            row = stored.get(thread_id)
            if row is None or row.wake_at is None or row.lease_until != ours.lease_until:
                del self._following[thread_id]  # another process has been at work on it
            elif not _same_version(row, ours):
                row = replace(row, attempts=ours.attempts, recovering=ours.recovering and row.recovering)
                self._following[thread_id] = row.wake_at or 0, row

    def look(self, wakeup: Wakeup) -> None:
        try:
            waiting = self._ledger.of_conversation(wakeup.id)
            if pause := self._left_to_run(wakeup, waiting):
                return self._look_again(wakeup, pause)
            if (views := self._views(wakeup, waiting)) is None:
                return None  # whoever changed the thread has asked for the next look
            ledger, thread = views
            planned = plan(ledger, thread)
            if (
                planned.action == "wake"
                and self._threads.shared
                and wakeup.lease_until <= self._wakeups.now()
            ):
                if (leased := self._wakeups.lease(wakeup)) is None:
                    return None
                wakeup = leased
            self._carry_out(planned, wakeup, ledger, thread)
        except Unavailable:
            raise
        except Exception as error:
            logger.warning("Thread %s could not be woken (%r), and is tried again.", wakeup.id, error)
            self._back_off(wakeup)

    def _left_to_run(self, wakeup: Wakeup, waiting: list[Request]) -> float:
        """The seconds for which the server need not be asked, since only the woken run has moved requests."""
        until, before = self._woken.get(wakeup.id, (0, []))
        same = _at(before, "pending") == _at(waiting, "pending")
        if same and _at(waiting, "approved") <= _at(before, "approved"):
            return max(0, until - self._wakeups.now())
        self._woken.pop(wakeup.id, None)
        return 0

    def _views(self, wakeup: Wakeup, waiting: list[Request]) -> tuple[LedgerView, ThreadView] | None:
        """Both as they were at one moment. None if the ledger changed while the server was read."""
        thread = self._threads.view(wakeup)
        # A thread that is gone stays gone for the requests that it had, so no later change matters.
        if thread.gone or thread.status == "busy":
            return LedgerView(waiting), thread
        frozen = {r.id for r in waiting if r.status == "approved" and self._ledger.obstacle(r)}
        places = None
        if self._signoff.people.login == "project" and thread.unfinished:
            places = [r.origin.place for r in self._ledger.of_conversation(wakeup.id, get_args(Status))]
        row = self._wakeups.find([wakeup.id]).get(wakeup.id)
        if row is None or not _same_version(row, wakeup):
            return None
        return LedgerView(waiting, frozen, wakeup.attempts, places), thread

    def _carry_out(self, planned: Plan, wakeup: Wakeup, ledger: LedgerView, thread: ThreadView) -> None:
        for request in planned.orphans:
            self._ledger.cancel(request.id, self._why_orphaned(request, thread), seen=request)
        if thread.status in ("idle", "failed") and not thread.showing:
            one_by_one.dismiss_host(self._ledger, ledger.waiting)
        after = replace(wakeup, recovering=False)
        match planned.action:
            case "wait":
                self._look_again(wakeup, _WHILE_BUSY)
            case "cancel":
                self._look_again(after, _WHILE_BUSY)
            case "wake":
                self._threads.wake(wakeup, thread, planned.interrupts)
                if not wakeup.attempts:  # the first run nearly always does it all
                    self._woken[wakeup.id] = self._wakeups.now() + _AFTER_WAKING, ledger.waiting
                self._back_off(after)
            case "back off":
                logger.warning(
                    "Thread %s waits, as its graph, %s, is not served.", wakeup.id, wakeup.graph_id
                )
                self._back_off(wakeup)
            case "finish" if self._wakeups.finish(wakeup, gone=thread.gone):
                self._following.pop(wakeup.id, None)
            case "finish":
                self._look_again(replace(after, attempts=0), _WHILE_BUSY)

    def _why_orphaned(self, request: Request, thread: ThreadView) -> str:
        if thread.gone:
            return Why.thread_lost() if thread.status == "lost" else Why.thread_deleted()
        call_id = request.origin.call_id
        answer = next((m for m in reversed(thread.messages) if m.get("tool_call_id") == call_id), {})
        if call_id and answer.get("status") == "error" and self._signoff.tools.best_guess(request) is None:
            return Why.tool_gone(tool=request.call.name)
        return Why.thread_moved_on()

    def _back_off(self, wakeup: Wakeup) -> None:
        attempts = wakeup.attempts + 1
        self._look_again(replace(wakeup, attempts=attempts), back_off(attempts, first=0.25, longest=30))

    def _look_again(self, wakeup: Wakeup, pause: float) -> None:
        at = self._wakeups.now() + pause
        self._following[wakeup.id] = at, wakeup
        # Left in the past, the stored time would show as lag, and the lease would run out.
        if at > (wakeup.wake_at or 0) + _IN_MEMORY and self._wakeups.postpone(wakeup, at):
            del self._following[wakeup.id]


def _at(requests: list[Request], status: Status) -> set[tuple[str, int]]:
    return {(request.id, request.review.revision) for request in requests if request.status == status}


def _same_version(row: Wakeup, seen: Wakeup) -> bool:
    return (row.touched_at, row.wake_at) == (seen.touched_at, seen.wake_at)
