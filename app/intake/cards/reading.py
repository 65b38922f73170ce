"""Reading a points card from a file with the columns field, bin and points."""

from collections.abc import Iterator

from app.errors import InvalidInput, TooLarge
from app.intake.cards.bins import check_exported_lists, find_decimal_marks, parse_card_field
from app.intake.cards.schemas import CardField, CardRow, NumberBins, PointsCard, build_row_error
from app.intake.formats.signatures import detect_format
from app.intake.formats.tables import Table, read_table
from app.schema.level_lists import BASE_KEYWORDS
from app.schema.parsing import DecimalMark, ValueParseError, fold_text, normalise_name, parse_number
from app.schema.spec import Spec
from app.schema.spreadsheet import unescape_formula
from app.schema.validation import format_name_list, sanitise_name

MAX_CARD_ROWS = 10_000
_MAX_POINTS = 100_000
_MAX_NAMES_LISTED = 30
# The accepted names of each column, in order of precedence.
_COLUMN_NAMES = (
    ("field", "variable", "characteristic", "feature"),
    ("bin", "attribute", "range", "band", "level", "value"),
    ("points", "score"),
)
_ABSENT_ROW_NOTES = frozendict(
    missing="No row for missing, so a blank scores the field's lowest points",
    other="No row for other, so an unlisted level scores the field's lowest points",
)


def _find_columns(table: Table) -> list[str]:
    columns = [next(filter(None, map(table.find_column, names)), None) for names in _COLUMN_NAMES]
    if None in columns:
        raise InvalidInput(
            "The file is neither a bundle nor a points card, whose header has the columns field, bin and points.",
            code="not_a_bundle",
        )
    return list(filter(None, columns))


def _parse_points(row_number: int, text: str, decimal: DecimalMark | None) -> float:
    try:
        points = parse_number(text, decimal)
    except ValueParseError as error:
        hint = "; pass --decimal" if "ambiguous" in str(error) else ""
        raise build_row_error(row_number, f"points '{sanitise_name(text)}' {error}{hint}") from None
    if not abs(points) <= _MAX_POINTS or "%" in text:
        raise build_row_error(
            row_number, f"points must be a number from -{_MAX_POINTS} to {_MAX_POINTS}; write 0 for none"
        )
    return points


def _iter_rows(
    table: Table, columns: list[str], decimal: DecimalMark | None, notes: list[str]
) -> Iterator[CardRow]:
    """Yield the rows that have points. The field of the base points is empty."""
    current_field = ""
    cells_by_row = zip(*(table.frame[column].fill_null("") for column in columns), strict=True)
    for row_number, cells in zip(table.row_numbers.tolist(), cells_by_row, strict=True):
        name, label, points_text = map(unescape_formula, cells)
        if "more cells" in (detail := table.malformed_rows.get(row_number, "")):
            raise build_row_error(row_number, f"it {detail}")
        name = " ".join(name.split())
        if not label and not points_text and fold_text(name) not in BASE_KEYWORDS:
            current_field = name or current_field  # a remark, or a field's name above its rows
            continue
        if not label and fold_text(name) in ("total", "sum"):
            notes.append(f"Row {row_number} is a total, and was skipped.")
            continue
        points = _parse_points(row_number, points_text, decimal)
        keys = {fold_text(text.replace("_", " ")) for text in (name, label) if text}
        if keys and keys <= BASE_KEYWORDS | ({"base"} if name or not current_field else set()):
            yield CardRow(row_number, "", label or name, points)
            current_field = ""
            continue
        current_field = name or current_field
        if not normalise_name(current_field):
            raise build_row_error(
                row_number, "it has no field; write the field's name, or base points as its bin"
            )
        if not label:
            raise build_row_error(
                row_number, "it has no bin; write a range, a level, missing, other or base points"
            )
        yield CardRow(row_number, current_field, label, points)


def _describe_field_types(fields: list[CardField]) -> list[str]:
    names_by_type: dict[str, list[str]] = {}
    for field in fields:
        number_type = "percentages (send 30% as 30, not 0.3)" if field.is_percent else "numbers"
        field_type = number_type if isinstance(field.bins, NumberBins) else "categories"
        names_by_type.setdefault(field_type, []).append(sanitise_name(field.name))
    return [
        f"Read as {field_type}: {format_name_list(names, _MAX_NAMES_LISTED)}."
        for field_type, names in names_by_type.items()
    ]


def read_card(content: bytes, spec: Spec, *, has_data: bool = False) -> PointsCard:
    """`spec` gives the reading options, and may state a field's type. Data can show where a level ends."""
    options, expected_names = spec.reading, [name for names in _COLUMN_NAMES for name in names]
    table = read_table(content, options, expected_names, keep_footer=True).select_header(expected_names)
    columns = _find_columns(table)
    if len(table) > MAX_CARD_ROWS:
        raise TooLarge(f"The card has {len(table):,} rows, and the limit is {MAX_CARD_ROWS:,}.")
    notes = [note for note in table.notes if "sheet" in note]
    rows_by_key: dict[str, list[CardRow]] = {}
    points_decimal = table.get_format(columns[2]).decimal or options.decimal
    for row in _iter_rows(table, columns, points_decimal, notes):
        rows_by_key.setdefault(normalise_name(row.field), []).append(row)
    base_rows = rows_by_key.pop("", [])
    if len(base_rows) > 1:
        raise build_row_error(
            base_rows[1].number,
            f"it repeats the base points of row {base_rows[0].number}; delete one of them",
        )
    if not rows_by_key:
        raise InvalidInput("The card has no field with a bin and points.", code="invalid_card")
    marks = find_decimal_marks(row for rows in rows_by_key.values() for row in rows)
    decimal = next(iter(marks)) if len(marks) == 1 else options.decimal
    # A workbook's numbers do not show the locale in which its text was typed.
    if not decimal and not marks and detect_format(content, options.encoding) == "text":
        decimal = table.get_format(columns[1]).decimal
    stated_types = {normalise_name(name): field_spec.type for name, field_spec in spec.fields.items()}
    fields, names_by_absent_row = [], dict[str, list[str]]()
    for key, rows in rows_by_key.items():
        if not has_data:
            check_exported_lists(rows)
        field, absent_rows = parse_card_field(rows, stated_types.get(key), decimal, notes)
        fields.append(field)
        for absent_row in absent_rows:
            names_by_absent_row.setdefault(absent_row, []).append(sanitise_name(field.name))
    notes += _describe_field_types(fields)
    notes += [
        f"{_ABSENT_ROW_NOTES[absent_row]}: {format_name_list(names, _MAX_NAMES_LISTED)}."
        for absent_row, names in names_by_absent_row.items()
    ]
    notes += [] if base_rows else ["The card has no row of base points, so they are 0."]
    return PointsCard(base_rows[0].points if base_rows else 0.0, tuple(fields), notes)
