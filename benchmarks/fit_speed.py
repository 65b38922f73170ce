"""Time to fit on four folds of the Taiwan set, on one thread, beside each family's usual library.

Ours includes binning, three more fits for calibration, and freezing. A peer's is one fit.
"""

import argparse
import subprocess
import time
from pathlib import Path
from statistics import median

from app.training.single_model import fit_model
from benchmarks.markdown import print_header, print_row
from benchmarks.peer_environments import build_peer_environment, ensure_peer_python
from benchmarks.public_datasets import read_dataset, write_fold_files

# sklvq does not run on newer versions of scikit-learn.
PEERS = {
    "lvq": ("sklvq", "sklvq GMLVQ", ["sklvq==0.1.2", "scikit-learn==1.5.2", "numpy<2"]),
    "svm": ("svc", "scikit-learn SVC", ["scikit-learn"]),
    "logit": ("optbinning", "optbinning", ["optbinning"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    training_path, _ = write_fold_files("taiwan", 0)
    dataset = read_dataset(training_path)
    print_header("Family", "Ours, s", "Peer", "Peer, s", "Times as fast")
    for family in arguments.models:
        peer, title, requirements = PEERS[family]
        command = [
            ensure_peer_python(peer, requirements),
            Path(__file__).with_name("peer_fits.py"),
            peer,
            training_path,
        ]
        fit_model(dataset.take(dataset.values[:, 0].argsort()[::50]), family)  # imports are not timed
        lendscore_times, peer_times = [], []
        for _ in range(arguments.repeats):
            started = time.process_time()
            fit_model(dataset, family)
            lendscore_times.append(time.process_time() - started)
            peer_times.append(
                float(subprocess.check_output(command, env=build_peer_environment()).split()[-1])
            )
        lendscore_seconds, peer_seconds = median(lendscore_times), median(peer_times)
        print_row(
            family,
            f"{lendscore_seconds:.2f}",
            title,
            f"{peer_seconds:.2f}",
            f"{peer_seconds / lendscore_seconds:.1f}",
        )


if __name__ == "__main__":
    main()
