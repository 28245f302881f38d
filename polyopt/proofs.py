"""The records that lower bounds leave behind. Each holds what is needed to derive its bound again."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from polyopt._runtime.kernels import Array

# The kinds of number and the dimensions of each array. `verify` holds records to these types.
Indices = Annotated[Array, "iu", 1]
IndexTable = Annotated[Array, "iu", 2]
Vector = Annotated[Array, "iuf", 1]
Matrix = Annotated[Array, "iuf", 2]


class Record:
    """The base of all records."""

    __slots__ = ()


def _no_sites() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False, slots=True)
class SiteMultipliers(Record):
    """A Lagrangian bound on a location problem, and the sites that it decides.

    With multipliers λ, site j is worth ρ_j = f_j + min Σ_{i in S} (c_ij − λ_i) over the sets S that it
    may serve, and the bound is Σ λ_i + min Σ_{j open} ρ_j over the allowed sets of open sites. Opening
    a site of `closed`, or closing one of `opened`, lifts this bound to the proven one or above.
    """

    multipliers: Vector
    closed: Indices = field(default_factory=_no_sites)
    opened: Indices = field(default_factory=_no_sites)


@dataclass(frozen=True, slots=True)
class SiteDecision(Record):
    """One side of a branch on a site."""

    site: int
    is_open: bool


@dataclass(frozen=True, eq=False, slots=True)
class RegionDecision(Record):
    """One side of a branch on how many of `sites` open. The regions on a path are disjoint or nested."""

    sites: Indices
    fewest: int
    most: int


@dataclass(frozen=True, eq=False, slots=True)
class TreeNode(Record):
    """The solutions of node `parent` (−1 at the root) that agree with `decision`.

    `evidence` applies in order, and what it decides holds for the descendants. A node without evidence
    was not reached, and has its parent's bound.
    """

    parent: int
    decision: Any
    evidence: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Tree(Record):
    """A branching tree. Parents come first, and siblings' decisions cover their parent."""

    nodes: tuple[TreeNode, ...] = field(repr=False)

    @classmethod
    def unbranched(cls, evidence: Any) -> "Tree":
        return cls((TreeNode(-1, None, (evidence,)),))


@dataclass(frozen=True, eq=False)
class Patches(Record):
    """A bound in which each open site pays `price` more, and the clients whose `patch_of` is −1 have `multipliers`.

    Any other client pays its multiplier at the most, and its patch has all the sites that serve it for less. Each of
    `trees` bounds one patch as a problem with any number of sites, and `bounds` holds what it shows.
    """

    multipliers: Vector = field(repr=False)
    price: float
    patch_of: Indices = field(repr=False)
    trees: tuple[Any, ...] = field(repr=False)
    bounds: Vector = field(repr=False)


@dataclass(frozen=True, eq=False)
class SpreadClients(Record):
    """k + 1 clients. Two of them share a site, so some site pays its second-smallest cost to them."""

    clients: Indices


@dataclass(frozen=True, eq=False)
class Swept(Record):
    """No `count` sites cover the clients. It stands in for a tree in `NoCover` and `Covering`.

    The checker repeats the dynamic programme of `polyopt.sites.cover.sweep` with these `prices`, in this `order`.
    With a `site_price`, which is the unit of the prices, any `count` sites leave a weight of more than `uncovered`.
    """

    prices: Vector = field(repr=False)
    order: Indices = field(repr=False)
    count: int
    site_price: float = 0.0
    uncovered: float = 0.0


@dataclass(frozen=True, eq=False)
class NoCover(Record):
    """No k sites serve all `clients` at costs below `threshold`, so the radius is at least their next cost.

    Without size bounds, `tree` shows that a cover from `sites` needs more than k of them (each opens
    at cost 1), and every other site covers a subset of what one of `sites` covers. With `sized`, it
    shows that those pairs, at (cost / threshold)⁴ each, cost more than the number of clients.
    """

    threshold: float
    clients: Indices = field(repr=False)
    sites: Indices = field(repr=False)
    tree: Any
    sized: bool = False


