"""`lendscore score`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from app.cli.common import ProductOption, VersionOption, open_cli_context
from app.cli.data_options import DataFileArgument, Options, add_read_options
from app.cli.output import print_note
lazy from app.schema.spec import parse_read_options
lazy from app.services.offline_scoring.files import score_file


@add_read_options
def score_file_command(
    file: DataFileArgument,
    product: ProductOption,
    out: Annotated[Path, typer.Option(metavar="OUT.csv", help="Where to write one row per input row.")],
    options: Options,
    version: VersionOption = None,
    reason_codes: Annotated[
        bool, typer.Option("--reason-codes", help="Write reasons as codes, not words.")
    ] = False,
    today: Annotated[
        datetime | None,
        typer.Option(
            formats=["%Y-%m-%d"], help="The date that expressions read as today; default: the UTC date."
        ),
    ] = None,
) -> None:
    """Score a file of applications. They are not entered in the decision log."""
    summary = score_file(
        open_cli_context(),
        product,
        version,
        file,
        out,
        parse_read_options(options),
        reason_codes,
        today.date() if today else None,
    )
    for note in summary.notes:
        print_note(note)
    error_count = summary.decisions.pop(None, 0)
    counts = "".join(f", {count:,} {decision}" for decision, count in sorted(summary.decisions.items()))
    print_note(f"Scored {summary.decisions.total():,} rows{counts}. Wrote {out}.")
    if error_count:
        print_note(
            f"{error_count:,} rows could not be scored; see the error column. The first: {summary.first_error}"
        )
        raise typer.Exit(1)
