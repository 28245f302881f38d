"""Every public feature through each of its interfaces, and the peers that do the same job.

A tool takes the points and k, does any preparation that is not to be timed, and returns the call to time.
That call returns a cost, a Result, or None.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

import polyopt

LIMIT = 20  # seconds, for every search that takes a limit


class Feature(NamedTuple):
    """`sizes` are small, usual and ten times usual."""

    sizes: tuple[int, int, int]
    k: int
    ours: dict[str, Callable]
    peers: dict[str, Callable]


def room(X, k):
    return int(np.ceil(1.1 * len(X) / k))


def demands(X):
    return 1.0 + np.arange(len(X)) % 9


def opening_cost(X, k):
    return float(np.median(cdist(X[:50], X)) * len(X) / k**1.5 / 3)


PROBLEMS = {
    "k-means": lambda X, k: {"k": k},
    "k-means, sizes": lambda X, k: {"k": k, "size_max": room(X, k)},
    "k-median": lambda X, k: {"k": k, "objective": "kmedian"},
    "k-median, sizes": lambda X, k: {"k": k, "objective": "kmedian", "size_max": room(X, k)},
    "k-median, loads": lambda X, k: {
        "k": k,
        "objective": "kmedian",
        "demand": demands(X),
        "load_max": 1.1 * demands(X).sum() / k + 5,
    },
    "k-median, outliers": lambda X, k: {"k": k, "objective": "kmedian", "outliers": len(X) // 20},
    "k-center": lambda X, k: {"k": k, "objective": "kcenter"},
    "discrete k-means": lambda X, k: {"k": k, "objective": "discrete-kmeans"},
    "facility location": lambda X, k: {"objective": "facility-location", "opening_cost": opening_cost(X, k)},
    "fuzzy k-means": lambda X, k: {"k": k, "objective": "fuzzy-kmeans"},
    "single linkage": lambda X, k: {"k": k, "objective": "single-linkage"},
}


def calling(function, name, **options):
    def tool(X, k):
        keywords = PROBLEMS[name](X, k)
        return lambda: function(polyopt.Problem(X, **keywords), **options)

    return tool


def solved(name):
    return calling(polyopt.solve, name, time_limit=LIMIT)


def searched(name):
    return calling(polyopt.local_search, name)


def modelled(name):
    return calling(lambda problem: polyopt.solve(problem, LIMIT, model=polyopt.to_pyomo(problem)), name)


def command(verb, name, *more, labelled=False):
    """The command on a CSV file in the working folder, from start to exit."""

    def tool(X, k):
        keywords, columns, options = PROBLEMS[name](X, k), {f"x{axis}": x for axis, x in enumerate(X.T)}, list(more)
        if labelled:
            columns["mine"], options = rough_labels(X, k), [*options, "--labels", "mine"]
        if verb == "choose-k":
            del keywords["k"]
        for keyword, value in keywords.items():
            if np.ndim(value):
                columns[keyword] = value
            options += [f"--{keyword.replace('_', '-')}", keyword if np.ndim(value) else str(value)]
        table = np.column_stack(list(columns.values()))
        np.savetxt("points.csv", table, "%.17g", ",", header=",".join(columns), comments="")

        def run(verb, *arguments):
            call = [sys.executable, "-m", "polyopt", verb, "points.csv", *arguments]
            return subprocess.run(call, check=True, capture_output=True, text=True).stdout

        if verb == "verify":
            run("solve", *options, "--save", "result.json", "--time-limit", str(LIMIT))
            return lambda: run("verify", "result.json")
        options += ["--time-limit", str(LIMIT)]
        return lambda: json.loads(run(verb, *options, "--json"))["cost"] if verb == "solve" else run(verb, *options)

    return tool


def estimator(module, name, sized=False, **parameters):
    def tool(X, k):
        kind = getattr(__import__(module, fromlist=[name]), name)
        model = kind(k, random_state=0, **parameters, **({"size_max": room(X, k)} if sized else {}))
        return lambda: model.fit(X).inertia_

    return tool


def our_estimator(name, **parameters):
    return estimator("polyopt.estimators", name, **parameters)


def predicting(module, name):
    def tool(X, k):
        model = getattr(__import__(module, fromlist=[name]), name)(k, n_init=1, random_state=0).fit(X[:2000])
        return lambda: model.predict(X)

    return tool


def on_matrix(function):
    def tool(X, k):
        matrix = cdist(X, X)
        return lambda: function(matrix, k)

    return tool


def fasterpam(matrix, k):
    import kmedoids

    return kmedoids.fasterpam(matrix, k, random_state=0).loss


def on_line(function):
    return lambda X, k: lambda: function(X[:, 0].copy(), k)


def ckmeans(values, k):
    import ckwrap

    return ckwrap.ckmeans(values, k).withinss.sum()


def agglomerative(X, k):
    from sklearn.cluster import AgglomerativeClustering

    return lambda: AgglomerativeClustering(k, linkage="single").fit(X)


def spopt(name):
    def tool(X, k):
        import pulp
        from spopt.locate import PCenter, PMedian

        keywords, matrix = PROBLEMS[name](X, k), cdist(X, X)

        def run():
            if name == "k-center":
                model = PCenter.from_cost_matrix(matrix, k)
            elif "demand" in keywords:  # spopt's weights are also its demands, so the costs are divided by them
                weights, capacities = keywords["demand"], np.full(len(X), keywords["load_max"])
                model = PMedian.from_cost_matrix(matrix / weights[:, None], weights, k, facility_capacities=capacities)
            else:
                model = PMedian.from_cost_matrix(matrix, np.ones(len(X)), k)
            return model.solve(pulp.HiGHS(msg=False), results=False).problem.objective.value()

        return run

    return tool


def pbp(_):
    def tool(X, k):
        import pbp_pmedian

        matrix = cdist(X, X)
        return lambda: float(pbp_pmedian.solve(matrix, p=k)[0])

    return tool


def textbook(name):
    """The assignment MIP through Pyomo on HiGHS, without the time to build it."""

    def tool(X, k):
        import pyomo.environ as pyo

        model = polyopt.to_pyomo(polyopt.Problem(X, **PROBLEMS[name](X, k)))
        if hasattr(model, "serves_itself"):
            model.serves_itself.deactivate()
        return lambda: (pyo.SolverFactory("highs").solve(model), pyo.value(model.cost))[1]

    return tool


def rough_labels(X, k):
    return polyopt.estimators.ConstrainedKMeans(k, n_init=1, tol=0).fit(X).labels_


def audited(X, k):
    labels = rough_labels(X, k)
    return lambda: polyopt.audit(polyopt.Problem(X, k), labels, LIMIT).best


def chosen(objective):
    return lambda X, k: lambda: polyopt.choose_k(polyopt.Problem(X, objective=objective), time_limit=LIMIT)


def with_result(name, function):
    def tool(X, k):
        problem = polyopt.Problem(X, **PROBLEMS[name](X, k))
        result = polyopt.solve(problem, LIMIT / 4)
        return lambda: function(problem, result)

    return tool


def saved_and_verified(problem, result):
    polyopt.save(problem, result, "result.json")
    assert polyopt.verify(problem, polyopt.load("result.json"))


def drawn(problem, result):
    from matplotlib.figure import Figure

    polyopt.plot.clusters(problem, result, ax=Figure().subplots()).figure.savefig("clusters.png")


def on_polytope(function):
    def tool(X, k):
        labels = rough_labels(X, k)
        return lambda: function(polyopt.PartitionPolytope.single_shape(X, labels), labels)

    return tool


def on_cone(method, **options):
    return on_polytope(lambda polytope, labels: getattr(polytope.normal_cone(labels), method)(**options))


def adjacency(polytope, labels):
    other, pair = labels.copy(), [0, np.argmax(labels != labels[0])]
    other[pair] = other[pair[::-1]]
    return polytope.are_adjacent(labels, other)


def attacked(X, k):
    matrix, labels = cdist(X, X), polyopt.local_search(polyopt.Problem(X, k, "kmedian")).labels
    return lambda: polyopt.axioms.adversary(matrix, labels, "kmedian", LIMIT)


def reduced(X, k):
    """A random formula with a clause for each point, through the reduction and an exact local search."""
    rng = np.random.default_rng(len(X))
    clauses = [
        (*(rng.choice(len(X) // 3, 2, replace=False) + 1) * rng.choice([-1, 1], 2), 1 + row % 7)
        for row in range(len(X))
    ]
    formula = polyopt.reductions.Max2Sat([tuple(map(int, clause)) for clause in clauses])
    return lambda: polyopt.local_search(polyopt.reductions.to_facility_location(formula).problem)


def proof(name, sizes, k=5, peers=(), **more):
    ours = {"function": solved(name), "command": command("solve", name), **more}
    return Feature(sizes, k, ours, {peer.__name__: peer(name) for peer in peers})


def alone(sizes, tool, k=4, **more):
    return Feature(sizes, k, {"function": tool, **more}, {})


FEATURES = {
    "k-means heuristic": Feature(
        (200, 20_000, 200_000),
        8,
        {"function": searched("k-means"), "estimator": our_estimator("ConstrainedKMeans")},
        {"scikit-learn": estimator("sklearn.cluster", "KMeans", n_init=10)},
    ),
    "k-means heuristic, sizes": Feature(
        (200, 3_000, 30_000),
        8,
        {"function": searched("k-means, sizes"), "estimator": our_estimator("ConstrainedKMeans", sized=True)},
        {"k-means-constrained": estimator("k_means_constrained", "KMeansConstrained", sized=True)},
    ),
    "predict": Feature(
        (200, 20_000, 200_000),
        8,
        {"estimator": predicting("polyopt.estimators", "ConstrainedKMeans")},
        {"scikit-learn": predicting("sklearn.cluster", "KMeans")},
    ),
    "k-medoids on a matrix": Feature(
        (100, 1_000, 10_000),
        8,
        {
            "function": on_matrix(
                lambda D, k: polyopt.local_search(polyopt.Problem(D, k, "kmedian", metric="precomputed"))
            ),
            "estimator": on_matrix(lambda D, k: polyopt.estimators.KMedoids(k, "precomputed").fit(D).inertia_),
        },
        {"kmedoids": on_matrix(fasterpam)},
    ),
    "k-medoids on points": Feature(
        (100, 1_000, 10_000),
        8,
        {"function": searched("k-median"), "estimator": our_estimator("KMedoids")},
        {"kmedoids": estimator("kmedoids", "KMedoids", metric="euclidean")},
    ),
    "k-medoids, sizes": alone(
        (100, 1_000, 10_000), searched("k-median, sizes"), 8, estimator=our_estimator("KMedoids", sized=True)
    ),
    "loads heuristic": alone((100, 1_000, 10_000), searched("k-median, loads"), 8),
    "k-center heuristic": alone((100, 1_000, 10_000), searched("k-center"), 8),
    "k-means on a line": Feature(
        (200, 100_000, 1_000_000),
        8,
        {"function": on_line(lambda values, k: polyopt.solve(polyopt.Problem(values[:, None], k)))},
        {"ckwrap": on_line(ckmeans)},
    ),
    "single linkage": Feature(
        (200, 5_000, 50_000),
        5,
        {"function": solved("single linkage"), "command": command("solve", "single linkage")},
        {"scikit-learn": agglomerative},
    ),
    "k-means": proof("k-means", (30, 300, 3_000), estimator=our_estimator("ConstrainedKMeans", time_limit=LIMIT)),
    "k-means, sizes": proof("k-means, sizes", (30, 300, 3_000)),
    "k-median": proof(
        "k-median",
        (30, 200, 2_000),
        peers=(spopt, textbook, pbp),
        estimator=our_estimator("KMedoids", time_limit=LIMIT),
        Pyomo=modelled("k-median"),
    ),
    "k-median, sizes": proof("k-median, sizes", (30, 200, 2_000), peers=(textbook,)),
    "k-median, loads": proof(
        "k-median, loads", (30, 100, 1_000), peers=(spopt, textbook), Pyomo=modelled("k-median, loads")
    ),
    "k-median, outliers": proof("k-median, outliers", (30, 200, 2_000), peers=(textbook,)),
    "k-center": proof("k-center", (30, 200, 2_000), peers=(spopt,)),
    "discrete k-means": proof("discrete k-means", (30, 200, 2_000), peers=(textbook,)),
    "facility location": proof(
        "facility location", (30, 200, 2_000), peers=(textbook,), Pyomo=modelled("facility location")
    ),
    "fuzzy k-means": proof("fuzzy k-means", (20, 60, 600), 4),
    "audit": alone((30, 300, 3_000), audited, command=command("audit", "k-means", labelled=True)),
    "choose k, k-means": alone((30, 300, 3_000), chosen("kmeans"), command=command("choose-k", "k-means")),
    "choose k, k-median": alone((30, 300, 3_000), chosen("kmedian")),
    "verify k-means": alone(
        (30, 300, 3_000), with_result("k-means", saved_and_verified), command=command("verify", "k-means")
    ),
    "verify k-median": alone((30, 300, 3_000), with_result("k-median", saved_and_verified)),
    "vertex test": alone((100, 10_000, 100_000), on_polytope(polyopt.PartitionPolytope.is_vertex)),
    "adjacency test": alone((100, 10_000, 100_000), on_polytope(adjacency)),
    "power diagram": alone((100, 10_000, 100_000), on_polytope(polyopt.PartitionPolytope.power_diagram)),
    "edges": alone((30, 300, 3_000), on_cone("edges", time_limit=LIMIT), 3),
    "stability": alone((100, 10_000, 100_000), on_cone("stability", time_limit=LIMIT)),
    "volume": alone((100, 10_000, 100_000), on_cone("volume", time_limit=LIMIT)),
    "axioms": alone(
        (6, 12, 120), on_matrix(lambda D, k: polyopt.axioms.refined_consistency("kmedian", D, trials=5)), 2
    ),
    "adversary": alone((10, 40, 400), attacked, 3),
    "reduction": alone((9, 30, 300), reduced),
    "picture": alone((100, 5_000, 50_000), with_result("k-means", drawn)),
    "report": Feature((30, 300, 3_000), 4, {"command": command("report", "k-means", labelled=True)}, {}),
}
