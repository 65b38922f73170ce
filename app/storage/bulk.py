"""Pass many values to and from one statement, so that the database iterates instead of Python."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import ARRAY, ColumnElement, Text, any_, cast, func, literal, select

from app.schema.arrays import FloatArray, IntArray
from app.storage.database import Connection


def is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


def dump_json(values: object) -> str:
    return msgspec.json.encode(values).decode()


def build_in_condition(
    connection: Connection, column: ColumnElement[str], values: Iterable[str]
) -> ColumnElement[bool]:
    """Build `column IN values` with one parameter. `in_` binds one per value, and both databases limit their number."""
    if is_sqlite(connection):
        return column.in_(select(func.json_each(dump_json(list(values))).table_valued("value").c.value))
    return column == any_(literal(list(values), ARRAY(Text)))


def build_json_rows_sql(connection: Connection) -> str:
    """Build a table expression with one row for each array in the JSON parameter `rows`."""
    if is_sqlite(connection):
        return "json_each(:rows) AS json_row"
    return "jsonb_array_elements(CAST(:rows AS jsonb)) AS json_row"


def build_json_cell_sql(connection: Connection, index: int, sql_type: str = "text") -> str:
    """Build the expression for element `index` of a row of `build_json_rows_sql`."""
    if is_sqlite(connection):
        return f"json_extract(json_row.value, '$[{index}]')"
    return f"CAST(json_row.value->>{index} AS {sql_type})"


def aggregate_numbers(number: ColumnElement[Any]) -> ColumnElement[str]:
    """Join `number` over all rows with commas, for `parse_floats` or `parse_integers`."""
    return func.aggregate_strings(cast(number, Text), ",")


def parse_floats(text: str | None) -> FloatArray:
    return np.array(msgspec.json.decode(f"[{text or ''}]"), dtype=np.float64)


def parse_integers(text: str | None) -> IntArray:
    """Parse comma-separated integers without holding the GIL, so that a long list never blocks scoring."""
    return np.fromstring(text or "", np.int64, sep=",")
