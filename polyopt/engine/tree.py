"""Best-first branch and bound, for every exact method. It keeps the tree as the bound's record.

A method passes `explore` its root and a function that bounds one node and names its children.
"""

import heapq
import math
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from polyopt._runtime.threads import one_blas_thread
from polyopt._runtime.workers import spread, worker_count
from polyopt.engine.state import SearchState
from polyopt.engine.strategy import limits_in_force, log
from polyopt.proofs import Tree, TreeNode, Unrecorded

_DEALT = 200  # open nodes per worker and round


@dataclass(frozen=True)
class TreeLimits:
    """`strategy.choosing` can set each."""

    record_bytes: int = 1 << 30  # of evidence; past them the search goes on without a record
    open_bytes: int = 1 << 30  # held by open nodes; past them the search goes depth first
    # The least and most that workers search between exchanges. Shorter trees stay in this process.
    round_seconds: tuple[float, float] = 1.0, 8.0


class Child(NamedTuple):
    """`decision` goes into the record, and `content` is what `visit` gets for this node."""

    decision: Any
    content: Any


@dataclass(frozen=True)
class Visit:
    """What bounding one node found.

    `bound` holds for the `children`, or for the whole node if it has none, and `discarded` for any part
    that was cut away. `size` is about how many bytes one piece of `evidence`, or one child's `content`, takes.
    """

    bound: float
    evidence: Sequence[Any] = ()
    children: Sequence[Child] = ()
    discarded: float = math.inf
    size: int = 0


class _Open(NamedTuple):
    priority: tuple[float, int]
    bound: float
    number: int
    content: Any


@dataclass
class _Forest:
    """Subtrees and their open nodes. `floor` bounds all that is closed or cut away."""

    nodes: list[TreeNode]
    waiting: list[_Open]
    limits: TreeLimits
    floor: float = math.inf
    recorded: int = 0
    node_size: int = 0
    deep_floor: float | None = None  # once the search goes depth first, a bound on all that was open then

    @property
    def bound(self) -> float:
        best_first = self.waiting[0].bound if self.waiting else math.inf
        return min(self.floor, best_first if self.deep_floor is None else self.deep_floor)

    @property
    def is_crowded(self) -> bool:
        return len(self.waiting) * self.node_size > self.limits.open_bytes

    def visit_next(self, visit: Callable[[Any], Visit], cutoff: float) -> None:
        _, inherited, number, content = heapq.heappop(self.waiting)
        found = Visit(inherited) if inherited >= cutoff else visit(content)
        bound = max(found.bound, inherited)
        self.floor = min(self.floor, found.discarded, math.inf if found.children else bound)
        self.recorded += found.size * len(found.evidence)
        if self.recorded <= self.limits.record_bytes:
            self.nodes[number] = replace(self.nodes[number], evidence=tuple(found.evidence))
        self.node_size = found.size or self.node_size
        if self.deep_floor is None and self.is_crowded:
            self.deep_floor = min(bound, self.waiting[0].bound)
        for decision, child in found.children:
            self._open(bound, len(self.nodes), child)
            self.nodes.append(TreeNode(number, decision, ()))

    def _open(self, bound: float, number: int, content: Any) -> None:
        priority = (bound if self.deep_floor is None else -math.inf, -number)
        heapq.heappush(self.waiting, _Open(priority, bound, number, content))

    @classmethod
    def below(cls, roots: list[_Open], limits: TreeLimits) -> "_Forest":
        forest = cls([TreeNode(-1, None, ()) for _ in roots], [], limits)
        for number, root in enumerate(roots):
            forest._open(root.bound, number, root.content)
        return forest

    def graft(self, roots: list[_Open], grown: "_Forest") -> None:
        """Put what has grown from `below(roots)` in the place of these nodes, which are no longer waiting."""
        added = range(len(self.nodes), len(self.nodes) + len(grown.nodes) - len(roots))
        numbers = [root.number for root in roots] + list(added)
        self.floor, self.recorded = min(self.floor, grown.floor), self.recorded + grown.recorded
        for position, node in enumerate(grown.nodes):
            evidence = node.evidence if self.recorded <= self.limits.record_bytes else ()
            if position < len(roots):
                self.nodes[numbers[position]] = replace(self.nodes[numbers[position]], evidence=evidence)
            else:
                self.nodes.append(TreeNode(numbers[node.parent], node.decision, evidence))
        for _, bound, number, content in grown.waiting:
            self._open(bound, numbers[number], content)


def explore(
    state: SearchState, root: Any, visit: Callable[[Any], Visit], should_pause: Callable[[], bool] | None = None
) -> None:
    """Visit nodes until the state is finished, none is left, or `should_pause` says so.

    Unless it can pause, a long search deals subtrees to joblib's workers. Each gets a copy of `visit`, of
    whose effects only the answers offered to `state` come back.
    """
    limits = limits_in_force(TreeLimits())
    shortest, longest = limits.round_seconds
    forest, earlier, started = _Forest.below([_Open((0.0, 0), 0.0, 0, root)], limits), state.bound, state.clock.elapsed
    workers, nodes_before, logged = 1 if should_pause else worker_count(), state.nodes, 0.0
    while forest.waiting and not state.finished and not (should_pause and should_pause()):
        spent = state.clock.elapsed - started
        is_long = spent >= shortest and len(forest.waiting) >= 2 * workers
        if workers > 1 and is_long and forest.deep_floor is None and not forest.is_crowded:
            _share_round(forest, state, visit, workers, min(max(spent / 3, shortest), longest))
        else:
            forest.visit_next(visit, state.cutoff)
        state.nodes = nodes_before + len(forest.nodes) - len(forest.waiting)
        if forest.waiting:
            state.raise_bound(forest.bound, None)
        if spent > 2 * logged + 1:
            log.info("    %.1f s, %d nodes, %d open: %s", spent, state.nodes, len(forest.waiting), state.describe())
            logged = spent
    state.raise_bound(min([forest.floor] + [node.bound for node in forest.waiting]), None)
    if state.bound > earlier:
        too_large = Unrecorded(f"The branching tree outgrew {limits.record_bytes >> 30} GB and was not kept.")
        state.certificate = Tree(tuple(forest.nodes)) if forest.recorded <= limits.record_bytes else too_large


def _share_round(
    forest: _Forest, state: SearchState, visit: Callable[[Any], Visit], workers: int, seconds: float
) -> None:
    import cloudpickle

    best = [heapq.heappop(forest.waiting) for _ in range(min(len(forest.waiting), _DEALT * workers))]
    log.debug("    Dealing %d open nodes to %d workers for %.2g s", len(best), workers, seconds)
    hands, searcher = [best[first::workers] for first in range(workers)], cloudpickle.dumps((state, visit))
    grown = [_Forest.below(hand, forest.limits) for hand in hands]
    jobs = [(searcher, _Forest.below(hand, forest.limits), seconds) for hand in hands]
    for worker, (subtrees, cost, answer, note) in enumerate(spread(_grow, jobs, state.clock)):
        grown[worker], state.note = subtrees, state.note or note
        state.offer(cost, answer)
    for hand, subtrees in zip(hands, grown):
        forest.graft(hand, subtrees)


@one_blas_thread()
def _grow(job: tuple[bytes, _Forest, float]) -> tuple[_Forest, float, Any, str]:
    searcher, forest, seconds = job
    state, visit = pickle.loads(searcher)
    turn = state.clock.within(seconds)
    while forest.waiting:
        forest.visit_next(visit, state.cutoff)
        if turn.expired:
            break
    return forest, state.cost, state.answer, state.note
