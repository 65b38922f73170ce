"""Recognising a protected attribute from a column's name or values."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from app.clock import get_current_time
from app.intake.inference import lexicon
from app.schema.arrays import FloatArray
from app.schema.parsing import fold_text
from app.statistics.fairness import DAYS_PER_YEAR
lazy from app.intake.inference.columns import HIGH_CARDINALITY_THRESHOLD, Column  # loads polars

MIN_ADULT_AGE, MAX_ADULT_AGE = 16, 100
_MAX_COUNTRY_LEVELS = 300
_MIN_COUNTRY_CODE_LEVELS = 3  # NO and SI are country codes too


@cache
def _compile_patterns(section: str) -> dict[str, re.Pattern[str]]:
    terms_by_key = lexicon.load_lexicon("protected")[section]
    return {key: lexicon.compile_name_pattern(terms) for key, terms in terms_by_key.items()}


@cache
def _load_value_terms(section: str) -> dict[str, frozenset[str]]:
    return {
        attribute: frozenset(term.replace("_", " ") for term in lexicon.list_terms(terms))
        for attribute, terms in lexicon.load_lexicon("protected")[section].items()
    }


def detect_attribute_by_name(name: str) -> str | None:
    for attribute, pattern in _compile_patterns("names").items():
        if lexicon.search_name(pattern, name):
            return attribute
    matches = {key for key, pattern in _compile_patterns("age").items() if lexicon.search_name(pattern, name)}
    is_person = "never_person" not in matches and ("person" in matches or "non_person" not in matches)
    return "age" if "terms" in matches and is_person else None


def has_age_term(name: str) -> bool:
    """Return whether `name` denotes the age of anything, a person or not."""
    return lexicon.search_name(_compile_patterns("age")["terms"], name)


def detect_hinted_attribute(texts: Sequence[str]) -> str | None:
    """Return the attribute that `texts`, a column's names or its levels, may reveal without stating it."""
    for attribute, pattern in _compile_patterns("hints").items():
        if any(lexicon.search_name(pattern, text) for text in texts):
            return attribute
    return None


def detect_attribute_by_word_pairs(levels: Sequence[str]) -> str | None:
    """Return the attribute of which `levels` contain a pair of words, unless they are grades from A up."""
    words = {word for level in levels for word in lexicon.tokenise(level)}
    if {"a", "b", "c"} <= words:
        return None
    for attribute, pairs in lexicon.load_lexicon("protected")["word_pairs"].items():
        if any(set(pair.split("_")) <= words for pair in pairs.split()):
            return str(attribute)
    return None


def is_birth_name(name: str) -> bool:
    return lexicon.search_name(_compile_patterns("names")["age"], name)


def are_adult_ages(sorted_years: FloatArray) -> bool:
    """Return whether `sorted_years` are distributed like adults' ages, allowing for a few special codes."""
    is_adult = (sorted_years >= MIN_ADULT_AGE) & (sorted_years <= MAX_ADULT_AGE)
    if not len(sorted_years) or is_adult.mean() < 0.8:
        return False
    adult_years = sorted_years[is_adult]
    low, median, high = adult_years[(np.array([0.05, 0.5, 0.95]) * len(adult_years)).astype(int)]
    return bool(18 <= median <= 80 and high - low >= 4)


def _are_birth_dates(column: Column) -> bool:
    """Old loan dates are as far in the past as birth dates, but they span fewer years."""
    ages = (get_current_time().date().toordinal() - column.sorted_values[::-1]) / DAYS_PER_YEAR
    if not are_adult_ages(ages) or lexicon.has_subject_word(column.name):
        return False
    low, median, high = np.quantile(ages, [0.02, 0.5, 0.98])
    return bool(low >= MIN_ADULT_AGE and median >= 25 and high - low >= 20)


def _detect_attribute_by_levels(column: Column) -> str | None:
    level_words = [lexicon.tokenise(level.lower()) for level in column.levels.names]
    phrases = [" ".join(words) for words in level_words]
    keys = set(map(fold_text, column.levels.names))
    if len(phrases) <= HIGH_CARDINALITY_THRESHOLD:
        for codes in lexicon.load_lexicon("protected")["codes"]:
            required_keys = set(codes["required"].split())
            if required_keys <= keys <= required_keys | set(codes["optional"].split()):
                return str(codes["attribute"])
        for attribute, terms in _load_value_terms("values").items():
            matching_terms = {
                phrase if phrase in terms else words[0]
                for phrase, words in zip(phrases, level_words, strict=True)
                if words
            } & terms
            if len(matching_terms) > 1:
                return attribute
    countries = lexicon.load_countries()
    for attribute, terms in _load_value_terms("majority_values").items():
        country_names = countries.names if attribute == "nationality" else frozenset()
        matching_terms = {phrase for phrase in phrases if phrase in terms or phrase in country_names}
        if len(matching_terms) > 1 and 2 * len(matching_terms) >= len(set(phrases)):
            return attribute
    # Many codes of states and provinces are also country codes.
    is_region = lexicon.has_subject_word(column.name) or "state" in lexicon.tokenise(column.name)
    if not is_region and len(keys & countries.codes) >= max(_MIN_COUNTRY_CODE_LEVELS, 0.8 * len(keys)):
        return "nationality"
    return None


def detect_attribute_by_values(column: Column) -> str | None:
    if column.type == "date":
        return "age" if _are_birth_dates(column) else None
    if column.type == "category" and 1 < column.distinct_count <= _MAX_COUNTRY_LEVELS:
        return _detect_attribute_by_levels(column)
    return None
