"""Counting the training rows that would fail validation at scoring time."""

from app.intake.datasets.applications import read_applications
from app.intake.datasets.loan_dataset import LoanDataset
from app.schema.normaliser import Normaliser


def count_invalid_rows(loans: LoanDataset) -> int:
    """Count the training rows, as written in the file, that fail validation under their own schema."""
    normaliser = Normaliser(loans.dataset.schema)
    return len(
        read_applications(loans.source_table, normaliser, loans.spec.reading, today=loans.dataset.days).errors
    )
