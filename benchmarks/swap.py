"""k-median local search beside kmedoids.fasterpam with its defaults, and exact fuzzy k-means."""

import kmedoids
import numpy as np
from common import grouped, report, run_sections, timed
from scipy.spatial.distance import cdist

import polyopt


def fasterpam(_):
    """Both get the same matrix. Medians of three runs; making the Problem copies and checks the matrix."""
    for n in (100, 1_000, 3_000, 10_000):  # the first loads the kernels
        X = grouped(np.random.default_rng(n), n, 5, 20)
        matrix = cdist(X, X)
        for k in (10, 100)[: 1 + (n > 100)]:
            problem, setup = timed(polyopt.Problem, matrix, k, "kmedian", metric="precomputed")
            ours = [timed(polyopt.local_search, problem, seed) for seed in range(3)]
            theirs = [timed(kmedoids.fasterpam, matrix, k, random_state=seed) for seed in range(3)]
            seconds, their_seconds = (np.median([time for _, time in runs]) for runs in (ours, theirs))
            cost = np.mean([result.cost for result, _ in ours]) / np.mean([result.loss for result, _ in theirs])
            print(
                f"n = {n}, k = {k}: {seconds:.3f} s against {their_seconds:.3f} s, {their_seconds / seconds:.1f}x "
                f"({their_seconds / (seconds + setup):.1f}x with the Problem), cost {cost - 1:+.2%}"
            )


def fuzzy(_):
    for name, X in (
        ("uniform", np.random.default_rng(0).random((60, 2))),
        ("10 columns", np.random.default_rng(0).random((60, 10))),
    ):
        report(f"n = 60, k = 4, {name}", *timed(polyopt.solve, polyopt.Problem(X, 4, "fuzzy-kmeans")))


if __name__ == "__main__":
    run_sections(__doc__, {"fasterpam": fasterpam, "fuzzy": fuzzy})
