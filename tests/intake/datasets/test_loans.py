import contextlib

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.errors import InvalidInput, LendscoreError
from app.intake.datasets.loans import read_loans
from app.intake.datasets.serialization import deserialize_loans, serialize_loans
from app.intake.datasets.spec_writer import render_spec_toml
from app.intake.formats.tables import read_table
from app.intake.inference.identifiers import group_linked_loans
from app.intake.inference.notes import NoteCode
from app.intake.inference.protected_attributes import detect_attribute_by_name
from app.intake.inference.sentinels import find_sentinels
from app.intake.inference.target import read_known_outcomes
from app.schema.spec import ReadOptions, build_spec


def get_field(loans, name):
    return next(field for field in loans.dataset.schema.fields if field.name == name)


def replace_cell(frame, name, row_index, text):
    return frame.with_columns(frame[name].cast(pl.String).scatter(row_index, text))


def test_invalid_cell_is_noted_and_column_stays_numeric(loan_frame, load_loan_dataset):
    loans = load_loan_dataset(replace_cell(loan_frame, "income", 250, "pending"))
    assert get_field(loans, "income").type == "number"
    assert "income: not a number, so taken as missing: 'pending' in row 252." in loans.notes
    assert "Ann" not in str(
        load_loan_dataset(replace_cell(loan_frame, "income", 250, "call Ann 555-0101")).notes
    )


def test_ambiguous_number_error_names_decimal_option(loan_frame, load_loan_dataset):
    content = loan_frame.select("bad", amount=pl.format("{}.500", pl.col("income") % 90 + 1)).write_csv(
        separator=";"
    )
    with pytest.raises(InvalidInput, match=r"amount: '\d+\.500' in row 2 is ambiguous.*--decimal"):
        load_loan_dataset(content.encode())
    assert (
        get_field(load_loan_dataset(content.encode(), decimal="comma"), "amount").seen_max == 91_000
    )  # 90,500, rounded up
    assert (
        get_field(load_loan_dataset(content.encode(), decimal="point"), "amount").seen_max == 91
    )  # 90.5, rounded up


def test_single_typo_does_not_change_decimal_mark(loan_frame, load_loan_dataset):
    grouped = loan_frame.with_columns(income=pl.format("{},500", pl.col("income") % 90 + 1))
    assert (
        get_field(load_loan_dataset(replace_cell(grouped, "income", 7, "12,50")), "income").seen_max == 91_000
    )


def test_ambiguous_date_is_error_only_if_used(loan_frame, load_loan_dataset):
    ambiguous_frame = loan_frame.with_columns(applied=pl.format("03/0{}/2020", pl.col("income") % 9 + 1))
    assert get_field(load_loan_dataset(ambiguous_frame), "applied").role == "ignored"
    with pytest.raises(InvalidInput, match="--date-order"):
        load_loan_dataset(ambiguous_frame, date="applied")
    assert np.ptp(load_loan_dataset(ambiguous_frame, date="applied", date_order="mdy").dataset.days) == 8


def test_number_with_unit_is_numeric(loan_frame, load_loan_dataset):
    term = get_field(
        load_loan_dataset(loan_frame.with_columns(term=pl.format("{} months", pl.col("income") % 5 * 12))),
        "term",
    )
    assert (term.type, term.unit, term.seen_max) == ("number", "months", 48)


def test_rare_top_band_is_highest_number(loan_frame, load_loan_dataset):
    banded = replace_cell(
        loan_frame.with_columns(children=pl.col("income") % 4), "children", [3, 9, 12], "4+"
    )
    assert get_field(load_loan_dataset(banded), "children").seen_max == 4


def test_ids_text_dates_and_constants_are_not_scored(loan_frame, load_loan_dataset):
    row = pl.int_range(pl.len())
    frame = loan_frame.with_columns(
        serial=row + 1,
        remark=pl.format("called on day {} about the loan", row),
        phone=row * 7919 % 1000 + 5_550_000,
        branch_id=row % 7,
        country=pl.lit("FR"),
        blank=None,
        opened_date=row % 28 + 20200101,
        title=pl.Series(["Mr", "Mrs"] * 150),
    )
    loans = load_loan_dataset(frame)
    roles = {field.name: field.role for field in loans.dataset.schema.fields}
    assert [name for name, role in roles.items() if role == "id"] == ["loan_id", "serial"]
    assert {name for name, role in roles.items() if role == "ignored"} == {
        *("applied", "remark", "phone", "country", "blank", "opened_date")
    }
    assert (roles["title"], get_field(loans, "branch_id").type) == ("protected", "category")
    assert not {"remark", "phone"} & set(loans.canonical_table.frame.columns)


