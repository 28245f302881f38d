"""Rules that a user writes as one class, solved for k-means and compared with a list of all clusterings."""

import itertools
import logging
from dataclasses import dataclass, replace

import numpy as np
import pytest

import polyopt
from polyopt.core.rules import Rule
from polyopt.core.shapes import Resource, Rows
from polyopt.engine import strategy

N, K = 7, 3


@dataclass(frozen=True)
class Hours(Rule):
    hours: np.ndarray
    most: np.ndarray

    def compile(self, problem):
        return [Resource("hours", self.hours, np.zeros(K), self.most)]

    def allows(self, labels):
        return np.all([(labels == cluster) @ self.hours <= self.most[cluster] for cluster in range(K)], axis=0)


@dataclass(frozen=True)
class Tolls(Rule):
    """A toll for each point in each cluster, and 1 for each open cluster, within one budget."""

    tolls: np.ndarray
    budget: float

    def compile(self, problem):
        sides = np.array([-np.inf]), np.array([self.budget])
        return [Rows("tolls", *sides, open=np.ones((1, K)), assign=self.tolls.reshape(1, -1))]

    def allows(self, labels):
        return K + sum((labels == cluster) @ self.tolls[cluster] for cluster in range(K)) <= self.budget


def instance(seed):
    """A problem with a load and one or both rules, and its optimum."""
    rng = np.random.default_rng(seed)
    X, demand, outliers = rng.normal(size=(N, 2)), rng.integers(1, 4, N), seed % 2
    amounts = 1.0 * rng.integers(1, 6, N)
    hours = Hours(amounts, np.ceil(amounts.sum() / K) + rng.integers(0, 3, K))
    tolls = Tolls(1.0 * rng.integers(0, 4, (K, N)), K + 7.0)
    rules = [[hours], [tolls], [hours, tolls]][seed % 3]
    labels = np.array(list(itertools.product(range(-outliers, K), repeat=N)))
    allowed, costs = np.all([(labels < 0).sum(axis=1) <= outliers, *(rule.allows(labels) for rule in rules)], axis=0), 0
    for inside in (labels == cluster for cluster in range(K)):
        allowed &= inside.any(axis=1) & (inside @ demand <= 7)
        costs += inside @ (X**2).sum(axis=1) - ((inside @ X) ** 2).sum(axis=1) / np.maximum(inside.sum(axis=1), 1)
    problem = polyopt.Problem(X, K, demand=demand, load_max=7, outliers=outliers, rules=rules)
    return problem, costs[allowed].min(initial=np.inf)


@pytest.mark.parametrize("without", [[], ["constrained search"]])
def test_a_second_resource_and_rows_over_assign_match_enumeration(without):
    binding = 0
    for seed in range(24):
        problem, best = instance(seed)
        with strategy.choosing(without=without):
            if best == np.inf:
                with pytest.raises(polyopt.InfeasibleError):
                    polyopt.solve(problem)
                continue
            result = polyopt.solve(problem)
        assert result.status == "optimal" and result.cost == pytest.approx(best), seed
        assert all(rule.allows(result.labels[None]).all() for rule in problem.rules), seed
        assert polyopt.verify(problem, result), seed
        binding += polyopt.solve(replace(problem, rules=None)).cost < 0.99 * best
    assert binding >= 8


def test_without_enumeration_the_search_follows_the_rules_and_the_bound_replays(caplog):
    caplog.set_level(logging.INFO, "polyopt")
    for seed in range(12):
        problem, best = instance(seed)
        if best < np.inf:
            with strategy.choosing(tiny_points=0, enumerated_points=0):
                result = polyopt.solve(problem, 0.7)
            assert 0 < result.lower_bound <= best * (1 + 1e-9) and result.cost >= best * (1 - 1e-9), seed
            assert polyopt.verify(problem, result), seed
    assert "without rules: " in caplog.text


def test_many_large_clusters_under_sizes_with_outliers():
    result = polyopt.local_search(
        polyopt.Problem(np.random.default_rng(0).random((300, 2)), 9, size_max=35, outliers=3)
    )
    assert result.sizes.max() <= 35 and (result.labels < 0).sum() == 3
