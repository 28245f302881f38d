"""The sweep over partial covers, and the bound by patches, against enumeration and an independent MIP."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.spatial.distance import cdist

import polyopt
from polyopt import proofs
from polyopt._runtime.clock import Clock
from polyopt.certificates.replay import Rejected
from polyopt.certificates.sweep import require_no_cover
from polyopt.core.subsets import packed, supersets
from polyopt.engine.strategy import choosing
from polyopt.sites.cover.fractional import fitted_prices, fractional_cover
from polyopt.sites.cover.sweep import Allowance, CoverSweep
from tests import oracles


def fewest_sites(covers):
    if len(covers) <= 13:
        sets = np.array(list(itertools.product([0, 1], repeat=len(covers))))
        return sets[(sets @ covers).all(axis=1)].sum(axis=1).min()
    ones = np.ones(len(covers))
    return round(optimize.milp(ones, integrality=ones, constraints=(1.0 * covers.T, 1, np.inf)).fun)


def random_covers(seed):
    """Small ones with repeats, and long ones that span several words."""
    rng = np.random.default_rng(seed)
    if seed % 4:
        covers = rng.random((13, rng.integers(1, 90))) < rng.uniform(0.1, 0.4)
        covers[1] = covers[0]
        return covers | (np.arange(13)[:, None] == rng.integers(13, size=covers.shape[1])) * ~covers.any(axis=0)
    X = np.round(rng.random((rng.choice([64, 128, 200]), 2)) * [60, 15])
    return cdist(X, X) < rng.uniform(3, 9)


def test_a_sweep_decides_as_enumeration_does_and_the_checker_agrees():
    searched = 0
    for seed in range(48):
        best, matrix = fewest_sites(covers := random_covers(seed)), sparse.csr_array(covers)
        prices = fractional_cover(matrix, np.inf, 2, Clock())[0] * (1.0, 0.9, 0.5)[seed % 3]
        assert (covers @ prices).max() <= 1 + 1e-12 and prices.sum() <= best + 1e-9
        cover = CoverSweep(matrix, prices, best).run(Allowance(best), 10**5, Clock()).cover
        assert len(cover) == best and covers[cover].any(axis=0).all()
        outcome = (sweep := CoverSweep(matrix, prices, best - 1)).run(Allowance(best - 1), 10**5, Clock())
        assert outcome.cover is None and outcome.is_whole
        require_no_cover(matrix, proof := sweep.proof(best - 1))
        for forged in (proof, replace(proof, prices=3 * prices), replace(proof, order=proof.order[::-1])):
            with pytest.raises(Rejected):
                require_no_cover(matrix, replace(forged, count=best))
        searched += prices.sum() < best - 1
    assert searched > 18


@pytest.mark.parametrize("opening_cost", [1, 0.1])
def test_set_covers_beyond_their_prices_are_proven_and_replay(opening_cost):
    swept = 0
    for seed in range(8):
        X = np.random.default_rng(seed).random((220, 2))
        problem = polyopt.Problem(X, objective="set-cover", max_distance=0.15, opening_cost=opening_cost)
        result = polyopt.solve(problem)
        assert len(result.center_indices) == fewest_sites(cdist(X, X) <= 0.15)
        assert polyopt.verify(problem, result).optimal
        swept += any(tree.prices.sum() < tree.count for tree in result.certificate.trees)
    assert swept


def test_a_sweep_with_fines_finds_the_most_weight_and_the_checker_agrees():
    for seed in (seed for seed in range(60) if seed % 4):
        rng, matrix = np.random.default_rng(seed), sparse.csr_array(covers := random_covers(seed))
        weights, count = rng.integers(1, 9, covers.shape[1]) * 10.0 ** rng.integers(-6, 7), int(rng.integers(1, 4))
        best = min(weights[~covers[list(some)].any(axis=0)].sum() for some in itertools.combinations(range(13), count))
        price = (covers @ weights).mean() * rng.uniform(0.2, 1)
        prices = np.minimum(fitted_prices(matrix, fines := weights / price), fines)
        sweep = CoverSweep(matrix, prices, count + 2 * best / price)
        cover = sweep.run(Allowance(count, fines, 2 * best / price), 1000, Clock()).cover
        assert len(cover) <= count and weights[~covers[cover].any(axis=0)].sum() == pytest.approx(best)
        proof = replace(sweep.proof(count), site_price=price, uncovered=best)
        with pytest.raises(Rejected):
            require_no_cover(matrix, proof, weights)
        if best:
            require_no_cover(matrix, replace(proof, uncovered=0.9999 * best), weights)


def test_nearly_full_coverage_is_proven_by_sweeps():
    kinds = set()
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X, weights, k = rng.random((150, 2)), rng.integers(1, 50, 150) * (0.3, 1, 1e-9)[seed % 3], 8 + seed % 4
        result = polyopt.solve(problem := polyopt.Problem(X, k, "max-coverage", max_distance=0.17, weights=weights))
        with choosing(without=["sweep"]):
            assert result.cost == pytest.approx(polyopt.solve(problem).cost)
        assert polyopt.verify(problem, result).optimal
        kinds.add(type(result.certificate.trees[0]))
    assert proofs.Swept in kinds


def test_a_sweep_that_runs_out_of_room_claims_nothing():
    best, matrix = fewest_sites(covers := random_covers(4)), sparse.csr_array(covers)
    outcome = CoverSweep(matrix, np.zeros(len(covers)), best - 1).run(Allowance(best - 1), 1, Clock())
    assert not outcome.is_decided


def test_supersets_against_all_pairs():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        rows, ranks = (
            rng.random((300, 70)) < np.linspace(0.02, 1, 70) ** rng.choice([0.02, 9]),
            rng.integers(3, size=300),
        )
        holds = ((1 * ~rows) @ rows.T == 0) & (ranks[:, None] <= ranks)
        found = supersets(packed(rows), ranks, 300)
        assert holds[found, np.arange(300)].all()
        assert ((found == np.arange(300)) == ~np.triu(holds, 1).any(axis=0)).all()


def scattered_triangles(seed):
    """Each triangle has its own three candidates between its corners, on which the LP opens halves."""
    rng = np.random.default_rng(seed)
    corners = np.array([[0, 0], [20, 0], [10, 17]]) + rng.integers(0, 2, (4, 3, 2))
    corners += np.arange(4)[:, None, None] * np.array([rng.integers(25, 70), 3])
    X, sites = corners.reshape(-1, 2), ((corners + np.roll(corners, 1, axis=1)) // 2).reshape(-1, 2)
    unit, spec = 10.0 ** rng.integers(-6, 7), {"weights": rng.integers(2, 4, 12) * (np.arange(12) != seed % 30)}
    if seed % 2:
        spec |= {"objective": "kmedian", "k": int(rng.integers(5, 8))}
    else:
        spec |= {"objective": "facility-location", "k": None, "opening_cost": rng.uniform(15, 25, 12) * unit}
    return spec | {"X": X * unit, "candidates": sites * unit}


def test_patches_against_enumeration():
    proven = 0
    for seed in range(60):
        spec = scattered_triangles(seed)
        best, problem = oracles.best_cost_with_sites(spec), polyopt.Problem(**spec)
        with choosing(patched_sites=0, largest_patch=1.0, without=["swaps", "rounding"][: seed % 3]):
            result = polyopt.solve(problem)
        assert result.lower_bound <= best * (1 + 1e-12) and result.cost == pytest.approx(best, rel=1e-6)
        assert polyopt.verify(problem, result).optimal
        proven += isinstance(result.certificate, proofs.Patches)
    assert proven > 5


@pytest.mark.parametrize("fixed", [None, [0, 1, 2]])
def test_patches_prove_what_the_tree_does(fixed):
    kinds = set()
    for seed in range(4):
        X = np.random.default_rng(seed).random((900, 2))
        problem = polyopt.Problem(X, 160, "kmedian", metric="cityblock", fixed=fixed)
        with choosing(without=["patches"]):
            plain = polyopt.solve(problem)
        result = polyopt.solve(problem)
        assert result.cost == pytest.approx(plain.cost, rel=1e-6) and result.lower_bound <= plain.cost
        assert polyopt.verify(problem, result).optimal
        kinds.add(type(result.certificate))
    assert proofs.Patches in kinds
