"""List, import and export a product's model versions, and choose which is live."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli.approvals import submit_cli_change
from app.cli.common import JsonOption, ProductOption, VersionOption, get_actor, open_cli_context
from app.cli.data_options import Options, add_data_options, split_spec_option
from app.cli.model_table import print_model_table
from app.cli.output import print_json, print_note
lazy from app.artifacts.format import compute_checksum
lazy from app.schema.validation import validate_model
lazy from app.services.approvals.kinds import DefaultProductChange, PromotionChange
lazy from app.services.evaluation import promotion
lazy from app.services.evaluation.gates import resolve_candidate_version
lazy from app.services.evaluation.schemas import LiveVersionChange
lazy from app.services.output_files import open_output_file
lazy from app.services.portability import exporting, importing
lazy from app.services.portability.schemas import CardOptions, ExportOptions, ExportResult
lazy from app.services.registry import versions
lazy from app.services.registry.scorecards import export_scorecard_csv


def list_models(product: ProductOption, as_json: JsonOption = False) -> None:
    """List every version, with its hold-out metrics."""
    model_list = versions.list_models(open_cli_context(), product)
    if as_json:
        print_json(model_list)
    else:
        print_model_table(model_list["models"])
        for warning in model_list["warnings"]:
            print(f"\n{warning}")


def _print_live_version(change: LiveVersionChange, as_json: bool) -> None:
    if as_json:
        print_json(change)
    else:
        print(f"Version {change['live']} of '{change['product']}' is live.")


def promote_model(
    product: ProductOption,
    version: VersionOption = None,
    force: Annotated[
        bool, typer.Option("--force", help="Promote even if a gate fails; requires --reason.")
    ] = False,
    reason: Annotated[str, typer.Option(help="The reason for --force; recorded in the audit trail.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Make a version live if it passes the gates: by default the latest champion."""
    context = open_cli_context()
    version = resolve_candidate_version(context, product, version)
    change = PromotionChange(product=product, version=version, force_reason=reason if force else None)
    _print_live_version(submit_cli_change(context, change, as_json), as_json)


def roll_back_model(
    product: ProductOption, version: VersionOption = None, as_json: JsonOption = False
) -> None:
    """Return to the version that was live before, or to a named earlier one."""
    _print_live_version(
        promotion.roll_back_version(open_cli_context(), product, version, get_actor()), as_json
    )


def make_product_default(product: ProductOption) -> None:
    """Use this product for requests that name no product."""
    submit_cli_change(open_cli_context(), DefaultProductChange(product=product), as_json=False)
    print_note(f"'{product}' is the default product.")


def print_scorecard(product: ProductOption, version: VersionOption = None) -> None:
    """Print a scorecard as CSV: by default the one trained with the live model."""
    sys.stdout.buffer.write(export_scorecard_csv(open_cli_context(), product, version))


def print_report(product: ProductOption, version: VersionOption = None) -> None:
    """Print the HTML report of the run that trained a version: by default the live one."""
    sys.stdout.buffer.write(versions.load_model_report(open_cli_context(), product, version))


def export_model(
    product: ProductOption,
    output_path: Annotated[Path, typer.Option("--out", metavar="FILE", help="The file to write.")],
    version: VersionOption = None,
    export_format: Annotated[
        Literal["bundle", "sql", "pmml"], typer.Option("--format", help="sql and pmml need a points card.")
    ] = "bundle",
    dialect: Annotated[Literal["postgresql", "sqlite"], typer.Option(help="Of --format sql.")] = "postgresql",
    include_rows: Annotated[
        bool, typer.Option("--include-rows", help="Export a model that holds applicants' rows.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write a version as a bundle, SQL or PMML: by default the live one."""
    options = validate_model(
        ExportOptions, {"format": export_format, "dialect": dialect, "include_rows": include_rows}, "options"
    )
    with open_output_file(output_path, "--out") as output:
        file = exporting.export_model(open_cli_context(), product, version, options, get_actor())
        output.write(file.content)
    if as_json:
        result: ExportResult = {
            "product": file.product,
            "version": file.version,
            "format": options.format,
            "file": str(output_path),
            "sha256": compute_checksum(file.content),
            "notes": file.notes,
        }
        print_json(result)
    else:
        print_note(
            "\n".join([f"Wrote version {file.version} of '{file.product}' to {output_path}.", *file.notes])
        )


@add_data_options
def import_model(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A bundle, or a points card as CSV or Excel.")],
    product: ProductOption,
    options: Options,
    scale: Annotated[
        str | None,
        typer.Option(
            metavar="600,50,20", help="A card's score, its good:bad odds, and the points that double them."
        ),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Past loans, to calibrate and measure a card.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Import a bundle or a points card as a candidate version. Only a new product takes its policy or scale."""
    spec, overrides = split_spec_option(options)
    card_options = validate_model(
        CardOptions, {"scale": scale, "spec": spec, "overrides": overrides}, "options"
    )
    result = importing.import_model(open_cli_context(), product, file, get_actor(), card_options, data)
    if as_json:
        print_json(result)
        return
    product, version, assessment = result["product"], result["version"], result["assessment"]
    print(f"Imported as version {version} of '{product}', a candidate.")
    refusals = [f"A promotion would be refused: {refusal['detail']}." for refusal in assessment["refusals"]]
    next_step = f"To make it live: lendscore models promote --product {product} --version {version}"
    next_step += ' --force --reason "..."' if refusals else ""
    print_note("\n".join([*result["notes"], *assessment["warnings"], *refusals, next_step]))


COMMANDS: dict[str, Callable[..., None]] = {
    "list": list_models,
    "promote": promote_model,
    "rollback": roll_back_model,
    "default": make_product_default,
    "card": print_scorecard,
    "report": print_report,
    "export": export_model,
    "import": import_model,
}
