"""All shortest paths in a small dense graph, by Floyd and Warshall's method.

The transport solver and the geometry of power diagrams both take central prices from them.
"""

import numpy as np

from polyopt._runtime.kernels import Array


def shortest_paths(lengths: Array) -> Array:
    """A missing arc has the length inf. No cycle may be negative by more than rounding error."""
    paths = lengths.copy()
    np.fill_diagonal(paths, 0.0)
    for node in range(len(paths)):
        paths[node, node] = 0.0  # or a cycle that rounding made negative would compound
        np.minimum(paths, paths[:, [node]] + paths[node], out=paths)
    return paths
