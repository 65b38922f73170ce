"""Fit the peers' models on loans.csv in the working directory. Runs in the peers' environment."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

loans = pd.read_csv("loans.csv").drop(columns=["loan_id", "application_date"]).head(5000)
bad = loans.pop("bad")
numbers = list(loans.select_dtypes("number"))
categories = [name for name in loans if name not in numbers]

columns = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
    (OneHotEncoder(handle_unknown="ignore"), categories),
)
Path("pipeline.pickle").write_bytes(
    pickle.dumps(make_pipeline(columns, LogisticRegression()).fit(loans, bad))
)

# The quick peers get the cheapest inputs there are: each level is looked up as its bad rate.
levels = {name: bad.groupby(loans[name]).mean().to_dict() for name in categories}
coded = loans.assign(**{name: loans[name].map(rates) for name, rates in levels.items()})
matrix = coded[numbers + categories].fillna(0).to_numpy(np.float32)
models = {
    "logit": make_pipeline(StandardScaler(), LogisticRegression()),
    "trees": GradientBoostingClassifier(n_estimators=300, max_depth=4),
}
for name, model in models.items():
    exported = to_onnx(model.fit(matrix, bad), matrix[:1], options={"zipmap": False})
    Path(f"{name}.onnx").write_bytes(exported.SerializeToString())
scaler, logit = models["logit"]
weights = logit.coef_[0] / scaler.scale_
linear = {"weights": weights.tolist(), "intercept": float(logit.intercept_[0] - weights @ scaler.mean_)}
Path("fields.json").write_text(json.dumps({"numbers": numbers, "levels": levels} | linear))
