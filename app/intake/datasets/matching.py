"""Deciding whether a loan is in a training set, by id or by value.

The two kinds of error cost different amounts, so there are two kinds of answer. The `match_*` functions
name the row, and leave a doubtful loan unmatched: its label or prediction is about to be used.
`find_shared_loans` and `TrainingLoanIndex` only flag loans to exclude from an out-of-sample comparison.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from app.intake.datasets.applications import read_applications
from app.intake.datasets.fingerprints import Fingerprints, are_distinctive, compute_fingerprints
from app.intake.datasets.loan_dataset import LoanDataset
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.fields import Field
from app.schema.normaliser import Normaliser
from app.schema.parsing import normalise_name

UNMATCHED = -1
_MIN_EQUAL_FIELD_SHARE = 0.75  # of a pair of loans with one id
_MIN_MATCHED_SHARE = 0.8  # of the possible matches; unrelated loans reach at most 1/e by value
_MAX_COLLISION_SHARE = 0.02  # of the matches by value

type _FieldPairs = Sequence[tuple[Field, Field]]


def list_scored_fields(loans: LoanDataset) -> list[Field]:
    """Return the stored fields that a score depends on: a derived field is not stored, and its inputs are."""
    schema = loans.dataset.schema
    return [schema.fields[index] for index in schema.scored_input_indices]


def compute_loan_fingerprints(loans: LoanDataset) -> Fingerprints:
    """Fingerprint each loan's scored values. The result is stable across files, processes and versions."""
    return compute_fingerprints(loans.canonical_table.frame, list_scored_fields(loans))


def _pair_fields(loans: LoanDataset, other: LoanDataset) -> _FieldPairs:
    """Return the fields that both sets store under one name and type."""
    other_fields = {
        (normalise_name(field.name), field.type): field
        for field in other.dataset.schema.fields
        if field.name in other.canonical_table.frame.columns
    }
    return [
        (field, other_field)
        for field in loans.dataset.schema.fields
        if field.name in loans.canonical_table.frame.columns
        and (other_field := other_fields.get((normalise_name(field.name), field.type)))
    ]


def _compute_paired_fingerprints(
    frame: pl.DataFrame, other_frame: pl.DataFrame, field_pairs: _FieldPairs
) -> tuple[Fingerprints, Fingerprints]:
    return (
        compute_fingerprints(frame, [field for field, _ in field_pairs]),
        compute_fingerprints(other_frame, [field for _, field in field_pairs]),
    )


def _drop_dissimilar_matches(
    indices: IntArray, frame: pl.DataFrame, other_frame: pl.DataFrame, field_pairs: _FieldPairs
) -> IntArray:
    """Unmatch each id match whose values mostly differ: two sources may give different loans one id."""
    rows = np.flatnonzero(indices != UNMATCHED)
    if not len(rows):
        return indices
    frame, other_frame = frame[rows], other_frame[indices[rows]]
    equal_counts = np.zeros(len(rows))
    for pair in field_pairs:
        equal_counts += np.equal(*_compute_paired_fingerprints(frame, other_frame, [pair]))
    similar_indices = indices.copy()
    similar_indices[rows[equal_counts < _MIN_EQUAL_FIELD_SHARE * len(field_pairs)]] = UNMATCHED
    return similar_indices


def _match_keys(keys: pl.Series, other_keys: pl.Series, *, unique_only: bool) -> IntArray:
    """Return each key's first index in `other_keys`. `unique_only` skips keys that repeat in either series."""
    left, right = (series.to_frame("key").with_row_index().drop_nulls() for series in (keys, other_keys))
    if unique_only:
        left = left.unique("key", keep="none")
    pairs = left.join(right.unique("key", keep="none" if unique_only else "first"), on="key")
    indices = np.full(len(keys), UNMATCHED)
    indices[pairs["index"].to_numpy()] = pairs["index_right"].to_numpy()
    return indices


def _match_by_id(loans: LoanDataset, other: LoanDataset, field_pairs: _FieldPairs) -> IntArray:
    """Match by id, unless the ids only number the rows of each file: most matches then differ in value."""
    by_id = _match_keys(loans.origins.application_ids, other.origins.application_ids, unique_only=True)
    indices = _drop_dissimilar_matches(
        by_id, loans.canonical_table.frame, other.canonical_table.frame, field_pairs
    )
    is_confirmed = indices[by_id != UNMATCHED] != UNMATCHED
    is_reliable = len(is_confirmed) and is_confirmed.mean() >= _MIN_MATCHED_SHARE
    return indices if is_reliable else np.full(len(indices), UNMATCHED)