@pytest.mark.parametrize(
    ("attribute", "columns"),
    [
        ("age", "AGE age_in_years ApplicantAge age_at_application DAYS_BIRTH dob Âge customerage person_age"),
        ("sex", "Sex CODE_GENDER personal_status_and_sex is_female Geschlecht"),
        ("marital status", "MARRIAGE MaritalStatus NAME_FAMILY_STATUS état_civil"),
        ("nationality", "foreign_worker Nationality citizenship"),
        ("race", "race applicant_ethnicity"),
        (None, "age_oldest_tr CLAGE mortgage average_balance OWN_CAR_AGE account_age wage Essex trace usage"),
    ],
)
def test_protected_attribute_is_detected_by_name(attribute, columns):
    assert {name: detect_attribute_by_name(name) for name in columns.split()} == dict.fromkeys(
        columns.split(), attribute
    )


def test_resolved_spec_scores_protected_field_only_on_request(loan_frame, load_loan_dataset):
    frame = loan_frame.with_columns(age=pl.col("income") % 50 + 18)
    resolved_toml = render_spec_toml(load_loan_dataset(frame))
    assert get_field(load_loan_dataset(frame, resolved_toml), "age").role == "protected"
    scored = get_field(load_loan_dataset(frame, resolved_toml, score_protected=True), "age")
    assert (scored.role, scored.protected_as) == ("feature", "age")


def test_headerless_file_requires_declared_protected_fields(loan_frame, load_loan_dataset):
    content, options = (
        loan_frame.write_csv(include_header=False).encode(),
        {"no_header": True, "target": "column_9"},
    )
    loans = load_loan_dataset(content, **options)
    assert loans.doubtful_columns
    assert load_loan_dataset(content, render_spec_toml(loans), **options).doubtful_columns
    assert not load_loan_dataset(content, '[fields.column_7]\nrole = "protected"', **options).doubtful_columns


IS_BAD, ROW_INDEX = pl.col("bad") == 1, pl.int_range(pl.len())
LEAKS = {
    "by its value": pl.when(IS_BAD).then(pl.lit("written off")).otherwise(pl.lit("repaid")),
    "with a few mistakes": (IS_BAD ^ (ROW_INDEX % 60 == 0)).cast(int) * 100 + ROW_INDEX % 7,
    "by being filled for some bads": pl.when(IS_BAD & (ROW_INDEX % 3 == 0)).then(ROW_INDEX),
    "by being filled for some goods": pl.when(~IS_BAD & (ROW_INDEX % 2 == 0)).then(ROW_INDEX),
    "by not being zero": pl.when(IS_BAD & (ROW_INDEX % 2 == 0)).then(ROW_INDEX).otherwise(0),
}


@pytest.mark.parametrize("leak_name", LEAKS)
def test_leak_is_excluded_unless_spec_overrides(loan_frame, load_loan_dataset, leak_name):
    frame = loan_frame.with_columns(x=LEAKS[leak_name])
    loans = load_loan_dataset(frame)
    assert get_field(loans, "x").role == "ignored"
    assert "AUC of" in get_field(loans, "x").why or "loans where" in get_field(loans, "x").why
    before, _, after = render_spec_toml(loans).partition("[fields.x]")
    assert (
        get_field(
            load_loan_dataset(frame, before + "[fields.x]" + after.replace('"ignored"', '"feature"')), "x"
        ).role
        == "feature"
    )


def test_resolved_spec_rechecks_leakage(loan_frame, load_loan_dataset):
    resolved_toml = render_spec_toml(load_loan_dataset(loan_frame))
    assert (
        get_field(
            load_loan_dataset(loan_frame.with_columns(income=LEAKS["by not being zero"]), resolved_toml),
            "income",
        ).role
        == "ignored"
    )