@dataclass(frozen=True, eq=False)
class Covering(Record):
    """A covering problem without further rules, on the sites in `site_of` and the points in `client_of`.

    Site j covers no counted point that `site_of[j]` does not. Point i is not counted if `client_of[i]` is −1, and
    otherwise adds its weight to that point. Where all points must be covered, the sites that are left fall into
    parts by `part_of`, and each tree bounds its part's cost. Otherwise one tree bounds the weight that the fixed sites
    and `count` others leave uncovered. `bounds` holds what each tree shows. A `count` of −1 claims only the fixed
    sites.
    """

    site_of: Indices = field(repr=False)
    client_of: Indices = field(repr=False)
    count: int
    part_of: Indices = field(repr=False)
    trees: tuple[Any, ...] = field(repr=False)
    bounds: Vector = field(repr=False)


@dataclass(frozen=True, eq=False)
class WithoutSizes(Record):
    """`proof` bounds the problem without its size bounds, which can only cost less."""

    proof: Any


@dataclass(frozen=True)
class Unrecorded(Record):
    """A bound that cannot be derived again from a record."""

    reason: str


@dataclass(frozen=True, eq=False)
class Merged(Record):
    """`proof` bounds k-means on fewer points: row i joins point `groups[i]`, or is dropped if that is −1.

    Rows that join are equal and add their weights; dropped rows weigh nothing. There are no size bounds.
    """

    groups: Indices = field(repr=False)
    proof: Any


@dataclass(frozen=True)
class Spectral(Record):
    """k centres span k − 1 dimensions, so the scatter outside the top k − 1 principal axes is paid."""


@dataclass(frozen=True)
class Enumerated(Record):
    """A search through all clusterings, for k-means pruned by the optima of the last points in `order`."""

    order: tuple[int, ...]


@dataclass(frozen=True)
class OnLine(Record):
    """The dynamic programme over intervals of the sorted values in `column`."""

    column: int


@dataclass(frozen=True, eq=False)
class InAxes(Record):
    """`proof` speaks of the coordinates (X − origin) @ axes, where `axes` has orthonormal columns."""

    origin: Vector
    axes: Matrix = field(repr=False)
    proof: Any


@dataclass(frozen=True, eq=False, slots=True)
class BoxDecision(Record):
    """One side of a branch on how many centres of one kind of cluster lie in the box low ≤ y < high."""

    kind: int
    low: Vector
    high: Vector
    fewest: int
    most: int


@dataclass(frozen=True, eq=False, slots=True)
class CentreMultipliers(Record):
    """The set-partitioning bound on k-means, with a price π per box: first one per kind of cluster, which
    holds all its centres (these may be left out), then those on the path to the node.

    bound = Σ λ_i + Σ_boxes min(π fewest, π most) + Σ_clusters min over allowed sets S and centres y of
    [Σ_{i in S} (w_i |x_i − y|² − λ_i) − Σ_{boxes that hold y} π].
    """

    multipliers: Vector
    box_prices: Vector = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, slots=True)
class PairDecision(Record):
    """One side of a branch on whether two points share a cluster. Points that are left out share none."""

    first: int
    second: int
    together: bool


@dataclass(frozen=True, eq=False, slots=True)
class MatrixMultipliers(Record):
    """The semidefinite bound, on the groups that the path's decisions leave (`groups` gives each point's).

    With Y_ij = 1 / (cluster weight) for groups in one cluster, `entries` prices Y_ij ≥ 0 (or = 0, for
    groups kept apart) and the range of Y_ii. Row (i, j, h) of `cuts` is Y_ij + Y_ih ≤ Y_ii + Y_jh, or
    Y_ij ≤ Y_ii if h is −1. A pair's cost is capped at 2 `ceiling` times its two weights' sum. `load_prices` has a row
    per resource, and prices Σ_j amount_j Y_ij ≤ most · Y_ii or, where it is negative, ≥ least · Y_ii. With outliers,
    the sizes are one more resource, and `offers` holds the λ of `polyopt.means.semidefinite.leaving`.
    """

    groups: Indices
    entries: Matrix
    cuts: IndexTable
    cut_multipliers: Vector
    ceiling: float
    load_prices: Matrix = field(default_factory=lambda: np.empty((0, 0)))
    offers: Vector = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, eq=False)
