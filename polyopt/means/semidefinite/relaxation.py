"""The semidefinite bound on k-means, with cuts, by ADMM. `pair_branching` calls it at each node.

With s = √w, a clustering is the matrix Z_ij = s_i s_j Y_ij, where Y_ij = 1 / (cluster weight) for points
of one cluster and 0 otherwise. It costs <C, Z> with C_ij = s_i s_j |x_i − x_j|² / 2, and lies in both

    S = {Z s = s, trace Z = k, eigenvalues in [0, 1]}      (Peng and Wei, "Approximating K-means-type
    P = {Y ≥ 0, a range for Y_ii, the cuts of `cuts`}       Clustering via Semidefinite Programming").

ADMM alternates between them. The multipliers of P give a bound at any iterate, since S is solved exactly. With
outliers, Z s = s moves from S to P, in the form of `leaving`.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, qr
from scipy.spatial.distance import cdist

from polyopt._runtime.kernels import EPSILON, Array
from polyopt.core.points import Points
from polyopt.means.semidefinite import cuts as cutting
from polyopt.means.semidefinite.leaving import Leaving, capped_shares
from polyopt.proofs import MatrixMultipliers

_RELAXATION = 1.6
_LEAST_STIFFNESS = 3.0  # below it, two sweeps no longer project well enough, and the iterates drift


@dataclass
class Iterate:
    """In terms of Y, so that it survives when groups merge. Multipliers are in units of the cost."""

    together: Array
    entries: Array
    cuts: Array = field(default_factory=lambda: np.empty((0, 3), np.int64))
    cut_multipliers: Array = field(default_factory=lambda: np.empty(0))
    stiffness: float = 8.0
    load_prices: Array | None = None
    offers: Array = field(default_factory=lambda: np.empty(0))

    def merged(self, renumbered: Array, masses: Array) -> "Iterate":
        """The iterate after each group g has become part of group `renumbered[g]`."""
        joins = np.equal.outer(np.arange(renumbered.max() + 1), renumbered) * 1.0
        averages = joins * masses / (joins @ masses)[:, None]
        cuts = np.where(self.cuts >= 0, renumbered[self.cuts], -1)
        kept = (cuts[:, 0] != cuts[:, 1]) & (cuts[:, 0] != cuts[:, 2]) & (cuts[:, 1] != cuts[:, 2])
        together, entries = averages @ self.together @ averages.T, joins @ self.entries @ joins.T
        load_prices = None if self.load_prices is None else self.load_prices @ joins.T
        offers = joins @ self.offers if len(self.offers) else self.offers
        return Iterate(together, entries, cuts[kept], self.cut_multipliers[kept], self.stiffness, load_prices, offers)


def matrix_of(labels: Array, weights: Array) -> Array:
    """Y for a clustering. Those left out have rows of 0."""
    return np.equal.outer(labels, labels) * (labels >= 0) / np.bincount(labels + 1, weights)[labels + 1]


class Grouping(NamedTuple):
    """What holds at a node: each point's group, which groups are `apart`, and the groups' loads and outliers."""

    groups: Array
    apart: Array
    loads: cutting.Loads
    leaving: Leaving


class Relaxation:
    """The bound for positive weights.

    `ceiling` is the cost of a clustering. Far pairs are priced no higher than it takes to pass that.
    """

    def __init__(self, points: Points, grouping: Grouping, ceiling: float, start: Iterate) -> None:
        groups, apart, self._loads, self._leaving = grouping
        self._points, self._groups, self._apart, self._unit = points, groups, apart, ceiling / points.k
        self._ceiling = ceiling
        self.masses = np.bincount(groups, points.weights)
        self.means = points.means(groups, len(self.masses))
        self._scatters = np.bincount(groups, points.paid(groups, self.means))
        roots = np.sqrt(self.masses)
        self._scale, self._roots = np.outer(roots, roots), roots
        # S has s as an eigenvector, unless points can be left out.
        self._axes = (roots / np.linalg.norm(roots))[:, None][:, : not self._leaving.most]
        dearest = 2 * ceiling * np.add.outer(self.masses, self.masses) / self._scale
        self._costs = np.minimum(self._scale * cdist(self.means, self.means, "sqeuclidean") / 2, dearest) / self._unit
        self._costs[apart] = 0.0
        self._stiffness, self._matrix = start.stiffness, start.together * self._scale
        self._entries = start.entries / (self._scale * self._unit * self._stiffness)
        self._row_prices, self._left_out = np.zeros((2, len(roots) * bool(self._leaving.most)))
        if len(start.offers):
            self._row_prices += start.offers / (roots * self._unit * self._stiffness)
        self._load_prices = np.zeros(self._loads.amounts.shape)
        if start.load_prices is not None:
            self._load_prices += start.load_prices / (roots * self._unit * self._stiffness)
        self._set_cuts(start.cuts, start.cut_multipliers / (self._unit * self._stiffness))
        self._dual = self._rebuilt_dual()
        self._basis: Array | None = None
        self.estimate = np.inf  # the cost of the last iterate, which tends to the relaxation's optimum

    @cached_property
    def _diagonal_range(self) -> tuple[Array, Array]:
        """Z_ii is a group's share of its cluster's weight, which the size bounds limit."""
        points = self._points
        if not points.sized:
            return 0 * self.masses, 0 * self.masses + 1
        weights = np.sort(points.weights)
        heaviest = weights[-max(kind.most for kind in points.kinds) :].sum() * (1 + 1e-12)
        lightest = weights[: min(kind.fewest for kind in points.kinds)].sum() * (1 - 1e-12)
        return self.masses / heaviest, self.masses / np.maximum(lightest, self.masses)

    @property
    def together(self) -> Array:
        return self._matrix / self._scale

    def iterate(self) -> Iterate:
        factor = self._unit * self._stiffness
        entries = self._entries * self._scale * factor
        load_prices = self._load_prices * self._roots * factor
        by_cuts = self._cuts, self._multipliers * factor
        return Iterate(self.together, entries, *by_cuts, self._stiffness, load_prices, self._offers)

    @property
    def _offers(self) -> Array:
        """The multipliers of `leaving`, in units of the cost."""
        return self._row_prices * self._roots[: len(self._row_prices)] * self._unit * self._stiffness

    def proof(self) -> MatrixMultipliers:
        iterate = self.iterate()
        assert iterate.load_prices is not None
        by_cuts = iterate.cuts, iterate.cut_multipliers
        return MatrixMultipliers(
            self._groups, iterate.entries, *by_cuts, self._ceiling, iterate.load_prices, iterate.offers
        )

    def restart_at(self, together: Array) -> None:
        """Replace the primal iterate and keep the multipliers."""
        self._matrix = together * self._scale

    def step(self, exactly: bool) -> tuple[float, float]:
        """One round. Returns the primal and dual residuals if `exactly`, which also uses a full eigensolver."""
        target = self._matrix - self._dual - self._costs / self._stiffness
        spectral = self._project_spectrally(target, exactly)
        before, relaxed = self._matrix, _RELAXATION * spectral + (1 - _RELAXATION) * self._matrix
        self._matrix = relaxed.copy()
        polyhedron = cutting.Polyhedron(self._apart, *self._diagonal_range, *self._terms)
        if self._leaving.most:
            savings = self._scatters / (self._unit * self._stiffness)
            self._leaving.project(self._matrix, self._roots, savings, self._row_prices, self._left_out)
        if self._load_prices.size:
            cutting.project_loads(self._matrix, self._roots, self._loads, self._load_prices)
        cutting.project(self._matrix, self._entries, polyhedron, self._multipliers, 2)
        relaxed -= self._matrix
        self._dual += relaxed
        if not exactly:
            return 0.0, 0.0
        self.estimate = float(np.vdot(self._costs, spectral)) * self._unit + self._scatters.sum()
        self.estimate -= self._scatters[: len(self._left_out)] @ self._left_out
        return float(np.linalg.norm(spectral - self._matrix)), float(np.linalg.norm(self._matrix - before))

    def rebalance(self, primal: float, dual: float) -> None:
        """Adapt the penalty, so that both residuals fall together."""
        ratio = primal / max(3 * dual, 1e-300)
        factor = 1.3 if ratio > 2 else 1 / 1.3 if ratio < 0.5 else 1.0
        if _LEAST_STIFFNESS < self._stiffness * factor < 1e5:
            self._stiffness *= factor
            for multipliers in (self._entries, self._multipliers, self._load_prices, self._row_prices, self._dual):
                multipliers /= factor

    def renew_cuts(self) -> None:
        """Drop the cuts that do nothing, and add each row's most violated ones."""
        active = self._multipliers > 0
        cuts = np.concatenate([self._cuts[active], cutting.most_violated(self.together, 20)])
        size = len(self.masses) + 1
        first = np.unique((cuts[:, 0] * size + cuts[:, 1]) * size + cuts[:, 2], return_index=True)[1]
        self._set_cuts(cuts[first], np.append(self._multipliers[active], np.zeros(len(cuts) - active.sum()))[first])

    def bound(self) -> float:
        """The least of <C + U, Z> over S, plus what the diagonal's range gives back."""
        self._dual = self._rebuilt_dual()
        priced = self._costs + self._stiffness * self._dual
        k, size, norm = self._points.k, len(priced), float(np.linalg.norm(priced))
        lowest = eigh(self._off_axis(priced, 2 * norm), eigvals_only=True, driver="evd")[: k - self._axes.shape[1]]
        diagonal, (low, high) = self._stiffness * self._entries.diagonal(), self._diagonal_range
        ranges = np.minimum(diagonal * low, diagonal * high)
        terms = (
            norm + np.linalg.norm(self._costs) + self._stiffness * np.linalg.norm(self._entries) + np.abs(ranges).sum()
        )
        terms += self._stiffness * np.linalg.norm(np.abs(self._load_prices).T @ (self._loads.amounts / self._roots))
        terms += self._stiffness * np.linalg.norm(self._row_prices) * np.linalg.norm(self._roots)
        rounding = 16 * k * (size + self.means.shape[1]) * EPSILON * terms
        bound = np.vdot(self._axes, priced @ self._axes) + lowest.sum() + ranges.sum() - rounding
        by_groups = self._scatters.sum()
        if self._leaving.most:
            by_groups += self._offers.sum() - self._leaving.taken_back(self._offers + self._scatters)
            by_groups -= 4 * size * EPSILON * self._scatters.sum()
        return self._points.for_the_data(bound * self._unit + by_groups)

    def _set_cuts(self, cuts: Array, multipliers: Array) -> None:
        self._cuts, self._multipliers, self._terms = cuts, multipliers, cutting.terms(cuts, self._scale)

    def _rebuilt_dual(self) -> Array:
        places, factors = self._terms
        weighted = np.bincount(places.ravel(), (factors * self._multipliers[:, None]).ravel(), self._scale.size)
        upper: Array = weighted.reshape(self._scale.shape)
        for prices, (amounts, least, most) in zip(self._load_prices, zip(*self._loads)):
            bounds = np.where(prices > 0, most, least)
            upper = upper + np.outer(prices, amounts / self._roots) - np.diag(prices * bounds / self._roots)
        if self._leaving.most:
            upper = upper - np.outer(self._row_prices, self._roots)
        return (upper + upper.T) / 2 - self._entries

    def _off_axis(self, matrix: Array, axis_value: float) -> Array:
        """The matrix on the complement of s, with s itself given the eigenvalue `axis_value`."""
        axes, image = self._axes, matrix @ self._axes
        half = axes @ (image - axes * (np.vdot(axes, image) + axis_value) / 2).T
        return matrix - half - half.T

    def _project_spectrally(self, target: Array, exactly: bool) -> Array:
        """The nearest matrix of S. Between exact rounds, the eigenvectors come from a warm Krylov space."""
        (size, fixed), axes, basis = self._axes.shape, self._axes, self._basis
        if exactly or basis is None or 3 * basis.shape[1] > size:
            values, vectors = eigh(
                self._off_axis(target, -2 * np.linalg.norm(target) - 2), driver="evd", check_finite=False
            )
            values, vectors = values[fixed:], vectors[:, fixed:]
        else:
            image = target @ basis
            blocks = [axes, basis, image]
            if 4 * basis.shape[1] <= size:
                blocks.append(target @ (image - axes @ (axes.T @ image)))
            space = qr(np.concatenate(blocks, axis=1), mode="economic", check_finite=False)[0][:, fixed:]
            values, small = np.linalg.eigh(space.T @ target @ space)
            vectors = space @ small
        ones = np.ones(len(values))
        shares = capped_shares(values, ones, ones, float(self._points.k - fixed))
        rank = np.count_nonzero(shares)
        self._basis = np.ascontiguousarray(vectors[:, -(rank + 4) :])
        factor = np.column_stack([axes, vectors[:, len(shares) - rank :] * np.sqrt(shares[len(shares) - rank :])])
        return factor @ factor.T.copy()
