"""Reducing a challenge's decisions, reviews and outcomes to one element per application."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.schema.arrays import BoolArray, IntArray
from app.scoring.decision_engine import DECISIONS
from app.services.challenger.extracts import DecisionRecords, pack_decision_ids
from app.statistics.vintages import LoanArrears
from app.storage.loan_arrays import OutcomeArrays


class ChallengeApplications(NamedTuple):
    """An application keeps the arm, applicant and day of its first decision, whatever happens to it later."""

    applicant: IntArray  # numbered from 0
    is_challenger: BoolArray
    day: IntArray
    decision: IntArray  # the latest automatic decision, as an index into DECISIONS
    final_decision: IntArray  # after review
    has_outcome: BoolArray
    changed_arm: BoolArray  # the other arm made the latest decision


class ChallengeLoans(NamedTuple):
    application: IntArray  # indices into ChallengeApplications
    label: IntArray  # as in OutcomeArrays
    arrears: LoanArrears


def _find_ids(sorted_ids: NDArray[np.bytes_], ids: NDArray[np.bytes_]) -> tuple[BoolArray, IntArray]:
    """Return whether each of `ids` is in `sorted_ids`, and the indices of those that are."""
    indices = sorted_ids.searchsorted(ids)
    is_found = indices < len(sorted_ids)
    is_found[is_found] = sorted_ids[indices[is_found]] == ids[is_found]
    return is_found, indices[is_found]


def _number_keys(keys: NDArray[np.uint64]) -> IntArray:
    return np.unique(keys, return_inverse=True)[1]


def join_applications(
    records: DecisionRecords, review_verdicts: Mapping[str, str], outcomes: OutcomeArrays
) -> tuple[ChallengeApplications, ChallengeLoans]:
    ids, row_indices = np.ascontiguousarray(records["id"]), np.arange(len(records))
    application_by_row = _number_keys(records["application"])
    application_count = application_by_row.max(initial=-1) + 1
    first_rows, last_rows = np.full(application_count, len(records)), np.zeros(application_count, np.intp)
    np.minimum.at(first_rows, application_by_row, row_indices)
    np.maximum.at(last_rows, application_by_row, row_indices)

    final_decisions = records["decision"].copy()
    is_found, rows = _find_ids(ids, pack_decision_ids(review_verdicts))
    final_decisions[rows] = np.fromiter(map(DECISIONS.index, review_verdicts.values()), np.int8)[is_found]

    is_found, rows = _find_ids(ids, pack_decision_ids(outcomes.decision_id.tolist()))
    outcomes, outcome_applications = outcomes.select(is_found), application_by_row[rows]
    has_outcome = np.zeros(application_count, np.bool_)
    has_outcome[outcome_applications] = True
    loans, is_challenger = outcomes.select(outcomes.is_loan), records["is_challenger"].copy()
    applications = ChallengeApplications(
        _number_keys(records["applicant"][first_rows]),
        is_challenger[first_rows],
        records["day"][first_rows],
        records["decision"][last_rows],
        final_decisions[last_rows],
        has_outcome,
        is_challenger[first_rows] != is_challenger[last_rows],
    )
    return applications, ChallengeLoans(outcome_applications[outcomes.is_loan], loans.label, loans.arrears)
