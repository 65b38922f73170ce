"""Simulated instalment loans, and a policy for them that uses every key."""

import csv
import io
import math
import random

from app.scoring.serialization import serialize_decisions

MODEL_FIELDS = ("bureau_score", "income", "loan_amount", "term_months", "debt_to_income", "housing")
SPEC = """\
target = "bad"
bad = ["1"]

[derived]
amount_to_income = "loan_amount / income"

[fields.bureau_score]
special = [-9]
"""
POLICY = """\
[inputs]
fraud_flag = { type = "boolean" }
channel = { type = "category", levels = ["branch", "web", "broker"] }
other_payments = { type = "number" }
date_of_birth = { type = "date", protected_as = "age" }

[derived]
age_years = "years_between(date_of_birth, today)"
payment = "annuity(loan_amount, terms.apr, term_months)"

[grades]
A = 570
B = 0

[cutoff]
score = 535

[[cutoff.segments]]
when = "channel = 'broker'"
score = 555

[[terms]]
when = "score >= 570"
apr = 7.9
limit = "least(30000, 4 * income)"
tier = "'prime'"

[[terms]]
when = "score >= 550"
apr = 12.9
limit = 9000
tier = "'standard'"

[[terms]]
apr = 24.9
limit = 6000
tier = "'standard'"

[[rules]]
code = "fraud"
action = "reject"
reason = "The application could not be verified"
when = "fraud_flag"
if_missing = "pass"
overridable = false

[[rules]]
code = "under_age"
action = "reject"
reason = "Applicants must be 18 or older"
when = "age_years < 18"

[[rules]]
code = "affordability"
action = "reject"
reason = "Repayments would be too high for your income"
when = "payment / income > 0.15"

[[rules]]
code = "over_limit"
action = "reject"
reason = "The amount is above the limit for your application"
when = "loan_amount > terms.limit"
"""
OFFER = """
[offer]
amount = { field = "loan_amount", lowest = 1000, step = 500 }
term = { field = "term_months", values = [24, 36, 48] }
recompute = { debt_to_income = "100 * (other_payments + payment) / income" }
"""
STRONG_APPLICATION = {
    "bureau_score": 800,
    "income": 5000,
    "loan_amount": 2000,
    "term_months": 36,
    "debt_to_income": 8,
    "housing": "owned",
    "channel": "web",
    "other_payments": 300,
    "date_of_birth": "1990-05-17",
}


def generate_applications(row_count, seed):
    generator, applications = random.Random(seed), []
    for _ in range(row_count):
        income, other_payments = round(generator.lognormvariate(8, 0.4), -1), generator.randrange(0, 800, 10)
        amount, months = generator.randrange(1000, 14_000, 50), generator.choice([12, 24, 36, 42, 48])
        applications.append(
            {
                "bureau_score": generator.choices([round(generator.gauss(680, 70)), None, -9], [18, 1, 1])[0],
                "income": income,
                "loan_amount": amount,
                "term_months": months,
                "debt_to_income": round(100 * (other_payments + 1.2 * amount / months) / income, 1),
                "housing": generator.choice(["owned", "rented", "parents"]),
                "channel": generator.choices(["branch", "web", "broker", None], [6, 6, 6, 1])[0],
                "other_payments": other_payments,
                "date_of_birth": f"{generator.randrange(1960, 2000)}-03-14",
                "fraud_flag": generator.random() < 0.05,
            }
        )
    return applications


def simulate_loans_csv(row_count):
    generator, output = random.Random(1), io.StringIO()
    writer = csv.DictWriter(output, ["bad", *MODEL_FIELDS], extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for loan in generate_applications(row_count, seed=2):
        bureau_score = loan["bureau_score"] if (loan["bureau_score"] or 0) > 0 else 690
        log_odds = -3.8 - (bureau_score - 680) / 60 + loan["debt_to_income"] / 30
        log_odds += loan["loan_amount"] / loan["income"] / 4 + loan["term_months"] / 80
        writer.writerow(loan | {"bad": int(generator.random() < 1 / (1 + math.exp(-log_odds)))})
    return output.getvalue().encode()


def decide_applications(engine, applications, *, explain=True):
    matrix = engine.normaliser.normalise(applications)
    assert not matrix.errors
    return serialize_decisions(engine, engine.decide(matrix.values, None, explain=explain))
