"""Recognising, by name alone, the scored fields that often stand in for a protected attribute."""

import re
from collections.abc import Iterable
from functools import cache

from app.intake.inference import lexicon
from app.schema.fields import Field


@cache
def _compile_patterns(field_type: str) -> list[tuple[str, re.Pattern[str]]]:
    sections = lexicon.load_lexicon("proxies")
    return [
        (kind, lexicon.compile_name_pattern(terms))
        for section in ("any", field_type)
        for kind, terms in sections.get(section, {}).items()
    ]


def find_likely_proxies(fields: Iterable[Field]) -> dict[str, str]:
    """Return, by field name, what each likely proxy holds, such as "a postcode". A derived field's inputs count."""
    kinds: dict[str, str] = {}
    for field in fields:
        names = field.name, field.label, *(field.derivation.inputs if field.derivation else ())
        for kind, pattern in _compile_patterns(field.type):
            if any(lexicon.search_name(pattern, name) for name in names):
                kinds.setdefault(field.name, kind)
    return kinds
