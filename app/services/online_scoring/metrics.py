"""Prometheus metrics of a server process. Labels never contain caller input."""

import collections
import os
from collections.abc import Iterable
from functools import cache
from operator import attrgetter

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess

from app.storage.decision_writer.writer import DecisionRow

MULTIPROCESS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_get_labels = attrgetter("product", "decision")


class ServerMetrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._decision_counter = Counter(
            "lendscore_decisions", "Decisions committed.", ["product", "decision"], registry=registry
        )
        self._get_decision_counter = cache(self._decision_counter.labels)
        self._error_counter = Counter("lendscore_errors", "Error responses.", ["code"], registry=registry)
        self._batch_durations = Histogram(
            "lendscore_group_seconds",
            "Time to score and commit one batch of applications.",
            buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2),
            registry=registry,
        )

    def count_decisions(self, rows: Iterable[DecisionRow]) -> None:
        for labels, count in collections.Counter(map(_get_labels, rows)).items():
            self._get_decision_counter(*labels).inc(count)

    def count_error(self, code: str) -> None:
        self._error_counter.labels(code).inc()

    def observe_batch_duration(self, seconds: float) -> None:
        self._batch_durations.observe(seconds)

    def render_exposition(self) -> bytes:
        """Render the Prometheus text format, summed over the server's processes if there are several."""
        registry = self._registry
        if MULTIPROCESS_DIRECTORY_VARIABLE in os.environ:
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
