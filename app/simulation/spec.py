"""The simulated portfolio's spec: labels, limits and reason texts."""

SPEC = """\
target = "bad"
bad = ["1"]

[fields.loan_id]
role = "id"

[fields.application_date]
type = "date"
role = "date"

[fields.age]
label = "Age"
role = "protected"
lowest = 18

[fields.gender]
label = "Gender"
role = "protected"

[fields.marital_status]
label = "Marital status"
role = "protected"

[fields.education]
label = "Education"
reason = "Level of education"

[fields.dependents]
label = "Dependents"
type = "number"
lowest = 0
reason = "Household costs for the income"

[fields.housing]
label = "Housing"
reason = "Housing situation"

[fields.employment]
label = "Employment"
reason_code = "employment"
reason = "Type of employment"

[fields.job_position]
label = "Job position"
reason_code = "employment"
reason = "Type of employment"

[fields.sector]
label = "Economic sector"
reason_code = "employment"
reason = "Type of employment"

[fields.loan_amount]
label = "Loan amount (€)"
lowest = 1
reason = "Amount of credit requested"

[fields.repayment_type]
label = "Repayment method"
reason = "Proposed method of repayment"

[fields.bank_relationship]
label = "Relationship with the bank"
reason = "No established relationship with us"

[fields.term_months]
label = "Term (months)"
type = "number"
lowest = 1
reason = "Length of the loan term"

[fields.other_installments]
label = "Other installments (€ a month)"
lowest = 0
reason = "Payments due on other credit"

[fields.disposable_income]
label = "Disposable income (€ a month)"
lowest = 0
reason = "Income too low or not stated"

[fields.region]
label = "Region"
reason = "Region of residence"

[fields.interest_rate]
label = "Interest rate type"
reason = "Type of interest rate requested"

[fields.installment]
label = "Installment (€ a month)"
lowest = 0
reason = "Size of the monthly installment"

[fields.debt_to_income]
label = "Debt to income (%)"
lowest = 0
monotone = "increasing"
reason = "Debt payments too high for the income"
"""
