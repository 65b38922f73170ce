"""A penalised logit with a piecewise-linear curve per numeric field, which `boost` blends with its trees."""

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from app.estimators.frozen.additive import AdditiveScorer
from app.estimators.logistic import compute_log_losses, sigmoid
from app.features.binned_loans import PARTITION_COUNT
from app.features.binning import LOANS
from app.features.cells import FieldCells
from app.features.encodings import encode_ranks, encode_woe
from app.features.sample import TrainingSample
from app.schema.arrays import FloatArray

MAX_LOANS = 60_000
SEGMENT_COUNT = 10
TYPICAL_FIELD_COUNT = 25  # with more fields than this, the prior of each is narrowed
# The prior's standard deviation, in log-odds, for each kind of term.
_WOE_SCALE = 0.18
_TREND_SCALE = 0.22
_CURVATURE_SCALE = 0.58
_LEVEL_SCALE = 0.45
_SPECIAL_SCALE = 1.0
_SINGLE_TERM_SCALE = 1.0


def fit_smooth_logit(sample: TrainingSample) -> AdditiveScorer:
    """Fit the logit, and return a scorer of log-odds under equal class priors."""
    loans, layout = sample.subsample(MAX_LOANS), sample.layout
    woe, ranks, loan_counts = encode_woe(sample), encode_ranks(sample), sample.counts[LOANS]
    bad_rate = float(loans.weight @ loans.bad / loans.weight.sum())
    prior_scale = min(1.0, TYPICAL_FIELD_COUNT / len(layout.fields)) ** 0.5
    basis_indices = np.empty(loans.cells.shape, np.int32)
    training_bases, scoring_bases, whitening_blocks, row_offset = [], [], [], 0
    bounds: list[tuple[float | None, None]] = [(None, None)]
    for field_index, field_cells in enumerate(layout.fields):
        cell_slice = layout.grid.get_field_slice(field_index)
        row_indices = loans.cells[:, field_index] - cell_slice.start
        # The binned WoE satisfies the direction constraint; the per-level WoE may not.
        field_woe = (sample.woe if field_cells.is_constrained else woe).table[cell_slice]
        scoring_basis, nonnegative_count = _build_basis(
            field_cells, field_woe, ranks[cell_slice], loan_counts[cell_slice]
        )
        training_basis = scoring_basis
        unbounded_count = scoring_basis.shape[1] - nonnegative_count
        bounds += [(0, None)] * nonnegative_count + [(None, None)] * unbounded_count
        if field_cells.is_high_cardinality:
            row_indices = row_indices + loans.partition * len(scoring_basis)
            training_basis = _SINGLE_TERM_SCALE * woe.table_by_partition[:, cell_slice].reshape(
                PARTITION_COUNT * len(scoring_basis), 1
            )
        training_basis, scoring_basis = prior_scale * training_basis, prior_scale * scoring_basis
        weight = np.bincount(row_indices, loans.weight, len(training_basis))
        centre = weight @ training_basis / weight.sum()
        training_basis, scoring_basis = training_basis - centre, scoring_basis - centre
        # Preconditioning by each field's block of the Hessian reduces the number of iterations.
        gram = (training_basis.T * weight) @ training_basis
        hessian = gram * bad_rate * (1 - bad_rate) + np.eye(len(centre))
        if nonnegative_count:  # a non-diagonal preconditioner would invalidate the bounds
            hessian = np.diag(hessian.diagonal())
        whitening_blocks.append(np.linalg.inv(np.linalg.cholesky(hessian)).T)
        training_bases.append(training_basis)
        scoring_bases.append(scoring_basis)
        basis_indices[:, field_index] = row_indices + row_offset
        row_offset += len(training_basis)

    row_starts = np.arange(0, basis_indices.size + 1, len(layout.fields))
    indicators = sparse.csr_array(
        (np.ones(basis_indices.size), basis_indices.ravel(), row_starts), (len(loans), row_offset)
    )
    basis, whitening = _build_block_diagonal(training_bases), _build_block_diagonal(whitening_blocks)
    indicators_transposed, basis_transposed, whitening_transposed = indicators.T, basis.T, whitening.T
    prior_log_odds = np.log(bad_rate / (1 - bad_rate))
    intercept_scale = (loans.weight.sum() * bad_rate * (1 - bad_rate)) ** -0.5

    def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
        coefficients = whitening @ parameters[1:]
        log_odds = indicators @ (basis @ coefficients) + prior_log_odds + intercept_scale * parameters[0]
        residuals = loans.weight * (sigmoid(log_odds) - loans.bad)
        loss = loans.weight @ compute_log_losses(log_odds, loans.bad) + coefficients @ coefficients / 2
        gradient = whitening_transposed @ (
            basis_transposed @ (indicators_transposed @ residuals) + coefficients
        )
        return loss, np.append(intercept_scale * residuals.sum(), gradient)

    options = {"maxiter": 60, "gtol": 0.02}
    parameters = minimize(
        compute_loss_and_gradient,
        np.zeros(len(bounds)),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options=options,
    ).x
    return AdditiveScorer(
        _build_block_diagonal(scoring_bases) @ (whitening @ parameters[1:]),
        float(intercept_scale * parameters[0]),
    )


