"""Recording one `alert.raised` event for each episode of an alert."""

from app.clock import get_current_time
from app.errors import LendscoreError, Unavailable
from app.logs import log_failure
from app.services.context import Context
from app.services.monitoring.report import build_monitoring_report
from app.services.monitoring.schemas import LinkedAlert
from app.services.registry.deployments import find_deployment
from app.storage import alert_episodes, events, registry

MAX_GAP_DAYS = 7  # an alert that returns sooner continues its episode, so a value near its limit is one event


def _build_episode_key(alert: LinkedAlert, version: int) -> str:
    """A cohort's loans do not depend on the live version."""
    subject = alert.get("cohort") or f"{version}:{alert['field'] or ''}"
    return f"{alert['kind']}:{subject}"


def _record_product_alerts(context: Context, product: str) -> None:
    report = build_monitoring_report(context, product)
    alerts = {_build_episode_key(alert, report["version"]): alert for alert in report["alerts"]}
    today = get_current_time().date().toordinal()
    with context.database.write() as connection:
        first_days = alert_episodes.update_episodes(connection, product, list(alerts), today, MAX_GAP_DAYS)
        for key, alert in alerts.items():
            data: events.AlertRaised = {
                "kind": alert["kind"],
                "field": alert["field"],
                "model_version": report["version"],
                "evidence": alert["evidence"],
            }
            if "cohort" in alert:
                data["cohort"] = alert["cohort"]
            events.record_event(
                connection, "alert.raised", product, data, deduplication_key=f"{key}:{first_days[key]}"
            )


def record_alert_events(context: Context) -> None:
    """Check each live product's default report. Concurrent workers record each event once."""
    with context.database.read() as connection:
        products = [row.name for row in registry.list_products(connection) if find_deployment(row)]
    for product in products:
        try:
            _record_product_alerts(context, product)
        except Unavailable:
            raise
        except LendscoreError as error:  # one damaged model must not suppress the other products' alerts
            log_failure("alert_check_failed", error, product=product)
