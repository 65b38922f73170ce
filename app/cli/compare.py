"""`lendscore compare` and `lendscore shadow`: comparing a candidate with the live model."""

from typing import Annotated

import typer

from app.cli.common import JsonOption, ProductOption, open_cli_context
from app.cli.output import format_percent, print_json, print_note, print_table
from app.cli.policy import DateOption, print_backtest
lazy from app.schema.date_range import DateRange
lazy from app.schema.validation import validate_model
lazy from app.services.evaluation.gates import assess_candidate, resolve_candidate_version
lazy from app.services.evaluation.schemas import GateAssessment
lazy from app.services.evaluation.shadow import compare_on_decision_log

CandidateOption = Annotated[
    int | None, typer.Option("--version", metavar="N", help="A model version. Default: the latest champion.")
]


def print_assessment(assessment: GateAssessment) -> None:
    if assessment["comparison"]:
        print(assessment["comparison"]["text"])
    if rates := assessment["approval_rate"]:
        sample = (
            f"the latest {rates['applications']:,} applications"
            if rates["applications"]
            else "its held-out loans"
        )
        live_text = (
            "" if rates["live"] is None else f"; the live model approves {format_percent(rates['live'])}"
        )
        print(f"It would approve {format_percent(rates['candidate'])} of {sample}{live_text}.")
    for warning in assessment["warnings"]:
        print_note(warning)
    if assessment["passed"]:
        print("It passes the gates.")
    else:
        print_table(
            ("Gate failed", "Why"),
            ((failure["code"], failure["detail"]) for failure in assessment["refusals"]),
        )


def compare_candidate(
    product: ProductOption, version: CandidateOption = None, as_json: JsonOption = False
) -> None:
    """Run the promotion gates on a version. The exit status is 1 if any gate fails."""
    context = open_cli_context()
    assessment = assess_candidate(context, product, resolve_candidate_version(context, product, version))
    if as_json:
        print_json(assessment)
    else:
        print(f"Version {assessment['version']} of '{assessment['product']}':")
        print_assessment(assessment)
    raise typer.Exit(0 if assessment["passed"] else 1)


def shadow_candidate(
    product: ProductOption,
    version: CandidateOption = None,
    since: DateOption = None,
    until: DateOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a version over logged applications: agreement, swaps, and AUC on the same outcomes."""
    context = open_cli_context()
    date_range = validate_model(DateRange, {"since": since, "until": until}, "options")
    version = resolve_candidate_version(context, product, version)
    result = compare_on_decision_log(context, product, version, date_range.since, date_range.until)
    if as_json:
        print_json(result)
        return
    print_backtest(result)
    if aucs := result["performance"]:
        print(
            f"On {aucs['loans']:,} mature loans, version {result['version']} has an AUC of "
            f"{aucs['candidate_auc']:.3f} and the PDs given had {aucs['live_auc']:.3f}: "
            f"a difference of {aucs['low']:+.3f} to {aucs['high']:+.3f}."
        )
