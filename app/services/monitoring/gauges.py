"""Each live product's monitoring report as Prometheus gauges. They are the same on every replica."""

import threading
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, get_args

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from app.errors import LendscoreError, Unavailable
from app.services.context import Context
from app.services.events.gauges import build_webhook_gauges
from app.services.monitoring.report import build_monitoring_report
from app.services.monitoring.schemas import MonitoringReport, MonitoringStatus
from app.services.registry.deployments import find_deployment
from app.storage import registry

# A result is cached for this multiple of its time over the budget, which bounds the CPU cost of scraping.
_CACHE_DURATION_FACTOR = 30
_UNCACHED_BUDGET_SECONDS = 0.25
_GAUGES = {
    "monitoring_up": ("1 if the report could be built.", ()),
    "monitoring_status": ("1 for the report's status.", ("status",)),
    "monitoring_alerts": ("The number of active alerts.", ()),
    "live_version": ("The live model's version.", ()),
    "recent_decisions": ("Decisions in the last 30 days.", ()),
    "approval_rate": ("The share of recent decisions approved automatically.", ()),
    "score_psi": ("The score's PSI against the training sample.", ()),
    "field_psi": ("A field's PSI against the training sample.", ("field",)),
    "field_alert": ("1 if a field's drift is significant.", ("field",)),
    "field_missing_rate": ("The share of applications without the field.", ("field",)),
    "field_unseen_rate": ("The share with a level that training never saw.", ("field",)),
    "reason_share": ("The share of referrals and rejections with this first reason.", ("code",)),
    "group_approval_ratio": ("A protected group's approval rate over the highest.", ("field", "group")),
    "mature_loans": ("Loans whose outcome window has passed.", ()),
    "auc": ("The AUC on mature loans.", ()),
    "predicted_bad_rate": ("The mean PD of mature loans.", ()),
    "observed_bad_rate": ("The bad rate of mature loans.", ()),
}


def _iter_samples(report: MonitoringReport) -> Iterator[tuple[str, tuple[str, ...], float | None]]:
    for status in get_args(MonitoringStatus):
        yield "monitoring_status", (status,), report["status"] == status
    yield "monitoring_alerts", (), len(report["alerts"])
    yield "live_version", (), report["version"]
    yield "recent_decisions", (), report["decisions"]
    yield "approval_rate", (), report["approval_rate"]
    yield "score_psi", (), report["score_psi"]
    for field in report["fields"]:
        labels = (field["field"],)
        yield "field_psi", labels, field["psi"]
        yield "field_alert", labels, field["alert"]
        yield "field_missing_rate", labels, field["missing"]
        yield "field_unseen_rate", labels, field["unseen"]
    for reason in report["reasons"]:
        yield "reason_share", (reason["code"],), reason["share"]
    for protected_field in report["groups"]:
        for group in protected_field["groups"]:
            yield "group_approval_ratio", (protected_field["field"], group["group"]), group["ratio"]
    yield "mature_loans", (), report["outcomes"]["mature"]
    if performance := report["performance"]:
        yield "auc", (), performance["auc"]
        yield "predicted_bad_rate", (), performance["predicted"]
        yield "observed_bad_rate", (), performance["observed"]


def _render_exposition(context: Context) -> bytes:
    with context.database.read() as connection:
        products = [row.name for row in registry.list_products(connection) if find_deployment(row)]
    samples = []
    for product in products:
        try:
            product_samples = [
                ("monitoring_up", (), 1),
                *_iter_samples(build_monitoring_report(context, product)),
            ]
        except LendscoreError:
            product_samples = [("monitoring_up", (), 0)]
        samples += [
            (name, (product, *labels), value) for name, labels, value in product_samples if value is not None
        ]
    families = {
        name: GaugeMetricFamily(f"lendscore_{name}", help_text, labels=("product", *labels))
        for name, (help_text, labels) in _GAUGES.items()
    }
    for name, labels, value in samples:
        families[name].add_metric(labels, float(value))
    return generate_latest(_StaticCollector([*families.values(), *build_webhook_gauges(context)]))


class _StaticCollector(NamedTuple):
    families: list[GaugeMetricFamily]

    def collect(self) -> list[GaugeMetricFamily]:
        return self.families


class MonitoringGauges:
    def __init__(self, context: Context) -> None:
        self._context, self._lock = context, threading.Lock()
        self._exposition, self._expires_at = b"", 0.0

    def render_exposition(self) -> bytes:
        """Return no gauges while the database is unavailable, so that process metrics can still be scraped."""
        with self._lock:
            if (started_at := time.monotonic()) >= self._expires_at:
                try:
                    self._exposition = _render_exposition(self._context)
                except Unavailable:
                    return b""
                self._expires_at = started_at + _CACHE_DURATION_FACTOR * max(
                    0, time.monotonic() - started_at - _UNCACHED_BUDGET_SECONDS
                )
            return self._exposition


@lru_cache(maxsize=1)
def get_gauges(context: Context) -> MonitoringGauges:
    return MonitoringGauges(context)
