"""The chart of what was assumed about rejected applicants, with its bounds."""

from collections.abc import Sequence

from markupsafe import Markup

from app.reports.axes import Axis
from app.reports.charts import Series, render_line_chart
from app.reports.report_data import JsonObject


def draw_reject_bands(bands: Sequence[JsonObject]) -> Markup:
    def get_column(key: str) -> list[float]:
        return [float("nan") if band[key] is None else band[key] for band in bands]

    scores, bounds = get_column("score"), (get_column("lower"), get_column("upper"))
    return render_line_chart(
        "Bad rate by score band",
        [
            Series("All applicants, with bounds", scores, get_column("collapsed"), "dots", "0", *bounds),
            Series("Accepted", scores, get_column("accepted_bad_rate"), colour="good"),
            Series("Assumed for the rejected", scores, get_column("assumed_bad_rate"), "dashed", "bad"),
        ],
        Axis("Score before inference"),
        Axis("Bad rate", 0, percent=True),
    )
