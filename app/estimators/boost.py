"""Boosted trees, blended with a smooth logit.

Trees with random splits make different errors from trees with greedy splits, and on a small dataset
the mean of the two ensembles has lower variance than either.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from app.estimators.calibration import AffineTransform
from app.estimators.families import FitResult, TuningResult, check_frozen_scorer
from app.estimators.frozen.additive import AdditiveScorer
from app.estimators.frozen.forest import ForestScorer
from app.estimators.monotone_trees import enforce_directions
from app.estimators.settings import BoostSettings
from app.estimators.smooth_logit import fit_smooth_logit
from app.estimators.trees import HIGH_LEARNING_RATE, LOW_LEARNING_RATE, TreeEnsemble
from app.estimators.tuning import compute_calibrated_loss, select_tuning_folds
from app.features.sample import Fold, TrainingSample
from app.schema.arrays import FloatArray

TREE_COUNTS = (50, 75, 100, 150, 200, 300, 400, 500, 600)
MAX_TREES = TREE_COUNTS[-1]  # bounds the scoring latency
BLEND_WEIGHTS = (0.0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9)
MAX_LOANS_FOR_RANDOM_SPLITS = 12_000
# A small hold-out sample cannot distinguish mixtures, so an even one is preferred. In log-likelihood:
UNEVEN_MIX_PENALTY = 12.0
SINGLE_ENSEMBLE_PENALTY = 4.0


class _Trial(NamedTuple):
    loss: float
    blend: float
    tree_count: int
    risk: FloatArray  # (hold-out loans,) of the trees alone


class _HyperparameterSearch:
    def __init__(self, folds: Sequence[Fold], settings: BoostSettings) -> None:
        self.folds, self._holdout = select_tuning_folds(folds)
        self._settings = settings
        self._smooth_logit_risk = np.concatenate(
            [fit_smooth_logit(sample).compute_raw_risk(holdout.cells) for sample, holdout in self.folds]
        )

    def select_blend(self, tree_count: int, risk: FloatArray) -> _Trial:
        def compute_loss(blend: float) -> float:
            blended_risk = blend * self._smooth_logit_risk + (1 - blend) * risk
            return (
                compute_calibrated_loss(blended_risk, self._holdout)
                + UNEVEN_MIX_PENALTY * (blend - 0.45) ** 2
            )

        blends = BLEND_WEIGHTS if self._settings.blend is None else (self._settings.blend,)
        return _Trial(*min((compute_loss(blend), blend) for blend in blends), tree_count, risk)

    def select_tree_count(
        self, learning_rate: float, random_splits: bool, tree_counts: Sequence[int] = TREE_COUNTS
    ) -> _Trial:
        """Grow every fold's ensemble through `tree_counts`, stopping after two counts without improvement."""
        ensembles = [
            TreeEnsemble(sample, self._settings.leaves, learning_rate, random_splits)
            for sample, _ in self.folds
        ]
        holdout_columns = [
            ensemble.encode_cells(holdout.cells)
            for ensemble, (_, holdout) in zip(ensembles, self.folds, strict=True)
        ]
        trials = [_Trial(np.inf, 0.0, 0, np.zeros(len(self._holdout)))]
        for tree_count in tree_counts:
            added_risks = []
            for ensemble, columns in zip(ensembles, holdout_columns, strict=True):
                first_new_tree = ensemble.tree_count
                ensemble.grow(tree_count - trials[-1].tree_count)
                added_risks.append(ensemble.predict_risk(columns, first_new_tree))
            trials.append(self.select_blend(tree_count, trials[-1].risk + np.concatenate(added_risks)))
            best_trial = min(trials, key=lambda trial: trial.loss)
            if not any(best_trial is trial for trial in trials[-2:]):
                break
        return best_trial


