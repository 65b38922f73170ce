"""The model report of a training run."""

import platform
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from typing import cast

import tomlkit

from app.clock import get_current_time
from app.intake.inference.notes import NoteCode
from app.intake.inference.proxy_names import find_likely_proxies
from app.reports.model_report import render_report
from app.reports.report_data import ModelEvaluation, ReportData
from app.schema.spec import Spec
from app.schema.validation import format_name_list
from app.services.training.run_evaluation import EvaluatedRun
from app.training.options import TrainOptions
from app.training.single_model import build_binning_tables

_LIBRARIES = ("lendscore", "numpy", "scipy", "scikit-learn", "lightgbm", "polars")


def render_model_report(
    product: str, evaluated: EvaluatedRun, source_name: str, source_sha256: str, versions: Mapping[str, int]
) -> str:
    """Return the report as HTML. `versions` maps each family to its model version."""
    loans, run, options = evaluated.loans, evaluated.run, evaluated.options
    evaluations = [
        ModelEvaluation(
            versions[trained.family],
            trained.model,
            trained.holdout_log_odds,
            trained.cv_auc,
            trained.fit_seconds,
            trained.details,
            cast(Mapping[str, float], evaluated.metrics[trained.family]),
        )
        for trained in run.models
    ]
    champion = next(trained.model for trained in run.models if trained.family == run.champion)
    return render_report(
        ReportData(
            product=product,
            trained_on=get_current_time().date().isoformat(),
            source_name=source_name,
            dataset=loans.dataset,
            excluded_loan_count=loans.excluded_count,
            outcome=_describe_target(loans.spec),
            # The report lists the columns that are not scored in a separate table.
            data_notes=[note.text for note in loans.coded_notes if note.code != NoteCode.NOT_SCORED],
            leakage_warnings=[
                note.text for note in loans.coded_notes if note.code == NoteCode.LEAKAGE_WARNING
            ],
            binning=[asdict(table) for table in build_binning_tables(loans.dataset, options)],
            evaluations=evaluations,
            champion_family=run.champion,
            test_rows=run.test_rows,
            run_notes=run.notes,
            scale=evaluated.policy.scale,
            cutoff=evaluated.cutoff,
            loss_to_gain=evaluated.policy.loss_to_gain,
            rejects=evaluated.rejects,
            directions=run.directions.directions,
            excluded=run.directions.excluded,
            referrals=evaluated.referrals,
            provenance=_build_provenance(evaluated, source_sha256),
            command=_format_train_command(product, source_name, options, evaluated.rejects is not None),
            spec=_format_spec_toml(loans.spec, options),
            likely_proxies=find_likely_proxies(champion.scored_fields),
        )
    )


def _build_provenance(evaluated: EvaluatedRun, source_sha256: str) -> dict[str, str]:
    provenance = {
        "SHA-256 of the file": source_sha256,
        "Seed": str(evaluated.options.seed),
        "Software": _format_library_versions(),
    }
    if logged_count := int(evaluated.loans.origins.is_logged.sum()):
        provenance["Added to the file"] = f"{logged_count:,} logged applications with known outcomes"
    return provenance


def _format_spec_toml(spec: Spec, options: TrainOptions) -> str:
    content = spec.model_dump(mode="json", exclude_defaults=True)
    if options.settings:
        content["models"] = {family: dict(settings) for family, settings in options.settings.items()}
    return tomlkit.dumps(content)


def _describe_target(spec: Spec) -> str:
    if days_past_due := spec.days_past_due:
        return (
            f"Bad is over {days_past_due.bad_above} days past due in {days_past_due.column} within {spec.window_months}"
            f" months; good is never over {days_past_due.good_up_to}"
        )
    bad, good = (format_name_list([f"“{value}”" for value in values]) for values in (spec.bad, spec.good))
    return f"Column “{spec.target}”: {bad} for bad" + (f", {good} for good" if good else "")


def _format_train_command(product: str, source_name: str, options: TrainOptions, with_rejects: bool) -> str:
    arguments = ["lendscore", "train", source_name, "--product", product, "--spec", "spec.toml"]
    arguments += ["--seed", str(options.seed)]
    for family in options.families:
        arguments += ["--model", family]
    return shlex.join([*arguments, "--rejects", "REJECTS_FILE"] if with_rejects else arguments)


def _format_library_versions() -> str:
    libraries = (f"{name} {metadata.version(name)}" for name in _LIBRARIES)
    return ", ".join([*libraries, f"Python {platform.python_version()}"])
