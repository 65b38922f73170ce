"""Reading a file of outcomes, as exported by a loan management system."""

import math
from collections.abc import Callable, Iterable
from datetime import date
from functools import cache
from itertools import repeat
from pathlib import Path

from app.errors import FieldError, InvalidInput
from app.intake.formats.tables import Table, read_table
from app.intake.inference.columns import normalise_ids
from app.intake.inference.identifiers import select_loan_id_columns
from app.policy.loan_status import (
    MAX_DAYS_PAST_DUE,
    OutcomeReport,
    ReportsByApplication,
    add_report,
    build_report,
)
from app.schema.parsing import (
    FALSE_TOKENS,
    MISSING_TOKENS,
    TRUE_TOKENS,
    AmbiguousValueError,
    ValueParseError,
    exclude_from_missing_tokens,
    normalise_level,
    parse_date,
    parse_number,
)
from app.schema.spec import ReadOptions, Spec
from app.schema.validation import format_name_list, sanitise_name

_STATUS_BY_TOKEN: dict[str | None, str] = {
    "bad": "bad",
    "good": "good",
    "not taken up": "not taken up",
    "not_taken_up": "not taken up",
}
_STATUS_BY_BOOLEAN = dict.fromkeys(TRUE_TOKENS, "bad") | dict.fromkeys(FALSE_TOKENS, "good")


def _list_column_aliases(spec: Spec) -> dict[str, list[str]]:
    """Return each column's accepted names in order of preference, including the training file's names."""
    arrears_columns = [spec.days_past_due.column] if spec.days_past_due else []
    return {
        "application_id": ["application_id", *select_loan_id_columns(spec.id), "loan_id", "id"],
        "bad": ["bad", "outcome", *([spec.target] if spec.target else [])],
        "days_past_due": ["days_past_due", *arrears_columns, "dpd"],
        "as_of": ["as_of", "as_of_date", "outcome_date", *(["date"] if spec.date != "date" else [])],
        "taken_up": ["taken_up"],
    }


class _RowReader:
    def __init__(self, table: Table, columns: dict[str, str | None], spec: Spec) -> None:
        self._table, self._columns = table, columns
        # 1 means bad only in a column named `bad`, or as the training file's target defines it.
        self._status_by_token: dict[str | None, str] = {**_STATUS_BY_TOKEN}
        if columns["bad"] == table.find_column("bad"):
            self._status_by_token.update(_STATUS_BY_BOOLEAN)
        self._missing_statuses = MISSING_TOKENS
        if spec.target and columns["bad"] == table.find_column(spec.target):
            self._missing_statuses = exclude_from_missing_tokens([*spec.bad, *spec.good])
            target_statuses = {
                normalise_level(value, self._missing_statuses): status
                for status, values in (("good", spec.good), ("bad", spec.bad))
                for value in values
            }
            if any(
                self._status_by_token.get(token, status) != status
                for token, status in target_statuses.items()
            ):
                self._status_by_token = {**_STATUS_BY_TOKEN}
            self._status_by_token |= target_statuses

    def _parse_cell[T](self, role: str, text: str | None, parse: Callable[[str, str], T]) -> T | None:
        column = self._columns[role]
        missing_tokens = self._missing_statuses if role == "bad" else MISSING_TOKENS
        try:
            return (
                None
                if column is None or text is None or normalise_level(text, missing_tokens) is None
                else parse(column, text)
            )
        except ValueParseError as error:
            option = "--date-order dmy or mdy" if role == "as_of" else "--decimal point or --decimal comma"
            hint = f"; pass {option}" if isinstance(error, AmbiguousValueError) else ""
            raise ValueError(f"has a value of {sanitise_name(column)} that {error}{hint}") from None

    def _parse_status(self, _: str, text: str) -> str:
        if (status := self._status_by_token.get(normalise_level(text, self._missing_statuses))) is None:
            text_tokens = sorted(
                {"bad", "good", "not taken up", *self._status_by_token}
                - TRUE_TOKENS
                - FALSE_TOKENS
                - {"not_taken_up"},
                key=str,
            )
            numeric_tokens = [token for token in ("1", "0") if token in self._status_by_token]
            raise ValueParseError(
                f"is none of {', '.join(map(sanitise_name, [*numeric_tokens, *text_tokens]))}"
            )
        return status

    def _parse_days_past_due(self, column: str, text: str) -> int | None:
        days = parse_number(text, self._table.get_format(column).decimal, "days")
        if math.isnan(days):
            return None
        if not (days.is_integer() and 0 <= days <= MAX_DAYS_PAST_DUE):
            raise ValueParseError(f"must be a whole number from 0 to {MAX_DAYS_PAST_DUE:,}")
        return int(days)

    def _parse_date(self, column: str, text: str) -> date | None:
        day = parse_date(text, self._table.get_format(column).date_order)
        return None if math.isnan(day) else date.fromordinal(int(day))

    def _parse_taken_up(self, _: str, text: str) -> bool:
        if normalise_level(text) not in TRUE_TOKENS | FALSE_TOKENS:
            raise ValueParseError("must be yes or no")
        return normalise_level(text) in TRUE_TOKENS

    def parse_report(
        self, bad_cell: str | None, days_cell: str | None, as_of_cell: str | None, taken_up_cell: str | None
    ) -> OutcomeReport | None:
        """Return None if the row has no outcome."""
        status = self._parse_cell("bad", bad_cell, self._parse_status)
        days_past_due = self._parse_cell("days_past_due", days_cell, self._parse_days_past_due)
        as_of = self._parse_cell("as_of", as_of_cell, self._parse_date)
        taken_up = (
            self._parse_cell("taken_up", taken_up_cell, self._parse_taken_up) is not False
            and status != "not taken up"
        )
        if taken_up and status is None and days_past_due is None:
            return None
        return build_report(None if status is None else status == "bad", days_past_due, as_of, taken_up)


