import pytest

from app.intake.datasets.spec_writer import render_spec_toml


def select_key_notes(loans):
    return [note for note in loans.notes if note.startswith("Spec key")]


@pytest.mark.parametrize(
    ("field", "settings", "key", "expected"),
    [
        ("rate", "edges = [1, 10, 500]", "edges", "leaves a bin empty at 1, 500:"),
        ("rate", "special = [-7]", "special", "no loan has: -7."),
        ("rate", 'if_missing = "score"', "if_missing", "the field is required"),
        ("rate", 'role = "ignored"\nedges = [10]', "edges", 'the role is "ignored"'),
        ("rate", 'role = "protected"\nmonotone = "increasing"', "monotone", 'the role is "protected"'),
        ("rate", 'role = "protected"\nlowest = 0', "lowest", "only if a policy rule tests"),
        ("income", 'role = "id"\ntype = "number"', "type", "is read as a category"),
        ("bad", 'label = "Defaulted"', "label", "this column is the outcome"),
    ],
)
def test_unused_key_is_named(loan_frame, load_loan_dataset, field, settings, key, expected):
    (note,) = select_key_notes(load_loan_dataset(loan_frame, f"[fields.{field}]\n{settings}"))
    assert note.startswith(f"Spec key fields.{field}.{key} ")
    assert expected in note


def test_resolved_spec_has_no_unused_keys(loan_frame, load_loan_dataset):
    loans = load_loan_dataset(loan_frame, '[fields.rate]\nedges = [10]\nmonotone = "increasing"')
    assert (
        select_key_notes(loans)
        == select_key_notes(load_loan_dataset(loan_frame, render_spec_toml(loans)))
        == []
    )
