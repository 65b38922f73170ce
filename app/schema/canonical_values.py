"""The normaliser's fast path: reading canonical values in bulk, without a Python loop over the fields.

A canonical value is a known level, a JSON number, a boolean, an ISO date or null, under its field's exact name.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import cycle
from types import NoneType
from typing import Any

import numpy as np

from app.schema.arrays import FloatArray
from app.schema.periods import parse_iso_date
from app.schema.readers import MAX_ABSOLUTE_VALUE, FieldReader

_NUMBER_TYPES = frozenset({int, float, NoneType})
_CHUNK_ROWS = 512  # a chunk's values are visited several times, and stay in the CPU cache
_ISO_DATE_LENGTH = 10
_parse_cached_date = lru_cache(maxsize=1 << 15)(parse_iso_date)  # 90 years of days

type _Codes = dict[Any, float]
_get_code: Callable[[_Codes, object], float | None] = dict.get


def _find_codes(reader: FieldReader) -> _Codes | None:
    """Return the code of each canonical value, or None unless the field's values are looked up."""
    if reader.field.type == "category" or reader.field.ordinal:
        return reader.codes
    if reader.is_boolean or (reader.field.flag and reader.field.type == "number"):
        # 0 and 1 are the same dictionary keys as False and True.
        return {
            value: code for value in (False, True) if (code := reader.read(value)) == reader.read(int(value))
        }
    return None


def _convert_numbers(values: list[object]) -> FloatArray:
    """Return NaN for each value that is not a number of magnitude below `MAX_ABSOLUTE_VALUE`."""
    try:
        if _NUMBER_TYPES.issuperset(map(type, values)):
            numbers = np.fromiter(values, np.float64, len(values))
            numbers[np.abs(numbers) >= MAX_ABSOLUTE_VALUE] = np.nan
            return numbers
    except OverflowError:
        pass
    return np.array(
        [
            value
            if (type(value) is int or type(value) is float) and abs(value) < MAX_ABSOLUTE_VALUE
            else None
            for value in values
        ],
        np.float64,
    )


class CanonicalValueReader:
    def __init__(self, readers: Mapping[int, FieldReader]) -> None:
        """`readers` are those of the fields that callers send, by column."""
        codes = {
            column: found for column, reader in readers.items() if (found := _find_codes(reader)) is not None
        }
        fields = {column: reader.field for column, reader in readers.items() if column not in codes}
        numbers = [column for column, field in fields.items() if field.type == "number"]
        dates = [
            column for column, field in fields.items() if field.type == "date" and not field.missing_values
        ]
        columns = [*numbers, *codes, *dates]
        self._columns, self._codes = np.array(columns, np.intp), list(codes.values())
        self._names = [readers[column].field.name for column in columns]
        self._null_application: dict[str, object] = dict.fromkeys(self._names)
        self._codes_start, self._dates_start = len(numbers), len(numbers) + len(codes)

    def fill_inputs(
        self, applications: Sequence[Mapping[str, object]], inputs: FloatArray
    ) -> dict[int, list[str]]:
        """Write the canonical values to `inputs`. Return the names of the other values by row index, as sent."""
        unread_names = {}
        for start in range(0, len(applications), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            for index, names in self._fill_chunk(applications[rows], inputs[rows]).items():
                unread_names[start + index] = [name for name in applications[start + index] if name in names]
        return dict(sorted(unread_names.items()))

    def _fill_chunk(
        self, applications: Sequence[Mapping[str, object]], inputs: FloatArray
    ) -> dict[int, set[str]]:
        codes_start, dates_start, end = self._codes_start, self._dates_start, len(self._names)
        numbers: list[object] = []
        keys: list[object] = []
        dates: list[object] = []
        unread_names: dict[int, set[str]] = {}
        for index, application in enumerate(applications):
            values = [*{**self._null_application, **application}.values()]
            numbers += values[:codes_start]
            keys += values[codes_start:dates_start]
            dates += values[dates_start:end]
            if len(values) > end:
                unread_names[index] = application.keys() - self._null_application.keys()
        ordinals = [
            _parse_cached_date(value) if type(value) is str and len(value) == _ISO_DATE_LENGTH else None
            for value in dates
        ]
        groups = _convert_numbers(numbers), self._look_up_codes(keys), np.array(ordinals, np.float64)
        converted = np.concatenate([group.reshape(len(applications), -1) for group in groups], axis=1)
        inputs[:, self._columns] = converted
        row_indices, name_indices = np.isnan(converted).nonzero()
        for index, name_index in zip(row_indices.tolist(), name_indices.tolist(), strict=True):
            if applications[index].get(name := self._names[name_index]) is not None:
                unread_names.setdefault(index, set()).add(name)
        return unread_names

    def _look_up_codes(self, keys: list[object]) -> FloatArray:
        """Return NaN for each of `keys` that has no code."""
        try:
            return np.fromiter(map(_get_code, cycle(self._codes), keys), np.float64, len(keys))
        except TypeError:  # a list or an object is unhashable
            return self._look_up_codes([key if type(key) is str else None for key in keys])