def _resolve_columns(table: Table, aliases: dict[str, list[str]]) -> dict[str, str | None]:
    columns = {
        role: next(filter(None, map(table.find_column, names)), None) for role, names in aliases.items()
    }
    column_names = format_name_list([sanitise_name(name) for name in table.frame.columns], 12)
    column_hint = f"The file's columns are {column_names}"
    if columns["application_id"] is None:
        raise InvalidInput.from_field_errors(
            FieldError("application_id", f"is a required column. {column_hint}")
        )
    if not any(columns[role] for role in ("bad", "days_past_due", "taken_up")):
        raise InvalidInput.from_field_errors(
            FieldError("bad", f"is a required column, unless there is days_past_due. {column_hint}")
        )
    return columns


def _count_undated_rows(table: Table, as_of_column: str, skipped_row_numbers: list[int]) -> int:
    is_undated = normalise_ids(table.frame[as_of_column]).is_null().to_numpy()
    return len(set(table.row_numbers[is_undated].tolist()).difference(skipped_row_numbers))


def read_reports(
    source: bytes | Path, options: ReadOptions, spec: Spec
) -> tuple[ReportsByApplication, list[str]]:
    """Return the file's reports by application id, and notes on how it was parsed."""
    aliases = _list_column_aliases(spec)
    expected_names = [name for names in aliases.values() for name in names]
    table = read_table(source, options, expected_names).select_header(expected_names)
    table.check_well_formed()
    columns = _resolve_columns(table, aliases)
    # Most rows differ only in their id.
    parse_report = cache(_RowReader(table, columns, spec).parse_report)
    id_column, *report_columns = columns.values()
    application_ids = normalise_ids(table.frame[str(id_column)]).to_list()
    cells: list[Iterable[str | None]] = [
        table.frame[name].to_list() if name else repeat(None) for name in report_columns
    ]

    reports: ReportsByApplication = {}
    empty_row_numbers = []
    for row_number, application_id, *row_cells in zip(
        table.row_numbers.tolist(), application_ids, *cells, strict=False
    ):
        try:
            if (report := parse_report(*row_cells)) is None:
                empty_row_numbers.append(row_number)
            elif application_id is None or "\0" in application_id:
                raise ValueError(f"has no usable {sanitise_name(id_column)}")
            else:
                add_report(reports, application_id, report)
        except ValueError as error:
            raise InvalidInput(
                f"Row {row_number} {error}.", errors=[FieldError("file", f"row {row_number} {error}")]
            ) from None

    notes = list(table.notes)
    if unused_columns := [
        sanitise_name(name) for name in table.frame.columns if name not in columns.values()
    ]:
        notes.append(f"Not read: {format_name_list(unused_columns)}.")
    if empty_row_numbers:
        notes.append(
            f"Skipped {len(empty_row_numbers):,} rows with no outcome, starting at row {empty_row_numbers[0]}."
        )
    if (as_of_column := columns["as_of"]) and as_of_column != table.find_column("as_of"):
        notes.append(
            f"Read {sanitise_name(as_of_column)} as as_of, the day on which each outcome was observed. "
            "If it is another date, rename the column."
        )
    if columns["as_of"] is None:
        notes.append("The file has no as_of column, so its outcomes are treated as final.")
    elif undated_count := _count_undated_rows(table, columns["as_of"], empty_row_numbers):
        notes.append(
            f"{sanitise_name(columns['as_of'])} is empty in {undated_count:,} rows, "
            "so their outcomes are treated as final."
        )
    return reports, notes
