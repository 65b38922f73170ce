"""Updating a TOML document to new content, while keeping its comments and its unchanged values' spelling."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

lazy import tomlkit  # keeps it out of a serving process's start-up
lazy from tomlkit import items

type Path = tuple[str, ...]
# For each array of tables: the index that each row had in the source, or None for a new row.
type RowOrigins = Mapping[Path, Sequence[int | None]]

# tomlkit stores a comment above a header in the previous table. While rows move, such a comment is held
# under its own header, behind a private-use character.
_MARKER = "#\ue000"
_LEADING_COMMENTS = re.compile(
    r"^((?:[ \t]*#.*\n)+)([ \t]*\[\[?[\w\"'. -]+\]\]?[ \t]*(?:#.*)?\n)", re.MULTILINE
)
_HELD_COMMENTS = re.compile(rf"^(.*\n)((?:{_MARKER}.*\n)+)", re.MULTILINE)


def update_toml(source: str, content: Mapping[str, Any], origins: RowOrigins) -> str:
    text = _LEADING_COMMENTS.sub(
        lambda match: match[2] + re.sub(r"(?m)^(?=.)", _MARKER, match[1]), source.removesuffix("\n") + "\n"
    )
    document = tomlkit.parse(text)
    # A comment that is not attached to a row survives the removal of its table, at the end of the text.
    orphaned_comments = [
        f"{item.as_string().strip()}\n"
        for key, removed in document.body
        if key and key.key not in content
        for table in (removed.body if isinstance(removed, items.AoT) else [removed])
        if isinstance(table, items.Table)
        for _, item in table.value.body
        if isinstance(item, items.Comment) and _MARKER not in item.as_string()
    ]
    _update_table(document, content, (), origins)
    text = tomlkit.dumps(document) + "".join(["\n", *orphaned_comments])
    return _HELD_COMMENTS.sub(lambda match: match[2].replace(_MARKER, "") + match[1], text)


def _is_same_value(item: object, value: object) -> bool:
    """Compare by `repr`, as `==` does not distinguish 1 from true."""
    return repr(item.unwrap() if isinstance(item, items.Item) else item) == repr(value)


def _build_inline_item(value: object) -> object:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _build_inline_item(item) for key, item in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_build_inline_item, value))
        return array
    return value


def _update_table(table: Any, content: Mapping[str, Any], path: Path, origins: RowOrigins) -> None:
    for key, value in content.items():
        key_path = (*path, key)
        if key_path in origins:
            if key not in table:
                # Under an inline table or dotted keys, a header would capture the keys that follow it.
                has_header = not path or (isinstance(table, items.Table) and not table.is_super_table())
                table[key] = tomlkit.aot() if has_header else tomlkit.array()
            _update_rows(table[key], value, origins[key_path])
        elif isinstance(value, dict) and isinstance(table.get(key), dict):
            _update_table(table[key], value, key_path, origins)
        elif isinstance(value, dict) and not path:
            new_table = tomlkit.table(is_super_table=False)
            _update_table(new_table, value, key_path, origins)
            table[key] = new_table
        elif key not in table or not _is_same_value(table[key], value):
            table[key] = _build_inline_item(value)
    for key in [key for key in table if key not in content]:
        with suppress(KeyError):  # a table of dotted keys disappears with its last key
            del table[key]


def _pop_trailing_trivia(table: items.Table) -> list[items.Item]:
    """Remove the blank lines and comments after the last key, which describe what follows the row."""
    body, trivia = table.value.body, []
    while body and body[-1][0] is None and _MARKER not in body[-1][1].as_string():
        trivia.append(body.pop()[1])
    return trivia[::-1]


def _update_rows(array: Any, rows: Sequence[Mapping[str, Any]], origins: Sequence[int | None]) -> None:
    source_rows, has_headers = list(array), isinstance(array, items.AoT)
    is_reordered = list(origins) != list(range(len(source_rows)))
    trailers = [_pop_trailing_trivia(row) for row in source_rows] if has_headers and is_reordered else []
    create_row = tomlkit.table if has_headers else tomlkit.inline_table
    tables = [create_row() if origin is None else source_rows[origin] for origin in origins]
    for table, row in zip(tables, rows, strict=True):
        _update_table(table, row, ("row",), {})
    if not is_reordered:
        return
    array.clear()
    for index, table in enumerate(tables):
        if has_headers:
            is_last = index == len(tables) - 1
            trivia = [
                item for trailer in trailers[index : None if is_last else index + 1] for item in trailer
            ]
            has_comment = any(isinstance(item, items.Comment) for item in trivia)
            table.trivia.indent = "" if index or source_rows else "\n"
            table.value.body.extend((None, item) for item in (trivia if has_comment else [tomlkit.nl()]))
        array.append(table)
