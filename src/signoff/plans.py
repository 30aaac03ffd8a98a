"""Proposes a plan, and hands out its steps in turn. Every way in uses these two.

A way in starts and runs each step that it is handed as it would any call. The ledger, and not this module,
refuses a step that is out of turn, so any number of workers may follow one plan.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from signoff.core import proposals
from signoff.core.opening import Submission
from signoff.core.request import Call, Reading, Request
from signoff.core.tools import Submitter
from signoff.errors import Invalid
from signoff.executor import Describer, Executor
from signoff.ledger.remote import AnyLedger


def propose(
    executor: Executor,
    body: Any,
    tools: Mapping[str, Describer],
    submitter: Submitter,
    submit: Callable[[Call], Submission],
) -> Request:
    """Open a plan of the deployment's own tools. Raises `Invalid`."""
    proposal, first_refusal = proposals.parse(body), True

    def describe(index: int, preview: bool) -> Call:
        nonlocal first_refusal
        step = proposal.steps[index]
        if step.tool == proposals.NAME or (tool := tools.get(step.tool)) is None:
            raise Invalid("there is no such tool for a plan")
        if not preview:
            return tool.outline(step.args).of
        try:
            return executor.read_new(tool, step.args, submitter, record=first_refusal).of
        except Invalid:
            first_refusal = False  # or one plan could put a thousand events on the trail
            raise

    drafts = proposals.read(proposal, describe)
    return executor.ledger.open_plan(submit(proposals.call_of(proposal, drafts)), proposal, drafts)


def turns(ledger: AnyLedger, plan_id: str, read: Callable[[Request], Reading]) -> Iterator[Request]:
    """Each step when its turn has come, until the plan ends or must wait. `read` reads a step's facts.

    A step may take on facts that the plan's own steps have moved. So that this hides no other change, the
    steps that wait are checked whenever the plan goes on or pauses, and before it first touches a subject.
    """
    readings = _check(ledger, ledger.steps(plan_id), read)
    untouched = defaultdict[str, list[str]](list)
    for step_id, reading in readings.items():
        for subject in reading.subjects:
            untouched[subject].append(step_id)
    last = None
    while (step := ledger.next_step(plan_id)) and step.status != "pending":
        if last and last.id == step.id:  # something is in its way
            break
        subjects = readings[step.id].subjects if step.id in readings else ()
        sharing = {other for subject in subjects for other in untouched.pop(subject, ())} - {step.id}
        if last and sharing:
            _check(ledger, [*filter(None, map(ledger.find, sorted(sharing)))], read)
        yield (last := step)
    if last and step:
        _check(ledger, ledger.steps(plan_id), read)


def _check(
    ledger: AnyLedger, steps: Sequence[Request], read: Callable[[Request], Reading]
) -> dict[str, Reading]:
    if not (waiting := [step for step in steps if step.is_yet_to_start]):
        return {}
    version = ledger.look(waiting[0].id).version
    readings = {step.id: replace(read(step), as_of=version) for step in waiting}
    ledger.check(readings)
    return readings
