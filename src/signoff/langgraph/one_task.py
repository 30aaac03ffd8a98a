"""LangGraph gives all interrupts of a task one id, so only one call of a task can wait."""

from collections.abc import Sequence

from signoff.core.opening import Sibling
from signoff.core.reasons import Why
from signoff.core.request import OPEN, Origin
from signoff.langgraph.position import side_by_side
from signoff.ledger.remote import AnyLedger

ONE_TASK_EACH = (
    "it needs approval, and shares its graph task with another call, so an answer could reach the wrong one. "
    'Give each call its own task with Send("tools", [call]), or use create_agent or build_graph'
)


class OneCallEachTask:
    """For the opening of one call."""

    def __init__(self, ledger: AnyLedger, origin: Origin) -> None:
        self._ledger, self._origin = ledger, origin
        self._earlier_passes: list[str] = []  # the same call, made with other arguments before a resume

    def reason_not_to_ask(self, siblings: Sequence[Sibling]) -> str | None:
        place, call_id = self._origin.place, self._origin.call_id
        if in_task := [self._ledger.find(other.id) for other in siblings if other.place == place]:
            self._earlier_passes += [r.id for r in in_task if r and call_id and r.origin.call_id == call_id]
            return Why.unstable_arguments() if self._earlier_passes else ONE_TASK_EACH
        beside = any(other.status in OPEN and side_by_side(place, other.place) for other in siblings)
        return ONE_TASK_EACH if beside else None

    def cancel_earlier_passes(self) -> None:
        for request_id in self._earlier_passes:
            self._ledger.cancel(request_id, Why.unstable_arguments())
