"""Edges, the vertex test, stability and volume, beside the plain ways to compute them."""

import itertools

import numpy as np
from common import grouped, run_sections, timed
from scipy.optimize import linprog
from scipy.spatial import ConvexHull

import polyopt


def clustered(X, k):
    labels = polyopt.local_search(polyopt.Problem(X, k), time_limit=5).labels
    return polyopt.PartitionPolytope.single_shape(X, labels), labels


def load(data, name):
    return np.loadtxt(f"{data}/mssc/{name}.txt", skiprows=1)


def generated(n, d, k):
    return clustered(grouped(np.random.default_rng(5), n, d, k, spread=3 / np.sqrt(d)), k)


def warm_up():
    polytope, labels = generated(60, 2, 3)
    cone = polytope.normal_cone(labels)
    return cone.edges(), cone.volume(), cone.stability()


def hull_movements(X, labels):
    """The vectors of all cyclical movements among the hull points of three clusters."""
    hulls = [X[labels == c][ConvexHull(X[labels == c]).vertices] for c in range(3)]
    vectors = []
    for cycle in [(0, 1), (0, 2), (1, 2), (0, 1, 2), (0, 2, 1)]:
        for points in itertools.product(*(hulls[c] for c in cycle)):
            vectors.append(np.zeros((3, X.shape[1])))
            vectors[-1][list(cycle)] = np.roll(points, 1, axis=0) - points
    return np.reshape(vectors, (len(vectors), -1))


def edges(data):
    warm_up()
    for name, X in (("27 points", grouped(np.random.default_rng(5), 27, 2, 3)), ("Iris", load(data, "iris"))):
        polytope, labels = clustered(X, 3)
        found, seconds = timed(polytope.normal_cone(labels).edges)
        vectors = hull_movements(X, labels)
        sample = np.random.default_rng(0).choice(len(vectors), 20)
        each = np.mean(
            [
                timed(linprog, np.zeros(len(vectors) - 1), A_eq=np.delete(vectors, i, 0).T, b_eq=vectors[i])[1]
                for i in sample
            ]
        )
        print(
            f"{name}: {len(found)} edges, complete: {found.complete}, {seconds:.2f} s. One LP for each of "
            f"{len(vectors)} movements: {each * len(vectors):.1f} s, "
            f"extrapolated from 20. {each * len(vectors) / seconds:.0f}x"
        )


def vertex(_):
    warm_up()
    polytope, labels = generated(100_000, 10, 10)
    exchanged = labels.copy()
    exchanged[:50] = exchanged[:50][::-1]
    by_sites = polytope.maximize(np.random.default_rng(0).normal(size=(10, 10)))
    for name, each in (("k-means", labels), ("random sites", by_sites), ("50 labels exchanged", exchanged)):
        verdict, seconds = timed(polytope.is_vertex, each)
        print(f"100,000 x 10, k = 10, {name}: {bool(verdict)}, {seconds:.2f} s")


def stability(_):
    warm_up()
    for shape in ((10_000, 2, 8), (100_000, 2, 12), (10_000, 10, 10)):
        polytope, labels = generated(*shape)
        for p in (2, np.inf):
            found, seconds = timed(polytope.normal_cone(labels).stability, p, time_limit=29)
            print(f"{shape}, p = {p}: {found.value:.6g} to {found.upper_bound:.6g}, {seconds:.2f} s")


def volume(data):
    warm_up()
    polytope, labels = clustered(load(data, "iris"), 3)
    found, seconds = timed(polytope.normal_cone(labels).volume, 0.01)
    normals = np.array([edge.vector for edge in polytope.normal_cone(labels).edges()]).T
    rng, draws = np.random.default_rng(0), 1e4 / found.value
    batches = timed(lambda: [(rng.normal(size=(5000, 12)) @ normals).max(axis=1) < 0 for _ in range(200)])[1]
    print(
        f"Iris: {found}, {seconds:.2f} s. Counting hits, given the edges: {batches * draws / 1e6:.1f} s, extrapolated"
    )
    wine = load(data, "wine")
    cases = {
        "Wine": clustered((wine - wine.mean(axis=0)) / wine.std(axis=0), 3),
        "10,000 x 2, k = 8": generated(10_000, 2, 8),
    }
    for name, (polytope, labels) in cases.items():
        print("{}: {}, {:.2f} s".format(name, *timed(polytope.normal_cone(labels).volume, 0.05)))
    polytope, labels = generated(1_000, 10, 10)
    print("1,000 x 10, k = 10: {}, {:.2f} s".format(*timed(polytope.normal_cone(labels).volume, 0.1)))


if __name__ == "__main__":
    run_sections(__doc__, {"edges": edges, "vertex": vertex, "stability": stability, "volume": volume})
