"""`lendscore train` and `lendscore retrain`."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.common import JsonOption, ProductOption, get_actor, open_cli_context
from app.cli.compare import print_assessment
from app.cli.data_options import DataFileArgument, Options, add_data_options, split_spec_option
from app.cli.model_table import print_model_table
from app.cli.output import format_percent, print_json, print_note, print_table, show_progress_bar
lazy from app.services.context import Context
lazy from app.services.jobs.job_queue import check_order
lazy from app.services.training.pipeline import Upload, train_product
lazy from app.services.training.schemas import (
    TrainedModelVersion,
    TrainingOrder,
    TrainingResult,
)
lazy from app.training.schemas import RejectInferenceSummary

FamiliesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--model", metavar="FAMILY", help="logit, lvq, svm, qda, lda, mlp or boost. Repeatable. Default: all."
    ),
]
FamilySettingsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting such as svm.kernel=poly. Repeatable."),
]


@add_data_options
def train_command(
    file: DataFileArgument,
    product: ProductOption,
    options: Options,
    families: FamiliesOption = None,
    settings: FamilySettingsOption = None,
    rejects: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Refused applications, to infer from.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same file and seed give the same models.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Train and compare models on a file of past loans, and store each as a version."""
    spec_toml, overrides = split_spec_option(options)
    order = TrainingOrder(
        product=product,
        spec=spec_toml,
        options=overrides,
        families=tuple(families or ()),
        settings=tuple(settings or ()),
        seed=seed,
    )
    _train_and_print(
        open_cli_context(),
        order,
        Upload(file.name, file),
        Upload(rejects.name, rejects) if rejects else None,
        as_json,
    )


def retrain_command(
    product: ProductOption,
    families: FamiliesOption = None,
    settings: FamilySettingsOption = None,
    logged_rejects: Annotated[
        bool, typer.Option("--logged-rejects", help="Use logged rejections for reject inference.")
    ] = False,
    seed: Annotated[int, typer.Option(help="The same records and seed give the same models.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Train a candidate on the stored loans and the logged ones whose outcomes are mature."""
    order = TrainingOrder(
        product=product,
        families=tuple(families or ()),
        settings=tuple(settings or ()),
        seed=seed,
        logged_rejects=logged_rejects,
    )
    check_order(context := open_cli_context(), order, has_file=False)
    _train_and_print(context, order, None, None, as_json)


def _train_and_print(
    context: Context,
    order: TrainingOrder,
    source: Upload | None,
    rejects: Upload | None,
    as_json: bool,
) -> None:
    with show_progress_bar() as progress:
        result = train_product(context, order, source, rejects, get_actor(), progress)
        progress(1, "Done")
    _print_data_summary(result)
    if as_json:
        print_json(result)
    else:
        _print_result(result)


def _print_data_summary(result: TrainingResult) -> None:
    exclusions = f", {result['left_out']:,} left out" if result["left_out"] else ""
    print_note(f"Read {result['rows']:,} loans: {result['bad']:,} bad, {result['good']:,} good{exclusions}.")
    for note in result["notes"]:
        print_note(note)


def _print_rejects(rejects: RejectInferenceSummary) -> None:
    score_shift = rejects["moved"]
    print(f"\nReject inference on {rejects['rejects']:,} applications. Bad rate of all applicants, by band:")
    print_table(
        ("Accepted", "Rejected", "At least", "Estimate", "At most"),
        (
            (
                f"{band['accepted']:,.0f}",
                f"{band['rejected']:,.0f}",
                *map(format_percent, (band["lower"], band["collapsed"], band["upper"])),
            )
            for band in rejects["bands"]
        ),
    )
    print(
        f"It moved scores by {score_shift['mean_points']:.1f} points on average, "
        f"and {format_percent(score_shift['swapped'])} of decisions."
    )
    for note in rejects["notes"]:
        print_note(note)


def _explain_champion_choice(models: list[TrainedModelVersion], champion_version: int) -> None:
    champion = next(model for model in models if model["version"] == champion_version)
    print("\nReversals: the share of test applicants whose score can move against a field's direction.")
    if len(models) == 1:
        return
    is_constrained = champion.get("keeps_directions") and not all(
        model.get("keeps_directions") for model in models
    )
    qualifier = " among those that never reverse" if is_constrained else ""
    print(
        f"The champion is the simplest family within 0.001 of the best CV AUC{qualifier},\n"
        "so another may have a higher AUC."
    )


def _print_result(result: TrainingResult) -> None:
    champion, product = result["champion"], result["product"]
    print()
    print_model_table(
        [
            {
                **model,
                "champion": model["version"] == champion,
                "status": "live" if model["version"] == result["live"] else "candidate",
            }
            for model in result["models"]
        ]
    )
    _explain_champion_choice(result["models"], champion)
    if result["rejects"]:
        _print_rejects(result["rejects"])
    print(f"\nPDs assume a bad rate of {format_percent(result['bad_rate'])}.")
    if result["protected"]:
        print(f"Protected, so monitored and not scored: {', '.join(result['protected'])}.")
    if result["protected_scored"]:
        print(f"Protected, and scored as asked: {', '.join(result['protected_scored'])}.")
    if result["held_back"]:
        print(f"Version {champion} waits as a candidate: {'; '.join(result['held_back'])}.")
        print_assessment(result["assessment"])
        command = f"lendscore models promote --product {product} --version {champion}"
        if result["assessment"]["passed"]:
            print(f"To make it live: {command}")
        elif any(failure["code"] == "policy_does_not_fit" for failure in result["assessment"]["refusals"]):
            print(f"To make it live, change the policy so that it fits both versions, then run: {command}")
        else:
            print(f'To make it live despite the gates: {command} --force --reason "WHY"')
    else:
        print(f"Version {champion} of '{product}' is live.")
    if Path(result["report"]).is_file():  # otherwise a note says why it was not written
        print(f"Report: {result['report']}")
