"""Audits, against the enumeration of every choice of centres."""

import itertools

import numpy as np
import pytest

import polyopt
from tests import oracles
from tests.instances import SITE_OBJECTIVES, site_problem


def cost_of_labels(spec, labels):
    table, own = oracles.service_costs(spec)
    n, m = table.shape
    combine = np.max if spec["objective"] == "kcenter" else np.sum
    best = np.inf
    for sites in map(np.array, itertools.permutations(range(m), spec["k"] or int(labels.max()) + 1)):
        sizes = np.bincount(labels, minlength=len(sites))
        lower, upper = (
            np.broadcast_to(spec.get(name, none), m)[sites] for name, none in (("size_min", 0), ("size_max", n))
        )
        if (
            (lower <= sizes).all()
            and (sizes <= upper).all()
            and not (own and (labels[sites] != range(len(sites))).any())
        ):
            opening = np.broadcast_to(spec.get("opening_cost", 0), m)[sites].sum()
            best = min(best, combine(table[range(n), sites[labels]]) + opening)
    return best


@pytest.mark.parametrize("objective", SITE_OBJECTIVES)
@pytest.mark.parametrize("sized", [False, True])
def test_cost_and_excess_match_enumeration(objective, sized):
    for seed in range(40):
        spec = site_problem(seed, objective, sized)
        if (spec["k"] or 2) > 3 or (optimum := oracles.best_cost_with_sites(spec)) == np.inf:
            continue
        groups = max(1, (spec["k"] or 2) - (seed % 4 == 0))
        labels = np.random.default_rng(seed).permutation(len(spec["X"])) % groups
        found, expected = polyopt.audit(polyopt.Problem(**spec), labels), cost_of_labels(spec, labels)
        if expected == np.inf:
            assert found.violations and found.excess is None
        else:
            assert not found.violations and found.cost == pytest.approx(expected, rel=1e-12, abs=0)
            assert found.excess[0] - 1e-12 * expected <= expected - optimum <= found.excess[1] + 1e-12 * expected


@pytest.mark.parametrize("objective", ["kmedian", "discrete-kmeans"])
def test_skipping_sites_finds_the_same_centres_in_large_groups(objective):
    rng = np.random.default_rng(0)
    spec = {"X": rng.normal(size=(3000, 2)), "k": 2, "objective": objective, "weights": rng.random(3000)}
    labels, table = spec["X"][:, 0] > 0, oracles.service_costs(spec)[0]
    expected = sum(table[np.ix_(side, side)].sum(axis=0).min() for side in (labels, ~labels))
    assert polyopt.audit(polyopt.Problem(**spec), labels, time_limit=0).cost == pytest.approx(expected)


def test_violations_speak_of_the_given_labels():
    problem = polyopt.Problem(np.arange(6.0)[:, None], 3, "kmedian", size_max=3)
    found = polyopt.audit(problem, ["north"] * 4 + ["south", -1])
    assert found.violations == (
        "1 point(s) are in no cluster, the first in row 5",
        "there are 2 clusters, but k is 3",
        "cluster north has 4 points, but size_max is 3",
    )
    assert "breaks the rules" in str(found)


@pytest.mark.parametrize(
    ("labels", "words"), [([0, 1], "2 labels for 3"), ([0, None, 1], "row 1"), ([[0]] * 3, "flat")]
)
def test_bad_labels_are_refused(labels, words):
    with pytest.raises(polyopt.InputError, match=words):
        polyopt.audit(polyopt.Problem([[0], [1], [2]], 2, "kmedian"), labels)
