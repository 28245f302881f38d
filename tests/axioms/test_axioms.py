"""The axioms, and each corrected value of "Clustering Redemption"."""

import itertools
import sys

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform

import polyopt
from polyopt import axioms
from polyopt.axioms import Procedure, instances

CENTRED = ["kmedian", "discrete-kmeans", "kcenter"]


def optima(matrix, objective, ks):
    return [polyopt.solve(Procedure(objective).problem(matrix, k)).cost for k in ks]


def line(*places):
    return squareform(pdist(np.array(places)[:, None]))


@pytest.mark.parametrize("objective", CENTRED)
def test_one_close_pair_captures_the_elbow(objective):
    before, after = line(0, 100, 200, 1000, 1100, 1200), line(0, 100, 200, 1099, 1199, 1200)
    assert [Procedure(objective).number_of_parts(matrix) for matrix in (before, after)] == [2, 5]
    assert optima(after, "kmedian", range(1, 6)) == [3198, 301, 201, 101, 1]


def test_remark_3_2_is_false_but_nesting_holds():
    found, procedure = instances.remark_3_2(), Procedure("single-linkage")
    assert optima(found.matrix, "single-linkage", [1, 2, 3]) == [30, 10, 1]
    assert optima(found.changed, "single-linkage", [1, 2, 3]) == [1000, 10, 1]
    assert (procedure(found.matrix).tolist(), procedure(found.changed).tolist()) == ([0, 0, 1, 2], [0, 0, 0, 1])
    for seed in range(10):  # as a plain function it is sampled, which tests the proof
        matrix = squareform(np.random.default_rng(seed).random(21))
        assert axioms.strong_consistency(procedure, matrix).status == "proven"
        assert axioms.strong_consistency(lambda m: procedure(m), matrix, trials=20).status == "not_violated"
    assert axioms.consistency(procedure, found.matrix).counterexample.replay()


@pytest.mark.parametrize("objective", [*CENTRED, "single-linkage"])
def test_richness_has_the_stated_witness(objective):
    verdicts = {n: axioms.richness(objective, n) for n in (3, 4, 5, 6)}
    assert all(verdict.status == "proven" for verdict in verdicts.values())
    assert sum(matrix.max() == 2 * n for n, verdict in verdicts.items() for matrix in verdict.witness.values()) == 267
    assert axioms.richness(objective, 9, trials=5).status == "not_violated"
    assert axioms.richness(Procedure(objective, k=2), 5).counterexample.replay()


@pytest.mark.parametrize(
    ("objective", "before", "after", "margin"),
    [
        ("kcenter", [26, 15, 15, 13, 10, 10, 10], [26, 13, 13, 13, 10, 10, 10], 2),
        ("kmedian", [150, 74, 58, 43, 30, 20, 10], [150, 69, 56, 43, 30, 20, 10], 11),
        ("discrete-kmeans", [3398, 946, 694, 469, 300, 200, 100], [3398, 807, 638, 469, 300, 200, 100], 127),
    ],
)
def test_figure_1(objective, before, after, margin):
    found, procedure = instances.figure_1(), Procedure(objective)
    assert (optima(found.matrix, objective, range(1, 8)), optima(found.changed, objective, range(1, 8))) == (
        before,
        after,
    )
    assert axioms.adversary(found.matrix, found.labels, objective).margin == margin
    model = axioms.adversary_model(found.matrix, found.labels, objective)
    pyo.SolverFactory("highs").solve(model)
    assert pyo.value(model.cost) == pytest.approx(-margin, abs=1e-4)
    for n in (8, 10, 22, 64):
        found = instances.figure_1(n)
        assert axioms.triangle_inequality(found.matrix) and axioms.triangle_inequality(found.changed)
        assert axioms.is_consistent(found.matrix, found.changed, found.labels)
        assert (procedure(found.matrix) == found.labels).all()
        assert np.flatnonzero(procedure(found.changed) != found.labels).tolist() == [1]


def test_figure_1_with_six_points_and_the_five_point_example():
    six, five = instances.figure_1(6), instances.five_points()
    moved = np.where(np.arange(6) == 1, 1, six.labels)
    ties = [Procedure(each).cost(six.matrix, six.labels) == Procedure(each).cost(six.matrix, moved) for each in CENTRED]
    assert ties == [True, False, False]
    assert optima(five.matrix, "discrete-kmeans", range(1, 5)) == [110, 43, 18, 9]
    assert optima(five.changed, "discrete-kmeans", range(1, 5)) == [83, 34, 18, 9]
    assert Procedure("discrete-kmeans")(five.changed).tolist() == [0, 1, 1, 1, 1]
    report = axioms.admissibility("discrete-kmeans", five.matrix)
    assert report.status == "violated" and report.refined_consistency.counterexample.replay()


@pytest.mark.parametrize(
    ("objective", "curve", "zeros", "ones", "margin"),
    [
        ("discrete-kmeans", [31325, 941, 730, 586], (217, 438), (225, 444), 365),
        ("kmedian", [473, 101, 70, 58], (37, 42), (45, 48), 17),
    ],
)
def test_figure_3(objective, curve, zeros, ones, margin):
    found, procedure = instances.figure_3(), Procedure(objective, k=3)
    assert (
        optima(found.matrix, objective, range(1, 5)) == curve
        and Procedure(objective).number_of_parts(found.matrix) == 2
    )
    assert axioms.center_proximity(found.matrix, found.labels, objective) == 6 and optima(
        found.changed, objective, [10]
    ) == [0]
    assert axioms.triangle_inequality(found.matrix) and axioms.triangle_inequality(found.changed)
    for changed, costs in ((found.changed, zeros), (instances.figure_3(near=1).changed, ones)):
        assert (*optima(changed, objective, [3]), procedure.cost(changed, found.labels)) == costs
    assert axioms.adversary(found.matrix, found.labels, objective).margin == margin
    assert axioms.consistency(procedure, found.matrix).status == "violated"


