"""Validating the contents of a bundle, which are untrusted even if their checksums match."""

from typing import cast

import numpy as np

from app.artifacts.format import Artifact, load_untrusted_artifact
from app.errors import DamagedArtifact, InvalidInput
from app.estimators.families import FAMILIES
from app.policy.schemas import Policy, parse_policy
from app.schema.validation import sanitise_name
from app.scoring.decision_engine import DecisionEngine
from app.services.portability.bundle_format import (
    POLICY_MEMBER,
    Bundle,
    build_damaged_error,
    build_too_new_error,
    load_bundle,
)
from app.services.portability.registration import ImportedModel
from app.services.training.registration import NewModel
from app.storage.registry import RunLoanCounts

# A browser enforces every policy of a page, so the report runs no script even when it is opened as a file.
_REPORT_PREFIX = (
    b'<!doctype html><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" '
    b"content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'none'\">\n"
)


def read_bundle(content: bytes) -> ImportedModel:
    bundle = load_bundle(content)
    artifact, model_format = _load_model(bundle.artifact)
    _check_policy(bundle)
    model, run = artifact.model, bundle.run
    return ImportedModel(
        NewModel(model.family, bundle.artifact, bool(model.holds_rows), run.metrics, model_format),
        model.schema,
        bundle.spec,
        cast(RunLoanCounts, run.summary.model_dump(exclude_defaults=True)),
        f"version {run.version} of '{sanitise_name(run.product)}'",
        _REPORT_PREFIX + bundle.report.removeprefix(_REPORT_PREFIX),
        bundle.policy_toml,
    )


def _load_model(content: bytes) -> tuple[Artifact, int]:
    try:
        artifact, model_format = load_untrusted_artifact(content)
    except DamagedArtifact as error:
        code = "bundle_too_new" if error.code == "artifact_too_new" else "damaged_bundle"
        raise InvalidInput(f"The bundle's model cannot be loaded. {error.message}", code=code) from None
    try:
        is_valid = artifact.model.family in FAMILIES and _has_finite_scores(artifact)
    except Exception:  # parts of the wrong type or shape can raise almost any exception
        is_valid = False
    if not is_valid:
        raise build_damaged_error("its model is of an unknown family, or cannot score an application")
    return artifact, model_format


def _has_finite_scores(artifact: Artifact) -> bool:
    """Decide a blank application, and one for each edge of the field that has the most."""
    model, grid = artifact.model, artifact.model.grid
    values = np.full((int(np.diff(grid.edge_starts).max()) + 1, len(model.schema.fields)), np.nan)
    for column, edges in zip(grid.columns, np.split(grid.edges, grid.edge_starts[1:-1]), strict=True):
        values[1:, column] = np.resize(np.where(np.isfinite(edges), edges, np.nan), len(values) - 1)
    DecisionEngine(model, artifact.baseline, Policy()).decide(values[:2], None)
    return bool(np.isfinite(model.predict_log_odds(values)).all())


def _check_policy(bundle: Bundle) -> None:
    """Whether the policy fits the model is a promotion gate: the exported version need not have been live."""
    if bundle.run.policy_format > Policy.format:
        raise build_too_new_error("bundle's policy", bundle.run.policy_format, Policy.format)
    try:
        parse_policy(bundle.policy_toml)
    except InvalidInput as error:
        raise InvalidInput(
            f"The bundle's {POLICY_MEMBER} is invalid, or is from a newer Lendscore ({error.message}).",
            code="damaged_bundle",
        ) from None