class Blocks(Record):
    """Clustering each block of points on its own, with k centres, can only cost less.

    `blocks[i]` is point i's block, and `proofs[b]` bounds block b. A point with the block −1 is in all of them, with
    its weight divided in proportion to `shares`.
    """

    blocks: Indices = field(repr=False)
    proofs: tuple[Any, ...] = field(repr=False)
    shares: Indices = field(default_factory=_no_sites, repr=False)


@dataclass(frozen=True, eq=False)
class Separated(Record):
    """The bound of `polyopt.means.separated`, for the clusters around `centres`, with τ as `margins` and ν as
    `factors`.
    """

    centres: Matrix = field(repr=False)
    margins: Matrix = field(repr=False)
    factors: Matrix = field(repr=False)


@dataclass(frozen=True, eq=False)
class Neighbours(Record):
    """The bound of `polyopt.means.neighbours`, with each point's t in `reaches`."""

    reaches: Vector = field(repr=False)


@dataclass(frozen=True, eq=False)
class SpanningTree(Record):
    """A minimum spanning forest as pairs of rows, lightest first. Its first n − k edges are the best k trees."""

    edges: IndexTable = field(repr=False)


@dataclass(frozen=True, eq=False)
class FuzzyMultipliers(Record):
    """Site j is worth Σ_i min (c_ij r² − λ_i r) over 0 ≤ r ≤ 1, and the bound is Σ λ_i plus the k least values."""

    multipliers: Vector


@dataclass(frozen=True, eq=False)
class ShareOfHard(Record):
    """`proof` bounds discrete k-means on the same data, and the fuzzy cost is at least 1 / k of that."""

    proof: Any


@dataclass(frozen=True, eq=False)
class WithoutRules(Record):
    """`proof` bounds the plain problem that is left when the rules are dropped, which can only cost less.

    Each point that could be left out becomes one more centre, so every solution gives one of the plain problem. Size
    bounds stay only in k-means where no point can be left out. With `absorbed`, the fixed sites are paid for instead of
    dropped: they cap each client's cost, do not count as centres, and their opening costs come on top.
    """

    proof: Any
    absorbed: bool = False


@dataclass(frozen=True, eq=False)
class UnderRules(Record):
    """`proof` bounds k-means with its rules: by boxes of centres within `InAxes`, or by the semidefinite tree.

    For boxes, the multipliers are by client and the rows count at `row_prices`, as in `polyopt.core.ruled_points`. The
    semidefinite tree starts with the problem's pairs decided.
    """

    proof: Any
    row_prices: Vector = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True, eq=False)
class OnClients(Record):
    """`proof` bounds k-means with one point at the mean of each group that stays together. Their scatter comes on top.

    No point can be left out, and no other rule counts, except that `Blocks` keep the pairs within each block apart.
    """

    proof: Any


@dataclass(frozen=True, eq=False)
class LeavingOut(Record):
    """`proof` is one set of multipliers for the problem without rules or sizes. An outlier takes its own back."""

    proof: Any


@dataclass(frozen=True, eq=False, slots=True)
class Prices(Record):
    """The bound of a `Priced` tree's node. All numbering is that of `polyopt.core.constraints.Constraints`.

    `multipliers` holds λ by client. Prices that are not listed are 0: `rows` have `row_prices`; the `places`
    resource · n_sites + site have `place_prices`, positive at the upper bound; and each row (site, pair) of `rivalries`
    has its one of `rivalry_prices`. The first resource is not priced in the bound, but packed exactly. Its prices, and
    `cover_price` on the open sites' capacity, only serve to rule out options and sites. The checker finds those itself.
    """

    multipliers: Vector
    rows: Indices
    row_prices: Vector
    places: Indices
    place_prices: Vector
    rivalries: IndexTable
    rivalry_prices: Vector
    cover_price: float


@dataclass(frozen=True, eq=False, slots=True)
class Exhausted(Record):
    """A node's sites are all decided, and few assignments have a bound below the goal under `prices`.

    The checker lists them, and places the `clients` in this order.
    """

    prices: Prices
    clients: Indices


