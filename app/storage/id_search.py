"""Case-insensitive search in a case-sensitive index. An index on `lower(id)` would slow every commit."""

from sqlalchemy import ColumnElement, bindparam, select

from app.storage.database import Connection


def find_spellings(connection: Connection, column: ColumnElement[str], text: str) -> list[str]:
    """Return the values of the indexed `column` that equal `text` in any letter case.

    Each prefix is extended by one character in each case, and dropped unless a stored value starts with it.
    """
    next_value = select(column).where(column >= bindparam("prefix")).order_by(column).limit(1)
    first_values = {"": ""}  # by prefix: the least stored value that starts with it
    for character in text:
        extended_values = {}
        for prefix, first_value in first_values.items():
            for variant in {character, character.lower(), character.upper()}:
                candidate = prefix + variant
                value = (
                    first_value
                    if first_value.startswith(candidate)
                    else connection.scalar(next_value, {"prefix": candidate})
                )
                if value and value.startswith(candidate):
                    extended_values[candidate] = value
        first_values = extended_values
    return [prefix for prefix, first_value in first_values.items() if first_value == prefix]
