"""`lendscore inspect`."""

import atexit
import gc
import sys

from app.cli.common import JsonOption
from app.cli.data_options import DataFileArgument, Options, add_data_options, build_spec_from_options
from app.cli.output import print_json, print_note
lazy from app.intake.datasets.loans import read_loans
lazy from app.intake.datasets.spec_writer import render_spec_toml
lazy from app.services.training.inspection import inspect_loans

_GC_THRESHOLD = 500_000  # net allocations between collections


@add_data_options
def inspect_file(file: DataFileArgument, options: Options, as_json: JsonOption = False) -> None:
    """Show how a file of past loans is read, as a spec to edit and pass back with --spec."""
    # The process is short and most of its objects are modules, so cyclic collection would free next to nothing.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # skips the collection at exit
    loans = read_loans(file, build_spec_from_options(options), for_training=False)
    inspection = inspect_loans(loans)
    if as_json:
        print_json(inspection.summary)
        return
    toml = render_spec_toml(loans, inspection.direction_notes)
    sys.stdout.buffer.write(toml.encode())  # TOML is UTF-8, regardless of the locale
    if not sys.stdout.isatty():  # the notes are in the spec, but stdout is redirected
        for note in loans.notes:
            print_note(note)
