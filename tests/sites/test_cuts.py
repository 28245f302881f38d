"""Capacity cuts exclude no clustering, are refused when false, and close gaps that branching cannot."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import polyopt
from polyopt import Problem, proofs
from polyopt.certificates.priced import priced_bound
from polyopt.certificates.replay import Rejected
from polyopt.core.cuts import with_cuts
from polyopt.core.location import Location
from polyopt.core.siting import Siting
from polyopt.engine import strategy
from tests import oracles


def tight_spec(seed, n=7, m=6, k=3):
    rng = np.random.default_rng(seed)
    unit = rng.choice([1, 1e-7, 0.37, 1e9])
    demand = rng.integers(0, 30, n) * unit
    load_max = max(demand.max(), demand.sum() / k * rng.uniform(1.03, 1.3))
    X, candidates = (rng.integers(0, 4, (size, 2)) + 30.0 * (np.arange(size) % 2)[:, None] for size in (n, m))
    points = {"X": X, "candidates": candidates}
    return points | {"k": k, "objective": "kmedian", "demand": demand, "load_max": load_max}


def is_accepted(location, cut):
    try:
        priced_bound(location, proofs.Priced(proofs.Tree((proofs.TreeNode(-1, None, ()),)), (cut,)), 1.0)
    except Rejected:
        return False
    return True


def test_the_checker_accepts_only_cuts_that_every_clustering_follows():
    accepted = refused = 0
    for seed in range(12):
        rng, spec = np.random.default_rng(seed), tight_spec(seed, n=6, m=4, k=3)
        problem, demand, most = Problem(**spec), spec["demand"], spec["load_max"]
        location = Location.of(Siting.from_problem(problem), problem.shapes)
        everyone = map(np.array, itertools.product(range(4), repeat=6))
        fitting = [each for each in everyone if np.bincount(each, demand).max() <= most and len(set(each)) <= 3]
        for _ in range(30):
            clients, sites = (rng.choice(size, rng.integers(1, size + 1), rng.random() < 0.1) for size in (6, 4))
            needed = int(np.ceil(demand[clients].sum() / most)) + int(rng.choice([0, 0, 0, 1]))
            rest = abs(demand[clients].sum() - (needed - 1) * most) * rng.choice([0.5, 0.999, 0.999, 1.3])
            if not is_accepted(location, cut := proofs.CapacityCut(clients, sites, needed, float(rest))):
                refused += 1
                continue
            constraints, accepted = with_cuts(location, [cut]).constraints, accepted + 1
            assert all(constraints.holds(each, np.unique(each), np.empty(0)) for each in fitting[::3]), seed
    assert min(accepted, refused) > 80


def test_solving_with_cuts_matches_enumeration():
    with_some = 0
    for seed in range(40):
        if (best := oracles.best_ruled_cost(spec := tight_spec(seed))) < np.inf:
            with strategy.choosing(kept_cut_progress=-1):
                result = polyopt.solve(problem := Problem(**spec))
            assert result.lower_bound <= best * (1 + 1e-9) and result.cost == pytest.approx(best, rel=2e-6), seed
            assert polyopt.verify(problem, result).optimal, seed
            with_some += bool(getattr(result.certificate, "cuts", ()))
    assert with_some >= 3


def test_cuts_raise_the_root_and_cannot_be_overstated():
    rng = np.random.default_rng(0)
    X = (100 * rng.random((12, 1, 2)) + rng.normal(size=(12, 5, 2))).reshape(-1, 2)
    demand = rng.integers(1, 100, 60)
    problem = Problem(X, 22, "kmedian", candidates=X, demand=demand, load_max=demand.sum() / 19)
    with strategy.choosing(without=["priced tree", "parts", "cuts"]):
        plain = polyopt.solve(problem)
    with strategy.choosing(without=["priced tree", "parts"]):
        result = polyopt.solve(problem)
    assert result.gap < 0.7 * plain.gap and polyopt.verify(problem, result)
    first, *others = result.certificate.cuts
    for change in ({"needed": first.needed + 1}, {"rest": first.rest * 1.01}, {"sites": np.tile(first.sites, 2)}):
        forged = replace(result.certificate, cuts=(replace(first, **change), *others))
        assert " cut " in polyopt.verify(problem, replace(result, certificate=forged)).reason
