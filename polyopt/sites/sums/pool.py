"""The root's bound where the lists of all sites would not fit in memory. The plan for sums calls it.

The ascent runs on a pool of sites. One pass over the close pairs then values every site, which gives a bound on the
whole problem and shows which sites join the pool. Once that bound closes enough sites, the tree takes the others.
"""

import numpy as np

from polyopt._runtime.kernels import Array
from polyopt._runtime.ranking import ranks_in_groups
from polyopt.engine.alternation import alternate
from polyopt.engine.ascent import certify_values
from polyopt.engine.choice import CLOSED, FREE, OPEN, Choice, restrictions
from polyopt.engine.site_values import streamed_values
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import log
from polyopt.proofs import SiteMultipliers, Tree
from polyopt.sites.recentring import Served, recentred
from polyopt.sites.sums.levelling import cooled, first_radii, levelled
from polyopt.sites.sums.search import Sites, SiteSearch
from polyopt.sites.sums.tree import Head, LocationTree, Start

_PATIENCE = 100  # rounds without a gain in the answer or the bound
_PROBED_SITES = 300  # for each cluster, which show where the smooth multipliers are too high
_MANY = 50  # open sites, from which smooth multipliers beat the first steps of the ascent


def bound_on_pools(
    search: SiteSearch, state: SearchState, start: Start, rng: np.random.Generator, counts: tuple[int, int]
) -> tuple[Start, Head] | None:
    """Where the tree can go on, unless the state is finished first. `counts` are the sites of a pool and of a tree."""
    siting, (size, tree_size) = search.siting, counts
    status = np.where(siting.movable(siting.all_sites), FREE, OPEN).astype(np.int8)
    choice, kept = restrictions(status, (), siting.fewest, siting.most), state.answer.sites
    joining, step, bounds, gaps = rng.permutation(siting.n_sites), 0.05, list[float](), list[float]()
    if siting.own and siting.is_indexed and siting.fewest == siting.most >= _MANY and not siting.opening.any():
        _recentre(search, state)
        if (multipliers := _level(search, state, choice, size, rng)) is not None:
            start, step = (
                start._replace(multipliers=multipliers, caps=np.maximum(1.08 * multipliers, 0.3 * start.scales)),
                0.005,
            )
        kept = state.answer.sites
    while not state.finished:
        pool = np.union1d(kept, joining[: max(size - len(kept), size // 4)])
        trial, inside = state.fresh(), np.where(np.isin(siting.all_sites, pool), status, CLOSED).astype(np.int8)
        trial.offer(state.cost, state.answer)
        tree = LocationTree(search, trial, start, head=Head(inside))
        step = tree.ascend_briefly(step)
        state.offer(trial.cost, trial.answer)
        multipliers, share = tree.root.multipliers, tree.root.share
        start = start._replace(multipliers=multipliers, caps=np.maximum(1.08 * multipliers, 0.3 * start.scales))
        if (values := streamed_values(siting, multipliers, state.clock)) is None:
            return None
        bound, opens, flipped = certify_values(values, choice, multipliers, siting.n_sites)
        state.raise_bound(bound, Tree.unbranched(SiteMultipliers(multipliers.copy())))
        log.info("    %.1f s, with %d sites in the pool: %s", state.clock.elapsed, len(pool), state.describe())
        closed = np.flatnonzero((flipped >= state.cutoff) & ~opens)
        is_stalled = len(bounds := [*bounds, state.bound]) > 4 and bounds[-1] - bounds[-5] < 0.05 * (state.cost - bound)
        if siting.n_sites - len(closed) <= min(tree_size, np.inf if is_stalled else 3 * size) and not state.finished:
            status[closed] = CLOSED
            evidence = SiteMultipliers(multipliers.copy(), closed, closed[:0])
            return start, Head(status, (evidence,), bound, float(flipped[closed].min(initial=np.inf)))
        gaps.append(state.cost - state.bound)
        if len(gaps) > _PATIENCE and gaps[-1] > 0.999 * gaps[-_PATIENCE]:
            state.note = "The bound has stopped rising, and leaves too many sites to branch on."
            return None
        used = np.argsort(-share)[: min(np.count_nonzero(share > 1e-3), size // 2)]
        kept = np.union1d(state.answer.sites, used)
        joining = _promising(values, np.partition(values[pool], len(pool) // 4)[len(pool) // 4], size, rng)
    return None


def _recentre(search: SiteSearch, state: SearchState) -> None:
    """Swaps among few candidates leave the sites off centre."""
    siting, clock = search.siting, state.clock.within(state.clock.remaining / 4)

    def served(sites: Array) -> Served:
        labels, paid = siting.nearest(sites)
        state.offer(paid.sum(), Sites(sites))
        return Served(paid.sum(), sites, labels)

    def moved(before: Served) -> Served:
        return served(recentred(siting, before.labels, before.sites, lambda _, members: members, clock))

    alternate(served(state.answer.sites), moved, clock, least_gain=2e-4)


def _level(search: SiteSearch, state: SearchState, choice: Choice, size: int, rng: np.random.Generator) -> Array | None:
    """Raise the bound with ever colder smooth multipliers while that pays. Returns the best ones, if they will do."""
    siting, best, temperature = search.siting, None, 0.03
    smooth, labels = first_radii(siting, state.answer.sites)
    sizes, hottest = np.bincount(labels), labels[:0]

    def drawn(count: int) -> Array:
        return np.argpartition(rng.exponential(size=len(labels)) * sizes[labels], min(count, len(labels) - 1))[:count]

    def valued(multipliers: Array) -> Array | None:
        nonlocal best
        if (values := streamed_values(siting, multipliers, state.clock)) is not None:
            bound = certify_values(values, choice, multipliers, siting.n_sites)[0]
            best = multipliers if bound > max(state.bound, 0.8 * state.cost) else best
            state.raise_bound(bound, Tree.unbranched(SiteMultipliers(multipliers.copy())))
            log.info("    %.1f s, levelled to %.8g: %s", state.clock.elapsed, bound, state.describe())
        return values

    smooth = levelled(siting, drawn(size), smooth, np.geomspace(5 * temperature, temperature, 12), state.clock)
    while not state.finished:
        before, pool = state.bound, np.union1d(hottest, drawn(size - len(hottest)))
        smooth = levelled(siting, pool, smooth, np.geomspace(2 * temperature, temperature, 15), state.clock)
        probed = np.union1d(pool, drawn(_PROBED_SITES * len(sizes)))
        if (values := streamed_values(siting, smooth, state.clock, probed)) is None or not np.median(values) < 0:
            return best
        order, counts = np.lexsort((values, labels[probed])), np.bincount(labels[probed])
        ranks = ranks_in_groups(counts)
        hottest = probed[
            order[(ranks & (ranks + 1) == 0) & (ranks < counts[labels[probed[order]]] / 4)]
        ]  # 0, 1, 3, 7, ...
        level = -np.quantile(values[order[ranks == 0]], 0.7)
        if (
            valued(cooled(siting, np.union1d(hottest, np.intersect1d(pool, probed[values < -level])), smooth, level))
            is None
        ):
            return best
        hottest, temperature = rng.permutation(hottest)[: size // 3], 0.7 * temperature
        if state.bound - before < 0.1 * (state.cost - before):
            break
    return best


def _promising(values: Array, level: float, count: int, rng: np.random.Generator) -> Array:
    """Sites by promise. The best ones are close to each other, so most are drawn from all that are below `level`."""
    order = np.argsort(values)[: max(int((values < level).sum()), count)]
    return order[np.argsort(np.sqrt(np.arange(1, len(order) + 1)) * rng.exponential(size=len(order)))]
