"""A lender's policy for the simulated portfolio: 10 derived values, 3 segments, 10 rows of terms, and rules."""

import random
from datetime import date, timedelta

import numpy as np

from app.policy.schemas import parse_policy
from app.scoring.decision_engine import REJECT, DecisionEngine

REJECTED_SHARE = 0.3
OFFER_POINT_COUNT = 100
OFFER_TERMS = (36, 48, 60, 72)
INPUTS = """\
[inputs]
fraud_flag = { type = "boolean", required = true }
channel = { type = "category", levels = ["branch", "web", "broker"] }
employed_since = { type = "date" }
bureau_searches = { type = "number" }
arrears_days = { type = "number" }
"""
DERIVED = {
    "income": "coalesce(disposable_income, 800)",
    "job_days": "days_between(employed_since, today)",
    "payment": "annuity(loan_amount, terms.apr, term_months)",
    "outgoings": "other_installments + payment",
    "payment_share": "payment / income",
    "outgoings_share": "outgoings / income",
    "residual_income": "income - outgoings - 110 * coalesce(dependents, 0)",
    "income_multiple": "loan_amount / (12 * income)",
    "age_at_end": "age + term_months / 12",
    "total_interest": "payment * term_months - loan_amount",
}
# Each is a condition, and the points that it adds to the cutoff.
SEGMENTS = (
    ("channel = 'broker'", 12),
    ("loan_amount > 20000", 8),
    ("bank_relationship = 'account holder' and job_days > 730", -6),
)
# Each is a condition, the APR and the limit.
TERMS = tuple(
    (
        f"score >= {630 - 12 * index}" if index < 9 else None,
        5.9 + 1.5 * index,
        f"least({cap}, {cap // 1500} * income)",
    )
    for index, cap in enumerate(range(60_000, 20_000, -4000))
)
# Each is an action, a condition with one threshold, and that threshold's first value and step.
_RULE_TEMPLATES = (
    ("reject", "fraud_flag and loan_amount > {}", 400, 35),
    ("reject", "payment_share > {}", 0.55, -0.005),
    ("reject", "outgoings_share > {} and housing = 'rented'", 0.65, -0.006),
    ("reject", "residual_income < {}", 50, 7),
    ("reject", "income_multiple > {} and channel in ('web', 'broker')", 1.9, -0.02),
    ("reject", "age_at_end > {}", 79, -0.25),
    ("refer", "total_interest > {} * loan_amount", 0.7, -0.006),
    ("reject", "loan_amount > {} * terms.limit", 1, -0.01),
    ("reject", "arrears_days >= {}", 90, -2),
    ("refer", "bureau_searches > 5 and score < {}", 570, 3),
    ("refer", "job_days < {} and employment = 'employed'", 60, 4),
    ("reject", "employment = 'unemployed' and loan_amount > {}", 7000, -150),
    ("refer", "term_months > 72 and loan_amount < {}", 9000, 120),
    ("refer", "interest_rate = 'variable' and 1.25 * payment > {} * income", 0.55, -0.004),
    ("refer", "coalesce(dependents, 0) >= 4 and income < {}", 1200, 15),
    ("refer", "bank_relationship = 'no account' and loan_amount > {}", 28_000, -300),
    ("reject", "pd > 0.08 and other_installments > {}", 650, -9),
    ("refer", "repayment_type = 'bank transfer' and arrears_days > 0 and payment > {}", 280, -5),
    ("refer", "channel = 'web' and (bureau_searches > 7 or job_days < 180) and payment > {}", 300, -6),
    ("reject", "housing = 'with family' and outgoings > {}", 1000, -11),
)
_SCOPES = (
    *(f"region = '{region}'" for region in ("capital", "coast", "north", "east", "south", "west")),
    *(f"sector = '{sector}'" for sector in ("services", "manufacturing", "finance")),
)


def build_rules(rule_count):
    """Return each rule's code, action and condition. After the first 20, each tightens one for a region or sector."""
    rules = []
    for index in range(rule_count):
        variant, template_index = divmod(index, len(_RULE_TEMPLATES))
        action, template, threshold, step = _RULE_TEMPLATES[template_index]
        when = template.format(round(threshold + variant * step, 4))
        rules.append((f"rule_{index}", action, f"{when} and {_SCOPES[variant - 1]}" if variant else when))
    return rules


def add_inputs(applications):
    """Return `applications` with simulated values for the policy's inputs."""
    generator, today = random.Random(0), date.today()
    return [
        application
        | {
            "fraud_flag": generator.random() < 0.01,
            "channel": generator.choices(("branch", "web", "broker"), (4, 4, 2))[0],
            "employed_since": (today - timedelta(round(generator.expovariate(1 / 2500)))).isoformat(),
            "bureau_searches": int(generator.expovariate(1 / 2)),
            "arrears_days": generator.choices((0, 30, 60, 90, 120), (90, 5, 3, 1, 1))[0],
        }
        for application in applications
    ]


def build_policy(cutoff, rule_count=20):
    lines = [INPUTS, "[derived]", *(f'{name} = "{text}"' for name, text in DERIVED.items())]
    lines.append(f"[cutoff]\nscore = {cutoff}")
    lines += (f'[[cutoff.segments]]\nwhen = "{when}"\nscore = {cutoff + shift}' for when, shift in SEGMENTS)
    for when, apr, limit in TERMS:
        lines += ["[[terms]]", f'when = "{when}"' if when else "", f'apr = {apr:.1f}\nlimit = "{limit}"']
    lines += (
        f'[[rules]]\ncode = "{code}"\naction = "{action}"\nreason = "Reason for {code}"\nwhen = "{when}"'
        for code, action, when in build_rules(rule_count)
    )
    return "\n".join(lines) + "\n"


def build_engine(artifact, toml):
    return DecisionEngine(artifact.model, artifact.baseline, parse_policy(toml))


def calibrate_policy(artifact, applications):
    """Return the cutoff that rejects `REJECTED_SHARE` of `applications`, and the TOML of an offer.

    The offer's grid has `OFFER_POINT_COUNT` points for a rejected application of mean amount.
    """
    low, high = 400, 700
    while low < high:
        cutoff = (low + high) // 2
        engine = build_engine(artifact, build_policy(cutoff))
        values = engine.normaliser.normalise(applications).values
        is_rejected = engine.decide(values, None, explain=False).decision == REJECT
        low, high = (cutoff + 1, high) if is_rejected.mean() < REJECTED_SHARE else (low, cutoff)
    mean_amount = np.array([application["loan_amount"] for application in applications])[is_rejected].mean()
    step = int((mean_amount - 500) * len(OFFER_TERMS) / OFFER_POINT_COUNT)
    return (
        low,
        f"""\
[offer]
amount = {{ field = "loan_amount", lowest = 500, step = {step} }}
term = {{ field = "term_months", values = {list(OFFER_TERMS)} }}
recompute.installment = "round(annuity(loan_amount, 9, term_months), 2)"
recompute.debt_to_income = "round(100 * (other_installments + installment) / income, 1)"
""",
    )
