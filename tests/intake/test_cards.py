"""Reading points cards as people type them and as `models card` writes them."""

import csv
import io

import numpy as np
import pytest
import xlsxwriter

from app.errors import InvalidInput
from app.intake.cards.card_fields import add_card_to_spec, build_stated_schema
from app.intake.cards.card_model import build_card_model
from app.intake.cards.reading import read_card
from app.reports.scorecard import render_scorecard_csv
from app.schema.normaliser import Normaliser
from app.schema.spec import Spec
from app.schema.spreadsheet import format_csv_rows
from app.statistics.scale import Scale

HEADER = ("field", "bin", "points")


def build_csv(bins):
    """Return a card of one field, `x`, whose rows are worth 1, 2, 3... points."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([HEADER, *(("x", label, index) for index, label in enumerate(bins, 1))])
    return buffer.getvalue().encode()


def build_model(content):
    card = read_card(content, Spec())
    return build_card_model(card, build_stated_schema(card, add_card_to_spec(card, Spec())), Scale())


def compute_points(model, values):
    matrix = Normaliser(model.schema).normalise([{"x": value} for value in values])
    assert not matrix.errors
    return np.round(Scale().compute_points(model.predict_log_odds(matrix.values)), 6).tolist()


@pytest.mark.parametrize(
    ("bins", "points_by_value"),
    [
        (["<25", "25-40", "40+"], {24.9: 1, 25: 2, 39.9: 2, 40: 3, None: 1}),
        (["<25", "25-40", "40-60", "60+"], {25: 2, 40: 3, 60: 4}),
        (["<=25", "25-40", "40-60", ">60"], {25: 1, 40: 2, 60: 3, 60.1: 4}),
        (["<25", "25 – 40", ">40"], {25: 2, 40: 2, 40.1: 3}),
        (["<=25", "26-40", "41+"], {25: 1, 25.5: 1, 26: 2, 40: 2, 41: 3}),
        (["41 or more", "26 to 40", "≤ 25"], {25: 3, 25.5: 2, 26: 2, 40: 2, 40.5: 1}),
        (["(-inf, 25)", "[25,40)", "[40; ∞)", "Missing"], {24: 1, 25: 2, 40: 3, None: 4}),
        (["(-inf, 1.125]", "(1.125, inf)"], {1.125: 1, 1.126: 2}),
        (["x < 1", "1 <= x < 5", ">=5 and <9", "9 and over"], {1: 2, 5: 3, 9: 4}),
        (["<-10", "-10--5", "-5 - 0", "0+"], {-11: 1, -10: 2, -5: 3, 0: 4}),
        (["<0,5", "0,5-1.500", ">=1.500"], {0.4: 1, 0.5: 2, 1499: 2, 1500: 3}),
        (["<$1,000", "$1,000-$2,500.50", ">$2,500.50"], {999: 1, 1000: 2, 2501: 3}),
        (["0-9.99", "10-19.99", "20+"], {9.99: 1, 10: 2, 19.99: 2, 20: 3}),
        (["3+", "0", "1, 2"], {0: 2, 1: 3, 2: 3, 3: 1, -1: 1}),
        (["<5", "5+", "-1", "999", "special 7, 8"], {-1: 3, -2: 1, 999: 4, 998: 2, 7: 5, 8: 5}),
        (["0-5", "5+", "-9", "other"], {-9: 3, -1: 4, 0: 1}),
        (["<5", "5+ or missing"], {4: 1, None: 2}),
        (["a", "B, c", "Other", "n/a"], {"A": 1, "b": 2, "c": 2, "d": 3, None: 4}),
        (["b", "a", "average"], {"a": 2, "average": 3, "d": 1, None: 1}),
        (["1", "2, 3", "other"], {1: 1, "3.0": 2, 4: 3}),
        (["0", "1", "2 or higher"], {0: 1, 2: 3, 5: 3}),
        (["fewer than 2", "2 plus"], {1: 1, 2: 2}),
        (["a", "b", "Missing or other"], {"c": 3, None: 3}),
        (["a", "missing / b", "anything else"], {"b": 2, None: 2, "c": 3}),
        (["a", "lost or missing", "any other value", "missing"], {"lost or missing": 2, "lost": 3}),
        (["no", "yes"], {True: 2, "N": 1}),
        (
            ["Other", "Missing", "any other value", "missing"],
            {"other": 1, "missing": 2, "z": 3, None: 4},
        ),
    ],
)
def test_typed_bins_give_their_points(bins, points_by_value):
    model = build_model(build_csv(bins))
    assert compute_points(model, points_by_value) == list(points_by_value.values())
    reimported = build_model(render_scorecard_csv(model, Scale()).encode())
    assert compute_points(reimported, points_by_value) == list(points_by_value.values())


@pytest.mark.parametrize(
    ("bins", "row_number", "expected_text"),
    [
        (["<25", "30+"], 3, "leaves a gap after '<25' in row 2"),
        (["<25", "26+"], 3, "gap"),
        (["<25", ">25"], 3, "gap"),
        (["<=0.2", "0.3+"], 3, "gap"),
        (["<=25", "25+"], 3, r"overlaps '<=25' in row 2; write .* \(-inf, 25\) and \[25, inf\)"),
        (["<30", "25+"], 3, "overlaps"),
        (["<25", "25+", "25+"], 4, "repeats"),
        (["0-25", "25-40"], 3, "may both include 25"),
        (["<25", "25-40", "40-60", ">60"], 4, "may both include 40"),
        (["<=25", "26-40", "40+"], 4, "may both include 40"),
        (["<=25", "25-40", "40+"], 4, "may both include 40"),
        (["<25", "40-25"], 3, "lower bound first"),
        (["<1", "05-Jan", "5+"], 3, "is a date"),
        (["2027-01-05 00:00:00", "2027-06-10 00:00:00"], 2, "is a date"),
        (["46027", "6+"], 2, "write special 46027"),
        (["<25", "25-4O"], 3, "is not a number or a range"),
        (["<25 years", "25+ years"], 2, "without units"),
        (["<1.000", "1.000+"], 2, "--decimal"),
        (["<5", "5+", "special 1", "special 1"], 5, "repeats"),
        (["a, b", "B"], 3, "repeats the level 'B' of row 2"),
        (["a,b", "c"], 2, "one value or several"),
        (["a", "missing", "blank"], 4, "repeats row 3"),
        (["1-2", "3-4", "any other value", "missing"], 2, "may be a range or a level"),
        (["<25"], 2, "only row; check the field's name"),
        (["none", "yes, registered", "any other value", "missing"], 3, "one level or several"),
        (["none", "1-2", "3+"], 2, "write 0 or missing"),
        (["under 1 year", "over 1 year"], 2, "without units"),
        (["0", "1 year or more"], 3, "without units"),
        (["0", "1 or 2"], 3, "may be a range or a level"),
        (["low-25", "25-high"], 2, "may be a range or a level"),
        (["['a' 'b']", "['c']"], 2, "list in brackets"),
        (["a", ""], 3, "no bin"),
    ],
)
def test_invalid_bins_are_refused_by_row(bins, row_number, expected_text):
    with pytest.raises(InvalidInput, match=f"Row {row_number} of the card: .*{expected_text}"):
        read_card(build_csv(bins), Spec())


def test_empty_base_points_are_refused():
    with pytest.raises(InvalidInput, match="Row 2 of the card: points"):
        read_card(b"field,bin,points\nBase points,,\nx,a,1\nx,b,2\n", Spec())


def test_notes_give_field_type_and_possible_lists():
    notes = read_card(build_csv(["own or mortgage", '"rent/board"', "other", "missing"]), Spec()).notes
    assert notes[0].startswith("Row 2: 'own or mortgage' of x was read as one level")
    assert notes[1] == "Read as categories: x."


def test_awkward_levels_survive_export_as_text():
    levels = [
        "a, b",
        'say "hi"',
        "other",
        "missing",
        "NA",
        "1-5",
        "=1+1",
        "007",
        "May 5",
        "TRUE",
        "a",
        "x; y",
    ]
    quoted = ['"' + level.replace('"', '""') + '"' for level in levels]
    content = render_scorecard_csv(build_model(build_csv([*quoted[:-2], ", ".join(quoted[-2:])])), Scale())
    labels = [row[1] for row in csv.reader(io.StringIO(content))]
    assert labels[2:] == [*quoted[:-2], '"a", "x; y"', "any other value", "missing"]
    assert compute_points(build_model(content.encode()), [*levels, "b", None]) == [*range(1, 12), 11, 1, 1]


def test_layouts_give_the_same_card():
    rows = [
        ("Base points", "", 500),
        ("x", "<-0.5", -1.5),
        ("x", "-0.5+", 2),
        ("y", "a", 0),
        ("y", "total", 3),
    ]
    expected = read_card(format_csv_rows([HEADER, *rows]).encode(), Spec())
    typed = "Our card;;\n\nVariable;Range;POINTS\n;base points;500\n\nx;<-0,5;-1,5\n;-0,5+;2\ny;;\n;a;0\n;total;3\n"
    assert read_card(typed.encode(), Spec()) == expected
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([("Our card",), (), HEADER, *rows]):
            sheet.write_row(index, 0, row)
    assert read_card(buffer.getvalue(), Spec()) == expected
    assert (expected.base_points, expected.fields[1].bins.groups[-1]) == (500, (("total",), 3))
