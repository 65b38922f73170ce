"""QDA against a linear SVM on simulated loans: accuracy, and processor time to fit.

The textbook pair is scikit-learn's QDA and LIBSVM. Lendscore's pair is `qda` and `svm` with a linear kernel, each
with its binning, tuning and calibration.
"""

import argparse
import itertools
import time

import numpy as np
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from app.schema.dataset import Dataset
from app.schema.fields import Field, Schema
from app.training.single_model import fit_model
from benchmarks.markdown import print_header, print_row


def simulate_loans(loan_count, field_count, group_count, random):
    """The outcome is whether the sum of the fields, a group's effect and noise is above its median."""
    group, group_size = np.arange(loan_count) % group_count, loan_count // group_count
    values = random.random((loan_count, field_count))
    values[:, 0] = 1 + (1 + (group + 1) / group_count) * (np.arange(loan_count) // group_count + 1) / (
        group_size + 1
    )
    latent = values.sum(axis=1) + random.normal(size=group_count)[group] + random.normal(size=loan_count)
    return values, latent > np.median(latent)


def build_sklearn_fitter(estimator):
    return lambda values, bad: make_pipeline(StandardScaler(), estimator).fit(values, bad).predict


def build_lendscore_fitter(family, **settings):
    def fit(values, bad):
        schema = Schema(
            monotone="none",
            fields=tuple(Field(name=f"x{index}", type="number") for index in range(values.shape[1])),
        )
        model = fit_model(Dataset(schema, values, bad, np.ones(len(bad))), family, settings)
        return lambda new_values: model.predict_log_odds(new_values) > 0

    return fit


def run_trial(methods, loan_count, field_count, group_count, random):
    training, (values, bad) = (simulate_loans(loan_count, field_count, group_count, random) for _ in range(2))
    results = []
    for fit in methods.values():
        started = time.process_time()
        classify = fit(*training)
        seconds = time.process_time() - started
        results.append([(classify(values) == bad).mean(), seconds])
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loans", type=int, nargs="+", default=[1000, 5000])
    parser.add_argument("--fields", type=int, nargs="+", default=[1, 2, 10, 50, 100])
    parser.add_argument("--groups", type=int, nargs="+", default=[50, 1])
    parser.add_argument("--repeats", type=int, default=10)
    arguments = parser.parse_args()
    methods = {
        "Textbook QDA": build_sklearn_fitter(QuadraticDiscriminantAnalysis()),
        "Textbook SVM": build_sklearn_fitter(SVC(kernel="linear")),
        "`qda`": build_lendscore_fitter("qda"),
        "`svm`": build_lendscore_fitter("svm", kernel="linear"),
    }
    header = ["Groups", "Loans", "Fields", *methods, "SVM/QDA time, textbook", "SVM/QDA time, Lendscore"]
    print_header(*header)
    with threadpool_limits(1):
        run_trial(methods, 200, 2, 1, np.random.default_rng(0))  # so that no timed fit pays for an import
        for group_count, loan_count, field_count in itertools.product(
            arguments.groups, arguments.loans, arguments.fields
        ):
            random = np.random.default_rng([group_count, loan_count, field_count])
            trials = [
                run_trial(methods, loan_count, field_count, group_count, random)
                for _ in range(arguments.repeats)
            ]
            accuracies, seconds = np.mean(trials, axis=0).T
            cells = [
                f"{group_count}",
                f"{loan_count:,}",
                f"{field_count}",
                *(f"{share:.1%}" for share in accuracies),
            ]
            cells += [f"{ratio:.1f}" for ratio in seconds[1::2] / seconds[::2]]
            print_row(*cells)


if __name__ == "__main__":
    main()
