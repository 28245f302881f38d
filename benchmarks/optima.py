"""Solves every row of optima.csv under a short time limit. Stops if a result contradicts a listed value."""

import argparse
from collections import Counter

from common import compare, problem_of, published, report, timed

import polyopt

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder with optima.csv and the instances")
    parser.add_argument("pattern", nargs="?", default=".*", help="a regular expression for file:k")
    parser.add_argument("--time-limit", type=float, default=5)
    arguments, tally = parser.parse_args(), {}
    for row, instance in published(arguments.data, None, arguments.pattern):
        result, seconds = timed(polyopt.solve, problem_of(row, instance), arguments.time_limit)
        state = compare(row, result)
        name = f"{row['file']} {row['objective']} {row['sizes'] or row['k']}"
        report(name, result, seconds, f"{row['status']}, {state}")
        counts, is_proven = tally.setdefault(row["objective"], Counter()), result.status == "optimal"
        counts.update(rows=1, proven=int(is_proven), matched=int(state == "agrees"))
        if row["status"] == "best-known":
            counts.update({"best-known proven": int(is_proven), "best-known beaten": int(state.startswith("-"))})
    for objective, counts in tally.items():
        print(f"{objective}: {dict(counts)}")
