"""pandas + optbinning: `fit LOANS` stores a scorecard, and `score IN OUT` scores a file, without reasons."""

import sys

import numpy as np
import pandas as pd
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression

if sys.argv[1] == "fit":
    loans = pd.read_csv(sys.argv[2]).drop(columns=["loan_id", "application_date"])
    bad = loans.pop("bad")
    categories = [name for name in loans if name not in loans.select_dtypes("number")]
    loans[categories] = loans[categories].astype(object)
    process = BinningProcess(list(loans), categorical_variables=categories)
    Scorecard(process, LogisticRegression()).fit(loans, bad).save("scorecard.pickle")
else:
    applications = pd.read_csv(sys.argv[2])
    risk = Scorecard.load("scorecard.pickle").predict_proba(applications)[:, 1]
    score = np.rint(600 + 20 * np.log2((1 - risk) / risk / 50)).astype(int)
    decision = np.where(score >= 534, "approve", "reject")
    scored = {
        "application_id": applications["loan_id"],
        "decision": decision,
        "score": score,
        "pd": risk.round(6),
    }
    pd.DataFrame(scored).to_csv(sys.argv[3], index=False)
