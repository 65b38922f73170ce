"""Show, set, restore and backtest a product's policy: its cut-off, rules and reason wording."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from app.cli.approvals import submit_cli_change
from app.cli.common import JsonOption, ProductOption, VersionOption, open_cli_context, read_toml
from app.cli.data_options import Options, add_read_options
from app.cli.output import format_percent, print_json, print_note, print_table
lazy from app.schema.spec import parse_read_options
lazy from app.schema.validation import validate_model
lazy from app.services.approvals.kinds import PolicyChange
lazy from app.services.evaluation.backtest import compute_backtest
lazy from app.services.evaluation.schemas import BacktestRequest, BacktestResult, PolicyChangeResult
lazy from app.services.output_files import open_output_file
lazy from app.services.registry import policies, policy_history

DateOption = Annotated[
    datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="A day, in UTC.")
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Save even if the approval rate moves too far; requires --reason.")
]
ReasonOption = Annotated[str, typer.Option(help="The reason for --force; recorded in the audit trail.")]


def show_policy(
    product: ProductOption,
    version: Annotated[int | None, typer.Option(metavar="N", help="An earlier policy version.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Print the live policy as TOML, to edit and pass to `policy set`."""
    policy = policies.get_policy(open_cli_context(), product, version)
    if as_json:
        print_json(policy)
    else:
        print_note(
            f"Policy version {policy['version']}, set by {policy['created_by']} at {policy['created_at']}."
        )
        print(policy["toml"].rstrip("\n"))


def set_live_policy(
    file: Annotated[Path, typer.Argument(help="The policy, as TOML.")],
    product: ProductOption,
    force: ForceOption = False,
    reason: ReasonOption = "",
    as_json: JsonOption = False,
) -> None:
    """Check a policy against the live model, and make it live as a new version."""
    change = PolicyChange(product=product, toml=read_toml(file), force_reason=reason if force else None)
    _print_policy_change(submit_cli_change(open_cli_context(), change, as_json), as_json)


def roll_back_policy(
    product: ProductOption,
    version: Annotated[int, typer.Option(metavar="N", help="The policy version to restore.")],
    force: ForceOption = False,
    reason: ReasonOption = "",
    as_json: JsonOption = False,
) -> None:
    """Save an earlier policy as a new version, through the same checks as `policy set`."""
    context = open_cli_context()
    toml = policies.get_policy(context, product, version)["toml"]
    change = PolicyChange(
        product=product, toml=toml, force_reason=reason if force else None, restored_version=version
    )
    _print_policy_change(submit_cli_change(context, change, as_json), as_json)


def _print_policy_change(policy: PolicyChangeResult, as_json: bool) -> None:
    if as_json:
        print_json(policy)
    else:
        print(f"Policy version {policy['version']} is live. Its cut-off is {policy['cutoff']}.")


def print_history(product: ProductOption, as_json: JsonOption = False) -> None:
    """List the policy versions, newest first."""
    history = policy_history.list_policy_versions(open_cli_context(), product)
    if as_json:
        print_json(history)
        return
    print_table(
        ("Version", "Set at", "Set by", ""),
        (
            (
                row["version"],
                row["created_at"],
                row["created_by"],
                "live" if row["live"] else "challenger" * ("challenger" in row),
            )
            for row in history["policies"]
        ),
    )


