"""Shows the requests of one step one at a time, for clients that can answer only one interrupt.

Every call opens its request as usual, so all can be decided in the inbox. But only one task of the step, the
host, interrupts. It shows its own request, runs its call, and then stays to show each of the others. Those
pause without an interrupt. A finished task's interrupt stays in the thread's state, where a client would
offer it again, so the tasks cannot simply take turns.
"""

import threading
import time
from collections.abc import Collection, Mapping
from typing import Any, get_args

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt
from pydantic import TypeAdapter, ValidationError

from signoff.core import views
from signoff.core.request import Request, Status
from signoff.deployment import Signoff
from signoff.langgraph import private
from signoff.langgraph.waiting import shown_for
from signoff.ledger.remote import AnyLedger

OPTION = "signoff_one_by_one"  # in a run's `configurable`
_SETTLING = 5.0  # seconds that the host gives an approved call to start, or to be asked about again
_BOOLEAN = TypeAdapter(bool)
_choosing = threading.Lock()  # the tasks of a step run in one process


def wanted(signoff: Signoff, config: RunnableConfig) -> bool:
    if signoff.server is None or signoff.remote:  # it is for those who decide by resume
        return False
    try:
        return _BOOLEAN.validate_python(config.get("configurable", {}).get(OPTION))
    except ValidationError:  # left out: a server refuses any other value when it admits the run
        return signoff.settings.one_by_one


def take_place(ledger: AnyLedger, request: Request, config: RunnableConfig) -> None:
    """Returns if this task is to show its pending request. Otherwise it pauses unseen."""
    step = _step(config["configurable"])
    with _choosing:
        host = _host(_of_step(ledger, request.origin.conversation, step))
        if host is None:
            ledger.note(request.id, {"step": step, "hosted": [request.id]})
        elif host.id != request.id:
            if request.origin.details.get("step") != step:
                ledger.note(request.id, {"step": step, "hosted": None})
            raise GraphInterrupt


def show_next(signoff: Signoff, config: RunnableConfig) -> None:
    """Call when a call has its result. The host pauses on the next request, and replays that result later."""
    ledger, configurable = signoff.ledger, config["configurable"]
    deadline = time.monotonic() + _SETTLING
    while True:
        line = _of_step(ledger, str(configurable.get("thread_id")), _step(configurable))
        host = _host(line)
        if host is None or host.origin.place != configurable.get("checkpoint_ns"):
            return
        starting = any(other.status == "approved" and not other.execution.started for other in line)
        if not starting or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    shown = host.origin.details["hosted"] or []
    line.sort(key=lambda other: other.id != shown[-1])  # one that is showing stays
    for other in map(ledger.refresh, line):
        if other.status == "pending":
            if other.id != shown[-1]:
                ledger.note(host.id, {"hosted": [*shown, other.id]})
            value = shown_for(signoff, other)
            # With an id of its own, so that an answer that names an interrupt reaches no other request.
            raise GraphInterrupt([Interrupt(value, other.id, response_schema=views.response_schema(other))])


def unattended(waiting: list[Request], showing: Collection[str | None]) -> list[Request]:
    """For the waker: the open requests that no interrupt shows, and that are not just waiting in line."""
    # A call whose sub-agent waits in line has paused too.
    places = [f"{request.origin.place}|" for request in _in_line(waiting)] if any(showing) else []
    hidden = [request for request in waiting if request.id not in showing]
    return [r for r in hidden if not any(place.startswith(f"{r.origin.place}|") for place in places)]


def dismiss_host(ledger: AnyLedger, waiting: list[Request]) -> None:
    """For the waker, when no interrupt shows a request: the next run must choose another host."""
    for request in _in_line(waiting):
        if host := _host(_of_step(ledger, request.origin.conversation, request.origin.details["step"])):
            ledger.note(host.id, {"hosted": None})


def _in_line(waiting: list[Request]) -> list[Request]:
    return [r for r in waiting if r.status == "pending" and "step" in r.origin.details]


def shown_before(ledger: AnyLedger, request: Request) -> Request | None:
    """The request whose place this one has taken in the client."""
    if "step" not in request.origin.details:
        return None
    host = _host(_of_step(ledger, request.origin.conversation, request.origin.details["step"]))
    shown = (host and host.origin.details["hosted"]) or []
    return ledger.find(shown[-2]) if len(shown) > 1 else None


def _step(configurable: Mapping[str, Any]) -> str:
    return str(configurable.get(private.CHECKPOINT_MAP, {}).get(""))


def _of_step(ledger: AnyLedger, conversation: str, step: str) -> list[Request]:
    found = ledger.of_conversation(conversation, get_args(Status))
    return [request for request in found if request.origin.details.get("step") == step]


def _host(line: list[Request]) -> Request | None:
    return next((request for request in line if request.origin.details.get("hosted")), None)
