"""Run in the peers' environment: fit LightGBM and CatBoost under given directions, and print their AUCs."""

import json
import sys

import catboost
import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

MAX_ROWS_FOR_DEFAULT_CATBOOST = 10_000  # above this it gets 300 trees, as in the stored unconstrained results


def fit_lightgbm(features, bad, constraints, category_indices):
    fit_features, stop_features, fit_bad, stop_bad = train_test_split(
        features, bad, test_size=0.2, stratify=bad, random_state=0
    )
    parameters = {
        "objective": "binary",
        "learning_rate": 0.05,
        "num_leaves": 15,
        "monotone_constraints": constraints,
        "monotone_constraints_method": "intermediate",
        "verbose": -1,
    }
    fit_set = lightgbm.Dataset(fit_features, fit_bad, categorical_feature=category_indices)
    stop_set = fit_set.create_valid(stop_features, stop_bad)
    stopping = lightgbm.early_stopping(50, verbose=False)
    return lightgbm.train(parameters, fit_set, 2000, [stop_set], callbacks=[stopping]).predict


def fit_catboost(features, bad, constraints, category_indices):
    def build_frame(matrix):
        frame = pd.DataFrame(matrix)
        return frame.fillna(dict.fromkeys(category_indices, -2)).astype(dict.fromkeys(category_indices, int))

    model = catboost.CatBoostClassifier(
        iterations=1000 if len(bad) <= MAX_ROWS_FOR_DEFAULT_CATBOOST else 300,
        monotone_constraints=constraints,
        cat_features=category_indices,
        allow_writing_files=False,
        verbose=False,
    ).fit(build_frame(features), bad)
    return lambda matrix: model.predict_proba(build_frame(matrix))[:, 1]


def main():
    arrays = np.load(sys.argv[1])
    features, bad, is_test = arrays["features"], arrays["bad"], arrays["is_test"]
    settings = arrays["constraints"].tolist(), arrays["category_indices"].tolist()
    aucs = {
        name: roc_auc_score(
            bad[is_test], fit(features[~is_test], bad[~is_test], *settings)(features[is_test])
        )
        for name, fit in (("LightGBM", fit_lightgbm), ("CatBoost", fit_catboost))
    }
    print(json.dumps(aucs))


if __name__ == "__main__":
    main()
