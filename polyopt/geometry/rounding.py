"""The middle and the shape of a normal cone, which tell where rays are best shot from and to.

The cone, `edges` and `volume` use them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space
from scipy.special import erfcx

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array
from polyopt.geometry.graph import TOLERANCE, MoveGraph
from polyopt.geometry.movements import Route
from polyopt.geometry.rays import Shooter


@dataclass(frozen=True)
class Frame:
    """A unit `axis` inside the cone, and orthogonal columns `spread` with the cone's widths across it.

    `routes` are the facets that were met on the way.
    """

    axis: Array
    spread: Array
    shooter: Shooter
    routes: list[Route]


def fit_frame(graph: MoveGraph, interior: Array, rng: np.random.Generator, clock: Clock) -> Frame:
    """Alternate between shooting rays, and fitting a Gaussian to the cone of the facets that they meet."""
    span = graph.span
    size, axis = span.shape[1], interior
    spread, shooter = span @ null_space((axis @ span)[None]), Shooter(graph, axis)
    facets: dict[frozenset, tuple[Route, Array]] = {}
    volume = np.inf
    for round_ in range(30):
        directions = rng.normal(size=(5 * size + 30, size - 1)) @ spread.T if size > 1 else -axis[None]
        for route in shooter.shoot(np.concatenate([directions, -directions]))[1]:
            if frozenset(route) not in facets and np.linalg.norm(vector := graph.vector(route)) > TOLERANCE:
                facets[frozenset(route)] = route, vector / np.linalg.norm(vector)
        if size == 1 or clock.expired:
            break
        across = span @ null_space((axis @ span)[None])
        normals = np.array([vector for _, vector in facets.values()])
        centre, shape = _fit_gaussian(normals @ across, -normals @ axis, size, clock)
        step = across @ centre
        moved = axis + step * min(1.0, 0.7 / max(shooter.shoot(step[None])[0][0], 1e-300))
        axis = moved / np.linalg.norm(moved)
        directions, widths, _ = np.linalg.svd(
            across @ shape - np.outer(axis, axis @ across @ shape), full_matrices=False
        )
        spread, shooter = directions * widths, Shooter(graph, axis)
        before, volume = volume, np.log(widths).mean()
        if round_ >= 2 and abs(volume - before) < 0.03:
            break
    return Frame(axis, spread, shooter, [route for route, _ in facets.values()])


def _fit_gaussian(normals: Array, room: Array, size: int, clock: Clock) -> tuple[Array, Array]:
    """The mean, and a root of the covariance, of N(0, I / size) cut down to normals·u ≤ room.

    Expectation propagation (Cunningham, Hennig and Lacoste-Julien, "Gaussian Probabilities and Expectation
    Propagation") replaces each cut by a Gaussian factor with the same effect on the first two moments.
    """
    precisions = 0.1 / np.maximum(room, 1e-12) ** 2
    shifts = np.zeros(len(room))
    for _ in range(25):
        stacked = np.concatenate([normals * np.sqrt(precisions)[:, None], np.sqrt(size) * np.eye(size - 1)])
        root = np.linalg.inv(np.linalg.qr(stacked, mode="r"))
        centre = root @ (root.T @ (shifts @ normals))
        if clock.expired:
            break
        variance = np.maximum(np.square(normals @ root).sum(axis=1), 1e-60)
        without = np.maximum(1 / variance - precisions, 1e-3 / variance)
        mean = (normals @ centre / variance - shifts) / without
        reach = np.clip((room - mean) * np.sqrt(without), -5, 25)
        hazard = np.sqrt(2 / np.pi) / erfcx(-reach / np.sqrt(2))
        with_cut = without / (1 - hazard * (reach + hazard))
        precisions += 0.4 * (with_cut - without - precisions)
        shifts += 0.4 * (with_cut * (mean - hazard / np.sqrt(without)) - without * mean - shifts)
    return centre, root
