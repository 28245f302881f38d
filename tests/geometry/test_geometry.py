"""Partition polytopes against the convex hull of all clustering vectors."""

import itertools
import math

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog, minimize
from sklearn.datasets import load_iris

import polyopt
from polyopt import PartitionPolytope
from polyopt.engine.strategy import choosing
from tests import oracles

NINE = np.array([[-4, 1], [-3, 3], [-5, 2], [3, 2], [5, 1], [4, 5], [1, -4], [-1, -3], [0, -6]])
THIRDS = np.repeat([0, 1, 2], 3)


class Listed:
    """A small polytope, with every clustering and vector listed. Grids give repeated, collinear and zero points."""

    def __init__(self, seed, unit=1.0):
        rng = self.rng = np.random.default_rng(seed)
        k, d = [(2, 2), (3, 2), (3, 1), (2, 3), (4, 1)][seed % 5]
        n = {2: 7, 3: 5, 4: 4}[k]
        self.X = rng.integers(-1, 3, (n, d)) * 1.0 if seed % 2 else rng.normal(size=(n, d))
        sizes = rng.multinomial(n, np.ones(k) / k)
        slack = [n * np.ones((2, k), int), np.zeros((2, k), int), rng.integers(0, 2, (2, k))][seed % 3]
        self.lower, self.upper = np.maximum(sizes - slack[0], 0), sizes + slack[1]
        self.polytope = PartitionPolytope(self.X * unit, k, self.lower, self.upper)
        labels = oracles.all_labellings(n, k)
        members = 1.0 * (labels[:, None, :] == np.arange(k)[:, None])
        feasible = ((members.sum(axis=2) >= self.lower) & (members.sum(axis=2) <= self.upper)).all(axis=1)
        self.labels, self.members = labels[feasible], members[feasible]
        self.vectors = (self.members @ self.X).reshape(feasible.sum(), -1)

    def some(self, count):
        return self.rng.permutation(len(self.labels))[:count]

    def vertices(self, count):
        best = np.argmax(self.vectors @ self.rng.normal(size=(self.vectors.shape[1], count)), axis=0)
        return np.unique(best)


def is_mixture(point, others):
    system = np.vstack([others.T, np.ones(len(others))])
    return len(others) > 0 and linprog(np.zeros(len(others)), A_eq=system, b_eq=np.append(point, 1)).status == 0


def is_vertex(vectors, index):
    return not is_mixture(vectors[index], vectors[np.abs(vectors - vectors[index]).max(axis=1) > 1e-9])


def is_edge(vectors, first, second):
    along = vectors[second] - vectors[first]
    if np.abs(along).max() < 1e-9 or not (is_vertex(vectors, first) and is_vertex(vectors, second)):
        return False
    return is_vertex(vectors - np.outer(vectors @ along, along) / (along @ along), first)


