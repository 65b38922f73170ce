"""A training dataset, with its resolved spec, source cells and notes."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from app.intake.datasets.field_descriptions import describe_field
from app.intake.datasets.schemas import DatasetSummary
from app.intake.formats.tables import Table
from app.intake.inference.columns import Column, normalise_ids
from app.intake.inference.notes import Note, NoteCode
from app.intake.inference.roles import should_store_column
from app.schema.arrays import BoolArray, IntArray
from app.schema.dataset import Dataset
from app.schema.readers import ColumnFormat
from app.schema.spec import Spec

CANONICAL_FORMAT = ColumnFormat(".", "ymd")


@dataclass(frozen=True)
class LoanOrigins:
    """The source and ids of each loan."""

    is_logged: BoolArray  # decided by this service, and so not part of the file's sample
    application_ids: pl.Series
    borrower_ids: pl.Series
    # When each loan was first stored. None, or a null, means by the run that stores these loans.
    storage_dates: pl.Series | None = None


@dataclass(frozen=True)
class LoanDataset:
    dataset: Dataset
    spec: Spec  # resolved: includes the inferred roles and types
    notes: list[str]
    columns: list[Column]  # one for each field
    row_numbers: IntArray  # each loan's row number in the file
    origins: LoanOrigins
    source_table: Table  # the loans' rows as written in the file
    note_codes: dict[str, NoteCode]  # by note text; any other note is `GENERAL`
    doubtful_columns: dict[str, str]  # why each unconfirmed scored column may be protected, by name
    excluded_count: int = 0

    @property
    def coded_notes(self) -> list[Note]:
        """All of `notes`, in order, each with its code."""
        return [Note(text, self.note_codes.get(text, NoteCode.GENERAL)) for text in self.notes]

    @cached_property
    def canonical_table(self) -> Table:
        """The cells to store, one row per loan, without free text and contact details."""
        stored_columns = [
            normalise_ids(column.cells) if field.role == "id" else column.to_canonical_text()
            for field, column in zip(self.dataset.schema.fields, self.columns, strict=True)
            if not field.derivation and (should_store_column(field, column) or not len(self.row_numbers))
        ]
        names = [cells.name for cells in stored_columns]
        return Table(
            pl.DataFrame(stored_columns),
            self.row_numbers,
            formats=dict.fromkeys(names, CANONICAL_FORMAT),
            headers=(names,),
        )

    def summarise(self) -> DatasetSummary:
        bad_count = int(self.dataset.bad.sum())
        summary: DatasetSummary = {
            "rows": len(self.row_numbers) + self.excluded_count,
            "bad": bad_count,
            "good": len(self.row_numbers) - bad_count,
            "left_out": self.excluded_count,
            "bad_rate": self.dataset.bad_rate,
            "fields": list(map(describe_field, self.dataset.schema.fields, self.columns, strict=True)),
            "notes": self.notes,
        }
        if self.doubtful_columns:
            summary["doubtful_columns"] = self.doubtful_columns
        return summary
