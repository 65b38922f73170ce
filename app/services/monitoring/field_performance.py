"""The bad rate in each bin of each field, against the training loans."""

import numpy as np

from app.schema.fields import Schema
from app.scoring.baseline import BIN_COUNT, Baseline
from app.services.monitoring.bin_labels import build_bin_labels, list_monitored_fields
from app.services.monitoring.schemas import BinBadRate, FieldBadRates
from app.statistics.scale import compute_pd
from app.storage.loan_arrays import OutcomeArrays
from app.storage.outcomes import RISK_UNITS


def _divide(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def build_field_bad_rates(loans: OutcomeArrays, schema: Schema, baseline: Baseline) -> list[FieldBadRates]:
    """`loans` are mature, and were decided by the model that `schema` and `baseline` belong to."""
    if not len(loans.label):
        return []
    pd = compute_pd(loans.risk / RISK_UNITS)
    table: list[FieldBadRates] = []
    for column, field in list_monitored_fields(schema):
        indices = loans.bins[:, column].astype(np.intp)
        counts, bads, pd_sums = (
            np.bincount(indices, weight, BIN_COUNT).tolist() for weight in (None, loans.label, pd)
        )
        training_counts = baseline.counts[column]
        bins: list[BinBadRate] = [
            {
                "label": label,
                "loans": int(counts[index]),
                "bads": int(bads[index]),
                "observed": _divide(bads[index], counts[index]),
                "predicted": _divide(pd_sums[index], counts[index]),
                "training": None
                if baseline.bad_counts is None or np.isnan(baseline.bad_counts[column, index])
                else _divide(baseline.bad_counts[column, index], training_counts[index]),
            }
            for index, label in enumerate(build_bin_labels(field, baseline.edges[column]))
            if counts[index] or training_counts[index]
        ]
        table.append({"field": field.name, "label": field.title, "bins": bins})
    return table
