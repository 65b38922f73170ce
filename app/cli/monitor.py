"""`lendscore outcomes`, `lendscore monitor` and `lendscore vintages`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli.common import JsonOption, ProductOption, VersionOption, get_actor, open_cli_context
from app.cli.data_options import DataFileArgument, Options, add_read_options
from app.cli.monitoring_tables import print_alerts, print_report_body, print_vintages
from app.cli.output import format_percent, print_json, print_note
from app.cli.policy import DateOption
lazy from app.console.monthly_pack import render_monthly_pack
lazy from app.schema.date_range import DateRange
lazy from app.schema.spec import parse_read_options
lazy from app.schema.validation import validate_model
lazy from app.services.monitoring.report import build_monitoring_report
lazy from app.services.monitoring.schemas import MonitoringPeriod
lazy from app.services.monitoring.vintages import build_vintage_report
lazy from app.services.outcomes.recording import record_outcome_file
lazy from app.services.output_files import open_output_file

_MAX_IDS_SHOWN = 20
_NOT_RECORDED_REASONS: dict[Literal["unknown", "dated_before_decision"], str] = {
    "unknown": "the product has no decision on them",
    "dated_before_decision": "they are dated before their decision",
}


def _format_ids(ids: list[str]) -> str:
    return ", ".join(ids[:_MAX_IDS_SHOWN]) + (
        " ... (--json lists them all)" if len(ids) > _MAX_IDS_SHOWN else ""
    )


@add_read_options
def import_outcomes(
    file: DataFileArgument,
    product: ProductOption,
    options: Options,
    restore: Annotated[
        bool,
        typer.Option("--restore", help="Also apply reports that were corrected since they were recorded."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Record outcomes from a file: application_id, and bad or days_past_due, with as_of if not final."""
    result = record_outcome_file(
        open_cli_context(), product, file, parse_read_options(options), get_actor(), restore
    )
    for note in result["notes"]:
        print_note(note)
    if as_json:
        print_json(result)
    else:
        print(
            f"{result['recorded']:,} new, {result['updated']:,} updated, {result['unchanged']:,} unchanged."
        )
        for change in result["status_changes"][:_MAX_IDS_SHOWN]:
            print(f"{change['application_id']}: {change['previous_status']} -> {change['status']}")
    for ids, title in (
        (result["outdated"], "Corrected since"),
        (result["rejected"], "Rejected, yet granted"),
    ):
        if ids:
            print_note(f"{title}: {_format_ids(ids)}")
    for kind, reason in _NOT_RECORDED_REASONS.items():
        if ids := result[kind]:
            print_note(f"{len(ids):,} not recorded, because {reason}: {_format_ids(ids)}")
    raise typer.Exit(1 if any(result[kind] for kind in _NOT_RECORDED_REASONS) else 0)


def monitor_product(
    product: ProductOption,
    since: DateOption = None,
    until: DateOption = None,
    version: VersionOption = None,
    by: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Repeat the report for each segment.")
    ] = None,
    bins: Annotated[bool, typer.Option("--bins", help="Print the bad rate in each field's bins.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Also write the monthly pack, as one printable file."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Report volume, drift, rules, overrides and performance, by default for the last 30 days."""
    options = {"since": since, "until": until, "version": version, "by": by}
    context, period = open_cli_context(), validate_model(MonitoringPeriod, options, "options")
    report = build_monitoring_report(context, product, period)
    if out:
        with open_output_file(out, "--out") as stream:
            stream.write(render_monthly_pack(context, report, period).encode())
        print_note(f"Wrote the monthly pack to {out}.")
    if as_json:
        print_json(report)
        return
    heading = f"'{report['product']}', version {report['version']}, {report['since']} to {report['until']}"
    print(f"{heading}: {report['status'].replace('_', ' ')}.")
    if report["decisions"]:
        print(f"{report['decisions']:,} decisions, {format_percent(report['approval_rate'])} approved.")
    if (training_rate := report["training_approval_rate"]) is not None:
        print(
            f"The default cut-off, without segments or rules, would approve {format_percent(training_rate)} "
            "of the training sample."
        )
    outcome_period = report["outcome_period"]
    print(
        f"Outcomes cover loans decided from {outcome_period['since'] or 'the start'} to {outcome_period['until']}."
    )
    print_report_body(report, bins)
    for segment in report.get("segments", ()):
        approvals = f", {format_percent(segment['approval_rate'])} approved" if segment["decisions"] else ""
        print(f"\n== {report['by']}: {segment['segment']}. {segment['decisions']:,} decisions{approvals}.")
        print_report_body(segment, bins)


def show_vintages(
    product: ProductOption, since: DateOption = None, until: DateOption = None, as_json: JsonOption = False
) -> None:
    """Show each month's loans with their cumulative arrears by months on book."""
    period = validate_model(DateRange, {"since": since, "until": until}, "options")
    report = build_vintage_report(open_cli_context(), product, period)
    if as_json:
        print_json(report)
        return
    print(
        f"'{report['product']}': {sum(cohort['loans'] for cohort in report['cohorts']):,} loans with an outcome."
    )
    print_alerts(report["alerts"])
    print_vintages(report["cohorts"], "ever_30")
    print_vintages(report["cohorts"], "ever_90")
    if not any(cohort["points"] for cohort in report["cohorts"]):
        print_note(
            "No cohort has a curve yet. Record days_past_due with as_of each month: lendscore outcomes FILE."
        )
