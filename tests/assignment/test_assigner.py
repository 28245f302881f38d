"""Assignments to given centres follow all rules, and on small inputs are nearly always the best."""

import contextlib

import numpy as np

import polyopt
from polyopt._runtime.clock import Clock
from polyopt.assignment.assigner import Hints, assign
from polyopt.core.location import Location, Solution
from polyopt.core.siting import Siting
from tests import oracles
from tests.instances import ruled_problem


def test_random_rules_against_enumeration():
    feasible, found, best_found = 0, 0, 0
    for seed in range(250):
        spec, rng = ruled_problem(seed, "kmedian"), np.random.default_rng(seed)
        with contextlib.suppress(polyopt.InfeasibleError):
            problem = polyopt.Problem(**spec)
            location = Location.of(Siting.from_problem(problem), problem.shapes)
            order = np.argsort(rng.random(problem.n_sites) - np.isin(range(problem.n_sites), spec.get("fixed", ())))
            sites, rules = np.sort(order[: problem.k]), location.constraints
            best = oracles.ruled_costs(spec, oracles.all_labellings(problem.n_points, problem.k + 1) - 1, sites).min()
            units = np.append(sites, np.arange(problem.n_sites, location.n_sites))
            costs = np.where(rules.barred(units), np.inf, location.costs(units))
            for position, client in enumerate(rules.own[units]):
                costs[np.arange(len(units)) != position, client] += np.inf if client >= 0 else 0
            assigned = assign(rules, units, costs, Hints(), 20, rng, Clock())
            cost = np.inf if assigned is None else location.cost(Solution(units, units[assigned.labels], np.empty(0)))
            assert (assigned is None) == (cost == np.inf) and cost >= best * (1 - 1e-12), seed
            feasible, found = feasible + (best < np.inf), found + (cost < np.inf)
            best_found += cost <= best * (1 + 1e-9) < np.inf
    assert feasible > 60 and found >= 0.95 * feasible and best_found >= 0.9 * feasible
