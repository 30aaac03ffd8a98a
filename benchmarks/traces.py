"""What tracing adds to one approved call: with no SDK, and with one that exports in batches."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from statistics import median
from typing import Any
from unittest.mock import patch

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from benchmarks import peer
from benchmarks.measure import report, scratch
from benchmarks.production import production
from signoff import traces


class _Counter(SpanExporter):
    exported = 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.exported += sum(span.name.startswith("signoff.") for span in spans)
        return SpanExportResult.SUCCESS


async def compare(rounds: int) -> None:
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(counter := _Counter()))
    nothing: dict[str, Any] = dict.fromkeys(("under", "running"), lambda given: nullcontext())
    sides: dict[str, Any] = {
        "removed": patch.multiple(traces, follow=lambda change, began: None, **nothing),
        "no SDK": nullcontext(),
        "SDK": patch.object(trace, "get_tracer_provider", lambda: provider),
    }
    times: dict[str, list[float]] = {name: [] for name in sides}
    async with production(peer.previewed(peer.pay)) as path:
        for number in range(rounds):
            for name in sorted(sides, reverse=number % 2 == 1):
                with sides[name]:
                    times[name].append(1000 * (await path.cycle())[0])
    provider.shutdown()
    assert counter.exported == 3 * rounds
    for name in ("no SDK", "SDK"):
        report(f"Traces, {name}: time", "ms", signoff=median(times[name]), removed=median(times["removed"]))


def main(scale: float = 1) -> None:
    with scratch():
        asyncio.run(compare(max(2, int(300 * scale))))
