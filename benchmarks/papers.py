"""The papers' studies on public data, through `lendscore study`."""

import argparse
import json
import subprocess

import polars as pl

from app.reports.formatting import format_decimal, format_percent
from benchmarks.accuracy import LENDSCORE
from benchmarks.markdown import print_markdown
from benchmarks.peer_environments import WORK_DIRECTORY
from benchmarks.public_datasets import get_data_directory

BALANCED_SETS = ("german", "hmeq", "taiwan")
BALANCED = ("--balanced", "--loans", "2000")
SELECTION_SETS = ("credit_data", "hmeq", "taiwan", "lc_2007_11", "gmsc")


def run_study(name, kind, *options):
    directory = WORK_DIRECTORY / "papers"
    directory.mkdir(parents=True, exist_ok=True)
    loans = directory / f"{name}.csv"
    pl.read_csv(get_data_directory() / "clean" / loans.name, infer_schema=False).drop("fold").write_csv(loans)
    command = [
        LENDSCORE,
        "study",
        loans,
        "--target",
        "bad",
        "--bad",
        "1",
        "--score-protected",
        "--kind",
        kind,
    ]
    completed = subprocess.run(
        [*command, *options, "--json", "--monotone", "none"], cwd=directory, capture_output=True, text=True
    )
    if completed.returncode:
        raise SystemExit(completed.stderr)
    return json.loads(completed.stdout)["results"]


def print_by_model(columns, format_cell):
    """Print one row per model, and one column per study in `columns`."""
    rows = ([row[0]["model"], *map(format_cell, row)] for row in zip(*columns.values(), strict=True))
    print_markdown(["Model", *columns], rows)


def print_lvq_study():
    columns = {name: run_study(name, "lvq", *BALANCED) for name in BALANCED_SETS}
    print_by_model(
        columns,
        lambda result: (
            f"{format_percent(1 - result['error_mean'])} ± {format_decimal(100 * result['error_deviation'], 1)}"
        ),
    )


def print_sizes_study():
    rows = []
    for name in BALANCED_SETS:
        sweep = run_study(name, "sizes", *BALANCED)
        (chosen,), accuracy_by_size = (
            [row for row in sweep if row["chosen"]],
            {result["prototypes"]: result["accuracy"] for result in sweep},
        )
        rows.append(
            [
                name,
                chosen["prototypes"],
                *map(
                    format_percent,
                    (chosen["accuracy"], accuracy_by_size[5], accuracy_by_size[45], accuracy_by_size[100]),
                ),
            ]
        )
    print_markdown(["Set", "Size chosen", "Right at that size", "At 5", "At 45", "At 100"], rows)


def print_network_study():
    print_by_model(
        {name: run_study(name, "network") for name in ("lc_2007_11", "hmeq", "taiwan")},
        lambda result: format_decimal(result["auc"]),
    )


def print_svm_study():
    columns = {
        "100 loans, 50 splits": run_study("german", "svm", "--repeats", "50", "--balanced", "--loans", "100"),
        "1,000 loans, 10 splits": run_study("german", "svm"),
    }
    print_by_model(
        columns,
        lambda row: (
            f"{format_percent(row['error_min'])} / {format_percent(row['error_mean'])} / {row['seconds']:.2f} s"
        ),
    )


def print_selection_study():
    rows = []
    for name in SELECTION_SETS:
        results = run_study(name, "selection", "--loans", "30000")
        for accepted_only, inferred, fully_observed in (results[:3], results[3:]):
            gain = f"{format_decimal(inferred['auc_gain'], signed=True)} ± {format_decimal(inferred['auc_gain_error'])}"
            auc_cells = (
                format_decimal(accepted_only["auc"]),
                gain,
                format_decimal(fully_observed["auc_gain"], signed=True),
            )
            rates = (
                accepted_only["refused_predicted"],
                inferred["refused_predicted"],
                accepted_only["refused_observed"],
            )
            rows.append([name, accepted_only["selection"], *auc_cells, *map(format_percent, rates)])
    header = ["Set", "Selection", "AUC, accepted only", "Gain from inference", "Gain from true outcomes"]
    print_markdown([*header, "PD of refused, before", "After", "Their bad rate"], rows)


def main():
    studies = {
        "lvq": print_lvq_study,
        "sizes": print_sizes_study,
        "network": print_network_study,
        "svm": print_svm_study,
        "selection": print_selection_study,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    for name in parser.parse_args().only:
        studies[name]()


if __name__ == "__main__":
    main()
