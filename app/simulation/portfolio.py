"""The demo's simulated portfolio, as a file of past loans and as new applications."""

import math
from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np
from pydantic import JsonValue

from app.errors import InvalidInput
from app.schema.arrays import BoolArray, FloatArray
from app.simulation.borrowers import (
    LEVELS,
    NUMERIC_RANGES,
    Columns,
    clip_and_round,
    compute_true_log_odds,
    draw_applicants,
)
from app.simulation.spec import SPEC
from app.statistics.scale import compute_pd

__all__ = ["SPEC", "generate_applications", "loans_csv"]

_FIRST_DAY = date(2023, 1, 1).toordinal()
_DAY_COUNT = 730
_ROW_BATCH_SIZE = 100_000
# Past loans and new applications draw from separate streams, so one seed never repeats an applicant.
_LOAN_STREAM, _APPLICATION_STREAM = 0, 1


def loans_csv(rows: int, seed: int = 0) -> bytes:
    """Generate two years of simulated loans, oldest first. The target is `bad`, and 1 is bad."""
    rng = np.random.default_rng([seed, _LOAN_STREAM])
    day_indices = np.sort(rng.integers(_DAY_COUNT, size=rows))
    dates = np.array(
        [date.fromordinal(_FIRST_DAY + day).isoformat() for day in range(_DAY_COUNT)], dtype=object
    )
    chunks = []
    for start in range(0, max(rows, 1), _ROW_BATCH_SIZE):
        stop = min(start + _ROW_BATCH_SIZE, rows)
        columns = draw_applicants(stop - start, rng)
        cells = {
            "loan_id": [f"L{loan_number:07d}" for loan_number in range(start + 1, stop + 1)],
            "application_date": dates[day_indices[start:stop]].tolist(),
            **{name: _format_cells(name, values, as_text=True) for name, values in columns.items()},
            "bad": np.where(_draw_outcomes(columns, rng), "1", "0").tolist(),
        }
        header = [] if start else [",".join(cells)]
        chunks.append("\n".join([*header, *map(",".join, zip(*cells.values(), strict=True)), ""]).encode())
    return b"".join(chunks)


def generate_applications(
    rows: int, seed: int = 0, shift: Mapping[str, float] | None = None, *, downturn: bool = False
) -> tuple[list[dict[str, JsonValue]], list[bool]]:
    """Generate JSON-serializable applications, and whether each would go bad.

    `shift` maps numeric fields to offsets in standard deviations; other fields are unaffected. `downturn`
    changes the outcomes but not the applicants, so that a model fitted on `loans_csv` is outdated.
    """
    rng = np.random.default_rng([seed, _APPLICATION_STREAM])
    columns = draw_applicants(rows, rng)
    for name, offset in (shift or {}).items():
        if name not in NUMERIC_RANGES:
            raise InvalidInput(f"Only these fields can be shifted: {', '.join(NUMERIC_RANGES)}.")
        # Estimate on a separate fixed sample, so that the shift does not depend on `rows`.
        standard_deviation = np.nanstd(draw_applicants(5000, np.random.default_rng(0))[name])
        columns[name] = clip_and_round(name, columns[name] + offset * standard_deviation)
    cells = [_format_cells(name, values, as_text=False) for name, values in columns.items()]
    applications = [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]
    return applications, _draw_outcomes(columns, rng, downturn=downturn).tolist()


def _draw_outcomes(columns: Columns, rng: np.random.Generator, *, downturn: bool = False) -> BoolArray:
    pd = compute_pd(compute_true_log_odds(columns, downturn=downturn))
    return rng.random(len(pd)) < pd


def _format_cells(name: str, values: FloatArray, *, as_text: bool) -> list[Any]:
    unique_values, inverse_indices = np.unique(values, return_inverse=True)
    cells = [_format_cell(name, value) for value in unique_values.tolist()]
    if as_text:
        cells = ["" if cell is None else str(cell) for cell in cells]
    return list(np.array(cells, dtype=object)[inverse_indices].tolist())


def _format_cell(name: str, value: float) -> str | float | None:
    if math.isnan(value):
        return None
    if name in LEVELS:
        return LEVELS[name][int(value)]
    return value if NUMERIC_RANGES[name][2] > 0 else int(value)
