"""Unseen levels in expressions, and inputs that have the name of a protected field."""

import pytest

from tests.policy.test_rules import score_values


@pytest.mark.parametrize(
    ("when", "expected_decision"),
    [
        ("\"branch = 'branch 7'\"", "refer"),
        ("\"branch = 'branch 7'\"\nif_missing = 'pass'", "approve"),
        ('"branch is null"', "reject"),
        ('[{ field = "branch", is = "==", value = "branch 7" }]', "approve"),
    ],
)
def test_unseen_level_among_many_is_null_in_expressions(product, strong_application, when, expected_decision):
    toml = f'[[rules]]\ncode = "rule"\naction = "reject"\nreason = "Reason"\nwhen = {when}'
    decisions = score_values(product, toml, strong_application, "branch", ["branch 1", "brnch 7"])
    assert decisions == ["approve", expected_decision]


@pytest.mark.parametrize(
    ("allowed", "protected_as", "expected_status"),
    [("", "", 422), ('"gender"', "", 200), ("", ', protected_as = ""', 200)],
)
def test_input_with_protected_name_sets_no_terms(product, allowed, protected_as, expected_status):
    response = product.put_policy(
        f"allow_protected = [{allowed}]\n"
        f'inputs.gender = {{ type = "category", levels = ["F", "M"]{protected_as} }}\n'
        "terms = [{ when = \"gender = 'F'\", apr = 7 }, { apr = 9 }]"
    )
    assert response.status_code == expected_status
    assert ("depends on the protected field 'gender'" in response.text) == (expected_status == 422)
