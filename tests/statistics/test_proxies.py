"""The proxy scan, and the intervals of approval ratios."""

import numpy as np
import pytest
from scipy.stats import binomtest

from app.intake.inference.proxy_names import find_likely_proxies
from app.statistics.fairness import (
    GroupRate,
    compute_rate_interval,
    compute_ratio_interval,
    list_grouped_fields,
)
from app.statistics.proxies import scan_loans
from app.statistics.ranking import compute_auc
from tests.support.datasets import make_category_field, make_dataset, make_number_field

RACE = make_category_field("race", "abcd", role="protected")


def scan_columns(race_codes, columns, **overrides):
    dataset = make_dataset([(RACE, race_codes), *columns], np.zeros(len(race_codes)), **overrides)
    return scan_loans(dataset, {field.name for field, _ in columns}).proxies


def make_levels(name, codes):
    return make_category_field(name, map(str, range(codes.max() + 1))), codes


def draw_independent_columns(random, row_count):
    return [
        (make_number_field("income"), random.lognormal(size=row_count)),
        (make_number_field("constant"), np.ones(row_count)),
        (make_number_field("blank"), np.full(row_count, np.nan)),
        *(
            make_levels(f"code_{count}", random.integers(count, size=row_count))
            for count in (3, 50, row_count // 3)
        ),
    ]


def test_planted_proxies_are_ranked_by_strength():
    random = np.random.default_rng(0)
    groups = random.choice(4, 4000, p=[0.6, 0.2, 0.15, 0.05])
    district = np.where(random.random(4000) < 0.9, 4 * random.integers(50, size=4000) + groups, 200)
    rent = random.normal(size=4000) + (groups == 1)
    columns = [
        (make_number_field("rent"), rent),
        *draw_independent_columns(random, 4000),
        make_levels("district", district),
    ]
    strongest, weaker = scan_columns(groups, columns)
    assert (strongest.field.name, weaker.field.name, weaker.group) == ("district", "rent", "b")
    assert strongest.strength > 0.95
    assert weaker.strength == pytest.approx(compute_auc(groups == 1, rent), abs=0.02)


@pytest.mark.parametrize("row_count", [150, 600, 3000])
def test_independent_fields_are_rarely_flagged(row_count):
    random = np.random.default_rng(row_count)
    flagged_count = sum(
        bool(
            scan_columns(
                random.choice(4, row_count, p=[0.6, 0.3, 0.08, 0.02]),
                draw_independent_columns(random, row_count),
            )
        )
        for _ in range(100)
    )
    assert flagged_count <= 3


def test_binary_proxy_strength_equals_auc_with_ties():
    random = np.random.default_rng(1)
    groups = random.integers(2, size=5000)
    is_blank = random.random(5000) < 0.1 + 0.5 * groups
    (proxy,) = scan_columns(groups, [(make_number_field("x"), np.where(is_blank, np.nan, 1))])
    assert proxy.strength == pytest.approx(compute_auc(groups == 1, is_blank), abs=0.002)


def test_repeat_borrower_does_not_predict_own_group():
    random, borrowers = np.random.default_rng(2), np.arange(3000) // 6
    groups, columns = random.integers(2, size=500)[borrowers], [make_levels("employer", borrowers)]
    assert scan_columns(groups, columns)
    assert scan_columns(groups, columns, groups=borrowers) == []


def test_likely_proxies_are_recognised_by_name():
    categories = ["zip_code", "PostCode", "addr_state", "Surname", "loan_state", "housing", "capacity"]
    fields = [make_category_field(name, "ab") for name in categories]
    fields += [make_number_field(name) for name in ("zip3", "years_at_address", "latitude")]
    assert list(find_likely_proxies(fields)) == [*categories[:4], "zip3", "latitude"]


def test_most_frequent_levels_of_long_list_are_groups():
    field = make_category_field("nationality", map(str, range(200)), role="protected")
    ((_, labels, codes),) = list_grouped_fields(
        [field], np.array([[150.0], [150], [3], [-1], [np.nan]]), None
    )
    assert [labels[code] for code in codes] == ["150", "150", "3", "(other)", "(not given)"]


def make_rate(approved, applicants):
    return GroupRate("", applicants, approved / applicants, None, False)


@pytest.mark.parametrize("approved", [0, 7, 40])
def test_rate_interval_equals_wilson(approved):
    expected = binomtest(approved, 40).proportion_ci(method="wilson")
    assert compute_rate_interval(make_rate(approved, 40)) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("rate", "reference_rate"), [(0.5, 0.7), (0.05, 0.2), (0.9, 0.98)])
def test_ratio_interval_covers_95_percent(rate, reference_rate):
    random = np.random.default_rng(3)
    intervals = [
        compute_ratio_interval(make_rate(count, 60), make_rate(reference_count, 200))
        for count, reference_count in random.binomial([60, 200], [rate, reference_rate], (2000, 2)).tolist()
    ]
    assert 0.93 < np.mean([low <= rate / reference_rate <= high for low, high in intervals]) < 0.98