def _match_by_value(keys: Fingerprints, other_keys: Fingerprints) -> IntArray:
    """Match by fingerprint, unless collisions between unrelated loans could explain the matches."""
    prefix_length = min(len(keys), len(other_keys))
    is_long_prefix = 2 * prefix_length >= max(len(keys), len(other_keys))
    if is_long_prefix and np.array_equal(keys[:prefix_length], other_keys[:prefix_length]):
        # The same rows in the same order: the position identifies even a loan whose values repeat.
        rows = np.arange(len(keys))
        return np.where(rows < prefix_length, rows, UNMATCHED)
    indices = _match_keys(pl.Series(keys), pl.Series(other_keys), unique_only=True)
    match_count = (indices != UNMATCHED).sum()
    _, key_counts = np.unique(other_keys, return_counts=True)
    # Good-Turing estimate of how many unrelated loans would hit a key that occurs once.
    expected_collisions = len(keys) * 2 * (key_counts == 2).sum() / len(other_keys)
    is_reliable = (
        expected_collisions <= _MAX_COLLISION_SHARE * match_count
        or match_count >= _MIN_MATCHED_SHARE * (key_counts == 1).sum()
    )
    return indices if is_reliable else np.full(len(keys), UNMATCHED)


def match_loans(loans: LoanDataset, other: LoanDataset) -> IntArray:
    """Return each loan's row index in `other`, or `UNMATCHED`. Outcomes play no part in the matching."""
    scored_names = {field.name for field in (*list_scored_fields(loans), *list_scored_fields(other))}
    field_pairs = [
        (field, other_field)
        for field, other_field in _pair_fields(loans, other)
        if field.name in scored_names or {field.role, other_field.role} & {"feature", "protected", "date"}
    ]
    if not (field_pairs and len(loans.row_numbers) and len(other.row_numbers)):
        return np.full(len(loans.row_numbers), UNMATCHED)
    by_id = _match_by_id(loans, other, field_pairs)
    by_value = _match_by_value(
        *_compute_paired_fingerprints(loans.canonical_table.frame, other.canonical_table.frame, field_pairs)
    )
    return np.where((by_id != UNMATCHED) | np.isin(by_value, by_id), by_id, by_value)


def match_logged_loans(
    logged_frame: pl.DataFrame, logged_ids: Sequence[pl.Series], stored: LoanDataset
) -> IntArray:
    """Return the row index in `stored` of each loan in the canonical `logged_frame`, or `UNMATCHED`.

    `logged_ids` holds the loans' application ids, then any other series of loan ids to try.
    """
    stored_frame, stored_ids = stored.canonical_table.frame, stored.origins.application_ids
    fields = list_scored_fields(stored)
    # An id that was stored from the decision log needs no confirmation by value.
    stored_logged_ids = stored_ids.set(pl.Series(~stored.origins.is_logged), None)
    attempts = [_match_keys(logged_ids[0], stored_logged_ids, unique_only=False)]
    for ids in logged_ids:
        by_id = _match_keys(ids, stored_ids, unique_only=False)
        field_pairs = [(field, field) for field in fields]
        attempts.append(_drop_dissimilar_matches(by_id, logged_frame, stored_frame, field_pairs))
    if stored_ids.has_nulls():
        stored_keys = pl.Series(compute_loan_fingerprints(stored)).set(stored_ids.is_not_null(), None)
        if are_distinctive(stored_keys.drop_nulls().to_numpy()):
            keys = pl.Series(compute_fingerprints(logged_frame, fields))
            attempts.append(_match_keys(keys, stored_keys, unique_only=False))
    return np.select([indices != UNMATCHED for indices in attempts], attempts, UNMATCHED)


def find_shared_loans(loans: LoanDataset, other: LoanDataset) -> BoolArray:
    """Flag the loans that `other` may hold too, by the fields that both sets score."""
    scored_fields, other_scored_fields = list_scored_fields(loans), list_scored_fields(other)
    field_pairs = [
        (field, other_field)
        for field, other_field in _pair_fields(loans, other)
        if field in scored_fields and other_field in other_scored_fields
    ]
    keys, other_keys = _compute_paired_fingerprints(
        loans.canonical_table.frame, other.canonical_table.frame, field_pairs
    )
    has_equal_values = np.isin(keys, other_keys)
    ids, other_ids = loans.origins.application_ids, other.origins.application_ids
    if are_distinctive(other_keys) or other_ids.has_nulls():
        return has_equal_values
    has_equal_id: BoolArray = ids.is_in(other_ids.implode()).fill_null(True).to_numpy()
    return has_equal_values & has_equal_id


class TrainingLoanIndex:
    """Flags normalised applications that are among `loans`: by id or, if values are distinctive, by value."""

    def __init__(self, loans: LoanDataset, normaliser: Normaliser) -> None:
        self._feature_indices = normaliser.schema.feature_indices
        self._application_ids = set(loans.origins.application_ids.drop_nulls())
        self._row_keys: set[bytes] = set()
        if are_distinctive(compute_loan_fingerprints(loans)):
            matrix = read_applications(loans.canonical_table, normaliser, allow_missing=True)
            self._row_keys = set(self._compute_row_keys(matrix.values))

    def _compute_row_keys(self, values: FloatArray) -> list[bytes]:
        features = np.nan_to_num(values[:, self._feature_indices], nan=np.inf).astype(np.float32)
        return [row.tobytes() for row in features + 0]  # adding 0 turns -0 into 0

    def contains(self, application_ids: Sequence[str], values: FloatArray) -> BoolArray:
        return np.array(
            [
                application_id in self._application_ids or key in self._row_keys
                for application_id, key in zip(application_ids, self._compute_row_keys(values), strict=True)
            ]
        )
