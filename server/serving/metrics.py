"""What Prometheus is told. Lemonade appends the labels model_name, checkpoint, type, device and recipe."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ...engine.protocol import DiskTraffic, DraftSource, Finish, Load, Ready, Step

WAIT_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
TOKEN_BUCKETS = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064, 0.125, 0.25, 0.5, 1, 2.5, 10)
REFUSALS = ("400", "401", "403", "413", "429", "503")


class Speed:
    """Tokens a second, over the recent steps that had any."""

    WINDOW = 30.0

    def __init__(self) -> None:
        self._steps: deque[tuple[float, int, float]] = deque()

    def add(self, tokens: int, seconds: float) -> None:
        if tokens:
            self._steps.append((time.monotonic(), tokens, seconds))
            self._forget()

    def value(self) -> float:
        self._forget()
        seconds = sum(seconds for _, _, seconds in self._steps)
        return sum(tokens for _, tokens, _ in self._steps) / seconds if seconds else 0.0

    def _forget(self) -> None:
        while self._steps and self._steps[0][0] < time.monotonic() - self.WINDOW:
            self._steps.popleft()


class LoadGauges(Collector):
    """Read at a scrape, so that a step pays nothing for them."""

    def __init__(self) -> None:
        self.load = Load()
        self.running = 0
        self.waiting = 0
        self.pages = 0

    def collect(self) -> Iterator[GaugeMetricFamily]:
        used = self.load.pages_used / max(self.pages, 1)
        gauges = [
            ("samebit_requests_running", "Sequences in the running batch.", self.running),
            (
                "samebit_requests_waiting",
                "Sequences that wait for a place in the batch or for pages.",
                self.waiting,
            ),
            ("samebit_kv_cache_usage_ratio", "The share of KV pages that running sequences hold.", used),
            ("samebit_kv_pages", "KV pages in the pool.", self.pages),
            ("samebit_kv_pages_used", "KV pages that running sequences hold.", self.load.pages_used),
            ("samebit_kv_pages_cached", "KV pages that only the prefix cache holds.", self.load.pages_cached),
            ("samebit_state_checkpoints", "State checkpoints in the prefix cache.", self.load.checkpoints),
            # The names that Kubernetes' inference gateway reads by default.
            ("vllm:num_requests_running", "The same as samebit_requests_running.", self.running),
            ("vllm:num_requests_waiting", "The same as samebit_requests_waiting.", self.waiting),
            ("vllm:kv_cache_usage_perc", "The same as samebit_kv_cache_usage_ratio.", used),
        ]
        for name, meaning, value in gauges:
            yield GaugeMetricFamily(name, meaning, value)


class ServerMetrics:
    """What belongs to no model, and with it all that `models` collects."""

    def __init__(self, models: Collector, healthy: Callable[[], bool]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.registry.register(models)
        meaning = "Requests that were turned away."
        self.refused = Counter("samebit_requests_refused_total", meaning, ["status"], registry=self.registry)
        for status in REFUSALS:
            self.refused.labels(status)
        Gauge("samebit_healthy", "1 while /health answers 200.", registry=self.registry).set_function(healthy)
        ProcessCollector(registry=self.registry)


class Metrics:
    """One model's."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.restarts = self._counter("engine_restarts", "Engines that died or hung and were replaced.")
        self._requests = self._counter("requests", "Accepted requests that have ended.", "finish")
        self._prompt = self._counter("prompt_tokens", "Prompt tokens that were computed.")
        self._cached = self._counter("cached_tokens", "Prompt tokens that came from the prefix cache.")
        self._encoded = self._counter("images_encoded", "Images, or tiles, that went through the tower.")
        self._disk_tokens = self._counter("disk_cache_tokens", "Cached tokens that were read from disk.")
        self._disk_read = self._counter("disk_cache_read_bytes", "Read from the cache on disk.")
        self._disk_written = self._counter("disk_cache_written_bytes", "Written to the cache on disk.")
        self._disk_faults = self._counter("disk_cache_faults", "Bad files, and failed writes.", "operation")
        self._disk_used = Gauge(
            "samebit_disk_cache_bytes",
            "The size of the cache on disk, for all models.",
            registry=self.registry,
        )
        self._generated = self._counter("generated_tokens", "Tokens that were generated.")
        self._lookups = self._counter("cache_lookups", "Sequences that started.")
        self._hits = self._counter("cache_hits", "Sequences that started from a cached prefix.")
        self._drafted = self._counter("draft_tokens", "Drafted tokens, by place in the draft.", "depth")
        self._accepted = self._counter("draft_accepted_tokens", "Drafted tokens that were right.", "depth")
        self._proposed = self._counter("drafter_tokens", "Drafted tokens, by their drafter.", "drafter")
        self._kept = self._counter("drafter_accepted_tokens", "Those of them that were right.", "drafter")
        self._preemptions = self._counter("preemptions", "Sequences that gave up their pages to others.")
        self._queue = self._histogram("queue", "From arrival to the first step.", WAIT_BUCKETS)
        self._first = self._histogram("first_token", "From arrival to the first token.", WAIT_BUCKETS)
        self._between = self._histogram("inter_token", "Between a sequence's tokens.", TOKEN_BUCKETS)
        self._prompt_speed, self._decode_speed = Speed(), Speed()
        self._gauge("prompt_tokens_per_second", "Recent speed of reading prompts.", self._prompt_speed.value)
        self._gauge("generated_tokens_per_second", "Recent speed of generating.", self._decode_speed.value)
        self._memory = Gauge(
            "samebit_memory_plan_bytes", "The engine's memory plan.", ["part"], registry=self.registry
        )
        self._self_check = Gauge(
            "samebit_self_check", "1 for the start-up check's result.", ["status"], registry=self.registry
        )
        self._gauges = LoadGauges()
        self.registry.register(self._gauges)
        # A series that first appears at 1 shows no increase, so each starts at 0.
        for finish in get_args(Finish):
            self._requests.labels(finish)
        self._count_disk(DiskTraffic())
        for drafter in get_args(DraftSource):
            self._proposed.labels(drafter)
            self._kept.labels(drafter)

    def watch_engine(self, pid: Callable[[], int | None]) -> None:
        ProcessCollector(namespace="samebit_engine", pid=lambda: pid() or "none", registry=self.registry)

    def engine_stopped(self) -> None:
        """Its memory is free."""
        self._gauges.pages = 0
        self.show_load(Load(), 0, 0)
        self._memory.clear()

    def engine_started(self, ready: Ready) -> None:
        self._gauges.pages = ready.pages
        for status in ("passed", "failed", "skipped"):
            self._self_check.labels(status).set(ready.self_check.status == status)
        for part, size in ready.memory.items():
            self._memory.labels(part).set(size)
        for depth in range(1, max(ready.draft_max, ready.copy_max, 1) + 1):
            self._drafted.labels(depth)
            self._accepted.labels(depth)

    def show_load(self, load: Load, running: int, waiting: int) -> None:
        self._gauges.load, self._gauges.running, self._gauges.waiting = load, running, waiting

    def count_step(self, step: Step, seconds: float, preemptions: int) -> None:
        computed = sum(output.computed for output in step.outputs)
        generated = sum(len(output.tokens) for output in step.outputs)
        self._prompt.inc(computed)
        self._generated.inc(generated)
        self._encoded.inc(sum(output.encoded for output in step.outputs))
        self._preemptions.inc(preemptions)
        if step.disk:
            self._count_disk(step.disk)
        self._prompt_speed.add(computed, seconds)
        self._decode_speed.add(generated, seconds)
        drafts = [output for output in step.outputs if output.drafted]
        for drafter in {output.drafter for output in drafts}:
            own = [output for output in drafts if output.drafter == drafter]
            self._proposed.labels(drafter).inc(sum(output.drafted for output in own))
            self._kept.labels(drafter).inc(sum(output.accepted for output in own))
        for depth in count(1):
            if not (drafts := [output for output in drafts if output.drafted >= depth]):
                break
            self._drafted.labels(depth).inc(len(drafts))
            self._accepted.labels(depth).inc(sum(output.accepted >= depth for output in drafts))

    def count_start(self, queued_seconds: float, cached_tokens: int, from_disk: int) -> None:
        self._queue.observe(queued_seconds)
        self._lookups.inc()
        self._hits.inc(cached_tokens > 0)
        self._cached.inc(cached_tokens)
        self._disk_tokens.inc(from_disk)

    def count_wait(self, arrived_at: float, last_token_at: float | None, now: float, tokens: int) -> None:
        """Tokens that come together, as accepted drafts do, share the wait."""
        if last_token_at is None:
            self._first.observe(now - arrived_at)
            return
        for _ in range(tokens):
            self._between.observe((now - last_token_at) / tokens)

    def count_request(self, finish: Finish) -> None:
        self._requests.labels(finish).inc()

    def _count_disk(self, traffic: DiskTraffic) -> None:
        self._disk_read.inc(traffic.read)
        self._disk_written.inc(traffic.written)
        self._disk_faults.labels("read").inc(traffic.read_faults)
        self._disk_faults.labels("write").inc(traffic.write_faults)
        self._disk_used.set(traffic.used)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"samebit_{name}_total", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"samebit_{name}_seconds", meaning, buckets=buckets, registry=self.registry)

    def _gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"samebit_{name}", meaning, registry=self.registry).set_function(read)
