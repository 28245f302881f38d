"""The benchmark formats of OR-Library, TSPLIB and UflLib, told apart by how their numbers add up.

`source` calls it.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import shortest_path

from polyopt._runtime.kernels import Array
from polyopt.errors import InputError, TooLargeError

GRAPH_LIMIT = 20_000  # vertices; their distance matrix takes 3.2 GB
_TSPLIB_KEYWORD = re.compile(r"\b(?:EOF|[A-Z_]+_SECTION|[A-Z_]+ *:)")


@dataclass(frozen=True)
class Instance:
    """The numbers of a file, and the `Problem` keywords that its format implies."""

    X: Array
    description: str
    defaults: dict[str, Any] = field(default_factory=dict)
    # Metrics by objective, where the format's literature has a convention.
    conventions: dict[str, str] = field(default_factory=dict)


def read_instance(text: str, problem: int | None = None) -> Instance | None:
    """The instance in `text`, or None if it is in none of these formats. `problem` picks one of several, from 1."""
    if problems := _capacitated_problems(text):
        if problem is None and len(problems) == 1:
            problem = 1
        if problem is None or not 1 <= problem <= len(problems):
            raise InputError(
                f"This OR-Library file holds {len(problems)} capacitated p-median problems. "
                f"Choose one with --problem N, from 1 to {len(problems)}."
            )
        return _read_capacitated(problems[problem - 1])
    if problem is not None:
        raise InputError(
            "--problem chooses among the problems of a file like pmedcap1.txt. This file has no such list."
        )
    return _read_single(text)


def _read_single(text: str) -> Instance | None:
    if "NODE_COORD_SECTION" in text or "EDGE_WEIGHT_SECTION" in text:
        return _read_tsplib(text)
    first, _, rest = text.strip().partition("\n")
    if first.startswith("FILE:"):
        return _read_koerkel_ghosh(_numbers(rest))
    header = first.split()
    if len(header) not in (2, 3) or not all(word.isascii() and word.isdigit() for word in header):
        return None
    counts = [int(word) for word in header]
    try:
        numbers = _numbers(rest.replace("capacity", "0"))  # a placeholder in OR-Library's largest files
    except InputError:
        return None
    if len(counts) == 3:
        return _read_graph(counts[0], counts[1], counts[2], numbers) if len(numbers) % 3 == 0 < len(numbers) else None
    rows, columns = counts
    if len(numbers) == rows * columns > 0 and len(rest.strip().partition("\n")[0].split()) == columns:
        return Instance(numbers.reshape(rows, columns), f"{rows} points with {columns} coordinates")
    if len(numbers) == 2 * rows + columns * (rows + 1) and rows > 1:
        return _read_warehouses(rows, columns, numbers)
    if len(numbers) > 3 and len(numbers) == 3 + 4 * numbers[0]:
        return _read_capacitated(numbers)
    widths = {len(line.split()) for line in text.splitlines()} - {0}
    if (len(widths) > 1 and "\t" not in first) or (widths == {columns} and rows * columns > len(numbers)):
        raise _incomplete(f"{rows} by {columns} values", f"{len(numbers)} numbers")
    return None


def _capacitated_problems(text: str) -> list[Array]:
    """A count, then for each problem: its number and best value; n, k and the capacity; and n points."""
    head = [line.split() for line in text[:1000].splitlines() if line.strip()][:4]
    if list(map(len, head)) != [1, 2, 3, 4] or not all(row[0].isdecimal() for row in head):
        return []
    numbers, problems = _numbers(text)[1:], []
    while len(numbers) > 5 and 1 <= numbers[2] <= (len(numbers) - 5) // 4:
        end = 5 + 4 * int(numbers[2])
        problems.append(numbers[2:end])
        numbers = numbers[end:]
    if len(numbers) or len(problems) != int(head[0][0]):
        raise _incomplete(f"{head[0][0]} problems", f"{len(problems)} whole ones and {len(numbers)} more numbers")
    return problems


def _read_capacitated(numbers: Array) -> Instance:
    points = numbers[3:].reshape(-1, 4)
    defaults = {"objective": "kmedian", "k": numbers[1], "demand": points[:, 3], "load_max": numbers[2]}
    description = f"OR-Library capacitated p-median, {len(points)} points"
    return Instance(points[:, 1:3], description, defaults, {"kmedian": "euclidean-floor"})


def _incomplete(announced: str, found: str) -> InputError:
    return InputError(
        f"The first line announces {announced}, but {found} follow. Is the file complete? "
        "If it is a plain table, give it the ending .csv."
    )


def _numbers(text: str) -> Array:
    try:
        numbers = np.array(text.split(), dtype=np.float64)
    except ValueError as error:
        raise InputError(f"Expected numbers only, but {error}.") from error
    if len(bad := numbers[~np.isfinite(numbers)]):
        raise InputError(f"Expected finite numbers only, but the file holds {bad[0]}. Replace or remove it.")
    return numbers


def _read_tsplib(text: str) -> Instance:
    head, _, body = text.partition("NODE_COORD_SECTION")
    header = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in head.splitlines())}
    kind = header.get("EDGE_WEIGHT_TYPE", "EUC_2D")
    if kind not in ("EUC_2D", "EUC_3D"):
        raise InputError(
            f"TSPLIB files of EDGE_WEIGHT_TYPE {kind} are not supported, only EUC_2D and EUC_3D. "
            "Save the coordinates or the distances as CSV."
        )
    coordinates = _TSPLIB_KEYWORD.split(body.lstrip(" :"), maxsplit=1)[0]
    numbers, width = _numbers(coordinates), int(kind[4]) + 1
    count = header.get("DIMENSION", str(len(numbers) // width))
    if count != str(len(numbers) // width) or len(numbers) % width:
        raise InputError(
            f"The header announces {count} points of {width} numbers each, but {len(numbers)} numbers follow. "
            "Is the file complete?"
        )
    conventions = {"kmedian": "euclidean-floor", "kcenter": "euclidean-nint"}
    return Instance(numbers.reshape(-1, width)[:, 1:], f"TSPLIB, {count} points", conventions=conventions)


def _read_graph(n_vertices: int, n_edges: int, k: int, numbers: Array) -> Instance | None:
    edges = numbers.reshape(-1, 3)
    ends = np.sort(edges[:, :2], axis=1)
    if not ((ends == np.floor(ends)) & (ends >= 1) & (ends <= n_vertices)).all() or not 1 <= k <= n_vertices:
        return None
    if len(edges) != n_edges:
        raise _incomplete(f"a graph with {n_edges} edges", f"{len(edges)} rows")
    if n_vertices > GRAPH_LIMIT:
        raise TooLargeError(
            f"The distances among {n_vertices} vertices would take {8e-9 * n_vertices**2:.3g} GB; "
            f"the limit is {GRAPH_LIMIT} vertices."
        )
    if not (edges[:, 2] >= 0).all():
        raise InputError(f"Edge {np.argmin(edges[:, 2] >= 0) + 1} has a negative or missing length.")
    # An edge may be listed again, in either direction, and then the last one counts.
    pairs, last = np.unique(ends[::-1].astype(np.int32) - 1, axis=0, return_index=True)
    graph = sparse.csr_array((edges[::-1][last, 2], tuple(pairs.T)), shape=(n_vertices, n_vertices))
    defaults = {"metric": "precomputed", "objective": "kmedian", "k": k}
    return Instance(shortest_path(graph, directed=False), f"OR-Library graph, {n_vertices} vertices", defaults)


def _facility_instance(costs: Array, opening_cost: Array, source: str) -> Instance:
    defaults = {"metric": "precomputed", "objective": "facility-location", "opening_cost": opening_cost}
    return Instance(costs, f"{source} facility location, {len(costs)} clients, {len(opening_cost)} sites", defaults)


def _read_warehouses(n_sites: int, n_clients: int, numbers: Array) -> Instance:
    """Capacities and demands are ignored: each cost already covers the client's whole demand."""
    clients = numbers[2 * n_sites :].reshape(n_clients, n_sites + 1)
    return _facility_instance(clients[:, 1:], numbers[1 : 2 * n_sites : 2], "OR-Library")


def _read_koerkel_ghosh(numbers: Array) -> Instance:
    if len(numbers) < 6 or numbers[0] % 1 or numbers[0] < 1 or len(numbers) - 3 != numbers[0] * (numbers[1] + 2):
        raise InputError(f"The {len(numbers)} numbers of this UflLib file do not fit its header. Is it complete?")
    sites = numbers[3:].reshape(int(numbers[0]), -1)
    return _facility_instance(sites[:, 2:].T, sites[:, 1], "UflLib")
