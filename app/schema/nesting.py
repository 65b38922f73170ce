"""Nested JSON: checking that it can be stored, and reading fields from it by dotted path."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from app.errors import FieldError, InvalidInput
from app.schema.parsing import ValueParseError, normalise_name
from app.schema.readers import check_storable_text
from app.schema.validation import sanitise_name

MAX_NESTING_DEPTH = 16
_MAX_PATH_LENGTH = 500


def check_storable_json(value: object, max_depth: int = MAX_NESTING_DEPTH) -> None:
    """Raise `ValueParseError` unless both databases can store `value`, and it has at most `max_depth` levels."""
    if isinstance(value, str):
        check_storable_text(value)
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise ValueParseError("must not contain NaN or an infinite number")
    elif isinstance(value, dict | list):
        if not max_depth:
            raise ValueParseError(f"must be nested at most {MAX_NESTING_DEPTH} levels deep")
        if isinstance(value, dict):
            check_storable_text("".join(value))
        for item in value.values() if isinstance(value, dict) else value:
            check_storable_json(item, max_depth - 1)


class SourcePath(NamedTuple):
    """The location of the field `name` under one top-level key of an application."""

    name: str
    segments: tuple[str, ...]  # after the top-level key; digits index a list

    def find_value(self, root: object) -> object:
        """Return None if the path is absent from `root`. Raise `ValueParseError` if it passes through a scalar."""
        value = root
        for segment in self.segments:
            if isinstance(value, dict):
                value = value[segment] if segment in value else _find_by_normalised_key(value, segment)
            elif isinstance(value, list) and segment.isdecimal():
                value = value[int(segment)] if int(segment) < len(value) else None
            elif value is not None:
                raise ValueParseError(f"cannot be read, as the parent of '{segment}' is not an object")
        return value


def _find_by_normalised_key(content: dict[str, object], name: str) -> object:
    name_key = normalise_name(name)
    return next((value for key, value in content.items() if normalise_name(key) == name_key), None)


def index_sources(sources: Mapping[str, str]) -> dict[str, list[SourcePath]]:
    """Group the nested paths of `sources` (field name to dotted path) by their normalised top-level key."""
    paths_by_root: dict[str, list[SourcePath]] = {}
    for name, path in sources.items():
        root, *segments = path.split(".")
        if segments:
            paths_by_root.setdefault(normalise_name(root), []).append(SourcePath(name, tuple(segments)))
    return paths_by_root


def resolve_sources(
    sources: Mapping[str, str], names_by_key: Mapping[str, str], field_names: Iterable[str]
) -> dict[str, str]:
    """Validate `sources`, and return it keyed by each field's exact name.

    `names_by_key` has every accepted name by its normalised key. No path may be one of `field_names`, those in use.
    """
    resolved: dict[str, str] = {}
    names_by_path_key = {normalise_name(name): name for name in field_names}
    for source_name, path in sources.items():
        name, path_key = names_by_key.get(normalise_name(source_name)), normalise_name(path)
        segments = path.split(".")
        if name is None:
            detail = "is not a field that callers send; declare it under [inputs]"
        elif name in resolved:
            detail = "has more than one source"
        elif not (
            path.isprintable() and len(path) <= _MAX_PATH_LENGTH and all(map(normalise_name, segments))
        ):
            detail = f"must be a dotted path such as bureau.score, of at most {_MAX_PATH_LENGTH} characters"
        elif len(segments) > MAX_NESTING_DEPTH:
            detail = f"must have at most {MAX_NESTING_DEPTH} segments"
        elif (other_name := names_by_path_key.get(path_key, name)) != name:
            detail = f"is already the name or the source of '{other_name}'"
        else:
            resolved[name], names_by_path_key[path_key] = path, name
            continue
        raise InvalidInput.from_field_errors(FieldError(f"sources.{sanitise_name(source_name)}", detail))
    return resolved


class ApplicationFlattener:
    """Renames the values of an application that was valid under `sources` to their fields."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._paths_by_root = index_sources(sources)
        self._names_by_path_key = {normalise_name(path): name for name, path in sources.items()}

    def flatten(self, application: Mapping[str, object]) -> Mapping[str, object]:
        """The nested keys that no source reads are dropped."""
        if not self._names_by_path_key:
            return application
        flat: dict[str, object] = {}
        for name, value in application.items():
            key = normalise_name(name)
            if key in self._paths_by_root and isinstance(value, dict | list | None):
                nested_values = ((path.name, path.find_value(value)) for path in self._paths_by_root[key])
                flat |= {field_name: item for field_name, item in nested_values if item is not None}
            else:
                flat[self._names_by_path_key.get(key, name)] = value
        return flat
