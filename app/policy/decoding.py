"""Converting the floats that a program outputs to JSON values."""

from collections.abc import Iterable, Mapping
from datetime import date

from app.expressions.tree import Scalar
from app.schema.arrays import FloatArray


class ValueDecoder:
    def __init__(self, value_type: str, texts_by_code: dict[float, str]) -> None:
        self.type, self.texts_by_code = value_type, texts_by_code

    def decode_values(self, numbers: Iterable[float]) -> list[Scalar | None]:
        if self.type == "text":
            return list(map(self.texts_by_code.get, numbers))
        if self.type == "boolean":
            return [None if number != number else bool(number) for number in numbers]
        if self.type == "date":
            return [
                None if number != number else date.fromordinal(int(number)).isoformat() for number in numbers
            ]
        return [
            None
            if number != number
            else int(number)
            if number.is_integer() and abs(number) < 1e15
            else number
            for number in numbers
        ]


def decode_columns(
    decoders: Mapping[str, ValueDecoder], columns: FloatArray
) -> list[dict[str, Scalar | None]]:
    """Return one dictionary for each row of the encoded `columns`, which are (decoders, rows)."""
    rows: list[dict[str, Scalar | None]] = [{} for _ in range(columns.shape[1])]
    for (name, decoder), numbers in zip(decoders.items(), columns.tolist(), strict=True):
        for row, value in zip(rows, decoder.decode_values(numbers), strict=True):
            row[name] = value
    return rows
