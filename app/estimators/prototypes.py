"""Learning vector quantisation, as scikit-learn classifiers."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from app.estimators.clustering import compute_cluster_centres
from app.schema.arrays import FloatArray, IntArray

Seed = int | np.random.RandomState | None

# The penalty on moving a prototype from its cluster centre, relative to the penalty on the metric.
_PROTOTYPE_SHIFT_PENALTY = 5.0


class _BaseLvq(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """Base class of the LVQ classifiers.

    After `fit`, `prototypes_` is (prototypes, features), and `prototype_classes_` (prototypes,) indexes `classes_`.
    """

    prototypes: int
    random_state: Seed

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on `X` (rows, features), `y` (rows,) and `sample_weight` (rows,)."""
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        weight = np.ones(len(rows)) if sample_weight is None else np.asarray(sample_weight, np.float64)
        if weight.shape != (len(rows),) or not (weight >= 0).all() or not weight.any():
            raise ValueError(
                f"sample_weight must have shape ({len(rows)},), be non-negative and not be all zero."
            )
        has_weight = weight > 0
        classes: IntArray
        self.classes_, classes = np.unique(labels[has_weight], return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("LVQ requires at least 2 classes with positive weight; y has only one class.")
        rows, classes, weight = _deduplicate_rows(rows[has_weight], classes, weight[has_weight])
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        # Prototypes are divided equally between classes, with the remainder going to the first classes.
        class_count = len(self.classes_)
        self.prototype_classes_ = np.sort(np.arange(max(self.prototypes, class_count)) % class_count)
        self.prototypes_ = np.vstack(
            [
                compute_cluster_centres(
                    rows[classes == class_index], weight[classes == class_index], prototype_count, seed
                )[0]
                for class_index, prototype_count in enumerate(np.bincount(self.prototype_classes_).tolist())
            ]
        )
        self._fit_prototypes(rows, classes, weight, seed)
        return self

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return class scores (rows, classes) or, for two classes, the second's minus the first's (rows,)."""
        scores = self._compute_class_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        nearest = self._compute_class_scores(X).argmax(axis=1)
        return np.asarray(self.classes_[nearest])

    def _compute_class_scores(self, X: ArrayLike) -> FloatArray:
        check_is_fitted(self)
        weights, bias = self.compute_linear_form()
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return self._aggregate_by_class(weights.T @ rows.T + bias[:, None]).T

    @abstractmethod
    def compute_linear_form(self) -> tuple[FloatArray, FloatArray]:
        """Return `weights` (features, prototypes) and `bias` (prototypes,).

        `x @ weights + bias` is the negative squared distance to each prototype, up to a common term.
        """

    @abstractmethod
    def _aggregate_by_class(self, similarities: FloatArray) -> FloatArray:
        """Reduce `similarities` (prototypes, rows) to class scores (classes, rows)."""

    @abstractmethod
    def _fit_prototypes(self, rows: FloatArray, classes: IntArray, weight: FloatArray, seed: int) -> None: ...


class KohonenLvq(_BaseLvq):
    """LVQ1 and then LVQ2.1, on rows drawn at random in proportion to their weights."""

    def __init__(
        self,
        prototypes: int = 10,
        rate: float = 0.01,
        window: float = 0.25,
        lvq1_steps: int = 1000,
        lvq21_steps: int = 200,
        random_state: Seed = None,
    ) -> None:
        self.prototypes = prototypes
        self.rate = rate
        self.window = window
        self.lvq1_steps = lvq1_steps
        self.lvq21_steps = lvq21_steps
        self.random_state = random_state

    def compute_linear_form(self) -> tuple[FloatArray, FloatArray]:
        return 2 * self.prototypes_.T, -(self.prototypes_**2).sum(axis=1)

    def _aggregate_by_class(self, similarities: FloatArray) -> FloatArray:
        return np.stack(
            [
                similarities[self.prototype_classes_ == class_index].max(axis=0)
                for class_index in range(len(self.classes_))
            ]
        )

    def _fit_prototypes(self, rows: FloatArray, classes: IntArray, weight: FloatArray, seed: int) -> None:
        steps = self.lvq1_steps + self.lvq21_steps
        sampled_rows = np.random.default_rng(seed).choice(len(rows), steps, p=weight / weight.sum())
        for row_index in sampled_rows[: self.lvq1_steps]:
            apply_lvq1_step(
                self.prototypes_, self.prototype_classes_ == classes[row_index], rows[row_index], self.rate
            )
        for row_index in sampled_rows[self.lvq1_steps :]:
            apply_lvq21_step(
                self.prototypes_,
                self.prototype_classes_ == classes[row_index],
                rows[row_index],
                self.rate,
                self.window,
            )


def apply_lvq1_step(
    prototypes: FloatArray, is_same_class: NDArray[np.bool_], row: FloatArray, rate: float
) -> None:
    """Move the nearest of `prototypes` (prototypes, features) in place.

    It moves towards `row` (features,) if `is_same_class` (prototypes,) is true for it, and otherwise away.
    """
    differences = row - prototypes
    nearest = np.vecdot(differences, differences).argmin()
    prototypes[nearest] += (rate if is_same_class[nearest] else -rate) * differences[nearest]


def apply_lvq21_step(
    prototypes: FloatArray, is_same_class: NDArray[np.bool_], row: FloatArray, rate: float, window: float
) -> None:
    """Move the two nearest `prototypes` in place, if exactly one has the class of `row` and `row` is in `window`."""
    differences = row - prototypes
    distances = np.sqrt(np.vecdot(differences, differences))
    first, second = distances.argsort(kind="stable")[:2]
    if is_same_class[first] != is_same_class[second] and distances[first] > distances[second] * (
        1 - window
    ) / (1 + window):
        for index in (first, second):
            prototypes[index] += (rate if is_same_class[index] else -rate) * differences[index]


class MetricLvq(_BaseLvq):
    """Prototypes and a distance |Ω(x - w)|², learned together by penalised log-loss.

    A class's score is a soft minimum of the distances to its prototypes, plus `intercepts_`.
    After `fit`, `omega_` is (rank, features), and `relevances_` each feature's share of the distance.
    """

    def __init__(
        self,
        prototypes: int = 8,
        rank: int = 10,
        penalty: float = 8.0,
        max_iter: int = 100,
        random_state: Seed = None,
    ) -> None:
        self.prototypes = prototypes
        self.rank = rank
        self.penalty = penalty
        self.max_iter = max_iter
        self.random_state = random_state

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        return np.asarray(softmax(self._compute_class_scores(X), axis=1))

    def compute_linear_form(self) -> tuple[FloatArray, FloatArray]:
        projected = self.prototypes_ @ self.omega_.T
        bias = self.intercepts_[self.prototype_classes_] - (projected**2).sum(axis=1)
        return 2 * (projected @ self.omega_).T, bias

    def _aggregate_by_class(self, similarities: FloatArray) -> FloatArray:
        scores = []
        for class_index in range(len(self.classes_)):
            class_similarities = similarities[self.prototype_classes_ == class_index]
            nearest = class_similarities.max(axis=0)
            scores.append(nearest + np.log(np.exp(class_similarities - nearest).sum(axis=0)))
        return np.stack(scores)

    def _fit_prototypes(self, rows: FloatArray, classes: IntArray, weight: FloatArray, seed: int) -> None:
        total_weight, initial_prototypes = weight.sum(), self.prototypes_
        mean = weight @ rows / total_weight
        centred = (rows - mean) * np.sqrt(weight / total_weight)[:, None]
        covariance = centred.T @ centred
        variances, axes = np.linalg.eigh(covariance)
        # Optimising in units of the rows' total standard deviation makes the result independent of their scale.
        scale = np.sqrt(variances.sum()) or 1.0
        initial_prototypes = (initial_prototypes - mean) / scale
        omega = axes.T[::-1][: self.rank]
        features = np.ascontiguousarray(((rows - mean) / scale).T, np.float32)
        row_shares = (weight / total_weight).astype(np.float32)
        is_same_class = (self.prototype_classes_[:, None] == classes).astype(np.float32)
        ridge = self.penalty / total_weight
        split_indices = np.cumsum([initial_prototypes.size, omega.size])

        def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
            prototypes, omega, intercepts = _unpack_parameters(parameters, split_indices, len(mean))
            projected = prototypes @ omega.T
            similarities = (2 * projected @ omega).astype(np.float32) @ features
            similarities += (intercepts[self.prototype_classes_] - (projected**2).sum(axis=1))[:, None]
            similarities -= similarities.max(axis=0)
            exponentials = np.exp(np.maximum(similarities, -60, out=similarities), out=similarities)
            class_exponentials = exponentials * is_same_class
            total_sums, class_sums = exponentials.sum(axis=0), class_exponentials.sum(axis=0)
            similarity_gradient = exponentials * (row_shares / total_sums) - class_exponentials * (
                row_shares / class_sums
            )
            weights_gradient = similarity_gradient @ features.T
            bias_gradient = similarity_gradient.sum(axis=1, dtype=np.float64)
            projected_gradient = 2 * (weights_gradient @ omega.T - bias_gradient[:, None] * projected)
            shift = prototypes - initial_prototypes
            loss = (
                weight @ np.log(total_sums / class_sums) / total_weight
                + ridge * ((omega**2).sum() + _PROTOTYPE_SHIFT_PENALTY * (shift**2).sum()) / 2
            )
            gradients = (
                projected_gradient @ omega + ridge * _PROTOTYPE_SHIFT_PENALTY * shift,
                2 * projected.T @ weights_gradient + projected_gradient.T @ prototypes + ridge * omega,
                np.bincount(self.prototype_classes_, bias_gradient),
            )
            return loss, np.concatenate([gradient.ravel() for gradient in gradients])

        initial_parameters = np.concatenate(
            [initial_prototypes.ravel(), omega.ravel(), np.log(np.bincount(classes, weight) / total_weight)]
        )
        result = minimize(
            compute_loss_and_gradient,
            initial_parameters,
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": self.max_iter, "ftol": 1e-6},
        )
        prototypes, omega, self.intercepts_ = _unpack_parameters(result.x, split_indices, len(mean))
        self.prototypes_, self.omega_, self.n_iter_ = prototypes * scale + mean, omega / scale, result.nit
        contributions = (self.omega_**2).sum(axis=0) * covariance.diagonal()
        self.relevances_ = contributions / (contributions.sum() or 1.0)


def _unpack_parameters(
    parameters: FloatArray, split_indices: IntArray, feature_count: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    prototypes, omega, intercepts = np.split(parameters, split_indices)
    return prototypes.reshape(-1, feature_count), omega.reshape(-1, feature_count), intercepts


def _deduplicate_rows(
    rows: FloatArray, classes: IntArray, weight: FloatArray
) -> tuple[FloatArray, IntArray, FloatArray]:
    """Merge equal rows, summing their weights, and sort them, so that a fit is invariant to order and repetition."""
    labelled_rows = np.ascontiguousarray(np.column_stack([rows, classes]))
    keys = labelled_rows.view(
        f"V{labelled_rows.strides[0] if len(labelled_rows) > 1 else labelled_rows.nbytes}"
    ).ravel()
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return rows[first_indices], classes[first_indices], np.bincount(inverse, weight).astype(np.float64)
