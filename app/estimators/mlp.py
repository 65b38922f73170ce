"""A feed-forward network, with early stopping on a validation partition."""

import numpy as np
from sklearn.neural_network import MLPClassifier

from app.estimators.design_matrix import DesignMatrix
from app.estimators.families import FitResult
from app.estimators.frozen.layered import NetworkScorer
from app.estimators.logistic import compute_log_losses
from app.estimators.schemas import GeneralisedWeights
from app.estimators.settings import MlpSettings
from app.features.sample import TrainingSample
from app.schema.arrays import FloatArray

MAX_LOANS = 40_000
EARLY_STOPPING_ROUNDS = 6
MIN_STEPS = 40  # a small validation set could otherwise select an almost untrained network
STEPS_BETWEEN_CHECKS = 20
LEARNING_RATE = 0.01
_GRADIENT_SAMPLE_SIZE = 2000


def fit(sample: TrainingSample, settings: MlpSettings) -> FitResult:
    matrix = DesignMatrix.from_sample(sample, settings.inputs, MAX_LOANS)
    loans = matrix.loans
    is_validation = loans.partition == loans.partition[0]
    if not np.bincount(loans.bad[~is_validation], loans.weight[~is_validation], 2).all():
        is_validation = np.zeros(len(loans), np.bool_)
    is_evaluated = is_validation if loans.weight[is_validation].any() else ~is_validation
    rows = matrix.rows[~is_validation].astype(np.float32)
    bad = loans.bad[~is_validation]
    weight = loans.weight[~is_validation]
    batch_size = min(len(rows), int(np.clip(len(rows) / STEPS_BETWEEN_CHECKS, 128, 512)))
    network = MLPClassifier(
        (settings.units,) * settings.layers,
        alpha=settings.penalty * batch_size / len(rows),
        batch_size=batch_size,
        learning_rate_init=LEARNING_RATE,
        random_state=np.random.RandomState(sample.seed),
    )
    parameters: list[FloatArray] = []
    best_parameters, best_loss, stale_epochs = parameters, np.inf, 0
    for epoch in range(1, settings.epochs + 1):
        network.partial_fit(rows, bad, sample_weight=weight + 1e-9, classes=[False, True])
        # A running mean of the weights has lower variance than the latest weights.
        latest_parameters = [array.astype(np.float64) for array in (*network.coefs_, *network.intercepts_)]
        parameters = [
            average + (latest - average) * max(0.3, 1 / epoch)
            for average, latest in zip(parameters or latest_parameters, latest_parameters, strict=True)
        ]
        loss = loans.weight[is_evaluated] @ compute_log_losses(
            _compute_log_odds(parameters, matrix.rows[is_evaluated]), loans.bad[is_evaluated]
        )
        if loss < best_loss or epoch * len(rows) <= MIN_STEPS * batch_size:
            best_parameters, best_loss, stale_epochs = parameters, loss, 0
        elif (stale_epochs := stale_epochs + 1) == EARLY_STOPPING_ROUNDS:
            break
    weights, biases = best_parameters[: settings.layers + 1], best_parameters[settings.layers + 1 :]
    scorer = NetworkScorer(matrix.inputs, weights[0], biases[0], tuple(weights[1:]), tuple(biases[1:]))
    details = {
        "epochs": epoch - stale_epochs,
        "generalised_weights": _compute_generalised_weights(matrix, weights, biases),
    }
    # Fits stop at different epochs, so the output is rescaled instead of being used as log-odds.
    return matrix.build_fit_result(
        scorer, lambda rows: _compute_log_odds(best_parameters, rows), details=details
    )


def _compute_log_odds(parameters: list[FloatArray], rows: FloatArray) -> FloatArray:
    """Map `rows` (loans, inputs) to (loans,). `parameters` holds every weight matrix, then every bias."""
    depth = len(parameters) // 2
    for weights, bias in zip(parameters[: depth - 1], parameters[depth:-1], strict=True):
        rows = np.maximum(rows @ weights + bias, 0)
    outputs: FloatArray = rows @ parameters[depth - 1] + parameters[-1]
    return outputs[:, 0]


def compute_input_gradients(
    rows: FloatArray, weights: list[FloatArray], biases: list[FloatArray]
) -> FloatArray:
    """Return ∂ log-odds / ∂ input, (loans, inputs), at `rows` (loans, inputs)."""
    active_masks = []
    for layer_weights, bias in zip(weights[:-1], biases[:-1], strict=True):
        rows = np.maximum(rows @ layer_weights + bias, 0)
        active_masks.append(rows > 0)
    gradients = weights[-1].T
    for layer_weights, is_active in zip(weights[-2::-1], active_masks[::-1], strict=True):
        gradients = (gradients * is_active) @ layer_weights.T
    return gradients


def _compute_generalised_weights(
    matrix: DesignMatrix, weights: list[FloatArray], biases: list[FloatArray]
) -> list[GeneralisedWeights]:
    """Summarise the gradient by each field's first input (WoE or scaled value). Variance indicates non-linearity."""
    sampled_rows = matrix.rows[:: -(-len(matrix.rows) // _GRADIENT_SAMPLE_SIZE)]
    gradients = compute_input_gradients(sampled_rows, weights, biases)[:, :: matrix.inputs.shape[1]]
    summaries = np.vstack([np.quantile(gradients, (0.05, 0.5, 0.95), axis=0), gradients.var(axis=0)]).T
    return [
        {"field": field_cells.field.name, "low": low, "median": median, "high": high, "variance": variance}
        for field_cells, (low, median, high, variance) in zip(
            matrix.sample.layout.fields, summaries.tolist(), strict=True
        )
    ]
