"""Matching the level names in a spec's `groups` to a category's levels."""

from collections.abc import Sequence

from app.schema.parsing import normalise_level


def match_level_groups(
    groups: Sequence[Sequence[str]], levels: Sequence[str]
) -> tuple[tuple[tuple[str, ...], ...], list[str]]:
    """Return `groups` in the spelling of `levels`, and the names that were dropped for matching none."""
    level_by_key = {normalise_level(level, frozenset()): level for level in levels}
    matches = {
        name: level_by_key.get(normalise_level(name, frozenset())) for group in groups for name in group
    }
    matched_groups = (tuple(filter(None, map(matches.get, group))) for group in groups)
    return tuple(filter(None, matched_groups)), [name for name, level in matches.items() if level is None]
