"""Weighted k-means, for LVQ's initial prototypes and the SVM's kernel centres."""

import numpy as np
from scipy import sparse
from scipy.cluster.vq import vq

from app.schema.arrays import FloatArray, IntArray

_MAX_CLUSTERED_ROWS = 5000
_KMEANS_ITERATIONS = 8


def compute_cluster_centres(
    rows: FloatArray, weight: FloatArray, cluster_count: int, seed: int
) -> tuple[FloatArray, IntArray]:
    """Run weighted k-means on at most _MAX_CLUSTERED_ROWS of `rows` (rows, features).

    Return the centres (cluster_count, features) and the number of sampled rows in each cluster (cluster_count,).
    """
    rng = np.random.default_rng(seed)
    sampled_rows = rng.permutation(len(rows))[:_MAX_CLUSTERED_ROWS]
    rows, weight = rows[sampled_rows], weight[sampled_rows]
    centres = rows[np.arange(cluster_count) % len(rows)]
    for _ in range(_KMEANS_ITERATIONS):
        nearest = vq(rows, centres, check_finite=False)[0]
        membership = sparse.csr_array((weight, (nearest, np.arange(len(rows)))), (cluster_count, len(rows)))
        totals = membership.sum(axis=1)[:, None]
        np.divide(membership @ rows, totals, out=centres, where=totals > 0)
    return centres, np.bincount(nearest, minlength=cluster_count)
