"""A stand-in for an OpenTelemetry collector. It takes OTLP over HTTP, as the SDK's own exporter sends it."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_hex
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.harness import until


class Span(NamedTuple):
    name: str
    trace_id: str
    id: str
    parent: str
    attributes: dict


class Caller:
    """A span in another program, which has a trace of its own."""

    def __init__(self):
        self.trace_id, self.id = token_hex(16), token_hex(8)
        self.headers = {"traceparent": f"00-{self.trace_id}-{self.id}-01"}


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.spans, self.url = [], f"http://127.0.0.1:{self.server_port}/v1/traces"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)

    def handle_error(self, *args):
        """A server that is killed hangs up."""

    def named(self, name, trace_id):
        return [span for span in self.spans if span.trace_id == trace_id and span.name.startswith(name)]

    def story(self, trace_id, length):
        """Signoff's spans in this trace, once there are this many."""
        until(lambda: len(self.named("signoff.", trace_id)) >= length, what=f"{length} spans")
        return [
            (span.name.removeprefix("signoff."), span.attributes["signoff.status"])
            for span in self.named("signoff.", trace_id)
        ]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
        for scope in (scope for resource in sent.resource_spans for scope in resource.scope_spans):
            for span in scope.spans:
                ids = (one.hex() for one in (span.trace_id, span.span_id, span.parent_span_id))
                attributes = {one.key: one.value.string_value for one in span.attributes}
                self.server.spans.append(Span(span.name, *ids, attributes))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass
