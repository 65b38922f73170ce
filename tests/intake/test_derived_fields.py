"""Derived fields in a spec: their values on every path, their inherited status and the blank check."""

import csv
import io
import math
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.errors import InvalidInput
from app.intake.datasets import serialization
from app.intake.datasets.applications import read_applications
from app.intake.datasets.loans import read_loans
from app.intake.datasets.spec_writer import render_spec_toml
from app.intake.formats.tables import read_table
from app.schema.fields import Schema
from app.schema.normaliser import Normaliser
from app.schema.spec import ReadOptions, build_spec
from app.services.training.corrections import apply_corrections


def generate_loans(row_count, seed=0):
    rng, loans = np.random.default_rng(seed), []
    for _ in range(row_count):
        income, debt = int(rng.integers(10, 60)) * 100, round(float(rng.uniform(0, 3000)), 2)
        is_bad = bool(rng.random() < 0.05 + 0.4 * min(debt / income, 1.5))
        loans.append(
            {
                "applied_on": (date(2024, 1, 1) + timedelta(int(rng.integers(700)))).isoformat(),
                "date_of_birth": (date(1960, 1, 1) + timedelta(int(rng.integers(14_000)))).isoformat(),
                "income": income,
                "debt": None if rng.random() < 0.1 else debt,
                "cards": int(rng.choice([0, 1, 2, 3, -1])),
                "housing": [None, "own", "rent", "rent", "family"][rng.integers(5)],
                "recoveries": int(rng.integers(1, 900)) * is_bad,
                "bad": int(is_bad),
            }
        )
    return loans


def format_csv(loans):
    stream = io.StringIO()
    writer = csv.DictWriter(stream, list(loans[0]))
    writer.writeheader()
    writer.writerows(loans)
    return stream.getvalue().encode()


LOANS = generate_loans(200)
LOANS[0]["housing"] = "boat"  # a rare level, which the model does not name
CONTENT = format_csv(LOANS)
APPLICATIONS = [{name: value for name, value in loan.items() if name != "bad"} for loan in LOANS]
BASE_SPEC = """target = "bad"
bad = ["1"]
date = "applied_on"
fields.cards.special = [-1]
fields.housing.role = "ignored"
"""


def load_with_derived(derived, extra_toml="", base_spec=BASE_SPEC):
    lines = "".join(f'derived.{name} = "{expression}"\n' for name, expression in derived.items())
    return read_loans(CONTENT, build_spec(base_spec + lines + extra_toml, {}))


def get_fields(loans):
    return {field.name: field for field in loans.dataset.schema.fields}


NUMBERS = st.recursive(
    st.sampled_from(
        [
            *("income", "debt", "cards", "0", "0.35", "12"),
            *("years_between(date_of_birth, today)", "days_between('2024-06-01', today)"),
        ]
    ),
    lambda operands: st.builds(
        str.format,
        st.sampled_from(
            [
                *("({} + {})", "({} - {})", "({} * {})", "({} / {})", "least({}, {})", "coalesce({}, {})"),
                *("ln({}) + round({}, 1)", "power({}, 0.3) - exp({} / 1000)", "annuity({}, 7.9, {})"),
                "case when housing = 'rent' then {} else {} end",
                "case when {} > {} or housing is null then 1 else 2 end",
            ]
        ),
        operands,
        operands,
    ),
    max_leaves=6,
)


@settings(max_examples=15)
@given(NUMBERS, NUMBERS)
def test_values_agree_in_training_file_batch_and_single_application(first, second):
    loans = load_with_derived(
        {
            "band": f"case when amount > {second} then 'high' when amount <= {second} then 'low' end",
            "amount": f"debt + {first}",
            "is_large": f"amount / income > {second}",
            "tenure": f"case when amount > {second} then coalesce(housing, 'other') else housing end",
        },
        "fields.recoveries.role = 'ignored'\n",
    )
    expected, days = loans.dataset.values[:, -4:], loans.dataset.days
    normaliser = Normaliser(Schema.model_validate_json(loans.dataset.schema.model_dump_json()))
    columns = [normaliser.find_column(name) for name in ("band", "amount", "is_large", "tenure")]
    matrices = (
        normaliser.normalise(APPLICATIONS, days).values,
        read_applications(read_table(CONTENT, ReadOptions()), normaliser, today=days).values,
        read_applications(loans.canonical_table, normaliser, allow_missing=True).values,
        np.vstack(
            [normaliser.normalise([APPLICATIONS[row]], [days[row]]).values for row in range(len(days))]
        ),
    )
    for values in matrices:
        np.testing.assert_array_equal(values[:, columns], expected)
    for index, column in enumerate(loans.columns[-4:]):
        if loans.dataset.schema.fields[columns[index]].role != "ignored":
            np.testing.assert_array_equal(column.values, expected[:, index])


def test_values_follow_loan_date_special_codes_and_blanks():
    loans = load_with_derived({"years": "years_between(date_of_birth, today)", "per_card": "debt / cards"})
    for loan, (years, per_card) in zip(LOANS, loans.dataset.values[:, -2:], strict=True):
        applied_on, born_on = loan["applied_on"], loan["date_of_birth"]
        assert years == int(applied_on[:4]) - int(born_on[:4]) - (applied_on[4:] < born_on[4:])
        is_null = loan["debt"] is None or loan["cards"] <= 0
        assert math.isnan(per_card) if is_null else per_card == pytest.approx(loan["debt"] / loan["cards"])


@pytest.mark.parametrize(
    "extra_toml", ["", "fields.recoveries.role = 'ignored'\nfields.scaled.protected_as = ''"]
)
def test_field_inherits_protected_and_leaking_status(extra_toml):
    derived = {
        "years": "years_between(date_of_birth, today)",
        "scaled": "income / years",
        "diluted": "income + recoveries / 1000",
        "burden": "debt / income",
    }
    fields = get_fields(load_with_derived(derived, extra_toml))
    assert [(fields[name].role, fields[name].protected_as) for name in derived] == [
        *[("protected", "age")] * 2,
        ("ignored", None),
        ("feature", None),
    ]
    assert fields["diluted"].why.endswith("derived from recoveries")


def test_scored_field_requires_its_unscored_inputs_and_is_not_sent():
    loans = load_with_derived(
        {"years": "years_between(date_of_birth, today)", "burden": "debt / income"},
        "fields.years.role = 'feature'\nfields.income.role = 'ignored'\n",
    )
    assert get_fields(loans)["years"].protected_as == "age"
    errors = Normaliser(loans.dataset.schema).normalise([{"cards": 1, "burden": 0.1}]).errors[0]
    assert {(error.field, error.code) for error in errors} == {
        ("burden", "unknown_field"),
        ("income", "required"),
        ("date_of_birth", "required"),
    }
    assert any(note.startswith("debt is scored both itself and through burden") for note in loans.notes)


def test_level_that_only_policy_names_is_null_in_derived_field():
    schema = load_with_derived({"is_owner": "housing = 'own'"}).dataset.schema
    application = APPLICATIONS[0] | {"housing": "hostel"}
    for normaliser in (Normaliser(schema), Normaliser(schema, {"housing": ["hostel"]})):
        assert math.isnan(normaliser.normalise([application]).values[0, -1])


def test_written_spec_and_stored_loans_give_same_fields():
    loans = load_with_derived(
        {"years": "years_between(date_of_birth, today)", "burden": "debt / income", "lost": "recoveries / 2"},
        "fields.income.role = 'ignored'\nfields.burden.label = 'Debt burden'\n",
    )
    written_spec = build_spec(render_spec_toml(loans), {})
    for copy in (
        read_loans(CONTENT, written_spec),
        read_loans(CONTENT, loans.spec.model_copy(update={"reused": True})),
        serialization.deserialize_loans(serialization.serialize_loans(loans), loans.spec),
    ):
        assert copy.dataset.schema == loans.dataset.schema
        np.testing.assert_array_equal(copy.dataset.values, loans.dataset.values)


@pytest.mark.parametrize(
    ("derived", "key", "detail"),
    [
        ({"a": "b + debt", "b": "a"}, "derived.a", "depends on itself"),
        ({"a": "debt / incme"}, "derived.a", "position 8: 'incme' is not a known name"),
        ({"a": "bad + 1"}, "derived.a", "not a known name"),
        ({"a": "housing + 1"}, "derived.a", "expected a number"),
        ({"a": "1 + 1"}, "derived.a", "at least one field"),
        ({"Income": "debt"}, "derived.Income", "also a column"),
        ({"today": "debt"}, "derived", "reserved"),
        ({"a": "days_between(date_of_birth, today)"}, "derived.a", "the loan's date"),
    ],
)
def test_invalid_definition_names_its_key(derived, key, detail):
    with pytest.raises(InvalidInput) as raised:
        load_with_derived(derived, base_spec='target = "bad"\nbad = ["1"]\n')
    (error,) = raised.value.errors
    assert error.field == key
    assert detail in error.detail


def test_console_corrections_keep_derived_fields():
    loans = load_with_derived({"burden": "debt / income", "years": "years_between(date_of_birth, today)"})
    corrected_spec = apply_corrections(loans.spec, {"role": {"income": "protected", "years": "feature"}})
    fields = get_fields(
        read_loans(CONTENT, build_spec(render_spec_toml(read_loans(CONTENT, corrected_spec)), {}))
    )
    assert [(fields[name].role, fields[name].derivation.expression) for name in loans.spec.derived] == [
        ("protected", "debt / income"),
        ("feature", "years_between(date_of_birth, today)"),
    ]
