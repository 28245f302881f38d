"""Pivot rules, the test for a local optimum, and fuzzy k-means, against enumeration."""

import itertools

import numpy as np
import pytest

import polyopt
from polyopt.engine.strategy import choosing
from tests import oracles
from tests.instances import SITE_OBJECTIVES, site_problem


def neighbours(spec, held, swaps):
    m = oracles.service_costs(spec)[0].shape[1]
    sets = (
        set(each)
        for k in ([spec["k"]] if spec["k"] else range(1, m + 1))
        for each in itertools.combinations(range(m), k)
    )
    return [other for other in sets if max(len(other - held), len(held - other)) <= swaps]


@pytest.mark.parametrize("objective", SITE_OBJECTIVES)
@pytest.mark.parametrize(("sized", "swaps"), [(False, 1), (True, 1), (False, 2)])
def test_each_step_of_the_best_pivot_is_the_best_move(objective, sized, swaps):
    for seed in range(12):
        spec = site_problem(seed, objective, sized)
        held = set(range(spec["k"] or 2))
        if oracles.best_cost_with_sites(spec) == np.inf or oracles.cost_of_sites(spec, held) == np.inf:
            continue
        problem = polyopt.Problem(**spec)
        result = polyopt.local_search(problem, start=held, pivot="best", swaps=swaps, trace=True)
        assert polyopt.is_local_optimum(problem, held, swaps).move == (result.trace[0] if result.trace else None)
        for step in [*result.trace, None]:
            best = min(oracles.cost_of_sites(spec, other) for other in neighbours(spec, held, swaps))
            assert (result if step is None else step).cost == pytest.approx(best, rel=1e-10, abs=0)
            held = held if step is None else held - set(step.closed) | set(step.opened)
        assert held == set(result.center_indices)


@pytest.mark.parametrize("objective", ["kmedian", "facility-location"])
def test_compiled_traced_and_exact_searches_make_the_same_moves(objective):
    for seed in range(8):
        rules = {"k": 5} if objective == "kmedian" else {"opening_cost": 0.7}
        problem = polyopt.Problem(np.random.default_rng(seed).random((40, 2)), objective=objective, **rules)
        options = [{}, {"trace": True}, {"trace": True, "exact": True}]
        quick, traced, exact = (polyopt.local_search(problem, start=range(5), **each) for each in options)
        assert quick.cost == pytest.approx(traced.cost, rel=0.03) and polyopt.is_local_optimum(
            problem, quick.center_indices
        )
        assert float(exact.exact_cost) == pytest.approx(traced.cost) and traced.trace[0][:2] == exact.trace[0][:2]
        if objective == "kmedian":
            assert quick.cost == pytest.approx(traced.cost)
        costs = [
            step.cost for step in polyopt.local_search(problem, start=range(5), min_improvement=0.05, trace=True).trace
        ]
        assert all(after < 0.95 * before for before, after in itertools.pairwise(costs)) and len(costs) < len(
            traced.trace
        )


def test_an_audit_reports_the_move_and_the_worst_case():
    problem = polyopt.Problem([[0], [1], [2], [10], [11], [12]], objective="facility-location", opening_cost=3)
    poor, good = polyopt.audit(problem, [0] * 6), polyopt.audit(problem, [0, 0, 0, 1, 1, 1])
    assert poor.local_optimum.move.cost < poor.cost and poor.ratio == (3.3, 3.3) and "no local optimum" in str(poor)
    assert good.local_optimum and good.worst_case == 3 and "at most 3 times" in str(good)
    detour = polyopt.Problem([[1, 9], [1, 1]], 1, "kmedian", metric="precomputed")
    assert polyopt.audit(detour, [0, 0]).worst_case is None


def test_fuzzy_optima_and_memberships():
    for seed in range(60):
        spec = site_problem(seed, "discrete-kmeans", False)
        table, problem = oracles.service_costs(spec)[0], polyopt.Problem(**spec | {"objective": "fuzzy-kmeans"})
        with np.errstate(divide="ignore"):
            sets = itertools.combinations(range(problem.n_sites), spec["k"])
            costs = {sites: (1 / (1 / table[:, sites]).sum(axis=1)).sum() for sites in sets}
        if (best := min(costs.values())) == np.inf:
            with pytest.raises(polyopt.InfeasibleError):
                polyopt.solve(problem)
            continue
        result, quick = polyopt.solve(problem), polyopt.local_search(problem)
        assert result.status == "optimal" and result.lower_bound <= best * (1 + 1e-14)
        assert result.cost == pytest.approx(best, rel=1e-6, abs=0) and np.allclose(result.memberships.sum(axis=1), 1)
        paid = result.memberships**2 * np.minimum(table[:, result.center_indices], 1e300)
        assert paid.sum() == pytest.approx(result.cost, rel=1e-9, abs=0)
        near = [cost for sites, cost in costs.items() if len(set(sites) - set(quick.center_indices)) <= 1]
        assert quick.cost <= min(near) * (1 + 1e-10)


@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_larger_searches_end_in_a_local_optimum(seed, in_memory):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(600, 2)).round(seed) * 1e-7, rng.integers(0, 4, 600)
    limits = {"large_cluster": 100} | ({} if in_memory else {"table_pairs": 0})
    spec = {"X": X, "k": 5, "objective": "kmedian", "weights": weights}
    with choosing(**limits):
        result, table = polyopt.local_search(polyopt.Problem(**spec)), oracles.service_costs(spec)[0]
    for slot in range(5):
        others = table[:, np.delete(result.center_indices, slot)].min(axis=1, keepdims=True)
        assert np.minimum(table, others).sum(axis=0).min() >= result.cost * (1 - 1e-12)
    sized = polyopt.Problem(**spec, **({"size_max": 125} if seed % 2 else {"size_min": 110}))
    with choosing(**limits):
        assert polyopt.is_local_optimum(sized, polyopt.local_search(sized).center_indices)


@choosing(enumerated_pairs=0)
def test_the_fuzzy_bound_alone_is_valid_and_replays():
    kinds = set()
    for seed in range(80):
        spec = site_problem(seed, "discrete-kmeans", False) | {"objective": "fuzzy-kmeans"}
        table, fixed = oracles.service_costs(spec | {"objective": "discrete-kmeans"})[0], [0][: seed % 3 == 0]
        sets = [sites for sites in itertools.combinations(range(table.shape[1]), spec["k"]) if {*fixed} <= {*sites}]
        with np.errstate(divide="ignore"):
            best = min((1 / (1 / table[:, sites]).sum(axis=1)).sum() for sites in sets)
        if best < np.inf and polyopt.local_search(problem := polyopt.Problem(**spec, fixed=fixed)).cost < np.inf:
            result = polyopt.solve(problem)
            assert result.lower_bound <= best * (1 + 1e-14) and polyopt.verify(problem, result)
            kinds.add(type(result.certificate).__name__)
    assert "FuzzyMultipliers" in kinds
