"""`lendscore study`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli.common import JsonOption
from app.cli.data_options import DataFileArgument, Options, add_data_options, build_spec_from_options
from app.cli.output import print_json, print_note, print_table, show_progress_bar
from app.cli.train import FamiliesOption, FamilySettingsOption
from app.errors import FieldError, InvalidInput
lazy from app.intake.datasets.loans import read_loans
lazy from app.services.output_files import open_output_file
lazy from app.services.training.schemas import TrainingOrder
lazy from app.services.training.studies import run_study
lazy from app.training.studies.model_configs import CONFIGS_BY_PAPER

StudyKindOption = Annotated[
    Literal["families", "lvq", "network", "svm", "qda", "sizes", "selection"],
    typer.Option(
        help="families: all of them over repeated splits. lvq, network, svm, qda: the same with one paper's"
        " fixed line-up. sizes: the LVQ size sweep. selection: reject inference with hidden outcomes."
    ),
]


@add_data_options
def run_study_command(
    file: DataFileArgument,
    options: Options,
    kind: StudyKindOption = "families",
    families: FamiliesOption = None,
    settings: FamilySettingsOption = None,
    repeats: Annotated[int, typer.Option(min=2, max=1000, help="How many random splits.")] = 10,
    loans: Annotated[
        int, typer.Option(min=2, help="Study at most this many loans, drawn at random.")
    ] = 10_000,
    balanced: Annotated[bool, typer.Option("--balanced", help="Draw as many good loans as bad.")] = False,
    seed: Annotated[int, typer.Option(help="The same file and seed give the same figures.")] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The page of charts. Default: study-KIND.html.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare methods on a file of past loans, as a table and a page of charts. Stores no model."""
    out = out or Path(f"study-{kind}.html")
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir() or not out.parent.is_dir():
        raise InvalidInput.from_field_errors(
            FieldError("out", "must be an .html file in an existing directory")
        )
    if settings and kind in CONFIGS_BY_PAPER:
        raise InvalidInput.from_field_errors(
            FieldError("set", f"cannot change the {kind} study's line-up; use --kind families")
        )
    spec = build_spec_from_options(options)
    order = TrainingOrder(
        product="", families=tuple(families or ()), settings=tuple(settings or ()), seed=seed
    )
    train_options, loan_dataset = order.build_train_options(spec), read_loans(file, spec)
    for note in loan_dataset.notes:
        print_note(note)
    with show_progress_bar() as progress:
        result = run_study(loan_dataset, kind, train_options, repeats, loans, balanced, progress)
    if as_json:
        print_json(
            {"kind": kind, "sample": result.sample_description, "results": result.results, "chart": str(out)}
        )
    else:
        print(f"{result.view.title}: {result.sample_description}\n")
        print_table(result.view.header, result.view.rows)
    with open_output_file(out, "--out", file) as stream:
        stream.write(result.view.render_html(file.name, result.sample_description).encode())
    print_note(f"{result.view.method}\nCharts: {out}")
