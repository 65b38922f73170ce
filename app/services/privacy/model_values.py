"""Finding the model versions that hold a value of a data subject's training loans."""

from collections.abc import Collection, Iterator

import numpy as np
import polars as pl

from app.anonymity import MIN_SHARED_LOANS
from app.artifacts.format import Artifact, load_artifact
from app.errors import DamagedArtifact
from app.schema.fields import Field
from app.schema.parsing import FALSE_TOKENS, TRUE_TOKENS, normalise_level
from app.schema.readers import FieldReader
from app.storage import files
from app.storage.database import Connection
from app.storage.registry import ModelRow

RareCells = dict[str, list[str]]  # canonical cells by column name


def find_rare_cells(content: bytes, row_indices: Collection[int]) -> RareCells:
    """Return the cells at `row_indices` of the stored loans `content` that are rare if those rows count as one loan."""
    frame = pl.read_parquet(content).select(pl.selectors.string())
    is_subject = pl.Series(np.isin(np.arange(frame.height), list(row_indices)))
    rare_cells: RareCells = {}
    for column in frame:
        cells = column.filter(is_subject).drop_nulls().unique()
        other_cells = column.filter(~is_subject & column.is_in(cells.implode())).alias("cell")
        other_counts = dict(other_cells.value_counts().iter_rows())
        rare_cells[column.name] = [
            cell
            for cell in cells
            if other_counts.get(cell, 0) + 1 < MIN_SHARED_LOANS
            and normalise_level(cell) not in TRUE_TOKENS | FALSE_TOKENS
        ]
    return rare_cells


def list_fields_holding_values(connection: Connection, model: ModelRow, rare_cells: RareCells) -> list[str]:
    """List the fields in which the file of `model` holds one of `rare_cells`."""
    try:
        artifact = load_artifact(files.load_file(connection, model.artifact_file))
    except DamagedArtifact:  # it must not block the erasure, and it may hold any value
        return [name for name, cells in rare_cells.items() if cells and not name.startswith(" ")]
    return [
        field.name
        for column, field in enumerate(artifact.model.schema.fields)
        if field.role in ("feature", "protected")
        and _holds_any_cell(artifact, column, field, rare_cells.get(field.name, []))
    ]


def _holds_any_cell(artifact: Artifact, column: int, field: Field, cells: list[str]) -> bool:
    if field.type == "category":
        return not set(cells).isdisjoint(field.levels)
    reader = FieldReader(field)
    values = {float(cell) if field.type == "number" else reader.read(cell) for cell in cells}
    return not values.isdisjoint(_iter_stored_numbers(artifact, column, field))


def _iter_stored_numbers(artifact: Artifact, column: int, field: Field) -> Iterator[float | None]:
    yield from (field.seen_min, field.seen_max, field.typical, *field.special)
    yield from artifact.baseline.edges[column].tolist()
    grid = artifact.model.grid
    for field_index in np.flatnonzero(grid.columns == column).tolist():
        yield from grid.edges[grid.edge_starts[field_index] : grid.edge_starts[field_index + 1]].tolist()
