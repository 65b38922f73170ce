"""Each webhook's delivery state as Prometheus gauges."""

from prometheus_client.core import GaugeMetricFamily

from app.services.context import Context
from app.storage import webhooks


def build_webhook_gauges(context: Context) -> list[GaugeMetricFamily]:
    failures = GaugeMetricFamily(
        "lendscore_webhook_failures", "Consecutive failed delivery attempts.", labels=("webhook",)
    )
    pending_events = GaugeMetricFamily(
        "lendscore_webhook_pending_events", "Events not yet delivered.", labels=("webhook",)
    )
    with context.database.read() as connection:
        for row, pending_count in webhooks.list_webhooks(connection):
            failures.add_metric((row.id,), row.failure_count)
            pending_events.add_metric((row.id,), pending_count)
    return [failures, pending_events]
