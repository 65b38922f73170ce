"""A points card as the look-up tables that the model scores with, independent of any export format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from app.estimators.frozen.additive import AdditiveScorer
from app.expressions.checker import Expression
from app.policy.reasons import ReasonTable
from app.policy.schemas import Policy
from app.schema.derived import TODAY, DerivedProgram, check_schema_derivations
from app.schema.fields import Field
from app.schema.parsing import FALSE_TOKENS, TRUE_TOKENS
from app.schema.readers import UNSEEN_CODE, FieldReader
from app.scoring.baseline import Baseline
from app.scoring.decision_engine import resolve_cutoff_score
from app.scoring.explainer import LOSS_TOLERANCE
from app.scoring.model import Model
from app.statistics.scale import Scale

_POINTS_DECIMALS = 10
# The lower-case spellings of a flag's values 0 and 1.
FLAG_TOKENS = (*sorted(FALSE_TOKENS), "0.0"), (*sorted(TRUE_TOKENS), "1.0")
OMISSIONS = (
    "Left out: the policy. There is no cutoff, rule, grade or terms, no check of blanks, limits or implausible "
    "values, and so no decision.",
    "Left out: the reading of unusual spellings. A level must be spelt exactly as here, or it is scored as "
    "unseen. A number must be plain: no currency, thousands separator, percent sign or unit. "
    "A missing value must be null or empty, and not a word such as NA.",
)


class Points(NamedTuple):
    value: float
    is_reason: bool  # whether Lendscore counts it as points lost against the reference population


@dataclass(frozen=True)
class CardField:
    """A value takes the points of the first that applies: `missing`, `values`, `ranges` or `other`."""

    field: Field
    expression: Expression | None  # of a derived field
    missing: Points
    values: dict[Points, list[str] | list[float]]  # levels, or special codes
    ranges: list[tuple[float, Points]]  # ascending exclusive upper bounds
    other: Points  # of an unseen level, or of the last range
    reference_points: float  # the mean over the reference population
    reason_code: str


@dataclass(frozen=True)
class PointsCard:
    title: str
    scale: Scale
    base_points: float
    fields: list[CardField]
    inputs: list[Field]  # the sent fields that the score depends on
    uses_today: bool
    derived_program: DerivedProgram  # has the encodings of the derived fields' inputs and results


def build_points_card(title: str, model: Model, baseline: Baseline, policy: Policy) -> PointsCard:
    """The model must have a scorecard. `policy` gives the scale, the reason codes and their reference."""
    grid, scorer, schema, scale = model.grid, model.scorer, model.schema, policy.scale
    assert isinstance(scorer, AdditiveScorer)
    points = -scorer.table * model.slope * scale.points_per_log_odds
    shares = model.reference.shares
    if policy.reason_reference == "near_cutoff":
        min_score = resolve_cutoff_score(policy, baseline) + policy.review.above
        shares = model.reference.compute_near_cutoff_shares(grid, scale.compute_passing_log_odds(min_score))
    reference_points = grid.sum_by_field(points * shares)
    is_reason = reference_points[grid.field_by_cell] - points > LOSS_TOLERANCE * scale.points_per_log_odds
    if model.is_safest is not None:
        is_reason &= ~model.is_safest
    cell_points = list(
        map(Points, (points.round(_POINTS_DECIMALS) + 0.0).tolist(), is_reason.tolist(), strict=True)
    )

    indices = [index for index in range(len(grid.columns)) if points[grid.get_field_slice(index)].any()]
    columns = grid.columns[indices].tolist()
    expressions = check_schema_derivations(schema)
    program, reasons = DerivedProgram(expressions, schema.fields), ReasonTable(policy, schema, ()).reasons
    fields = [
        _build_card_field(
            _FieldLookup(model, index, cell_points),
            expressions.get(schema.fields[column].name),
            program,
            float(reference_points[index].round(_POINTS_DECIMALS)),
            reasons[column].code,
        )
        for index, column in zip(indices, columns, strict=True)
    ]
    base_points = scale.compute_points(np.array([scorer.base * model.slope + model.intercept]))[0]
    return PointsCard(
        title,
        scale,
        float(base_points.round(_POINTS_DECIMALS)),
        fields,
        [schema.fields[column] for column in sorted(schema.find_input_indices(columns))],
        any(TODAY in field.expression.variables for field in fields if field.expression),
        program,
    )


class _FieldLookup:
    def __init__(self, model: Model, field_index: int, cell_points: Sequence[Points]) -> None:
        grid = model.grid
        edge_slice = slice(*grid.edge_starts[field_index : field_index + 2])
        self.field: Field = model.schema.fields[grid.columns[field_index]]
        self.edges = grid.edges[edge_slice]
        self._points: list[Points] = [cell_points[cell] for cell in grid.cell_above[edge_slice]]

    def get_points(self, value: float) -> Points:
        return self._points[int(self.edges.searchsorted(value, "right")) - 1]  # NaN sorts last

    def list_ranges(self) -> list[tuple[float, Points]]:
        """Return the ranges as if no value were a special code, with equal neighbours merged."""
        successors = {code: math.nextafter(code, math.inf) for code in self.field.special}
        codes = {successor: code for code, successor in successors.items()}
        bounds = sorted({codes.get(edge, edge) for edge in self.edges.tolist()} | {math.inf})
        points = [self.get_points(successors.get(bound, bound)) for bound in bounds[:-1]]
        ranges = zip(bounds[1:], points, strict=True)
        return [list(group)[-1] for _, group in groupby(ranges, key=lambda item: item[1])]


def _build_card_field(
    lookup: _FieldLookup,
    expression: Expression | None,
    program: DerivedProgram,
    reference_points: float,
    reason_code: str,
) -> CardField:
    field, ranges = lookup.field, []
    values: dict[Points, list[str] | list[float]] = {}
    if field.type == "category":
        other = lookup.get_points(UNSEEN_CODE)
        if expression:
            texts = program.texts_by_name[field.name]
            codes = dict(zip(texts, map(FieldReader(field).read, texts), strict=True))
        else:
            codes = {level: code for code, level in enumerate(field.levels)}
        for level, code in codes.items():
            values.setdefault(lookup.get_points(code), []).append(level)  # type: ignore[arg-type]
    else:
        *ranges, (_, other) = lookup.list_ranges()
        for code in field.special:
            values.setdefault(lookup.get_points(code), []).append(code)  # type: ignore[arg-type]
    missing = lookup.get_points(math.nan)
    return CardField(field, expression, missing, values, ranges, other, reference_points, reason_code)


def describe_card(card: PointsCard) -> list[str]:
    """Return the paragraphs of an export's header."""
    scale = card.scale
    return [
        f"{card.title}. Scale: {scale.score:g} points at good:bad odds of {scale.odds:g} to 1, and "
        f"{scale.double:g} more each time the odds double.",
        *OMISSIONS,
    ]
