"""Run in a peer's own environment: fit it on a file of numbers, and print the processor time taken."""

import sys
import time
from typing import Any

import numpy as np


def build_peer_model(peer: str, fields: int) -> Any:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if peer == "sklvq":
        from sklvq import GMLVQ

        return make_pipeline(StandardScaler(), GMLVQ(random_state=0))
    if peer == "svc":
        from sklearn.svm import SVC

        return make_pipeline(StandardScaler(), SVC())
    from optbinning import BinningProcess

    return make_pipeline(BinningProcess([f"x{j}" for j in range(fields)]), LogisticRegression())


if __name__ == "__main__":
    table = np.loadtxt(sys.argv[2], delimiter=",", skiprows=1)
    model = build_peer_model(sys.argv[1], table.shape[1] - 1)
    started = time.process_time()
    model.fit(table[:, :-1], table[:, -1].astype(int))
    print(time.process_time() - started)