def _build_block_diagonal(blocks: list[FloatArray]) -> sparse.csr_array:
    return sparse.block_diag([sparse.coo_array(block) for block in blocks], "csr")


def _build_basis(
    field_cells: FieldCells, woe: FloatArray, ranks: FloatArray, loan_counts: FloatArray
) -> tuple[FloatArray, int]:
    """Return the basis (cells, terms), and the number of leading terms with non-negative coefficients.

    Each term is scaled so that its coefficient has a standard normal prior.
    """
    if field_cells.is_high_cardinality:
        return _SINGLE_TERM_SCALE * woe[:, None], 0
    identity = np.eye(len(woe))
    runs = (
        field_cells.compute_risk_orders(field_cells.direction)
        if field_cells.direction and field_cells.is_constrained
        else []
    )
    if field_cells.is_category:
        if not runs:
            return np.column_stack([_WOE_SCALE * woe, _LEVEL_SCALE * identity]), 0
        steps = identity[:, [run[-1] for run in runs]]
        return np.column_stack(
            [-_WOE_SCALE * woe, _SPECIAL_SCALE * steps, _LEVEL_SCALE * identity[:, ~field_cells.is_ordered]]
        ), 1 + len(runs)
    range_count = field_cells.ordinary_count
    unordered = _SPECIAL_SCALE * identity[:, range_count:]
    # The mean of quantile and relative index, which keeps the rare high values of a count field apart.
    positions = (ranks[:range_count] + np.linspace(0, 1, range_count)) / 2
    knots = np.unique(positions[np.linspace(0, range_count - 1, SEGMENT_COUNT + 1).round().astype(np.intp)])
    curves = [] if runs else [_build_curves(positions, knots)]
    for run in runs:
        first, last = positions[run[[0, -1]]]
        low, high = sorted((first, last))
        run_curves = _build_curves(positions.clip(low, high), np.unique(knots.clip(low, high)))
        curves.append(np.sign(last - first) * run_curves)
    curve = np.hstack(curves)
    curve -= np.average(curve, axis=0, weights=loan_counts[:range_count] + 1e-9)
    curve = np.pad(curve, ((0, len(woe) - range_count), (0, 0)))
    if not runs:
        return np.column_stack([_WOE_SCALE * woe, unordered, curve]), 0
    return np.column_stack([-_WOE_SCALE * woe, curve, unordered]), 1 + curve.shape[1]


def _build_curves(positions: FloatArray, knots: FloatArray) -> FloatArray:
    """Return (ranges, knots): a trend, and a ramp between each pair of `knots`. All increase with `positions`."""
    widths = np.diff(knots)
    ramps = ((positions[:, None] - knots[:-1]) / widths).clip(0, 1)
    return np.column_stack([_TREND_SCALE * 12**0.5 * positions, _CURVATURE_SCALE * ramps * widths**0.5])
