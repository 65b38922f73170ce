"""Removing rare values from what the fields learned from a training file."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from app.anonymity import RARE_LEVEL_CODE, anonymise_quantiles, anonymise_range, select_named_levels
from app.expressions.parser import parse_expression
from app.intake.inference.columns import Column
from app.schema.dataset import Dataset
from app.schema.derived import format_derived_key
from app.schema.fields import Field, Schema
from app.schema.parsing import normalise_level
from app.schema.spec import Spec


def anonymise_dataset(dataset: Dataset, columns: list[Column], spec: Spec) -> Dataset:
    """Return `dataset` with no rare value in its schema. Rare levels are recoded in its matrix, in place."""
    stated_keys = {
        normalise_level(node.value)
        for name, expression in spec.derived.items()
        for node in parse_expression(expression, format_derived_key(name)).walk()
        if node.op != "name" and isinstance(node.value, str)
    }
    fields = []
    for field, column, codes in zip(dataset.schema.fields, columns, dataset.values.T, strict=True):
        fields.append(
            _pool_rare_levels(field, column, stated_keys)
            if field.levels
            else _round_statistics(field, column)
        )
        if fields[-1].rare_level_count:
            code_by_level = {level: code for code, level in enumerate(fields[-1].levels)}
            new_codes = np.array([code_by_level.get(level, RARE_LEVEL_CODE) for level in field.levels])
            is_level = (codes >= 0) & (codes < len(new_codes))
            codes[is_level] = new_codes[codes[is_level].astype(np.intp)]
    return replace(dataset, schema=Schema(fields=tuple(fields), monotone=dataset.schema.monotone))


def _pool_rare_levels(field: Field, column: Column, stated_keys: Collection[str | None]) -> Field:
    """Drop the names of rare levels, except those that `groups` or a derived field's expression states."""
    if field.role == "feature" and field.protected_as == "age":
        return field  # the rule for applicants of 62 and over must recognise every age band
    named_levels = set(select_named_levels(field.levels, column.values)).union(*field.groups)
    levels = tuple(
        level
        for level in field.levels
        if level in named_levels or (stated_keys and normalise_level(level) in stated_keys)
    )
    pooled = field.model_copy(update={"levels": levels, "rare_level_count": len(field.levels) - len(levels)})
    # A direction from the name is relative to the baseline level.
    return (
        pooled if pooled.baseline_code is not None else pooled.model_copy(update={"monotone_by_name": None})
    )


def _round_statistics(field: Field, column: Column) -> Field:
    if field.typical is None or field.flag:
        return field
    amounts = column.select_amounts(field.special)
    update = {"typical": float(anonymise_quantiles(np.array([len(amounts) // 2]), amounts)[0])}
    if field.seen_min is not None:
        update["seen_min"], update["seen_max"] = anonymise_range(amounts)
    return field.model_copy(update=update)
