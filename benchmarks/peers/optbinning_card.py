"""optbinning: fit a scorecard on `LOANS`, and write it to `CARD` as a points card and its own scores to `POINTS`."""

import csv
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression

loans_path, card_path, points_path = sys.argv[1:]
loans = pd.read_csv(loans_path).drop(columns="fold")
bad = loans.pop("bad")
categories = [name for name in loans if name not in loans.select_dtypes("number")]
loans[categories] = loans[categories].astype(object)
process = BinningProcess(list(loans), categorical_variables=categories)
scaling = {"pdo": 20, "odds": 50, "scorecard_points": 600}
scorecard = Scorecard(process, LogisticRegression(), scaling_method="pdo_odds", scaling_method_params=scaling)
scorecard.fit(loans, bad, metric_missing="empirical")
np.savetxt(points_path, scorecard.score(loans))

with Path(card_path).open("w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["field", "bin", "points"])
    for name, rows in scorecard.table().groupby("Variable", sort=False):
        splits = scorecard.binning_process_.get_binned_variable(name).splits
        if name in categories:
            labels = [", ".join(f'"{level}"' for level in levels) for levels in splits]
        else:  # the table's own labels round the splits to two decimals
            edges = [-np.inf, *splits.tolist(), np.inf]
            labels = [f"[{low}, {high})" for low, high in pairwise(edges)]
        *bin_points, _special_points, missing_points = rows["Points"]
        writer.writerows(zip([name] * len(labels), labels, bin_points, strict=True))
        writer.writerow([name, "missing", missing_points])
