"""Extending the blank check from the inputs of derived fields to the derived fields that a model scores."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.fields import Schema


@dataclass(frozen=True)
class DerivedBlankCheck:
    """A derived field is unknown if a checked input is, even where `coalesce` or `case` gives it a value.

    Its worst cell then bounds the risk at every value of that input, whatever the expression.
    """

    input_columns: IntArray  # (inputs,) the checked inputs of the scored derived fields
    level_counts: FloatArray  # (inputs,) NaN unless the input is a category
    is_input_of: BoolArray  # (inputs, scored fields)

    @classmethod
    def build(
        cls, schema: Schema, scored_columns: IntArray, used_names: Collection[str]
    ) -> DerivedBlankCheck | None:
        """`used_names` are the scored fields that affect the score. Return None if no input is checked."""
        input_names = [
            field.derivation.inputs if field.derivation and field.name in used_names else ()
            for field in (schema.fields[column] for column in scored_columns)
        ]
        inputs = {
            column: field
            for column, field in enumerate(schema.fields)
            if field.if_missing == "check" and any(field.name in names for names in input_names)
        }
        if not inputs:
            return None
        return cls(
            np.array(list(inputs)),
            np.array(
                [len(field.levels) if field.type == "category" else np.nan for field in inputs.values()]
            ),
            np.array([[field.name in names for names in input_names] for field in inputs.values()]),
        )

    def flag_unknown_inputs(self, values: FloatArray) -> BoolArray:
        """Return (applications, inputs): whether each is blank, or a level that an expression reads as null."""
        inputs = values.take(self.input_columns, axis=1)
        is_unknown: BoolArray = np.isnan(inputs) | (inputs >= self.level_counts)
        return is_unknown | ((inputs < 0) & (self.level_counts >= 0))
