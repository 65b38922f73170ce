"""A stored model for use on data frames."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from app.artifacts.format import load_artifact
from app.clock import get_current_time
from app.intake.datasets.applications import read_application_ids
from app.intake.datasets.loan_dataset import CANONICAL_FORMAT
from app.intake.formats.delimited import strip_cells
from app.intake.formats.json_lines import format_as_text
from app.intake.formats.tables import Table
from app.policy.schemas import Policy
from app.schema.spec import ReadOptions
from app.scoring.decision_engine import DecisionEngine, build_empty_history
from app.services.context import open_context
from app.services.identifiers import parse_product_name
from app.services.offline_scoring.chunks import Chunk
from app.services.offline_scoring.result_frames import score_chunk
from app.services.registry.loading import load_decision_engine


@dataclass(frozen=True)
class StoredModel:
    engine: DecisionEngine

    def score(self, frame: Any, today: date | None = None) -> Any:
        """Score a polars or pandas `frame`. Return the columns of `lendscore score`, in a frame of the same type.

        `today` is the date that expressions read, by default the current UTC date.
        """
        today = today or get_current_time().date()
        if isinstance(frame, pl.DataFrame):
            return self._score_polars_frame(frame, today)
        cells = frame.astype(str).astype(object).where(frame.notna(), None)
        results = self._score_polars_frame(
            pl.DataFrame([pl.Series(str(name), list(cells[name]), pl.String) for name in cells]), today
        )
        return type(frame)(results.to_dict(as_series=False), index=frame.index)

    def _score_polars_frame(self, cells: pl.DataFrame, today: date) -> pl.DataFrame:
        cells = strip_cells(pl.DataFrame(map(format_as_text, cells)))
        formats = dict.fromkeys(cells.columns, CANONICAL_FORMAT)
        table = Table(cells, np.arange(1, cells.height + 1), formats=formats, headers=(cells.columns,))
        ids = read_application_ids(table, self.engine.model.schema)
        return score_chunk(
            self.engine, Chunk(table, ReadOptions(), ids, build_empty_history(cells.height), today)
        )


def load(model: str | Path, version: int | None = None) -> StoredModel:
    """Load a product's model and policy by its name, or a .joblib file with the default policy.

    `version` selects a product's model version, and defaults to the live one.
    """
    if Path(model).suffix == ".joblib":
        artifact = load_artifact(Path(model).read_bytes())
        return StoredModel(DecisionEngine(artifact.model, artifact.baseline, Policy()))
    context = open_context()
    try:
        return StoredModel(load_decision_engine(context, parse_product_name(str(model)), version))
    finally:
        context.database.close()
