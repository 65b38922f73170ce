import pytest

from app.intake.inference.label_notes import is_cryptic_label
from app.intake.inference.labels import build_label


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("annual_inc", "Annual income"),
        ("tot_derog", "Total derogatory marks"),
        ("DEROG", "Derogatory marks"),
        ("emp_length", "Employment length"),
        ("no_of_dependents", "Number of dependents"),
        ("LIMIT_BAL", "Limit balance"),
        ("LOAN", "Loan"),
        ("Times30-59DaysLate", "Times 30-59 days late"),
        ("Loan amount (€)", "Loan amount (€)"),
    ],
)
def test_label_expands_unambiguous_abbreviations(name, expected):
    assert build_label(name) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("msrp", "MSRP"), ("fico_range_low", "FICO range low"), ("ApprovalQTR", "Approval QTR"), ("YOJ", "YOJ")],
)
def test_label_keeps_acronyms_in_capitals(name, expected):
    assert build_label(name) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("NoEmp", "NoEmp"),
        ("no_dependents", "no_dependents"),
        ("emp_count", "Emp count"),
        ("price_inc_vat", "Price inc VAT"),
        ("util_bills", "Util bills"),
        ("loan_cur", "Loan cur"),
    ],
)
def test_label_leaves_ambiguous_abbreviations(name, expected):
    assert build_label(name) == expected


@pytest.mark.parametrize("name", ["num_ccjs", "NumCCJs"])
def test_label_capitalises_plural_acronym(name):
    assert build_label(name) == "Number CCJs"


@pytest.mark.parametrize(
    "label", ["CLAGE", "MORTDUE", "YOJ", "Age oldest tr", "Total rev line", "A12", "Prncp due"]
)
def test_abbreviated_label_is_cryptic(label):
    assert is_cryptic_label(label)


@pytest.mark.parametrize(
    "label", ["Debt to income", "FICO range low", "Number CCJs", "Employment length", "LOAN AMOUNT", "Job"]
)
def test_unabbreviated_label_is_not_cryptic(label):
    assert not is_cryptic_label(label)


def test_cryptic_label_note_lists_only_default_labels(load_loan_dataset, loan_frame):
    frame = loan_frame.rename({"amount": "MORTDUE", "income": "CLAGE", "rate": "YOJ", "housing": "HSG"})
    toml = '[fields]\nCLAGE.label = "Credit age"\nYOJ.reason = "Short employment"\nHSG.role = "ignored"'
    (note,) = [note for note in load_loan_dataset(frame, toml).notes if "abbreviations" in note]
    assert note.endswith(": MORTDUE. Give each a `label` or a `reason` in the spec.")
