"""Comparing two sets of decisions on the same applications, and adding the comparisons up."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from app.schema.arrays import IntArray
from app.scoring.decision_engine import REJECT, DecisionEngine
from app.scoring.inspection import count_hits
from app.services.evaluation.absent_inputs import PartKey
from app.services.evaluation.rescoring import DECISION_NAMES, UNSCORED, RescoredBatch
from app.services.evaluation.schemas import (
    BacktestResult,
    HitStatus,
    RuleHits,
    SwapGroup,
    TableRowHits,
)

_MAX_EXAMPLES = 20
_MAX_ERROR_NOTES = 5
_MAX_DISTINCT_ERRORS = 1000

type _Total = Literal["was_offers", "would_be_offers", "terms_changes"]


class Swap(NamedTuple):
    """A row of the CSV file of swaps."""

    application_id: str
    was: str
    would_be: str
    bad: int | None
    score: int | None  # under the proposal


@dataclass
class BacktestCounts:
    """Counts of applications. Those of several batches add up."""

    pairs: Counter[tuple[str, str, bool | None]] = field(default_factory=Counter)  # (was, would_be, bad)
    hits: Counter[PartKey] = field(default_factory=Counter)
    skipped_parts: Counter[PartKey] = field(default_factory=Counter)
    absent_inputs: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    totals: Counter[_Total] = field(default_factory=Counter)


class BatchComparison(NamedTuple):
    counts: BacktestCounts
    swaps: list[Swap]


def compare_batches(
    application_ids: Sequence[str],
    labels: Sequence[bool | None],
    baseline: RescoredBatch | IntArray,
    proposed: RescoredBatch,
) -> BatchComparison:
    """`baseline` is the live deployment's batch, or the codes of the logged decisions."""
    was, would_be = (
        baseline.decisions if isinstance(baseline, RescoredBatch) else baseline,
        proposed.decisions,
    )
    was_names, would_be_names = ([DECISION_NAMES[code] for code in side.tolist()] for side in (was, would_be))
    engine, absent_inputs, skipped_parts = proposed.adapted
    counts = BacktestCounts(
        pairs=Counter(zip(was_names, would_be_names, labels, strict=True)),
        hits=count_hits(engine, proposed.batch),
        skipped_parts=Counter(dict.fromkeys(skipped_parts, len(was))),
        absent_inputs=Counter(dict.fromkeys(absent_inputs, len(was))),
        errors=proposed.count_errors(),
    )
    counts.totals["would_be_offers"] = proposed.count_offers()
    if isinstance(baseline, RescoredBatch):
        counts.totals["was_offers"] = baseline.count_offers()
        if engine.policy.terms or baseline.adapted.engine.policy.terms:
            rows = np.flatnonzero((was < REJECT) & (would_be < REJECT))
            term_pairs = zip(baseline.decode_terms(rows), proposed.decode_terms(rows), strict=True)
            counts.totals["terms_changes"] = sum(old != new for old, new in term_pairs)
    scores = np.zeros(len(was), np.int64)
    scores[proposed.is_valid] = proposed.batch.score
    swaps = [
        Swap(
            application_ids[row],
            was_names[row],
            would_be_names[row],
            None if (label := labels[row]) is None else int(label),
            None if would_be[row] == UNSCORED else int(scores[row]),
        )
        for row in np.flatnonzero(was != would_be).tolist()
    ]
    return BatchComparison(counts, swaps)


class BacktestSummary:
    """The running total of a back-test. Its size does not depend on the number of applications."""

    def __init__(self) -> None:
        self._counts = BacktestCounts()
        self._examples: dict[tuple[str, str], list[str]] = {}

    def add_comparison(self, comparison: BatchComparison) -> None:
        for name, counter in vars(comparison.counts).items():
            getattr(self._counts, name).update(counter)
        self._counts.errors = Counter(dict(self._counts.errors.most_common(_MAX_DISTINCT_ERRORS)))
        for swap in comparison.swaps:
            examples = self._examples.setdefault((swap.was, swap.would_be), [])
            if len(examples) < _MAX_EXAMPLES:
                examples.append(swap.application_id)

    def build_result(
        self, product: str, engine: DecisionEngine, baseline: Literal["live", "logged"], notes: list[str]
    ) -> BacktestResult:
        """`engine` is the proposal's."""
        counts, policy, groups = self._counts, engine.policy, list(self._build_groups())
        segment_conditions = [segment.when for segment in policy.cutoff.segments]
        return {
            "product": product,
            "cutoff": engine.cutoff,
            "baseline": baseline,
            "applications": counts.pairs.total(),
            "swaps": sum(group["applications"] for group in groups if group["was"] != group["would_be"]),
            "approval_rate": {
                "was": _compute_approval_rate(groups, "was"),
                "would_be": _compute_approval_rate(groups, "would_be"),
            },
            "groups": groups,
            "rules": [
                RuleHits(
                    code=rule.code,
                    hits=counts.hits["rule", index],
                    unknown=counts.hits["unknown_rule", index],
                    status=self._get_status(("rule", index)),
                )
                for index, rule in enumerate(engine.checked_policy.rules)
            ],
            "segments": self._build_rows(
                "segment", [*segment_conditions, None] if segment_conditions else []
            ),
            "terms_rows": self._build_rows("terms_row", [row.get("when") for row in policy.terms]),
            "offers": {
                "was": counts.totals["was_offers"] if baseline == "live" else None,
                "would_be": counts.totals["would_be_offers"],
            },
            "terms_changes": counts.totals["terms_changes"] if baseline == "live" else None,
            "absent_inputs": list(counts.absent_inputs),
            "notes": [*self._build_notes(), *notes],
        }

    def _build_groups(self) -> Iterator[SwapGroup]:
        pairs = self._counts.pairs
        for was, would_be in sorted({key[:2] for key in pairs}):
            good, bad, unknown = (pairs[was, would_be, label] for label in (False, True, None))
            yield {
                "was": was,
                "would_be": would_be,
                "applications": good + bad + unknown,
                "good": good,
                "bad": bad,
                "bad_rate": bad / (good + bad) if good + bad else None,
                "examples": self._examples.get((was, would_be), []),
            }

    def _get_status(self, key: PartKey) -> HitStatus:
        if self._counts.hits[key]:
            return "fired"
        is_skipped = self._counts.skipped_parts[key] == self._counts.pairs.total()
        return "not_evaluated" if is_skipped else "never_fired"

    def _build_rows(self, kind: str, conditions: Sequence[object]) -> list[TableRowHits]:
        return [
            {
                "index": index,
                "when": None if when is None else str(when),
                "hits": self._counts.hits[kind, index],
                "status": self._get_status((kind, index)),
            }
            for index, when in enumerate(conditions)
        ]

    def _build_notes(self) -> Iterator[str]:
        total_count = self._counts.pairs.total()
        for name, count in self._counts.absent_inputs.items():
            yield (
                f"{count:,} of {total_count:,} applications predate or lack the input '{name}'. Whatever reads it "
                "was not evaluated on them, so its effect is not in these counts."
            )
        for error, count in self._counts.errors.most_common(_MAX_ERROR_NOTES):
            yield f"{count:,} of {total_count:,} applications would be invalid: {error}."


def _compute_approval_rate(groups: Sequence[SwapGroup], side: Literal["was", "would_be"]) -> float | None:
    total_count = sum(group["applications"] for group in groups)
    approved_count = sum(group["applications"] for group in groups if group[side] == "approve")
    return approved_count / total_count if total_count else None
