"""The records that lower bounds leave behind. Each holds what is needed to derive its bound again."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from polyopt.kernels import Array


def _no_sites() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False, slots=True)
class SiteMultipliers:
    """A Lagrangian bound on a location problem, and the sites that it decides.

    With multipliers λ, site j is worth ρ_j = f_j + min Σ_{i in S} (c_ij − λ_i) over the sets S that it
    may serve, and the bound is Σ λ_i + min Σ_{j open} ρ_j over the allowed sets of open sites. Opening
    a site of `closed`, or closing one of `opened`, lifts this bound to the proven one or above.
    """

    multipliers: Array
    closed: Array = field(default_factory=_no_sites)
    opened: Array = field(default_factory=_no_sites)


@dataclass(frozen=True, slots=True)
class SiteDecision:
    """One side of a branch on a site."""

    site: int
    is_open: bool


@dataclass(frozen=True, eq=False, slots=True)
class RegionDecision:
    """One side of a branch on how many of `sites` open. The regions on a path are disjoint or nested."""

    sites: Array
    fewest: int
    most: int


@dataclass(frozen=True, eq=False, slots=True)
class TreeNode:
    """The solutions of node `parent` (−1 at the root) that agree with `decision`.

    `evidence` applies in order, and what it decides holds for the descendants. A node without evidence
    was not reached, and has its parent's bound.
    """

    parent: int
    decision: Any
    evidence: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Tree:
    """A branching tree. Parents come first, and siblings' decisions cover their parent."""

    nodes: tuple[TreeNode, ...] = field(repr=False)


@dataclass(frozen=True, eq=False)
class SpreadClients:
    """k + 1 clients. Two of them share a site, so some site pays its second-smallest cost to them."""

    clients: Array


@dataclass(frozen=True, eq=False)
class NoCover:
    """No k sites serve all `clients` at costs below `threshold`, so the radius is at least their next cost.

    Without size bounds, `tree` shows that a cover from `sites` needs more than k of them (each opens
    at cost 1), and every other site covers a subset of what one of `sites` covers. With `sized`, it
    shows that those pairs, at (cost / threshold)⁴ each, cost more than the number of clients.
    """

    threshold: float
    clients: Array = field(repr=False)
    sites: Array = field(repr=False)
    tree: Any
    sized: bool = False


@dataclass(frozen=True, eq=False)
class WithoutSizes:
    """`proof` bounds the problem without its size bounds, which can only cost less."""

    proof: Any


@dataclass(frozen=True)
class Unrecorded:
    """A bound that cannot be derived again from a record."""

    reason: str
