"""Retraining does not renew the age of a loan that has no date."""

import io

import polars as pl
import pytest

from app.services.privacy.data_requests import purge_records
from app.services.training.pipeline import train_product
from app.services.training.schemas import TrainingOrder
from app.storage import files, privacy
from tests.services.privacy.test_rare_values import OPTIONS, SPEC, build_loans
from tests.support.fixtures import PRODUCT, train_on_csv


def retrain_product(deployment):
    return train_product(
        deployment.context, TrainingOrder(product=PRODUCT, families=("logit",)), None, None, "test"
    )


def convert_to_released_format(deployment):
    """Remove the storage dates from every run's loans, as release 0.1.0 stored them."""
    database = deployment.context.database
    with database.read() as connection:
        contents = [
            (run, files.load_file(connection, run.data_file)) for run in privacy.list_runs(connection)
        ]
    for run, content in contents:
        buffer = io.BytesIO()
        pl.read_parquet(content).drop(" stored_on").write_parquet(buffer)
        file_id = files.save_file(database, "loans.parquet", buffer.getvalue())
        with database.write() as connection:
            files.mark_permanent(connection, [file_id])
        deployment.execute_sql(
            "UPDATE runs SET data_file = :file_id WHERE id = :id", file_id=file_id, id=run.id
        )


@pytest.mark.parametrize("is_released_format", [False, True])
def test_purge_reaches_retrained_undated_loans(create_deployment, is_released_format):
    loans = build_loans()
    with create_deployment(trained=False) as deployment:
        train_on_csv(deployment, loans.write_csv().encode(), spec=SPEC)
        deployment.execute_sql("UPDATE runs SET created_at = '2001-01-01T00:00:00.000Z'")
        deployment.execute_sql(
            "UPDATE products SET live_version = 1, first_live_at = '2001-01-01T00:00:00.000Z'"
        )
        new_loans = loans.with_columns(pl.col("income") + 1)
        train_on_csv(deployment, new_loans.write_csv().encode(), spec=SPEC)
        retrain_product(deployment)
        if is_released_format:
            convert_to_released_format(deployment)
        deployment.execute_sql("UPDATE products SET live_version = 3")
        retrain_product(deployment)
        assert purge_records(deployment.context, 25, OPTIONS)["training_rows"] == 3 * loans.height
        with deployment.context.database.read() as connection:
            contents = [files.load_file(connection, run.data_file) for run in privacy.list_runs(connection)]
    assert [pl.read_parquet(content).height for content in contents] == [0, loans.height, 0, 0]
