import math
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.schema.parsing import (
    AmbiguousValueError,
    ValueParseError,
    fold_text,
    normalise_level,
    normalise_name,
    parse_date,
    parse_number,
)
from app.schema.spreadsheet import escape_formula


@pytest.mark.parametrize(
    ("text", "number"),
    [
        (" 5200 ", 5200),
        ("11,36", 11.36),
        ("0,125", 0.125),
        ("1234.567", 1234.567),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1.234.567", 1234567),
        ("12,34,567", 1234567),
        ("1\u202f234,5", 1234.5),
        ("1'234.50", 1234.5),
        ("$1,234.50", 1234.5),
        ("-$12", -12),
        ("1 200 €", 1200),
        ("EUR 12,5", 12.5),
        ("83.70%", 83.7),
        ("13,5 %", 13.5),
        ("(250)", -250),
        ("250-", -250),
        ("−3", -3),
        ("１２", 12),
        ("1.2E+03", 1200),
        (".5", 0.5),
    ],
)
def test_parse_number_accepts_common_formats(text, number):
    assert parse_number(text) == number


@pytest.mark.parametrize(
    "text", ["abc", "1,2,3", "1.2.3", "12 34", "860xx", "inf", "--5", "1_000", "5k", "1-2"]
)
def test_parse_number_rejects_other_text(text):
    with pytest.raises(ValueParseError, match="must be a number"):
        parse_number(text)


@pytest.mark.parametrize(("text", "with_point", "with_comma"), [("1.200", 1.2, 1200), ("$1,200", 1200, 1.2)])
def test_ambiguous_number_requires_decimal_mark(text, with_point, with_comma):
    with pytest.raises(AmbiguousValueError):
        parse_number(text)
    assert (parse_number(text, "."), parse_number(text, ",")) == (with_point, with_comma)


@pytest.mark.parametrize("text", ["", " ", "NA", "n/a", "#N/A", "NULL", "?", "None", "\\N"])
def test_missing_token_parses_as_nan(text):
    assert math.isnan(parse_number(text))


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31",
        "2024/1/31",
        "20240131",
        "2024-01-31T23:59:00Z",
        "31/01/2024",
        "1/31/2024 3:15 PM",
        "31.01.2024",
        "31 Jan 2024",
        "31-JAN-24",
        "31JAN2024",
        "January 31st, 2024",
        "31 janvier 2024",
        "45322",
    ],
)
def test_parse_date_accepts_common_formats(text):
    assert parse_date(text) == date(2024, 1, 31).toordinal()


def test_ambiguous_date_requires_order():
    with pytest.raises(AmbiguousValueError):
        parse_date("03/04/2020")
    assert parse_date("03/04/2020", "dmy") == date(2020, 4, 3).toordinal()
    assert parse_date("03/04/2020", "mdy") == date(2020, 3, 4).toordinal()
    assert parse_date("04/04/2020") == date(2020, 4, 4).toordinal()


def test_normalise_level_merges_only_equivalent_spellings():
    assert {normalise_level(text) for text in ("1", "1.0", " 1.00 ", "1,0", "1.0e+00")} == {"1"}
    assert normalise_level('="01234"') == "01234"
    assert normalise_level(" PROPRIÉTAIRE ") == normalise_level("proprietaire")
    assert len({normalise_level(text) for text in ("01234", "1234", "1", "1,000", "none", "か", "が")}) == 7
    assert normalise_name(" Loan  Amount") == normalise_name("LOAN_AMOUNT")


@given(st.text(max_size=12))
def test_fold_text_is_idempotent(text):
    assert fold_text(fold_text(text)) == fold_text(text)


@given(st.text("0123456789.,-/+e%$() '٣²janT:", max_size=14))
def test_any_text_parses_or_raises_parse_error(text):
    for parse in (parse_number, parse_date):
        try:
            assert isinstance(parse(text), float)
        except ValueParseError as error:
            assert str(error).startswith(("must be", "is ambiguous"))


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_parse_number_is_locale_independent(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_number(text) == cents / 100


def test_escape_formula_changes_only_formulas():
    for cell in ("=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t1", "-1\n=2"):
        assert escape_formula(cell) == "'" + cell
    for cell in ("-12.5", "A-1042", "a=b", ""):
        assert escape_formula(cell) == cell
