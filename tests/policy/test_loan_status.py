import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.policy.loan_status import UNDATED, DefaultDefinition, OutcomeReport, select_effective_reports
from app.schema.spec import DaysPastDue, Spec

DECISION_DAY = 1000
ONE_YEAR_DEFINITION = DefaultDefinition.from_spec(Spec())


def build_arrears(days_past_due, days_after_decision):
    return OutcomeReport(None, days_past_due, DECISION_DAY + days_after_decision)


def build_status(status, days_after_decision=None):
    return OutcomeReport(
        status, None, UNDATED if days_after_decision is None else DECISION_DAY + days_after_decision
    )


@pytest.mark.parametrize(
    ("reports", "status", "label", "has_maturity_day"),
    [
        ([build_status("good")], "good", False, False),
        ([build_status("good", 364)], "good", None, False),
        ([build_arrears(30, 365)], "good", False, False),
        ([build_arrears(90, 365)], "indeterminate", None, False),
        ([build_arrears(91, 200)], "bad", True, True),
        # cured arrears still count
        ([build_arrears(120, 200), build_arrears(0, 400)], "bad", True, False),
        # the same date corrects
        ([build_arrears(120, 200), build_arrears(0, 200), build_arrears(0, 400)], "good", False, False),
        # a default, but after the window
        ([build_arrears(0, 370), build_arrears(120, 600)], "bad", False, False),
        ([build_status("good", 370), build_status("bad", 600)], "bad", False, False),
        # it may have gone bad in the window
        ([build_status("good", 300), build_status("bad", 600)], "bad", True, False),
        # a correction
        ([build_status("good", 370), build_status("bad")], "bad", True, False),
        ([build_arrears(120, 200), build_status("good")], "good", False, False),
        # a write-off has no arrears left
        ([build_status("bad"), build_arrears(0, 100)], "bad", True, False),
        ([build_status("not_taken_up"), build_arrears(0, 400)], "good", False, False),
    ],
)
def test_reports_determine_status_and_label(reports, status, label, has_maturity_day):
    loan_status = ONE_YEAR_DEFINITION.compute_loan_status(select_effective_reports(reports), DECISION_DAY)
    assert (loan_status.status, loan_status.label) == (status, label)
    assert (loan_status.maturity_day > 0) == has_maturity_day


def test_spec_sets_window_and_thresholds():
    spec = Spec(window_months=24, days_past_due=DaysPastDue(column="x", bad_above=60, good_up_to=0))
    assert DefaultDefinition.from_spec(spec) == DefaultDefinition(window_days=730, good_up_to=0, bad_above=60)


@given(st.dictionaries(st.integers(1, 800), st.integers(0, 200), min_size=1), st.randoms())
def test_dated_reports_ignore_order_and_duplicates(arrears, random):
    reports = [
        build_arrears(days_past_due, days_after_decision)
        for days_after_decision, days_past_due in sorted(arrears.items())
    ]
    shuffled_duplicates = random.sample(reports * 2, 2 * len(reports))
    loan_status = ONE_YEAR_DEFINITION.compute_loan_status(
        select_effective_reports(shuffled_duplicates), DECISION_DAY
    )
    assert loan_status == ONE_YEAR_DEFINITION.compute_loan_status(reports, DECISION_DAY)
    assert (loan_status.days_past_due, loan_status.bad is True) == (
        max(arrears.values()),
        max(arrears.values()) > 90,
    )
