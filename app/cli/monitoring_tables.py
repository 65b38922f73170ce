"""The parts of a monitoring report as text tables."""

from collections.abc import Sequence
from typing import Literal

from app.cli.output import format_percent, print_note, print_table
lazy from app.services.monitoring.schemas import (
    DriftSummary,
    LinkedAlert,
    LoanPerformance,
    OverrideSummary,
    PdBandPerformance,
    PerformanceReport,
    ReportBody,
    VintageCohort,
)


def _format_metric(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def _print_section(header: tuple[str, ...], rows: list[tuple[object, ...]]) -> None:
    if rows:
        print()
        print_table(header, rows)


def _format_drift_row(name: str, drift: DriftSummary, *rates: float | None) -> tuple[object, ...]:
    metrics = map(_format_metric, (drift["psi"], drift["limit"]))
    return name, *metrics, *map(format_percent, rates), "alert" * drift["alert"]


def _print_population(report: ReportBody) -> None:
    drift_rows = [_format_drift_row("(score)", report["score"], None, None, None)] if report["score"] else []
    drift_rows += [
        _format_drift_row(field["field"], field, field["missing"], field["training_missing"], field["unseen"])
        for field in report["fields"]
    ]
    _print_section(("Field", "PSI", "Limit", "Missing", "In training", "Unseen", ""), drift_rows)
    _print_section(
        ("First reason", "Share"),
        [(reason["text"], format_percent(reason["share"])) for reason in report["reasons"]],
    )
    _print_section(
        ("Protected field", "Group", "Applications", "Approved", "Ratio", ""),
        [
            (
                field["field"],
                group["group"],
                group["applicants"],
                format_percent(group["approval_rate"]),
                _format_metric(group["ratio"]),
                "under four fifths" * group["adverse"],
            )
            for field in report["groups"]
            for group in field["groups"]
        ],
    )


def _format_rate_cells(metrics: LoanPerformance | PdBandPerformance) -> tuple[object, ...]:
    return (
        round(metrics["loans"]),
        format_percent(metrics["predicted"]),
        format_percent(metrics["observed"]),
        _format_metric(metrics["p_value"]),
    )


def _format_performance_row(
    name: str, metrics: LoanPerformance, training_auc: float | None = None
) -> tuple[object, ...]:
    interval = "" if metrics["auc"] is None else f"{metrics['auc_low']:.3f}-{metrics['auc_high']:.3f}"
    return (
        name,
        *_format_rate_cells(metrics),
        _format_metric(metrics["auc"]),
        interval,
        _format_metric(training_auc),
    )


def _print_performance(performance: PerformanceReport) -> None:
    print(f"\nMature loans decided from {performance['since']} to {performance['until']}:")
    columns = ("Loans", "Predicted", "Went bad", "Jeffreys p")
    _print_section(
        ("Decided", *columns, "AUC", "95% interval", "AUC in training"),
        [
            *(_format_performance_row(row["month"], row) for row in performance["by_month"]),
            *(
                _format_performance_row(f"by version {row['version']}", row, row["training_auc"])
                for row in performance["by_version"]
            ),
            _format_performance_row("in all", performance),
        ],
    )
    _print_section(
        ("PD band", *columns),
        [
            (f"{format_percent(band['pd_low'])}-{format_percent(band['pd_high'])}", *_format_rate_cells(band))
            for band in performance["bands"]
        ],
    )


def _format_override_row(name: str, summary: OverrideSummary) -> tuple[object, ...]:
    loans = summary["override_loans"]
    return (
        name,
        *(
            summary["to_approve"],
            summary["to_reject"],
            summary["referrals_approved"],
            summary["referrals_rejected"],
        ),
        *(loans["loans"], loans["ever_30"], loans["mature"]),
        *map(format_percent, (loans["predicted"], loans["observed"])),
    )


def _print_policy(report: ReportBody) -> None:
    _print_section(
        ("Rule", "Action", "Fired", "Share", "Value missing"),
        [
            (
                rule["code"],
                rule["action"] or "removed",
                rule["fired"],
                format_percent(rule["share"]),
                rule["missing"],
            )
            for rule in report["rules"]
        ],
    )
    if "offers" in report:
        print(f"\n{report['offers']['made']:,} of {report['rejected']:,} rejections came with an offer.")
    if officers := report["overrides"]["by_officer"]:
        _print_section(
            (
                *("Officer", "To approve", "To reject", "Referrals approved", "Rejected"),
                *("Override loans", "Ever 30", "Mature", "Predicted", "Went bad"),
            ),
            [
                *(_format_override_row(row["officer"] or "(no review)", row) for row in officers),
                _format_override_row("in all", report["overrides"]),
            ],
        )


def _print_field_bad_rates(report: ReportBody) -> None:
    _print_section(
        ("Field", "Bin", "Loans", "Predicted", "Went bad", "In training"),
        [
            (
                *(field["field"], row["label"], row["loans"]),
                *map(format_percent, (row["predicted"], row["observed"], row["training"])),
            )
            for field in report["field_bad_rates"]
            for row in field["bins"]
            if row["loans"]
        ],
    )


def print_alerts(alerts: Sequence[LinkedAlert]) -> None:
    _print_section(("Alerts",), [(alert["text"],) for alert in alerts])


def print_vintages(cohorts: Sequence[VintageCohort], key: Literal["ever_30", "ever_90"]) -> None:
    """Print one column for each month of the first year on book, and for every third month after it."""
    last_month = max((len(cohort["points"]) for cohort in cohorts), default=0)
    months = [month for month in range(1, last_month + 1) if month <= 12 or month % 3 == 0]
    title = "Ever 30+ days" if key == "ever_30" else "Ever over 90 days"
    rows: list[tuple[object, ...]] = []
    for cohort in cohorts if months else ():
        rates = {
            point["months_on_book"]: format_percent(point[key])
            for point in cohort["points"]
            if not point["sparse"]
        }
        rows.append((cohort["month"], cohort["loans"], *(rates.get(month, "") for month in months)))
    _print_section((title, "Loans", *(f"M{month}" for month in months)), rows)


def print_report_body(report: ReportBody, with_bins: bool) -> None:
    print_alerts(report["alerts"])
    _print_population(report)
    _print_policy(report)
    print_vintages(report["vintages"], "ever_30")
    if report["performance"]:
        _print_performance(report["performance"])
    if with_bins:
        _print_field_bad_rates(report)
    for note in report["notes"]:
        print_note(note)
