"""The monthly pack: a product's monitoring, challenger and fairness reports as one printable HTML file."""

import base64
import hashlib

from markupsafe import Markup

from app.clock import format_timestamp, get_current_time
from app.console import charts
from app.console.assets import load_asset
from app.console.rendering import render_html
from app.services.challenger.comparison import build_challenge_report
from app.services.challenger.lifecycle import list_challenges
from app.services.challenger.schemas import ChallengeReport
from app.services.context import Context
from app.services.fairness.report import build_fairness_report
from app.services.fairness.schemas import FairnessPeriod
from app.services.identifiers import DEMO_PRODUCT
from app.services.monitoring.report import get_segment_fields
from app.services.monitoring.schemas import MonitoringPeriod, MonitoringReport

_STYLESHEETS = ("charts.css", "console.css", "monthly_pack.css")


def _build_latest_challenge_report(context: Context, product: str, until: str) -> ChallengeReport | None:
    """Report on the last challenge that started by `until`, even if it ended: its loans keep maturing."""
    for challenge in list_challenges(context, product):
        if challenge["started_at"][:10] <= until:
            return build_challenge_report(context, product, challenge["id"])
    return None


def render_monthly_pack(context: Context, report: MonitoringReport, period: MonitoringPeriod) -> str:
    """Render `report`, which was built for `period`, with the other reports of that period."""
    product, version = report["product"], report["version"]
    fairness_period = FairnessPeriod.model_validate(report, extra="ignore")
    styles = b"".join(load_asset(name)[0] for name in _STYLESHEETS)
    return render_html(
        "monthly_pack",
        report=report,
        fairness=build_fairness_report(context, product, fairness_period),
        challenge=_build_latest_challenge_report(context, product, report["until"]),
        has_all_versions=period.version is None,
        segment_label=get_segment_fields(context, product, version).get(report.get("by", "")),
        is_simulated=product == DEMO_PRODUCT,
        generated_at=format_timestamp(get_current_time()),
        charts=charts,
        styles=Markup(styles.decode()),
        styles_digest=Markup(base64.b64encode(hashlib.sha256(styles).digest()).decode()),
    )
