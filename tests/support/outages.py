"""Simulated database outages. Each acts only on processes that the test started."""

import resource
import sqlite3
from contextlib import closing, contextmanager, suppress

import psutil
import psycopg


@contextmanager
def stop_postgres(postgres, mode="immediate"):
    """`immediate` is a crash: the next start recovers from the write-ahead log."""
    postgres.stop(mode)
    try:
        yield
    finally:
        postgres.start()


@contextmanager
def suspend_postgres(postgres):
    """Suspend every server process: connections stay open and get no response."""
    postmaster = psutil.Process(int((postgres.directory / "data/postmaster.pid").read_text().split()[0]))
    postmaster.suspend()
    children = postmaster.children()
    try:
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.suspend()
        yield
    finally:
        for process in (*children, postmaster):
            with suppress(psutil.NoSuchProcess):
                process.resume()


@contextmanager
def make_read_only(postgres, database_url):
    """Make the database read-only, as a failover to a standby does."""
    name = database_url.rpartition("/")[2]

    def set_read_only(state):
        with psycopg.connect(postgres.build_url(), autocommit=True) as connection:
            connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {state}")
            connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name]
            )

    set_read_only("on")
    try:
        yield
    finally:
        set_read_only("off")


@contextmanager
def simulate_full_disk(process):
    """Make every file write by `process` fail, its log included."""
    original_limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, original_limits[1]))
    try:
        yield
    finally:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, original_limits)


@contextmanager
def lock_sqlite(deployment):
    """Hold SQLite's write lock from another connection."""
    with closing(sqlite3.connect(deployment.directory / "lendscore.db", timeout=30)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield
