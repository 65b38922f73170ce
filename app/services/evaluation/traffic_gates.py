"""The gates that run a candidate model or a proposed policy over the latest logged applications."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from app.errors import FieldError, InvalidInput
from app.schema.arrays import BoolArray
from app.schema.matrix import RowErrors
from app.schema.validation import format_name_list
from app.scoring.decision_engine import APPROVE, DecisionEngine
from app.services.context import Context
from app.services.decision_log.replay import read_logged_inputs
from app.services.evaluation.policy_fit import check_stored_policy_levels
from app.services.evaluation.rescoring import LogRescorer, group_by_policy_version
from app.services.evaluation.schemas import GateApprovalRates
from app.services.monitoring.population import compute_training_approval_rate
from app.services.registry.deployments import Deployment
from app.services.registry.loading import load_decision_engine
from app.storage import decisions
from app.storage.decisions import DecisionInputRow

MAX_APPLICATIONS = 2000  # bounds the work, which a serving process does in a thread
MIN_APPLICATIONS = 100  # for an approval rate
MAX_APPROVAL_CHANGE_POINTS = 20
_MAX_PAGES = 10  # bounds the scan of a log in which a few applications were scored many times


class _Replay(NamedTuple):
    errors: RowErrors
    is_valid: BoolArray
    is_approved: BoolArray


class ApprovalRateChange(NamedTuple):
    """The live policy and a proposed one, on the same applications under the live model."""

    application_count: int
    live_approved_count: int
    proposed_approved_count: int

    @property
    def live_rate(self) -> float:
        return self.live_approved_count / self.application_count

    @property
    def proposed_rate(self) -> float:
        return self.proposed_approved_count / self.application_count

    @property
    def failure(self) -> FieldError | None:
        count_change = abs(self.proposed_approved_count - self.live_approved_count)
        if 100 * count_change <= MAX_APPROVAL_CHANGE_POINTS * self.application_count:
            return None
        detail = (
            f"the approval rate on the latest {self.application_count:,} applications would move from "
            f"{self.live_rate:.1%} to {self.proposed_rate:.1%}, and the limit is "
            f"{MAX_APPROVAL_CHANGE_POINTS} percentage points"
        )
        return FieldError("approval_rate_change", detail)


@dataclass
class TrafficAssessment:
    failures: list[FieldError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    approval_rate: GateApprovalRates | None = None


def _load_latest_applications(context: Context, product: str) -> list[DecisionInputRow]:
    """Return the last decision of each of the latest applications, test decisions excluded."""
    query = decisions.DecisionQuery(product, test=False)
    latest: dict[str, DecisionInputRow] = {}
    for page in islice(decisions.iter_decisions(context.database, DecisionInputRow, query), _MAX_PAGES):
        for row in page:
            latest.setdefault(row.application_id, row)
            if len(latest) == MAX_APPLICATIONS:
                return list(latest.values())
    return list(latest.values())


def _replay_applications(engine: DecisionEngine, rows: Sequence[DecisionInputRow]) -> _Replay:
    matrix, history = read_logged_inputs(engine, rows)
    is_valid = matrix.is_valid
    is_approved = np.zeros(len(rows), np.bool_)
    if is_valid.any():
        batch = engine.decide(matrix.values[is_valid], history[is_valid], explain=False)
        is_approved[is_valid] = batch.decision == APPROVE
    return _Replay(matrix.errors, is_valid, is_approved)


def measure_approval_change(
    context: Context, product: str, deployment: Deployment, proposed: DecisionEngine
) -> ApprovalRateChange | None:
    """Compare `deployment` with `proposed`, or return None with fewer than `MIN_APPLICATIONS`.

    An application that is valid under only one policy counts as not approved under the other. A rule that
    reads an input which the applications predate is skipped on both sides.
    """
    rows = _load_latest_applications(context, product)
    if len(rows) < MIN_APPLICATIONS:
        return None
    live = load_decision_engine(context, product, deployment.model_version, deployment.policy_version)
    live_rescorer, rescorer = LogRescorer(context, product, live), LogRescorer(context, product, proposed)
    application_count = live_approved_count = proposed_approved_count = 0
    for group in group_by_policy_version(rows):
        proposed_batch = rescorer.rescore(group)
        live_batch = live_rescorer.rescore(group, proposed_batch.adapted.skipped_rule_codes)
        application_count += int((live_batch.is_valid | proposed_batch.is_valid).sum())
        live_approved_count += int((live_batch.decisions == APPROVE).sum())
        proposed_approved_count += int((proposed_batch.decisions == APPROVE).sum())
    if application_count < MIN_APPLICATIONS:
        return None
    return ApprovalRateChange(application_count, live_approved_count, proposed_approved_count)


def _list_missing_field_errors(engine: DecisionEngine) -> Sequence[FieldError]:
    """Return the error that each required field gets when it is absent."""
    return engine.normaliser.normalise([{}]).errors.get(0, [])


def _check_required_fields(
    result: TrafficAssessment, candidate: DecisionEngine, live: DecisionEngine
) -> None:
    """Check against an empty log, assuming that callers send the fields that the live model reads."""
    live_required = {error.field for error in _list_missing_field_errors(live)}
    newly_required = [name for name, _ in _list_missing_field_errors(candidate) if name not in live_required]
    normaliser = live.normaliser
    unread_fields = [
        name for name in newly_required if normaliser.find_column(name) not in normaliser.readers
    ]
    if unread_fields:
        detail = (
            f"it requires {format_name_list(unread_fields)}, which the live model does not ask callers for"
        )
        result.failures.append(FieldError("field_not_sent", detail))
    if optional_fields := [name for name in newly_required if name not in unread_fields]:
        result.warnings.append(
            f"It requires {format_name_list(optional_fields)}, which callers may leave out today."
        )


def _check_applications(
    result: TrafficAssessment,
    rows: Sequence[DecisionInputRow],
    candidate: DecisionEngine,
    live: DecisionEngine,
) -> None:
    """Run both models, under the live policy, over the logged applications in `rows`."""
    live_replay, proposed_replay = _replay_applications(live, rows), _replay_applications(candidate, rows)
    error_counts = Counter(
        error
        for row, errors in proposed_replay.errors.items()
        if live_replay.is_valid[row]
        for error in errors
    )
    for error, count in error_counts.most_common(10):
        share = f"{count:,} of the latest {len(rows):,} applications"
        if error.code == "required":
            detail = f"it requires {error.field}, which {share} did not have"
            result.failures.append(FieldError("field_not_sent", detail))
        elif count > len(rows) / 100:
            detail = f"it would refuse {share}: {error.field} {error.detail}"
            result.failures.append(FieldError("field_not_readable", detail))
        else:
            result.warnings.append(f"It would refuse {share}: {error.field} {error.detail}.")
    is_valid = live_replay.is_valid & proposed_replay.is_valid
    if is_valid.sum() >= MIN_APPLICATIONS:
        result.approval_rate = {
            "basis": "logged",
            "applications": int(is_valid.sum()),
            "live": float(live_replay.is_approved[is_valid].mean()),
            "candidate": float(proposed_replay.is_approved[is_valid].mean()),
        }


def assess_traffic(
    context: Context, product: str, version: int, live_version: int | None
) -> TrafficAssessment:
    """Check that model `version` fits the live policy and can read what callers send."""
    result = TrafficAssessment()
    try:
        candidate = load_decision_engine(context, product, version)
        check_stored_policy_levels(context, product, candidate, live_version)
    except InvalidInput as error:
        detail = f"it does not fit the policy ({error.message})"
        return TrafficAssessment([FieldError("policy_does_not_fit", detail)])
    live = load_decision_engine(context, product, live_version) if live_version else None
    if (candidate_rate := compute_training_approval_rate(candidate)) is not None:
        result.approval_rate = {
            "basis": "held_out",
            "applications": None,
            "live": compute_training_approval_rate(live) if live else None,
            "candidate": candidate_rate,
        }
    if live and (rows := _load_latest_applications(context, product)):
        _check_applications(result, rows, candidate, live)
    elif live:
        _check_required_fields(result, candidate, live)
    return result
