"""Counter-offers, against sending every point of the grid as an application."""

from itertools import product

import pytest

from app.errors import InvalidInput
from app.estimators.families import FAMILIES
from app.scoring import offers
from tests.support.full_policy import (
    MODEL_FIELDS,
    OFFER,
    POLICY,
    STRONG_APPLICATION,
    decide_applications,
    generate_applications,
)

APRS = (7.9, 12.9, 24.9)
MODEL_APPLICATION = {name: STRONG_APPLICATION[name] for name in MODEL_FIELDS}
AMOUNT_OFFER = '[offer]\namount = { field = "loan_amount", lowest = 1000, step = 500 }\n'


def search_by_brute_force(engine, application):
    """Return the best approved amount and term, or None."""
    points = []
    for amount, months, apr in product(range(1000, application["loan_amount"] + 1, 500), (24, 36, 48), APRS):
        payment = amount * apr / 1200 / (1 - (1 + apr / 1200) ** -months)
        ratio = round(100 * (application["other_payments"] + payment) / application["income"], 10)
        points.append(
            (apr, application | {"loan_amount": amount, "term_months": months, "debt_to_income": ratio})
        )
    results = decide_applications(engine, [point for _, point in points], explain=False)
    return max(
        (
            (point["loan_amount"], point["term_months"])
            for (apr, point), result in zip(points, results, strict=True)
            if result["decision"] == "approve" and result["terms"]["apr"] == apr
        ),
        key=lambda pair: (pair[0], -abs(pair[1] - application["term_months"]), -pair[1]),
        default=None,
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_offer_is_approved_and_largest(build_engine, family):
    engine, applications = build_engine(POLICY + OFFER, family), generate_applications(80, seed=5)
    offer_counts = {True: 0, False: 0}
    for application, result in zip(applications, decide_applications(engine, applications), strict=True):
        assert ("offer" in result) == (result["decision"] == "reject") == ("terms" not in result)
        if "offer" not in result:
            continue
        offer = result["offer"]
        offer_counts[offer is not None] += 1
        best = offer and (offer["application"]["loan_amount"], offer["application"]["term_months"])
        assert best == search_by_brute_force(engine, application)
        if offer:
            (accepted,) = decide_applications(engine, [application | offer["application"]])
            assert accepted["decision"] == "approve"
            assert all(accepted[key] == offer[key] for key in ("score", "pd", "terms"))
    assert min(offer_counts.values()) >= 5


def test_offers_do_not_depend_on_batch_or_block_size(build_engine, monkeypatch):
    engine, applications = build_engine(POLICY + OFFER), generate_applications(60, seed=6)
    expected = decide_applications(engine, applications)
    assert [decide_applications(engine, [application])[0] for application in applications] == expected
    monkeypatch.setattr(offers, "_MAX_BLOCK_POINTS", 100)
    assert decide_applications(engine, applications) == expected


def test_offer_with_non_monotone_rule_is_largest(build_engine):
    rule = '[[rules]]\ncode = "band"\naction = "reject"\nreason = "Amount"\nwhen = "loan_amount not in (1500, 4000)"\n'
    applications = [MODEL_APPLICATION | {"loan_amount": amount} for amount in (5200, 3999, 1400, 900)]
    results = decide_applications(build_engine(AMOUNT_OFFER + rule), applications)
    amounts = [result["offer"] and result["offer"]["application"] for result in results]
    assert amounts == [{"loan_amount": 4000}, {"loan_amount": 1500}, None, None]


def test_offer_for_category_term_takes_nearest_level(build_engine):
    toml = (
        '[inputs]\nplan = { type = "category", levels = ["60 months", "12 months", "36 months", "48 months"] }\n'
        f'{AMOUNT_OFFER}term = {{ field = "plan", values = ["12 months", "36 months"] }}\n'
        '[[rules]]\ncode = "plan"\naction = "reject"\nreason = "Plan"\nwhen = "plan = \'60 months\'"\n'
    )
    (result,) = decide_applications(build_engine(toml), [MODEL_APPLICATION | {"plan": "60 months"}])
    assert result["offer"]["application"] == {"loan_amount": 2000, "plan": "36 months"}


def test_recompute_sees_updated_derived_field(build_engine):
    rule = '[[rules]]\ncode = "ratio"\naction = "reject"\nreason = "Ratio"\nwhen = "debt_to_income > 6"\n'
    recompute = 'recompute = { debt_to_income = "20 * amount_to_income" }\n'
    (result,) = decide_applications(build_engine(AMOUNT_OFFER + recompute + rule), [MODEL_APPLICATION])
    assert result["offer"]["application"] == {"loan_amount": 1500, "debt_to_income": 6}


def test_blank_in_recomputed_field_gives_no_offer(build_engine):
    application = STRONG_APPLICATION | {"loan_amount": 13_000, "term_months": 12}
    results = decide_applications(
        build_engine(POLICY + OFFER), [application, application | {"other_payments": None}]
    )
    assert [result["offer"] is None for result in results] == [False, True]


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ('field = "loan_amount"', 'field = "housing"', "offer.amount.field"),
        ('field = "loan_amount"', 'field = "amount_to_income"', "offer.amount.field"),
        ('field = "term_months"', 'field = "loan_amount"', "offer.term.field"),
        ("step = 500", "step = 0.01", "offer.amount.step"),
        ("[24, 36, 48]", '["long"]', "offer.term.values"),
        ("+ payment", "+ score", "offer.recompute.debt_to_income"),
        ("+ payment", "+ debt_to_income", "offer.recompute.debt_to_income"),
    ],
)
def test_invalid_offer_names_key(build_engine, old, new, key):
    with pytest.raises(InvalidInput) as raised:
        build_engine(POLICY + OFFER.replace(old, new))
    assert raised.value.errors[0].field == key
