"""The demo's policy. Its inputs are optional, so an application of only the model's fields can be approved."""

POLICY = """\
[inputs]
channel = { type = "category", levels = ["branch", "web", "broker"], label = "Channel" }
fraud_flag = { type = "boolean", label = "Fraud flag" }
employed_since = { type = "date", label = "Employed since" }
# Sent for monitoring only: neither the model nor a rule reads it.
ethnicity = { type = "category", levels = ["A", "B", "C"], protected_as = "race", label = "Ethnicity" }

[derived]
payment = "round(annuity(loan_amount, terms.apr, term_months), 2)"
payment_share = "payment / disposable_income"
months_employed = "months_between(employed_since, today)"

[grades]
A = 600
B = 560
C = 0

[cutoff]
# Break-even when a bad loan loses five times what a good one earns.
loss_to_gain = 5

# An application with no channel is treated as a direct one.
[[cutoff.segments]]
when = "coalesce(channel, 'branch') = 'broker'"
score = 545

[review]
below = 2

[[terms]]
when = "grade = 'A'"
apr = 6.9
limit = 40000

[[terms]]
when = "grade = 'B'"
apr = 8.9
limit = 25000

[[terms]]
apr = 12.9
limit = 15000

[[rules]]
code = "fraud"
action = "reject"
reason = "The application could not be verified"
when = "fraud_flag"
if_missing = "pass"
overridable = false

[[rules]]
code = "affordability"
action = "reject"
reason = "Repayments would be too high for your income"
when = "payment_share > 0.35"
if_missing = "pass"

[[rules]]
code = "over_limit"
action = "reject"
reason = "The amount is above the limit for your application"
when = "loan_amount > terms.limit"

[[rules]]
code = "new_job"
action = "refer"
reason = "Less than three months with the current employer"
when = "months_employed < 3"
if_missing = "pass"

[offer]
amount = { field = "loan_amount", lowest = 1000, step = 1000 }
term = { field = "term_months", values = [36, 60] }

[offer.recompute]
installment = "payment"
debt_to_income = "100 * (payment + other_installments) / disposable_income"

[[tests]]
name = "A fraud flag is rejected"
application = { fraud_flag = true }
expect = { decision = "reject", reason = "fraud" }

[[tests]]
name = "An unaffordable loan is rejected"
application = { loan_amount = 14000, term_months = 12, disposable_income = 1500 }
expect = { decision = "reject", reason = "affordability" }
"""
