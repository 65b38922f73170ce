"""Detecting target leakage: columns whose values were recorded after the outcome."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from app.intake.inference import column_names, lexicon
from app.intake.inference.columns import Column
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.validation import format_name_list, sanitise_name

# The best leak-free fields in public credit data reach an AUC of about 0.86 on their own.
LEAK_AUC = 0.95
SUSPICIOUS_AUC = 0.90
_MIN_COMBINED_COLUMN_AUC = 0.75
_SAMPLE_SIZE_PER_CLASS = 20_000
_RATIO_SAMPLE_SIZE_PER_CLASS = 1_500
_DIVISORS_AMONG_GOODS, _DIVISORS_AMONG_BADS = 3, 1
_MAX_RATIO_ROUNDS = 4
_MIN_CORRELATION = 0.1
_MIN_POSITIVE_DIVISOR_SHARE = 0.8
_MIN_RATIO_GAIN = 0.01  # in AUC, over each of the ratio's two columns
_WEIGHT_HINT = "it has one value per outcome, so if it is a sampling weight, pass --weight"
_MAX_BINS = 32
_FOLD_COUNT = 5
_NAME_EVIDENCE = "its name suggests something recorded after the loan was granted"
_SIGNIFICANCE_LEVEL = 1e-6  # probability that a single-class segment arises by chance


class LeakFinding(NamedTuple):
    is_certain: bool
    evidence: str
    divisor_name: str | None = None  # if the evidence is a ratio


class _Segment(NamedTuple):
    condition: str  # quoted in the evidence
    mask: BoolArray
    tests_presence: bool = False


def _compute_auc(risk: FloatArray, bad: BoolArray) -> float:
    good_risks, bad_risks = np.sort(risk[~bad]), np.sort(risk[bad])  # sorted keys are searched faster
    doubled_ranks = good_risks.searchsorted(bad_risks, "left") + good_risks.searchsorted(bad_risks, "right")
    return float(doubled_ranks.mean() / 2 / len(good_risks))


def _is_significantly_above(threshold: float, auc: float, bad: BoolArray) -> bool:
    """Test `auc` against `threshold` at 95%, one-sided, with an approximate Hanley-McNeil standard error."""
    minority_count = min(int(bad.sum()), int((~bad).sum()))
    return auc - 1.64 * math.sqrt(auc * (1 - auc) / 2 / minority_count) >= threshold


def _assign_bins(values: FloatArray) -> IntArray:
    sorted_values = np.sort(values[~np.isnan(values)])
    bin_count = min(_MAX_BINS, max(4, len(sorted_values) // 10))
    edges = (
        np.unique(sorted_values[np.arange(1, bin_count) * len(sorted_values) // bin_count])
        if len(sorted_values)
        else sorted_values
    )
    # A value that equals an edge, such as a frequent zero, gets a separate bin.
    comparisons = np.concatenate([values > edges[:, None], values >= edges[:, None]])
    bin_indices: IntArray = comparisons.view(np.uint8).sum(axis=0, dtype=np.uint8).astype(np.int64)
    return np.where(np.isnan(values), 0, bin_indices + 1)


def _compute_holdout_rates(groups: IntArray, bad: BoolArray) -> FloatArray:
    """Return the out-of-fold bad rate of each loan's group, so that many small groups cannot overfit."""
    group_count = int(groups.max()) + 1
    folds = np.where(bad, np.cumsum(bad), np.cumsum(~bad)) % _FOLD_COUNT
    fold_group_indices = folds * group_count + groups
    loan_counts = np.bincount(fold_group_indices, minlength=_FOLD_COUNT * group_count).reshape(
        _FOLD_COUNT, group_count
    )
    bad_counts = np.bincount(fold_group_indices[bad], minlength=_FOLD_COUNT * group_count).reshape(
        _FOLD_COUNT, group_count
    )
    bad_rates = (bad_counts.sum(axis=0) - bad_counts + bad.mean()) / (
        loan_counts.sum(axis=0) - loan_counts + 1
    )
    rate_by_loan: FloatArray = bad_rates.ravel()[fold_group_indices]
    return rate_by_loan


