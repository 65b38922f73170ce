"""The `lvq` family: a learned metric by default, or Kohonen's rules with a sweep of sizes."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from app.estimators.design_matrix import DesignMatrix
from app.estimators.families import FitResult, TuningResult
from app.estimators.frozen.layered import PrototypeScorer
from app.estimators.prototypes import KohonenLvq, MetricLvq
from app.estimators.schemas import PrototypeDescription, PrototypeSweepRow
from app.estimators.settings import LvqSettings
from app.estimators.tuning import select_tuning_folds
from app.features.labels import format_typical_value
from app.features.sample import Fold, TrainingSample
from app.schema.arrays import FloatArray

MAX_LOANS = 30_000
DEFAULT_PROTOTYPE_COUNT = 8
PROTOTYPE_COUNTS = range(5, 101, 5)
RANK_WEIGHTS = (0.25, 0.5, 0.25)  # of the prototype count, the accuracy and the balance between classes
MIN_LOANS_PER_PROTOTYPE = 5  # the description of a smaller cluster could disclose individual loans


def tune(folds: Sequence[Fold], settings: LvqSettings) -> TuningResult:
    """Select the prototype count of the Kohonen variant by a weighted rank over PROTOTYPE_COUNTS."""
    if settings.prototypes or settings.variant == "metric":
        return TuningResult(
            settings.model_copy(update={"prototypes": settings.prototypes or DEFAULT_PROTOTYPE_COUNT}), {}
        )
    tuning_folds, holdout = select_tuning_folds(folds)
    fold_inputs = [
        (DesignMatrix.from_sample(sample, settings.inputs, MAX_LOANS), fold_holdout.cells)
        for sample, fold_holdout in tuning_folds
    ]
    class_weights = np.bincount(holdout.bad, holdout.weight)
    recalls = np.empty((len(PROTOTYPE_COUNTS), 2))
    for index, prototype_count in enumerate(PROTOTYPE_COUNTS):
        candidate_settings = settings.model_copy(update={"prototypes": prototype_count})
        predictions = [
            _fit_lvq(matrix, candidate_settings)[1].compute_raw_risk(cells) > 0
            for matrix, cells in fold_inputs
        ]
        is_correct = np.concatenate(predictions) == holdout.bad
        recalls[index] = np.bincount(holdout.bad, holdout.weight * is_correct) / class_weights
    accuracy = recalls.mean(axis=1)
    criteria = (-np.array(PROTOTYPE_COUNTS), accuracy, -np.ptp(recalls, axis=1))
    ranks = np.array(RANK_WEIGHTS) @ rankdata(criteria, axis=1)
    rows = zip(PROTOTYPE_COUNTS, accuracy.tolist(), *recalls.T.tolist(), ranks.tolist(), strict=True)
    sweep = [
        PrototypeSweepRow(
            prototypes=count, accuracy=mean_recall, goods_right=good_recall, bads_right=bad_recall, rank=rank
        )
        for count, mean_recall, good_recall, bad_recall, rank in rows
    ]
    return TuningResult(
        settings.model_copy(update={"prototypes": PROTOTYPE_COUNTS[ranks.argmax()]}), {"sweep": sweep}
    )


def fit(sample: TrainingSample, settings: LvqSettings) -> FitResult:
    matrix = DesignMatrix.from_sample(sample, settings.inputs, MAX_LOANS)
    lvq, scorer = _fit_lvq(matrix, settings)
    relevances = lvq.relevances_ if scorer.uses_softmax else matrix.rows.var(axis=0)
    field_relevances = relevances.reshape(len(sample.layout.fields), -1).sum(axis=1)
    details = {
        "prototypes": _describe_prototypes(matrix, scorer),
        "relevances": sample.layout.compute_field_shares(field_relevances),
    }
    # Kohonen's rules barely move a prototype initialised from a single-row cluster.
    holds_rows = not scorer.uses_softmax
    return matrix.build_fit_result(
        scorer, lvq.decision_function, scorer.uses_softmax, details=details, holds_rows=holds_rows
    )


def _fit_lvq(matrix: DesignMatrix, settings: LvqSettings) -> tuple[KohonenLvq | MetricLvq, PrototypeScorer]:
    assert settings.prototypes is not None, "`tune` sets `prototypes`"
    seed, bad = matrix.sample.seed, matrix.loans.bad
    lvq: KohonenLvq | MetricLvq
    if settings.variant == "metric":
        penalty = max(8, matrix.rows.shape[1] / 3) if settings.penalty is None else settings.penalty
        lvq = MetricLvq(settings.prototypes, settings.rank, penalty, random_state=seed)
        lvq.fit(matrix.rows, bad, matrix.loans.weight)
    else:
        parameters = settings.model_dump(
            include={"prototypes", "rate", "window", "lvq1_steps", "lvq21_steps"}
        )
        lvq = KohonenLvq(**parameters, random_state=seed).fit(matrix.rows, bad, matrix.balanced_weight)
    weights, bias = lvq.compute_linear_form()
    good_prototype_count = int((lvq.prototype_classes_ == 0).sum())
    return lvq, PrototypeScorer(
        matrix.inputs, np.ascontiguousarray(weights), bias, good_prototype_count, settings.variant == "metric"
    )


def _describe_prototypes(matrix: DesignMatrix, scorer: PrototypeScorer) -> list[PrototypeDescription]:
    """Describe each prototype by the typical values of the same-class loans that are nearest to it."""
    loans, layout = matrix.loans, matrix.sample.layout
    similarities: FloatArray = matrix.rows @ scorer.weights + scorer.bias
    is_bad_prototype = np.arange(len(scorer.bias)) >= scorer.good_prototype_count
    nearest = np.where(is_bad_prototype == loans.bad[:, None], similarities, -np.inf).argmax(axis=1)
    descriptions: list[PrototypeDescription] = []
    for prototype_index, is_bad in enumerate(is_bad_prototype):
        is_member = nearest == prototype_index
        if is_member.sum() < MIN_LOANS_PER_PROTOTYPE:
            continue
        weight = np.repeat(loans.weight[is_member], len(layout.fields))
        counts = np.bincount(loans.cells[is_member].ravel(), weight, layout.grid.cell_count).astype(
            np.float64
        )
        descriptions.append(
            {
                "outcome": "bad" if is_bad else "good",
                "share": float(loans.weight[is_member].sum() / loans.weight[loans.bad == is_bad].sum()),
                "values": {
                    field_cells.field.name: format_typical_value(
                        field_cells, counts[layout.grid.get_field_slice(field_index)]
                    )
                    for field_index, field_cells in enumerate(layout.fields)
                },
            }
        )
    return descriptions
