"""Everything that the docs tell users to run."""

import doctest
import importlib
import itertools
import pkgutil
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment, linprog, milp, nnls
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics.pairwise import haversine_distances

import polyopt
from polyopt.axioms import instances
from tests import oracles

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"


def numbers(text):
    return [float(number) for number in re.findall(NUMBER, re.sub(r"(?<=\d),(?=\d{3})", "", text))]


def squared_error(X, labels):
    return sum(np.square(X[labels == c] - X[labels == c].mean(axis=0)).sum() for c in np.unique(labels))


def seated(costs, size_min, size_max):
    """The cheapest labels within the bounds: each cluster has `size_max` seats, of which `size_min` pay a bonus."""
    clusters = np.repeat(np.arange(costs.shape[1]), size_max)
    required = np.concatenate([np.arange(most) < least for least, most in zip(size_min, size_max)])
    return clusters[linear_sum_assignment(costs[:, clusters] - 1e4 * required)[1]]


def best_sites(distances, choices, limits, are_points=False):
    """The least cost, and its sites, where `least <= amounts @ members <= most` in each cluster for each limit."""
    n, best = len(distances), (np.inf, None)
    for floor, sites in sorted((distances[:, sites].min(axis=1).sum(), sites) for sites in choices):
        if floor >= best[0]:
            break
        k, lower = len(sites), np.zeros((n, len(sites)))
        if are_points:
            lower[sites, range(k)] = 1
        rows = [(np.kron(amounts, np.eye(k)), least, most) for amounts, least, most in limits]
        rows.append((np.kron(np.eye(n), np.ones(k)), 1, 1))
        costs, exactly = distances[:, sites].ravel(), {"mip_rel_gap": 0}
        found = milp(costs, integrality=1, bounds=(lower.ravel(), 1), constraints=rows, options=exactly)
        best = min(best, (found.fun, list(sites))) if found.success else best
    return best


def partition_cost(costs, labels):
    return sum(costs[np.ix_(labels == c, labels == c)].sum(axis=0).min() for c in np.unique(labels))


CYCLES = [(0, 1), (0, 2), (1, 2), (0, 1, 2), (0, 2, 1)]


def stability(X, labels):
    """Program (3) over every cyclic exchange among three clusters, as a least-distance problem."""
    moves = []
    for cycle in CYCLES:
        for points in itertools.product(*(X[labels == c] for c in cycle)):
            move = np.zeros((3, X.shape[1]))
            move[list(cycle)] = np.roll(points, 1, axis=0) - points
            moves.append(move.ravel() / np.linalg.norm(move))
    system = np.vstack([-np.transpose(moves), np.ones(len(moves))])
    target = np.eye(len(system))[-1]
    residual = system @ nnls(system, target)[0] - target
    return abs(residual[-1]) / np.linalg.norm(residual[:-1])


def assert_volume(printed, X, labels, any_shape=False):
    """Counts the Gaussian sites under which no cyclic exchange gains or, for any shape, no single move."""
    draws = 100_000
    values = np.random.default_rng(0).normal(size=(3, draws, X.shape[1])) @ X.T
    gain = {
        (i, j): (values[j][:, labels == i] - values[i][:, labels == i]).max(axis=1)
        for i, j in itertools.permutations(range(3), 2)
    }
    around = [sum(gain[arc] for arc in zip(cycle, np.roll(cycle, -1))) for cycle in CYCLES]
    hits = (np.max(list(gain.values()) if any_shape else around, axis=0) <= 0).sum()
    assert printed * draws == pytest.approx(hits, abs=4 * np.sqrt(hits) + 0.03 * hits)


def check_adding_depots(lines, towns, people, plots, **_):
    costs = cdist(plots, towns) * people / people.sum()
    assert len(lines) == 4
    for new, line in enumerate(lines):
        choices = [[0, 1, *more] for more in itertools.combinations(range(2, 40), new)]
        cost, sites = min((costs[sites].min(axis=0).sum(), sites) for sites in choices)
        assert numbers(line) == [new, *sites, round(cost, 1)] and line.endswith("optimal")


def check_audit_iris(lines, X, labels, **_):
    rng, best, given = np.random.default_rng(0), np.inf, squared_error(X, labels)
    for _start in range(20):
        centres = rng.choice(X, 4, replace=False)
        for _step in range(15):
            found = seated(cdist(X, centres, "sqeuclidean"), [30] * 4, [50] * 4)
            centres = [X[found == c].mean(axis=0) for c in range(4)]
        best = min(best, squared_error(X, found))
    assert numbers(lines[2]) == pytest.approx([given])
    assert "Optimal" in lines[3] and numbers(lines[3])[:2] == pytest.approx([best, best], rel=2e-6)
    assert numbers(lines[4]) == pytest.approx([given - best, 100 * (given / best - 1)], rel=1e-4)


