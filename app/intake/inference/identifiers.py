"""Selecting the loan and borrower id columns, and grouping loans that share an id."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from app.intake.inference import column_names
from app.schema.arrays import IntArray


def select_loan_id_columns(id_columns: Sequence[str]) -> list[str]:
    """Return the `id_columns` that may identify a loan, most likely first."""
    return [
        name
        for owner in ("loan", "unknown", "other")
        for name in id_columns
        if column_names.detect_id_owner(name) == owner
    ]


def select_borrower_id_columns(id_columns: Sequence[str]) -> list[str]:
    """Return the `id_columns` named for the borrower.

    A bare `id` is excluded: it may be a row number, which would match another person.
    """
    return [name for name in id_columns if column_names.detect_id_owner(name) == "borrower"]


def _find_duplicates(ids: pl.Series) -> tuple[IntArray, IntArray]:
    """Return the indices of the rows that repeat an id, and the index of each id's first occurrence."""
    rows = pl.DataFrame({"id": ids}).with_row_index().drop_nulls()
    rows = rows.with_columns(first=pl.col("index").min().over("id"), size=pl.len().over("id"))
    group_sizes = rows.filter(pl.col("index") == pl.col("first"))["size"].to_numpy()
    # An id with over 100 times the median group size is a placeholder, such as 0 for "unknown".
    rows = rows.filter(pl.col("index") != pl.col("first"), pl.col("size") <= 100 * np.median(group_sizes))
    return rows["index"].to_numpy().astype(np.int64), rows["first"].to_numpy().astype(np.int64)


def group_linked_loans(id_columns: Sequence[pl.Series]) -> IntArray | None:
    """Return each loan's connected component under shared ids, or None if no id repeats."""
    links = [_find_duplicates(ids) for ids in id_columns if ids.drop_nulls().n_unique() < ids.count()]
    if not any(len(duplicate_indices) for duplicate_indices, _ in links):
        return None
    duplicate_indices, first_indices = (np.concatenate(indices) for indices in zip(*links, strict=True))
    roots = np.arange(len(id_columns[0]))
    while (is_unmerged := roots[duplicate_indices] != roots[first_indices]).any():
        root_pairs = roots[duplicate_indices[is_unmerged]], roots[first_indices[is_unmerged]]
        np.minimum.at(roots, np.maximum(*root_pairs), np.minimum(*root_pairs))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return np.unique(roots, return_inverse=True)[1]
