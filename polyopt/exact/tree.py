"""Best-first branch and bound, for every exact method. It keeps the tree as the bound's record."""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from polyopt.proofs import Tree, TreeNode, Unrecorded
from polyopt.standing import Standing

RECORD_LIMIT = 1 << 30  # bytes of evidence; past them the search goes on without a record
OPEN_LIMIT = 1 << 30  # bytes held by open nodes; past them the search goes depth first


class Child(NamedTuple):
    decision: Any
    state: Any


@dataclass(frozen=True)
class Visit:
    """What bounding one node found.

    `bound` holds for the `children`, or for the whole node if it has none, and `discarded` for any part
    that was cut away. `size` is about how many bytes one piece of `evidence` or one state takes.
    """

    bound: float
    evidence: Sequence[Any] = ()
    children: Sequence[Child] = ()
    discarded: float = math.inf
    size: int = 0


def explore(
    standing: Standing, root: Any, visit: Callable[[Any], Visit], should_pause: Callable[[], bool] = bool
) -> None:
    """Visit nodes until the standing is finished, none is left, or `should_pause` says so."""
    nodes = [TreeNode(-1, None, ())]
    waiting: list[tuple[Any, ...]] = [((0.0, 0), 0.0, 0, root)]
    floor, recorded, depth_first, deep_floor = math.inf, 0, False, math.inf
    earlier = standing.bound
    while waiting and not standing.finished and not should_pause():
        _, inherited, index, state = heapq.heappop(waiting)
        found = Visit(inherited) if inherited >= standing.cutoff else visit(state)
        bound = max(found.bound, inherited)
        floor = min(floor, found.discarded, math.inf if found.children else bound)
        recorded += found.size * len(found.evidence)
        if recorded <= RECORD_LIMIT:
            nodes[index] = TreeNode(nodes[index].parent, nodes[index].decision, tuple(found.evidence))
        if not depth_first and len(waiting) * found.size > OPEN_LIMIT:
            depth_first, deep_floor = True, min(bound, waiting[0][1])
        for decision, child in found.children:
            priority = (-math.inf if depth_first else bound, -len(nodes))
            heapq.heappush(waiting, (priority, bound, len(nodes), child))
            nodes.append(TreeNode(index, decision, ()))
        if waiting:
            standing.raise_bound(min(floor, deep_floor, waiting[0][1]), None)
    standing.raise_bound(min([floor] + [entry[1] for entry in waiting]), None)
    if standing.bound > earlier:
        too_large = Unrecorded(f"The branching tree outgrew {RECORD_LIMIT >> 30} GB and was not kept.")
        standing.certificate = Tree(tuple(nodes)) if recorded <= RECORD_LIMIT else too_large
