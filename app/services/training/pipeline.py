"""Training a product: from a request and a file of past loans to stored model versions."""

import hashlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.artifacts.format import Artifact, dump_artifact
from app.errors import Conflict, InvalidInput
from app.intake.datasets import serialization
from app.intake.datasets.applications import list_field_names, read_applications
from app.intake.datasets.loan_dataset import LoanDataset
from app.intake.datasets.loans import read_loans
from app.intake.formats.limits import check_size
from app.intake.formats.sources import build_unreadable_file_error
from app.intake.formats.tables import read_table
from app.policy.schemas import Policy
from app.schema.arrays import FloatArray
from app.schema.dataset import Dataset
from app.schema.directions import serialize_directions
from app.schema.normaliser import Normaliser
from app.schema.spec import Spec
from app.services.context import Context
from app.services.evaluation.gates import assess_candidate
from app.services.evaluation.holdout import build_holdout_predictions
from app.services.evaluation.metric_gates import check_model_metrics
from app.services.evaluation.protected_gate import check_doubtful_columns
from app.services.identifiers import parse_product_name
from app.services.registry.loading import load_policy
from app.services.training.leak_dependence import describe_leak_dependence
from app.services.training.logged_data import load_logged_rejects, load_retraining_loans
from app.services.training.referral_estimate import format_referral_note
from app.services.training.registration import CommitCallback, NewModel, NewRun, store_run
from app.services.training.reporting import render_model_report
from app.services.training.run_evaluation import EvaluatedRun, evaluate_run
from app.services.training.schemas import (
    TrainingOrder,
    TrainingResult,
    TrainingRunSummary,
)
from app.services.training.spec_resolution import resolve_spec
from app.services.training.storage_dates import RETRAINING_SOURCE
from app.storage import privacy, registry
from app.storage.database import Connection
from app.training.reject_inference import infer_rejects
from app.training.run import ProgressCallback, TrainedModel, train_models


class Upload(NamedTuple):
    name: str
    content: bytes | Path


class _SourceDigest(NamedTuple):
    name: str
    sha256: str


def train_product(
    context: Context,
    order: TrainingOrder,
    source: Upload | None,
    rejects: Upload | None,
    actor: str,
    progress: ProgressCallback = lambda *_: None,
    on_commit: CommitCallback | None = None,
) -> TrainingResult:
    """Train on `source` or, if it is None, on the stored and logged loans. `progress` may raise to cancel."""
    product, spec = parse_product_name(order.product), resolve_spec(context, order)
    options = order.build_train_options(spec)
    if source is None:
        on_commit = _add_erasure_check(context, on_commit)
    progress(0, "Reading the loans")
    loans, digest = (
        _read_upload(source, spec) if source else (load_retraining_loans(context, product, spec), None)
    )
    dataset, serialized_loans = loans.dataset, serialization.serialize_loans(loans)
    reject_values = [_read_rejects_file(rejects, dataset, spec)] if rejects else []
    reject_values += [load_logged_rejects(context, product, dataset.schema)] if order.logged_rejects else []

    inference = infer_rejects(dataset, np.concatenate(reject_values), options) if reject_values else None
    inferred = inference.inferred if inference else None
    run = train_models(
        dataset, options, lambda fraction, step: progress(0.05 + 0.87 * fraction, step), inferred
    )

    progress(0.92, "Storing the models and their report")
    evaluated = evaluate_run(loans, options, run, _load_current_policy(context, product), inference)
    digest = digest or _compute_digest(RETRAINING_SOURCE, serialized_loans)
    new_run = _build_new_run(context, product, evaluated, digest, serialized_loans)
    return add_assessment(context, store_run(context, new_run, actor, on_commit))


def add_assessment(context: Context, result: TrainingResult) -> TrainingResult:
    """Return `result` with the gate assessment of its champion."""
    return {**result, "assessment": assess_candidate(context, result["product"], result["champion"])}


def _add_erasure_check(context: Context, on_commit: CommitCallback | None) -> CommitCallback:
    """Wrap `on_commit` so that loans read before an erasure are not stored again after it."""
    with context.database.read() as connection:
        initial_deletion_count = privacy.count_deletions(connection)

    def check_and_commit(connection: Connection, result: TrainingResult) -> None:
        if privacy.count_deletions(connection) != initial_deletion_count:
            raise Conflict("Records were erased during this training, so nothing was stored. Train again.")
        if on_commit:
            on_commit(connection, result)

    return check_and_commit


