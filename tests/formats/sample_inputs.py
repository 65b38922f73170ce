"""The simulated loans, applications and policies from which a release's samples are written."""

import csv
import io
import math
import random

SPEC = """\
target = "bad"
bad = ["1"]
id = ["loan_id"]

[fields.bureau_score]
special = [-9]

[fields.loan_amount]
reason = "Amount of credit requested"
"""
RULES = """\
[[rules]]
code = "fraud"
action = "reject"
reason = "The application could not be verified"
when = [{ field = "fraud_flag", is = "==", value = true }]
if_missing = "pass"

[[rules]]
code = "variable_rate"
action = "refer"
reason = "Type of interest rate requested"
when = [{ field = "rate_type", is = "==", value = "variabel" }]

[[rules]]
code = "young_and_large"
action = "reject"
reason = "The amount is too high for an applicant under 25"
when = [{ field = "loan_amount", is = ">", value = 6000 }, { field = "age", is = "<", value = 25 }]

[[rules]]
code = "low_bureau_score"
action = "refer"
reason = "Credit bureau score"
when = [{ field = "bureau_score", is = "<", value = 560 }]

[[rules]]
code = "many_applications"
action = "refer"
reason = "Number of recent applications"
when = [{ field = "history.recent_applications", is = ">=", value = 3 }]
"""
RULES_POLICY = f"[cutoff]\npd = 0.3\n\n[review]\nbelow = 5\nabove = 5\n\n{RULES}"
STRICT_POLICY = f"""\
far_out_of_range = "reject"
reason_reference = "near_cutoff"
notice = "Application $application_id, $date, score $score against $cutoff:\\n$reasons"

[cutoff]
approval_rate = 0.7

[grades]
A = 570
B = 0

[history]
earlier_default = "reject"

[reasons.income]
code = "affordability"
text = "Repayments are high for your income"

[reasons.loan_amount]
code = "affordability"

{RULES}if_missing = "pass"
"""
# Each is applied to an ordinary application.
EDGE_CASES = (
    {"bureau_score": None},
    {"income": ""},
    {"bureau_score": None, "income": None, "housing": None},
    {"bureau_score": -9},
    {"age": None, "loan_amount": 9000},
    {"age": 21, "loan_amount": 9000},
    {"housing": "houseboat"},
    {"housing": "houseboat", "purpose": "wedding", "rate_type": "capped"},
    {"rate_type": "variabel"},
    {"guarantor": True},
    {"guarantor": 2},
    {"enquiries": 9},
    {"bureau_score": 999},
    {"income": -500},
    {"income": 900_000},
    {"loan_amount": 900_000, "enquiries": 400},
    {"fraud_flag": True},
    {"fraud_flag": "Y"},
    {"fraud_flag": 1},
    {"fraud_flag": None},
)


def simulate_loan(generator):
    """Return an application, and whether the loan would go bad."""
    application = {
        "bureau_score": round(min(max(generator.gauss(680, 70), 450), 848)),
        "income": round(generator.lognormvariate(8, 0.4), -1),
        "loan_amount": generator.randrange(1000, 12_000, 250),
        "enquiries": min(int(generator.expovariate(0.6)), 7),
        "housing": generator.choice(["owned", "rented", "parents"]),
        "purpose": generator.choice(["car", "home", "debt", "travel"]),
        "rate_type": generator.choice(["fixed", "variable"]),
        "guarantor": generator.choice(["N", "N", "Y"]),
        "age": generator.randrange(21, 70),
        "fraud_flag": "N",
    }
    log_odds = (
        -2.6
        - (application["bureau_score"] - 680) / 70
        - math.log(application["income"] / 3000)
        + application["loan_amount"] / 10_000
        + 0.25 * application["enquiries"]
        + 0.6 * (application["housing"] == "rented")
        + 0.6 * (application["purpose"] == "debt")
        - 0.7 * (application["guarantor"] == "Y")
    )
    for name, value in (("bureau_score", -9), ("bureau_score", None), ("income", None), ("housing", None)):
        if generator.random() < 0.05:
            application[name] = value
    return application, generator.random() < 1 / (1 + math.exp(-log_odds))


def simulate_loans_csv(row_count, *, header=True):
    generator, output = random.Random(1), io.StringIO()
    loans = [simulate_loan(generator) for _ in range(row_count)]
    writer = csv.writer(output, lineterminator="\n")
    if header:
        writer.writerow(["bad", "loan_id", *loans[0][0]])
    writer.writerows(
        [int(bad), f"L{number:07d}", *loan.values()] for number, (loan, bad) in enumerate(loans, start=1)
    )
    return output.getvalue()


def simulate_applications(seed):
    """Return 20 ordinary applications, then each edge case twice."""
    generator = random.Random(seed)
    return [simulate_loan(generator)[0] | changes for changes in [{}] * 20 + [*EDGE_CASES] * 2]