def check_delivery_rounds(lines, addresses, parcels, result, **_):
    """The script stops at a gap, so this checks its answer and its bound, not an optimum."""
    rounds = np.array([numbers(line) for line in lines if line.startswith("round")])
    km = 6371.0088 * haversine_distances(np.radians(addresses))
    assert rounds[:, 1].tolist() == np.bincount(result.labels, parcels, 8).tolist()
    assert rounds[:, 1] == pytest.approx([parcels.sum() / 8] * 8, rel=0.03)
    assert rounds[:, 2:] == pytest.approx(addresses[result.center_indices], abs=1e-4)
    cost, bound = numbers(lines[0])[:2]
    assert cost == pytest.approx(km[np.arange(600), result.center_indices[result.labels]].sum(), rel=1e-5)
    assert bound <= min(cost, 1461.64) and cost < 1.1 * 1461.64  # an answer of that cost is known


def check_exponential_swap(lines, **_):
    expected = [[n, 42 * n + 14, 6 * 3**n - 4] for n in range(1, 6)]
    assert [numbers(line)[:3] for line in lines[1:]] == 2 * expected


def check_redemption_claims(lines, large, **_):
    verdicts = ["holds", "FALSE", *["holds"] * 5, "The", "FALSE"]
    assert [line.split()[0] for line in lines] == verdicts and numbers(lines[1])[-2:] == [3, 2]
    assert all(line.endswith("[0 0 1 1 0 0 1 1] to [0 1 1 1 0 0 1 1]") for line in lines[2:5])  # u2 changes sides
    figure = instances.figure_3()
    for line, costs in zip(lines[5:7], (figure.changed, figure.changed**2)):
        best = oracles.best_cost_with_sites({"X": costs, "k": 3, "objective": "kmedian", "metric": "precomputed"})
        assert numbers(line)[-2:] == [best, partition_cost(costs, figure.labels)]
    # Points of one type are interchangeable, so it is enough to choose how many centres each type has.
    costs, firsts = large.changed, np.cumsum(large.counts) - large.counts
    best = min(
        costs[[firsts[kind] + kinds[:place].count(kind) for place, kind in enumerate(kinds)]].min(axis=0).sum()
        for kinds in itertools.combinations_with_replacement(range(len(firsts)), 5)
        if all(kinds.count(kind) <= large.counts[kind] for kind in kinds)
    )
    assert numbers(lines[8]) == [3.4, 5, 5, 8, best, partition_cost(costs, large.labels)]


def check_restarts_and_volume(lines, X, found, **_):
    assert len(lines) == 1 + len(found) and found.total() == 50
    for line, (labels, runs) in zip(lines[1:], found.most_common()):
        printed, labels = numbers(re.sub(r"± \S+", "", line)), np.array(labels)
        assert (cdist(X, [X[labels == c].mean(axis=0) for c in range(3)]).argmin(axis=1) == labels).all()
        assert printed[0] == runs and printed[3] == pytest.approx(stability(X, labels), abs=1e-3)
        assert_volume(printed[1], X, labels)
        assert_volume(printed[2], X, labels, any_shape=True)


def check_volume_figures(lines, labels, **_):
    def boxes(*sides):
        return np.array([corner for xs, ys in sides for corner in itertools.product(xs, ys)], float)

    near = boxes(((-3, -1), (1, 3)), ((1, 3), (1, 3)), ((-1, 1), (-3, -1)))
    far = boxes(((-7, -5), (5, 7)), ((5, 7), (5, 7)), ((-1, 1), (-7, -5)))
    drawn_out = boxes(((-3, -1), (1, 11)), ((1, 3), (1, 11)), ((-5, 5), (-3, -1)))
    rows = [numbers(line) for line in lines if not line.startswith("Figure")]
    assert [row[:2] for row in rows] == [[24, 1], [24, 5], [24, 1], [312, 1]]  # a margin is half the narrowest gap
    for row, X in zip(rows, (near, far, near, drawn_out)):
        assert_volume(row[2], X, labels)


def check_adjacency_lp(lines, points, labels, other, **_):
    """Among all 1,680 clusterings of this shape, some sites value just these two most."""
    every = oracles.all_labellings(9, 3)
    every = every[(np.sort(every) == labels).all(axis=1)]
    vectors = np.einsum("lpc,pa->lca", np.eye(3)[[labels, other, *every]], points).reshape(-1, 6)
    edge, moves = vectors[1] - vectors[0], vectors[2:] - vectors[0]
    rivals = moves[moves.any(axis=1) & (moves != edge).any(axis=1)]
    assert edge.any() and linprog(np.zeros(6), rivals, -np.ones(len(rivals)), [edge], [0], (None, None)).success
    assert lines == ["margin 0.1968: adjacent"]  # the margin is in the model's own units, so it is only pinned


def check_assignment_polytope(lines, points, centres, **_):
    costs = cdist(points, centres, "sqeuclidean")
    labels = np.append(2, seated(costs[1:], [10, 15, 19], [20, 25, 29]))
    assert numbers(lines[0]) == pytest.approx([costs[range(60), labels].sum(), *np.bincount(labels)], abs=1e-4)


def check_capacitated_depots(lines, clients, sites, parcels, **_):
    choices = [(0, *pair) for pair in itertools.combinations(range(1, 8), 2) if pair != (1, 2)]
    cost, depots = best_sites(cdist(clients, sites), choices, [(parcels, 0, 60)])
    printed = numbers(lines[0])
    assert printed[:3] == depots and printed[6] == round(cost, 1)
    assert sum(printed[3:6]) == parcels.sum() and max(printed[3:6]) <= 60


