"""Simulated retail applicants, and the true risk that their outcomes are drawn from."""

import numpy as np
from numpy.typing import ArrayLike

from app.schema.arrays import FloatArray

Columns = dict[str, FloatArray]  # a category is stored as its index in LEVELS; NaN is missing

LEVELS = {
    "gender": ("female", "male"),
    "education": ("vocational", "high school", "degree"),
    "marital_status": ("married", "other"),
    "housing": ("own apartment", "own house", "rented", "with family"),
    "employment": ("employed", "retired", "unemployed"),
    "job_position": ("manual", "clerical", "professional", "manager", "no job"),
    "sector": ("public", "services", "manufacturing", "finance", "not working"),
    "repayment_type": ("salary deduction", "direct debit", "bank transfer"),
    "bank_relationship": ("account holder", "no account"),
    "region": ("capital", "coast", "north", "east", "south", "west"),
    "interest_rate": ("fixed", "variable"),
}
# (minimum, maximum, decimal places) of each numeric field.
NUMERIC_RANGES = {
    "age": (18, 85, 0),
    "dependents": (0, 6, 0),
    "loan_amount": (500, 50_000, -1),
    "term_months": (6, 96, 0),
    "other_installments": (0, 3_000, 0),
    "disposable_income": (300, 9_000, 0),
    "installment": (5, 5_000, 2),
    "debt_to_income": (0, 150, 1),
}
_TERMS = np.array([12.0, 24, 36, 48, 60, 72, 84])


def draw_applicants(row_count: int, rng: np.random.Generator) -> Columns:
    def draw_bernoulli(probability: ArrayLike) -> FloatArray:
        return (rng.random(row_count) < np.asarray(probability)).astype(np.float64)

    def draw_categorical(*probabilities: float) -> FloatArray:
        return rng.choice(len(probabilities), row_count, p=probabilities).astype(np.float64)

    def draw_ordinal(latent: FloatArray, *edges: float) -> FloatArray:
        return np.digitize(latent + rng.normal(0, 0.7, row_count), edges).astype(np.float64)

    age = 19 + 61 * rng.beta(1.9, 3.1, row_count)
    # A latent variable that correlates education, job, income and housing.
    socioeconomic_status = rng.normal(0, 0.8, row_count)
    is_retired = draw_bernoulli(1 / (1 + np.exp((63 - age) / 2)))
    employment = np.where(is_retired, 1, 2 * draw_bernoulli(0.05 * np.exp(-0.6 * socioeconomic_status)))
    is_employed = employment == 0
    job_position = np.where(
        is_employed, draw_ordinal(socioeconomic_status + (age - 40) / 60, -0.4, 0.55, 1.5), 4
    )
    is_married = draw_bernoulli(np.clip((age - 20) / 32, 0.02, 0.62))
    is_homeowner = draw_bernoulli(np.clip((age - 20) / 45 + 0.12 * socioeconomic_status, 0.04, 0.85))
    has_account = draw_bernoulli(0.66)
    log_income_offset = np.where(is_employed, 0.13 * job_position, -0.2 * employment)
    income = 1350 * np.exp(log_income_offset + 0.14 * socioeconomic_status + rng.normal(0, 0.24, row_count))
    amount = clip_and_round("loan_amount", 6200 * (income / 1500) ** 0.6 * rng.lognormal(0, 0.62, row_count))
    term_index = 2.1 + 1.7 * np.log(amount / 6200) + rng.normal(0, 0.9, row_count)
    term = _TERMS[np.clip(np.rint(term_index), 0, len(_TERMS) - 1).astype(np.intp)]
    is_variable_rate = draw_bernoulli(0.12 + term / 160)
    monthly_rate = (0.089 - 0.012 * is_variable_rate) / 12
    installment = amount * monthly_rate / (1 - (1 + monthly_rate) ** -term)
    other_installments = draw_bernoulli(0.42) * income * rng.gamma(2.6, 0.05, row_count)
    columns = {
        "age": age,
        "gender": draw_bernoulli(0.53),
        "education": draw_ordinal(socioeconomic_status, -0.55, 0.6),
        "marital_status": 1 - is_married,
        "dependents": rng.poisson((0.35 + is_married) * np.exp(-(((age - 41) / 17) ** 2))).astype(np.float64),
        "housing": np.where(
            is_homeowner, draw_bernoulli(0.48), 2 + draw_bernoulli(np.where(age < 30, 0.55, 0.18))
        ),
        "employment": employment,
        "job_position": job_position,
        "sector": np.where(is_employed, draw_categorical(0.27, 0.39, 0.27, 0.07), 4),
        "loan_amount": amount,
        "repayment_type": np.where(
            draw_bernoulli(0.4 * is_employed), 0, 1 + draw_bernoulli(0.45 - 0.27 * has_account)
        ),
        "bank_relationship": 1 - has_account,
        "term_months": term,
        "other_installments": other_installments,
        "disposable_income": income,
        "region": draw_categorical(0.29, 0.11, 0.16, 0.18, 0.14, 0.12),
        "interest_rate": is_variable_rate,
        "installment": installment,
        "debt_to_income": 100 * (installment + other_installments) / income,
    }
    # The bank knows account holders' salaries, so income is mostly missing for applicants with no account.
    is_income_missing = draw_bernoulli(0.09 - 0.07 * has_account) > 0
    columns["disposable_income"][is_income_missing] = columns["debt_to_income"][is_income_missing] = np.nan
    for name, missing_rate in (("education", 0.06), ("housing", 0.03), ("dependents", 0.04)):
        columns[name][draw_bernoulli(missing_rate) > 0] = np.nan
    return {
        name: clip_and_round(name, values) if name in NUMERIC_RANGES else values
        for name, values in columns.items()
    }


