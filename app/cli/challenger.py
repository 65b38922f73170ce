"""Send a share of live applications to another model or policy, and compare it with the live one."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from app.cli.approvals import submit_cli_change
from app.cli.common import JsonOption, ProductOption, VersionOption, get_actor, open_cli_context, read_toml
from app.cli.output import print_json, print_note, print_table
lazy from app.reports.formatting import format_decimal, format_percent
lazy from app.schema.validation import validate_model
lazy from app.services.approvals.kinds import ChallengerChange
lazy from app.services.challenger.comparison import build_challenge_report
lazy from app.services.challenger.lifecycle import stop_challenge
lazy from app.services.challenger.schemas import Challenge, ChallengeRequest, MetricComparison


def _describe_challenge(challenge: Challenge) -> str:
    challenger, champion = (
        f"model {arm['model_version']} with policy {arm['policy_version']}"
        for arm in (challenge["challenger"], challenge["champion"])
    )
    status = (
        "running" if challenge["running"] else f"ended {challenge['ended_at']}: {challenge['end_reason']}"
    )
    return (
        f"Challenge {challenge['id']} of '{challenge['product']}' ({status}): {100 * challenge['share']:g}% "
        f"of applicants to {challenger}, against {champion}."
    )


def start_challenger(
    product: ProductOption,
    share: Annotated[float, typer.Option(help="The share of applicants that it decides, at most 0.5.")],
    version: VersionOption = None,
    policy: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the live policy.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Start even if a gate fails; requires --reason.")
    ] = False,
    reason: Annotated[str, typer.Option(help="The reason for --force; recorded in the audit trail.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Start a challenger, if it passes the gates: another model version, another policy, or both."""
    values = {"version": version, "policy": policy and read_toml(policy), "share": share}
    request = validate_model(ChallengeRequest, values, "challenger")
    change = ChallengerChange(product=product, request=request, force_reason=reason if force else None)
    challenge = submit_cli_change(open_cli_context(), change, as_json)
    if as_json:
        print_json(challenge)
        return
    print(_describe_challenge(challenge))
    for warning in challenge["warnings"]:
        print_note(warning)


def _format_metric(metric: MetricComparison) -> list[str]:
    def format_value(value: float | None) -> str:
        return format_decimal(value) if metric["metric"] == "profit" else format_percent(value, 2)

    return [
        metric["label"],
        *(
            f"{format_value(arm['value'])} of {arm['observed']:,}" * bool(arm["observed"])
            for arm in (metric["champion"], metric["challenger"])
        ),
        format_value(metric["difference"]),
        "" if metric["low"] is None else f"{format_value(metric['low'])} to {format_value(metric['high'])}",
        metric["finding"].replace("_", " "),
    ]


def show_challenger(
    product: ProductOption,
    challenge_id: Annotated[
        int | None, typer.Option("--id", metavar="N", help="Default: the latest.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare the challenger with the champion."""
    report = build_challenge_report(open_cli_context(), product, challenge_id)
    if as_json:
        print_json(report)
        return
    comparison = report["comparison"]
    print(_describe_challenge(report), comparison["summary"], "", sep="\n")
    header = ("Metric", "Champion", "Challenger", "Difference", "Interval", "Finding")
    print_table(header, map(_format_metric, comparison["metrics"]))
    print("", *comparison["notes"], sep="\n")


def stop_challenger(product: ProductOption, as_json: JsonOption = False) -> None:
    """Return every applicant to the champion. The comparison remains, and follows later outcomes."""
    challenge = stop_challenge(open_cli_context(), product, get_actor())
    if as_json:
        print_json(challenge)
    else:
        print(_describe_challenge(challenge))


COMMANDS: dict[str, Callable[..., None]] = {
    "start": start_challenger,
    "show": show_challenger,
    "stop": stop_challenger,
}
