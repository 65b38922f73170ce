"""No automatic approval depends on a blank or an implausible value."""

import csv
import random

import pytest

from tests.formats.sample_inputs import simulate_loan
from tests.support.fixtures import PRODUCT

BLANK_WARNING = {"field": "bureau_score", "code": "missing_value"}
BLANK_REASON = BLANK_WARNING | {"text": "Bureau score was not provided", "points": None}


def test_missing_value_key_changes_only_decision_and_reasons(product, marginal_application):
    application = marginal_application | {"bureau_score": None}
    default, rejected, passed = (
        product.score_applications(toml, [application])[0]
        for toml in ("", 'missing_value = "reject"', 'missing_value = "pass"')
    )
    assert [(result["decision"], result["reasons"]) for result in (default, rejected, passed)] == [
        ("refer", [BLANK_REASON]),
        ("reject", [BLANK_REASON]),
        ("approve", []),
    ]
    for result in (default, rejected):
        assert (result["score"], result["pd"]) == (passed["score"], passed["pd"])
        assert result["warnings"] == passed["warnings"] == [BLANK_WARNING]


def test_blank_that_passes_at_its_worst_only_warns(product, strong_application):
    (result,) = product.score_applications("", [strong_application | {"housing": ""}])
    assert (result["decision"], result["reasons"]) == ("approve", [])
    assert result["warnings"] == [{"field": "housing", "code": "missing_value"}]


def test_worst_case_must_clear_the_review_band(product, strong_application):
    applications = [strong_application | {"housing": level} for level in (None, "owned", "rented", "parents")]
    blank_score, *scores = (result["score"] for result in product.score_applications("", applications))
    assert blank_score > min(scores)
    toml = f"[cutoff]\nscore = 300\n[review]\nabove = {min(scores) + 1 - 300}"
    (result,) = product.score_applications(toml, applications[:1])
    assert (result["decision"], result["reasons"][0]["code"]) == ("refer", "missing_value")


def test_each_blank_field_is_a_reason(product, marginal_application):
    (result,) = product.score_applications(
        "", [marginal_application | {"bureau_score": None, "income": None}]
    )
    actual = [(reason["code"], reason["field"]) for reason in result["reasons"]]
    assert actual == [("missing_value", "bureau_score"), ("missing_value", "income")]


@pytest.mark.parametrize("field", ["bureau_score", "income", "housing"])
def test_blanking_a_field_approves_no_rejected_applicant(product, field):
    generator = random.Random(5)
    applications = [simulate_loan(generator)[0] | {"branch": "branch 1"} for _ in range(300)]
    results = product.score_applications("", applications)
    pairs = zip(applications, results, strict=True)
    blanked = [application | {field: None} for application, result in pairs if result["decision"] == "reject"]
    assert {result["decision"] for result in product.score_applications("", blanked)} == {"refer", "reject"}


def test_file_scoring_checks_blanks(product, marginal_application, tmp_path):
    product.put_policy("# The default policy.").raise_for_status()
    with (tmp_path / "in.csv").open("w") as file:
        writer = csv.DictWriter(file, list(marginal_application))
        writer.writeheader()
        writer.writerows([marginal_application, marginal_application | {"bureau_score": None}])
    product.deployment.run_cli(
        "score", tmp_path / "in.csv", "--product", PRODUCT, "--out", tmp_path / "out.csv"
    )
    rows = csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [(row["decision"], row["reason_1"], row["warnings"]) for row in rows] == [
        ("approve", "", ""),
        ("refer", BLANK_REASON["text"], "bureau_score: missing_value"),
    ]


@pytest.mark.parametrize(("field", "value"), [("bureau_score", 999), ("income", -5000), ("enquiries", -1)])
@pytest.mark.parametrize(("toml", "expected"), [("", "refer"), ('far_out_of_range = "reject"', "reject")])
def test_implausible_value_is_not_approved(product, strong_application, field, value, toml, expected):
    (result,) = product.score_applications(toml, [strong_application | {field: value}])
    (reason,) = result["reasons"]
    assert (result["decision"], reason["code"], reason["field"]) == (expected, "out_of_range", field)
    assert reason["text"].endswith("outside the range that we can assess")


def test_value_just_outside_training_range_only_warns(product, strong_application):
    (result,) = product.score_applications("", [strong_application | {"bureau_score": 850}])
    assert result["decision"] == "approve"
    assert result["warnings"] == [{"field": "bureau_score", "code": "out_of_range"}]
