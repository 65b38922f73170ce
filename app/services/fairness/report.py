"""A product's fairness report, from a sample of a period's standing decisions."""

from collections.abc import Sequence
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from app.clock import get_current_time
from app.intake.inference.proxy_names import find_likely_proxies
from app.schema.fields import Field
from app.schema.validation import format_name_list
from app.scoring.decision_engine import DecisionEngine
from app.services.context import Context
from app.services.fairness.approval_ratios import DecisionFlags, build_group_approvals
from app.services.fairness.schemas import FairnessPeriod, FairnessReport, ProxyBasis, ProxyField
from app.services.identifiers import parse_product_name
from app.services.monitoring.report import DEFAULT_DAYS, load_monitored_engine
from app.services.registry.deployments import Deployment, select_deployment
from app.services.registry.loading import load_model
from app.services.subprocesses import run_decision_log_task, run_in_subprocess
from app.statistics.fairness import (
    MIN_ANONYMOUS_GROUP_SIZE,
    MIN_GROUP_SIZE,
    GroupedField,
    list_grouped_fields,
)
from app.statistics.proxies import LoanScan, Proxy, is_scannable, scan_loans, scan_proxies
from app.storage import decision_samples, registry
from app.storage.daily_counts import get_decision_day
from app.storage.decision_samples import SampledDecisionRow
lazy from app.services.evaluation.holdout import load_training_loans

MAX_SAMPLE_SIZE = 20_000
# With fewer logged values of a protected field, the training loans are scanned instead, if they have it.
MIN_SCANNED_DECISIONS = 500


class _DecisionAnalysis(NamedTuple):
    report: FairnessReport
    names_for_training_scan: list[str]  # of protected fields


def _serialize_proxy(proxy: Proxy, basis: ProxyBasis) -> ProxyField:
    return {
        "field": proxy.field.name,
        "label": proxy.field.title,
        "protected_field": proxy.protected_field.name,
        "protected_label": proxy.protected_field.title,
        "group": proxy.group,
        "strength": proxy.strength,
        "basis": basis,
    }


def _count_given_values(grouped: GroupedField) -> int:
    return int((grouped.codes < len(grouped.labels) - 1).sum())


def _list_logged_fields(engine: DecisionEngine) -> list[Field]:
    """Return the field of each matrix column, with every protected input given the role `protected`."""
    normaliser = engine.normaliser
    return [
        field.model_copy(update={"role": "protected"})
        if field.protected_as and column in normaliser.input_columns
        else field
        for column, field in enumerate(normaliser.fields)
    ]


def _format_titles(grouped_fields: Sequence[GroupedField]) -> str:
    return format_name_list([grouped.field.title for grouped in grouped_fields])


def _build_notes(report: FairnessReport, grouped_fields: Sequence[GroupedField]) -> list[str]:
    notes = []
    if not grouped_fields:
        notes.append(
            "The model and the policy have no protected field. To monitor one without scoring it, declare it "
            "under [inputs] in the policy, with protected_as."
        )
    elif not report["decisions"]:
        notes.append("There are no decisions in this period.")
    elif unsent_fields := [grouped for grouped in grouped_fields if not _count_given_values(grouped)]:
        notes.append(f"No application in this period had a value for {_format_titles(unsent_fields)}.")
    if report["sample_share"] < 1:
        notes.append(
            f"The figures are from a random sample of {report['decisions']:,} standing decisions, "
            f"{report['sample_share']:.1%} of the period's. The intervals allow for that."
        )
    rows = [row for field in report["groups"] for row in field["groups"]]
    if any((row["applicants"] or 0) < MIN_GROUP_SIZE for row in rows):
        notes.append(
            f"A group of under {MIN_GROUP_SIZE} is too small to judge. The figures of a group of under "
            f"{MIN_ANONYMOUS_GROUP_SIZE} are withheld, to keep its applicants anonymous."
        )
    if any(row["pending"] for row in rows):
        notes.append("Referrals that are not yet reviewed count as not approved in the final rates.")
    return notes


def _flag_decisions(rows: Sequence[SampledDecisionRow]) -> DecisionFlags:
    automatic, final = (
        np.array([row.decision for row in rows], str),
        np.array([row.final_decision for row in rows], str),
    )
    return DecisionFlags(automatic == "approve", final == "approve", final == "refer")


