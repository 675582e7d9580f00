"""What Prometheus is told. The names that begin with llamacpp: are llama-server's, so that its dashboards work."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily
from starlette.types import Scope

from llama.engine import AsyncEngine
from llama.server.replies import Reply

_WAITS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_GAPS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
_TRAFFIC = {
    "expert_hits": "Experts that ran from a GPU's cache.",
    "expert_misses": "Experts that it lacked.",
    "promoted_bytes": "Weights uploaded into that cache.",
    "streamed_bytes": "Weights uploaded for long prompts.",
    "fetched_bytes": "Missed experts that the GPU read over the link.",
}


@dataclass(eq=False)
class _Traffic:
    """Counters that the engine keeps."""

    engine: Callable[[], AsyncEngine]

    def collect(self) -> Iterator[CounterMetricFamily]:
        for name, count in asdict(self.engine().counters.traffic).items():
            yield CounterMetricFamily(f"llama_{name}", _TRAFFIC[name], count)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, registry=registry)

        self._requests = counter("llama_http_requests", "Requests that passed the guards.", "route", "status")
        self._replies = counter("llama_replies", "Generations, by whether they ran to their end.", "outcome")
        self._read = counter("llamacpp:prompt_tokens", "Tokens of prompts that were computed.")
        self._cached = counter("llama_cached_tokens", "Tokens of prompts that were found in the cache.")
        self._written = counter("llamacpp:tokens_predicted", "Tokens written.")
        self._reading = counter("llamacpp:prompt_seconds", "Time spent on prompts, summed over requests.")
        self._writing = counter("llamacpp:tokens_predicted_seconds", "Time spent writing, summed over requests.")
        self.embedded = counter("llama_embedded_tokens", "Tokens that were embedded or ranked.")
        self._first_token = Histogram(
            "llama_time_to_first_token_seconds", "With the time in the queue.", buckets=_WAITS, registry=registry
        )
        self._per_token = Histogram(
            "llama_time_per_token_seconds", "Each reply's mean.", buckets=_GAPS, registry=registry
        )

    def watch(self, engine: Callable[[], AsyncEngine]) -> None:
        def gauge(name: str, meaning: str, read: Callable[[AsyncEngine], float]) -> None:
            Gauge(f"llamacpp:{name}", meaning, registry=self.registry).set_function(lambda: read(engine()))

        gauge("requests_processing", "Requests that are running.", lambda now: now.counters.running)
        gauge("requests_deferred", "Requests that are waiting.", lambda now: now.counters.waiting)
        gauge("kv_cache_tokens", "Tokens in the context.", lambda now: now.counters.held_tokens)
        gauge("kv_cache_usage_ratio", "Their share of it.", lambda now: now.counters.held_tokens / now.n_ctx)
        self.registry.register(_Traffic(engine))

    def count_request(self, scope: Scope, status: int) -> None:
        """By the route's pattern: clients could make up any number of paths."""
        self._requests.labels(getattr(scope.get("route"), "path", "other"), status).inc()

    def count_reply(self, reply: Reply) -> None:
        self._replies.labels("finished" if reply.request.is_finished else "unfinished").inc()
        if reply.request.started_at is None or (answered_at := reply.request.answered_at) is None:
            return
        usage = reply.usage
        self._read.inc(usage.prompt_tokens - usage.cached_tokens)
        self._cached.inc(usage.cached_tokens)
        self._written.inc(usage.completion_tokens)
        self._reading.inc(reply.prompt_seconds)
        self._writing.inc(reply.writing_seconds)
        self._first_token.observe(answered_at - reply.arrived_at)
        if usage.completion_tokens > 1:
            self._per_token.observe(reply.timings["predicted_per_token_ms"] / 1000)

    def text(self) -> bytes:
        return generate_latest(self.registry)
