"""The note on inferred labels that are too abbreviated for an applicant's notice."""

import re
from collections.abc import Sequence

from app.intake.inference.labels import build_label, is_known_acronym
from app.schema.fields import Field
from app.schema.validation import sanitise_name

_MAX_FIELDS_LISTED = 20
# A word of up to 3 letters is taken for an abbreviation unless it is among these.
_SHORT_WORD_PATTERN = re.compile(
    "a|age|ago|all|an|and|any|are|as|at|bad|buy|by|car|day|due|end|fee|for|gap|gas|had|has|in|is|job|key|law|"
    "log|low|max|net|new|no|non|not|now|of|off|old|on|one|or|our|out|own|pay|per|sex|six|sum|tax|ten|the|to|"
    "top|two|up|us|use|van|via|was|way|web|who|you|zip"
)
# No vowel, or a first or last pair of letters that English spelling does not use.
_UNPRONOUNCEABLE_PATTERN = re.compile(
    r"^[^aeiouy]+$|^[bcdfgjklmnpqrtvxz][bcdfgjkmpqtvx]|(?:[jqv]|[bdgkmqv]t|cct|[^aeiouyr]r|[mt]nt)$"
)
_TRUNCATION_PATTERN = re.compile("appl|coll|cred|curr|cust|delq|empl|hist|mort|orig|prev|prin|util")


def _is_abbreviation(word: str) -> bool:
    lowered = word.lower()
    if is_known_acronym(lowered) or lowered in ("debt", "doubt") or _SHORT_WORD_PATTERN.fullmatch(lowered):
        return False
    if len(word) <= 3 or word.isupper():
        return True
    return bool(_UNPRONOUNCEABLE_PATTERN.search(lowered) or _TRUNCATION_PATTERN.fullmatch(lowered))


def is_cryptic_label(label: str) -> bool:
    """Return whether `label` looks abbreviated. The heuristic is for English: non-ASCII labels pass."""
    if not label.isascii():
        return False
    words = re.findall(r"[A-Z]{2,}s?(?![a-z])|[A-Za-z][a-z]*", label.lower() if _is_heading(label) else label)
    return (
        not words or "_" in label or bool(re.fullmatch(r"\w\d+", label)) or any(map(_is_abbreviation, words))
    )


def _is_heading(label: str) -> bool:
    """Return whether `label` is several upper-case words, whose case therefore marks no acronym."""
    return label.isupper() and " " in label


def list_cryptic_label_notes(fields: Sequence[Field]) -> list[str]:
    """Return at most one note, listing the scored `fields` with no `reason` and a cryptic inferred label."""
    entries = [
        sanitise_name(field.name)
        + ("" if field.label == field.name else f' ("{sanitise_name(field.label)}")')
        for field in fields
        if field.role == "feature"
        and not field.reason
        and field.label == build_label(field.name)
        and is_cryptic_label(field.label)
    ]
    if not entries:
        return []
    omitted_count = len(entries) - _MAX_FIELDS_LISTED
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return [
        "Labels that look like abbreviations, and that applicants may read in their reasons: "
        f"{', '.join(entries[:_MAX_FIELDS_LISTED])}{suffix}. Give each a `label` or a `reason` in the spec."
    ]
