"""What monitoring derives from logged decisions, so that `/score` need not store it: rule hits and segments."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, partial
from itertools import batched

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.errors import FieldError, InvalidInput
from app.expressions.kernels import TRUE, UNKNOWN
from app.policy.rules import list_rules
from app.schema.arrays import FloatArray
from app.schema.parsing import normalise_name
from app.schema.validation import format_name_list
from app.scoring.decision_engine import DecisionEngine
from app.services.context import Context
from app.services.monitoring.bin_labels import build_bin_labels, list_monitored_fields
from app.services.registry.loading import load_decision_engine, load_model, load_policy
from app.storage import daily_counts
from app.storage.daily_counts import MonitoredDecisionRow, get_decision_day
from app.storage.loan_arrays import OutcomeArrays

NOT_RECORDED = "not recorded"  # the segment of a decision whose model and policy did not have the field
_LOOKUP_BATCH_SIZE = 10_000

type Labels = NDArray[np.object_]


def list_segment_fields(engine: DecisionEngine) -> dict[str, str]:
    """Return the label of each field that can segment a report, by name."""
    inputs = {
        name: spec.label or name
        for name, spec in engine.policy.inputs.items()
        if spec.type in ("category", "boolean")
    }
    return inputs | {field.name: field.title for _, field in list_monitored_fields(engine.model.schema)}


def resolve_segment_field(engine: DecisionEngine, name: str) -> str:
    names = list(list_segment_fields(engine))
    for candidate in names:
        if normalise_name(candidate) == normalise_name(name):
            return candidate
    detail = f"must be a field of the model, or a category or boolean input: {format_name_list(names, 30)}"
    raise InvalidInput.from_field_errors(FieldError("by", detail))


def group_by_deployment(rows: Sequence[MonitoredDecisionRow]) -> list[list[MonitoredDecisionRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.model_version, row.policy_version].append(row)
    return list(groups.values())


def stack_bins(rows: Sequence[MonitoredDecisionRow]) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join([row.bins for row in rows]), np.uint8).reshape(len(rows), -1)


class DecisionLogReader:
    """Reads each decision with the model and the policy that made it."""

    def __init__(self, context: Context, product: str, segment_field: str = "") -> None:
        self._context, self._product, self._segment_key = context, product, normalise_name(segment_field)
        self._get_engine = cache(partial(load_decision_engine, context, product))
        self._get_policy = cache(partial(load_policy, context, product))
        self._find_binned_field = cache(self._load_binned_field)

    def _load_binned_field(self, version: int) -> tuple[int, Labels] | None:
        """Return the segment field's column in the stored bins of model `version`, and each bin's label."""
        artifact = load_model(self._context, self._product, version)
        for column, field in list_monitored_fields(artifact.model.schema):
            if normalise_name(field.name) == self._segment_key:
                return column, np.array(build_bin_labels(field, artifact.baseline.edges[column]), object)
        return None

    def _normalise(self, rows: Sequence[MonitoredDecisionRow]) -> tuple[DecisionEngine, FloatArray]:
        engine = self._get_engine(rows[0].model_version, rows[0].policy_version)
        applications = [msgspec.json.decode(row.application or "{}") for row in rows]
        days = [get_decision_day(row.id) for row in rows]
        return engine, engine.normaliser.normalise(applications, days).values

    def count_rule_hits(self, rows: Sequence[MonitoredDecisionRow]) -> tuple[Counter[str], Counter[str]]:
        """Count by code the rules that were true, and those that stopped an application for a missing value.

        `rows` share a deployment. No rule applies to an approval, so only the others are evaluated again.
        """
        policy = self._get_policy(rows[0].policy_version)
        rules, rows = list_rules(policy), [row for row in rows if row.decision != "approve"]
        if not (rules and rows):
            return Counter(), Counter()
        if not policy.rules:  # the built-in rule reads one stored column
            return Counter({rules[0].code: sum(bool(row.earlier_defaults) for row in rows)}), Counter()
        engine, values = self._normalise(rows)
        history = np.array([(row.earlier_defaults, row.recent_applications) for row in rows], np.float64)
        score, pd = np.array([row.score for row in rows]), np.array([row.pd for row in rows])
        results = engine.evaluator.evaluate(values, history, score, pd, explain=False).rules
        fired, missing = Counter[str](), Counter[str]()
        for code in {rule.code for rule in rules}:  # rules may share a code
            indices = [index for index, rule in enumerate(rules) if rule.code == code]
            strict_indices = [index for index in indices if rules[index].if_missing != "pass"]
            is_fired = (results[indices] == TRUE).any(axis=0)
            fired[code] = int(is_fired.sum())
            missing[code] = int(((results[strict_indices] == UNKNOWN).any(axis=0) & ~is_fired).sum())
        return fired, missing

    def label_rows(self, rows: Sequence[MonitoredDecisionRow]) -> list[str]:
        """Return the segment of each of `rows`, which share a deployment."""
        if not self._segment_key:
            return [""] * len(rows)
        if binned_field := self._find_binned_field(rows[0].model_version):
            column, labels = binned_field
            return list(labels[stack_bins(rows)[:, column]])
        for name, spec in self._get_policy(rows[0].policy_version).inputs.items():
            if normalise_name(name) == self._segment_key and spec.type in ("category", "boolean"):
                engine, values = self._normalise(rows)
                column, texts = engine.bindings.get_column(name), {0.0: "no", 1.0: "yes"}
                if spec.levels:
                    texts = {engine.bindings.get_reader(name).read(level): level for level in spec.levels}
                return [
                    "missing" if math.isnan(code) else texts.get(code, "any other level")
                    for code in values[:, column].tolist()
                ]
        return [NOT_RECORDED] * len(rows)

    def label_decisions(self, decision_ids: Sequence[str]) -> Labels:
        labels: dict[str, str] = {}
        for batch_ids in batched(sorted(decision_ids), _LOOKUP_BATCH_SIZE, strict=False):
            with self._context.database.read() as connection:
                batch = daily_counts.list_decisions_by_id(connection, batch_ids)
            for rows in group_by_deployment(batch):
                labels.update(zip([row.id for row in rows], self.label_rows(rows), strict=True))
        return np.array([labels.get(decision_id, NOT_RECORDED) for decision_id in decision_ids], object)

    def label_outcomes(self, outcomes: OutcomeArrays) -> Labels:
        """`outcomes` must have its bins and decision ids."""
        labels = np.empty(len(outcomes.version), object)
        for version in np.unique(outcomes.version).tolist():
            rows = outcomes.version == version
            if binned_field := self._find_binned_field(version):
                labels[rows] = binned_field[1][outcomes.bins[rows, binned_field[0]]]
            else:
                labels[rows] = self.label_decisions(outcomes.decision_id[rows].tolist())
        return labels
