"""Past loans with known outcomes, normalised and ready to train on."""

from dataclasses import dataclass

from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.fields import Schema


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    values: FloatArray  # (loans, fields), the application matrix; unused columns are NaN
    bad: BoolArray  # (loans,)
    weight: FloatArray  # (loans,), mean 1; already reflects a stated population bad rate
    groups: IntArray | None = None  # loans in one group share an id, and are never split apart
    days: FloatArray | None = None  # the date of each loan, if the spec names a date column

    def take(self, rows: IntArray | BoolArray) -> Dataset:
        return Dataset(
            self.schema,
            self.values[rows],
            self.bad[rows],
            self.weight[rows],
            None if self.groups is None else self.groups[rows],
            None if self.days is None else self.days[rows],
        )

    @property
    def bad_rate(self) -> float:
        """The bad rate that PDs fitted on these loans assume."""
        return float(self.weight[self.bad].sum() / self.weight.sum())
