"""Up to where each method for k-means is used."""

from dataclasses import dataclass

CELL_LIMIT = 32_768


@dataclass(frozen=True)
class MeansLimits:
    """Points are counted after repeats, or points that stay together, are merged."""

    line_states: int = 400_000_000  # k times n for the dynamic programme, at four bytes each
    spectral_side: int = 2_000  # the smaller of n and d, which is the side of the spectral bound's matrix
    loose_gap: float = 0.05  # a wanted gap from which any first answer is good enough
    lloyd_work: int = 300_000_000  # coordinates times k, over the Lloyd steps of a first descent
    mip_pairs: int = 250_000  # n times k, for HiGHS to find a first answer where the search found none

    tiny_points: int = 14  # enumeration is quicker than any bound
    trial_points: int = 30  # enumeration is tried first, for `trial_steps`
    trial_steps: int = 1_000_000
    enumerated_points: int = 60  # enumeration is the last resort

    few_dimensions: int = 3  # pricing over boxes of centres is always quick
    box_dimensions: int = 200  # it may be quick if few of these matter, which a probe finds out
    box_pairs: int = 200_000_000  # n times k, for one pricing
    probe_visits: int = 3_000  # per point and cluster; pricing that takes more is slower than the semidefinite bound
    partitioned_points: int = 3_500  # the set-partitioning bound is solved in full
    small_cluster: int = 18  # points per cluster; column generation beats the r-algorithm
    cold_partition_points: int = 1_200  # beyond, `starting_cells` cells give that bound its first multipliers
    starting_cells: int = 1_024
    most_cells: int = CELL_LIMIT
    sized_points: int = 200_000  # an exact pricing under sizes reads all points for each box

    semidefinite_points: int = (
        4_000  # the semidefinite tree takes all points at once, in 1.5 GB, if there is time for...
    )
    semidefinite_effort: float = 12  # ...so many of its eigenvalue problems
    cold_semidefinite_points: int = 600  # beyond, blocks of `starting_block` points give a bound sooner
    starting_block: int = 250
    largest_block: int = 700

    separated_points: int = 1_000  # from this many, the bound for separated groups is tried first, up to...
    separated_side: int = 2_600  # ...this k² + d
    neighbour_points: int = 60_000  # all pairs of so many are compared
    searching_share: float = 0.35  # of the time goes to the answer where no bound will close the gap

    corner_dimensions: int = 3  # under rules, each box of centres is priced at all its corners
    ruled_partitioned_points: int = 1_200  # up to this many, column generation takes over if the gap is below...
    ruled_partitioned_gaps: tuple[float, float] = 0.01, 0.15  # ...the first, or the second where clusters have...
    ruled_small_cluster: int = (
        20  # ...at most so many points. Wider gaps need many nodes, which the pool's tree is for.
    )
    ruled_pairs: int = 5_000_000  # n times k, for its pool of centres
