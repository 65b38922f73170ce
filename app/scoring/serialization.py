"""Convert a batch of decisions from arrays to the results that responses, files and replays hold."""

import numpy as np

from app.policy.decoding import decode_columns
from app.policy.reasons import MISSING_VALUE
from app.schema.arrays import BoolArray
from app.scoring.decision_engine import DECISIONS, NO_REASON, REJECT, DecisionBatch, DecisionEngine
from app.scoring.offers import OfferBatch
from app.scoring.results import DecisionResult, DecisionWarning, Offer, WarningCode


def build_warnings(engine: DecisionEngine, batch: DecisionBatch) -> dict[int, list[DecisionWarning]]:
    """Return the warnings by row index, omitting rows that have none."""
    warnings: dict[int, list[DecisionWarning]] = {}
    fields = engine.model.schema.fields
    if (flags := batch.out_of_distribution) is not None:
        flags_by_code: dict[WarningCode, BoolArray] = {
            "unseen_category": flags.unseen,
            "out_of_range": flags.out_of_range,
        }
        for code, is_flagged in flags_by_code.items():
            for row, column in np.argwhere(is_flagged).tolist():
                warnings.setdefault(row, []).append({"field": fields[column].name, "code": code})
    if batch.blanks is not None:
        rows, checked_indices = batch.blanks.nonzero()
        for row, column in zip(
            rows.tolist(), engine.model.checked_columns[checked_indices].tolist(), strict=True
        ):
            warnings.setdefault(row, []).append({"field": fields[column].name, "code": MISSING_VALUE})
    return warnings


def serialize_decisions(engine: DecisionEngine, batch: DecisionBatch) -> list[DecisionResult]:
    all_reasons = engine.reasons
    results: list[DecisionResult] = [
        {
            "decision": DECISIONS[decision],
            "score": score,
            "pd": pd,
            "cutoff": cutoff,
            "reasons": [],
            "warnings": [],
        }
        for decision, score, pd, cutoff in zip(
            batch.decision.tolist(),
            batch.score.tolist(),
            batch.pd.tolist(),
            engine.get_cutoffs(batch).tolist(),
            strict=True,
        )
    ]
    adverse_rows = batch.decision.nonzero()[0]
    for row, reason_indices, reason_points in zip(
        adverse_rows.tolist(),
        batch.reasons[adverse_rows].tolist(),
        batch.points[adverse_rows].tolist(),
        strict=True,
    ):
        reasons = results[row]["reasons"]
        for reason_index, points in zip(reason_indices, reason_points, strict=True):
            if reason_index != NO_REASON:
                code, field, text = all_reasons[reason_index]
                reasons.append({"code": code, "field": field, "text": text, "points": points or None})
    for row, warnings in build_warnings(engine, batch).items():
        results[row]["warnings"] = warnings
    if grade_names := engine.bindings.grade_names:
        for result, grade in zip(results, engine.evaluator.compute_grades(batch.score).tolist(), strict=True):
            result["grade"] = grade_names[grade]
    if engine.policy.terms and batch.policy is not None:
        rows = (batch.decision != REJECT).nonzero()[0]
        all_terms = decode_columns(engine.evaluator.term_decoders, batch.policy.terms.take(rows, axis=1))
        for row, terms in zip(rows.tolist(), all_terms, strict=True):
            results[row]["terms"] = terms
    if batch.offers is not None:
        offers = _serialize_offers(engine, batch.offers)
        for row in (batch.decision == REJECT).nonzero()[0].tolist():
            results[row]["offer"] = offers.get(row)
    return results


def _serialize_offers(engine: DecisionEngine, batch: OfferBatch) -> dict[int, Offer]:
    """Return the offers by row index."""
    offers: dict[int, Offer] = {}
    for row, application, score, pd, terms in zip(
        batch.rows.tolist(),
        decode_columns(engine.offer_search.field_decoders if engine.offer_search else {}, batch.fields),
        batch.score.tolist(),
        batch.pd.tolist(),
        decode_columns(engine.evaluator.term_decoders, batch.terms),
        strict=True,
    ):
        offers[row] = {"application": application, "score": score, "pd": pd}
        if terms:
            offers[row]["terms"] = terms
    return offers