def tune(folds: Sequence[Fold], settings: BoostSettings) -> TuningResult:
    """Select the tree counts, learning rate and blend that `settings` leaves unset."""
    search, learning_rate = _HyperparameterSearch(folds, settings), settings.rate or LOW_LEARNING_RATE
    if settings.trees or settings.random_trees:
        tree_counts = (settings.trees or 0, settings.random_trees or 0)
        ensemble_settings = zip(tree_counts, (learning_rate, HIGH_LEARNING_RATE), (False, True), strict=True)
        risks = [
            search.select_tree_count(ensemble_rate, random_splits, [tree_count]).risk
            for tree_count, ensemble_rate, random_splits in ensemble_settings
            if tree_count
        ]
        best_trial = search.select_blend(0, np.mean(risks, axis=0))
    else:
        best_trial = search.select_tree_count(learning_rate, random_splits=False)
        if settings.rate is None and best_trial.tree_count == MAX_TREES:
            fast_trial = search.select_tree_count(HIGH_LEARNING_RATE, random_splits=False)
            if fast_trial.loss < best_trial.loss:
                best_trial, learning_rate = fast_trial, HIGH_LEARNING_RATE
        tree_counts = (best_trial.tree_count, 0)
        if settings.random_trees is None and len(search.folds[0].sample.loans) <= MAX_LOANS_FOR_RANDOM_SPLITS:
            greedy_trial = best_trial
            random_trial = search.select_tree_count(HIGH_LEARNING_RATE, random_splits=True)
            if random_trial.loss < greedy_trial.loss:
                best_trial, tree_counts = random_trial, (0, random_trial.tree_count)
            mixed_trial = search.select_blend(
                greedy_trial.tree_count + random_trial.tree_count, (greedy_trial.risk + random_trial.risk) / 2
            )
            if (
                mixed_trial.tree_count <= MAX_TREES
                and mixed_trial.loss < best_trial.loss + SINGLE_ENSEMBLE_PENALTY
            ):
                best_trial, tree_counts = mixed_trial, (greedy_trial.tree_count, random_trial.tree_count)
    tuned_values = {
        "trees": tree_counts[0],
        "random_trees": tree_counts[1],
        "rate": learning_rate,
        "blend": best_trial.blend,
    }
    return TuningResult(settings.model_copy(update=tuned_values), {})


def fit(sample: TrainingSample, settings: BoostSettings) -> FitResult:
    assert settings.rate is not None and settings.blend is not None, "`tune` sets `rate` and `blend`"
    ensembles = []
    for tree_count, learning_rate, random_splits in (
        (settings.trees, settings.rate, False),
        (settings.random_trees, HIGH_LEARNING_RATE, True),
    ):
        if tree_count:
            ensembles.append(TreeEnsemble(sample, settings.leaves, learning_rate, random_splits))
            ensembles[-1].grow(tree_count)
    leaf_masks, leaf_values = zip(*(ensemble.export_leaves() for ensemble in ensembles), strict=True)
    blend, ensemble_weight = settings.blend, (1 - settings.blend) / len(ensembles)
    smooth_logit = (
        fit_smooth_logit(sample) if blend else AdditiveScorer(np.zeros(sample.layout.grid.cell_count), 0.0)
    )
    forest = ForestScorer(
        np.hstack(leaf_masks),
        ensemble_weight * np.vstack(leaf_values),
        AdditiveScorer(blend * smooth_logit.table, blend * smooth_logit.base),
    )
    verification_cells = sample.loans.cells[:200]
    tree_risk = sum(
        ensemble.predict_risk(ensemble.encode_cells(verification_cells)) for ensemble in ensembles
    )
    expected_risk = ensemble_weight * tree_risk + blend * smooth_logit.compute_raw_risk(verification_cells)
    check_frozen_scorer(forest.compute_raw_risk(verification_cells), expected_risk)
    forest = replace(
        forest, leaf_values=enforce_directions(sample.layout, forest.leaf_masks, forest.leaf_values)
    )
    gains = np.sum([ensemble.compute_gains() for ensemble in ensembles], axis=0)
    return FitResult(
        forest, AffineTransform(1.0, 0.0), {"importances": sample.layout.compute_field_shares(gains)}
    )