def _compute_digest(name: str, content: bytes) -> _SourceDigest:
    return _SourceDigest(name, hashlib.sha256(content).hexdigest())


def _read_upload(source: Upload, spec: Spec) -> tuple[LoanDataset, _SourceDigest]:
    """Read `source` once, so that the digest is of the parsed bytes even if the file changes during the run."""
    content = source.content
    if isinstance(content, Path):
        path = content
        try:
            check_size(path.stat().st_size)
            content = path.read_bytes()
        except OSError as error:
            raise build_unreadable_file_error(f"Cannot read {path}: {error.strerror}.") from None
    return read_loans(content, spec), _compute_digest(source.name, content)


def _read_rejects_file(rejects: Upload, dataset: Dataset, spec: Spec) -> FloatArray:
    options = spec.reading.model_copy(update={"sheet": None, "separator": None})
    table = read_table(rejects.content, options, list_field_names(dataset.schema))
    applications = read_applications(table, Normaliser(dataset.schema), allow_missing=True)
    if applications.errors:
        row_index = min(applications.errors)
        errors = applications.errors[row_index]
        raise InvalidInput(
            f"In row {table.row_numbers[row_index]} of the rejects, {errors[0]}.", errors=errors
        )
    return applications.values[:, : len(dataset.schema.fields)]


def _load_current_policy(context: Context, product: str) -> Policy:
    with context.database.read() as connection:
        product_row = registry.find_product(connection, product)
    return load_policy(context, product, product_row.policy_version) if product_row else Policy()


def _build_new_run(
    context: Context, product: str, evaluated: EvaluatedRun, source: _SourceDigest, serialized_loans: bytes
) -> NewRun:
    loans, run = evaluated.loans, evaluated.run
    summary = _build_run_summary(evaluated, source)
    failures = check_model_metrics(evaluated.metrics[run.champion]) + check_doubtful_columns(
        loans.doubtful_columns
    )
    activation_blockers = [failure.detail for failure in failures]
    if leak_dependence := describe_leak_dependence(evaluated):
        activation_blockers.append(leak_dependence)
        summary["leak_dependence"] = leak_dependence
    if loans.doubtful_columns:
        summary["doubtful_columns"] = loans.doubtful_columns
    return NewRun(
        product=product,
        models=[_build_new_model(evaluated, trained) for trained in run.models],
        champion=run.champion,
        field_names=list_field_names(loans.dataset.schema),
        spec=loans.spec,
        summary=summary,
        serialized_loans=serialized_loans,
        holdout_predictions=build_holdout_predictions(context, product, loans, run).to_bytes(),
        render_report=partial(render_model_report, product, evaluated, source.name, summary["sha256"]),
        activation_blockers=activation_blockers,
    )


def _build_new_model(evaluated: EvaluatedRun, trained: TrainedModel) -> NewModel:
    baseline = evaluated.baseline.replace_risks(
        evaluated.loans.dataset, trained.holdout_log_odds, trained.model.predict_log_odds
    )
    artifact = dump_artifact(Artifact(trained.model, baseline))
    return NewModel(trained.family, artifact, trained.model.holds_rows, evaluated.metrics[trained.family])


def _build_run_summary(evaluated: EvaluatedRun, source: _SourceDigest) -> TrainingRunSummary:
    loans, run = evaluated.loans, evaluated.run
    fields, dataset_summary = loans.dataset.schema.fields, loans.summarise()
    return {
        "rows": dataset_summary["rows"],
        "bad": dataset_summary["bad"],
        "good": dataset_summary["good"],
        "left_out": dataset_summary["left_out"],
        "bad_rate": dataset_summary["bad_rate"],
        "test_rows": len(run.test_rows),
        "seed": evaluated.options.seed,
        "scored": [field.name for field in fields if field.role == "feature"],
        "protected": [field.name for field in fields if field.role == "protected"],
        "protected_scored": [
            field.name for field in fields if field.role == "feature" and field.protected_as
        ],
        "not_scored": {
            field.name: field.why or field.role
            for field in fields
            if field.role not in ("feature", "protected")
        },
        "notes": [*loans.notes, *run.notes, format_referral_note(evaluated.referrals)],
        "directions": serialize_directions(run.directions),
        "excluded": list(run.directions.excluded),
        "referrals": evaluated.referrals,
        "source": source.name,
        "sha256": source.sha256,
        "rejects": evaluated.rejects,
    }
