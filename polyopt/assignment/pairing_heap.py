"""Pairing heaps in flat arrays. Many heaps share the arrays, and each is known by its root (−1 if empty).

`links[node]` holds a node's first child, its next sibling, and its previous sibling or parent.
`transport` keeps one heap per pair of clusters, of the points that could move between them.
"""

from polyopt._runtime.kernels import Array, kernel

_CHILD, _NEXT, _PREVIOUS = 0, 1, 2


@kernel
def _meld(keys: Array, links: Array, first: int, second: int) -> int:
    if first < 0 or second < 0:
        return max(first, second)
    if keys[second] < keys[first]:
        first, second = second, first
    child = links[first, _CHILD]
    links[second, _NEXT], links[second, _PREVIOUS] = child, first
    if child >= 0:
        links[child, _PREVIOUS] = second
    links[first, _CHILD] = second
    return first


@kernel
def insert(keys: Array, links: Array, root: int, node: int) -> int:
    """Add a node, and return the new root."""
    links[node, _CHILD] = -1
    return _meld(keys, links, root, node)


@kernel
def remove(keys: Array, links: Array, root: int, node: int) -> int:
    """Take any node out, and return the new root."""
    child, pairs = links[node, _CHILD], -1
    while child >= 0:
        partner = links[child, _NEXT]
        following = links[partner, _NEXT] if partner >= 0 else -1
        pair = _meld(keys, links, child, partner)
        links[pair, _NEXT] = pairs
        pairs, child = pair, following
    orphans = links[node, _CHILD] = -1
    while pairs >= 0:
        following = links[pairs, _NEXT]
        orphans = _meld(keys, links, orphans, pairs)
        pairs = following
    if node == root:
        return orphans
    previous, following = links[node, _PREVIOUS], links[node, _NEXT]
    links[previous, _CHILD if links[previous, _CHILD] == node else _NEXT] = following
    if following >= 0:
        links[following, _PREVIOUS] = previous
    return _meld(keys, links, root, orphans)
