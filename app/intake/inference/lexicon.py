"""Loading the multilingual terms in `lexicon_data`, and matching text against them."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

from app.schema.parsing import fold_text

_LETTER_FOLDING = str.maketrans("łıđø", "lido")  # these have no Unicode decomposition
_UNSPACED_SCRIPT_PATTERN = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_STEM_ENDING_BY_SUFFIX = {"s": "", "es": "", "ies": "y", "d": "", "ed": "", "ing": ""}
_MIN_COMPOUND_PART_LENGTH = 3
_MAX_COMPOUND_LENGTH = 40


class Countries(NamedTuple):
    codes: frozenset[str]
    names: frozenset[str]


def _read_data_file(file_name: str) -> str:
    return files("app.intake.inference").joinpath("lexicon_data", file_name).read_text(encoding="utf-8")


@cache
def load_lexicon(name: str) -> dict[str, Any]:
    return tomllib.loads(_read_data_file(f"{name}.toml"))


def _fold_letters(text: str) -> str:
    folded_text = fold_text(text)
    if folded_text.isascii():
        return folded_text
    return unicodedata.normalize("NFC", folded_text).translate(_LETTER_FOLDING)


@lru_cache(maxsize=8_192)
def tokenise(text: str) -> tuple[str, ...]:
    """Return the folded words of `text`, split at separators, digits and changes of case, in any script."""
    characters = []
    for index, character in enumerate(text):
        previous, following = text[index - 1 : index], text[index + 1 : index + 2]
        if character.isupper() and (previous.islower() or (previous.isupper() and following.islower())):
            characters.append(" ")
        characters.append(character if unicodedata.category(character)[0] in "LM" else " ")
    return tuple(_fold_letters("".join(characters)).split())


def list_terms(terms_by_language: Mapping[str, str]) -> list[str]:
    return _fold_letters(" ".join(terms_by_language.values())).split()


def compile_name_pattern(terms_by_language: Mapping[str, str]) -> re.Pattern[str]:
    """Compile terms in the syntax that `protected.toml` describes, for `search_name`."""
    terms = [term.replace("_", " ?").replace("*", "[^ ]*") for term in list_terms(terms_by_language)]
    unspaced_terms = [term for term in terms if _UNSPACED_SCRIPT_PATTERN.search(term)]
    spaced_terms = [term for term in terms if not _UNSPACED_SCRIPT_PATTERN.search(term)]
    return re.compile("|".join([f"(?<![^ ])(?:{'|'.join(spaced_terms)})(?![^ ])", *unspaced_terms]))


def search_name(pattern: re.Pattern[str], name: str) -> bool:
    """Search `name` both with and without its changes of case as word breaks."""
    return any(map(pattern.search, {" ".join(tokenise(spelling)) for spelling in (name, name.lower())}))


@cache
def load_countries() -> Countries:
    rows = [line.split("|") for line in _read_data_file("countries.txt").splitlines() if line[0] != "#"]
    return Countries(
        frozenset(code.lower() for row in rows for code in row[:2]),
        frozenset(_fold_letters(re.sub(r"[-.,'’()&]", " ", name)) for row in rows for name in row[2:]),
    )


@cache
def load_words(section: str) -> frozenset[str]:
    return frozenset(list_terms(load_lexicon("words")[section]))


def _is_listed(word: str, words: frozenset[str]) -> bool:
    return word in words or any(
        len(stem := word.removesuffix(suffix)) >= _MIN_COMPOUND_PART_LENGTH and stem + ending in words
        for suffix, ending in _STEM_ENDING_BY_SUFFIX.items()
        if word.endswith(suffix)
    )


def is_generic_word(word: str) -> bool:
    return (len(word) == 1 and word.isascii()) or _is_listed(word, load_words("generic"))


@lru_cache(maxsize=8_192)
def is_subject_word(word: str) -> bool:
    """Return whether `word` is a credit term, or a compound that has one, such as `debtinc`."""
    if _is_listed(word, load_words("subject")):
        return True
    min_length = 2 if _UNSPACED_SCRIPT_PATTERN.search(word) else _MIN_COMPOUND_PART_LENGTH
    if len(word) > _MAX_COMPOUND_LENGTH:
        return False
    for index in range(min_length, len(word) - min_length + 1):
        head, tail = word[:index], word[index:]
        if head in load_words("subject") and (is_generic_word(tail) or is_subject_word(tail)):
            return True
        if head in load_words("generic") and is_subject_word(tail):
            return True
    return False


def has_subject_word(text: str) -> bool:
    return any(map(is_subject_word, tokenise(text)))


def is_understood(text: str) -> bool:
    """Return whether `text` has credit terms, and at least two for each unknown word, which might mean age or sex."""
    words = tokenise(text)
    subject_count = sum(map(is_subject_word, words))
    unknown_count = sum(not (is_subject_word(word) or is_generic_word(word)) for word in words)
    return subject_count >= max(1, 2 * unknown_count)