def test_suspected_leak_is_noted_and_scored(loan_frame, load_loan_dataset):
    loans = load_loan_dataset(
        loan_frame.with_columns(last_payment=ROW_INDEX % 11, x=(IS_BAD ^ (ROW_INDEX % 14 == 0)).cast(int))
    )
    for name in ("last_payment", "x"):
        assert get_field(loans, name).role == "feature"
        assert any(note.startswith(f"{name} is suspicious") for note in loans.notes)


def test_note_codes_classify_exclusions_and_leakage_warnings(loan_frame, load_loan_dataset):
    leak = LEAKS["by not being zero"]
    frame = loan_frame.with_columns(excluded=leak, forced=leak, last_payment=ROW_INDEX % 11)
    loans = load_loan_dataset(frame, '[fields.forced]\nrole = "feature"')
    assert [note.text for note in loans.coded_notes] == loans.notes
    assert {note.text.split()[0]: note.code for note in loans.coded_notes} == {
        "Ids,": NoteCode.NOT_SCORED,
        "Not": NoteCode.NOT_SCORED,
        "excluded": NoteCode.NOT_SCORED,
        "forced": NoteCode.LEAKAGE_WARNING,
        "last_payment": NoteCode.LEAKAGE_WARNING,
        "Name": NoteCode.GENERAL,
        "postcode:": NoteCode.GENERAL,
    }


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([*range(100), 99999999], (99999999,)),
        ([*range(100), -9999, -8888], (-9999, -8888)),
        ([*range(15), 96, 98, 98], (96, 98)),
        ([*range(100), -1, -1], (-1,)),
        ([*range(300, 850), *[999] * 20], (999,)),
        ([*range(-900, 0), *[365243] * 20], (365243,)),
        ([*range(-2, 9)] * 2, ()),
        ([*range(100), 99], ()),
        ([*range(0, 9000, 7), 9999], ()),
    ],
)
def test_find_sentinels_returns_only_clear_codes(values, codes):
    assert find_sentinels(np.sort(np.array(values, dtype=float))) == codes


def test_linked_loans_share_group():
    customers, accounts = (
        pl.Series(["a", "a", "b", "c", None, None]),
        pl.Series(["1", "2", "2", "3", "4", "5"]),
    )
    assert group_linked_loans([customers, accounts]).tolist() == [0, 0, 0, 1, 2, 3]
    assert group_linked_loans([pl.Series(["a", "b", None, None])]) is None


