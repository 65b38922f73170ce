"""Detecting long ids that a spreadsheet or a float column has rounded, so that distinct ids may be equal."""

from app.errors import FieldError, InvalidInput
from app.intake.formats.tables import Table
from app.schema.validation import sanitise_name

# Scientific notation, such as 8.90141E+19. The sign distinguishes it from a hexadecimal id such as 1e19.
ROUNDED_ID_PATTERN = r"^-?[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+$"


def check_ids_not_rounded(table: Table, column: str) -> None:
    """Raise `InvalidInput` that names the first row with a rounded id in `column`."""
    row_indices = table.frame[column].str.contains(ROUNDED_ID_PATTERN).arg_true()
    if len(row_indices):
        detail = (
            f"row {table.row_numbers[row_indices[0]]} has an id in scientific notation, which has lost digits; "
            "export the column as text"
        )
        raise InvalidInput.from_field_errors(FieldError(sanitise_name(column), detail))