def test_figure_3_needs_x_above_the_root_of_five_halves():
    procedure = Procedure("discrete-kmeans", k=3)
    for x, works in ((1.6, True), (1.5, False)):
        found = instances.figure_3(x)
        stable = (procedure(found.matrix) == found.labels).all()
        assert (
            stable and optima(found.changed, "discrete-kmeans", [3])[0] < procedure.cost(found.changed, found.labels)
        ) == works


def test_theorem_3_4_is_false():
    found = instances.theorem_3_4("kmedian")
    conditions = axioms.theorem_3_4_conditions(found.matrix, found.labels, "kmedian")
    assert (conditions.alpha, conditions.delta, conditions.met) == (6, 0, True) and "no guarantee" in str(conditions)
    assert axioms.is_consistent(found.matrix, found.changed, found.labels)
    assert [polyopt.solve(found.problem(k, "kmedian")).cost for k in range(1, 6)] == [
        1821998,
        1121998,
        562197,
        282396,
        140197,
    ]
    assert Procedure("kmedian").cost(found.changed, found.labels) == 140096
    assert polyopt.solve(found.problem(5, "kmedian", True)).cost == 131070
    for changed in (False, True):
        costs = np.array([polyopt.solve(found.problem(k, "kmedian", changed)).cost for k in range(1, 9)])
        assert np.argmax(costs[:-1] / costs[1:]) + 2 == 5
    large = instances.theorem_3_4("discrete-kmeans")
    costs = [
        polyopt.solve(large.problem(k, "discrete-kmeans", changed)).cost
        for k, changed in ((7, False), (8, False), (8, True))
    ]
    assert costs == [802938906, 400031081, 394951583]
    for changed in (False, True):
        optima = np.array(
            [polyopt.solve(large.problem(k, "discrete-kmeans", changed), gap=0).cost for k in range(1, 12)]
        )
        assert np.argmax(optima[:-1] / optima[1:]) + 2 == 8
    ends = [large.parts == part for part in range(8)]  # each part's best centre, by types
    paid = [
        (large.after[end][:, end] ** 2 @ large.counts[end] - large.after.diagonal()[end] ** 2).min() for end in ends
    ]
    assert sum(paid) == 400029993


def largest_lead(matrix, labels, objective):
    """Over every rival's centres and assignment, with its edges inside parts set to 0."""
    n, costs, best = len(matrix), matrix ** (1 + (objective == "discrete-kmeans")), 0.0
    combine = max if objective == "kcenter" else sum
    for centres in itertools.combinations(range(n), labels.max() + 1):
        for served in itertools.product(*([point] if point in centres else centres for point in range(n))):
            changed = costs.copy()
            for point, centre in enumerate(served):
                changed[point, centre] = changed[centre, point] = costs[point, centre] * (
                    labels[point] != labels[centre]
                )
            parts = [np.flatnonzero(labels == part) for part in set(labels)]
            given = combine(min(combine(changed[rows, centre]) for centre in rows) for rows in parts)
            best = max(best, given - combine(changed[range(n), served]))
    return best


@pytest.mark.parametrize("objective", CENTRED)
@pytest.mark.parametrize("by_mip", [False, True])
def test_the_adversary_matches_the_enumeration_of_rivals(objective, by_mip, monkeypatch):
    monkeypatch.setattr(sys.modules["polyopt.axioms.adversary"], "_LISTED_POINTS", 0 if by_mip else 10**8)
    outcomes = set()
    for seed in range(20):
        rng = np.random.default_rng(seed)
        matrix = (
            squareform(rng.integers(1, 9, 15) if seed % 2 else pdist(rng.random((6, 2)))) * [1e-7, 1, 1e9][seed % 3]
        )
        labels = Procedure(objective, k=2 + seed % 4 // 2)(matrix)
        attack, lead = axioms.adversary(matrix, labels, objective), largest_lead(matrix, labels, objective)
        noise = 1e-9 * Procedure(objective).cost(matrix, labels)
        assert attack.beatable == (lead > noise) and attack.margin == pytest.approx(lead, rel=1e-6, abs=noise)
        if attack.beatable:
            assert axioms.is_consistent(matrix, attack.changed, labels)
            assert Procedure(objective).cost(attack.changed, attack.rival) < Procedure(objective).cost(
                attack.changed, labels
            )
        assert attack.is_largest
        outcomes.add(attack.beatable)
    assert outcomes == {False, True}


@pytest.mark.parametrize("metric", [False, True])
def test_generated_changes_are_consistent(metric):
    matrix, labels = squareform(pdist(np.random.default_rng(0).random((9, 2)))), list("aaabbbccd")
    changes = [axioms.consistent_transformation(matrix, labels, metric, seed) for seed in range(60)]
    assert all(axioms.is_consistent(matrix, changed, labels) for changed in changes)
    assert all(map(axioms.triangle_inequality, changes)) == metric
    assert not axioms.is_consistent(matrix, 2 * matrix, labels)


def test_a_users_function_is_sampled_and_never_proven():
    def by_threshold(matrix):
        return fcluster(linkage(squareform(matrix)), 2.0, "distance")

    report = axioms.admissibility(by_threshold, line(0, 1, 5, 6, 20))
    assert report.scale_invariance.counterexample.replay() and report.richness.status == "proven"
    assert (report.consistency.status, report.consistency.trials) == ("not_violated", 102)
