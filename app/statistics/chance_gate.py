"""The gate that tests whether a model ranks better than chance. It needs no live model."""

import math
from collections.abc import Mapping

from app.errors import FieldError
from app.schema.dataset import Dataset

# In standard errors of an AUC over every loan. Folds overlap and the best family is picked, so each is set high.
_MIN_Z_WITH_TEST_SET = 2.5
_MIN_Z_WITHOUT_TEST_SET = 4.0
_TEST_SHARE = 0.2


def compute_null_auc_error(dataset: Dataset) -> float:
    """Return the standard error of a random score's AUC on `dataset`."""
    weights = dataset.weight[dataset.bad], dataset.weight[~dataset.bad]
    return math.sqrt(sum((weight**2).sum() / weight.sum() ** 2 for weight in weights) / 12)


def find_chance_gate_failures(metrics: Mapping[str, float]) -> list[FieldError]:
    """Return a failure unless the test AUC and the cross-validated AUC together exceed chance.

    The test set alone would pass 5% of shuffled files and refuse many small valid ones. So cross-validation
    must agree with it, and may overrule it where the test set is too small to be significant.
    """
    test_auc, cv_auc = metrics["auc"], metrics["cv_auc"] or metrics["auc"]  # an imported card has no folds
    z_score = (_TEST_SHARE * test_auc + (1 - _TEST_SHARE) * cv_auc - 0.5) / metrics["chance_error"]
    if metrics["auc_low"] > 0.5 and z_score > _MIN_Z_WITH_TEST_SET:
        return []
    if test_auc > 0.5 and metrics["auc_high"] >= cv_auc and z_score > _MIN_Z_WITHOUT_TEST_SET:
        return []
    cv_text = f" and {cv_auc:.3f} in cross-validation" if metrics["cv_auc"] else ""
    detail = (
        f"its AUC is {test_auc:.3f} ({metrics['auc_low']:.3f} to {metrics['auc_high']:.3f}) on its test loans"
        f"{cv_text}, which chance could give"
    )
    return [FieldError("no_better_than_chance", detail)]