def print_diff(
    product: ProductOption,
    base: Annotated[int, typer.Option(metavar="N", help="The policy version to compare from.")],
    version: Annotated[int | None, typer.Option(metavar="N", help="Default: the live policy.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Print the differences between two policy versions."""
    result = policy_history.compare_policy_versions(open_cli_context(), product, base, version)
    if as_json:
        print_json(result)
    elif result["diff"]:
        print(f"--- version {base}", f"+++ version {result['version']}", *result["diff"], sep="\n")
    else:
        print(f"Versions {base} and {result['version']} have the same text.")


def print_cutoffs(product: ProductOption, version: VersionOption = None, as_json: JsonOption = False) -> None:
    """Print the approval rate, bad rate and profit at each cut-off, on out-of-sample loans."""
    table = policies.get_cutoff_table(open_cli_context(), product, version)
    if as_json:
        print_json(table)
        return
    rows, live_cutoff = table["cutoffs"], table["cutoff"]
    best_cutoff = table["most_profitable"]
    segments, tags = table.get("segments", []), defaultdict[int, list[str]](list)
    tags[live_cutoff].append("live")
    tags[best_cutoff].append("most profitable")
    for number, segment in enumerate(segments, 1):
        tags[segment["cutoff"]].append(f"segment {number}")
    typical_cutoffs = [row["cutoff"] for row in rows if 0.02 < row["approval_rate"] < 0.995]
    shown_cutoffs = {*typical_cutoffs[:: 1 + len(typical_cutoffs) // 30], *tags}
    print_table(
        ("Cut-off", "Approved", "Bad among them", "Profit per applicant", ""),
        (
            (
                cutoff,
                format_percent(row["approval_rate"]),
                format_percent(row["bad_rate"]),
                f"{row['profit']:.3f}",
                ", ".join(tags[cutoff]),
            )
            for row in rows
            if (cutoff := row["cutoff"]) in shown_cutoffs
        ),
    )
    print_note(f"A good loan earns 1 and a bad one loses {table['loss_to_gain']:g}.")
    if segments:
        print_note(
            "Each row applies one cut-off to every loan, without segments or rules. "
            "For the whole policy, run `policy backtest --holdout`."
        )


def _print_hits(result: BacktestResult) -> None:
    marks = {"fired": "", "never_fired": "never fired", "not_evaluated": "not evaluated"}
    rows: list[tuple[str, int, int | None, str]] = [
        (f"Rule {rule['code']}", rule["hits"], rule["unknown"], marks[rule["status"]])
        for rule in result["rules"]
    ]
    for label, table in (("Segment", result["segments"]), ("Terms", result["terms_rows"])):
        rows += (
            (
                f"{label} {row['index'] + 1}: {row['when'] or 'otherwise'}",
                row["hits"],
                None,
                marks[row["status"]],
            )
            for row in table
        )
    if rows:
        print()
        print_table(("Proposed policy", "Hits", "Unknown", ""), rows)
    offers = result["offers"]
    if offers["was"] or offers["would_be"]:
        previous_text = "" if offers["was"] is None else f"was {offers['was']:,}, "
        print(f"Counter-offers: {previous_text}would be {offers['would_be']:,}.")
    if result["terms_changes"]:
        print(f"{result['terms_changes']:,} applications would get other terms.")


def print_backtest(result: BacktestResult) -> None:
    print_table(
        ("Was", "Would be", "Applications", "Known good", "Known bad", "Bad rate"),
        (
            (
                group["was"],
                group["would_be"],
                group["applications"],
                group["good"],
                group["bad"],
                format_percent(group["bad_rate"]),
            )
            for group in result["groups"]
        ),
    )
    rates = result["approval_rate"]
    print(f"\n{result['swaps']:,} of {result['applications']:,} applications would change.")
    if result["applications"]:
        print(
            f"Approval rate: was {format_percent(rates['was'])}, would be {format_percent(rates['would_be'])}."
        )
        _print_hits(result)
    for group in result["groups"]:
        if group["examples"]:
            print_note(
                f"{group['was']} -> {group['would_be']}, for example: {', '.join(group['examples'][:5])}"
            )
    for note in result["notes"]:
        print_note(note)


@add_read_options
def backtest_policy(
    product: ProductOption,
    options: Options,
    file: Annotated[Path | None, typer.Argument(help="A proposed policy; default: the live one.")] = None,
    version: VersionOption = None,
    data: Annotated[
        Path | None, typer.Option(help="Use this file's applications instead of the log.")
    ] = None,
    holdout: Annotated[
        bool, typer.Option("--holdout", help="Use the model's hold-out loans instead of the log.")
    ] = False,
    logged: Annotated[
        bool, typer.Option("--logged", help="Compare with the logged decisions instead of the live policy.")
    ] = False,
    since: DateOption = None,
    until: DateOption = None,
    today: Annotated[
        datetime | None,
        typer.Option(
            formats=["%Y-%m-%d"],
            metavar="YYYY-MM-DD",
            help="With --data: the date that expressions read as today; default: the UTC date.",
        ),
    ] = None,
    swaps: Annotated[
        Path | None, typer.Option(help="Write every application that would change to this CSV.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the decisions that a proposed policy or model version would swap, and their outcomes."""
    request_fields = {
        "policy": file and read_toml(file),
        "version": version,
        "source": "holdout" if holdout else "log",
        "baseline": "logged" if logged else "live",
        "since": since,
        "until": until,
        "today": today,
    }
    context, proposal = open_cli_context(), validate_model(BacktestRequest, request_fields, "options")
    with open_output_file(swaps, "--swaps", file, data) if swaps else nullcontext() as swaps_output:
        result = compute_backtest(context, product, proposal, data, parse_read_options(options), swaps_output)
    if as_json:
        print_json(result)
    else:
        print_backtest(result)


COMMANDS: dict[str, Callable[..., None]] = {
    "show": show_policy,
    "set": set_live_policy,
    "history": print_history,
    "diff": print_diff,
    "rollback": roll_back_policy,
    "cutoffs": print_cutoffs,
    "backtest": backtest_policy,
}
