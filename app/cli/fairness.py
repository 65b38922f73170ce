"""`lendscore fairness`."""

from app.cli.common import JsonOption, ProductOption, VersionOption, open_cli_context
from app.cli.output import format_percent, print_json, print_note, print_table
from app.cli.policy import DateOption
lazy from app.schema.validation import validate_model
lazy from app.services.fairness.report import build_fairness_report
lazy from app.services.fairness.schemas import ApprovalRatio, FairnessPeriod


def _format_ratio_cells(ratio: ApprovalRatio | None) -> tuple[str, str, str]:
    if ratio is None:
        return "", "", "withheld"
    text = "" if ratio["ratio"] is None else f"{ratio['ratio']:.2f}"
    if ratio["ratio_low"] is not None:
        text += f" ({ratio['ratio_low']:.2f}-{ratio['ratio_high']:.2f})"
    return format_percent(ratio["approval_rate"]), text, ratio["finding"].replace("_", " ")


def show_fairness(
    product: ProductOption,
    since: DateOption = None,
    until: DateOption = None,
    version: VersionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report approval ratios by protected group, by default for the last 30 days, and proxy fields."""
    period = validate_model(FairnessPeriod, {"since": since, "until": until, "version": version}, "options")
    report = build_fairness_report(open_cli_context(), product, period)
    if as_json:
        print_json(report)
        return
    print(
        f"'{report['product']}', {report['since']} to {report['until']}: {report['decisions']:,} standing decisions."
    )
    if report["groups"]:
        print()
        print_table(
            (
                "Protected field",
                "Group",
                "Applicants",
                "Automatic",
                "Ratio (95%)",
                "",
                "Final",
                "Ratio (95%)",
                "",
            ),
            [
                (
                    *(field["field"], row["group"], row["applicants"]),
                    *_format_ratio_cells(row["automatic"]),
                    *_format_ratio_cells(row["final"]),
                )
                for field in report["groups"]
                for row in field["groups"]
            ],
        )
    print(
        f"\nProxies among the fields of version {report['version']}:{'' if report['proxies'] else ' none found.'}"
    )
    if report["proxies"]:
        print_table(
            ("Scored field", "Protected field", "Group", "Strength (AUC)", "Measured on"),
            [
                (
                    proxy["field"],
                    proxy["protected_field"],
                    proxy["group"],
                    f"{proxy['strength']:.2f}",
                    proxy["basis"],
                )
                for proxy in report["proxies"]
            ],
        )
    if report["likely_proxies"]:
        print()
        print_table(
            ("Likely proxy, by its name", "Holds"),
            [(proxy["field"], proxy["kind"]) for proxy in report["likely_proxies"]],
        )
    for note in report["notes"]:
        print_note(note)
