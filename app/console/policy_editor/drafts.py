"""A draft: a source text and the cells typed over it. It holds invalid input too, so that none is lost."""

import copy
import tomllib
from collections.abc import Iterator
from typing import Any

import msgspec
lazy from tomlkit.exceptions import TOMLKitError

from app.console.policy_editor.cells import format_cell, parse_cell
from app.console.policy_editor.tables import CUTOFF_DEFINITIONS, NAME, TABLES, VALUE, Column, Table
from app.console.policy_editor.toml_updates import Path, update_toml
from app.errors import FieldError, InvalidInput


class Row(msgspec.Struct):
    origin: int | None = None  # its index in the source, or None for a new row
    cells: dict[str, str] = {}  # by column key

    @property
    def is_blank(self) -> bool:
        return not any(self.cells.values())


class Draft(msgspec.Struct):
    source: str
    base_version: int  # the live version when editing began; saving over any other is a conflict
    rows: dict[str, list[Row]] | None = None  # by table name; None in the TOML view
    term_names: list[str] = []
    trial: dict[str, str] = {}  # the application of the trial panel, by field name
    trial_history: dict[str, str] = {}

    @property
    def tables(self) -> list[Table]:
        return [table.add_term_columns(self.term_names) for table in TABLES.values()]


def _split_path(path: str) -> Path:
    return tuple(path.split(".")) if path else ()


def _get_value(content: Any, path: Path) -> Any:
    for key in path:
        content = content.get(key) if isinstance(content, dict) else None
    return content


def _set_value(content: dict[str, Any], path: Path, value: object) -> None:
    """Set `path` to `value`. None deletes the key, and each table that this leaves empty."""
    key = path[0]
    if len(path) > 1:
        child = content[key] if isinstance(content.get(key), dict) else {}
        _set_value(child, path[1:], value)
        value = child or None
    if value is None:
        content.pop(key, None)
    else:
        content[key] = value


def _build_policy_error(detail: str) -> InvalidInput:
    return InvalidInput.from_field_errors(FieldError("policy", detail))


def _parse_source(source: str) -> dict[str, Any]:
    try:
        return tomllib.loads(source.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise _build_policy_error(f"is not valid TOML: {error}") from None


def _has_scalar_rows(table: Table) -> bool:
    return table.columns[-1].key == VALUE


def _list_records(content: dict[str, Any], table: Table) -> list[dict[str, Any]]:
    """Return the rows of `table` in `content`, each as a dictionary that column keys index."""
    value = _get_value(content, _split_path(table.path))
    if value is None:
        return [{}] if table.layout == "single" else []
    records = [value] if table.layout == "single" else value if table.layout == "ordered" else None
    if table.layout == "named" and isinstance(value, dict):
        items = {name: {VALUE: item} for name, item in value.items()} if _has_scalar_rows(table) else value
        records = [item | {NAME: name} if isinstance(item, dict) else item for name, item in items.items()]
    if isinstance(records, list) and all(isinstance(record, dict) for record in records):
        return records
    raise _build_policy_error(f"cannot be shown as tables: '{table.path}' has the wrong type")


def _read_cell(record: dict[str, Any], column: Column) -> str:
    text = format_cell(column.kind, _get_value(record, _split_path(column.key)))
    return "" if text == column.default else text


def open_tables(draft: Draft) -> None:
    """Fill `draft.rows` from `draft.source`. Raise `InvalidInput` if tables cannot show it."""
    content = _parse_source(draft.source)
    terms = _list_records(content, TABLES["terms"])
    draft.term_names = list(dict.fromkeys(name for row in terms for name in row if name != "when"))
    draft.rows = {
        table.name: [
            Row(index, {column.key: _read_cell(record, column) for column in table.columns})
            for index, record in enumerate(_list_records(content, table))
        ]
        for table in draft.tables
    }


def clear_replaced_cutoff(draft: Draft) -> None:
    """If one definition of the cutoff was changed, clear the others, as a policy takes only one."""
    if draft.rows is None:
        return
    content, cells = _parse_source(draft.source), draft.rows["cutoff"][0].cells
    typed_keys = [key for key in CUTOFF_DEFINITIONS if cells.get(key)]
    changed_keys = [key for key in typed_keys if cells[key] != _read_cell(content, Column(key, "", "scalar"))]
    if len(changed_keys) == 1:
        cells.update({key: "" for key in typed_keys if key not in changed_keys})


def _apply_cells(record: dict[str, Any], table: Table, row: Row) -> None:
    """Write only the changed cells, so that an unchanged value keeps its form, such as a list of conditions."""
    for column in table.columns:
        if (text := row.cells.get(column.key, "")) != _read_cell(record, column):
            _set_value(record, _split_path(column.key), parse_cell(column.kind, text))


def _find_name_errors(table: Table, rows: list[Row]) -> Iterator[FieldError]:
    names = set()
    for index, row in enumerate(rows):
        name = row.cells.get(NAME, "")
        if not row.is_blank and (not name or name in names):
            yield FieldError(f"{table.name}.{index}.{NAME}", "is already in use" if name else "is required")
        names.add(name)


def compose_toml(draft: Draft) -> str:
    """Return the policy text of `draft`. Blank rows are left out."""
    if draft.rows is None:
        return draft.source
    source_content = _parse_source(draft.source)
    content, origins, errors = copy.deepcopy(source_content), {}, list[FieldError]()
    for table in draft.tables:
        path, source_records = _split_path(table.path), _list_records(content, table)
        if table.layout == "single":
            _apply_cells(source_records[0], table, draft.rows[table.name][0])
            if path:
                _set_value(content, path, source_records[0] or None)
            continue
        rows, records = [row for row in draft.rows[table.name] if not row.is_blank], []
        if not rows and not source_records:
            continue
        for row in rows:
            if row.origin is not None and row.origin >= len(source_records):
                raise _build_policy_error("does not match the form's rows: open the page again")
            record = {} if row.origin is None else copy.deepcopy(source_records[row.origin])
            _apply_cells(record, table, row)
            if table.name == "terms":
                record = {key: value for key, value in record.items() if key in ("when", *draft.term_names)}
            records.append(record)
        if table.layout == "ordered":
            origins[path] = [row.origin for row in rows]
            _set_value(content, path, records or None)
            continue
        errors += _find_name_errors(table, draft.rows[table.name])
        named_records = {record.pop(NAME, ""): record for record in records}
        if _has_scalar_rows(table):
            named_records = {name: record.get(VALUE, "") for name, record in named_records.items()}
        _set_value(content, path, named_records or None)
    if errors:
        raise InvalidInput.from_field_errors(*errors)
    return (
        draft.source if repr(content) == repr(source_content) else _write_toml(draft.source, content, origins)
    )


def _write_toml(source: str, content: dict[str, Any], origins: dict[Path, list[int | None]]) -> str:
    """Read the result back, so that the saved text can never differ from what the tables show."""
    try:
        toml = update_toml(source.removeprefix("\ufeff"), content, origins)
        if tomllib.loads(toml) == content:
            return toml.strip("\n") + "\n"
    except TOMLKitError, ValueError:
        pass
    raise _build_policy_error(
        "has a TOML layout to which this change cannot be applied: make it in the TOML view"
    )
