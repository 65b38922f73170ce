"""Large files of simulated loans."""

import multiprocessing

from app.simulation.portfolio import loans_csv


def _write_loans(path, row_count, copies):
    header, _, body = loans_csv(row_count, seed=row_count).partition(b"\n")
    with path.open("wb") as file:
        file.writelines([header, b"\n", *[body] * copies])


def write_simulated_file(path, row_count, copies=1):
    """Write the file in a child process, since a measured command's peak memory starts from its parent's."""
    writer = multiprocessing.Process(target=_write_loans, args=(path, row_count, copies))
    writer.start()
    writer.join()
    return path
