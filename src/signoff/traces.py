"""OpenTelemetry spans, derived from the changes that the ledger commits: a request's judge, wait and run.

A wait can outlast its process, and a run can happen in another. So a request keeps its caller's span, and the
time at which its present wait or run began. Whichever process commits the end of either emits the whole span.
A replay changes nothing, and so emits nothing.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from functools import partial
from typing import Any, Literal

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from signoff import __version__
from signoff.core import reasons
from signoff.core.change import Change
from signoff.core.reasons import Why
from signoff.core.request import Request, Trace, system_clock

logger = logging.getLogger(__name__)

_W3C = TraceContextTextMapPropagator()  # not the global one, whose baggage must not be stored
_running: dict[str | None, Span] = {}  # the run spans of this process's own workers, by their claims


# The caller's trace


def headers(span: Span | None = None) -> dict[str, str]:
    """`traceparent` and `tracestate` for a span, by default the current one. Empty outside a trace."""
    found: dict[str, str] = {}
    _W3C.inject(found, trace.set_span_in_context(span) if span else None)
    return found


def under(given: Mapping[str, Any] | None) -> AbstractContextManager[None]:
    """Continue the trace that these headers name, unless the current span is in it. Bad ones are ignored."""
    if not given or "traceparent" not in given:
        return nullcontext()
    theirs = _span_of({key: given[key] for key in _W3C.fields if isinstance(given.get(key), str)})
    ours = trace.get_current_span().get_span_context().trace_id
    is_other = theirs.get_span_context().trace_id not in (ours, trace.INVALID_TRACE_ID)
    return _current(theirs) if is_other else nullcontext()


def running(request: Request) -> AbstractContextManager[None]:
    """Around a tool's code, so that its own spans nest under the run span."""
    if span := _running.get(request.execution.claim):
        return _current(span)
    return under(request.trace.parent if request.trace else None)


def _span_of(given: Mapping[str, str]) -> Span:
    return trace.get_current_span(_W3C.extract(given))


@contextmanager
def _current(span: Span) -> Iterator[None]:
    """Unlike `trace.use_span`, it never records an exception, whose text may quote an argument."""
    token = context.attach(trace.set_span_in_context(span))
    try:
        yield
    finally:
        context.detach(token)


# Spans from changes


def follow(change: Change, began: datetime) -> Callable[[], None] | None:
    """Note in the request what later spans will need. Call it in the transaction, before the save.

    Returns what emits this change's spans, which is to be called once the transaction has committed.
    """
    old, judge = change.old, None
    if old is None and not change.new.step:
        judge = _join_trace(change, began)
    if (kept := change.new.trace) is None:
        return None
    if moved := _phase(old) != _phase(change.new):
        change.new = change.new.but(trace=kept.but(since=system_clock()))
    return partial(_emit, old, change.new, moved, judge, began)


def _join_trace(change: Change, began: datetime) -> Span | None:
    """If the caller has no trace, the judge span begins one, and is returned. Only its end exports it."""
    judge, parent = None, headers()
    if not parent and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        with _harmless():
            parent = headers(judge := _start("judge", change.new, began))
    for one in (change, *change.steps) if parent else ():
        one.new = one.new.but(trace=Trace(parent=parent, since=began))
    return judge


def _phase(request: Request | None) -> tuple[Literal["wait", "run"], str | None] | None:
    """A call that people have a say in waits until it starts. A plan waits in place of its steps."""
    if request is None:
        return None
    if request.status == "running":
        return "run", request.execution.claim
    may_be_stopped = request.is_yet_to_start and any(one.involves_people for one in request.review.verdicts)
    waits = request.status == "pending" or (may_be_stopped and not request.plan)
    return ("wait", None) if waits and not request.step else None


def _emit(old: Request | None, new: Request, moved: bool, judge: Span | None, began: datetime) -> None:
    with _harmless():
        if old is None and not new.step:
            _end(judge or _start("judge", new, began), new)
        # A worker may also report on a run that another process has already given up.
        if old and (moved or old.status != "running") and (own := _running.pop(old.execution.claim, None)):
            _end(own, new)
        elif old and old.trace and moved and (phase := _phase(old)):
            _end(_start(phase[0], new, old.trace.since), new)
        runs_here = moved and new.status == "running" and new.origin.via != "http"
        if runs_here and (span := _start("run", new, system_clock())).is_recording():
            _running[new.execution.claim] = span


def _start(name: Literal["judge", "wait", "run"], request: Request, at: datetime) -> Span:
    """Only names and ids go into a span: nothing that a model, a tool or a reviewer has written."""
    verdict = request.review.verdicts[0]
    failed = reasons.find(verdict.rule, Why.rule_failed)  # whose cause may quote an argument
    attributes = {
        "gen_ai.tool.name": request.call.name,
        "signoff.request_id": request.id,
        "signoff.agent": request.agent,
        "signoff.via": request.origin.via,
        "signoff.plan_id": request.id if request.plan else request.step and request.step.plan,
        "signoff.undoes": request.origin.undoes,
    }
    if name == "judge" and not request.plan:
        attributes["signoff.effect"] = verdict.effect
        attributes["signoff.rule"] = failed.params["rule"] if failed else verdict.rule
    return trace.get_tracer("signoff", __version__).start_span(
        f"signoff.{name}",
        _W3C.extract(request.trace.parent) if request.trace else Context(),
        attributes={key: str(value) for key, value in attributes.items() if value},
        start_time=int(min(at, system_clock()).timestamp() * 1e9),  # the clock that gave `at` may be ahead
    )


def _end(span: Span, request: Request) -> None:
    span.set_attribute("signoff.status", request.status)
    if request.status in ("failed", "unknown"):
        span.set_status(StatusCode.ERROR)
    span.end()


@contextmanager
def _harmless() -> Iterator[None]:
    """An SDK runs the project's own samplers, processors and exporters."""
    try:
        yield
    except Exception as error:
        logger.warning("A span was lost, because OpenTelemetry raised %r.", error)
