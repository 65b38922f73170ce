"""Notes for the analyst, with codes so that callers need not match their text."""

from enum import StrEnum, auto
from typing import NamedTuple


class NoteCode(StrEnum):
    GENERAL = auto()
    NOT_SCORED = auto()  # lists columns that are excluded from scoring, confirmed leaks included
    LEAKAGE_WARNING = auto()  # a scored column may leak the outcome


class Note(NamedTuple):
    text: str
    code: NoteCode = NoteCode.GENERAL