def _assign_groups(column: Column, indices: IntArray) -> IntArray:
    values = column.values[indices]
    return _assign_bins(values) if column.type == "number" else np.nan_to_num(values + 1).astype(np.int64)


def _compute_numeric_auc(values: FloatArray, bad: BoolArray) -> float:
    binned_auc = _compute_auc(_compute_holdout_rates(_assign_bins(values), bad), bad)
    if np.isnan(values).any():
        return binned_auc
    return max(binned_auc, 0.5 + abs(_compute_auc(values, bad) - 0.5))


def _iter_segments(column: Column, values: FloatArray) -> Iterator[_Segment]:
    """Yield the segments of loans in which `column` is present, missing, non-zero or a given level."""
    is_present = ~np.isnan(values)
    if not is_present.all():
        yield _Segment("it is filled in", is_present, tests_presence=True)
        yield _Segment("it is empty", ~is_present)
    if column.type == "number":
        yield _Segment("it is not 0", is_present & (values != 0))
    elif column.levels.names:
        yield _Segment(f"it is not '{sanitise_name(column.levels.names[0])}'", is_present & (values != 0))
        for code, level in enumerate(column.levels.names[:10]):
            yield _Segment(f"it is '{sanitise_name(level)}'", values == code)


def _sample_by_class(bad: BoolArray, size_per_class: int) -> IntArray:
    """Subsample each class separately, so that a rare class keeps all its loans."""
    class_indices = [
        np.flatnonzero(class_mask)[:: max(1, int(class_mask.sum()) // size_per_class)]
        for class_mask in (~bad, bad)
    ]
    return np.sort(np.concatenate(class_indices))


class _LeakDetector:
    def __init__(self, bad: BoolArray) -> None:
        self._sample_indices = _sample_by_class(bad, _SAMPLE_SIZE_PER_CLASS)
        self._all_bad = bad
        self._sample_bad = bad[self._sample_indices]

    def _find_pure_segment(self, column: Column) -> LeakFinding | None:
        bad, finding = self._all_bad, None
        total_bad_count, bad_rate = int(bad.sum()), float(bad.mean())
        for condition, mask, tests_presence in _iter_segments(column, column.values):
            loan_count, bad_count = int(np.count_nonzero(mask)), int(np.count_nonzero(mask & bad))
            good_count = loan_count - bad_count
            share_of_bads, share_of_goods = (
                bad_count / total_bad_count,
                good_count / (len(bad) - total_bad_count),
            )
            evidence = (
                f"{bad_count:,} of the {loan_count:,} loans where {condition} are bad, "
                f"against {bad_rate:.1%} of all"
            )
            if (
                good_count <= loan_count / 50
                and share_of_goods <= share_of_bads / 50
                and bad_rate**bad_count < _SIGNIFICANCE_LEVEL
            ):
                # A rare level may be all bad without leakage, but not if it covers 20% of the bads.
                if share_of_bads >= (0.2 if column.type == "category" else 0.1):
                    return LeakFinding(True, evidence)
                finding = finding or (LeakFinding(False, evidence) if share_of_bads >= 0.02 else None)
            elif share_of_bads <= share_of_goods / 100 and (1 - bad_rate) ** good_count < _SIGNIFICANCE_LEVEL:
                if share_of_goods >= 0.5 or (share_of_goods >= 0.2 and tests_presence):
                    return LeakFinding(True, evidence)
                finding = finding or (LeakFinding(False, evidence) if share_of_goods >= 0.2 else None)
        return finding

    def compute_column_auc(self, column: Column) -> float:
        if min(self._sample_bad.sum(), (~self._sample_bad).sum()) < _FOLD_COUNT:
            return 0.5  # any column may rank so few loans by chance
        if column.type == "number":
            return _compute_numeric_auc(column.values[self._sample_indices], self._sample_bad)
        return _compute_auc(self._compute_rates(column), self._sample_bad)

    def _compute_rates(self, column: Column) -> FloatArray:
        return _compute_holdout_rates(_assign_groups(column, self._sample_indices), self._sample_bad)

    def check_combination(self, columns: Sequence[Column]) -> dict[str, LeakFinding]:
        """Return a suspicion for each of `columns` if the sum of their log-odds ranks the loans as a leak does."""
        if len(columns) < 2:
            return {}
        rates = np.array([self._compute_rates(column) for column in columns])
        auc = _compute_auc(np.log(rates / (1 - rates)).sum(axis=0), self._sample_bad)
        if not _is_significantly_above(LEAK_AUC, auc, self._sample_bad):
            return {}
        names = format_name_list([sanitise_name(column.name) for column in columns])
        finding = LeakFinding(False, f"together, {names} rank the loans with an AUC of {auc:.3f}")
        return {column.name: finding for column in columns}

    def check_column(self, column: Column, auc: float) -> LeakFinding | None:
        finding = self._find_pure_segment(column)
        if not (finding and finding.is_certain) and auc >= SUSPICIOUS_AUC:
            finding = LeakFinding(
                _is_significantly_above(LEAK_AUC, auc, self._sample_bad),
                f"on its own it ranks the loans with an AUC of {auc:.3f}",
            )
        if finding and has_one_weight_per_outcome(column, self._all_bad):
            return finding._replace(evidence=f"{finding.evidence}; {_WEIGHT_HINT}")
        return finding


def has_one_weight_per_outcome(column: Column, bad: BoolArray) -> bool:
    """Return whether `column` has one positive number for all goods, and another for all bads."""
    if column.type != "number" or column.distinct_count != 2 or not (column.values > 0).all():
        return False
    is_larger = column.values == column.sorted_values[-1]
    return bool((is_larger == bad).all() or (is_larger != bad).all())


def _iter_ratio_pairs(values: FloatArray, is_divisor: BoolArray, bad: BoolArray) -> Iterator[tuple[int, int]]:
    """Yield (numerator, divisor) row indices of `values`, which is (columns, loans).

    A ratio can only separate the outcomes better than its parts if they are correlated within an outcome. Each
    column is paired with its most correlated divisors, so the number of ratios is linear in the number of columns.
    """
    divisor_indices = np.flatnonzero(is_divisor)
    pairs: set[tuple[int, int]] = set()
    for class_mask, divisor_count in ((~bad, _DIVISORS_AMONG_GOODS), (bad, _DIVISORS_AMONG_BADS)):
        logs = np.log1p(np.abs(values[:, class_mask]))
        means = np.nansum(logs, axis=1) / np.maximum(1, (~np.isnan(logs)).sum(axis=1))
        centred = np.nan_to_num(logs - means[:, None]).astype(np.float32)
        centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
        correlations = centred @ centred[divisor_indices].T
        correlations[divisor_indices, np.arange(len(divisor_indices))] = -np.inf
        for index, row in enumerate(correlations):
            best_indices = np.argsort(-row, kind="stable")[:divisor_count]
            pairs.update(
                (index, int(divisor_indices[best])) for best in best_indices if row[best] > _MIN_CORRELATION
            )
    yield from sorted(pairs)


def _find_ratio_leaks(
    columns: Sequence[Column], aucs: Mapping[str, float], all_bad: BoolArray
) -> dict[str, LeakFinding]:
    """Test ratios between numeric `columns`: an amount repaid leaks only relative to the amount lent."""
    sample_indices = _sample_by_class(all_bad, _RATIO_SAMPLE_SIZE_PER_CLASS)
    bad = all_bad[sample_indices]
    if len(columns) < 2 or min(bad.sum(), (~bad).sum()) < _FOLD_COUNT:
        return {}
    values = np.array([column.values[sample_indices] for column in columns])
    is_later = [column_names.is_post_origination(column.name) for column in columns]
    is_divisor = ((values > 0).mean(axis=1) >= _MIN_POSITIVE_DIVISOR_SHARE) & ~np.array(is_later)

    def rank_suspicion(index: int) -> tuple[bool, bool, float]:
        name = columns[index].name
        return is_later[index], not column_names.is_amount_lent(name), aucs[name]

    ratio_aucs = []
    for pair in _iter_ratio_pairs(values, is_divisor, bad):
        numerator, divisor = values[list(pair)]
        auc = _compute_numeric_auc(numerator / np.where(divisor > 0, divisor, np.nan), bad)
        # A ratio and its inverse rank alike, so the column that depends more on the outcome is the leak.
        other_index, leak_index = sorted(pair, key=rank_suspicion)
        if auc >= max(SUSPICIOUS_AUC, *(aucs[columns[index].name] + _MIN_RATIO_GAIN for index in pair)):
            ratio_aucs.append((auc, leak_index, other_index))
    findings: dict[str, LeakFinding] = {}
    for auc, leak_index, other_index in sorted(ratio_aucs, reverse=True):
        name, other_name = columns[leak_index].name, columns[other_index].name
        if name not in findings and other_name not in findings:
            findings[name] = LeakFinding(
                auc >= LEAK_AUC if is_later[leak_index] else _is_significantly_above(LEAK_AUC, auc, bad),
                f"divided by {sanitise_name(other_name)}, it ranks the loans with an AUC of {auc:.3f}",
                other_name,
            )
    return findings


def _get_family_prefix(name: str) -> tuple[str, ...]:
    """Return the first word of `name` or, if many unrelated columns start with that word, its first two."""
    words = lexicon.tokenise(name)
    if not words:
        return ()
    is_common_word = lexicon.is_generic_word(words[0]) or lexicon.is_subject_word(words[0])
    if not is_common_word or words[0] in lexicon.load_words("family_prefixes"):
        return words[:1]
    return words[:2] if len(words) > 1 and not lexicon.is_generic_word(words[1]) else ()


def _find_family_leaks(names: Sequence[str], findings: Mapping[str, LeakFinding]) -> dict[str, LeakFinding]:
    """Return a finding for each of `names` that shares its prefix with a confirmed leak."""
    names_by_prefix: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for name in names:
        names_by_prefix[_get_family_prefix(name)].append(name)
    family_findings: dict[str, LeakFinding] = {}
    for prefix, family in names_by_prefix.items():
        leak_names = [name for name in family if name in findings and findings[name].is_certain]
        # A prefix that the amount lent or every column has does not mark post-origination data.
        if not (prefix and leak_names) or len(family) == len(names):
            continue
        if any(findings[name].divisor_name in family for name in leak_names):
            continue
        finding = LeakFinding(True, f"it shares its prefix with {sanitise_name(leak_names[0])}, which does")
        family_findings |= {
            name: finding
            for name in family
            if name not in leak_names and not column_names.is_amount_lent(name)
        }
    return family_findings


def find_leaks(columns: Sequence[Column], bad: BoolArray) -> dict[str, LeakFinding]:
    """Return the findings by column name, in the order of `columns`."""
    detector = _LeakDetector(bad)
    aucs = {column.name: detector.compute_column_auc(column) for column in columns}
    findings = {
        column.name: finding
        for column in columns
        if (finding := detector.check_column(column, aucs[column.name]))
    }
    post_origination_names = [name for name in aucs if column_names.is_post_origination(name)]
    for name in findings.keys() & post_origination_names:
        findings[name] = findings[name]._replace(is_certain=True)
    # Similar leaks are each other's most correlated divisors, so search again without those that were found.
    for _ in range(_MAX_RATIO_ROUNDS):
        confirmed_names = {name for name, finding in findings.items() if finding.is_certain}
        amounts = [
            column for column in columns if column.type == "number" and column.name not in confirmed_names
        ]
        findings |= (ratio_findings := _find_ratio_leaks(amounts, aucs, bad))
        if not any(finding.is_certain for finding in ratio_findings.values()):
            break

    # One confirmed leak shows that the export contains post-origination data.
    confirmed_names = {name for name, finding in findings.items() if finding.is_certain}
    confirmed_name = next((name for name in post_origination_names if name in confirmed_names), None)
    for name in set(post_origination_names) - confirmed_names:
        if confirmed_name:
            findings[name] = LeakFinding(True, f"{_NAME_EVIDENCE}, like {sanitise_name(confirmed_name)}")
        else:
            findings.setdefault(name, LeakFinding(False, _NAME_EVIDENCE))
    findings |= _find_family_leaks(list(aucs), findings)
    confirmed_names = {name for name, finding in findings.items() if finding.is_certain}
    strong_columns = [
        column
        for column in columns
        if aucs[column.name] >= _MIN_COMBINED_COLUMN_AUC and column.name not in confirmed_names
    ]
    findings = detector.check_combination(strong_columns) | findings
    return {name: findings[name] for name in aucs if name in findings}
