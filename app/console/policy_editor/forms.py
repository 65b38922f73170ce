"""Reading a draft from the editor's form, and applying the button that was pressed."""

import re
from itertools import count, takewhile

from app.console.policy_editor.drafts import Draft, Row, clear_replaced_cutoff, compose_toml, open_tables
from app.console.policy_editor.tables import TABLES
from app.console.request_context import ConsoleRequestContext
from app.errors import FieldError, InvalidInput
from app.policy.schemas import MAX_TERMS

_ROW_ACTION = re.compile(r"(add|remove|up|down):(\w+)(?::([0-9]{1,6}))?")


def _parse_index(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else None


def read_draft(request_context: ConsoleRequestContext) -> Draft:
    """Control names start with the base version: on Back, a browser then restores no text into a later version."""
    get_value = request_context.get_form_value
    if not (base_version := _parse_index(get_value("base_version"))):
        raise InvalidInput("The form has no base_version. Open the policy page again.")
    draft = Draft(
        get_value(f"{base_version}:source"),
        base_version,
        term_names=request_context.get_form_values("term_name"),
        trial=request_context.get_prefixed_values("field:"),
        trial_history=request_context.get_prefixed_values("history:"),
    )
    if get_value("view") != "tables":
        return draft
    draft.rows = {}
    for table in draft.tables:
        prefixes = (f"{base_version}:{table.name}.{index}" for index in count())
        rows = [
            Row(
                _parse_index(get_value(prefix)),
                {column.key: get_value(f"{prefix}.{column.key}").strip() for column in table.columns},
            )
            for prefix in takewhile(request_context.form.__contains__, prefixes)
        ]
        draft.rows[table.name] = rows or ([Row()] if table.layout == "single" else [])
    clear_replaced_cutoff(draft)
    return draft


def _add_term(draft: Draft, rows: list[Row], name: str) -> None:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,99}", name) or name in ("when", *draft.term_names):
        detail = "must be a new name of letters, digits and underscores, such as apr"
        raise InvalidInput.from_field_errors(FieldError("new_term", detail))
    if len(draft.term_names) >= MAX_TERMS:
        raise InvalidInput.from_field_errors(
            FieldError("new_term", f"exceeds the limit of {MAX_TERMS} terms")
        )
    draft.term_names.append(name)
    if not rows:
        rows.append(Row())


def apply_action(draft: Draft, action: str, new_term: str) -> str:
    """Apply the button `action` to `draft`, and return the id of the element to scroll to."""
    if action == "toml":
        draft.source, draft.rows = compose_toml(draft), None
    elif action == "tables" and draft.rows is None:
        open_tables(draft)
    elif action.startswith("replace:"):
        draft.base_version = _parse_index(action.removeprefix("replace:")) or draft.base_version
    if draft.rows is None:
        return ""
    if action == "add_term" or new_term:
        _add_term(draft, draft.rows["terms"], new_term)
    if action.startswith("remove_term:"):
        draft.term_names = [name for name in draft.term_names if action != f"remove_term:{name}"]
        for row in draft.rows["terms"]:
            row.cells.pop(action.removeprefix("remove_term:"), None)
    if action.startswith(("add_term", "remove_term:")):
        return "terms"
    match = _ROW_ACTION.fullmatch(action)
    if not match or match[2] not in TABLES or TABLES[match[2]].layout == "single":
        return ""
    verb, table, rows, index = match[1], TABLES[match[2]], draft.rows[match[2]], int(match[3] or 0)
    if verb == "add":
        index = max(len(rows) - 1, 0) if table.name == "terms" else len(rows)  # the default terms stay last
        rows.insert(index, Row())
        return f"{table.name}.{index}.{table.columns[0].key}"
    if index < len(rows) and (verb == "remove" or table.layout == "ordered"):
        row = rows.pop(index)
        if verb != "remove":
            rows.insert(max(index - 1, 0) if verb == "up" else index + 1, row)
    return table.name
