"""A product's outcomes as parallel arrays. Each column is read as one string, so Python iterates no row."""

from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Integer, case, cast, func, null, select

from app.policy.loan_status import NOT_TAKEN_UP, STATUSES
from app.schema.arrays import BoolArray, IntArray
from app.statistics.vintages import NEVER, LoanArrears
from app.storage import bulk
from app.storage.database import Connection
from app.storage.outcomes import build_maturity_condition, build_period_conditions, outcomes

IMMATURE = -1


class OutcomeArrays(NamedTuple):
    """One element per outcome, including applications that were not taken up."""

    version: IntArray
    day: IntArray  # of the decision, as an ordinal
    risk: IntArray  # log-odds, in RISK_UNITS
    status: IntArray  # indices into STATUSES
    label: IntArray  # 1 if bad within the outcome window, 0 if good, or IMMATURE
    month_30: IntArray
    month_90: IntArray
    reported_months: IntArray
    is_final: BoolArray
    bins: NDArray[np.uint8]  # (outcomes, fields), by each row's model version; no columns unless requested
    decision_id: NDArray[np.str_]  # empty strings unless requested

    def select(self, rows: BoolArray | IntArray) -> OutcomeArrays:
        return OutcomeArrays._make(column[rows] for column in self)

    @property
    def arrears(self) -> LoanArrears:
        return LoanArrears(self.month_30, self.month_90, self.reported_months, self.is_final)

    @property
    def is_loan(self) -> BoolArray:
        is_loan: BoolArray = self.status != STATUSES.index(NOT_TAKEN_UP)
        return is_loan


def load_outcome_arrays(
    connection: Connection,
    product: str,
    today: date,
    since: date | None = None,
    until: date | None = None,
    *,
    with_bins: bool = False,
    with_ids: bool = False,
) -> OutcomeArrays:
    """Return the outcomes of the applications decided in the period."""
    columns = outcomes.c
    integer_columns = (
        columns.model_version,
        columns.decided_on,
        columns.risk,
        case({status: index for index, status in enumerate(STATUSES)}, value=columns.status),
        case((build_maturity_condition(product, today), cast(columns.label, Integer)), else_=IMMATURE),
        func.coalesce(columns.month_30, NEVER),
        func.coalesce(columns.month_90, NEVER),
        columns.reported_months,
        cast(columns.is_final, Integer),
        func.length(columns.bins),
    )
    statement = select(
        *map(bulk.aggregate_numbers, integer_columns),
        func.aggregate_strings(columns.bins, "") if with_bins else null(),
        func.aggregate_strings(columns.decision_id, ",") if with_ids else null(),
    )
    *integers, hex_bins, ids = connection.execute(
        statement.where(*build_period_conditions(product, since, until))
    ).one()
    *arrays, is_final, hex_lengths = map(bulk.parse_integers, integers)
    widths = hex_lengths // 2 * with_bins
    bins = np.zeros((len(widths), widths.max(initial=0)), np.uint8)
    bins[np.arange(bins.shape[1]) < widths[:, None]] = np.frombuffer(bytes.fromhex(hex_bins or ""), np.uint8)
    decision_ids = np.array(ids.split(",")) if ids else np.full(len(widths), "")
    return OutcomeArrays._make((*arrays, is_final == 1, bins, decision_ids))