def clip_and_round(name: str, values: FloatArray) -> FloatArray:
    """Clip and round `values` to the range and precision of field `name`."""
    lowest, highest, decimals = NUMERIC_RANGES[name]
    return np.clip(values, lowest, highest).round(decimals)


def compute_true_log_odds(columns: Columns, *, downturn: bool = False) -> FloatArray:
    """Return the log-odds of default. Sex, age and marital status have no direct effect."""

    def get_level_effect(name: str, *level_effects: float, missing: float = 0.0) -> FloatArray:
        effects: FloatArray = np.array([*level_effects, missing])[
            np.nan_to_num(columns[name], nan=-1).astype(np.intp)
        ]
        return effects

    is_income_missing = np.isnan(columns["disposable_income"])
    income = np.nan_to_num(columns["disposable_income"], nan=1400)
    debt_to_income = np.nan_to_num(columns["debt_to_income"], nan=22)
    residual_income_per_person = (income - columns["installment"] - columns["other_installments"]) / (
        1 + 0.4 * np.nan_to_num(columns["dependents"])
    )
    debt_stress = 1 / (1 + np.exp((34 - debt_to_income) / 4))
    has_salary_deduction, has_no_account = columns["repayment_type"] == 0, columns["bank_relationship"] == 1
    is_long_variable_rate = (columns["interest_rate"] == 1) & (columns["term_months"] >= 48)
    small_loan_factor = 1 / (1 + np.exp((columns["loan_amount"] - 2600) / 300))
    log_odds: FloatArray = (
        -3.18
        # A salary deduction has priority over other bills.
        + debt_stress * np.where(has_salary_deduction, 0.4, 1.9)
        + 1.1 / (1 + np.exp((np.maximum(residual_income_per_person, 0) - 680) / 110))
        + 0.7 * is_income_missing
        + 0.012 * (columns["term_months"] - 36)
        + 0.8 * is_long_variable_rate
        # Adverse selection: a non-customer who requests a small loan was often rejected elsewhere.
        + small_loan_factor * np.where(has_no_account, 2.0, 0.1)
        + 0.45 * has_no_account
        + 0.9 * ((columns["housing"] == 2) & (columns["other_installments"] > 0))
        + get_level_effect("repayment_type", -0.45, 0, 0.55)
        + get_level_effect("housing", -0.15, -0.35, 0.2, 0.25, missing=0.3)
        + get_level_effect("employment", 0, -0.3, 0.9)
        + get_level_effect("job_position", 0.3, 0, -0.25, -0.3, 0)
        + get_level_effect("sector", -0.4, 0.2, 0.05, -0.25, 0)
        + get_level_effect("education", 0.15, 0, -0.2, missing=0.1)
        + get_level_effect("region", 0, 0.05, -0.1, 0.25, 0.1, -0.2)
    )
    if downturn:
        # Manufacturing layoffs make salary deduction riskier; interest rates and coastal defaults rise.
        log_odds += (
            -1.0
            + get_level_effect("sector", 0, -0.6, 2.0, 1.2, -0.3)
            + get_level_effect("repayment_type", 1.0, 0, -0.6)
            + get_level_effect("interest_rate", 0, 1.0)
            + get_level_effect("region", -0.2, 1.5, 0, -0.6, 0, 0.4)
        )
    return log_odds
