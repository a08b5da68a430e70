"""The metrics of a server with many models: each model's own under a `model` label, and their comings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

STATES = ("unloaded", "loading", "loaded", "sleeping", "stalled", "restarting", "failed")
LOAD_BUCKETS = (0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320)


class ResidenceMetrics:
    def __init__(
        self, registry: CollectorRegistry, state: Callable[[], str], waiting: Callable[[], int]
    ) -> None:
        meaning = "From asking for a model to its being ready, with the wait for room."
        self.loads = Histogram("samebit_model_load_seconds", meaning, buckets=LOAD_BUCKETS, registry=registry)
        self.failures = Counter("samebit_model_load_failures_total", "Loads that failed.", registry=registry)
        meaning = "Times that a loaded model gave its memory back."
        self.unloads = Counter("samebit_model_unloads_total", meaning, ["reason"], registry=registry)
        for reason in ("evicted", "idle", "asked"):
            self.unloads.labels(reason)
        states = Gauge("samebit_model_state", "1 for the state that it is in.", ["state"], registry=registry)
        for each in STATES:
            states.labels(each).set_function(lambda each=each: state() == each)  # type: ignore[misc]
        meaning = "Requests that wait for their model to load."
        Gauge("samebit_model_requests_waiting", meaning, registry=registry).set_function(waiting)


class ByModel(Collector):
    """Prometheus takes each family once, so the models' samples are merged."""

    def __init__(self, models: Callable[[], Mapping[str, Collector]]) -> None:
        self._models = models

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for name, collector in self._models().items():
            for family in collector.collect():
                merged = families.setdefault(
                    family.name, Metric(family.name, family.documentation, family.type)
                )
                merged.samples += [
                    sample._replace(labels={"model": name, **sample.labels}) for sample in family.samples
                ]
        yield from families.values()