def test_inferred_customer_id_groups_loans(loan_frame, load_loan_dataset):
    assert load_loan_dataset(loan_frame.with_columns(customer_id=ROW_INDEX // 3)).dataset.groups.tolist() == [
        index // 3 for index in range(300)
    ]


def test_weights_and_bad_rate_set_population_rate(loan_frame, load_loan_dataset):
    bad_count = loan_frame["bad"].sum()
    weighted = loan_frame.with_columns(weight=pl.when(IS_BAD).then(1).otherwise(4))
    assert load_loan_dataset(weighted).dataset.bad_rate == pytest.approx(
        bad_count / (bad_count + 4 * (300 - bad_count))
    )
    stated = load_loan_dataset(weighted, bad_rate=0.03).dataset
    assert (stated.bad_rate, stated.weight.mean()) == pytest.approx((0.03, 1))


def test_days_past_due_excludes_indeterminate_and_immature(loan_frame, load_loan_dataset):
    frame = loan_frame.drop("bad").with_columns(dpd=pl.Series([0, 30, 31, 90, 91, 180] * 50))
    loans = load_loan_dataset(frame, 'date = "applied"\n[days_past_due]\ncolumn = "dpd"\nas_of = 2024-06-01')
    mature = frame.filter(pl.col("applied") <= pl.date(2023, 6, 2))["dpd"]
    summary = loans.summarise()
    assert (summary["rows"], summary["bad"], summary["good"]) == (
        300,
        (mature > 90).sum(),
        (mature <= 30).sum(),
    )
    assert "dpd" not in loans.spec.fields


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (
            lambda frame: frame,
            {"bad": ["yes"]},
            r"'yes' does not occur in bad, which has '0' \(\d+\) and '1' \(\d+\)",
        ),
        (lambda frame: frame, {"target": "badd"}, "Did you mean 'bad'"),
        (lambda frame: frame, {"good": ["1"]}, "both good and bad"),
        (lambda frame: frame, {"weight": "housing"}, "housing"),
        (lambda frame: frame, {"date": "housing"}, "not dates"),
        (lambda frame: frame, {"toml": '[fields.incom]\nlabel = "x"'}, "fields.incom: "),
        (
            lambda frame: frame,
            {"toml": '[fields.housing]\ntype = "category"\nlowest = 0'},
            "fields.housing.lowest",
        ),
        (lambda frame: frame, {"toml": '[fields.applied]\nrole = "feature"'}, "fields.applied.role"),
        (lambda frame: frame.with_columns(bad=1), {}, r"no loan is good: bad has '1' \(300\)"),
        (lambda frame: frame.with_columns(bad=(ROW_INDEX < 3).cast(int)), {}, "found 3 bad and 297 good"),
        (lambda frame: replace_cell(frame, "bad", 5, "2"), {}, r"rare values \(1\).*row 7.*--good"),
        (lambda frame: frame.select("loan_id", "bad"), {}, "No column is left"),
        (lambda frame: frame.with_columns(INCOME=1), {}, "more than one column"),
        (lambda frame: frame.write_csv(quote_style="never").encode(), {}, r"Row \d+ has more cells"),
        (lambda frame: frame.write_csv(include_header=False).encode(), {}, "--no-header"),
    ],
)
def test_invalid_training_file_error_names_cause(loan_frame, load_loan_dataset, transform, options, message):
    with pytest.raises(InvalidInput, match=message):
        load_loan_dataset(transform(loan_frame), **options)


def test_reused_spec_notes_absent_columns(loan_frame, load_loan_dataset):
    spec = load_loan_dataset(loan_frame, date="applied").spec.model_copy(update={"reused": True})
    loans = read_loans(loan_frame.drop("income", "applied").write_csv().encode(), spec)
    assert "In the last training file, but not in this one: income, applied." in loans.notes


def test_known_outcomes_use_training_labels(loan_frame, load_loan_dataset):
    spec = load_loan_dataset(loan_frame).spec
    table = read_table(b"x,BAD\n1,1.0\n2,0\n3,open\n4,\n", ReadOptions())
    assert read_known_outcomes(table, spec) == [True, False, None, None]
    assert read_known_outcomes(read_table(b"x,y\n1,1\n", ReadOptions()), spec) == [None]


CELLS = st.sampled_from(
    [
        *("", "NA", "0", "1", "1.0", "007", "2.5", "1,200", "1.200", "12%", "-9", "9999", "1e30", "yes", "N"),
        *("é", "a b", "3 kg", "2020-01-31", "03/04/2020", "13/04/20", "=1", '"', "male", "female"),
    ]
)
NAMES = st.sampled_from(["x", "id", "age", "weight", "date", "zip", "*", "^a$", 'a."b"', "row", "0", "é\\"])


@given(st.dictionaries(NAMES, st.lists(CELLS, min_size=1, max_size=4), min_size=1, max_size=2))
def test_any_table_is_rejected_or_round_trips(columns):
    cells = {"n": [str(index % 5) for index in range(24)], "bad": ["0", "1"] * 12}
    cells |= {name: (values * 24)[:24] for name, values in columns.items()}
    lines = [cells, *zip(*cells.values(), strict=True)]
    content = "\n".join(
        ";".join('"' + cell.replace('"', '""') + '"' for cell in line) for line in lines
    ).encode()
    loans = None
    with contextlib.suppress(LendscoreError):
        loans = read_loans(content, build_spec(None, {"target": "bad", "bad": ["1"]}))
    if loans:
        for reloaded in (
            read_loans(content, build_spec(render_spec_toml(loans), {})),
            deserialize_loans(serialize_loans(loans), loans.spec),
        ):
            assert reloaded.dataset.schema == loans.dataset.schema
            np.testing.assert_array_equal(reloaded.dataset.values, loans.dataset.values)
            np.testing.assert_array_equal(reloaded.dataset.weight, loans.dataset.weight)