@pytest.mark.parametrize("seed", range(30))
def test_vertex_verdicts_and_their_witnesses(seed):
    unit = [1e-7, 1.0, 1e9][seed // 10]
    listed = Listed(seed, unit)
    for index in [*listed.some(6), *listed.vertices(3)]:
        labels, verdict = listed.labels[index], listed.polytope.is_vertex(listed.labels[index])
        assert bool(verdict) == is_vertex(listed.vectors, index)
        if verdict:
            scores, sizes = listed.X @ verdict.sites.T + verdict.alpha / unit, listed.members[index].sum(axis=1)
            assert (scores[np.arange(len(labels)), labels] >= scores.max(axis=1) - 1e-9).all()
            assert (verdict.alpha[sizes > listed.lower] <= 0).all() and (verdict.alpha[sizes < listed.upper] >= 0).all()
            behind = (listed.vectors[index] - listed.vectors) @ verdict.sites.ravel()
            assert (behind[np.abs(listed.vectors - listed.vectors[index]).max(axis=1) > 1e-9] > 1e-10).all()
        else:
            vectors = np.array([listed.polytope.vector(m.apply(labels)) for m in verdict.movements]) / unit
            assert all((listed.labels == m.apply(labels)).all(axis=1).any() for m in verdict.movements)
            assert min(verdict.weights) > 0 and np.abs(vectors - listed.vectors[index]).max(axis=1).min() > 1e-9
            assert np.allclose(verdict.weights @ (vectors - listed.vectors[index]), 0, atol=1e-7)
            assert listed.polytope.normal_cone(labels).volume().value == 0


@pytest.mark.parametrize("seed", range(30))
def test_edges_neighbours_and_adjacency(seed):
    listed = Listed(seed)
    polytope, vectors, index = listed.polytope, listed.vectors, listed.vertices(1)[0]
    distinct = np.unique(vectors.round(9), axis=0, return_index=True)[1]
    adjacent = {other: is_edge(vectors, index, other) for other in distinct}
    edges = polytope.normal_cone(listed.labels[index]).edges()
    assert edges.complete
    found = sorted(tuple(polytope.vector(edge.neighbour).round(8)) for edge in edges)
    assert found == sorted(tuple(vectors[other].round(8)) for other in distinct if adjacent[other])
    assert seed % 2 or listed.X.shape[1] == 1 or all(edge.case.endswith("movement") for edge in edges)
    for other in [other for other in distinct if adjacent[other]] + [*listed.vertices(8), *listed.some(2)]:
        verdict = polytope.are_adjacent(listed.labels[index], listed.labels[other])
        assert bool(verdict) == is_edge(vectors, index, other)
        along = vectors[other] - vectors[index]
        if verdict:
            best = vectors[(vectors - vectors[index]) @ verdict.sites.ravel() > -1e-9] - vectors[index]
            assert (
                np.linalg.matrix_rank(np.vstack([best, along]), 1e-8) == 1 and abs(along @ verdict.sites.ravel()) < 1e-8
            )
        elif verdict.third is not None:
            assert np.linalg.matrix_rank([polytope.vector(verdict.third) - vectors[index], along], 1e-8) == 2


@pytest.mark.parametrize("seed", range(15))
def test_adjacency_in_the_assignment_polytope(seed):
    listed = Listed(seed)
    points, index = listed.members.reshape(len(listed.members), -1), listed.some(1)[0]
    for other in [*np.argsort((listed.labels != listed.labels[index]).sum(axis=1))[:12:2], *listed.some(4)]:
        verdict = listed.polytope.are_adjacent(listed.labels[index], listed.labels[other], "assignment")
        assert bool(verdict) == is_edge(points, index, other)
        if verdict:
            costs = points @ verdict.costs.T.ravel()
            assert set(np.flatnonzero(costs == costs.min())) == {index, other}


@pytest.mark.parametrize("seed", [0, 1, 4, 5, 11])
def test_the_pyomo_models_agree(seed):
    listed = Listed(seed)
    polytope, labels, (first, *others) = listed.polytope, listed.labels, listed.vertices(6)

    def solved(model):
        pyo.SolverFactory("highs").solve(model)
        return model

    for index in listed.some(4):
        assert (solved(polytope.vertex_model(labels[index])).margin.value > 1e-7) == is_vertex(listed.vectors, index)
    for other in others:
        pair = labels[first], labels[other]
        assert (solved(polytope.adjacency_model(*pair)).margin.value > 1e-7) == is_edge(listed.vectors, first, other)
        on_edge = pyo.value(solved(polytope.adjacency_model(*pair, "assignment")).cost) > -1e-7
        assert on_edge == bool(polytope.are_adjacent(*pair, "assignment"))


@pytest.mark.parametrize("seed", range(15))
def test_optimisation_membership_and_movements(seed):
    listed = Listed(seed)
    polytope, (first, second) = listed.polytope, listed.labels[listed.rng.integers(len(listed.labels), size=2)]
    sites = listed.rng.normal(size=(polytope.k, listed.X.shape[1]))
    values, best = listed.vectors @ sites.ravel(), polytope.maximize(sites)
    assert polytope.vector(best) @ sites.ravel() == pytest.approx(values.max())
    squares = np.square(sites[:, None] - listed.X).sum(axis=2)
    chosen = polytope.least_squares(sites)
    assert squares[chosen, np.arange(len(chosen))].sum() == pytest.approx(
        (listed.members * squares).sum(axis=(1, 2)).min()
    )
    assert polytope.normal_cone(best).contains(sites)
    movement = polytope.normal_cone(first).violated_movement(sites)
    assert (movement is None) == (polytope.vector(first) @ sites.ravel() > values.max() - 1e-9)
    assert movement is None or movement.vector @ sites.ravel() > 0
    assert polytope.difference_graph(first, second).number_of_edges() == (first != second).sum()
    for movement in polytope.movements(first, second):
        moved = movement.apply(first)
        assert np.allclose(polytope.vector(moved) - polytope.vector(first), movement.vector)
        assert (movement.inverse().apply(moved) == first).all() and (listed.labels == moved).all(axis=1).any()
        first = moved
    assert (first == second).all()


@pytest.mark.parametrize("p", [1, 1.01, 1.5, 2, 3, np.inf])
def test_stability_matches_the_program_over_all_clusterings(p):
    q = np.inf if p == 1 else 1 if p == np.inf else p / (p - 1)
    for seed in range(20):
        listed = Listed(seed)
        index = listed.vertices(1)[0]
        rows = listed.vectors[index] - listed.vectors
        if not len(rows := rows[np.abs(rows).max(axis=1) > 1e-9]):
            continue
        rows = np.unique(rows / np.linalg.norm(rows, q, axis=1, keepdims=True), axis=0)
        cone = listed.polytope.normal_cone(listed.labels[index])
        found, rough = cone.stability(p), cone.approximate_stability(p)
        assert found.exact and (rows @ found.sites.ravel()).min() == pytest.approx(found.value, rel=1e-7)
        limits = {"type": "ineq", "fun": lambda z, rows=rows: rows @ z - 1, "jac": lambda _, rows=rows: rows}
        best = minimize(lambda z: z @ z, 2 * found.sites.ravel() / found.value, constraints=limits, tol=1e-12).x
        assert found.value == pytest.approx((rows @ best).min() / np.linalg.norm(best), rel=1e-4)
        assert cone.stability(p, 3 * rough.sites).value == pytest.approx((rows @ rough.sites.ravel()).min(), rel=1e-7)
        assert rough.value <= cone.stability(p, rough.sites).value + 1e-9 and found.value <= rough.upper_bound + 1e-9
        hurried = cone.stability(p, time_limit=0)
        assert (
            hurried.value <= (rows @ hurried.sites.ravel()).min() + 1e-12 and found.value <= hurried.upper_bound + 1e-9
        )


@pytest.mark.parametrize(
    ("bounds", "shift", "edges", "volume", "taus"),
    [
        ((3, 3), 0, 8, 0.1036, (1.019049331, 0.656029854, 0.302022453)),
        ((3, 3), 1.7e9, 8, 0.1036, (1.019049331, 0.656029854, 0.302022453)),
        ((None, None), 0, 6, 0.0421, (0.700817560, 0.465505778, 0.246178168)),
        ((2, 4), 0, 6, 0.0421, (0.700817560, 0.465505778, 0.246178168)),
        ((None, None), (2, 0), 5, 0.0284, (0.540079815, 0.337162286, 0.182187791)),
    ],
)
def test_values_known_by_enumeration(bounds, shift, edges, volume, taus):
    cone = PartitionPolytope(NINE + shift, 3, *bounds).normal_cone(THIRDS)
    assert len(cone.edges()) == edges and not cone.edges(limit=3).complete
    assert cone.volume(0.002).value == pytest.approx(volume, rel=0.015)
    assert [cone.stability(p).value for p in (1, 2, np.inf)] == pytest.approx(taus, abs=1e-8)
    vectors = np.array([edge.vector for edge in cone.edges()])
    for ray in cone.extreme_rays():
        assert (vectors @ ray.ravel() < 1e-9).all() and (np.abs(vectors @ ray.ravel()) < 1e-9).sum() >= 3
    assert len(cone.site_regions()) == 3 and not PartitionPolytope(NINE + 10, 3).is_vertex(THIRDS)


def test_iris():
    X = load_iris().data
    labels = polyopt.solve(polyopt.Problem(X, 3)).labels
    shape = polyopt.audit(polyopt.Problem(X, 3), labels).geometry
    assert shape.stability.value == pytest.approx(0.153359679, abs=1e-8)
    assert shape.volume.value == pytest.approx(6.2e-4, rel=0.15) and shape.borderline[0].distance > 0
    table = polyopt.compare(polyopt.Problem(X, 3), {"best": labels, "mixed": np.arange(150) % 3})
    assert table["best"].gap < 1e-6 and table["mixed"].geometry.volume.value == 0 and "mixed" in str(table)


@pytest.mark.parametrize("seed", range(10))
def test_the_volumes_of_all_vertices_add_up_to_one(seed):
    listed = Listed(seed)
    distinct = np.unique(listed.vectors.round(9), axis=0, return_index=True)[1]
    found = [listed.polytope.normal_cone(listed.labels[index]).volume(0.02, index) for index in distinct]
    error = math.hypot(*(volume.value * volume.rel_error for volume in found))
    assert sum(volume.value for volume in found) == pytest.approx(1, abs=4 * error + 1e-9)


@pytest.mark.parametrize(("k", "annealed"), [(4, False), (7, False), (12, False), (7, True)])
def test_intervals_cover_one_over_k_factorial_at_their_rate(k, annealed):
    labels = np.repeat(np.arange(k), 2)
    cone = PartitionPolytope.single_shape(np.arange(2.0 * k)[:, None] ** 1.5, labels).normal_cone(labels)
    with choosing(without=["plain sampling"] * annealed):
        found = [cone.volume(0.1, seed) for seed in range(40 if k > 4 else 1)]
    errors = np.array([abs(volume.value * math.factorial(k) - 1) / (volume.rel_error or 1e-12) for volume in found])
    assert np.mean(errors < 2) >= 0.85 and (k == 4 or 0.5 <= np.mean(errors < 1) <= 0.85)


def test_power_diagrams():
    polytope = PartitionPolytope.single_shape(NINE, THIRDS)
    given, widest = polytope.power_diagram(THIRDS, NINE[::3]), polytope.power_diagram(THIRDS)
    for diagram in (given, widest):
        assert (diagram.predict(NINE) == THIRDS).all()
        assert (
            np.argmin(np.square(NINE[:, None] - diagram.sites).sum(axis=2) - diagram.weights, axis=1) == THIRDS
        ).all()
        room = [
            ((b - NINE[i == THIRDS] @ A.T) / np.linalg.norm(A, axis=1)).min() for i, (A, b) in enumerate(diagram.cells)
        ]
        assert min(room) == pytest.approx(diagram.margin)
    # No diagram can beat half the distance between the two closest clusters, here (−4, 1) and (−1, −3).
    assert given.margin < widest.margin == pytest.approx(2.5, rel=1e-5)
    assert polytope.power_diagram(THIRDS, -NINE[::3]).margin < 0
    assert polyopt.site_distance([[1, 0]], [[0, 5]]) == pytest.approx(np.pi / 2)


def test_two_points_on_a_line_through_the_origin_move_together():
    polytope = PartitionPolytope([[1, 0], [2, 0], [0, 1]], 2)
    cases = {tuple(edge.neighbour): edge.case for edge in polytope.normal_cone([0, 0, 0]).edges()}
    assert cases == {(1, 1, 0): "two movements", (0, 0, 1): "movement"}
    assert len(list(itertools.chain(*polytope.normal_cone([0, 0, 0]).site_regions()))) == 4
