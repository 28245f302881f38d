"""The reductions, with the corrected values of Brauer's paper."""

import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.spatial.distance import cdist

import polyopt
from polyopt import reductions
from polyopt.reductions import Max2Sat, to_discrete_kmeans, to_facility_location, to_fuzzy_kmeans

SMALL = Max2Sat([(1, 2, 1), (-1, 3, 2), (-2, -3, 3)])
ALL_THREE = [to_facility_location, to_discrete_kmeans, to_fuzzy_kmeans]


def random_formula(seed, not_all_equal):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(2, 4))
    pairs = [
        (rng.choice(n, 2, replace=not not_all_equal) + 1) * rng.choice([-1, 1], 2) for _ in range(rng.integers(1, 5))
    ]
    return Max2Sat([(*pair, rng.integers(1, 9)) for pair in pairs], n, not_all_equal)


def test_known_costs():
    for reduce, costs in (
        (to_facility_location, [90, 89]),
        (to_discrete_kmeans, [Fraction(401, 12), Fraction(100, 3)]),
    ):
        assert [reduce(SMALL).problem.cost(sites) for sites in ((0, 2, 4), (0, 3, 4))] == costs
    fuzzy = to_fuzzy_kmeans(Max2Sat([(1, 2, 1)], not_all_equal=True)).problem
    assert [fuzzy.cost((0, 3)), fuzzy.cost((0, 2))] == [Fraction(8587009, 256668), Fraction(703373, 21024)]


@pytest.mark.parametrize("reduce", ALL_THREE)
def test_reductions_are_tight_on_random_formulas(reduce):
    for seed in range(25):
        formula = random_formula(seed, reduce is to_fuzzy_kmeans)
        reduction = reduce(formula) if reduce is to_facility_location else reduce(formula, [1.01, 1.5, 2][seed % 3])
        assert reductions.check(reduction)
        best = max(map(formula.value, itertools.product([0, 1], repeat=formula.n_variables)))
        assert formula.value(formula.solve()) == best and Max2Sat.from_wcnf(formula.to_wcnf()) == formula
        found = polyopt.local_search(reduction.problem, seed).center_indices
        assert reduction.is_reasonable(found) and not formula.improving_flips(reduction.assignment(found))
        if reduce is not to_facility_location:
            X = reductions.embed(reduction.distances)
            assert X.shape[1] == len(X) - 1 and np.allclose(
                cdist(X, X, "sqeuclidean"), reduction.distances.astype(float)
            )


def test_the_checker_finds_a_broken_reduction():
    sound = to_facility_location(SMALL)
    found = reductions.check(replace(sound, problem=replace(sound.problem, opening_cost=(Fraction(0),) * 6)))
    assert not (found or found.cost_formula or found.local_optima_reasonable or found.tight)


def test_schoenberg_is_exact_on_fractions():
    def line(last):
        return np.array([[0, 1, last], [1, 0, 1], [last, 1, 0]], dtype=object) * Fraction(1)

    assert reductions.is_squared_euclidean(line(4)) and not reductions.is_squared_euclidean(
        line(4 + Fraction(1, 10**30))
    )


def test_the_family_takes_exponentially_many_forced_steps():
    for n in range(7):
        formula, start = reductions.exponential_family(n)
        assert (formula.n_variables, len(formula.clauses)) == (8 * n + 4, 26 * n + 6)
        assert formula.flip_search(start) == formula.flip_search(start, "best")
        assert len(formula.flip_search(start)[1]) == 6 * 3**n - 4
    formula, start = reductions.exponential_family(1)
    assert formula.flip_search(start)[1] == (2, 3, 0, 1, 4, 5, 0, 1, 6, 7, 0, 1, 8, 9)
    ends = {
        to_facility_location: (Fraction(445849, 3), 148595),
        to_discrete_kmeans: (Fraction(11202673, 224), Fraction(11202609, 224)),
    }
    for reduce, costs in ends.items():
        sites, problem = reduce(formula).solution(start), reduce(formula).problem
        assert (problem.cost(sites), polyopt.local_search(problem, start=sites).exact_cost) == costs


@pytest.mark.parametrize("reduce", ALL_THREE)
@pytest.mark.parametrize("pivot", ["first", "best"])
def test_swaps_follow_the_flips(reduce, pivot):
    formula, start = reductions.exponential_family(2, reduce is to_fuzzy_kmeans)
    reduction = reduce(formula)
    trace = polyopt.local_search(reduction.problem, start=reduction.solution(start), pivot=pivot, trace=True).trace
    assert tuple(step.opened[0] // 2 for step in trace) == formula.flip_search(start)[1]


def test_floating_point_misses_fuzzy_steps():
    formula, start = reductions.exponential_family(1, not_all_equal=True)
    reduction = to_fuzzy_kmeans(formula)
    assert (
        len(polyopt.local_search(reduction.problem, start=reduction.solution(start), trace=True, exact=False).trace)
        < 14
    )


def test_the_model_and_bad_files():
    model = SMALL.to_pyomo()
    pyo.SolverFactory("highs").solve(model)
    assert pyo.value(model.cost) == 0
    for text, words in (
        ("p wcnf 3 2\n1 1 2 0\n", "complete"),
        ("1 1 2 3 0\n", "Line 1"),
        ("p wcnf 2 1 9\n9 1 2 0\n", "soft"),
    ):
        with pytest.raises(polyopt.InputError, match=words):
            Max2Sat.from_wcnf(text)
