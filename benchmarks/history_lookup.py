"""Time of one borrower's history look-up in skewed logs of two sizes, before and after ANALYZE."""

import argparse
import asyncio
import statistics
import tempfile
import time

from app.storage.decision_writer.writer import DecisionWriter
from benchmarks.markdown import print_header, print_row
from tests.support.deployment import Installation
from tests.support.postgres import PostgresServer
from tests.support.skewed_logs import BORROWER, PRODUCT, SINCE, SKEWED_LOGS, append_decisions


async def measure_lookup(writer, borrower_id, run_count):
    """Return the median milliseconds of a look-up."""
    durations = []
    for _ in range(run_count):
        start = time.perf_counter()
        await writer.fetch_histories([borrower_id], SINCE, PRODUCT, ["A-0"])
        durations.append(time.perf_counter() - start)
    return 1000 * statistics.median(durations)


async def measure_log(installation, log_name, row_count, run_count):
    """Return the milliseconds for the log's borrower and for a new one, before and after ANALYZE."""
    writer, milliseconds = DecisionWriter(installation.context.database), []
    try:
        await append_decisions(installation, writer, log_name, range(row_count))
        for _ in range(2):
            milliseconds += [await measure_lookup(writer, name, run_count) for name in (BORROWER, "new")]
            installation.execute_sql("ANALYZE")
    finally:
        writer.close()
    return milliseconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[700, 70_000])
    parser.add_argument("--runs", type=int, default=51)
    options = parser.parse_args()
    print_header(
        "Database",
        "Log",
        "Decisions",
        "Borrower, ms",
        "New borrower, ms",
        "Borrower, analysed",
        "New, analysed",
    )
    with PostgresServer() as postgres:
        for database in ("SQLite", "PostgreSQL"):
            for log_name in SKEWED_LOGS:
                for row_count in options.rows:
                    url = postgres.create_database() if database == "PostgreSQL" else None
                    with (
                        tempfile.TemporaryDirectory() as directory,
                        Installation(directory, url) as installation,
                    ):
                        results = asyncio.run(measure_log(installation, log_name, row_count, options.runs))
                    print_row(database, log_name, f"{row_count:,}", *(f"{value:.2f}" for value in results))


if __name__ == "__main__":
    main()
