"""What rules and offers add to a decision, and a whole policy on many rows beside zen-engine. Both use one core."""

import argparse
import json
import os
import subprocess
import tempfile
from datetime import date
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

from app.expressions.kernels import TRUE
from app.scoring.serialization import serialize_decisions
from app.services.registry.loading import load_model
from app.simulation.portfolio import SPEC, generate_applications, loans_csv
from benchmarks.credit_policy import INPUTS, add_inputs, build_engine, build_policy, calibrate_policy
from benchmarks.markdown import print_markdown
from benchmarks.peer_environments import build_peer_environment, ensure_peer_python
from benchmarks.peer_servers import SOURCE_DIRECTORY
from benchmarks.timing import measure_median_seconds
from benchmarks.zen_graphs import build_graphs
from tests.support.deployment import Installation
from tests.support.fixtures import PRODUCT, train_on_csv

RULE_COUNTS = (20, 200)
BATCH_SIZES = (1, 32)  # a lone request, and a server's batch at 64 connections
REQUEST_COUNT = 640


def decide_in_batches(engine, applications, batch_size):
    for batch in batched(applications, batch_size, strict=True):
        serialize_decisions(engine, engine.decide(engine.normaliser.normalise(batch).values, None))


def compare_decision_costs(artifact, cutoff, offer, applications):
    policies = {
        "A cut-off alone": f"{INPUTS}[cutoff]\nscore = {cutoff}",
        **{f"Segments, terms and {count} rules": build_policy(cutoff, count) for count in (0, *RULE_COUNTS)},
        "Segments, terms, 20 rules and offers": build_policy(cutoff) + offer,
    }
    rows = []
    for name, toml in policies.items():
        decide = partial(decide_in_batches, build_engine(artifact, toml), applications)
        seconds = (measure_median_seconds(partial(decide, batch_size)) for batch_size in BATCH_SIZES)
        rows.append((name, *(f"{1e6 * total / len(applications):,.0f}" for total in seconds)))
    print_markdown(("Policy", *(f"µs a decision, in batches of {size}" for size in BATCH_SIZES)), rows)


def run_zen(directory, contexts, graphs):
    (directory / "contexts.json").write_text(json.dumps(contexts))
    (directory / "graphs.json").write_text(json.dumps(graphs))
    command = [ensure_peer_python("zen", ("zen-engine",)), SOURCE_DIRECTORY / "with_zen.py"]
    subprocess.run(command, cwd=directory, env=build_peer_environment(), check=True)
    return json.loads((directory / "results.json").read_text())


def check_same_answers(engine, batch, zen_results):
    """Raise unless each row has the same cutoff, terms and fired rules. Return the number of rules that fired."""
    is_fired = batch.rules[-len(engine.policy.rules) :].T == TRUE
    for row, result in enumerate(zen_results):
        if result["fired"] != np.flatnonzero(is_fired[row]).tolist():
            raise RuntimeError(f"zen-engine fired other rules on row {row}")
    np.testing.assert_array_equal(engine.cutoffs[batch.segment], [result["cutoff"] for result in zen_results])
    np.testing.assert_allclose(batch.terms.T, [(result["apr"], result["limit"]) for result in zen_results])
    return int(is_fired.any(axis=0).sum())


def compare_with_zen(directory, artifact, cutoff, rule_count, applications):
    """Both engines are given each application's score and PD, so the model's time is in neither."""
    engine, today = build_engine(artifact, build_policy(cutoff, rule_count)), date.today()
    values = engine.normaliser.normalise(applications, today.toordinal()).values
    scored = engine.decide(values, None, explain=False)

    def evaluate_matrix(matrix_values=values):
        return engine.evaluator.evaluate(matrix_values, None, scored.score, scored.pd, explain=False)

    def evaluate_dictionaries():
        return evaluate_matrix(engine.normaliser.normalise(applications, today.toordinal()).values)

    matrix_seconds, dictionary_seconds = (
        measure_median_seconds(call, 3) for call in (evaluate_matrix, evaluate_dictionaries)
    )
    contexts = [
        application | {"score": score, "pd": pd, "today": today.isoformat()}
        for application, score, pd in zip(
            applications, scored.score.tolist(), scored.pd.tolist(), strict=True
        )
    ]
    zen = run_zen(directory, contexts, build_graphs(cutoff, rule_count))
    fired_count = check_same_answers(engine, evaluate_matrix(), zen["results"])
    return (
        f"{rule_count} ({fired_count} fired)",
        f"{zen['seconds']:.2f} ({zen['method']})",
        *(
            cell
            for seconds in (dictionary_seconds, matrix_seconds)
            for cell in (f"{seconds:.3f}", f"{zen['seconds'] / seconds:.1f}")
        ),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--family", default="logit")
    options = parser.parse_args()
    os.sched_setaffinity(0, {0})  # the peer inherits it
    applications = add_inputs(generate_applications(options.rows, seed=1)[0])
    with tempfile.TemporaryDirectory() as directory, Installation(Path(directory)) as installation:
        train_on_csv(installation, loans_csv(5000, seed=0), spec=SPEC, families=(options.family,))
        artifact = load_model(installation.context, PRODUCT, 1)
        cutoff, offer = calibrate_policy(artifact, applications[:5000])
        compare_decision_costs(artifact, cutoff, offer, applications[:REQUEST_COUNT])
        print_markdown(
            (
                "Rules",
                "zen-engine, s",
                "From dictionaries, s",
                "× zen-engine",
                "From a matrix, s",
                "× zen-engine",
            ),
            [
                compare_with_zen(Path(directory), artifact, cutoff, count, applications)
                for count in RULE_COUNTS
            ],
        )


if __name__ == "__main__":
    main()