def _analyse_decisions(
    context: Context, product: str, deployment: Deployment, since: date, until: date, max_sample_size: int
) -> _DecisionAnalysis:
    engine = load_monitored_engine(context, product, deployment)
    ids, total_count = decision_samples.sample_decision_ids(
        context.database, product, since, until, max_sample_size
    )
    with context.database.read() as connection:
        rows = decision_samples.list_standing_decisions(connection, ids)
    days = [get_decision_day(row.id) for row in rows]
    values = engine.normaliser.normalise([msgspec.json.decode(row.application) for row in rows], days).values
    fields, scored_columns = _list_logged_fields(engine), engine.model.grid.columns.tolist()
    grouped_fields = list_grouped_fields(fields, values, days)
    trained_names = {field.name for field in engine.model.schema.fields if engine.baseline.has_loans}
    logged_targets, training_names = [], []
    for grouped in grouped_fields:
        is_enough = _count_given_values(grouped) >= MIN_SCANNED_DECISIONS and is_scannable(grouped)
        if not is_enough and grouped.field.name in trained_names:
            training_names.append(grouped.field.name)
        else:
            logged_targets.append(grouped)
    proxies = scan_proxies(
        [(fields[column], values[:, column]) for column in scored_columns],
        logged_targets,
        np.unique([row.applicant_id for row in rows], return_inverse=True)[1],
    )
    scored_fields, flags = (
        {fields[column].name: fields[column] for column in scored_columns},
        _flag_decisions(rows),
    )
    report: FairnessReport = {
        "product": product,
        "version": deployment.model_version,
        "since": since.isoformat(),
        "until": until.isoformat(),
        "decisions": len(rows),
        "sample_share": len(ids) / total_count if total_count else 1.0,
        "decided_by": sorted({row.model_version for row in rows}),
        "groups": [
            {
                "field": grouped.field.name,
                "label": grouped.field.title,
                "protected_as": grouped.field.protected_as,
                "scored": grouped.field.name in scored_fields,
                "groups": build_group_approvals(grouped, flags),
            }
            for grouped in grouped_fields
            if _count_given_values(grouped)
        ],
        "proxies": [_serialize_proxy(proxy, "decisions") for proxy in proxies],
        "likely_proxies": [
            {"field": name, "label": scored_fields[name].title, "kind": kind}
            for name, kind in find_likely_proxies(scored_fields.values()).items()
        ],
        "notes": [],
    }
    report["notes"] = _build_notes(report, grouped_fields)
    if unscanned_fields := [grouped for grouped in logged_targets if not is_scannable(grouped)]:
        report["notes"].append(
            f"Too few decisions to scan for proxies of {_format_titles(unscanned_fields)}."
        )
    return _DecisionAnalysis(report, training_names)


def _scan_training_loans(context: Context, product: str, version: int) -> LoanScan:
    scored_names = {field.name for field in load_model(context, product, version).model.scored_fields}
    return scan_loans(load_training_loans(context, product, version).dataset, scored_names)


@lru_cache(maxsize=16)
def _get_training_scan(context: Context, product: str, version: int) -> LoanScan:
    """Reading the loans needs polars, which the serving process does not import."""
    return run_in_subprocess(context, _scan_training_loans, product, version)


def _add_training_proxies(report: FairnessReport, scan: LoanScan, protected_names: Sequence[str]) -> None:
    report["proxies"] += [
        _serialize_proxy(proxy, "training")
        for proxy in scan.proxies
        if proxy.protected_field.name in protected_names
    ]
    report["proxies"].sort(key=lambda proxy: -proxy["strength"])
    titles = {field.name: field.title for field in scan.scanned_fields if field.name in protected_names}
    if titles:
        report["notes"].append(
            f"Too few decisions have {format_name_list(list(titles.values()))}, so proxies were sought in "
            f"{scan.loan_count:,} training loans."
        )
    if unscanned_names := [name for name in protected_names if name not in titles]:
        report["notes"].append(
            f"Too few decisions and training loans to scan for proxies of {format_name_list(unscanned_names)}."
        )


def build_fairness_report(
    context: Context, product: str, period: FairnessPeriod | None = None
) -> FairnessReport:
    product, period, today = (
        parse_product_name(product),
        period or FairnessPeriod(),
        get_current_time().date(),
    )
    until = period.until or max(today, period.since or today)
    since = period.since or until - timedelta(days=DEFAULT_DAYS - 1)
    with context.database.read() as connection:
        deployment = select_deployment(registry.get_product(connection, product), period.version)
    report, protected_names = run_decision_log_task(
        context, _analyse_decisions, product, deployment, since, until, MAX_SAMPLE_SIZE
    )
    if protected_names:
        _add_training_proxies(
            report, _get_training_scan(context, product, deployment.model_version), protected_names
        )
    return report
