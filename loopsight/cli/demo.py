"""`demo`: a healthy team and a looping one, sent to a real service through the OpenTelemetry SDK."""

import asyncio
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import structs
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import use_span
from opentelemetry.util.types import AttributeValue

from loopsight.cli.terminal import print_summary
from loopsight.config.settings import Listening, Serving, Settings, UsageError
from loopsight.http.server import started
from loopsight.runtime import console

LAPS = 18
MODEL_SECONDS = 4.0
TOPICS = ("heat pumps", "grid storage", "offshore wind", "rooftop solar", "district heating", "geothermal wells")


class Team:
    """Writes GenAI spans on a clock of its own, so that minutes of work take no time."""

    def __init__(self, service: str, conversation: str, port: int, seconds_ago: float) -> None:
        exporter = OTLPSpanExporter(f"127.0.0.1:{port}", insecure=True)
        self.provider = TracerProvider(resource=Resource({"service.name": service}))
        self.provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self.provider.get_tracer("demo")
        self._conversation = conversation
        self._now = time.time() - seconds_ago
        self._context_tokens = 8000

    @contextmanager
    def span(self, operation: str, name: str, seconds: float, **values: AttributeValue) -> Iterator[None]:
        attributes = {f"gen_ai.{key.replace('__', '.')}": value for key, value in values.items()}
        attributes |= {"gen_ai.operation.name": operation, "gen_ai.conversation.id": self._conversation}
        span = self._tracer.start_span(f"{operation} {name}", attributes=attributes, start_time=int(self._now * 1e9))
        with use_span(span):
            yield
        self._now += seconds
        span.end(int(self._now * 1e9))

    def turn(self, agent: str, to: str, research: str = "") -> None:
        """The agent thinks, perhaps looks something up, and hands off."""
        self._context_tokens += 1500
        usage = {"usage__input_tokens": self._context_tokens, "usage__output_tokens": 600}
        with self.span("invoke_agent", agent, 0.01, agent__name=agent):
            with self.span("chat", "gpt-4o", MODEL_SECONDS, agent__name=agent, request__model="gpt-4o", **usage):
                pass
            if research:
                call = {"tool__call__arguments": json.dumps({"q": research}), "tool__call__result": f"On {research}"}
                with self.span("execute_tool", "search", 0.5, agent__name=agent, tool__name="search", **call):
                    pass
            transfer = {
                "tool__name": f"transfer_to_{to}",
                "transfer__target__name": to,
                "transfer__mode": "pass_control",
            }
            with self.span("execute_tool", f"transfer_to_{to}", 0.01, agent__name=agent, **transfer):
                pass


def send_teams(port: int) -> None:
    healthy = Team("research-team", "market-survey", port, 2 * len(TOPICS) * (MODEL_SECONDS + 0.3))
    with healthy.span("invoke_workflow", "survey", 0):
        for topic in TOPICS:
            healthy.turn("supervisor", "researcher")
            healthy.turn("researcher", "supervisor", research=topic)
    healthy.provider.shutdown()
    looping = Team("coding-team", "fix-flaky-test", port, 3 * LAPS * (MODEL_SECONDS + 0.03))
    with looping.span("invoke_workflow", "fix", 0):
        looping.turn("planner", "coder", research="flaky test in checkout")
        for _ in range(LAPS):
            looping.turn("coder", "reviewer")
            looping.turn("reviewer", "planner")
            looping.turn("planner", "coder")
        # A run that loops does not end, so the alert must not need its root span.
        looping.provider.force_flush()
    looping.provider.shutdown()


async def demo(settings: Settings) -> None:
    # The demo sends nothing anywhere, and its SDK must not be sampled or switched off by the user's own settings.
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    os.environ["no_grpc_proxy"] = "127.0.0.1"  # noqa: SIM112 - gRPC's own spelling
    console.attach(alerts=False)
    free_ports = {"listening": Listening(port=0), "serving": Serving(otlp_grpc_port=0, otlp_http_port=0)}
    print("Two teams go round six times or more. One finds something new on each lap, and one does not.\n")
    async with started(structs.replace(settings, **free_ports), shared=True, resumable=False) as service:
        await asyncio.to_thread(send_teams, service.ports["grpc"])
        service.receiver.flush()
        summary = await service.summary()
        if not summary.steps:
            raise UsageError("the demo's spans did not reach the service over loopback")
        print_summary(summary, trial=False)
