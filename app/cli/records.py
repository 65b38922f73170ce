"""Export or erase one borrower's records, purge old ones, and back up."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Final

import typer

from app.cli.common import JsonOption, get_actor, open_cli_context
from app.cli.output import print_json, print_note, print_table
lazy from app.schema.validation import validate_model
lazy from app.services.backup import back_up_database
lazy from app.services.privacy.data_requests import erase_records, export_records, purge_records
lazy from app.services.privacy.schemas import (
    DataSubject,
    DeletionResult,
    ModelHoldingRows,
    PrivacyRequestOptions,
)

BorrowerOption = Annotated[str | None, typer.Option(metavar="ID", help="The borrower's id.")]
ApplicationsOption = Annotated[
    list[str] | None, typer.Option(metavar="ID", help="An application that has no borrower id; repeatable.")
]
ApplicationProductOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The product of those applications.")
]
ReasonOption = Annotated[
    str | None, typer.Option(help="Stored permanently in the audit trail; include no personal data.")
]
OverrideRetentionOption = Annotated[
    bool,
    typer.Option("--override-retention", help="Also delete inside the retention period; needs --reason."),
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only count; change nothing.")]
_RECORD_KINDS: Final = ("decisions", "reviews", "outcomes", "training_rows", "uploads")


def _build_data_subject(
    borrower: str | None, product: str | None, applications: list[str] | None
) -> DataSubject:
    options = {"borrower_id": borrower, "product": product, "application_ids": applications or ()}
    return validate_model(DataSubject, options, "options")


def _print_model_note(model: ModelHoldingRows, predicate: str) -> None:
    advice = " It is live: retrain, and promote the result." if model["live"] else ""
    print_note(f"Version {model['version']} of '{model['product']}' ({model['family']}) {predicate}.{advice}")


def _print_deletion_summary(result: DeletionResult, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        header = ("Records", "Would be deleted" if result["dry_run"] else "Deleted")
        print_table(header, ((name.replace("_", " "), f"{result[name]:,}") for name in _RECORD_KINDS))
    if result["dry_run"] and result["inside_retention"]:
        print_note(
            f"{result['inside_retention']:,} are inside the retention period: --override-retention is needed."
        )
    for model in result["models_holding_rows"]:
        _print_model_note(model, "keeps applicants' values without their ids, and may still hold these")
    for model in result.get("models_holding_values", []):
        _print_model_note(model, f"still holds this borrower's value of {', '.join(model['fields'])}")
    if not result.get("journal_cleared", True):
        print_note(
            "A long-running read blocked truncating SQLite's journal. Repeat this command to clear it."
        )


def export_records_command(
    borrower: BorrowerOption = None,
    application: ApplicationsOption = None,
    product: ApplicationProductOption = None,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    _: JsonOption = False,
) -> None:
    """Print all of one borrower's records as JSON."""
    subject = _build_data_subject(borrower, product, application)
    print_json(
        export_records(
            open_cli_context(), subject, PrivacyRequestOptions(get_actor(), reason, dry_run=dry_run)
        )
    )


def erase_records_command(
    borrower: BorrowerOption = None,
    application: ApplicationsOption = None,
    product: ApplicationProductOption = None,
    reason: ReasonOption = None,
    override: OverrideRetentionOption = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Delete all of one borrower's records, stored training data included. It cannot be undone."""
    subject = _build_data_subject(borrower, product, application)
    _print_deletion_summary(
        erase_records(
            open_cli_context(), subject, PrivacyRequestOptions(get_actor(), reason, override, dry_run)
        ),
        as_json,
    )


def purge_records_command(
    months: Annotated[
        int,
        typer.Option(
            "--older-than-months", min=0, metavar="N", help="The minimum age of the records to delete."
        ),
    ],
    reason: ReasonOption = None,
    override: OverrideRetentionOption = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Delete every product's old decisions, outcomes and stored training loans. It cannot be undone."""
    _print_deletion_summary(
        purge_records(
            open_cli_context(), months, PrivacyRequestOptions(get_actor(), reason, override, dry_run)
        ),
        as_json,
    )


def back_up_command(file: Annotated[Path, typer.Argument(help="A new file.")]) -> None:
    """Copy a SQLite database, which holds the models too, while it is in use."""
    back_up_database(open_cli_context(), file, get_actor())
    print_note(f"Backed up to {file}.")


COMMANDS: dict[str, Callable[..., None]] = {
    "export": export_records_command,
    "erase": erase_records_command,
    "purge": purge_records_command,
    "backup": back_up_command,
}
