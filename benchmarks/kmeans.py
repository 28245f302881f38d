"""k-means: the size-bounded heuristic beside k-means-constrained, and proofs on public instances."""

import numpy as np
from common import compare, grouped, in_fresh_process, problem_of, published, report, run_sections, timed

import polyopt


def lloyd_seconds_per_step(tool, n, d, k, slack, steps):
    if tool == "polyopt":
        from polyopt.estimators import ConstrainedKMeans as Estimator
    else:
        from k_means_constrained import KMeansConstrained as Estimator
    rng = np.random.default_rng(n + d + k)
    X = grouped(rng, n, d, k, spread=3 / np.sqrt(d))
    bounds = {"size_min": int(n / k * (1 - slack)), "size_max": int(np.ceil(n / k * (1 + slack)))}
    start = X[rng.choice(n, k, replace=False)]
    Estimator(2, size_max=1500, n_init=1, max_iter=2).fit(X[:3000])  # loads what either tool loads
    model, times = Estimator(k, **bounds, init=start, n_init=1, max_iter=steps, tol=0), []
    while len(times) < 9 and sum(times) < 3:
        times.append(timed(model.fit, X)[1])
    seconds = float(np.median(times))
    cost = sum(np.square(X[model.labels_ == c] - X[model.labels_ == c].mean(axis=0)).sum() for c in range(k))
    return seconds / model.n_iter_, cost, seconds


def lloyd(_):
    """Whole fits from the same start (the median within 3 s), divided by their steps. Each tool has its own process."""
    shapes = [
        (10_000, 2, 3, 0),
        (10_000, 2, 10, 0),
        (10_000, 10, 5, 0.1),
        (20_000, 50, 20, 0),
        (10_000, 200, 8, 0.2),
        (50_000, 3, 30, 0.05),
    ]
    for shape in shapes:
        (ours, our_cost, _), _ = in_fresh_process(lloyd_seconds_per_step, "polyopt", *shape, 20)
        (theirs, their_cost, _), _ = in_fresh_process(lloyd_seconds_per_step, "peer", *shape, 20)
        print(
            f"n, d, k, slack = {shape}: {1e3 * ours:.2f} ms against {1e3 * theirs:.0f} ms a step, "
            f"{theirs / ours:.0f}x, cost {our_cost / their_cost - 1:+.2%}",
            flush=True,
        )


def million(_):
    (_, _, seconds), peak = in_fresh_process(lloyd_seconds_per_step, "polyopt", 1_000_000, 2, 50, 0, 20)
    print(f"1,000,000 x 2, k = 50, equal sizes, 20 steps: {seconds:.1f} s, {peak:.2f} GB")


def proofs(data):
    pattern = r"(ruspini|iris|gr666|wine|seeds|ionosphere|glass_scaled)\.txt:\d+|u1060.txt:(10|100)"
    for rules in ({}, {"size_max": 20}):
        polyopt.solve(polyopt.Problem(np.random.default_rng(0).random((60, 2)), 3, **rules))  # loads the kernels
    for row, instance in published(data, "k-means", pattern):
        result, seconds = timed(polyopt.solve, problem_of(row, instance))
        report(f"{row['file']} {row['sizes'] or row['k']}", result, seconds, compare(row, result))


def equal_sizes(_):
    for seed in range(10, 16):
        problem = polyopt.Problem(np.random.default_rng(seed).random((200, 2)), 10, size_min=20, size_max=20)
        report(f"200 uniform, seed {seed}", *timed(polyopt.solve, problem))


def large(_):
    for n, d, k in ((20_000, 2, 10), (5_000, 10, 5), (1_000_000, 2, 10), (1_000_000, 10, 5)):
        problem = polyopt.Problem(grouped(np.random.default_rng(3), n, d, k), k)
        report(f"{n:,} x {d}, k = {k}", *timed(polyopt.solve, problem))


def line(_):
    import ckwrap

    polyopt.solve(polyopt.Problem(np.arange(50.0)[:, None], 3))
    rng = np.random.default_rng(0)
    for name, values in (("grouped", grouped(rng, 10**6, 1, 20, 10)[:, 0]), ("log-normal", rng.lognormal(size=10**6))):
        result, seconds = timed(lambda values=values: polyopt.solve(polyopt.Problem(values[:, None], 20)))
        theirs, their_seconds = timed(ckwrap.ckmeans, values, 20)
        report(f"1,000,000 {name}", result, seconds, f"ckwrap {their_seconds:.2f} s, {theirs.withinss.sum():.10g}")


SECTIONS = {
    "lloyd": lloyd,
    "million": million,
    "proofs": proofs,
    "equal-sizes": equal_sizes,
    "large": large,
    "line": line,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
