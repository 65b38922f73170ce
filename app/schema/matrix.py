"""The application matrix, and the one step that builds it from input fields.

Input fields are what a request or a file supplies; matrix columns are what a model and a policy read. Every source
allocates its inputs here, fills them, and passes them to `build_matrix`, which alone computes derived fields:

    inputs = allocate_inputs(len(table), len(schema.fields))
    inputs[:, field_index] = parsed_values  # for each field that the source has
    matrix = build_matrix(compile_derived_columns(schema), inputs, today)

The columns are the model's fields, then a policy's inputs, then the date `today` if an expression reads it.

Training data is built exactly so. Applications to be scored must also be checked for required fields and limits, so
their last line is `normaliser.validate_matrix(inputs, errors)`, which calls `build_matrix`. Record a cell that cannot
be parsed with `errors.setdefault(row, []).append(ApplicationFieldError(field.name, detail, "invalid_value"))`.
"""

from dataclasses import dataclass

import numpy as np

from app.schema.arrays import BoolArray, FloatArray
from app.schema.derived import DerivedColumns
from app.schema.field_errors import ApplicationFieldError

RowErrors = dict[int, list[ApplicationFieldError]]


@dataclass(frozen=True)
class ApplicationMatrix:
    values: FloatArray  # (applications, columns)
    errors: RowErrors  # by row index; a row with an error must not be scored

    @property
    def is_valid(self) -> BoolArray:
        """(applications,) True for each row that has no error. Each access returns a new array."""
        is_valid = np.ones(len(self.values), dtype=np.bool_)
        is_valid[list(self.errors)] = False
        return is_valid


def allocate_inputs(row_count: int, column_count: int) -> FloatArray:
    """Return an array of missing values, to be filled column by column."""
    return np.full((row_count, column_count), np.nan)


def build_matrix(
    derived: DerivedColumns | None,
    inputs: FloatArray,
    today: FloatArray | float,
    errors: RowErrors | None = None,
) -> ApplicationMatrix:
    """Return the matrix for the filled `inputs`, whose derived columns are computed in place.

    `today` is an ordinal, or one for each row.
    """
    if derived:
        derived.update(inputs, today)
    return ApplicationMatrix(inputs, {} if errors is None else errors)
