"""The points card, and the statistics of the regression behind it."""

from dataclasses import dataclass
from itertools import groupby

from app.reports.formatting import format_bin_name
from app.reports.report_data import ModelEvaluation, ReportData
from app.reports.scorecard import ScorecardRow, build_scorecard_rows

_MAX_BIN_NAME_LENGTH = 1500


@dataclass(frozen=True)
class ScorecardView:
    evaluation: ModelEvaluation
    base_points: str
    fields: list[tuple[str, list[ScorecardRow]]]  # each field's title and bins
    max_points: float  # in absolute value
    has_truncated_bins: bool
    absent_titles: list[str]
    wrong_sign_titles: list[str]


def build_scorecard_view(run: ReportData) -> ScorecardView | None:
    logit = run.find_evaluation("logit")
    if logit is None:
        return None
    base, *rows = build_scorecard_rows(logit.model, run.scale)
    card_names = {row.field for row in rows}
    wrong_sign = {step["term"] for step in logit.details["steps"] if step["action"] == "drop for its sign"}
    wrong_sign -= {term["term"] for term in logit.details["terms"]}
    return ScorecardView(
        evaluation=logit,
        base_points=base.points,
        fields=[
            (
                run.get_field_title(name),
                [row._replace(bin=format_bin_name(row.bin, _MAX_BIN_NAME_LENGTH)) for row in bins],
            )
            for name, bins in groupby(rows, lambda row: row.field)
        ],
        max_points=max((abs(float(row.points)) for row in rows), default=0),
        has_truncated_bins=any(len(row.bin) > _MAX_BIN_NAME_LENGTH for row in rows),
        absent_titles=[
            run.get_field_title(table["field"]) for table in run.binning if table["field"] not in card_names
        ],
        wrong_sign_titles=sorted(map(run.get_field_title, wrong_sign)),
    )
