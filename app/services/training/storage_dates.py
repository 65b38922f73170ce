"""The date on which each stored loan was first stored, which retraining must not renew."""

import polars as pl

from app.intake.datasets import serialization
from app.storage import files, privacy
from app.storage.database import Connection
from app.storage.registry import RunRow

RETRAINING_SOURCE = "the stored loans and recorded outcomes"  # stored as `source` in a run's summary


def load_storage_dates(connection: Connection, run: RunRow, content: bytes) -> pl.Series:
    """Return the first storage date of each loan in `content`, the training data of `run`."""
    dates = serialization.read_storage_dates(content)
    if dates is None:
        dates = _trace_storage_dates(connection, run, content)
    return dates.fill_null(run.created_at.date())


def _is_retraining(run: RunRow) -> bool:
    return run.summary.get("source") == RETRAINING_SOURCE


def _trace_storage_dates(connection: Connection, run: RunRow, content: bytes) -> pl.Series:
    """Release 0.1.0 stored no dates: a loan that retraining copied has that of the first run with an equal row."""
    is_logged = serialization.read_logged_flags(content)
    dates = pl.repeat(None, len(is_logged), dtype=pl.Date, eager=True)
    if not _is_retraining(run):
        return dates
    upload_date = None
    for earlier_run in privacy.list_runs(connection):
        if earlier_run.product == run.product and earlier_run.id < run.id:
            run_date = earlier_run.created_at.date()
            is_copy = serialization.flag_copied_loans(
                content, files.load_file(connection, earlier_run.data_file)
            )
            dates.scatter((is_copy & dates.is_null()).arg_true(), run_date)
            upload_date = upload_date if _is_retraining(earlier_run) else run_date
    # A file's loan whose original was purged, or whose cells a changed spec rewrote, is as old as the last file.
    return dates.scatter((~is_logged & dates.is_null()).arg_true(), upload_date)
