"""What all alerts share: the false alarm budget, and a link to the evidence."""

from collections.abc import Iterable
from urllib.parse import urlencode

from app.schema.date_range import DateRange
from app.services.monitoring.schemas import AlertKind, LinkedAlert, MonitoringAlert

# The probability that a report on a stable portfolio raises an alert of each kind. They sum to 1%.
FALSE_ALARM_RATES: frozendict[AlertKind, float] = frozendict(
    {"drift": 0.002, "ranking": 0.001, "calibration": 0.003, "vintage": 0.004}
)
_SECTION_IDS = frozendict(
    {"drift": "drift", "ranking": "performance", "calibration": "performance", "vintage": "vintages"}
)


def add_evidence_links(
    alerts: Iterable[MonitoringAlert], product: str, period: DateRange, **parameters: object
) -> list[LinkedAlert]:
    """Link each alert to its section of the console's monitoring page, with the query `parameters`."""
    query = urlencode({"product": product, **period.model_dump(exclude_none=True), **parameters})
    return [
        {**alert, "evidence": f"/console/monitoring?{query}#{_SECTION_IDS[alert['kind']]}"}
        for alert in alerts
    ]
