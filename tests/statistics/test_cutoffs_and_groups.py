from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.schema.fields import Field
from app.statistics.cutoffs import build_cutoff_table, find_most_profitable, find_nearest_approval_rate
from app.statistics.fairness import assign_groups, compute_approval_by_group, compute_approval_rates


@given(st.lists(st.tuples(st.integers(500, 510), st.integers(1, 9), st.integers(0, 4)), min_size=1))
def test_cutoff_approves_scores_at_or_above_it(rows):
    scores, good, bad = np.array(rows).T
    for row in build_cutoff_table(scores, good, bad, 3, cutoffs=range(499, 513)):
        approved_goods, approved_bads, total = (
            good[scores >= row.cutoff].sum(),
            bad[scores >= row.cutoff].sum(),
            (good + bad).sum(),
        )
        assert row[1:4] == pytest.approx(
            (
                (approved_goods + approved_bads) / total,
                approved_bads / max(approved_goods + approved_bads, 1),
                (approved_goods - 3 * approved_bads) / total,
            )
        )


def test_cutoff_selection_by_profit_and_approval_rate():
    table = build_cutoff_table([600, 500, 550], [50, 10, 30], [1, 6, 3])
    assert [row.cutoff for row in table] == [500, 550, 600]
    assert find_most_profitable(table).cutoff == 550
    assert find_nearest_approval_rate(table, 0.55).cutoff == 600


def test_small_group_is_never_the_reference():
    highest, at_limit, below_limit, tiny = compute_approval_rates(
        ["a", "b", "c", "tiny", "none"], [100, 100, 100, 3, 0], [50, 40, 39, 3, 0]
    )
    assert (highest.ratio, at_limit.adverse, below_limit.adverse, tiny.ratio, tiny.approval_rate) == (
        1,
        False,
        True,
        None,
        1,
    )


def test_missing_group_is_never_the_reference():
    assert [rate.ratio for rate in compute_approval_rates(["a", "(not given)"], [100, 100], [40, 80])] == [
        1,
        2,
    ]


def list_group_labels(values, as_of_days=None, **field):
    labels, codes = assign_groups(Field(name="x", **field), np.array(values, float), as_of_days)
    return [labels[code] for code in codes]


def test_age_bands_for_years_dates_and_birth_years():
    age, day = {"protected_as": "age"}, date(2027, 3, 1).toordinal()
    ages = list_group_labels([24, 61.9, 62, np.nan, 999], type="number", special=(999,), **age)
    assert ages == ["under 25", "55 to 61", "62 and over", "(not given)", "(not given)"]
    births = [date(1965, 3, 5).toordinal(), date(1965, 2, 25).toordinal()]
    assert list_group_labels(births, day, type="date", **age) == ["55 to 61", "62 and over"]
    assert list_group_labels([1966, 1965], day, type="number", **age) == ["55 to 61", "62 and over"]


def test_levels_and_number_codes_are_groups():
    assert list_group_labels([1, -1, 5], type="category", levels=("f", "m")) == ["m", "(other)", "(other)"]
    assert list_group_labels([1, 2], type="number", seen_min=1, seen_max=2) == ["1", "2"]


def test_rows_are_weighted():
    field = Field(name="sex", type="category", levels=("f", "m"))
    rates = compute_approval_by_group(
        field, np.array([0.0, 0, 1]), [True, False, True], np.array([30.0, 10, 50])
    )
    assert [(rate.group, rate.ratio) for rate in rates] == [("f", 0.75), ("m", 1)]