def check_category_quotas(lines, homes, category, result, **_):
    limits = [(np.ones(24), 0, 9), *((category == kind, 2, 24) for kind in range(3))]
    distances, counts = cdist(homes, homes), np.zeros((3, 3))
    cost, _centres = best_sites(distances, itertools.combinations(range(24), 3), limits, are_points=True)
    np.add.at(counts, (result.labels, category), 1)
    assert [numbers(line)[1:] for line in lines] == counts.tolist()
    assert counts.min() >= 2 and counts.sum(axis=1).max() <= 9
    assert partition_cost(distances, result.labels) == pytest.approx(cost)


def check_consistency_adversary(lines, instance, **_):
    """Against each rival, the best change sets its service edges inside the given parts to 0."""
    points, labels, leads = np.arange(8), instance.labels, {}
    for centre in range(1, 8):
        for served_by in map(np.array, itertools.product([0, centre], repeat=8)):
            if served_by[0] == 0 and served_by[centre] == centre:
                changed, inside = instance.matrix, labels == labels[served_by]
                changed[points[inside], served_by[inside]] = changed[served_by[inside], points[inside]] = 0
                lead = partition_cost(changed, labels) - changed[points, served_by].sum()
                leads[centre] = max(lead, leads.get(centre, -np.inf))
    lead, first, second = numbers(lines[0])
    assert first == 0 and lead == leads[second] == max(leads.values())


def check_most_stable_sites(lines, points, labels, **_):
    assert numbers(lines[0]) == pytest.approx([stability(np.array(points, float), np.array(labels))], abs=2e-6)


def served(towns, problem, model, result):
    """Each town's distance to its depot, and their weighted sum, for a result that must be proven."""
    assert polyopt.verify(problem, result, model=model).optimal
    places = towns[["x", "y"]].to_numpy()
    distances = np.linalg.norm(places - places[result.center_indices[result.labels]], axis=1)
    assert distances @ towns.people > 1.002 * polyopt.solve(problem).cost  # so the edit matters
    return distances, distances @ towns.people


def check_rent_budget(lines, towns, problem, model, result, **_):
    assert numbers(lines[2])[1] == pytest.approx(served(towns, problem, model, result)[1], rel=1e-5)
    assert np.sqrt(towns.people[result.center_indices]).sum() <= 2000 and numbers(lines[2])[2] > 0


def check_spaced_depots(lines, towns, problem, model, result, **_):
    assert result.cost == pytest.approx(served(towns, problem, model, result)[1])
    assert towns.region[result.center_indices].is_unique and pdist(result.centers).min() >= 330


def check_regional_licences(lines, towns, problem, model, result, fee, **_):
    used = set(towns.region[result.center_indices])
    assert result.cost == pytest.approx(served(towns, problem, model, result)[1] + sum(fee[name] for name in used))
    assert used <= set(lines[1].split())


def check_service_level(lines, towns, problem, model, result, **_):
    share = towns.people[served(towns, problem, model, result)[0] <= 150].sum() / towns.people.sum()
    assert share >= 0.76 and numbers(lines[1])[1] == round(100 * share, 2)


def check_city_capacity(lines, towns, problem, model, result, crowded, **_):
    served(towns, problem, model, result)
    loads = np.bincount(result.center_indices[result.labels], towns.people, len(towns))
    assert numbers(lines[1]) == [loads[crowded].max()] and loads[crowded].max() <= 3.6e6


def check_fair_regions(lines, towns, problem, model, result, regions, **_):
    distances, cost = served(towns, problem, model, result)
    excess = [max(np.average(distances[rows], weights=towns.people[rows]) - 100, 0) for rows in regions.values()]
    assert result.cost == pytest.approx(cost + 3e5 * sum(excess)) and numbers(lines[1]) == [round(max(excess), 1)]


def check_mixed_segments(lines, profiles, result, **_):
    assert min(numbers(lines[-1])) >= 60 and not result.labels[:2].any()
    assert 0 < result.lower_bound <= result.cost == pytest.approx(squared_error(profiles, result.labels))


@pytest.mark.parametrize(
    "script", sorted([*ROOT.glob("models/*.py"), *ROOT.glob("examples/*.py")]), ids=lambda s: s.name
)
def test_script_prints_the_right_answer(script, capsys, tmp_path, monkeypatch):
    """Each script needs a check_<its name>, which gets the printed lines and the script's variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script.name])
    variables = runpy.run_path(str(script), run_name="__main__")
    globals()[f"check_{script.stem}"](capsys.readouterr().out.splitlines(), **variables)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(snippet, names)
    assert len(names) > 1


def test_docstring_examples():
    names = [
        module.name for module in pkgutil.walk_packages(polyopt.__path__, "polyopt.") if "__main__" not in module.name
    ]
    outcomes = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(outcome.attempted for outcome in outcomes) > 0 == sum(outcome.failed for outcome in outcomes)
