"""A stand-in for the LangGraph server: threads, runs with a task for each call, interrupts and checkpoints.

It is built from the platform's documented behaviour. A task runs again from its start on every resume, a
thread has one run at a time, and a task's result is saved some time after the task returns.
"""

from dataclasses import dataclass, field
from functools import partial

from signoff.core.opening import Submission
from signoff.core.request import OPEN, Origin, digest
from signoff.core.tools import reread
from signoff.errors import Conflict, Unavailable
from signoff.server.reconcile import ThreadView
from tests.simulator.company import TOOLS


@dataclass
class Thread:
    id: str
    calls: dict  # by task: the tool's name and its arguments
    results: dict = field(default_factory=dict)
    interrupts: dict = field(default_factory=dict)
    tasks: list = field(default_factory=list)  # the actors of its last run

    @property
    def busy(self):
        return any(not (task.dead or task.stopped) for task in self.tasks)

    @property
    def unanswered(self):
        return [task for task in self.calls if task not in self.results]


class Server:
    def __init__(self, simulation, shared):
        self._simulation, self._scheduler, self.shared, self.threads = (
            simulation,
            simulation.scheduler,
            shared,
            {},
        )

    def run(self, thread, *, fork=False):
        """A fork replays every call from the checkpoint before it, beside the thread's own runs."""
        process = self._simulation.any_process()
        tasks = [
            self._scheduler.spawn(
                f"{task}{' fork' * fork}", partial(self._task, process, thread, task, fork), process
            )
            for task in (thread.calls if fork else thread.unanswered)
        ]
        if not fork:
            thread.tasks = tasks

    def _task(self, process, thread, task, fork):
        try:
            request = self._gate(process, thread, task)
        except Unavailable:
            return
        self._scheduler.pause("checkpoint")
        if fork:
            return
        if request.status in OPEN:
            value = {"type": "tool_approval", "request_id": request.id, "revision": request.review.revision}
            thread.interrupts[task] = value
        else:
            thread.results[task] = request.status
            thread.interrupts.pop(task, None)

    def _gate(self, process, thread, task):
        """The steps that the gate takes. A request that is still open comes back where it would interrupt."""
        (name, args), executor, drive = thread.calls[task], process.signoff.executor, self._scheduler.drive
        spec, job = TOOLS[name], process.job(digest(task))
        origin = Origin(conversation=thread.id, turn="1", place=task, call_id=task, wake="agent")
        if request := executor.look(job):
            request = process.signoff.ledger.refresh(request)
        else:
            submit = partial(Submission, job.request_id, "ann", origin=origin)
            request = drive(executor.open(job, partial(spec.read, args), submit))
        request, _ = drive(executor.start(job, request, partial(reread, spec)))
        return process.run(request) if job.holds(request) else request

    # What the waker calls

    def view(self, wakeup):
        self._scheduler.pause("view the thread")
        thread = self.threads[wakeup.id]
        unfinished = any(task not in thread.interrupts for task in thread.unanswered)
        found = ThreadView(
            "busy" if thread.busy else "failed" if unfinished else "idle",
            interrupts=dict(thread.interrupts),
            tasks=thread.unanswered,
            unfinished=unfinished,
            messages=[{"type": "ai"}],
        )
        self._scheduler.pause("viewed")
        return found

    def wake(self, wakeup, view, interrupt_ids):
        self._scheduler.pause("wake the thread")
        if (thread := self.threads[wakeup.id]).busy:
            raise Conflict("The thread is busy.")
        self.run(thread)
