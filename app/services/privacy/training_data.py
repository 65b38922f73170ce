"""Finding and removing loans in the data that training runs have stored."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import cast

import polars as pl

from app.intake.datasets import serialization
from app.schema.spec import Spec
from app.services.context import Context
from app.services.evaluation.holdout import HoldoutPredictions
from app.services.privacy.model_values import find_rare_cells, list_fields_holding_values
from app.services.privacy.schemas import ModelHoldingRows, ModelHoldingValues, StoredLoan
from app.services.registry.deployments import find_deployment
from app.services.training.storage_dates import load_storage_dates
from app.storage import files, registry
from app.storage.database import Connection
from app.storage.registry import ModelRow, RunRow


@dataclass(frozen=True)
class StoredLoans:
    run: RunRow
    spec: Spec
    content: bytes

    @classmethod
    def from_run(cls, context: Context, run: RunRow) -> StoredLoans:
        with context.database.read() as connection:
            return cls(run, Spec.model_validate(run.spec), files.load_file(connection, run.data_file))

    def find_loans(
        self, borrower_ids: Collection[str], application_ids: Collection[str]
    ) -> dict[int, StoredLoan]:
        """Return the matching loans by row index."""
        loans = serialization.find_loans(self.content, self.spec, borrower_ids, application_ids)
        return cast(dict[int, StoredLoan], loans)

    def find_older_than(self, context: Context, day: date) -> list[int]:
        """Return the indices of the loans that are dated, or were first stored, before `day`."""
        with context.database.read() as connection:
            is_older = load_storage_dates(connection, self.run, self.content) < day
        date_columns = [
            self.spec.date,
            *(name for name, field in self.spec.fields.items() if field.role == "date"),
        ]
        if name := next(filter(None, date_columns), None):
            dates = pl.scan_parquet(self.content).select(pl.selectors.by_name(name)).collect().to_series()
            is_older |= (dates < day.isoformat()).fill_null(False)
        return is_older.arg_true().to_list()


def save_without_loans(context: Context, run: RunRow, indices: Collection[int]) -> tuple[str, str]:
    """Save temporary copies of the run's data and hold-out predictions without `indices`; return their ids."""
    database = context.database
    with database.read() as connection:
        data, predictions = (
            files.load_file(connection, file_id) for file_id in (run.data_file, run.evidence_file)
        )
    return (
        files.save_file(database, "loans.parquet", serialization.remove_loans(data, indices)),
        files.save_file(
            database,
            "evidence.npz",
            HoldoutPredictions.from_bytes(predictions).drop_loans(indices).to_bytes(),
        ),
    )


def _describe_model(connection: Connection, model: ModelRow) -> ModelHoldingRows:
    deployment = find_deployment(registry.get_product(connection, model.product))
    is_live = deployment is not None and deployment.model_version == model.version
    return {"product": model.product, "version": model.version, "family": model.family, "live": is_live}


def _list_run_models(connection: Connection, run: RunRow) -> list[ModelRow]:
    return [model for model in registry.list_models(connection, run.product) if model.run_id == run.id]


def list_models_holding_rows(connection: Connection, runs: Sequence[RunRow]) -> list[ModelHoldingRows]:
    return [
        _describe_model(connection, model)
        for run in runs
        for model in _list_run_models(connection, run)
        if model.holds_rows
    ]


def list_models_holding_values(
    connection: Connection, run: RunRow, row_indices: Collection[int]
) -> list[ModelHoldingValues]:
    """List the versions of `run` that hold a value which identifies the borrower of the loans at `row_indices`."""
    rare_cells = find_rare_cells(files.load_file(connection, run.data_file), row_indices)
    return [
        {**_describe_model(connection, model), "fields": field_names}
        for model in _list_run_models(connection, run)
        if (field_names := list_fields_holding_values(connection, model, rare_cells))
    ]
