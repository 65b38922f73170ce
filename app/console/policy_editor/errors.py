"""Translating a policy's errors, whose keys are TOML paths, to the editor's labels and controls."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from app.console.policy_editor.drafts import Draft
from app.console.policy_editor.tables import NAME, VALUE
from app.errors import FieldError, LendscoreError
from app.schema.validation import sanitise_name

_LOCATION = re.compile(r" \((?:rule '.*?'(?:, )?)?(line \d+)?\)$")
_UNKNOWN_NAME = re.compile(r"('(.*)' is not a known name)\. The usable names are (.*)")
_REWORDINGS = {
    r"^Field required": "is required",
    r"^Input should be a valid integer.*": "must be a whole number",
    r"^Input should be a valid number.*": "must be a number, such as 0.15",
    r"^Input should be a valid dictionary.*": "must have one name = value on each line",
    r"^String should match pattern '\^\[A-Za-z_.*": "must have only letters, digits and underscores",
    r"^String should match pattern.*": "must not contain control characters",
    r"^(Input|String|Tuple|Dictionary) should": "must",
    r"has no when$": "has no condition",
    r"keys other than when": "columns other than the condition",
    r"listed in allow_protected": "listed under Allowed protected fields",
    r"score, pd and approval_rate": "a score, a PD and an approval rate",
    r"score or pd": "a score or a PD",
}


class EditorError(NamedTuple):
    label: str  # such as "Rule 2 (fraud), Condition"
    detail: str
    row_id: str = ""
    cell_id: str = ""
    column_label: str = ""


def _suggest_names(match: re.Match[str]) -> str:
    """Replace the list of usable names, which the page shows anyway, by the nearest ones."""
    names = get_close_matches(match[2], match[3].split(", "), cutoff=0.5)
    return f"{match[1]}. " + (f"Similar names: {', '.join(names)}" if names else "See Fields, below")


def reword_detail(detail: str) -> str:
    detail = _UNKNOWN_NAME.sub(_suggest_names, detail)
    for pattern, replacement in _REWORDINGS.items():
        detail = re.sub(pattern, replacement, detail)
    return detail


def _index_targets(draft: Draft) -> dict[str, EditorError]:
    """Map the policy key of each table, row and cell to its label and element ids."""
    targets = {
        "policy": EditorError("The policy", ""),
        "new_term": EditorError("New term", "", "terms", "new_term"),
    }
    for table in draft.tables if draft.rows else ():
        targets.setdefault(table.path or table.name, EditorError(table.title, "", table.name))
        policy_index = 0
        for index, row in enumerate((draft.rows or {})[table.name]):
            row_id, key, label = f"{table.name}.{index}", table.path, table.row_label
            if table.layout != "single":
                if row.is_blank:
                    continue
                name = sanitise_name(row.cells.get(NAME) or row.cells.get("code") or "")
                key = f"{table.path}.{name if table.layout == 'named' else policy_index}"
                label = f"{label} {index + 1}" + (f" ({name})" if name else "")
                targets[key] = EditorError(label, "", row_id)
                policy_index += 1
            for column in table.columns:
                cell_id = f"{row_id}.{column.key}"
                target = EditorError(f"{label}, {column.label}", "", row_id, cell_id, column.label)
                if column.key == NAME:
                    targets[cell_id] = targets[f"{key}.[key]"] = target
                    continue
                cell_key = key if column.key == VALUE else f"{key}.{column.key}".removeprefix(".")
                targets[cell_key] = target
                if "." in column.key and key:  # an error of a nested table, such as tests.0.expect
                    targets.setdefault(cell_key.rpartition(".")[0], target)
    return targets


def _describe_error(error: FieldError, targets: dict[str, EditorError], *, keeps_line: bool) -> EditorError:
    detail, location = reword_detail(_LOCATION.sub("", error.detail)), _LOCATION.search(error.detail)
    parts = error.field.split(".")
    for length in range(len(parts), 0, -1):
        if target := targets.get(".".join(parts[:length])):
            if not target.cell_id and parts[length:]:  # a key that no column shows
                target = target._replace(label=f"{target.label}, key {'.'.join(parts[length:])}")
            line = f" ({location[1]})" if keeps_line and location and location[1] else ""
            return target._replace(detail=detail + line)
    return EditorError(f"Key {error.field}", detail + (location[0] if location else ""))


def describe_errors(error: LendscoreError, draft: Draft, *, keeps_line: bool = False) -> list[EditorError]:
    targets = _index_targets(draft)
    described = [_describe_error(item, targets, keeps_line=keeps_line) for item in error.errors]
    return described or [EditorError("The policy", error.message)]
