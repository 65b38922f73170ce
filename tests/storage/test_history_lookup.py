"""The work of a history look-up does not grow with a borrower's or an application's decisions."""

from contextlib import closing

import psycopg
import pytest

from app.clock import format_timestamp
from app.storage.decision_writer.history import build_lookup_statement
from app.storage.decision_writer.postgresql import PostgresqlConnection
from app.storage.decision_writer.writer import DecisionWriter
from tests.support.event_loop import RUN_ON_UVLOOP
from tests.support.fixtures import DATABASES
from tests.support.skewed_logs import BORROWER, PRODUCT, SINCE, SKEWED_LOGS, append_decisions

pytestmark = RUN_ON_UVLOOP


def count_sqlite_instructions(connection, sql, parameters):
    instructions = []
    connection.set_progress_handler(lambda: instructions.append(None), 1)
    connection.execute(sql, parameters).fetchall()
    return len(instructions)


def count_plan_rows(plan):
    row_count = plan["Actual Loops"] * (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0))
    return row_count + sum(map(count_plan_rows, plan.get("Plans", ())))


def count_postgresql_rows_and_pages(connection, _, parameters):
    statement = "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) EXECUTE lookup(%s, %s, %s, %s)"
    plan = psycopg.ClientCursor(connection).execute(statement, parameters).fetchone()[0][0]["Plan"]
    connection.commit()
    return count_plan_rows(plan) + plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


@pytest.mark.parametrize("database_name", DATABASES)
@pytest.mark.parametrize("log_name", SKEWED_LOGS)
async def test_lookup_work_is_flat(create_deployment, database_name, log_name):
    is_sqlite = database_name == "sqlite"
    statement = build_lookup_statement(
        is_sqlite, [BORROWER, "new"], format_timestamp(SINCE), PRODUCT, ["A-0", "new"]
    )
    setup = () if is_sqlite else (*PostgresqlConnection.SETTINGS, f"PREPARE lookup AS {statement[0]}")
    count_work = count_sqlite_instructions if is_sqlite else count_postgresql_rows_and_pages
    with (
        create_deployment(database_name, trained=False) as installation,
        closing(DecisionWriter(installation.context.database)) as writer,
        closing(installation.context.database.open_driver_connection(setup)) as connection,
    ):

        def measure_work():
            count_work(connection, *statement)  # PostgreSQL's first scan marks the dead index entries
            return count_work(connection, *statement)

        measure_work()  # caches a plan for the empty tables
        await append_decisions(installation, writer, log_name, range(150))
        small_log_work = measure_work()
        await append_decisions(installation, writer, log_name, range(150, 1000))
        large_log_work = measure_work()
        installation.execute_sql("ANALYZE")
        if is_sqlite:
            connection.execute("ANALYZE sqlite_master")  # reloads the statistics
        # The margin allows for a deeper index. A scan would add at least 850.
        assert max(large_log_work, measure_work()) <= small_log_work + 100
