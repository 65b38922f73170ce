"""Assessing a candidate model version against all promotion gates."""

from app.errors import DamagedArtifact
from app.schema.spec import Spec
from app.services.context import Context
from app.services.evaluation.holdout import get_baseline_predictions, load_holdout_predictions
from app.services.evaluation.metric_gates import check_model_metrics, check_reversals
from app.services.evaluation.outcome_gate import check_outcome_definition
from app.services.evaluation.performance_gates import RunMetrics, assess_performance
from app.services.evaluation.protected_gate import assess_doubtful_columns
from app.services.evaluation.schemas import GateAssessment
from app.services.evaluation.traffic_gates import assess_traffic
from app.services.identifiers import parse_product_name
from app.services.registry.deployments import find_deployment
from app.services.registry.loading import get_version_run, load_decision_engine
from app.storage import registry


def _load_version(context: Context, product: str, version: int) -> tuple[str, RunMetrics, Spec]:
    """Return the family, the metrics and the resolved spec of model `version`."""
    with context.database.read() as connection:
        model = registry.get_model(connection, product, version)
        run = registry.get_run(connection, model.run_id)
    test_share = run.summary["test_rows"] / max(run.loan_count, 1)
    return model.family, RunMetrics(model.metrics, test_share), Spec.model_validate(run.spec)


def _is_damaged(context: Context, product: str, version: int) -> bool:
    try:
        load_decision_engine(context, product, version)
    except DamagedArtifact:
        return True
    return False


def assess_candidate(context: Context, product: str, version: int) -> GateAssessment:
    """Run every gate on model `version`, with the live model as the baseline."""
    product, warnings = parse_product_name(product), []
    with context.database.read() as connection:
        deployment = find_deployment(registry.get_product(connection, product))
    live_version = deployment.model_version if deployment else None
    baseline_version = None if live_version == version else live_version
    if baseline_version and _is_damaged(context, product, baseline_version):
        warnings.append("The live model could not be loaded, so it was not compared with.")
        baseline_version = None  # a damaged live model must remain replaceable

    family, candidate, spec = _load_version(context, product, version)
    predictions = load_holdout_predictions(context, product, version)
    failures, live, live_spec, baseline = check_model_metrics(candidate.metrics), None, None, None
    if baseline_version:
        _, live, live_spec = _load_version(context, product, baseline_version)
        if len(predictions.bad):
            baseline = get_baseline_predictions(context, product, version, predictions, baseline_version)
        failures += check_outcome_definition(spec, live_spec, predictions, baseline)
        failures += check_reversals(candidate.metrics, live.metrics)
    with context.database.read() as connection:
        run = get_version_run(connection, product, version)
    doubt_failures, doubt_warnings = assess_doubtful_columns(
        run, spec if version == live_version else live_spec
    )
    failures, warnings = failures + doubt_failures, warnings + doubt_warnings
    if leak_dependence := run.summary.get("leak_dependence"):
        warnings.append(f"The run's champion may leak the outcome: {leak_dependence}.")
    performance = assess_performance(predictions, family, candidate, live, baseline)
    traffic = assess_traffic(context, product, version, baseline_version)
    if live and not live.is_measured and candidate.is_measured and not performance.comparison:
        warnings.append(
            "The live model has no metrics, and it could score too few of this version's bad or good test loans, "
            "so their AUCs were not compared."
        )
    failures += performance.failures + traffic.failures
    return {
        "product": product,
        "version": version,
        "live": live_version,
        "passed": not failures,
        "refusals": [{"code": code, "detail": detail} for code, detail in failures],
        "warnings": warnings + performance.warnings + traffic.warnings,
        "comparison": performance.comparison,
        "calibration": performance.calibration,
        "approval_rate": traffic.approval_rate,
    }


def resolve_candidate_version(context: Context, product: str, version: int | None) -> int:
    """Return `version`, or the latest run's champion if it is None."""
    if version is not None:
        return version
    with context.database.read() as connection:
        row = registry.get_product(connection, parse_product_name(product))
        return get_version_run(connection, row.name, row.latest_version).champion