@dataclass(frozen=True, slots=True)
class AssignmentDecision(Record):
    """One side of a branch on whether a site serves a client."""

    client: int
    site: int
    is_served: bool


@dataclass(frozen=True, slots=True)
class VariableDecision(Record):
    """One side of a branch on whether an integer variable is above `value`."""

    variable: int
    value: int
    is_above: bool


@dataclass(frozen=True, eq=False, slots=True)
class CapacityCut(Record):
    """The first resource of `clients` is at least `rest` more than `needed` − 1 of `sites` can hold."""

    clients: Indices
    sites: Indices
    needed: int
    rest: float


@dataclass(frozen=True, eq=False, slots=True)
class CliqueCut(Record):
    """No two of `sites` may open together."""

    sites: Indices


@dataclass(frozen=True, slots=True)
class ImplicationCut(Record):
    """The site that serves `client` is open, so it raises or lowers `variable` as far as the rows say."""

    client: int
    variable: int
    is_raised: bool


Cut = CapacityCut | CliqueCut | ImplicationCut


@dataclass(frozen=True, eq=False)
class Priced(Record):
    """`tree` bounds the problem with all its rules, by `Prices`. Points that stay together are one client.

    Each of `cuts` is one more row, after the problem's own.
    """

    tree: Any
    cuts: tuple[Cut, ...] = ()


@dataclass(frozen=True, eq=False)
class RadiusSteps(Record):
    """In k-center, `proofs[t]` shows that the charges are at least `bounds[t]` while the radius is below
    `thresholds[t]`. The thresholds ascend to inf, and a radius that is not below one is at least the next cost.
    """

    thresholds: Vector
    bounds: Vector
    proofs: tuple[Any, ...] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Separator(Record):
    """Every path from one of `firsts` to one of `seconds` passes through `between`.

    So if `units[t]` serves one of `firsts` and also `seconds[t]`, it serves a point of `between`.
    """

    firsts: Indices
    between: Indices
    seconds: Indices
    units: Indices


@dataclass(frozen=True, eq=False)
class WithSeparators(Record):
    """`proof` bounds the problem with the rows of these separators in place of `connected`."""

    separators: tuple[Separator, ...] = field(repr=False)
    proof: Any


@dataclass(frozen=True, eq=False)
class ByName(Record):
    """`proof` bounds the problem with a copy of each candidate for each of today's names, or else without any names."""

    is_copied: bool
    proof: Any


@dataclass(frozen=True, eq=False)
class NamePrices(Record):
    """For named clusters over candidates, the cost is at least Σ λ_i − μ · max_moves plus, for each name c, the least

        f_j − Σ_r π_rc · bound_r + Σ_i min(0, c_ij + (move_cost_i + μ)[i moves to c] + Σ_r π_rc a_ri − λ_i)

    over all sites j. The resources r are the loads and then the sizes, each with the loosest bound of any site: the
    upper one where π is positive.
    """

    multipliers: Vector = field(repr=False)
    prices: Matrix = field(repr=False)
    move_price: float


@dataclass(frozen=True, eq=False)
class SharedMultipliers(Record):
    """As `SiteMultipliers` where points may be shared, with prices by load and site, and on the rows."""

    multipliers: Vector = field(repr=False)
    load_prices: Matrix = field(repr=False)
    row_prices: Vector = field(repr=False)
    closed: Indices = field(default_factory=_no_sites, repr=False)
    opened: Indices = field(default_factory=_no_sites, repr=False)


def why_unrecorded(proof: Any) -> str:
    """The reason, if any part of a record is missing."""
    if isinstance(proof, Tree):
        reasons = (part.reason for node in proof.nodes for part in node.evidence if isinstance(part, Unrecorded))
        return next(reasons, "")
    if isinstance(proof, RadiusSteps | Covering | Patches):
        parts = proof.proofs if isinstance(proof, RadiusSteps) else proof.trees
        return next(filter(None, map(why_unrecorded, parts)), "")
    inner = getattr(proof, "proof", getattr(proof, "tree", None))
    return proof.reason if isinstance(proof, Unrecorded) else why_unrecorded(inner) if inner is not None else ""
