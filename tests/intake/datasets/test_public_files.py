"""Public credit datasets in their original file formats."""

from functools import cache

import numpy as np
import pytest

from app.intake.datasets.applications import list_field_names, read_applications
from app.intake.datasets.invalid_rows import count_invalid_rows
from app.intake.datasets.loans import load_loans, read_loans
from app.intake.datasets.serialization import deserialize_loans, serialize_loans
from app.intake.datasets.spec_writer import render_spec_toml
from app.intake.formats.tables import read_table
from app.schema.normaliser import Normaliser
from app.schema.spec import ReadOptions, build_spec

PUBLIC_FILES = {
    "taiwan_two_headers.csv": ({"target": "default", "bad": ["1"]}, (30_000, 6_636, 23_364)),
    "bankloan_fr.csv": ({"target": "defaut", "bad": ["1"]}, (700, 183, 517)),
    "german.data": ({"no_header": True, "target": "column_21", "bad": ["2"]}, (1_000, 300, 700)),
    "CreditScoring.csv": ({"target": "Status", "bad": ["2"], "good": ["1"]}, (4_455, 1_254, 3_200)),
    "LoanStats3a_16cols.csv": ({"target": "loan_status", "bad": ["Charged Off"]}, (39_786, 5_670, 34_116)),
    "lendingclub_raw_1000.csv": (
        {"target": "loan_status", "bad": ["Charged Off", "Default"], "good": ["Fully Paid"]},
        (1_000, 65, 212),
    ),
    "sba_case.csv": ({"target": "Default", "bad": ["1"]}, (2_101, 686, 1_415)),
    "auto_accepts.csv": ({"target": "bad", "bad": ["1"]}, (5_837, 1_196, 4_641)),
}


@pytest.fixture(scope="module")
def load_public_file(public_data_directory):
    return cache(
        lambda name: read_loans(
            public_data_directory / "as-saved" / name, build_spec(None, PUBLIC_FILES[name][0])
        )
    )


@pytest.mark.parametrize("name", PUBLIC_FILES)
def test_counts_match_and_dataset_round_trips(public_data_directory, load_public_file, name):
    loans = load_public_file(name)
    assert tuple(loans.summarise()[key] for key in ("rows", "bad", "good")) == PUBLIC_FILES[name][1]
    from_resolved_spec = read_loans(
        public_data_directory / "as-saved" / name, build_spec(render_spec_toml(loans), {})
    )
    for reloaded in (from_resolved_spec, deserialize_loans(serialize_loans(loans), loans.spec)):
        assert reloaded.dataset.schema == loans.dataset.schema
        assert reloaded.dataset.values.tobytes() == loans.dataset.values.tobytes()


@pytest.mark.parametrize(
    ("name", "columns", "expected"),
    [
        ("taiwan_two_headers.csv", "ID", {"role": "id"}),
        ("taiwan_two_headers.csv", "SEX MARRIAGE AGE", {"role": "protected"}),
        ("bankloan_fr.csv", "debit_carte_credit", {"type": "number", "max": 21}),
        ("CreditScoring.csv", "Income Assets Debt", {"special": [99999999]}),
        ("LoanStats3a_16cols.csv", "revol_util", {"type": "number", "percent": True, "max": 99.9}),
        ("LoanStats3a_16cols.csv", "zip_code", {"type": "category", "role": "feature"}),
        ("lendingclub_raw_1000.csv", "id member_id", {"role": "id"}),
        ("lendingclub_raw_1000.csv", "url desc dti_joint recoveries total_rec_int", {"role": "ignored"}),
        ("lendingclub_raw_1000.csv", "total_rec_prncp last_pymnt_amnt last_pymnt_d", {"role": "ignored"}),
        ("lendingclub_raw_1000.csv", "int_rate grade dti total_acc", {"role": "feature"}),
        ("sba_case.csv", "MIS_Status ChgOffDate ChgOffPrinGr Name", {"role": "ignored"}),
        ("sba_case.csv", "LoanNr_ChkDgt", {"role": "id"}),
        ("auto_accepts.csv", "weight", {"role": "weight"}),
        ("auto_accepts.csv", "age_oldest_tr", {"role": "feature"}),
    ],
)
def test_inferred_fields_match_expected(load_public_file, name, columns, expected):
    fields = {field["name"]: field for field in load_public_file(name).summarise()["fields"]}
    for column in columns.split():
        assert {key: fields[column].get(key) for key in expected} == expected, column


def test_weights_apply_and_rejects_allow_missing(public_data_directory, load_public_file):
    dataset = load_public_file("auto_accepts.csv").dataset
    assert dataset.bad_rate == pytest.approx(0.051, abs=0.001)
    rejects = read_table(
        public_data_directory / "as-saved/auto_rejects.csv", ReadOptions(), list_field_names(dataset.schema)
    )
    applications = read_applications(rejects, Normaliser(dataset.schema), allow_missing=True)
    assert (len(applications.values), applications.errors) == (4_233, {})


@pytest.mark.parametrize(
    "name", ["german", "crx", "sba", "credit_data", "hmeq", "taiwan", "lc_2007_11", "gmsc"]
)
def test_leak_free_columns_stay_features(public_data_directory, name):
    spec = build_spec(None, {"target": "bad", "bad": ["1"], "score_protected": True})
    loans = read_loans(public_data_directory / "clean" / f"{name}.csv", spec)
    assert {field.role for field in loans.dataset.schema.fields} == {"feature"}
    assert not any("suspicious" in note for note in loans.notes)


@pytest.mark.parametrize("name", PUBLIC_FILES)
def test_default_schema_accepts_all_training_rows(load_public_file, name):
    assert count_invalid_rows(load_public_file(name)) == 0


def test_plausible_range_excludes_entry_errors(load_public_file):
    fields = {field.name: field for field in load_public_file("auto_accepts.csv").dataset.schema.fields}
    assert fields["bureau_score"].plausible_max < 999
    assert fields["tot_income"].plausible_min == 0


def test_monotone_on_employment_length_reads_every_row(public_data_directory):
    name = "LoanStats3a_16cols.csv"
    spec = build_spec('[fields.emp_length]\nmonotone = "decreasing"', PUBLIC_FILES[name][0])
    loans = read_loans(public_data_directory / "as-saved" / name, spec)
    (field,) = (field for field in loans.dataset.schema.fields if field.name == "emp_length")
    assert (field.type, field.unit, field.seen_min, field.seen_max) == ("number", "years", 0, 10)
    assert count_invalid_rows(loans) == 0


@pytest.mark.parametrize(
    "path",
    [
        "as-saved/auto_accepts.csv",
        *(f"clean/{name}.csv" for name in ("sba", "credit_data", "hmeq", "taiwan", "lc_2007_11", "gmsc")),
    ],
)
def test_plausible_range_rarely_excludes_held_out_loans(public_data_directory, path):
    table = read_table(public_data_directory / path, ReadOptions(), [])
    is_held_out = np.random.default_rng(0).random(len(table)) < 0.2
    spec = build_spec(None, {"target": "bad", "bad": ["1"]})
    schema = load_loans(table.take(~is_held_out), spec).dataset.schema
    values = read_applications(table.take(is_held_out), Normaliser(schema)).values
    is_implausible = np.zeros(len(values), dtype=bool)
    for field, column in zip(schema.fields, values.T, strict=True):
        if field.role == "feature" and field.type == "number":
            is_outside = (column < field.plausible_min) | (column > field.plausible_max)
            is_implausible |= is_outside & ~np.isin(column, field.special)
    assert is_implausible.mean() < 0.005
