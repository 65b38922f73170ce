"""The rows that each study returns, as `lendscore study --json` prints them."""

from typing import TypedDict

from app.estimators.schemas import PrototypeSweepRow


class SplitStudyRow(TypedDict):
    """One model over all splits. Metrics are on the validation loans, except `development_error`."""

    model: str
    development_error: float
    error_min: float
    error_mean: float
    error_deviation: float
    error_variation: float  # the coefficient of variation
    goods_right: float
    bads_right: float
    auc: float
    auc_deviation: float
    seconds: float  # mean CPU time of a fit


class SizeStudyRow(PrototypeSweepRow):
    chosen: bool  # whether tuning selected this prototype count


class SelectionStudyRow(TypedDict):
    """One method of reject inference at one selection strength."""

    selection: str
    refused: float  # the rejection rate
    method: str
    auc: float
    auc_gain: float  # over the model fitted on accepted loans only
    auc_gain_error: float  # the standard error
    brier: float
    refused_predicted: float  # the mean PD of the test loans that the old policy rejects
    refused_observed: float  # their bad rate
